"""Stopping the null markets once the real one can no longer stand out (Besag and Clifford, 1991)."""

from collections.abc import Sequence

import numpy as np

from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import REAL, SIGNIFICANCE
from foxrl.validation.design import Design
from foxrl.validation.shards import ShardResult

# With fewer, p would say too little of how ordinary the result is.
_LEAST_BEATING = 3


def nulls_to_run(design: Design, finished: Sequence[ShardResult]) -> int:
    if not finished or not design.config.study.stop_early:
        return design.nulls
    return needed_nulls(np.concatenate([shard.scores for shard in finished]), design.nulls)


def needed_nulls(scores: Record, planned: int) -> int:
    """How many nulls count. `scores` are the SCOREs so far, in any order. An answer below `planned` is final."""
    in_order = np.sort(scores, order="market")
    unbroken = in_order["sharpe"][in_order["market"] == np.arange(len(in_order))]
    if len(unbroken) <= REAL:
        return planned
    beating = np.flatnonzero(~(unbroken[REAL + 1 :] < unbroken[REAL]))
    enough = max(int(SIGNIFICANCE * (planned + 1)), _LEAST_BEATING)
    return int(beating[enough - 1]) + 1 if len(beating) >= enough else planned
