"""`join_bars` gives each bar only what had closed by then."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import join_bars
from foxrl.data.leaks import find_leaks
from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.store.policy import StoredPolicy


def counting(times, symbol="A"):
    """A frame whose close is 100 plus the row's number, so that a joined value tells where it came from."""
    close = 100.0 + np.arange(len(times))
    prices = dict.fromkeys(("open", "high", "low", "close"), close)
    return pd.DataFrame({"symbol": symbol, "time": pd.DatetimeIndex(times), **prices, "volume": 1.0})


def every(spacing, count, start="2024-01-01", **options):
    return counting(pd.date_range(start, periods=count, freq=spacing, **options))


def last_close(bars):
    return pd.DataFrame({"seen": bars.close})


def rows_seen(*arguments, **options):
    return (join_bars(*arguments, features=last_close, **options).seen - 100).fillna(-1).astype(int).tolist()


def test_a_longer_bar_is_known_at_the_bar_that_ends_it():
    assert rows_seen(every("h", 10), resample="4h") == [-1, -1, -1, 3, 3, 3, 3, 7, 7, 7]
    columns = join_bars(every("h", 10), resample="4h")
    assert columns.iloc[8].to_dict() == {"open_4h": 104, "high_4h": 107, "low_4h": 104, "close_4h": 107, "volume_4h": 4}


def test_a_week_of_weekdays_is_known_on_monday_and_a_month_on_its_last_day():
    assert rows_seen(every("B", 11), resample="1w") == [-1] * 5 + [4] * 5 + [9]
    assert rows_seen(every("D", 61), resample="1mo") == [-1] * 30 + [30] * 29 + [59] * 2


def test_days_begin_in_the_given_zone_also_when_the_clocks_change():
    frame = every("h", 60, "2024-11-02", tz="America/New_York")
    assert sorted(set(rows_seen(frame, resample="1d", timezone="America/New_York"))) == [-1, 23, 48]
    assert sorted(set(rows_seen(frame, resample="1d"))) == [-1, 19, 43]


def test_by_default_another_market_is_a_whole_bar_behind():
    assert rows_seen(every("D", 4), every("D", 4)) == [-1, 0, 1, 2]
    assert rows_seen(every("h", 26), every("D", 3)) == [-1] * 24 + [0, 0]
    assert rows_seen(every("D", 2), every("h", 60)) == [-1, 23]
    assert rows_seen(every("D", 3, "2024-07-30"), every("MS", 7)) == [5, 5, 6]


@pytest.mark.parametrize(
    ("closes", "seen"),
    [("0s", [0, 1, 2]), (("21h", "6h"), [0, 1, 2]), (("6h", "21h"), [-1, 0, 1]), (("0s", "2d"), [-1, -1, 0])],
)
def test_closes_says_which_market_closes_first(closes, seen):
    assert rows_seen(every("D", 3), every("D", 3), closes=closes) == seen


def test_another_markets_longer_bars():
    assert rows_seen(every("2h", 5), every("h", 12), resample="4h") == [-1, -1, 3, 3, 7]


def test_each_symbol_has_its_own_indicator_whatever_the_order_of_the_rows():
    late = counting(pd.date_range("2024-01-01 04:00", periods=8, freq="h"), "B")
    frame = pd.concat([every("h", 12), late]).sort_values("time")
    columns = join_bars(frame, resample="4h", features=lambda bars: bars[["volume"]].cumsum().add_prefix("total_"))
    assert columns.index.equals(frame.index)
    totals = columns.total_volume.fillna(0).groupby(frame.symbol.to_numpy()).agg(list).to_dict()
    assert totals == {"A": [0] * 3 + [4] * 4 + [8] * 4 + [12], "B": [0] * 3 + [4] * 4 + [8]}


def test_symbols_are_matched_by_name_and_a_single_one_goes_to_all():
    panel = pd.concat([every("D", 3), every("D", 3).assign(symbol="B")])
    other = pd.concat([every("D", 3, "2024-01-02"), every("D", 4, "2023-12-31").assign(symbol="B")])
    assert rows_seen(panel, other, closes="0s") == [-1, 0, 1, 1, 2, 3]
    assert join_bars(panel, every("D", 3).assign(symbol="SPY"), closes="0s").close_spy.tolist() == [100, 101, 102] * 2


@pytest.mark.parametrize(
    "options", [{"resample": "4h"}, {"resample": "1d"}, {"other": every("5h", 40, "2024-01-01 09:00")}]
)
def test_cutting_the_data_short_changes_no_earlier_value(options):
    """With holes, and with a bar that comes sooner than any before it, after its longer bar seemed to be over."""
    hours = np.flatnonzero(np.random.default_rng(0).random(40) < 0.7)
    frame = counting(pd.Timestamp("2024-01-01") + pd.to_timedelta([*hours, 46, 47, 47.5, 48, 51, 52], "h"))
    whole = join_bars(frame, **options)
    assert whole.iloc[:, 3].nunique() > 1
    for stop in range(1, len(frame)):
        pd.testing.assert_frame_equal(join_bars(frame[:stop], **options), whole[:stop])


def test_bars_come_back_with_their_features_and_pass_the_scan():
    bars = make_market("column", 3000).bars
    joined = join_bars(bars, resample="1h", features=lambda hours: pd.DataFrame({"rise": hours.close.diff()}))
    assert joined.feature_names == ("signal", "decoy", "rise")
    (before,), (after,) = bars.series, joined.series
    assert (after.time[0], after.features[0, 2]) == (before.time[23], before.close[23] - before.close[11])
    assert any("warm up: 23" in note for note in joined.notes)
    assert find_leaks(joined, whole_window(joined.series)) == []
    twice = join_bars(joined, resample="4h")
    assert foxrl.load_bars(twice.to_frame(), features=twice.feature_names).digest() == twice.digest()


