"""A confidence interval for the Sharpe ratio that allows for dependence between neighbouring bars."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foxrl.stats.metrics import sharpe, sharpe_from_sums

MIN_RETURNS = 30
_RESAMPLES = 1000
_MAX_CHUNKS = 2000


def sharpe_interval(returns: ArrayLike, bars_per_year: float = 1.0, seed: int = 0) -> tuple[float, float] | None:
    """Give the 95% percentile interval of the annualised Sharpe ratio, from 1,000 stationary-bootstrap resamples.

    Blocks average the cube root of the number of returns. A long series is first summed into at most 2,000 chunks of
    consecutive bars, which are resampled whole: the Sharpe ratio needs only their sums, so the cost stops growing.

    The interval covers sampling noise alone. It knows nothing of selection, so on training or validation bars it is
    too favourable. None with fewer than 30 returns, or where the Sharpe ratio is undefined.
    """
    values = np.asarray(returns, dtype=np.float64)
    if len(values) < MIN_RETURNS or sharpe(values) is None:
        return None

    chunk_bars = math.ceil(len(values) / _MAX_CHUNKS)
    starts = np.arange(0, len(values), chunk_bars)
    chunks = np.stack(
        [np.diff(starts, append=len(values)), np.add.reduceat(values, starts), np.add.reduceat(values**2, starts)]
    )
    block_chunks = math.ceil(len(values) ** (1 / 3) / chunk_bars)
    resamples = islice(stationary_resamples(len(starts), block_chunks, seed), _RESAMPLES)
    sums = np.array([chunks.take(indexes, axis=1).sum(axis=1) for indexes in resamples])
    low, high = np.quantile(sharpe_from_sums(*sums.T), [0.025, 0.975]) * math.sqrt(bars_per_year)
    return float(low), float(high)


def stationary_resamples(count: int, mean_block: int, seed: int) -> Iterator[NDArray[np.int64]]:
    """Yield the indexes of resamples by Politis and Romano's stationary bootstrap.

    Runs start anywhere, wrap around, and end with a constant probability. These are the draws of `arch`'s
    StationaryBootstrap, whose import takes longer than a small study.
    """
    generator, places = np.random.default_rng(seed), np.arange(count)
    while True:
        drawn, is_first = generator.integers(count, size=count), generator.random(count) <= 1 / mean_block
        first = np.maximum.accumulate(places * is_first)
        indexes = (drawn - places).take(first) + places
        yield indexes - count * (indexes >= count)
