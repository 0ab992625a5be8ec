"""Made-up markets whose edge is known (docs/synthetic-markets.md)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foxrl.data.bars import Bars, Floats, Note, Series
from foxrl.data.weak_markets import WEAK_RECIPES, make_weak_market

DEFAULT_BARS = 100_000
_START, _BAR_LENGTH, _BARS_A_DAY = np.datetime64("2020-01-01", "ns"), np.timedelta64(5, "m"), 288


@dataclass(frozen=True, eq=False)
class SyntheticMarket:
    bars: Bars
    expected_return: Floats  # by row, of the next bar, to someone who knows the generator and the bars so far
    volatility: Floats  # of the next bar, likewise


class _Draw:
    """A market under construction. Returns, edges and shocks are in units of the bar's volatility."""

    def __init__(self, generator: np.random.Generator, count: int, strength: float, recipe: "_Recipe") -> None:
        self.generator = generator
        self.strength = strength
        self.columns: dict[str, Floats] = {}
        self.volatility = np.full(count, recipe.volatility)
        self.spread = np.ones(count)  # each bar's own multiple of it; unequal spreads give fat tails
        if recipe.rough:
            self.volatility *= np.exp(0.35 * self.ar1_noise(0.99))
            self.spread = np.sqrt(3 / generator.chisquare(5, count))  # Student's t, 5 degrees of freedom, variance 1
        self.shocks = self.spread * generator.standard_normal(count)

    def ar1_noise(self, persistence: float) -> Floats:
        return _filtered(self.generator.standard_normal(len(self.spread)) * np.sqrt(1 - persistence**2), persistence)


def _filtered(values: Floats, persistence: float) -> Floats:
    """The values through an AR(1) filter: y[t] = persistence * y[t - 1] + values[t]."""
    taps = int(np.log(1e-7) / np.log(max(abs(persistence), 1e-7))) + 1
    return np.asarray(np.convolve(values, persistence ** np.arange(taps))[: len(values)], np.float64)


def _delayed(values: Floats) -> Floats:
    return np.concatenate([[0.0], values[:-1]])


# Each edge gives the bars' returns, and the part of each that could be expected at the close before.
Edge = Callable[[_Draw], tuple[Floats, Floats]]


def _reversal(size: float) -> Edge:
    def edge(draw: _Draw) -> tuple[Floats, Floats]:
        returns = _filtered(draw.shocks, -size * draw.strength)
        return returns, -size * draw.strength * _delayed(returns)

    return edge


def _drift(size: float) -> Edge:
    return lambda draw: (draw.shocks + size * draw.strength, np.full(len(draw.shocks), size * draw.strength))


def _trend(draw: _Draw) -> tuple[Floats, Floats]:
    """The edge of a hidden AR(1) drift. The expectation is its steady-state Kalman filter."""
    persistence, size = 0.98, 0.15 * draw.strength
    returns = size * draw.ar1_noise(persistence) + draw.shocks
    uncertainty = size**2
    for _ in range(2000):
        uncertainty = persistence**2 * uncertainty / (uncertainty + 1) + size**2 * (1 - persistence**2)
    gain = uncertainty / (uncertainty + 1)
    return returns, persistence * _delayed(_filtered(gain * returns, persistence * (1 - gain)))


def _column(draw: _Draw) -> tuple[Floats, Floats]:
    draw.columns = {"signal": 50 + 10 * draw.ar1_noise(0.9), "decoy": draw.ar1_noise(0.9)}
    expected = 0.1 * draw.strength * _delayed((draw.columns["signal"] - 50) / 10)
    return expected + draw.shocks, expected


def _time_of_day(draw: _Draw) -> tuple[Floats, Floats]:
    hour = np.arange(len(draw.shocks)) % _BARS_A_DAY * 24 // _BARS_A_DAY
    expected = np.where((hour >= 13) & (hour < 17), 0.15 * draw.strength, 0.0)
    return expected + draw.shocks, expected


