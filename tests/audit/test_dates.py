"""Times that the prices contradict, holes and stray dates."""

import numpy as np
import pandas as pd
import pytest

from foxrl.data.load import load_bars
from tests.audit.walks import MARKETS, assert_warned, scaled, walk, warnings_of
from tests.reader.samples import assert_refused

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def in_sessions(frame, *clocks):
    """Each date has bars at these runs of minutes, in this order."""
    minutes = np.concatenate([60 * hour + np.arange(count) for hour, count in clocks])
    days, places = np.divmod(np.arange(len(frame)), len(minutes))
    dates = pd.bdate_range("2020-01-06", periods=len(frame))[days]
    return frame.assign(time=dates + pd.to_timedelta(minutes[places], "min"))


def half_swapped(frame):
    dates = pd.bdate_range("2015-01-05", periods=len(frame))
    return frame.assign(time=[at.replace(day=at.month, month=at.day) if at.day <= 12 else at for at in dates])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("clocks", "first"),
    [
        ([(21, 4), (9, 8)], "2020-01-05T21:00"),
        ([(21, 40), (0, 20), (9, 40)], "2020-01-05T21:00"),
        ([(9, 6), (21, 4), (0, 2)], "2020-01-06T09:00"),
    ],
    ids=["evening", "past midnight", "dated by its start"],
)
def test_a_night_session_under_one_date(clocks, first, step):
    frame = in_sessions(walk("future", bars=1200), *clocks)
    assert_refused(frame[::step], "cannot be right", "data.order=file")
    bars = load_bars(frame[::step], order="file")
    np.testing.assert_array_equal(bars.series[0].close, frame["close"])
    assert bars.series[0].time[0] == np.datetime64(first)
    assert warnings_of(frame[::step], order="file") == []


def test_a_night_session_by_trading_day_among_other_symbols():
    night = in_sessions(walk("future"), (21, 4), (9, 8)).assign(symbol="N")
    day = in_sessions(walk("future", 1, 400), (9, 8)).assign(symbol="D")
    options = {"order": "file", "day_starts": "21:00", "start": "2020-01-13", "resample": "1d"}
    bars = load_bars(pd.concat([night, day]), **options)
    np.testing.assert_array_equal(bars.series[0].time, bars.series[1].time)
    np.testing.assert_array_equal(bars.series[1].open, night["open"][60::12])


@pytest.mark.parametrize("columns", [slice(None), [0, 4]], ids=["bars", "closes"])
def test_day_and_month_swapped_where_they_could_be(columns):
    frame = half_swapped(walk()).iloc[:, columns]
    assert_refused(frame, "swapped day and month", "data.order=time")
    assert_refused(frame, "data.order=file cannot keep it", order="file")
    assert "come from sorting" in warnings_of(frame, order="time")[0]


def test_wrong_times_that_were_sorted_already():
    for frame in (half_swapped(walk(bars=1500)), in_sessions(walk("future", bars=12_000), (21, 20), (9, 40))):
        assert "as if the bars were out of order" in warnings_of(frame.sort_values("time"))[-1]


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("year", [1915, 2051])
def test_a_mistyped_year(market, year):
    frame = walk(market)
    expected = load_bars(frame.drop(index=100)).bars_per_year
    frame.loc[100, "time"] = frame["time"][100].replace(year=year)
    assert_warned(frame, "stray dates", f"on {year}-")
    assert load_bars(frame).bars_per_year == pytest.approx(expected)


def test_a_row_dated_into_another_part_of_the_history():
    frame = scaled(walk(), 1.1, 150)
    frame.loc[250, "time"] = pd.Timestamp("2015-02-07")
    assert_warned(frame, "come from sorting", "2015-02-07")


def test_a_code_reused_after_years_is_no_split():
    frame = scaled(walk(), 4, 150)
    frame.loc[150:, "time"] += pd.Timedelta(weeks=480)
    assert_warned(frame, "long holes", "reused")


@pytest.mark.parametrize("divisor", [10, 100, 1000_00])
def test_epochs_that_lost_digits(divisor):
    frame = walk("future")
    epochs = frame["time"].to_numpy("datetime64[ns]").view(np.int64) // divisor
    assert_warned(frame.assign(time=epochs), "when there can have been none", time_format="ns")


def test_days_that_each_symbol_stamps_at_its_own_hour():
    frames = [walk(seed=hour).assign(symbol=f"S{hour}") for hour in (8, 14)]
    frame = pd.concat(
        one.assign(time=one["time"] + pd.Timedelta(hours=hour)) for one, hour in zip(frames, (8, 14), strict=True)
    )
    assert_warned(frame, "stamped at different times", "data.resample=1d")
    assert warnings_of(frame, resample="1d") == []
