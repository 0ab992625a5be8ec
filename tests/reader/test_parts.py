"""Dates, times and volumes that are spread over columns, or packed into one number."""

import pandas as pd
import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import assert_holds, assert_noted, assert_refused, daily, walk

DAYS = daily()
HOURS = walk(pd.date_range("2023-12-31 20:00", periods=40, freq="h"))
SECONDS = walk(pd.date_range("2023-12-31 23:50", periods=40, freq="45s"))
MONTHS = walk(pd.date_range("2019-01-01", periods=40, freq="MS"))


def spread(frame, **patterns):
    parts = pd.DataFrame({name: frame["Date"].dt.strftime(pattern) for name, pattern in patterns.items()})
    return parts.join(frame.drop(columns="Date"))


@pytest.mark.parametrize(
    ("frame", "patterns"),
    [
        (DAYS, {"Year": "%Y", "Month": "%m", "Day": "%d"}),
        (DAYS, {"Tag": "%d", "Monat": "%b", "Jahr": "%y"}),
        (DAYS, {"Year": "%Y.0", "Month": "%B", "Date": "%d"}),
        (MONTHS, {"Year": "%Y", "Month": "%m"}),
        (HOURS, {"Year": "%Y", "Month": "%m", "Day": "%d", "Hour": "%H"}),
        (SECONDS, {"Year": "%Y", "Month": "%m", "Day": "%d", "Time": "%H:%M:%S"}),
        (SECONDS, {"Date": "%Y-%m-%d", "Hour": "%H", "Minute": "%M", "Second": "%S"}),
        (SECONDS, {"Date": "%Y-%m-%d %H:%M:%S", "Year": "%Y", "Month": "%m", "Hour": "%H", "Minute": "%M"}),
        (DAYS, {"Date": "%y%m%d"}),
        (DAYS, {"Date": "%d%m%y"}),
        (DAYS, {"Date": "%d%m%Y"}),
        (DAYS, {"Date": "%m%d%Y"}),
        (MONTHS, {"Date": "%Y%m"}),
        (daily(start="2005-01-03"), {"Date": "%y%m%d"}),
    ],
)
def test_the_time_is_put_together(frame, patterns, write):
    assert_holds(load_bars(write(spread(frame, **patterns).to_csv(index=False))), frame)


@pytest.mark.parametrize(
    "patterns", [{"year": "%Y", "month": "%m", "day": "%d"}, {"date": "%d%m%Y"}, {"date": "%m%d%y"}]
)
def test_whole_numbers_in_a_frame(patterns):
    frame = daily(start="2023-09-18")
    assert_holds(load_bars(spread(frame, **patterns).astype(dict.fromkeys(patterns, int))), frame)


def test_a_part_can_be_a_feature_too():
    bars = load_bars(spread(DAYS, Year="%Y", Month="%m", Day="%d"), features=["Month"])
    assert bars.columns["time"] == "Year + Month + Day"
    assert bars.series[0].features[:, 0].tolist() == DAYS["Date"].dt.month.tolist()


def test_an_impossible_day_is_refused(write):
    assert_refused(write("Year,Month,Day,Close\n2023,2,28,1.5\n2023,2,30,1.5\n2023,3,1,1.5\n"), "line 3", "2023-02-30")


def test_packed_dates_that_fit_two_orders_are_refused(write):
    assert_refused(write("Date,Close\n01022024,1.5\n01032024,1.5\n"), "ambiguous", "data.time_format=dayfirst")


def test_up_and_down_are_a_volume_only_if_they_count():
    prices = DAYS.drop(columns="Volume")
    bars = load_bars(prices.assign(Up=DAYS["Volume"] - 5, Down=5))
    assert_holds(bars, DAYS)
    assert_noted(bars, "sum of Up and Down")
    for up, down in ((DAYS["High"], DAYS["Low"]), (1, 0)):
        assert not load_bars(prices.assign(Up=up, Down=down)).series[0].volume.any()
