"""Made-up panels with factor columns, sectors and a universe, and strategies for them as a user would write them."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import foxrl

LABELS = {"data.universe": "member", "data.group": "sector"}
COLUMNS = LABELS | {"data.features": ["value", "noise"]}


def panel(symbols=12, bars=500, strength=0.25, delay=1, seed=0):
    """`value` foretells the return `delay` bars later. Every third symbol leaves the universe at times."""
    generator, shape = np.random.default_rng(seed), (symbols, bars)
    value, noise, shocks, gaps = generator.normal(size=(4, *shape))
    bodies = 0.01 * (shocks + strength * np.roll(value, delay, axis=1))
    close = 50 * np.exp(np.cumsum(bodies + 0.002 * gaps, axis=1))
    opens, places = close / np.exp(bodies), np.arange(symbols)[:, None]
    high, low = (pick(opens, close) * np.exp(side * generator.exponential(0.003, shape)) for pick, side in _WICKS)
    columns = {"open": opens, "high": high, "low": low, "close": close, "value": value, "noise": noise}
    columns["member"] = (places % 3 != 0) | ((np.arange(bars) + 7 * places) // 30 % 2 == 0)
    columns["sector"] = np.array(["oil", "tech", "food"])[(places + (places == 1) * (np.arange(bars) > 450)) % 3]
    names = [f"S{place:02d}" for place in range(symbols)]
    rows = pd.MultiIndex.from_product([names, pd.bdate_range("2015", periods=bars)], names=["symbol", "time"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, rows).reset_index()


_WICKS = (np.maximum, 1), (np.minimum, -1)


def ragged(frame):
    """One symbol starts late, one ends early, and one has no bars while it is outside, but for the first."""
    bar = frame.groupby("symbol").cumcount()
    is_gone = ~frame.member & ~frame.member.shift(fill_value=True) & (frame.symbol == "S03")
    return frame[~(is_gone | ((frame.symbol == "S04") & (bar < 390)) | ((frame.symbol == "S05") & (bar > 460)))]


def wide(frame, column):
    return frame.pivot(index="time", columns="symbol", values=column)


def changed_after(frame, time):
    """With other prices, columns and members after that time."""
    later, changed = frame.time > time, frame.copy()
    moves = pd.Series(np.random.default_rng(9).normal(0, 0.03, len(frame)), frame.index) * later
    prices = ["open", "high", "low", "close"]
    changed[prices] = frame[prices].mul(np.exp(moves.groupby(frame.symbol).cumsum()), axis=0)
    changed.loc[later, ["value", "noise"]] *= -1
    changed.loc[later & (frame.symbol == "S02"), "member"] = False
    return changed


def by_value(frame):
    return frame.value / 20


def trend(frame, bars=20, side=1):
    """It gives an order only as the trend turns."""
    up = np.sign(frame.groupby("symbol").close.pct_change(bars))
    return side * up.where(up != up.groupby(frame.symbol).shift()) / 15


def breakout(frame, bars=10, above="high"):
    by_symbol = frame.groupby("symbol")
    top = by_symbol[above].transform(lambda prices: prices.rolling(bars).max().shift())
    bottom = by_symbol.low.transform(lambda low: low.rolling(bars).min())
    enters = frame.close > top
    return pd.DataFrame(
        {
            "weight": np.where(enters, 0.2, np.nan),
            "limit": (frame.close * 0.998).where(enters),
            "stop": bottom,
            "target": (frame.close * 1.015).where(enters),
        }
    )


searched = foxrl.Rule(trend, grid={"bars": [3, 20]})
stopped = foxrl.Rule(breakout, grid={"bars": [1, 2], "above": ["low"]})
ranker = foxrl.Model(Ridge(alpha=10), horizon=3, target="rank", inputs="own")
blend = foxrl.Blend({"trend": searched, "value": ranker, "linear": "linear"})
