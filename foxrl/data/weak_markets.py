"""Made-up daily markets whose edges are of the size that real ones have (docs/synthetic-markets.md)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from foxrl.data.bars import Floats, Series
from foxrl.errors import FoxrlError

_FIRST_DAY, _MOST_BARS = np.datetime64("1995-01-02"), 60_000
# Of a bar's variance. The gap holds no edge, so a fill at the open can earn all of it.
_OVERNIGHT = 0.15


@dataclass
class _Draw:
    """A market under construction. Arrays are [bars, symbols], and returns are in units of the bar's volatility."""

    generator: np.random.Generator
    days: np.ndarray
    shocks: Floats
    volume: Floats
    columns: dict[str, Floats] = field(default_factory=dict)

    def ar1_noise(self, keeps: float) -> Floats:
        """AR(1) noise of variance 1."""
        return smoothed(self.generator.standard_normal(self.shocks.shape), keeps) * np.sqrt(1 - keeps**2)

    def add_columns(self, *names: str, keeps: float) -> list[Floats]:
        self.columns |= {name: self.ar1_noise(keeps) for name in names}
        return [self.columns[name] for name in names]


def smoothed(values: Floats, keeps: float) -> Floats:
    """The values through an AR(1) filter: y[t] = keeps * y[t - 1] + values[t]."""
    return np.array([*accumulate(values, lambda before, value: keeps * before + value)])


# An edge gives the next bar's expected return at each close, from what is known by then.
Edge = Callable[[_Draw], Floats]


def _trend(size: float, memory: float) -> Edge:
    """An edge by which each return is expected to follow an exponential moving average of the shocks before it."""
    keeps = 1 - 1 / memory
    return lambda draw: size * smoothed(draw.shocks, keeps) * np.sqrt(1 - keeps**2)


def _column(draw: _Draw) -> Floats:
    return 0.07 * draw.add_columns("signal", "decoy_1", "decoy_2", "decoy_3", keeps=0.8)[0]


def _month_end(draw: _Draw) -> Floats:
    following = np.busday_offset(draw.days, 1)
    left = np.busday_count(following, (following.astype("M8[M]") + np.timedelta64(1, "M")).astype("M8[D]"))
    return np.broadcast_to(0.17 * ((left >= 3) & (left <= 6))[:, None] - 0.031, draw.shocks.shape)


def _volume(draw: _Draw) -> Floats:
    """An edge by which the last week's move goes on in thin trading, and turns in heavy trading."""
    heavy = draw.ar1_noise(0.7)
    draw.volume = draw.volume * np.exp(0.5 * heavy)
    return -0.08 * heavy * smoothed(draw.shocks, 0.85) * np.sqrt(1 - 0.85**2)


def _relative(size: float, memory: float) -> Edge:
    def edge(draw: _Draw) -> Floats:
        apart = smoothed(draw.shocks - draw.shocks.mean(axis=1, keepdims=True), 1 - 1 / memory)
        return size * apart / max(apart.std(), 1e-12)

    return edge


def _ranked(draw: _Draw) -> Floats:
    value = draw.add_columns("value", "decoy", keeps=0.99)[0]
    return 0.012 * (value - value.mean(axis=1, keepdims=True))


def _agreement(draw: _Draw) -> Floats:
    first, second, _ = draw.add_columns("first", "second", "decoy", keeps=0.7)
    return 0.24 * np.tanh(1.5 * first) * np.tanh(1.5 * second)


def _extremes(draw: _Draw) -> Floats:
    signal = draw.add_columns("signal", "decoy", keeps=0.7)[0]
    return 0.25 * (np.minimum(np.abs(signal), 2) - 0.781)


def _switch(draw: _Draw) -> Floats:
    state = draw.add_columns("state", "decoy", keeps=0.95)[0]
    return 0.16 * np.sign(state) * np.clip(draw.shocks, -2, 2)


def _large_moves(draw: _Draw) -> Floats:
    """An edge by which large moves turn, and small ones go on by just as much as leaves no correlation."""
    return 0.3 * np.clip(draw.shocks, -3, 3) * (0.546 - (np.abs(draw.shocks) > 1.5))


def _wave(draw: _Draw) -> Floats:
    return 0.2 * np.sin(3 * draw.add_columns("signal", "decoy", keeps=0.7)[0])


def _earlier(values: Floats, bars: int) -> Floats:
    return np.concatenate([np.zeros_like(values[:bars]), values[: max(len(values) - bars, 0)]])


def _echo(draw: _Draw) -> Floats:
    return 0.08 * _earlier(draw.shocks, 6)


def _column_echo(draw: _Draw) -> Floats:
    return 0.08 * _earlier(draw.add_columns("signal", "decoy", keeps=0)[0], 6)


def _column_sum(draw: _Draw) -> Floats:
    return 0.07 * smoothed(draw.add_columns("signal", "decoy", keeps=0)[0], 0.85) * np.sqrt(1 - 0.85**2)


def _exposures(draw: _Draw) -> Floats:
    """An edge by which a column that all symbols share lifts some of them and lowers the others."""
    macro = draw.columns["macro"] = np.broadcast_to(draw.ar1_noise(0.97)[:, :1], draw.shocks.shape)
    return 0.025 * np.linspace(-1, 1, macro.shape[1]) * macro


def _demo(draw: _Draw) -> Floats:
    """A slow edge that is linear in one column, and a fast one in the extremes of another."""
    (value,), (flow, _) = draw.add_columns("value", keeps=0.97), draw.add_columns("flow", "decoy", keeps=0.7)
    return 0.05 * value + 0.24 * (np.minimum(np.abs(flow), 2) - 0.781)


