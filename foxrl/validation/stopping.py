"""Stopping the null markets once the real one can no longer stand out (Besag and Clifford, 1991)."""

import numpy as np

from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import REAL, SIGNIFICANCE

# With fewer, p would say too little of how ordinary the result is.
_LEAST_BEATING = 3


def needed_nulls(scores: Record, planned: int) -> int:
    """How many nulls count. `scores` are the SCOREs so far, in any order. An answer below `planned` is final."""
    in_order = np.sort(scores, order="market")
    unbroken = in_order["sharpe"][in_order["market"] == np.arange(len(in_order))]
    if len(unbroken) <= REAL:
        return planned
    beating = np.flatnonzero(~(unbroken[REAL + 1 :] < unbroken[REAL]))
    enough = max(int(SIGNIFICANCE * (planned + 1)), _LEAST_BEATING)
    return int(beating[enough - 1]) + 1 if len(beating) >= enough else planned
