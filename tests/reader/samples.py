"""Made-up bars and the checks that the reader's tests share."""

import numpy as np
import pandas as pd
import pytest

from foxrl.data.calendar import iso_times
from foxrl.data.load import load_bars
from foxrl.errors import FoxrlError

HEADER = "Date,Open,High,Low,Close,Volume\n"
ROWS = [
    "2024-01-15,10.5,12.5,9.5,11.25,100\n",
    "2024-01-16,11.25,13.5,10.5,12.75,200\n",
    "2024-01-17,12.75,14.5,11.5,12.25,300\n",
    "2024-01-18,12.25,13.5,11.5,13.25,400\n",
]
CLEAN = HEADER + "".join(ROWS)


def walk(times, seed=0, level=1500.0):
    """A random walk in whole cents, with the columns of a Yahoo export."""
    rng = np.random.default_rng(seed)
    close = level * np.exp(np.cumsum(rng.normal(0, 0.01, len(times))))
    open_ = np.append(level, close[:-1]) * np.exp(rng.normal(0, 0.001, len(times)))
    high = np.maximum(open_, close) * (1 + rng.uniform(0.001, 0.01, len(times)))
    low = np.minimum(open_, close) * (1 - rng.uniform(0.001, 0.01, len(times)))
    prices = {"Open": open_, "High": high, "Low": low, "Close": close}
    cents = {name: np.round(values * 100) / 100 for name, values in prices.items()}
    return pd.DataFrame({"Date": times, **cents, "Volume": rng.integers(1000, 9_000_000, len(times))})


def daily(count=40, seed=0, start="2023-12-01"):
    return walk(pd.bdate_range(start, periods=count), seed)


def times_of(bars, symbol=0):
    return iso_times(bars.series[symbol].time, bars.zoned).tolist()


def bar(bars, row, symbol=0):
    series = bars.series[symbol]
    return tuple(float(getattr(series, name)[row]) for name in ("open", "high", "low", "close", "volume"))


def assert_holds(bars, frame, symbol=0):
    """The bars are exactly the rows of a `walk`."""
    series = bars.series[symbol]
    np.testing.assert_array_equal(series.time, frame["Date"].to_numpy("datetime64[ns]"))
    for name in ("Open", "High", "Low", "Close", "Volume"):
        np.testing.assert_array_equal(getattr(series, name.lower()), frame[name], err_msg=name)


def assert_noted(bars, *phrases):
    assert any(all(phrase in note for phrase in phrases) for note in bars.notes), bars.notes


def assert_refused(source, *phrases, **options):
    with pytest.raises(FoxrlError) as refusal:
        load_bars(source, **options)
    for phrase in phrases:
        assert phrase in str(refusal.value)
