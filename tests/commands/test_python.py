"""`foxrl.study`, `evaluate` and `load_run`, overrides as a dict, and bad calls."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from tests.commands.running import BY_EVIDENCE, SMALL, bars_frame, command, saved, small
from tests.validation.builders import findings

STUDY = {"device": "cpu", "study.folds": 2, "study.nulls": 2}
DQN = {"study.seeds": 1, "train": {"epochs": 2, "epoch_steps": 20}}


def assert_same(found, expected):
    assert (found.run_dir, found.summary) == (expected.run_dir, expected.summary)
    pd.testing.assert_frame_equal(found.equity, expected.equity, check_exact=True)
    pd.testing.assert_frame_equal(found.trades, expected.trades, check_exact=True)


@pytest.mark.parametrize(("strategy", "own"), [(None, DQN), ("linear", {})])
def test_a_study_of_a_dataframe_is_the_commands_and_can_be_repeated(tmp_path, capfd, strategy, own):
    frame = bars_frame(strength=3)
    first, second = (foxrl.study(frame, strategy, STUDY | own, quiet=True) for _ in range(2))
    assert capfd.readouterr() == ("", "")
    assert frame.equals(bars_frame(strength=3))
    typed = ["study.seeds=1", "train.epochs=2", "train.epoch_steps=20"] if own else ["strategy=linear"]
    typed += [f"{key}={value}" for key, value in STUDY.items()]
    assert command("study", *typed, saved(frame, tmp_path / "b.parquet"), "run_dir=typed").status == 0
    assert findings(first.summary) == findings(second.summary) == findings(foxrl.load_run("typed").summary)
    assert first.summary["strategy"] == (strategy or "dqn")
    assert_same(foxrl.load_run(first.run_dir), first)

    with pytest.raises(FoxrlError, match="handed over in Python"):
        foxrl.study(overrides={"resume": first.run_dir})
    assert findings(foxrl.study(frame, overrides={"resume": first.run_dir}).summary) == findings(first.summary)
    assert "Resuming with 3 of 3 markets done" in capfd.readouterr().out


def test_evaluate_takes_a_dataframe_bars_or_a_path(tmp_path, capfd):
    frame = bars_frame(name="column")
    run = foxrl.train(frame, [*SMALL, "data.features=[signal]"], quiet=True)
    later = frame.iloc[2400:]
    later.to_parquet("later.parquet")
    for data in (later, foxrl.load_bars(later, features=["decoy", "signal"]), Path("later.parquet")):
        found = foxrl.evaluate(run.run_dir, data, {"device": "cpu"}, quiet=True)
        test, expected = (pd.json_normalize(one.summary["splits"]["test"]).iloc[0].to_dict() for one in (found, run))
        for key in [key for key in test if key.endswith(("alpha", "cagr", "turnover"))]:
            assert test.pop(key) == pytest.approx(expected[key], rel=1e-14)  # bars a year are measured anew
        assert test.items() <= expected.items()
        assert_same(foxrl.load_run(found.run_dir), found)
    assert found.summary["splits"]["test"]["trades"] > 0
    assert capfd.readouterr() == ("", "")
    with pytest.raises(FoxrlError, match="handed over in Python"):
        foxrl.evaluate(run.run_dir)


@pytest.mark.parametrize("zoned", [True, False])
@pytest.mark.parametrize("flat", [False, True], ids=["trades", "no trades"])
def test_a_loaded_run_has_the_tables_that_were_returned(zoned, flat):
    frame = pd.concat(bars_frame(600, seed=n, symbol=name) for n, name in enumerate(("NA", "007", "=A,1", "'=B")))
    frame = frame if zoned else frame.assign(time=frame["time"].dt.tz_localize(None))
    run = foxrl.train(frame, small(*([BY_EVIDENCE, "env.fee=0.05"] if flat else []), base=SMALL), quiet=True)
    assert run.trades.empty == flat
    assert_same(foxrl.load_run(str(run.run_dir)), run)


@pytest.mark.parametrize("name", ["run", "study"])
def test_a_folder_of_format_1_loads(name):
    run = foxrl.load_run(folder := Path(__file__).parents[1] / "formats" / "1" / name)
    assert run.summary == json.loads((folder / "summary.json").read_text())
    assert len(run.trades) == sum(split["trades"] for split in run.summary["splits"].values())


def test_a_folder_that_is_no_whole_run_is_refused(copied):
    with pytest.raises(FoxrlError, match="no such folder"):
        foxrl.load_run("absent")
    (copied.path / "trades.csv").write_text("split,symbol,profit\ntest,A,much\n")
    with pytest.raises(FoxrlError, match=r"trades\.csv cannot be read"):
        foxrl.load_run(copied.path)
    (copied.path / "summary.json").unlink()
    with pytest.raises(FoxrlError, match=r"has not finished.*resume="):
        foxrl.load_run(copied.path)


@pytest.mark.parametrize(
    ("given", "typed"),
    [
        (
            {"env.fee": 1e-7, "train.max_passes": None, "env.allow_short": False},
            ["env.fee=1e-7", "env.allow_short=false"],
        ),
        ({"env": {"sizes": (1, 2), "orders": ["limit"]}}, ["env.sizes=[1,2]", "env.orders=[limit]"]),
        ({"seed": np.int64(3), "env.stops": np.array([0.5])}, ["seed=3", "env.stops=[0.5]"]),
        (
            {"data": "noise", "reward": "pnl", "experiment": "reference"},
            ["data=noise", "reward=pnl", "experiment=reference"],
        ),
        ({"study.grid": {"agent.discount": [0.8, 0.9]}}, ["study.grid={agent.discount:[0.8,0.9]}"]),
        ({"data.columns": {"close": "Last (€)", "volume": False}}, ["data.columns={close:'Last (€)',volume:false}"]),
        ({"data.start": datetime.date(2020, 1, 2)}, ["data.start=2020-01-02"]),
    ],
)
def test_a_dict_means_what_the_list_does(given, typed):
    assert configure(given) == configure(typed) != Config()


@pytest.mark.parametrize(
    "text", ["RSI (14), x=1", 'it\'s "q"', "${oc.env:HOME}", "null", "a\\ b", "a\\'", "007", "日経"]
)
def test_a_dicts_text_needs_no_quoting(tmp_path, text):
    config = configure({"data.features": [text], "data.path": text})
    assert (config.data.features, config.data.path) == ([text], str(tmp_path / text))


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda: foxrl.study(None, "ppo"), "dqn, linear"),
        (lambda: foxrl.study(None, ["train.epochs=1"]), "overrides="),
        (lambda: foxrl.study(None, "linear", ["strategy=dqn"]), "given twice"),
        (lambda: foxrl.study(None, "ideas/mine.py:rule"), "names a file.*strategy=mine:rule"),
        (lambda: foxrl.study(overrides={"study.null": "shuffle", "device": "cpu"}), "pinned"),
        (lambda: foxrl.evaluate("a", overrides=["run=b"]), "given twice"),
    ],
)
def test_a_bad_call_is_refused_and_leaves_no_folder(tmp_path, call, word):
    with pytest.raises(FoxrlError, match=word):
        call()
    assert not list(tmp_path.iterdir())
