"""`foxrl compare`, and the table that ends a sweep."""

import json
import shutil

import numpy as np
import pytest

import foxrl
from foxrl.stats.luck import against_luck
from tests.commands.running import ROOT, Folder, assert_refused, bars_frame, command, finished, saved, small, train

LINEAR = ("strategy=linear", "device=cpu", "study.nulls=0", "study.folds=2")


def compared(runs):
    result = command("compare", f"runs={runs}", "format=json")
    assert (result.status, result.err) == (0, "")
    return json.loads(result.out)


def test_a_sweep_ends_with_the_table_of_its_runs(tmp_path, strong_edge):
    swept = command("train", "-m", *small(strong_edge, "env.fee=0.0001,0.01", "reward=pnl,shaped", "run_dir=sweep"))
    assert swept.out.endswith(command("compare", "runs=sweep").out)
    found = compared("sweep")
    assert found["differing"] == ["env.fee", "reward.name"]
    assert [run["settings"]["env.fee"] for run in found["runs"]] == [0.0001, 0.0001, 0.01, 0.01]
    assert [run["beats_luck"] for run in found["runs"]] == [True, True, False, False]
    assert (found["best"] in "01", found["best_beats_luck"], found["notes"]) == (True, True, [])
    assert found["p_value"] < 0.01
    assert found["shared"]["times"] == 1200


def test_runs_and_studies_of_both_kinds_of_account_are_measured_on_the_times_that_they_share(tmp_path, strong_panel):
    runs = [train(tmp_path / kind, strong_panel, f"portfolio={kind}") for kind in ("none", "shared")]
    for one, run in zip(compared("[none,shared]")["runs"], runs, strict=True):
        own = run.summary["splits"]["test"]
        assert one["shared"] == pytest.approx({key: own[key] for key in one["shared"]}, rel=1e-9)

    study = finished(tmp_path / "study", command("study", *LINEAR, strong_panel, "portfolio=shared", "run_dir=study"))
    found = compared(tmp_path)
    equity = study.table("portfolio.csv").query("split == 'test'").equity.to_numpy()
    assert len(equity) > found["shared"]["times"] == 300
    assert found["runs"][2]["shared"]["total_return"] == pytest.approx(equity[-1] / equity[-300] - 1)
    assert [run["command"] for run in found["runs"]] == ["train", "train", "study"]
    assert {"strategy", "portfolio.name"} <= set(found["differing"])


def test_evaluations_show_the_settings_that_trained_their_policies(tmp_path, unbroken):
    other = train(tmp_path / "other", "seed=1", "env.sizes=[1]")
    for name, run in (("a", unbroken), ("b", other)):
        assert command("evaluate", f"run={run.path}", f"run_dir={name}").status == 0
    assert compared("[a,b]")["differing"] == ["run", "seed", "env.sizes"]


def test_folders_of_format_1():
    found = compared(ROOT / "tests" / "formats" / "1")
    run, study = found["runs"]
    assert (run["name"], study["name"], found["shared"]["times"], found["notes"]) == ("run", "study", 140, [])
    assert run["shared"]["sharpe"] == pytest.approx(24.66114646431772)


def test_other_bars_are_said_and_seen_or_unshared_ones_are_not_ranked(tmp_path, copied):
    train(tmp_path / "other", "data.seed=1")
    found = compared("[copy,other]")
    assert [run["bars"] for run in found["runs"]] == [1, 2]
    assert "not on the same bars" in found["notes"][0]
    assert found["p_value"] is not None

    whole = saved(bars_frame(), tmp_path / "whole.parquet")
    assert command("evaluate", "run=copy", whole, "run_dir=seen").status == 0
    found = compared("[copy,seen]")
    assert (found["best"], found["runs"][1]["shared"]) == ("copy", None)
    assert "Not ranked" in found["notes"][0]

    train(tmp_path / "earlier", "data.bars=1000")
    assert compared("[copy,earlier]")["best"] is None
    assert "share 0 unseen test times" in command("compare", "runs=[copy,earlier]").out


def test_an_unfinished_run_is_left_out_of_a_folder_and_refused_by_name(tmp_path, copied):
    odd = Folder(shutil.copytree(copied.path, tmp_path / "a, b [1]"))
    assert len(compared(f"[copy,./copy,'{odd.path}']")["runs"]) == 2
    (odd.path / "summary.json").unlink()
    found = compared(tmp_path)
    assert [run["name"] for run in found["runs"]] == ["copy"]
    assert "has not finished" in found["notes"][0]
    assert_refused(command("compare", f"runs={odd.path}"), "has not finished")
    (copied.path / "summary.json").write_text(json.dumps(copied.summary | {"diagnosis": None}))
    assert_refused(command("compare", "runs=copy"), "cannot be read")


@pytest.mark.parametrize(
    ("given", "word"),
    [("format=json", "needs runs"), ("runs=[]", "not a list"), ("runs=[a", "not a list"), ("runs=a", "no such folder")],
)
def test_what_names_no_run_is_refused(given, word):
    assert_refused(command("compare", given), word)


