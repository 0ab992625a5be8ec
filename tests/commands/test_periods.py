"""Dates in `data.split`, the seal of `data.holdout`, and a file that has gained rows."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foxrl
from foxrl.data.cutoffs import end_before
from tests.commands.running import ROOT, assert_refused, bars_frame, command, finished, resume, saved, small, train

# The made-up bars are 288 a day, from 2020-01-01.
SEALED, FIRST_SEALED = "data.holdout=2020-01-09", 8 * 288
LINEAR = ("strategy=linear", "device=cpu", "study.nulls=0", "study.folds=2")


def sentences(run):
    return " ".join(run.summary["diagnosis"]["sentences"])


def evaluate(name, *overrides):
    return finished(Path(name), command("evaluate", *overrides, f"run_dir={name}"))


def test_dates_are_the_first_of_validation_and_of_the_test(tmp_path):
    run = train(tmp_path / "run", "data.split=[2020-01-05,2020-01-08T12:00]", "data.timezone=Asia/Tokyo")
    found = [(split["start"], split["bars"]) for split in resume(run.path).summary["splits"].values()]
    assert found[1:] == [("2020-01-04T15:00:00+00:00", 1008), ("2020-01-08T03:00:00+00:00", 948)]


@pytest.mark.parametrize("gap", [0, 7])
def test_a_studys_first_fold_is_on_the_dates_and_the_others_share_the_rest(gap):
    given = [*LINEAR, "data.bars=3000", "data.split=[2020-01-04,2020-01-06]", f"study.gap={gap}"]
    summary = foxrl.study(overrides=given, quiet=True).summary
    first, second = summary["study"]["folds"]
    assert (first["validation"]["start"][:16], first["test"]["start"][:16]) == ("2020-01-04T00:00", "2020-01-06T00:00")
    assert (summary["splits"]["train"]["bars"], summary["splits"]["test"]["bars"]) == (3 * 288 - gap, 3000 - 5 * 288)
    assert second["test"]["start"][:16] == "2020-01-08T17:00"


@pytest.mark.parametrize(
    ("given", "word"),
    [
        ("data.split=[2019,2020-01-05]", "no training bars"),
        ("data.split=[2020-01-05,2020-01-04]", "no validation bars"),
        (f"data.split=[2020-01-05,2020-01-09] {SEALED}", "no test bars"),
        ("data.split=[2020-01-05,soon]", "data.split=soon is not a date"),
        ("data.split=[0.5,2020-01-05]", "three shares"),
        ("data.holdout=soon", "data.holdout=soon is not a date"),
        ("data.holdout=2019", "sealed by data.holdout"),
        (f"{SEALED} data.end=2020-01-08T23:00", "different ways"),
    ],
)
def test_a_bad_date_is_refused(given, word):
    assert_refused(command("train", *small(*given.split())), word)


def test_the_earlier_of_the_end_and_the_seal_counts():
    assert end_before(2020, "2018-05") == "2018-05"
    assert end_before("2020-03", 2020) == "2020-02-29"
    assert end_before("2020-03-01T10:00+01:00", None) == "2020-03-01T09:59:59.999999999+01:00"


def test_no_command_depends_on_the_sealed_bars(tmp_path):
    clean = bars_frame(name="column")
    spoilt, later = clean.copy(), clean.index >= FIRST_SEALED
    spoilt.loc[later, "signal"] = clean.close.pct_change().shift(-1)  # a leak
    spoilt.loc[later, ["open", "high", "low", "close"]] *= 4  # a split
    spoilt.loc[2900, "close"] = -1  # and a row that is refused
    found = []
    for name, frame in (("clean", clean), ("spoilt", spoilt)):
        file, same = saved(frame, tmp_path / "bars.parquet"), ("data.features=[signal]", SEALED)
        run = train(tmp_path / name / "run", file, *same)
        study = finished(tmp_path / name / "study", command("study", *LINEAR, file, *same, f"run_dir={name}/study"))
        again = evaluate(f"{name}/again", f"run={run.path}", file)
        said = [command("data", file, *same), command("predict", f"run={run.path}", file, "format=json")]
        assert [result.status for result in said] == [0, 0]
        assert "are sealed" in said[1].err
        record = json.loads((run.path / "run.json").read_text())["data"]
        kept = [[one.summary[key] for key in ("splits", "doubts", "data")] for one in (run, study, again)]
        found.append((record, kept, [result.out for result in said]))
        assert record["bars"] == FIRST_SEALED
        assert all("are sealed" in sentences(one) for one in (run, study, again))
    assert found[0] == found[1]
    assert command("data", file).status == 2


def test_only_evaluate_opens_the_seal_and_later_verdicts_say_so(tmp_path, unbroken):
    file = saved(bars_frame(), tmp_path / "bars.parquet")
    run = train(tmp_path / "run", file, SEALED)
    for name in ("evaluate", "predict"):
        assert_refused(command(name, "run=run", file, "data.holdout=null"), "unseal=true")
    assert_refused(command("train", "resume=run", "data.holdout=2021"), "cannot change data.holdout")
    assert_refused(command("evaluate", f"run={unbroken.path}", "unseal=true"), "no sealed bars")
    assert_refused(command("evaluate", "run=run", "unseal=true", "data.end=2020-01-08"), "nothing to unseal")
    assert_refused(command("evaluate", "run=run", "data.start=2020-01-10"), "unseal=true opens them")
    assert not list(run.path.glob("holdout*"))

    opened = evaluate("opened", "run=run", "unseal=true")
    test = opened.summary["splits"]["test"]
    assert (test["start"][:16], test["bars"]) == ("2020-01-09T00:00", 3000 - FIRST_SEALED)
    assert "sealed until now" in sentences(opened)
    assert (opened.summary["warnings"], opened.summary["seen_bars"]) == ([], 0)
    (record,) = run.path.glob("holdout.*.json")
    assert json.loads(record.read_text())["results"] == str(tmp_path / "opened")

    assert "opened 1 time before" in sentences(evaluate("twice", "run=run", "unseal=true", "env.fee=0"))
    assert "2 for this run" in sentences(resume(run.path, "train.epochs=5"))
    assert "2 for other runs" in sentences(train(tmp_path / "next", file, SEALED, "seed=1"))
    assert "are sealed" in sentences(train(tmp_path / "elsewhere", SEALED, "data.seed=1"))
    assert "2020-01-11" in command("predict", "run=run", file).out
    assert "no bar from 2020-01-09 on is traded" in command("paper", "run=run", file, SEALED).err
    assert "holdout" not in command("paper", "run=run", file).err


@pytest.mark.parametrize("more", [(), ("data.resample=10min", "portfolio=shared")])
def test_a_run_resumes_and_evaluates_when_its_file_has_gained_rows(tmp_path, more):
    frames = [bars_frame(1400, seed=seed, symbol=symbol) for seed, symbol in enumerate("AB")]
    file = saved(pd.concat([frames[0][:1200], frames[1][:1190]]), tmp_path / "bars.parquet")
    longer, run = train(tmp_path / "longer", file, *more), train(tmp_path / "run", file, *more, "train.epochs=2")
    if not more:
        frames[0].loc[1300:, ["open", "high", "low", "close"]] /= 4  # which the audit would doubt
    saved(pd.concat(frames), tmp_path / "bars.parquet")
    gained = f"gained {410 // (2 if more else 1)} bars"

    resumed = resume(run.path, "train.epochs=4")
    assert gained in resumed.out
    assert resumed.summary["doubts"] == longer.summary["doubts"]
    for key in ("splits", "weights_sha256"):
        assert resumed.summary[key] == longer.summary[key]
    later = evaluate("later", "run=run")
    assert gained in sentences(later)
    assert later.summary["splits"]["test"]["end"] > longer.summary["splits"]["test"]["end"]

    frames[1].loc[5, "volume"] += 1
    saved(pd.concat(frames), tmp_path / "bars.parquet")
    assert_refused(command("train", "resume=run"), "has changed")
    assert "has changed" in sentences(evaluate("changed", "run=run"))


@pytest.mark.parametrize(("name", "folder"), [("train", "run"), ("study", "study")])
def test_so_does_a_folder_of_format_1(tmp_path, name, folder):
    shutil.copytree(ROOT / "tests" / "formats" / "1", tmp_path, dirs_exist_ok=True)
    before, lines = foxrl.load_run(folder), Path("bars.csv").read_text().splitlines(keepends=True)
    Path("bars.csv").write_text("".join([*lines, *(line.replace("2020-01-03", "2020-01-04") for line in lines[-50:])]))
    assert "gained 50 bars" in finished(folder, command(name, f"resume={folder}", "data.path=bars.csv")).out
    pd.testing.assert_frame_equal(foxrl.load_run(folder).equity, before.equity)


def test_a_seal_within_a_resampled_bar_is_no_change_of_the_file(tmp_path):
    file = saved(bars_frame(), tmp_path / "bars.parquet")
    train(tmp_path / "run", file, "data.resample=15min", "data.holdout=2020-01-09T00:05", "train.epochs=1")
    opened = evaluate("opened", "run=run", "unseal=true").summary
    assert (opened["warnings"], opened["splits"]["test"]["start"][:16]) == ([], "2020-01-09T00:15")


def test_bars_that_came_after_a_study_have_had_none_of_its_tries(tmp_path):
    file = saved(bars_frame()[:2500], tmp_path / "bars.parquet")
    for name in ("first", "second"):
        finished(name, command("study", *LINEAR, file, f"run_dir={name}"))
    saved(bars_frame(), tmp_path / "bars.parquet")
    later = evaluate("later", "run=second")
    assert (later.summary["splits"]["test"]["bars"], later.summary["tries"]) == (500, 1)
    assert "gained 500 bars since the run, and only they are evaluated" in sentences(later)
