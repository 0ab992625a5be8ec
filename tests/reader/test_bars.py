"""Bars in memory, their calendar and their description."""

import json

import numpy as np
import pandas as pd
import pytest

from foxrl.data.bars import Bars, Series
from foxrl.data.calendar import bars_per_year, iso_times
from foxrl.data.describe import describe, describe_text
from foxrl.data.load import load_bars
from tests.reader.samples import CLEAN, assert_holds, daily

# The 252 days on which New York's exchanges opened in 2019.
HOLIDAYS = ["01-01", "01-21", "02-18", "04-19", "05-27", "07-04", "09-02", "11-28", "12-25"]
EXCHANGE_DAYS = pd.bdate_range("2019-01-01", "2019-12-31").drop(pd.to_datetime([f"2019-{day}" for day in HOLIDAYS]))


def sessions(days):
    return (days.to_numpy()[:, None] + pd.timedelta_range("09:30:00", periods=26, freq="15min").to_numpy()).ravel()


@pytest.mark.parametrize(
    "times", [sessions(EXCHANGE_DAYS), sessions(EXCHANGE_DAYS)[10:-10], sessions(EXCHANGE_DAYS[2:12])]
)
def test_26_bars_on_252_days_annualise_by_80_94(times):
    assert bars_per_year(times) ** 0.5 == pytest.approx(80.94, abs=0.005)


HOURS = pd.date_range("2020-01-06", "2023-01-01", freq="h")


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (HOURS, 8766),
        (HOURS[:30], 8766),
        (HOURS[:100], 8766),
        (HOURS[HOURS.day_of_week < 5], 6261),
        (HOURS[(HOURS + pd.Timedelta(hours=2)).day_of_week < 5], 6261),
        (pd.date_range("2020-01-01", periods=50), 365.25),
        (pd.bdate_range("2020-01-01", periods=2000), 260.9),
        (pd.date_range("2020-01-01", periods=100, freq="W"), 52.18),
        (pd.date_range("2020-01-01", periods=49, freq="MS"), 12),
    ],
)
def test_bars_a_year_follow_the_market(times, expected):
    assert bars_per_year(times.to_numpy()) == pytest.approx(expected, rel=0.005)


def test_iso_times_have_only_the_digits_needed():
    times = np.array(["1900-05-01T00:00", "2024-01-15T09:30:00.25"], "datetime64[ns]")
    assert iso_times(times[:1], zoned=True).tolist() == ["1900-05-01T00:00:00+00:00"]
    assert iso_times(times, zoned=False).tolist() == ["1900-05-01T00:00:00.000", "2024-01-15T09:30:00.250"]


def test_slicing_keeps_every_column_together():
    frame = daily().assign(x=range(40), **{"Adj Close": lambda frame: frame["Close"]})
    part = load_bars(frame, features=["x"]).series[0][5:9]
    assert_holds(Bars((part,)), frame[5:9])
    assert part.features[:, 0].tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize("features", [["x"], ["Volume", "x"], ["volume"], ["Adj Close"], ["hour", "name"]])
def test_a_frame_round_trips(features):
    frame = daily().assign(x=range(40), hour=3, name=1.5, **{"Adj Close": lambda frame: frame["Close"] / 3})
    bars = load_bars(frame, features=features, resample="1w", timezone="UTC")
    again = load_bars(bars.to_frame(), features=features)
    assert (again.digest(), again.symbols, again.zoned) == (bars.digest(), bars.symbols, True)


@pytest.mark.parametrize("column", ["Date", "Open", "High", "Low", "Close", "Volume", "x"])
def test_the_digest_sees_every_column(column):
    frame = daily().assign(x=1.0)
    changed = frame.copy()
    changed.loc[3, column] += {"Date": pd.Timedelta(seconds=1), "Volume": 1}.get(column, 0.001)
    assert load_bars(frame, features=["x"]).digest() != load_bars(changed, features=["x"]).digest()


def test_bars_built_directly_are_described():
    times = np.array(["2024-01-15", "2024-01-16", "2024-01-19"], "datetime64[ns]")
    prices = np.array([1.0, 2.0, 3.0])
    bars = Bars((Series("X", times, prices, prices, prices, prices, prices, np.empty((3, 0))),), zoned=True)
    assert json.loads(json.dumps(describe(bars), allow_nan=False))["symbols"]["X"] == {
        "bars": 3,
        "first_time": "2024-01-15T00:00:00+00:00",
        "last_time": "2024-01-19T00:00:00+00:00",
        "first_close": 1.0,
        "last_close": 3.0,
        "adjusted": False,
        "bar_length": "1d",
        "gaps": 1,
        "longest_gap": {"after": "2024-01-16T00:00:00+00:00", "seconds": 3 * 86400},
    }
    assert repr(bars) == "Bars(X: 3 bars, 2024-01-15T00:00:00+00:00 to 2024-01-19T00:00:00+00:00)"


def test_the_text_shows_columns_span_gaps_and_repairs(write):
    text = describe_text(load_bars(write(CLEAN + "2024-01-19,,,,,\n2024-01-22,13,14,12,13,5\n")))
    for phrase in ("close = Close", "2024-01-15  2024-01-22", "1d", "4d after 2024-01-18", "no close: 1 (line 6)"):
        assert phrase in text
