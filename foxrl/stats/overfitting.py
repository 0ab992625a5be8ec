"""How much of a result may be luck or selection.

Sharpe ratios here are per bar, not annualised, and kurtosis is raw: 3 for a normal distribution.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foxrl.errors import FoxrlError
from foxrl.stats import metrics

_NORMAL = NormalDist()
_BLOCKS = 16  # 12,870 halvings; each two more blocks cost four times as much
_CELLS_PER_BATCH = 1 << 19


def skew_and_kurtosis(returns: ArrayLike) -> tuple[float, float] | None:
    """Give the third and fourth standardised moments, or None where the Sharpe ratio is undefined."""
    values = np.asarray(returns, dtype=np.float64)
    if metrics.sharpe(values) is None:
        return None
    standard = (values - values.mean()) / values.std()
    squares = standard * standard
    return float(np.mean(squares * standard)), float(np.mean(squares * squares))


def probabilistic_sharpe(
    sharpe: float | None, bars: int, *, benchmark: float = 0.0, skew: float = 0.0, kurtosis: float = 3.0
) -> float | None:
    """Give the probabilistic Sharpe ratio of `bars` returns: the confidence that the true one beats `benchmark`."""
    if sharpe is None or bars < 2:
        return None
    variance = (1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2) / (bars - 1)
    if not 0 < variance < math.inf:
        return None
    return metrics.finite_or_none(_NORMAL.cdf((sharpe - benchmark) / math.sqrt(variance)))


def deflation_threshold(trials: int, trial_variance: float) -> float | None:
    """Give the Sharpe ratio that the best of `trials` independent trials is expected to reach with no skill.

    `trial_variance` is the variance of the trials' Sharpe ratios. One trial involves no selection, and gives 0.
    """
    if trials == 1:
        return 0.0
    if trials < 1 or not 0 <= trial_variance < math.inf:
        return None
    near, far = _NORMAL.inv_cdf(1 - 1 / trials), _NORMAL.inv_cdf(1 - 1 / (trials * math.e))
    return math.sqrt(trial_variance) * ((1 - np.euler_gamma) * near + np.euler_gamma * far)


def deflated_sharpe(
    sharpe: float | None, bars: int, *, trials: int, trial_variance: float, skew: float = 0.0, kurtosis: float = 3.0
) -> float | None:
    """Give the probabilistic Sharpe ratio against `deflation_threshold` (Bailey and López de Prado, 2014): 0 to 1."""
    threshold = deflation_threshold(trials, trial_variance)
    if threshold is None:
        return None
    return probabilistic_sharpe(sharpe, bars, benchmark=threshold, skew=skew, kurtosis=kurtosis)


def overfitting_probability(returns: ArrayLike) -> float | None:
    """Give the probability of backtest overfitting, by combinatorially symmetric cross-validation.

    `returns` is [bars, trials]. The bars are cut into 16 runs. For every way of taking half of the runs, the
    trial with the best Sharpe ratio on that half is ranked on the other; the result is how often it falls below the
    median. Exactly at the median counts as half, so that noise gives 0.5 with an odd number of trials too. Trials
    tied for best share the halving equally, and a trial whose returns do not vary on a half scores 0 there.

    None with fewer than two different trials, fewer than two bars a block, or a return that is not finite.
    """
    values = np.asarray(returns)
    if values.ndim != 2:
        raise FoxrlError(f"returns must be a [bars, trials] matrix, not of shape {values.shape}")
    bars, trials = values.shape
    if bars < 2 * _BLOCKS or not np.isfinite(values).all() or (values == values[:, :1]).all():
        return None

    from scipy.stats import rankdata

    moments = np.empty((3, _BLOCKS, trials))
    for index, block in enumerate(np.array_split(values, _BLOCKS)):
        block = block.astype(np.float64)
        moments[:, index] = np.full(trials, len(block)), block.sum(axis=0), (block * block).sum(axis=0)
    halves = np.eye(_BLOCKS)[list(combinations(range(_BLOCKS), _BLOCKS // 2)), :].sum(axis=1)

    below_median = 0.0
    batch = max(1, _CELLS_PER_BATCH // trials)
    for start in range(0, len(halves), batch):
        chosen = halves[start : start + batch]
        inside = _sharpe_of_halves(chosen, moments)
        ranks = rankdata(_sharpe_of_halves(1 - chosen, moments), axis=1)
        is_best = inside == inside.max(axis=1, keepdims=True)
        failure = (1 + np.sign((trials + 1) / 2 - ranks)) / 2
        below_median += np.mean(failure, axis=1, where=is_best).sum()
    return float(below_median / len(halves))


def _sharpe_of_halves(halves: NDArray[np.float64], moments: NDArray[np.float64]) -> NDArray[np.float64]:
    # einsum adds in one order for every trial, so equal trials stay tied; a BLAS product does not promise that.
    return metrics.sharpe_from_sums(*np.einsum("hb,mbt->mht", halves, moments))


def interquartile_mean(values: ArrayLike | Sequence[float | None]) -> float | None:
    """Average all but the lowest and highest quarter (rounded down). Undefined values are left out first."""
    scores = np.asarray(values, dtype=np.float64).ravel()
    scores = np.sort(scores[np.isfinite(scores)])
    if len(scores) == 0:
        return None
    cut = len(scores) // 4
    return float(scores[cut : len(scores) - cut].mean())


def null_p_value(real: float | None, nulls: ArrayLike | Sequence[float | None]) -> float | None:
    """Give the Monte Carlo p-value, (1 + nulls that reach `real`) / (1 + nulls); None with no nulls or no `real`.

    A null whose score is None or NaN counts against the real result, so a failure can never make it look better.
    """
    scores = np.asarray(nulls, dtype=np.float64).ravel()
    if real is None or math.isnan(real) or len(scores) == 0:
        return None
    return (1 + int(np.count_nonzero(~(scores < real)))) / (1 + len(scores))