def test_a_market_that_ends_early_gives_a_warning():
    days = every("B", 30).assign(volume=5000.0)
    kinds = [
        [note.kind for note in join_bars(foxrl.load_bars(days), days[:count], closes="0s").remarks]
        for count in (29, 10)
    ]
    assert ["warning" in found for found in kinds] == [False, True]


HOURS = every("h", 12)


@pytest.mark.parametrize(
    ("bars", "options", "words"),
    [
        (HOURS, {}, "nothing to join"),
        (HOURS, {"other": every("h", 12, tz="UTC")}, "bars' times have no zone"),
        (every("h", 12, tz="UTC"), {"other": HOURS}, "other market's times have no zone"),
        (HOURS, {"resample": "1d", "timezone": "Asia/Tokyo"}, "pass it to foxrl.load_bars"),
        (HOURS, {"other": every("h", 12, "2023-01-01")}, "no time in common"),
        (foxrl.load_bars(HOURS), {"other": every("h", 12, "2025-01-01")}, "no time in common"),
        (HOURS, {"other": pd.concat([HOURS.assign(symbol=name) for name in "XY"])}, "none is A"),
        (HOURS, {"other": HOURS, "closes": 16}, "closes=16 must say"),
        (HOURS, {"other": HOURS, "closes": ("1h", "-1h")}, "must say how long"),
        (HOURS, {"resample": "4h", "closes": "1h"}, "two markets"),
        (HOURS, {"resample": "5min"}, "only be made longer"),
        (HOURS, {"resample": "4h", "features": lambda bars: bars[["close"]]}, "second column called 'close'"),
        (HOURS.assign(seen=1), {"resample": "4h", "features": last_close}, "second column called 'seen'"),
        (HOURS, {"resample": "4h", "features": lambda bars: bars.close}, "It returned a Series"),
        (HOURS, {"resample": "4h", "features": lambda bars: last_close(bars)[1:]}, "It returned 2 rows"),
        (HOURS, {"resample": "4h", "features": lambda bars: last_close(bars)[::-1]}, "another order"),
        (HOURS, {"resample": "4h", "features": lambda bars: bars}, "'symbol', which is not numbers"),
        (HOURS.set_index("time"), {"resample": "4h"}, "has no 'time'"),
        (HOURS[::-1], {"resample": "4h"}, "oldest first"),
        (foxrl.load_bars(HOURS), {"resample": "1d"}, "not known at any bar"),
    ],
)
def test_bad_input(bars, options, words):
    with pytest.raises(foxrl.FoxrlError, match=re.escape(words)):
        join_bars(bars, **options)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/lookahead.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("prices", "index")):
        make_market("noise", 2000, seed).bars.to_frame().assign(symbol=name).to_csv(f"{name}.csv", index=False)
    names = {"foxrl": foxrl}
    exec(re.search(r"```python\n(.*?)```", page, flags=re.DOTALL)[1], names)
    assert names["bars"].feature_names == ("rsi_4h", "index_return")
    assert StoredPolicy.load(names["run"].run_dir).feature_names == ("rsi_4h", "index_return")


def test_bars_labelled_by_their_end():
    hours = every("h", 10, "2024-01-01 01:00")
    assert rows_seen(hours, resample="4h", label="end") == [-1, -1, -1, 3, 3, 3, 3, 7, 7, 7]
    read = foxrl.load_bars(hours, label="end")
    assert (
        join_bars(read, resample="4h", features=last_close).series[0].features[:, 0].tolist() == [103] * 4 + [107] * 3
    )
    assert rows_seen(hours, read) == list(range(10))
    # Resampled bars are labelled by their start, and dates have no end.
    assert rows_seen(hours, foxrl.load_bars(read, resample="2h")) == [-1, 1, 1, 3, 3, 5, 5, 7, 7, 9]
    assert rows_seen(every("D", 4), every("D", 4), label="end") == [-1, 0, 1, 2]


def test_a_day_is_known_when_its_session_ends():
    hours = every("h", 60, tz="America/New_York")
    session = {"day_starts": "18:00", "timezone": "America/New_York"}
    assert rows_seen(hours, resample="1d", **session) == [-1] * 17 + [17] * 24 + [41] * 19
    joined = join_bars(foxrl.load_bars(hours, **session), resample="1d", features=last_close)
    assert joined.series[0].features[:, 0].tolist() == [117] * 24 + [141] * 19
    days = foxrl.load_bars(every("h", 60), resample="1d", day_starts="06:00")
    assert rows_seen(every("h", 60), days) == [-1] * 6 + [5] * 24 + [29] * 24 + [53] * 6


def test_markets_that_share_dates_do_not_see_later_closes():
    zones = {"A": "Asia/Tokyo", "B": "America/New_York"}
    frames = [every("D", 5, tz=zone).assign(symbol=name).astype({"time": str}) for name, zone in zones.items()]
    tokyo, new_york = (foxrl.load_bars(frame, timezone="UTC") for frame in frames)

    def seen_last(own, other, closes):
        return join_bars(own, other, features=last_close, closes=closes).series[0].features[-1, 0] - 100

    assert [seen_last(tokyo, new_york, closes) for closes in (None, "0s")] == [2, 3]
    assert [seen_last(new_york, tokyo, closes) for closes in (None, "0s")] == [3, 4]
    assert seen_last(tokyo, foxrl.load_bars(every("D", 5, tz="UTC")), "0s") == 3
