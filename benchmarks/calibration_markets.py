"""The markets on which benchmarks/study_calibration.py measures the verdict."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Bars, Floats, Series
from foxrl.data.synthetic import make_market
from foxrl.data.weak_markets import WEAK_RECIPES, smoothed

SLOW_BARS = 126
NO_EDGE, PLANTED = "no edge", "planted"
_FREE_SHORTS = ("env.borrow_rate=0",)
_OWN_PLANTED = [name for name in WEAK_RECIPES if name.startswith(("weak_", "panel_")) and name != "panel_noise"]
# A share that has fallen below this share of its first price may fail, with this chance a day.
DISTRESS, _HAZARD = 0.5, 0.003


class Family(NamedTuple):
    kind: str
    make: Callable[[int, int], Bars]  # from a seed and a number of bars
    overrides: tuple[str, ...] = _FREE_SHORTS
    only: tuple[str, ...] = ()  # the strategies for which it is of that kind, if not all


def of_closes(close: Floats, symbol: str = "S00", first: int = 0) -> Series:
    """Weekdays from the `first` on, with no gaps, and with highs and lows that are made from the closes."""
    times, opens = np.busday_offset("1990-01-01", first + np.arange(len(close))), np.append(close[0], close[:-1])
    prices = opens, np.maximum(opens, close), np.minimum(opens, close), close
    return Series(symbol, times.astype("M8[ns]"), *prices, np.zeros(len(close)), np.empty((len(close), 0)))


def _of_returns(returns: Floats) -> Bars:
    """From a table of [bars, symbols]."""
    closes = 100 * np.cumprod(1 + np.maximum(returns, -0.5), axis=0)
    return Bars(tuple(of_closes(close.copy(), f"S{i:02d}") for i, close in enumerate(closes.T)))


def _shocks(generator: np.random.Generator, shape: tuple[int, int]) -> Floats:
    return generator.standard_t(6, shape) * np.sqrt(4 / 6)


def premium(seed: int, count: int, symbols: int = 1, fall: float = 1.0) -> Bars:
    """The drift is in proportion to a volatility that clusters, and that ends `fall` times lower than it starts."""
    generator, shape = np.random.default_rng([seed, symbols, int(fall)]), (count, symbols)
    clusters = smoothed(generator.standard_normal(shape), 0.985) * np.sqrt(1 - 0.985**2)
    sigma = 0.009 * np.exp(0.45 * clusters) * np.geomspace(fall**0.5, fall**-0.5, count)[:, None]
    return _of_returns(sigma * (_shocks(generator, shape) + 0.06 / symbols**0.5))


def leverage_premium(seed: int, count: int) -> Bars:
    """Volatility rises after falls, and the drift is in proportion to it."""
    shocks, variance, variances = _shocks(np.random.default_rng([seed, 0]), (count, 1)), 1.0, []
    for shock in shocks.ravel().tolist():
        variances.append(variance)
        variance = min(0.02 + (0.9 + 0.16 * (shock < 0) * shock**2) * variance, 40.0)
    return _of_returns(0.01 * np.sqrt(variances)[:, None] * (shocks + 0.035))


def _followed(seed: int, count: int, lag: int, edge: float) -> tuple[Floats, Floats]:
    """Returns that are expected to be `edge` times the sign of the move over `lag` bars, and those signs."""
    levels, returns, signs = [0.0] * (lag + 1), [], []
    for shock in (0.01 * _shocks(np.random.default_rng([seed, lag, 1]), (count, 1))).ravel().tolist():
        signs.append(1.0 if levels[-1] > levels[-1 - lag] else -1.0)
        returns.append(edge * signs[-1] + shock)
        levels.append(levels[-1] + np.log1p(returns[-1]))
    return np.array(returns)[:, None], np.array(signs)


def _break_even(lag: int, edge: float, only: tuple[str, ...] = ()) -> Family:
    """The fee takes all that following the sign earns. With a lag of 1, no strategy can do better than that."""
    turnover = np.abs(np.diff(_followed(10**9, 200_000, lag, edge)[1])).mean()
    costs = (*_FREE_SHORTS, "env.slippage=0", f"env.fee={abs(edge) / turnover:.8f}")
    return Family(NO_EDGE, lambda seed, count: _of_returns(_followed(seed, count, lag, edge)[0]), costs, only)


def delistings(seed: int, count: int, loss: float = 0.35, drift: float = 0.0, symbols: int = 50) -> Bars:
    """Shares that list at any time, and that may fail once they are cheap. Each is expected to earn `drift` a bar.

    A failure's loss is its last bar, unless it is total: then the file just stops. The first symbol never fails.
    """
    generator, series = np.random.default_rng([seed, 5]), []
    for index in range(symbols):
        first = int(generator.integers(count * 9 // 10)) * (index > 4)
        returns, closes = drift + 0.025 * _shocks(generator, (count - first, 1)).ravel(), [100.0]
        for move, luck in zip(returns[1:].clip(-0.5).tolist(), generator.random(count).tolist(), strict=False):
            hazard = _HAZARD * (index > 0 and closes[-1] < 100 * DISTRESS)
            if luck < hazard:
                closes += [closes[-1] * (1 - loss)] * (loss < 1)
                break
            closes.append(closes[-1] * (1 + (move + hazard * loss) / (1 - hazard)))
        series.append(of_closes(np.array(closes), f"S{index:02d}", first))
    return Bars(tuple(series))


def ending(bars: Bars, seed: int) -> Bars:
    """The same panel, of whose symbols half end at a random time."""
    count, generator = len(bars.series[0]), np.random.default_rng([seed, 6])
    kept = (one[: generator.integers(count // 2, count)] if i % 2 else one for i, one in enumerate(bars.series))
    return replace(bars, series=tuple(kept))


def bouncing(seed: int, count: int) -> Bars:
    """Closes at the bid or the ask of a random walk, which the next opens repeat."""
    sides = np.random.default_rng([seed, 7]).choice([-1, 1], count)
    return Bars((of_closes(leverage_premium(seed, count).series[0].close * (1 + 0.003 * sides)),))


def averaged(seed: int, count: int) -> Bars:
    """Each close is an exponential average of a random walk's."""
    close = leverage_premium(seed, count).series[0].close
    return Bars((of_closes(close[0] + 0.7 * smoothed(close - close[0], 0.3)),))


def _built_in(name: str, seed: int, count: int) -> Bars:
    return make_market(name, count, seed).bars


@cache
def families() -> dict[str, Family]:
    return {
        **{name: Family(NO_EDGE, partial(_built_in, name)) for name in ("daily_noise", "panel_noise")},
        "premium": Family(NO_EDGE, premium),
        "falling_premium": Family(NO_EDGE, partial(premium, fall=6.0)),
        "leverage_premium": Family(NO_EDGE, leverage_premium),
        "panel_premium": Family(NO_EDGE, partial(premium, symbols=8, fall=2.0)),
        "break_even": _break_even(1, -8e-4),
        "break_even_trend": _break_even(SLOW_BARS, 5e-4, only=("trend",)),
        "delistings": Family(NO_EDGE, delistings),
        "rising_delistings": Family(NO_EDGE, partial(delistings, drift=3e-4)),
        "bankruptcies": Family(NO_EDGE, partial(delistings, loss=1.0)),
        "bouncing": Family(NO_EDGE, bouncing),
        "averaged": Family(NO_EDGE, averaged),
        **{name: Family(PLANTED, partial(_built_in, name)) for name in _OWN_PLANTED},
        "ending_trends": Family(PLANTED, lambda seed, count: ending(_built_in("panel_trend", seed, count), seed)),
    }
