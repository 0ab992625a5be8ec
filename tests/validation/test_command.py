import json
import os
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import foxrl
from foxrl.cli import main
from foxrl.commands import study as run
from foxrl.commands.study import study
from foxrl.data.synthetic import make_market
from foxrl.errors import FoxrlError
from foxrl.stats.metrics import bar_returns, sharpe
from foxrl.stats.overfitting import deflated_sharpe, skew_and_kurtosis
from foxrl.store.policy import StoredPolicy
from tests.validation.builders import COSTS, QUICK, SMALL, findings, two_symbols

TINY = (*SMALL, "device=cpu", "study.nulls=0", "study.seeds=1")


@pytest.fixture
def no_page(monkeypatch):
    """Drawing the page takes longer than a small study."""
    monkeypatch.setattr("foxrl.report.html.render_report", lambda page: "")


def as_file(bars, folder):
    bars.to_frame().to_parquet(path := folder / "bars.parquet")
    return f"data.path={path}"


def assert_scored_as_reported(summary):
    """The score that was ranked among the nulls is the timing of the account that the folder shows."""
    test = summary["splits"]["test"]
    years = max(one["bars"] for one in test["symbols"].values()) / summary["data"]["bars_per_year"]
    assert summary["study"]["real_score"] == pytest.approx(test["timing_z"] / years**0.5, rel=1e-12)


def test_a_planted_edge_is_found(device, tmp_path, capsys):
    data = as_file(make_market("weak_reversal", 4000, strength=2.5).bars, tmp_path)
    sizes = ["train.epoch_steps=100", "study.folds=2", "study.seeds=1", "study.nulls=19"]
    assert main(["study", *QUICK, *sizes, data, f"device={device}", f"run_dir={tmp_path / 'run'}"]) == 0
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["device"], summary["study"]["verdict"], summary["study"]["p_value"]) == (device, "edge", 0.05)
    assert_scored_as_reported(summary)
    assert summary["study"]["deflated_sharpe"] > 0.99
    assert "Evidence of an edge" in capsys.readouterr().out
    assert "Evidence of an edge" in (tmp_path / "run" / "report.html").read_text()


def test_the_folder(unbroken):
    folder, summary = unbroken.run_dir, unbroken.summary
    assert summary == json.loads((folder / "summary.json").read_text())
    # Each fit has a trader of 2 epochs, and 2 networks that stop by themselves after 5 to 30.
    epochs, rest = divmod(summary["transitions"], 25 * 64)
    assert rest == 0
    assert 2 + 2 * 5 <= epochs / (6 * 2 + 1) <= 2 + 2 * 30
    assert summary["transitions_per_second"] > 0
    train, validation, test = (summary["splits"][name] for name in ("train", "validation", "test"))
    assert train["end"] < validation["start"] < validation["end"] < test["start"]
    equity, trades = pd.read_csv(folder / "equity.csv"), pd.read_csv(folder / "trades.csv")
    for name, split in summary["splits"].items():
        own = equity[equity["split"] == name]["equity"].to_numpy()
        assert (len(own), (trades["split"] == name).sum()) == (split["bars"], split["trades"])
        assert own[-1] / own[0] - 1 == pytest.approx(split["total_return"])
        assert {"sharpe", "max_drawdown"} <= set(split)
        assert split["buy_and_hold"]["total_return"] is not None
    nulls = np.array(summary["study"]["null_scores"])
    assert len({*nulls, test["sharpe"]}) == 6
    assert summary["study"]["p_value"] == (1 + (nulls >= test["sharpe"]).sum()) / 6
    assert "p cannot reach 0.05" in " ".join(summary["diagnosis"]["sentences"])
    page = (folder / "report.html").read_text()
    assert all(text in page for text in ("against 5 null markets", "Walk-forward folds", 'id="seeds"'))
    events = EventAccumulator(str(folder)).Reload()
    assert [event.value for event in events.Scalars("train/agents")] == [3, 3]
    assert len(events.Scalars("objective/chosen_by")) == 2
    assert len(events.Scalars("folds/test")) == 2


