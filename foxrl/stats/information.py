"""How well a forecast orders what follows it: the information coefficient (IC), and the returns by quantile."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

QUANTILES = 5
# With fewer symbols at most times there is no cross-section to speak of.
_LEAST_ACROSS = 3


class Information(NamedTuple):
    ic: float  # the mean of Spearman's correlation
    is_across: bool  # among the symbols of each time, or else along each symbol's bars
    times: NDArray[np.int64]
    by_time: NDArray[np.float64]  # each time's correlation; along the bars, its term of that
    quantile_returns: NDArray[np.float64]  # the lowest first, and NaN if empty; across, less each time's mean


def information(
    forecasts: NDArray[Any], targets: NDArray[Any], returns: NDArray[Any], times: NDArray[Any], symbols: NDArray[Any]
) -> Information | None:
    """Score forecasts, given an element for each bar. None if they never differ."""
    stamps, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    is_across = bool(len(counts) and np.median(counts) >= _LEAST_ACROSS)
    groups = places if is_across else np.unique(symbols, return_inverse=True)[1]
    sizes = np.bincount(groups)[groups]
    with ThreadPoolExecutor(2) as threads:
        ranks = np.array([*threads.map(partial(ranks_within, groups), (forecasts, targets))])
    centred = ranks - (sizes + 1) / 2
    spread = np.sqrt(np.prod([np.bincount(groups, one**2)[groups] / sizes for one in centred], axis=0))
    if not (varies := spread > 0).any():
        return None
    terms = centred.prod(axis=0)[varies] / spread[varies]
    by_time = _means(places[varies], terms, len(stamps))
    # Forecasts that tie leave the quantiles unequal at some times, whose market move would then count as theirs.
    returns = returns - is_across * _means(groups, returns, 0)[groups]
    quantiles = ((ranks[0] - 0.5) / sizes * QUANTILES).astype(np.intp)[varies]
    ic, known = float(np.nanmean(_means(groups[varies], terms, 0))), np.isfinite(by_time)
    return Information(ic, is_across, stamps[known], by_time[known], _means(quantiles, returns[varies], QUANTILES))


def ranks_within(groups: NDArray[np.intp], values: NDArray[Any]) -> NDArray[np.float64]:
    """Rank each value in its group, from 1. Ties share their mean rank, and NaN has none."""
    by_group, sizes, ranks = np.argsort(groups, kind="stable"), np.bincount(groups), np.zeros(len(values))
    firsts = np.cumsum(sizes) - sizes
    # Groups of one size are the rows of a table, and many short sorts are quicker than one long one.
    for size in np.unique(sizes[sizes > 0]):
        table = by_group[firsts[sizes == size, None] + np.arange(size)]
        table = np.take_along_axis(table, np.argsort(values[table]), axis=1)
        ordered, begins = values[table], np.ones(table.shape, bool)
        begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
        starts = np.flatnonzero(begins)
        tied = np.diff(starts, append=table.size)
        ranks[table.ravel()] = np.repeat(starts % size + (tied + 1) / 2, tied)
    return np.where(np.isnan(values), np.nan, ranks)


def _means(groups: NDArray[np.intp], values: NDArray[Any], count: int) -> NDArray[np.float64]:
    sizes = np.bincount(groups, minlength=count)
    return np.bincount(groups, values, count) / np.where(sizes, sizes, np.nan)