def _nothing(draw: _Draw) -> Floats:
    return np.zeros(draw.shocks.shape)


@dataclass(frozen=True)
class WeakRecipe:
    label: str
    edge: Edge
    symbols: int = 1
    correlation: float = 0.0  # between two symbols
    drift: float = 0.0  # a bar, as a share of the price


WEAK_RECIPES = {
    "demo": WeakRecipe("a planted edge: slow in the column 'value', and fast in the extremes of 'flow'", _demo),
    "weak_reversal": WeakRecipe("a weak edge: each bar reverses a little of the one before", _trend(-0.07, 1)),
    "weak_trend": WeakRecipe("a weak edge: a trend of months", _trend(0.06, 40)),
    "weak_column": WeakRecipe("a weak edge in the column 'signal'", _column),
    "weak_calendar": WeakRecipe("a weak edge in the last week of each month", _month_end),
    "weak_volume": WeakRecipe("a weak edge: moves turn in heavy trading, and go on in thin", _volume),
    "panel_trend": WeakRecipe("a weak edge: 16 symbols with trends of a year", _trend(0.02, 150), 16, 0.15),
    "panel_reversal": WeakRecipe("a weak edge: 16 symbols that return to the pack", _relative(-0.013, 6), 16, 0.5),
    "panel_value": WeakRecipe("a weak edge: 16 symbols, ranked by the column 'value'", _ranked, 16, 0.5),
    "panel_exposures": WeakRecipe("an edge by symbol: 16 differ in how they follow 'macro'", _exposures, 16, 0.5),
    "agreement": WeakRecipe("a nonlinear edge: up if two columns agree in sign", _agreement),
    "extremes": WeakRecipe("a nonlinear edge: up if the column 'signal' is far from zero", _extremes),
    "switch": WeakRecipe("a nonlinear edge: the column 'state' says whether a move goes on", _switch),
    "large_moves": WeakRecipe("a nonlinear edge: large moves turn, and small ones go on", _large_moves),
    "wave": WeakRecipe("a nonlinear edge: returns rise and fall again with the column 'signal'", _wave),
    "echo": WeakRecipe("a delayed edge: each move echoes seven bars later", _echo),
    "column_echo": WeakRecipe("a delayed edge: the column 'signal' acts seven bars later", _column_echo),
    "column_sum": WeakRecipe("a delayed edge: the column 'signal' acts through its running sum", _column_sum),
    "daily_noise": WeakRecipe("no edge, with daily bars and a drift", _nothing, drift=3e-4),
    "panel_noise": WeakRecipe("no edge: 16 symbols with no drift", _nothing, 16, 0.3),
}


def make_weak_market(
    name: str, count: int, seed: int, strength: float
) -> tuple[tuple[Series, ...], tuple[str, ...], Floats, Floats]:
    """The series and their columns' names. Then, by row, the next bar's expected return and its volatility."""
    if count > _MOST_BARS:
        raise FoxrlError(f"data={name} has daily bars, and makes at most {_MOST_BARS:,}. Lower data.bars.")
    recipe, generator = WEAK_RECIPES[name], np.random.default_rng([seed, *name.encode()])
    shape, days = (count, recipe.symbols), np.busday_offset(_FIRST_DAY, np.arange(count))

    def shocks() -> Floats:
        """Draws of Student's t with 7 degrees of freedom, of variance 1, with a part that all symbols share."""
        common, own = (generator.standard_t(7, size) * np.sqrt(5 / 7) for size in ((count, 1), shape))
        return np.sqrt(recipe.correlation) * common + np.sqrt(1 - recipe.correlation) * own

    gaps, bodies = np.sqrt(_OVERNIGHT) * shocks(), np.sqrt(1 - _OVERNIGHT) * shocks()
    draw = _Draw(generator, days, gaps + bodies, generator.lognormal(12, 0.15, shape))
    sigma = 0.011 * np.exp(0.25 * draw.ar1_noise(0.98) + generator.uniform(-0.3, 0.3, recipe.symbols) * (shape[1] > 1))
    expected = strength * recipe.edge(draw)
    bodies = bodies + np.concatenate([np.zeros((1, shape[1])), expected[:-1]])
    gap, body = (1 + np.maximum(move, -0.5) for move in (sigma * gaps, sigma * bodies + recipe.drift))
    close = 100 * np.cumprod(gap * body, axis=0)
    opens = close / body
    # Within a bar the price is a Brownian bridge.
    moves = np.log(body)
    up, down = np.sqrt(moves**2 + 2 * (1 - _OVERNIGHT) * sigma**2 * generator.standard_exponential((2, *shape)))
    high = np.maximum(opens * np.exp((moves + up) / 2), np.maximum(opens, close))
    low = np.minimum(opens * np.exp((moves - down) / 2), np.minimum(opens, close))
    features = np.stack([*draw.columns.values()], axis=-1) if draw.columns else np.empty((*shape, 0))
    times = days.astype("M8[ns]")
    series = tuple(
        Series(
            name if shape[1] == 1 else f"S{i + 1:02d}",
            times,
            *(np.array(one[:, i]) for one in (opens, high, low, close, draw.volume.round(), features)),
        )
        for i in range(shape[1])
    )
    following = sigma[np.minimum(np.arange(1, count + 1), count - 1)]
    return series, tuple(draw.columns), (expected * following + recipe.drift).T.ravel(), following.T.ravel()