def _regime(draw: _Draw) -> tuple[Floats, Floats]:
    """A regime-switching edge: calm spells reverse the last shock, stormy ones extend it. Spells average 500 bars."""
    stormy = np.cumsum(draw.generator.random(len(draw.shocks)) < 1 / 500) % 2 == 1
    draw.volatility = draw.volatility * np.where(stormy, 1.6, 0.8)
    expected = np.where(stormy, 0.15, -0.15) * draw.strength * _delayed(draw.shocks)
    return expected + draw.shocks, expected


@dataclass(frozen=True)
class _Recipe:
    label: str
    edge: Edge
    rough: bool = False  # fat tails and volatility clusters
    volatility: float = 0.002


_REVERSAL = _Recipe("a planted edge: each bar partly reverses the one before", _reversal(0.15))
RECIPES = {
    "synthetic": _REVERSAL,
    "reversal": _REVERSAL,
    "trend": _Recipe("a planted edge: a slow trend", _trend),
    "column": _Recipe("a planted edge in the column 'signal'", _column, rough=True),
    "time_of_day": _Recipe("a planted edge from 13:00 to 17:00", _time_of_day, rough=True),
    "regime": _Recipe("a planted edge that flips with the volatility regime", _regime),
    "small_edge": _Recipe("a planted edge smaller than the default costs", _reversal(0.06), volatility=0.0004),
    "noise": _Recipe("a random walk with no edge", _drift(0.0)),
    "rough_noise": _Recipe("no edge, with fat tails, volatility clusters and a drift", _drift(0.003), rough=True),
}
# Entropy for each market's generator, which is otherwise its name. Stored runs depend on these bytes: never edit them.
_SEED_KEYS = {
    **dict.fromkeys(("synthetic", "reversal"), b"a planted edge: each bar partly reverses the one before"),
    "trend": b"a planted edge: a slow trend",
    "column": b"a planted edge in the column 'signal'",
    "time_of_day": b"a planted edge from 13:00 to 17:00",
    "regime": b"a planted edge that flips with the volatility regime",
    "small_edge": b"a planted edge smaller than the default costs",
    "noise": b"a random walk with no edge",
    "rough_noise": b"no edge, with fat tails, volatility clusters and a drift",
}


def market_label(name: str) -> str | None:
    """The description of the synthetic market of that name, or None if there is none."""
    recipe = RECIPES.get(name) or WEAK_RECIPES.get(name)
    return f"synthetic market, {recipe.label}" if recipe else None


def make_market(name: str, count: int = DEFAULT_BARS, seed: int = 0, strength: float = 1.0) -> SyntheticMarket:
    """Generate the synthetic market of that name. `strength` multiplies the planted edge."""
    note = Note(f"This is a {market_label(name)}.")
    if name in WEAK_RECIPES:
        symbols, columns, *truth = make_weak_market(name, count, seed, strength)
        return SyntheticMarket(Bars(symbols, columns, False, f"data={name}", (note,)), *truth)
    recipe = RECIPES[name]
    generator = np.random.default_rng([seed, *_SEED_KEYS.get(name, name.encode())])
    draw = _Draw(generator, count, strength, recipe)
    returns, expected = recipe.edge(draw)

    # Within a bar the price is a Brownian bridge, so that stops and limits find no edge that was not planted.
    variance = (draw.volatility * draw.spread) ** 2
    moves = draw.volatility * returns - variance / 2
    close = 100 * np.exp(np.cumsum(moves))
    opens = np.concatenate([[100.0], close[:-1]])
    up, down = np.sqrt(moves**2 + 2 * variance * generator.standard_exponential((2, count)))
    series = Series(
        symbol=name,
        time=_START + np.arange(count) * _BAR_LENGTH,
        open=opens,
        high=np.maximum(opens * np.exp((moves + up) / 2), np.maximum(opens, close)),
        low=np.minimum(opens * np.exp((moves - down) / 2), np.minimum(opens, close)),
        close=close,
        volume=np.sqrt(variance) / recipe.volatility * generator.lognormal(7, 0.3, count),
        features=np.column_stack([*draw.columns.values()]) if draw.columns else np.empty((count, 0)),
    )
    bars = Bars((series,), tuple(draw.columns), True, f"data={name}", (note,))
    following = np.minimum(np.arange(1, count + 1), count - 1)
    return SyntheticMarket(bars, (expected * draw.volatility)[following], draw.volatility[following])
