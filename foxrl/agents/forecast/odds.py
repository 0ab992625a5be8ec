"""From odds to chances."""

import numpy as np

from foxrl.data.bars import Floats


def probabilities_of(logs: Floats, of_none: float = 1.0) -> Floats:
    """From the logarithms of odds, with a row a fit. A row's chances add up to one with that of none."""
    axes = tuple(range(1, logs.ndim))
    top = np.maximum(logs.max(axis=axes, keepdims=True), 0)
    odds = np.exp(logs - top)
    return np.asarray(odds / (odds.sum(axis=axes, keepdims=True) + np.exp(-top) * of_none))
