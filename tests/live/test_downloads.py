"""`foxrl paper` trades nothing that may still change or is incomplete, and its remedies can be pasted back."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.calendar import bar_length_ns
from foxrl.live import clock
from foxrl.store.policy import StoredPolicy
from foxrl.store.trading_hours import trading_hours_of
from tests.live.desk import DAYS, LEARNED, ODD, TRADED, Desk, daily_bars, pasted
from tests.live.runs import PRICES

NEXT, LAST = TRADED + 1, TRADED + 8
MISSING, ENDED = ("once with ", ", or if"), ("ever come, with ",)


def set_clock(monkeypatch, time):
    monkeypatch.setattr(clock, "now", lambda: pd.Timestamp(time).as_unit("ns").to_datetime64())


def without(rows, symbol, first, last=DAYS[-1]):
    return rows[(rows["symbol"] != symbol) | ~rows["time"].between(first, last)]


def test_after_any_bad_download_and_then_the_right_one_the_journal_is_unbroken(either, tmp_path, monkeypatch):
    desk, unbroken, symbol = either, either.copy(tmp_path / "unbroken", either.capsys), either.bars["symbol"].iloc[-1]
    set_clock(monkeypatch, DAYS[LAST])
    unbroken.call(desk.upto(LAST))
    whole, ahead = desk.upto(NEXT), desk.upto(NEXT)
    ahead.loc[ahead.index[-1], "time"] = DAYS[LAST + 10]
    closes_last = whole[["symbol", "time", "volume", *PRICES]].to_csv(index=False, float_format="%.12f")
    downloads = {
        "seems to be cut off": closes_last[:-6],
        "is dated in the future": ahead,
        "do not reach back": desk.upto(LAST, NEXT),
        "has a gap": without(desk.upto(LAST), symbol, DAYS[TRADED], DAYS[TRADED + 4]),
    }
    if len(desk.bars) > len(DAYS):
        downloads |= {
            f"but none of {symbol}.": without(whole, symbol, DAYS[0]),
            f"none of {symbol} after {DAYS[100].date()}": without(whole, symbol, DAYS[101]),
            f"none of {symbol} after {DAYS[TRADED - 1].date()}": without(whole, symbol, DAYS[TRADED]),
        }
    files = [desk.run / "paper" / name for name in ("state.json", "journal.csv")]
    before = [file.read_bytes() for file in files]
    for cause, rows in downloads.items():
        assert cause in desk.refusal(rows)
        assert [file.read_bytes() for file in files] == before
    assert "stops short of the bars" in desk.call(desk.upto(100))["warnings"][0]
    desk.call(desk.upto(LAST, TRADED))
    assert desk.text == unbroken.text


def test_todays_bar_waits_for_midnight_or_the_users_word(either, monkeypatch):
    desk, today = either, DAYS[TRADED]
    set_clock(monkeypatch, today + pd.Timedelta(hours=21))
    assert desk.call(desk.upto(NEXT), command="predict")["time"] == DAYS[TRADED - 1].isoformat()
    assert "has no finished bar" in desk.refusal(desk.upto(NEXT, TRADED), command="predict")
    answer = desk.call(None)
    assert (answer["new_bars"], "add data.finished=true" in answer["notes"][0]) == (0, True)

    written = (today + pd.Timedelta(hours=15)).value
    os.utime(desk.run.parent / "bars", ns=(written, written))
    set_clock(monkeypatch, today + pd.Timedelta(hours=30))
    assert desk.call(None)["new_bars"] == 0
    assert desk.call(desk.upto(NEXT))["time"] == today.isoformat()
    set_clock(monkeypatch, DAYS[NEXT] + pd.Timedelta(hours=21))
    assert desk.call(desk.upto(NEXT + 1), "data.finished=true")["time"] == DAYS[NEXT].isoformat()


def sessions(last):
    days = pd.bdate_range(end=last, periods=60)
    return days.repeat(7) + pd.to_timedelta(np.tile(np.arange(9, 16), len(days)), "h")


def stamps(last, step, zone=None):
    return pd.date_range(end=last, periods=400, freq=step, tz=zone)


@pytest.mark.parametrize(
    ("times", "options", "end"),
    [
        (stamps("2024-03-06", "B"), {}, "2024-03-07"),
        (stamps("2024-03-06", "B", "America/New_York"), {}, "2024-03-07"),
        (stamps("2024-03-06", "B", "Asia/Tokyo"), {}, "2024-03-06 15:00"),
        (stamps("2024-03-10", "D"), {"timezone": "America/New_York"}, "2024-03-11 04:00"),  # a day of 23 hours
        (stamps("2024-03-06 14:30", "B", "UTC"), {}, "2024-03-07"),  # stamped at the open
        (stamps("2024-03-06 16:00", "B", "America/New_York"), {"label": "end"}, "2024-03-06 21:00"),
        (stamps("2024-03-06 22:00", "D", "UTC"), {}, "2024-03-07 22:00"),
        (stamps("2024-03-06 23:59:59", "D", "UTC"), {}, "2024-03-06 23:59:59"),
        (stamps("2024-03-04", "W-MON"), {}, "2024-03-11"),
        (stamps("2024-03-08", "W-FRI"), {}, "2024-03-09"),
        (stamps("2024-03-01", "W-FRI").append(pd.DatetimeIndex(["2024-03-06"])), {}, "2024-03-09"),
        (stamps("2024-03-01", "MS"), {}, "2024-04-01"),
        (stamps("2024-03-29", "BME"), {}, "2024-04-01"),
        (stamps("2024-03-06 10:00", "5min", "Europe/Paris"), {}, "2024-03-06 09:05"),
        (stamps("2024-03-06 10:00", "5min", "UTC"), {"label": "end"}, "2024-03-06 10:00"),
        (stamps("2024-03-06 10:00", "h"), {}, "2024-03-06 11:00"),
        (sessions("2024-03-06"), {}, "2024-03-07 02:00"),  # on any clock
        (sessions("2024-03-06"), {"timezone": "America/Chicago"}, "2024-03-06 22:00"),
        (stamps("2024-03-06 11:00", "h", "UTC"), {"resample": "4h"}, "2024-03-06 12:00"),
        (stamps("2024-03-06 17:00", "h", "UTC"), {"resample": "1d", "day_starts": "18:00"}, "2024-03-06 18:00"),
    ],
)
def test_when_a_bar_ends(times, options, end, monkeypatch):
    monkeypatch.setattr(clock.time, "localtime", clock.time.gmtime)
    bars = foxrl.load_bars(pd.DataFrame({"time": times, "close": 100 + np.sin(np.arange(len(times)))}), **options)
    (series,), end = bars.series, np.datetime64(end, "ns")
    hours = trading_hours_of([series], bar_length_ns(series.time))
    counts = [
        clock.ended_bars(series, hours, at, bars.zoned, bars.timing.labelled_by_end)
        for at in (end - np.timedelta64(1, "s"), end)
    ]
    assert counts == [len(series) - 1, len(series)]


def test_a_holiday_passes_in_a_file_that_reaches_back_and_needs_a_word_in_one_that_does_not(either, tmp_path):
    whole, latest = either, either.copy(tmp_path / "latest", either.capsys)
    rows = whole.upto(LAST)
    whole.call(rows[rows["time"] != DAYS[TRADED]])
    latest.call(None, *pasted(latest.refusal(latest.upto(LAST, NEXT)), *MISSING))
    assert latest.text == whole.text


def test_a_halt_and_an_ending_need_one_word_each(together):
    desk = together
    rows = without(without(desk.upto(LAST + 5), ODD[0], DAYS[TRADED]), ODD[2], DAYS[NEXT], DAYS[LAST])
    upto = lambda stop: rows[rows["time"] < DAYS[stop]]  # noqa: E731
    assert desk.call(None, *pasted(desk.refusal(upto(NEXT)), *ENDED))["decisions"][0]["units"][ODD[0]] == 0
    refusal = desk.refusal(upto(NEXT + 1))
    assert (refusal.count("\n"), "\x1b" in refusal) == (1, False)
    assert desk.call(None, *pasted(refusal, *MISSING))["new_bars"] == 2
    assert "is held, and has had no bar since" in " ".join(desk.call(upto(LAST))["warnings"])
    assert desk.call(rows)["time"] == DAYS[LAST + 4].isoformat()


def test_a_new_journal_waits_for_all_the_runs_symbols(together):
    desk, unbroken = together, together.text
    shutil.rmtree(desk.run / "paper")
    for first in (DAYS[0], DAYS[300]):
        assert ODD[3] in desk.refusal(without(desk.upto(TRADED), ODD[3], first))
    desk.call(desk.upto(TRADED))
    assert desk.text == unbroken


def test_a_symbol_is_not_awaited_on_the_days_that_its_market_is_closed(tmp_path, capsys):
    bars = daily_bars(["COIN", "SHARE"], pd.date_range("2019-01-01", periods=620))
    bars = bars[(bars["symbol"] == "COIN") | (bars["time"].dt.day_of_week < 5)]
    desk = replace(Desk.begin(tmp_path, bars, portfolio="shared"), capsys=capsys)
    days = [desk.call(desk.upto(stop + 1, stop))["new_bars"] for stop in range(TRADED, TRADED + 4)]
    assert (desk.times[TRADED].day_name(), days) == ("Saturday", [1, 1, 2, 2])


@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_one_symbols_half_made_resampled_bar_waits(portfolio, tmp_path, capsys):
    bars = daily_bars(["AAA", "BBB"], pd.date_range("2021-01-01", periods=1240, freq="h", tz="UTC"))
    desk = Desk.begin(tmp_path, bars, 2 * LEARNED, 2 * TRADED, portfolio=portfolio, **{"data.resample": "2h"})
    desk, unbroken, told = (desk.copy(tmp_path / name, capsys) for name in ("desk", "unbroken", "told"))
    unbroken.call(desk.upto(2 * LAST))
    for stop in (2 * NEXT, 2 * NEXT + 2):  # with the other symbol at the same time, and then ahead
        desk.status(without(desk.upto(stop), "BBB", desk.times[2 * NEXT - 1], desk.times[-1]))
    assert "do not reach back" in desk.refusal(desk.upto(2 * LAST, 2 * NEXT - 1))
    assert "changed" not in str(desk.call(desk.upto(2 * LAST, 2 * TRADED - 21))["warnings"])
    assert sorted(desk.text.splitlines()) == sorted(unbroken.text.splitlines())
    (note,) = told.call(desk.upto(2 * NEXT - 1))["notes"]
    assert told.call(None, *pasted(note, "whole, add "))["new_bars"] == 2


def test_two_splits_at_one_time_take_the_remedies_one_after_the_other(together):
    desk, rows = together, together.upto(NEXT)
    for symbol, ratio in ((ODD[1], 1.25), (ODD[3], 0.1)):
        rows.loc[(rows["symbol"] == symbol) & (rows["time"] == DAYS[TRADED]), PRICES] /= ratio
    keys = pasted(desk.refusal(rows), "as in ")
    desk.call(None, *pasted(desk.refusal(None, *keys), "as in "))
    assert desk.rows("split")["detail"].tolist() == ["1.25 for 1", "0.1 for 1"]
    assert desk.rows("equity")["equity"].pct_change().abs().max() < 0.02
    assert (desk.rows("fill")["units"] % 1 == 0).all()
    rows = desk.upto(NEXT + 1, TRADED)
    rows.loc[rows["symbol"] == ODD[1], PRICES] /= 1.25
    rows.loc[rows["symbol"] == ODD[3], PRICES] /= 0.1
    rows.loc[(rows["symbol"] == ODD[0]) & (rows["time"] == DAYS[NEXT]), PRICES] *= 0.6
    assert desk.call(None, *pasted(desk.refusal(rows), "once with ", ", or give"))["new_bars"] == len(ODD)


def test_a_refit_learns_from_no_running_bar_and_takes_the_word_that_its_journal_needs(alone, tmp_path, monkeypatch):
    desk, rows, keys = alone, alone.upto(LAST), [f"run_dir={tmp_path / 'new'}", "device=cpu"]
    set_clock(monkeypatch, DAYS[LAST - 1] + pd.Timedelta(hours=9))
    assert "dated in the future" in desk.refusal(desk.upto(LAST + 1), "data.finished=true")
    rows.loc[rows["time"] >= DAYS[NEXT], PRICES] *= 0.7
    keys += pasted(desk.refusal(rows, *keys, command="refit"), "once with ", ", or give")
    assert desk.status(None, *keys, command="refit") == 0
    assert StoredPolicy.load(tmp_path / "new").seen_span[1] == DAYS[LAST - 2]
    assert replace(desk, run=tmp_path / "new").rows("equity")["time"].max() == DAYS[LAST - 2].isoformat()


def test_a_stopped_refit_is_not_offered_a_resume(alone, tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("foxrl.commands.refit.cross_validate", stop)
    assert alone.status(alone.upto(LAST), f"run_dir={tmp_path / 'new'}", command="refit") == 130
    said = alone.refusal(None, f"run_dir={tmp_path / 'new'}", command="refit")
    said += replace(alone, run=tmp_path / "new").refusal(None)
    with pytest.raises(foxrl.FoxrlError, match="Give its command again, with a new run_dir"):
        foxrl.load_run(tmp_path / "new")
    assert "resume" not in said.replace(str(tmp_path), "")