def test_the_out_of_sample_curve_is_one_account_that_pays_at_the_joins(unbroken):
    bars, folds = make_market("synthetic", 3000).bars, unbroken.summary["study"]["folds"]
    test = unbroken.equity[unbroken.equity["split"] == "test"]
    actions = np.append(np.zeros(len(bars) - len(test), int), test["action"])
    np.testing.assert_array_equal(foxrl.backtest(bars, actions, **COSTS).equity[-len(test) :], test["equity"])
    join = int(np.flatnonzero(test["time"] == pd.Timestamp(folds[1]["test"]["start"]))[0])
    assert (test["action"].iloc[join - 1], test["position"].iloc[join]) == (12, 0)
    whole = unbroken.summary["splits"]["test"]
    assert np.prod([1 + fold["total_return"] for fold in folds]) - 1 == pytest.approx(whole["total_return"])
    assert sum(fold["trades"] for fold in folds) == whole["trades"] > 0


def test_the_policy_has_seen_the_latest_bars(unbroken):
    stored, series = StoredPolicy.load(unbroken.run_dir), make_market("synthetic", 3000).bars.series[0]
    assert (stored.sha256, len(stored.policy.ensemble), stored.policy.abstains) == (
        unbroken.summary["weights_sha256"],
        2,
        False,
    )
    assert stored.seen == {"synthetic": tuple(series.time[[0, -1]].view("i8"))}


def test_several_symbols_with_a_grid_in_rolling_folds(device, tmp_path):
    options = ["study.grid={reward.drawdown:[0,0.5]}", "study.window=rolling", "study.nulls=1", f"device={device}"]
    found = study(overrides=[*SMALL, *options, as_file(two_symbols(), tmp_path), f"run_dir={tmp_path / 'run'}"]).summary
    assert set(found["splits"]["test"]["symbols"]) == {"A", "B"}
    assert_scored_as_reported(found)
    assert found["study"]["trials"] == len({one["score"] for one in found["study"]["settings"]}) == 2
    assert 0 <= found["study"]["overfitting_probability"] <= 1
    assert found["study"]["interquartile_mean"] == pytest.approx(np.mean(found["study"]["seed_scores"]))
    assert found["study"]["folds"][0]["train"]["start"] < found["study"]["folds"][1]["train"]["start"]


def test_a_short_file_has_too_little_data(tmp_path, capsys):
    overrides = [*QUICK, as_file(make_market("noise", 200).bars, tmp_path), "study.nulls=1", "device=cpu"]
    assert main(["study", *overrides, f"run_dir={tmp_path / 'run'}"]) == 0
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["study"]["verdict"] == "too_little_data"
    said = capsys.readouterr().out
    assert all(text in said for text in ("Too little data", "defaults shrink", "only, not 3"))


def test_trials_count_earlier_runs_on_the_same_data(tmp_path, no_page):
    runs = tmp_path / "runs"
    foxrl.train(overrides=[*QUICK, "data.bars=3000", "device=cpu", f"run_dir={runs / 'trained'}"])
    assert (
        main(["study", "-m", *TINY, "data.seed=0,1", "study.grid={agent.discount:[0.8,0.9]}", f"run_dir={runs / 'm'}"])
        == 0
    )
    swept = [json.loads((runs / "m" / job / "summary.json").read_text())["study"]["trials"] for job in "01"]
    assert swept == [3, 2]
    (runs / "broken").mkdir()
    (runs / "broken" / "run.json").write_text("{")
    last = study(overrides=[*TINY, f"run_dir={runs / 'last'}"])
    assert (last.summary["study"]["trials"], last.summary["study"]["earlier_runs"]) == (4, 2)
    assert "Not counted: 1 folder" in " ".join(last.summary["diagnosis"]["sentences"])
    returns = bar_returns(last.equity[last.equity["split"] == "test"]["equity"])
    moments = dict(zip(("skew", "kurtosis"), skew_and_kurtosis(returns), strict=True))
    wanted = deflated_sharpe(sharpe(returns), len(returns), trials=4, trial_variance=1 / (len(returns) - 1), **moments)
    assert last.summary["study"]["deflated_sharpe"] == pytest.approx(wanted)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_study_resumes_to_the_same_result(number, unbroken, tmp_path, monkeypatch, capsys, no_page):
    save, folder = run.save_shard, tmp_path / "run"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with monkeypatch.context() as patch:
        patch.setattr(run, "deal", lambda markets, *_: [markets[:2], markets[2:]])
        patch.setattr(run, "save_shard", lambda *arguments: (save(*arguments), os.kill(os.getpid(), number)))
        status = main(["study", *SMALL, "device=cpu", f"run_dir={folder}"])
    signal.signal(signal.SIGINT, before)
    assert status == 128 + number
    assert f"foxrl study resume={folder}" in capsys.readouterr().err
    assert not (folder / "summary.json").exists()
    assert findings(study(overrides=[f"resume={folder}"]).summary) == findings(unbroken.summary)
    assert "Resuming with 2 of 6 markets done" in capsys.readouterr().out