def test_a_result_that_stands_out_alone_does_not_among_forty():
    returns = np.random.default_rng(0).standard_normal((400, 40))
    returns -= returns.mean(axis=0)
    returns[:, 0] = (returns[:, 0] + 2.2 / 400**0.5) * 1e-3  # its size must not matter
    assert against_luck(returns[:, :1]).beyond == [0]
    assert against_luck(returns[:, [0] * 40]).p_value < 0.05  # copies are one try
    among = against_luck(returns)
    assert (among.beyond, among.p_value > 0.2) == ([], True)
    assert against_luck(-np.abs(returns[:, :2])).beyond == []


def test_evaluations_keep_their_names_and_a_studys_is_not_told_to_run_a_study(tmp_path):
    bars = saved(later := bars_frame(3000, "weak_reversal", strength=2.5), tmp_path / "bars.parquet")
    train(tmp_path / "run", bars)
    finished(tmp_path / "study", command("study", *LINEAR, bars, "run_dir=study"))
    file = saved(later.assign(time=later["time"] + np.timedelta64(7 * 800, "D")), tmp_path / "later.parquet")
    said = {name: command("evaluate", f"run={name}", file, f"run_dir=of_{name}").out for name in ("run", "study")}
    assert all("A profit on unseen bars" in text for text in said.values())
    assert ["`foxrl study`" in text for text in said.values()] == [True, False]
    printed = command("compare", "runs=[of_run,of_study]").out
    assert all(part in printed for part in ("of_run", "of_study", "policy of"))


def rule_run(bars, rule, name, **settings):
    return foxrl.train(bars, {"run_dir": f"runs/{name}", "device": "cpu", **settings}, foxrl.Rule(rule), quiet=True)


def test_it_ranks_by_timing_so_the_drift_is_no_skill():
    bars = bars_frame(5000, "weak_reversal", strength=3)
    bars[["open", "high", "low", "close"]] *= 1.003 ** np.arange(5000)[:, None]
    held = rule_run(bars, lambda frame: 0 * frame.close + 0.5, "held").summary["splits"]["test"]
    timed = rule_run(bars, lambda frame: -np.sign(frame.close.pct_change() - 0.003), "timed").summary["splits"]["test"]
    assert held["sharpe"] > timed["sharpe"]
    found = compared("runs")
    assert (found["best"], [run["beats_luck"] for run in found["runs"]]) == ("timed", [False, True])
    assert [run["timing_z"] for run in found["runs"]] == pytest.approx([held["timing_z"], timed["timing_z"]], abs=0.01)
    assert not compared("runs/held")["best_beats_luck"]


def test_a_run_that_was_ruined_or_cut_off_is_not_ranked():
    bars = bars_frame(3000, "weak_reversal", strength=4)
    bars.loc[2980:, ["open", "high", "low", "close"]] *= 1 + 0.35 * np.sign(bars.close[2978] - bars.close[2977])

    def fade(size):
        return lambda frame: -size * np.sign(frame.close.diff())

    assert rule_run(bars, fade(4), "ruined").summary["splits"]["test"]["total_return"] <= -1
    assert rule_run(bars, fade(1), "cut", **{"env.max_drawdown": 0.25}).summary["splits"]["test"]["total_return"] > 0
    alone = compared("runs")
    assert (alone["best"], alone["best_beats_luck"]) == (None, False)
    assert alone["notes"] == ["Not ranked, since they were ruined, or cut off by env.max_drawdown: cut, ruined."]
    rule_run(bars, fade(0.1), "small")
    assert compared("runs")["best"] == "small"


def test_a_run_with_no_stored_timing_is_shown_and_is_tested_once_it_is_resumed(copied):
    (copied.path / "timing.csv").unlink()
    found = compared("copy")
    assert (found["best"], found["p_value"], found["runs"][0]["beats_luck"]) == ("copy", None, None)
    assert "resume=DIR" in found["conclusion"]
    assert command("train", "resume=copy").status == 0
    assert compared("copy")["p_value"] is not None


def test_sharpe_ratios_are_in_excess_of_cash_wherever_they_are_shown():
    bars, rule = bars_frame(1500, "daily_noise"), foxrl.Rule(lambda frame: 0.1 * np.sign(frame.close.diff(20)))
    settings = {"run_dir": "run", "env.cash_rate": 0.1, "study.folds": 1, "study.nulls": 0}
    summary = foxrl.study(bars, rule, settings, quiet=True).summary
    study, (run,) = summary["study"], compared("run")["runs"]
    assert summary["splits"]["test"]["sharpe"] < 2
    shown = [run["shared"]["sharpe"], study["folds"][0]["sharpe"], study["seed_scores"][0]]
    assert shown == pytest.approx([summary["splits"]["test"]["sharpe"]] * 3, rel=0.01)
