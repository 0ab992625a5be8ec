"""Whether the best of several strategies is better than the luckiest of as many worthless ones would be."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.05
_RESAMPLES = 2000
_MAX_CHUNKS = 1000


class Luck(NamedTuple):
    p_value: float
    beyond: list[int]  # the columns that beat it, with a probability of LEVEL that any does so wrongly


def against_luck(returns: NDArray[np.float64]) -> Luck:
    """Run Hansen's test of superior predictive ability (SPA) against zero. Each column is one strategy's returns.

    The columns must vary. They are scaled to a std of 1, so the statistic is the best Sharpe ratio, and resampled
    together in the blocks and chunks of `sharpe_interval`, so strategies that are alike count as fewer tries.
    """
    from arch.bootstrap import SPA

    chunk_bars = math.ceil(len(returns) / _MAX_CHUNKS)
    gains = np.add.reduceat(returns / returns.std(axis=0), np.arange(0, len(returns), chunk_bars))
    block_chunks = math.ceil(len(returns) ** (1 / 3) / chunk_bars)
    test = SPA(np.zeros(len(gains)), -gains, block_chunks, _RESAMPLES, studentize=False, seed=0)
    test.compute()
    beyond = [int(column) for column in test.better_models(LEVEL) if gains[:, column].sum() > 0]
    return Luck(float(test.pvalues["consistent"]), beyond)