def test_a_damaged_shard_is_trained_again(unbroken, tmp_path, capsys, no_page):
    folder = shutil.copytree(unbroken.run_dir, tmp_path / "run")
    path = min((folder / "shards").iterdir())
    path.write_bytes(path.read_bytes()[:-9])
    assert findings(study(overrides=[f"resume={folder}"]).summary) == findings(unbroken.summary)
    assert "is damaged" in capsys.readouterr().out


def test_a_resumed_study_cannot_change(unbroken, tmp_path, monkeypatch):
    folder = shutil.copytree(unbroken.run_dir, tmp_path / "run")
    for override in ("study.nulls=9", "train.epochs=9", "study.grid.agent.discount=[0.5,0.6]"):
        with pytest.raises(FoxrlError, match="cannot change"):
            study(overrides=[f"resume={folder}", override])
    with monkeypatch.context() as patch:
        patch.setattr(run, "common_device", lambda devices: devices[0]._replace(kind="cuda"))
        patch.setattr(run, "shard_size", lambda *_: 1)
        patch.setattr(run.Device, "backend", lambda _: run.cpu_backend())
        with pytest.raises(FoxrlError, match="resume it with device=cpu"):
            study(overrides=[f"resume={folder}"])
    (folder / "config.yaml").write_text((folder / "config.yaml").read_text().replace("  nulls: 5", "  nulls: 3"))
    with pytest.raises(FoxrlError, match=r"trained with study\.nulls=5"):
        study(overrides=[f"resume={folder}"])


def test_a_feature_that_looks_ahead_is_refused(tmp_path):
    frame = make_market("noise", 3000).bars.to_frame()
    frame.assign(hint=frame["close"].pct_change().shift(-1).fillna(0)).to_csv(tmp_path / "bars.csv", index=False)
    with pytest.raises(FoxrlError, match="'hint' gives away the future"):
        study(overrides=[f"data.path={tmp_path / 'bars.csv'}", "data.features=[hint]", f"run_dir={tmp_path / 'r'}"])


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["study.window=sliding"], "expanding, rolling"),
        (["study.folds=0"], "study.folds=0"),
        (["study.cluster=slurm"], "tcp://HOST:PORT"),
        (["study.cluster=tcp://127.0.0.1:port"], "tcp://HOST:PORT"),
        (["agent.discount=0.5", "study.grid={agent.discount:[0.8]}"], "both set and in study.grid"),
        (["train.memory_gb=0.0001"], "Lower train.replay"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(overrides, said, tmp_path, capsys):
    assert main(["study", *TINY, *overrides, f"run_dir={tmp_path / 'run'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert not (tmp_path / "run").exists()


def test_the_keys_of_train_alone_are_named_and_change_nothing(unbroken, tmp_path, capsys, no_page):
    unused = ["train.agents=4", "train.diagnostics=true", "train.stop_on_collapse=true"]
    found = study(overrides=[*SMALL, *unused, "device=cpu", f"run_dir={tmp_path / 'run'}"])
    assert "does not use train.agents, train.diagnostics, train.stop_on_collapse" in capsys.readouterr().out
    assert findings(found.summary) == findings(unbroken.summary)
