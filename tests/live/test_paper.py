"""`foxrl paper` and `foxrl refit`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.cli import main
from foxrl.commands import paper
from foxrl.config.schema import PaperOptions
from foxrl.live.paper import trading as paper_trading
from foxrl.live.paper import watch as paper_watch
from foxrl.live.paper.journal import locked_paper
from foxrl.store.policy import StoredPolicy
from tests.live.runs import FORMAT_1, PRICES

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than", "ignore:The history of")
FIRST = 880  # among the exchange's times


class Desk:
    """A copy of a run, and a file that grows."""

    def __init__(self, run, folder, capsys, **rules):
        self.run, self.file, self.capsys = run.copied(folder, **rules), folder / "bars.parquet", capsys
        self.folder, self.frame, self.times = self.run.folder, run.frame.copy(), run.frame["time"].unique()

    def command(self, name, last, *overrides):
        self.frame[self.frame["time"] <= self.times[last]].to_parquet(self.file)
        self.capsys.readouterr()
        return main([name, f"run={self.folder}", f"data.path={self.file}", *overrides])

    def call(self, last, *overrides):
        """With no overrides it goes round the command line, which takes most of the time."""
        if overrides:
            assert self.command("paper", last, "format=json", *overrides) == 0
            return json.loads(self.capsys.readouterr().out)
        bars = foxrl.load_bars(self.frame[self.frame["time"] <= self.times[last]], features=["spread"])
        with locked_paper(self.folder) as folder:
            trading = paper_trading.PaperTrading(StoredPolicy.load(self.folder), self.folder, folder)
            answer = trading.call(bars, PaperOptions(), lambda answer: None)
        return answer._asdict() | {"decisions": list(answer.decisions.values())}

    def error(self, last, *overrides):
        assert self.command("paper", last, *overrides) == 2
        return self.capsys.readouterr().err

    def scale(self, rows, factor):
        self.frame.loc[rows & (self.frame["symbol"] == "AAA"), PRICES] *= factor
        self.frame.loc[rows & (self.frame["symbol"] == "AAA"), "volume"] /= factor

    def since(self, first):
        return self.frame["time"] >= self.times[first]

    @property
    def text(self):
        return (self.folder / "paper" / "journal.csv").read_text()

    def rows(self, event):
        return pd.read_csv(self.folder / "paper" / "journal.csv").query("event == @event")


@pytest.fixture(params=["separate", "shared"])
def desks(request, tmp_path, capsys):
    run = request.getfixturevalue(request.param)
    return lambda name, **rules: Desk(run, tmp_path / name, capsys, **rules)


@pytest.fixture
def desk(shared, tmp_path, capsys):
    return Desk(shared, tmp_path, capsys)


def test_the_journal_is_the_live_policys_however_the_calls_fall(desks):
    often, seldom = desks("often"), desks("seldom")
    for last in (FIRST, FIRST + 9, FIRST + 20):
        answer = often.call(last)
    seldom.call(FIRST)
    assert seldom.call(FIRST + 20, "data.features=[spread]")["decisions"] == answer["decisions"]
    assert often.text == seldom.text
    before = {file: file.read_bytes() for file in (often.folder / "paper").iterdir()}
    assert often.call(FIRST + 20)["decisions"] == []
    assert {file: file.read_bytes() for file in before} == before
    assert (often.call(FIRST + 5)["new_bars"], often.text) == (0, seldom.text)

    shared = StoredPolicy.load(often.folder).shared
    frame = often.frame if shared else often.frame.query("symbol == 'AAA'")
    policy, equities, fills = foxrl.load_policy(often.folder), [], []
    policy.warm_up(frame[frame["time"] < often.times[FIRST]])
    for time in often.times[FIRST : FIRST + 21]:
        equities.append((decision := policy.step(frame[frame["time"] == time])).equity)
        fills += policy.fills
    own = "index >= 0" if shared else "symbol == 'AAA'"
    assert often.rows("equity").query(own)["equity"].tolist() == equities
    assert list(often.rows("fill").query(own)[["symbol", "units", "price"]].itertuples(index=False)) == fills != []
    assert decision.to_dict() == answer["decisions"][0]
    assert len(often.rows("order")) > 10


@pytest.mark.parametrize("moment", ["before saving", "in a row", "before printing"])
def test_a_killed_call_loses_nothing_and_repeats_nothing(shared, moment, monkeypatch, tmp_path, capsys):
    killed, whole = (Desk(shared, tmp_path / name, capsys) for name in ("killed", "whole"))
    killed.call(FIRST)
    shutil.copytree(killed.folder / "paper", whole.folder / "paper")
    expected, append = whole.call(FIRST + 3), paper_trading.append_once

    def kill(*arguments):
        if moment == "in a row":
            append(arguments[0], arguments[1][:100], arguments[2])
        raise KeyboardInterrupt

    places = {"before saving": (paper_trading, "write_state"), "before printing": (paper, "print_answer")}
    with monkeypatch.context() as patch:
        patch.setattr(*places.get(moment, (paper_trading, "append_once")), kill)
        assert killed.command("paper", FIRST + 3) == 130
    assert killed.call(FIRST + 3)["decisions"] == expected["decisions"]
    assert killed.text == whole.text
    assert killed.call(FIRST + 3)["decisions"] == []


def test_a_split_stops_the_journal_until_it_is_declared_unless_the_file_is_adjusted(desks):
    unsplit, raw, adjusted, sure = (desks(name, lot=0) for name in ("unsplit", "raw", "adjusted", "sure"))
    unsplit.call(FIRST)
    unsplit.call(FIRST + 2)
    for one in (raw, adjusted, sure):
        shutil.copytree(unsplit.folder / "paper", one.folder / "paper")
    unsplit.call(FIRST + 8)
    raw.scale(raw.since(FIRST + 4), 0.5)
    assert "'paper.split={AAA:2}'" in raw.error(FIRST + 6)
    assert raw.rows("equity")["time"].max() == raw.times[FIRST + 3].isoformat()
    raw.call(FIRST + 6, "paper.split={AAA:2}")
    raw.call(FIRST + 8)
    sure.scale(sure.since(FIRST + 4), 0.5)  # five bars show the reader that it is one
    sure.call(FIRST + 8)
    adjusted.scale(adjusted.since(0), 0.5)
    adjusted.call(FIRST + 8)
    for one in (raw, adjusted, sure):
        assert one.rows("equity")["equity"].tolist() == unsplit.rows("equity")["equity"].tolist()
        assert one.rows("split")["detail"].tolist() == ["2 for 1"]


def test_it_says_when_inputs_and_results_leave_the_test_bars_range(separate, tmp_path, capsys):
    desk = Desk(separate, tmp_path, capsys, flat_overnight=False)
    desk.call(FIRST)
    assert not any("range" in warning for warning in desk.call(FIRST + 10)["warnings"])
    held = desk.rows("fill").query("symbol == 'AAA'")["units"].sum()
    desk.frame.loc[desk.since(FIRST + 11), "spread"] = 1e-3
    desk.scale(desk.since(FIRST + 11), 0.1 if held > 0 else 10)
    desk.frame.loc[desk.since(FIRST + 11) & (desk.frame["symbol"] == "BBB"), PRICES] *= 1.1
    assert "paper.accept=[AAA]" in desk.error(FIRST + 11)
    said = " ".join(desk.call(FIRST + 11, "paper.accept=[AAA]")["warnings"])
    assert "have left the range that the test bars gave: the drawdown is" in said
    assert "The inputs of BBB have left the range that the test bars gave: volatility reached" in said
    assert "the column 'spread' reached 0.001" in said


def test_a_steady_loss_is_unusual_before_it_is_a_record_drawdown():
    tested, tally = {"": paper_watch.Tested(bars=500, mean=1e-3, deviation=2e-3, drawdown=0.1)}, paper_watch.Tally(1, 1)
    for bars in range(1, 31):
        tally.add(0.999**bars)
        said = paper_watch.result_warnings({"": tally}, tested)
        assert len(said) == (bars >= 20)
    assert "add up to -3.00%, where they gave reason to expect -0.38% to +6.38%" in said[0]


def test_a_bar_that_comes_after_its_time_was_traded_is_warned_of(desk):
    whole = desk.frame.copy()
    desk.frame = whole[(whole["symbol"] != "BBB") | ~desk.since(FIRST + 1)]
    desk.call(FIRST)
    desk.call(FIRST + 1, "paper.missing=[BBB]")
    desk.frame = whole
    assert "The bar of BBB at" in " ".join(desk.call(FIRST + 2)["warnings"])


def test_bad_input_is_refused_and_leaves_the_journal(desk):
    desk.call(FIRST)
    before = desk.text
    assert "not a symbol" in desk.error(FIRST + 1, "paper.accept=[ZZZ]")
    assert "by symbol" in desk.error(FIRST + 1, "paper.split=2")
    with locked_paper(desk.folder):
        assert "in use by another" in desk.error(FIRST + 1)
    (desk.folder / "paper" / "state.json").write_text("{")
    assert "cannot be read" in desk.error(FIRST + 1)
    (desk.folder / "paper" / "state.json").unlink()
    assert "has a journal and no state.json" in desk.error(FIRST + 1)
    assert desk.text == before


def test_a_format_1_run_is_traded_from_its_own_last_bar_in_a_file_of_any_name(tmp_path, capsys):
    stored = FORMAT_1
    run, bars = (
        shutil.copytree(stored / "run", tmp_path / "run"),
        pd.read_csv(stored / "bars.csv", parse_dates=["time"]),
    )
    more = bars.iloc[[-1] * 3].assign(time=bars["time"].iloc[-1] + pd.to_timedelta([5, 10, 15], "min"))
    pd.concat([bars, more]).drop(columns="symbol").to_csv(tmp_path / "latest.csv", index=False)
    assert main(["paper", f"run={run}", f"data.path={tmp_path / 'latest.csv'}"]) == 0
    printed = capsys.readouterr().out
    assert "4 new bars" in printed
    assert f"AAA {more['time'].iloc[-1].isoformat()}: " in printed


def test_a_refit_learns_to_date_and_takes_over_the_journal_and_any_saved_state(desk, tmp_path):
    desk.call(FIRST)
    old, journal, out = desk.folder, desk.text, tmp_path / "refit"
    assert desk.command("refit", FIRST + 4, f"run_dir={out}") == 0
    assert desk.text == journal
    assert desk.call(FIRST + 4)["new_bars"]
    journal, by_old = desk.text, desk.call(FIRST + 5)["decisions"][0]

    desk.folder = out
    assert desk.text == journal
    by_new = desk.call(FIRST + 5)["decisions"][0]
    assert (by_new["units"], by_new["equity"]) == (by_old["units"], by_old["equity"])
    assert any(by_new["units"].values())
    assert by_new["weights"] != by_old["weights"]
    assert max(last for _, last in StoredPolicy.load(out).seen.values()) == desk.times[FIRST + 4].value

    foxrl.load_policy(old).save_state(tmp_path / "old.json")
    foxrl.load_policy(out).load_state(tmp_path / "old.json")
    foxrl.load_policy(out).save_state(tmp_path / "new.json")
    with pytest.raises(foxrl.FoxrlError, match="another policy"):
        foxrl.load_policy(old).load_state(tmp_path / "new.json")


def test_a_linear_studys_refit_is_the_policy_that_a_study_of_those_bars_saves(plain, tmp_path, capsys):
    settings = {"study.nulls": 0, "study.folds": 1, "device": "cpu"}
    files = [tmp_path / "early.csv", tmp_path / "all.csv"]
    for file, stop in zip(files, (1000, 1500), strict=True):
        plain.bars(start=0, stop=stop).to_csv(file, index=False)
    early, whole = (
        foxrl.study(file, "linear", settings | {"run_dir": tmp_path / file.stem}, quiet=True) for file in files
    )
    command = ["refit", f"run={early.run_dir}", f"data.path={files[1]}"]
    assert main([*command, "device=cpu", f"run_dir={tmp_path / 'refit'}"]) == 0
    refitted = foxrl.load_run(tmp_path / "refit").summary["weights_sha256"]
    assert early.summary["weights_sha256"] != refitted == whole.summary["weights_sha256"]
    diagnosis = foxrl.load_run(tmp_path / "refit").summary["diagnosis"]
    assert diagnosis["code"] == "refit"
    assert "null" not in " ".join([diagnosis["headline"], *diagnosis["sentences"]])
    capsys.readouterr()
    assert main(["compare", f"runs=[{early.run_dir},{tmp_path / 'refit'}]", "format=json"]) == 0
    assert json.loads(capsys.readouterr().out)["differing"] == ["data.path"]
    for extra, message in (
        ([f"run_dir={whole.run_dir}"], "never overwritten"),
        ([f"run_dir={early.run_dir / 'inner'}"], "left as it is"),
        ([f"run_dir={tmp_path / 'out'}", "data.resample=15min"], "trained on 5min bars"),
    ):
        assert main([*command, *extra]) == 2
        assert message in capsys.readouterr().err


def test_the_runs_choice_of_symbols_holds_for_a_later_file_that_may_lack_some(shared, tmp_path, capsys):
    desk = Desk(shared, tmp_path, capsys)
    config = desk.folder / "config.yaml"
    config.write_text(config.read_text().replace("symbols: []", "symbols: [AAA, BBB, CCC]"))
    assert set(desk.call(FIRST, "data.adjust=true")["decisions"][0]["weights"]) == {"AAA", "BBB", "CCC"}

    desk.frame = desk.frame[desk.since(FIRST + 1) & (desk.frame["symbol"] != "BBB")]
    answer = desk.call(FIRST + 1, "paper.missing=[BBB]")
    assert (set(answer["decisions"][0]["weights"]), answer["notes"]) == ({"AAA", "CCC"}, [])
    assert "names 'BBB'" in desk.error(FIRST + 2, "data.symbols=[AAA,BBB]")


def test_only_symbols_that_are_traded_are_said_to_be_unwatched(shared, tmp_path, capsys):
    desk, rows = Desk(shared, tmp_path, capsys), shared.frame.query("symbol == 'AAA'")
    desk.frame = pd.concat([desk.frame, rows[:50].assign(symbol="OLD"), rows[800:].assign(symbol="NEW")])
    assert "The run has stored no range of inputs to watch for NEW." in desk.call(FIRST)["notes"]


def test_a_run_that_is_trained_further_keeps_its_journal(shared, tmp_path, capsys):
    desk = Desk(shared, tmp_path, capsys)
    desk.call(FIRST)
    held, journal = desk.call(FIRST + 1)["decisions"][0]["units"], desk.text
    assert main(["train", f"resume={desk.folder}", "train.epochs=4", "train.patience=0"]) == 0
    assert StoredPolicy.load(desk.folder).sha256 != shared.summary["weights_sha256"]
    assert any(held.values())
    assert desk.call(FIRST + 2)["new_bars"] == len(held)
    assert desk.text.startswith(journal)


def test_a_new_journal_is_told_of_the_runs_leak_and_needs_its_summary(shared, tmp_path, capsys):
    desk = Desk(shared, tmp_path, capsys)
    (desk.folder / "summary.json").write_text(json.dumps({"format_version": 1}))
    assert "summary.json cannot be read" in desk.error(FIRST)
    doubts = [{"code": "lookahead", "text": "It leaks."}, {"code": "fragile", "text": "It is thin."}]
    (desk.folder / "summary.json").write_text(json.dumps(shared.summary | {"doubts": doubts}))
    assert [one[:9] for one in desk.call(FIRST)["warnings"] if one.startswith("It ")] == ["It leaks."]


def test_a_refit_takes_the_costs_of_a_new_symbol(shared, tmp_path, capsys):
    fees = dict.fromkeys(("AAA", "BBB", "CCC"), 1e-4)
    desk = Desk(shared, tmp_path, capsys, fee=fees)
    desk.call(820, "data.adjust=true")
    assert "change only in `foxrl refit`" in desk.error(FIRST)
    assert (
        desk.command("refit", FIRST, f"run_dir={tmp_path / 'new'}", "env.fee={AAA:1e-4,BBB:1e-4,CCC:1e-4,DDD:2e-4}")
        == 0
    )
    desk.folder = tmp_path / "new"
    assert StoredPolicy.load(desk.folder).trading.fee == fees | {"DDD": 2e-4}
    assert "DDD" in desk.call(FIRST + 1)["decisions"][0]["weights"]


def test_another_symbols_file_is_refused_and_a_rounded_adjustment_is_not(desks):
    desk = desks("desk")
    desk.call(FIRST)
    before, whole, own = desk.text, desk.frame.copy(), desk.frame["symbol"] == "AAA"
    wander = np.exp(np.random.default_rng(0).normal(0, 0.002, own.sum()).cumsum())
    desk.frame.loc[own, PRICES] = whole.loc[own, PRICES].mul(7 * wander, axis=0)
    assert "closes of AAA do not move as those that the journal has traded" in desk.error(FIRST + 2)
    assert desk.text == before
    desk.frame.loc[own, PRICES] = (whole.loc[own, PRICES] / 1.02).round(2)
    desk.call(FIRST + 2)
    assert float(desk.rows("split")["detail"].item().split()[0]) == pytest.approx(1.02, abs=1e-3)


def test_bars_of_another_length_are_refused_before_any_is_traded(desk):
    desk.call(FIRST)
    before = desk.text
    desk.frame = desk.frame[desk.since(FIRST + 1) & (desk.frame["time"].dt.hour == 15)]
    assert "these are 1d bars" in desk.error(FIRST + 60)
    assert desk.text == before


def test_times_with_another_kind_of_clock_are_refused_by_paper_and_by_refit(desk, tmp_path):
    desk.frame["time"] = desk.frame["time"].dt.tz_localize("UTC")
    desk.times = desk.frame["time"].unique()
    assert "have a zone, unlike the policy's" in desk.error(FIRST)
    assert desk.command("refit", FIRST, f"run_dir={tmp_path / 'new'}") == 2
    assert "have a zone, unlike the policy's" in desk.capsys.readouterr().err


def test_accepting_a_jump_does_not_accept_a_later_bad_print(desks):
    desk = desks("desk")
    desk.call(FIRST)
    desk.scale(desk.since(FIRST + 2), 0.6)
    desk.scale(desk.frame["time"] == desk.times[FIRST + 5], 100)
    assert desk.times[FIRST + 5].isoformat() in desk.error(FIRST + 8, "paper.accept=[AAA]")
    assert desk.rows("equity")["time"].max() == desk.times[FIRST + 4].isoformat()


def test_a_journal_that_begins_on_an_old_or_a_short_file_says_so(desks):
    old, short, sound = (desks(name) for name in ("old", "short", "sound"))
    old.call(501)
    assert "trained or chose the policy" in " ".join(old.call(502)["warnings"])
    short.frame = short.frame[short.since(FIRST)]
    assert "The journal starts with fewer than" in " ".join(short.call(FIRST + 1)["warnings"])
    assert "journal" not in " ".join(sound.call(FIRST)["warnings"])


def test_a_file_of_only_the_new_bars_is_warned_of_as_the_whole_file_is(desks):
    whole, latest = desks("whole"), desks("latest")
    for desk in (whole, latest):
        desk.call(FIRST)
        desk.frame.loc[desk.since(FIRST + 1) & (desk.frame["symbol"] == "BBB"), PRICES] *= 1.1
    latest.frame = latest.frame[latest.since(FIRST + 1)]
    said = latest.call(FIRST + 2)["warnings"]
    assert said == whole.call(FIRST + 2)["warnings"]
    assert "The inputs of BBB have left the range that the test bars gave: volatility" in " ".join(said)


def test_an_ending_that_no_new_bar_carries_out_is_not_dropped_in_silence(desk):
    desk.call(FIRST)
    assert "Give it again" in " ".join(desk.call(FIRST, "paper.ended=[BBB]")["warnings"])


def test_a_lone_symbols_later_files_under_other_names(plain, tmp_path, capsys):
    frame = plain.frame.drop(columns="symbol").rename(columns={"close": "mark"})

    def command(name, run, rows, *overrides):
        frame[rows].to_csv(file := tmp_path / f"until{rows.stop}.csv", index=False)
        capsys.readouterr()
        status = main([name, f"run={tmp_path / run}", f"data.path={file}", *overrides])
        return status, "".join(capsys.readouterr())

    columns, settings = "data.columns={close:mark}", ["study.nulls=0", "study.folds=1", "data.resample=15min"]
    frame[:2400].to_csv(tmp_path / "AAA.csv", index=False)
    foxrl.study(
        tmp_path / "AAA.csv", "linear", [*settings, columns, "device=cpu", f"run_dir={tmp_path / 'a'}"], quiet=True
    )
    assert "(close = mark), and that choice does not carry over" in command("paper", "a", slice(2403))[1]
    assert "carry over" not in command("paper", "a", slice(2403), columns)[1]
    status, said = command("paper", "a", slice(2403, 2405), columns)
    assert (status, "whether the last is finished" in said) == (2, True)
    assert command("refit", "a", slice(2409), columns, "device=cpu", f"run_dir={tmp_path / 'b'}")[0] == 0
    status, said = command("paper", "b", slice(2412), columns)
    assert (status, "1 new bar" in said, "no range of inputs to watch" in said) == (0, True, False)


def test_a_traded_day_under_a_later_stamp_is_not_traded_again(plain, tmp_path, capsys):
    frame = plain.frame[:1003].assign(time=pd.bdate_range("2015-01-01", periods=1003))
    settings = {"study.nulls": 0, "study.folds": 1, "device": "cpu", "run_dir": tmp_path / "run"}
    foxrl.study(frame[:1000], "linear", settings, quiet=True)
    at_the_close = frame.assign(time=frame["time"] + pd.Timedelta(hours=16))
    for rows, status in ((frame[:1001], 0), (at_the_close, 2), (frame, 0)):
        rows.to_csv(tmp_path / "bars.csv", index=False)
        assert main(["paper", f"run={tmp_path / 'run'}", f"data.path={tmp_path / 'bars.csv'}"]) == status
    assert "too soon after the one traded" in capsys.readouterr().err
    times = pd.read_csv(tmp_path / "run" / "paper" / "journal.csv").query("event == 'equity'")["time"]
    assert pd.to_datetime(times).tolist() == frame["time"][999:].tolist()


def test_a_journal_that_is_hard_linked_and_lacks_its_last_line_end_goes_on_alone(desks, tmp_path):
    touched, whole = desks("touched"), desks("whole")
    for desk in (touched, whole):
        desk.call(FIRST)
    journal, outside, saved = touched.folder / "paper" / "journal.csv", tmp_path / "outside", touched.text.rstrip()
    journal.write_text(saved)
    outside.hardlink_to(journal)
    for desk in (touched, whole):
        desk.call(FIRST + 1)
    assert (touched.text, outside.read_text()) == (whole.text, saved)
