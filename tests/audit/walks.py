"""Fat-tailed random walks, and what the audit says of them."""

import numpy as np
import pandas as pd

from foxrl.data.load import load_bars

PRICES = ["open", "high", "low", "close"]
# Bars, the deviation of one, their length, the first price, and the share of the deviation that is in the gap.
MARKETS = {
    "share": (300, 0.012, "B", 80.0, 0.45),
    "coin": (400, 0.002, "h", 3e-5, 0.0),
    "future": (600, 0.0004, "min", 38_000.0, 0.1),
}
WILD = (1000, 0.03, "B", 80.0, 0.45)


def walk(market="share", seed=0, bars=None, freedom=4):
    """Student's t, and a volatility that wanders."""
    count, deviation, length, level, gap_share = MARKETS.get(market, market)
    count, rng = bars or count, np.random.default_rng(seed)
    wander = np.convolve(rng.normal(size=count + 49), np.ones(50) / np.sqrt(50), "valid")
    gap, body, up, down = (
        deviation * np.exp(0.3 * wander) * rng.standard_t(freedom, (4, count)) / np.sqrt(freedom / (freedom - 2))
    )
    close = level * np.exp(np.cumsum(gap_share * gap + body))
    open_ = np.append(level, close[:-1]) * np.exp(gap_share * gap)
    return pd.DataFrame(
        {
            "time": pd.date_range("2015-01-05", periods=count, freq=length),
            "open": open_,
            "high": np.maximum(open_, close) * np.exp(np.abs(up) / 2),
            "low": np.minimum(open_, close) / np.exp(np.abs(down) / 2),
            "close": close,
            "volume": np.round(1e5 * np.exp(0.25 * rng.normal(size=count))),
        }
    )


def scaled(frame, factor, start, stop=None, columns=PRICES):
    """With some prices multiplied, and the range made to hold them."""
    frame = frame.copy()
    frame.loc[frame.index[start:stop], columns] *= factor
    return frame.assign(high=frame[PRICES].max(axis=1), low=frame[PRICES].min(axis=1))


def warnings_of(source, **options):
    return [note.text for note in load_bars(source, **options).remarks if note.kind == "warning"]


def assert_warned(source, *phrases, **options):
    """There is one warning, and no other cause is blamed beside it."""
    (warning,) = warnings_of(source, **options)
    for phrase in ("Warning: ", *phrases):
        assert phrase in warning


def date_of(frame, row):
    return str(frame["time"][row].date())
