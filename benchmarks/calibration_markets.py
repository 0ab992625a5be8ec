"""The markets on which benchmarks/study_calibration.py measures the verdict."""

import runpy
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foxrl.data.bars import Bars, Floats, Series
from foxrl.data.synthetic import make_market
from foxrl.data.weak_markets import smoothed

SLOW_BARS = 126
NO_EDGE, PLANTED = "no edge", "planted"
_FREE_SHORTS = ("env.borrow_rate=0",)
_OWN_PLANTED = ("weak_reversal", "weak_trend", "panel_trend")


class Family(NamedTuple):
    kind: str
    make: Callable[[int, int], Bars]  # from a seed and a number of bars
    overrides: tuple[str, ...] = _FREE_SHORTS
    only: tuple[str, ...] = ()  # the strategies for which it is of that kind, if not all


def _bars(prices: dict[str, Floats], features: dict[str, Floats]) -> Bars:
    """From tables of [bars, symbols]."""
    count, symbols = prices["close"].shape
    times = np.busday_offset("1990-01-01", np.arange(count)).astype("M8[ns]")
    columns = np.stack([*features.values()], -1) if features else np.empty((count, symbols, 0))
    series = (
        Series(f"S{i:02d}", times, **{name: one[:, i].copy() for name, one in prices.items()}, features=columns[:, i])
        for i in range(symbols)
    )
    return Bars(tuple(series), tuple(features))


def _of_returns(returns: Floats) -> Bars:
    """With no gaps, and with highs and lows that are made from the closes."""
    close = 100 * np.cumprod(1 + np.maximum(returns, -0.5), axis=0)
    opens = np.vstack([close[:1], close[:-1]])
    prices = {"open": opens, "high": np.maximum(opens, close), "low": np.minimum(opens, close), "close": close}
    return _bars(prices | {"volume": np.ones(close.shape)}, {})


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


def _built_in(name: str, seed: int, count: int) -> Bars:
    return make_market(name, count, seed).bars


def _outside(make: Callable[..., Any], name: str, seed: int, count: int) -> Bars:
    market = make(name, seed, count)
    return _bars({name: getattr(market, name) for name in ("open", "high", "low", "close", "volume")}, market.features)


@cache
def families(edges: Path | None) -> dict[str, Family]:
    """`edges` is a folder with a markets.py, whose families are added."""
    found = {
        **{name: Family(NO_EDGE, partial(_built_in, name)) for name in ("daily_noise", "panel_noise")},
        "premium": Family(NO_EDGE, premium),
        "falling_premium": Family(NO_EDGE, partial(premium, fall=6.0)),
        "leverage_premium": Family(NO_EDGE, leverage_premium),
        "panel_premium": Family(NO_EDGE, partial(premium, symbols=8, fall=2.0)),
        "break_even": _break_even(1, -8e-4),
        "break_even_trend": _break_even(SLOW_BARS, 5e-4, only=("trend",)),
        **{name: Family(PLANTED, partial(_built_in, name)) for name in _OWN_PLANTED},
    }
    if edges:
        module = runpy.run_path(str(edges / "markets.py"))
        for kind, names in ((NO_EDGE, module["NO_EDGE"]), (PLANTED, module["EDGES"])):
            for name in names:
                costs = tuple(one for one in module["make"](name, 0, 300).overrides if one.startswith("env."))
                found[name] = Family(kind, partial(_outside, module["make"], name), costs)
    return found
