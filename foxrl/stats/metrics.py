"""Metrics of one equity curve. A metric that is undefined is None, never NaN or infinity."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Equal returns computed from an equity curve still differ by rounding. A std below this share of the mean is
# that rounding, and dividing by it would give a Sharpe ratio in the billions.
ROUNDING_SHARE = 1e-8


def finite_or_none(value: float) -> float | None:
    """Give the value as a Python float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def bar_returns(equity: ArrayLike) -> NDArray[np.float64]:
    """Give the simple return of each bar: one fewer than there are equity values.

    The bar that takes equity to zero or less keeps its loss, which may exceed 100%. Every later return is 0.
    """
    values = np.asarray(equity, dtype=np.float64)
    ruined = np.logical_or.accumulate(values[:-1] <= 0)
    return np.divide(np.diff(values), values[:-1], out=np.zeros(len(ruined)), where=~ruined)


def excess_returns(equity: ArrayLike, riskless: ArrayLike | None) -> NDArray[np.float64]:
    """Give each bar's return beyond that of the curve `riskless`, if there is one."""
    return bar_returns(equity) if riskless is None else bar_returns(equity) - bar_returns(riskless)


def sharpe(returns: ArrayLike, bars_per_year: float = 1.0) -> float | None:
    """Give the Sharpe ratio: mean over sample std, times the root of `bars_per_year`.

    None with fewer than two returns, or if they do not vary.
    """
    values = np.asarray(returns, dtype=np.float64)
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    mean, std = values.mean(), values.std(ddof=1)
    if std <= ROUNDING_SHARE * abs(mean):
        return None
    return finite_or_none(mean / std * math.sqrt(bars_per_year))


def sortino(returns: NDArray[np.float64], bars_per_year: float) -> float | None:
    """Give the Sortino ratio: as `sharpe`, over the root mean square of the losses, in which a gain counts as 0."""
    if sharpe(returns) is None or not (losses := np.minimum(returns, 0)).any():
        return None
    return finite_or_none(returns.mean() / np.sqrt(np.mean(losses**2)) * math.sqrt(bars_per_year))


def t_statistic(returns: NDArray[np.float64]) -> float:
    """Give the one-sample t-statistic: how many standard errors the mean return is above 0."""
    return (sharpe(returns) or 0.0) * math.sqrt(len(returns))


def sharpe_from_sums(
    count: NDArray[np.float64], total: NDArray[np.float64], squares: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Give the per-bar Sharpe ratios of many samples, from each one's count, sum and sum of squares.

    For resampling, where every sample needs a rank: one that does not vary scores 0.
    """
    mean = total / count
    spread = squares - total * mean
    varies = spread > 1e-12 * squares  # below this, the subtraction has left only rounding
    std = np.sqrt(np.where(varies, spread, 1.0) / (count - 1))
    return np.where(varies, mean / std, 0.0)


def total_return(equity: ArrayLike) -> float | None:
    """Give the last equity over the first, less one. None if the curve is empty or does not start above zero."""
    values = np.asarray(equity)
    if len(values) == 0 or not values[0] > 0:
        return None
    return finite_or_none(float(values[-1]) / float(values[0]) - 1)


def cagr(equity: ArrayLike, bars_per_year: float) -> float | None:
    """Give the compound annual growth rate, which is -1 after a ruin."""
    total, bars = total_return(equity), np.size(equity) - 1
    if total is None or not bars:
        return None
    with np.errstate(over="ignore"):
        return finite_or_none(np.float64(max(1 + total, 0)) ** (bars_per_year / bars) - 1)


def drawdown(equity: ArrayLike) -> NDArray[np.float64]:
    """Give the share of the highest equity so far that has been lost, at each bar. Above 1 where equity is negative."""
    values = np.asarray(equity, dtype=np.float64)
    peak = np.maximum.accumulate(values)
    return np.divide(peak - values, peak, out=np.zeros(len(values)), where=~(peak <= 0))


def max_drawdown(equity: ArrayLike) -> float | None:
    """Give the deepest drawdown as a positive share. None if the curve is empty or does not start above zero."""
    values = np.asarray(equity)
    if len(values) == 0 or not values[0] > 0:
        return None
    return finite_or_none(drawdown(values).max())


def performance(equity: ArrayLike, bars_per_year: float, riskless: ArrayLike | None = None) -> dict[str, Any]:
    """Measure a curve. Its two ratios are in excess of `riskless`, the curve of an account that stays in cash."""
    returns, excess = bar_returns(equity), excess_returns(equity, riskless)
    has_spread = len(returns) > 1 and np.isfinite(returns).all()
    return {
        "total_return": total_return(equity),
        "cagr": cagr(equity, bars_per_year),
        "volatility": finite_or_none(returns.std(ddof=1) * math.sqrt(bars_per_year)) if has_spread else None,
        "sharpe": sharpe(excess, bars_per_year),
        "sortino": sortino(excess, bars_per_year),
        "max_drawdown": max_drawdown(equity),
    }


def performance_from_sums(sums: NDArray[Any], bars_per_year: float) -> dict[str, Any]:
    """Measure a curve as `performance` does, from its CurveSums."""
    count, root, ends = sums["count"], math.sqrt(bars_per_year), np.array([sums["first"], sums["last"]])
    with np.errstate(all="ignore"):
        ratio = sharpe_from_sums(count, sums["excess"], sums["excess_square"])
        variance = np.maximum(sums["square"] - sums["sum"] ** 2 / count, 0) / (count - 1)
        over_losses = sums["excess"] / np.sqrt(sums["loss_square"] * count)
        return {
            "total_return": total_return(ends),
            "cagr": cagr(ends, bars_per_year / count) if count else None,
            "volatility": finite_or_none(np.sqrt(variance) * root),
            "sharpe": finite_or_none(float(ratio * root)) if ratio else None,
            "sortino": finite_or_none(over_losses * root) if ratio else None,
            "max_drawdown": finite_or_none(float(sums["deepest"])),
        }
