"""Which of a study's markets run, and in which shards."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from foxrl.errors import OutOfMemoryError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import REAL, SIGNIFICANCE
from foxrl.sim.market import market_bytes
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.validation.design import Design
from foxrl.validation.shards import ShardResult

_MOST_SHARD_BARS = 2**25
_SHORT_BARS, _MOST_GROWTH = 50_000, 4
# With fewer nulls above the real market, p would say too little of how ordinary the result is.
_LEAST_BEATING = 3


def markets_at_once(design: Design, backend: Backend) -> int:
    """Count the markets that a shard on this device should hold: at least one, whose agents may then train in waves."""
    bars, columns = len(design.bars), len(design.bars.feature_names)
    strategy, memory_gb = design.strategy, design.config.train.memory_gb
    strategy.members_at_once(backend, bars, columns, 1, memory_gb)  # refuses a market that does not fit alone

    def overflows(markets: int) -> bool:
        agents = markets * design.agents_a_market + len(design.settings) * design.seeds
        try:
            return strategy.members_at_once(backend, markets * bars, columns, agents, memory_gb) < agents
        except OutOfMemoryError:  # the bars alone do not fit
            return True

    # The host holds the null markets' prices and a copy of the table, and may be shared with other workers.
    free = cpu_backend().free_bytes()
    most = free // (4 * market_bytes(bars, ObservationSpec(columns, Inputs.V0)))
    # A device stands idle while a shard's last agents train. So where an interruption loses little, on a GPU or with
    # short series, shards are larger, unless the study may stop after any of them.
    growth = 1 if strategy.on_host or design.config.study.stop_early else _MOST_GROWTH
    most = min(most, _MOST_SHARD_BARS * (growth if backend.kind == "cuda" else 1) // bars)
    if strategy.on_host:
        most = min(most, free // (2 * strategy.market_bytes(bars, columns)))
    if backend.kind == "cpu" or strategy.on_host:
        growth = min(max(_SHORT_BARS // bars, 1), growth)
        most = min(most, -(-strategy.agents_a_core * cores() * growth // design.agents_a_market))
    return max(bisect_left(range(1, most + 1), True, key=overflows), 1)


def deal(markets: Sequence[int], at_once: int, workers: int) -> list[list[int]]:
    """Make shards of nearly equal size, and as many for one worker as for another."""
    count = min(workers * -(-len(markets) // (at_once * workers)), len(markets))
    return [shard.tolist() for shard in np.array_split(np.array(markets), count)] if count else []


def nulls_to_run(design: Design, finished: Sequence[ShardResult]) -> int:
    if not finished or not design.config.study.stop_early:
        return design.nulls
    return needed_nulls(np.concatenate([shard.scores for shard in finished]), design.nulls)


def needed_nulls(scores: Record, planned: int) -> int:
    """Count the nulls to run, by Besag and Clifford's sequential test. An answer below `planned` is final."""
    in_order = np.sort(scores, order="market")
    unbroken = in_order["sharpe"][in_order["market"] == np.arange(len(in_order))]
    if len(unbroken) <= REAL:
        return planned
    beating = np.flatnonzero(~(unbroken[REAL + 1 :] < unbroken[REAL]))
    enough = max(int(SIGNIFICANCE * (planned + 1)), _LEAST_BEATING)
    return int(beating[enough - 1]) + 1 if len(beating) >= enough else planned
