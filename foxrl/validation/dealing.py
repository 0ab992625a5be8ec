"""How a study's markets are dealt into shards."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from foxrl.errors import OutOfMemoryError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.sim.market import market_bytes
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.validation.design import Design

_MOST_SHARD_BARS = 2**25
_SHORT_BARS, _MOST_GROWTH = 50_000, 4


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
    most = min(_MOST_SHARD_BARS // bars, free // (4 * market_bytes(bars, ObservationSpec(columns, Inputs.V0))))
    if strategy.on_host:
        most = min(most, free // (2 * strategy.market_bytes(bars, columns)))
    if backend.kind == "cpu" or strategy.on_host:
        # Cores stand idle while a shard's last agents train. Short series lose little to an interruption, so their
        # shards are larger, unless the study may stop after any of them.
        may_grow = not (strategy.on_host or design.config.study.stop_early)
        growth = min(max(_SHORT_BARS // bars, 1), _MOST_GROWTH) if may_grow else 1
        most = min(most, -(-strategy.agents_a_core * cores() * growth // design.agents_a_market))
    return max(bisect_left(range(1, most + 1), True, key=overflows), 1)


def deal(markets: Sequence[int], at_once: int, workers: int) -> list[list[int]]:
    """Make shards of nearly equal size, and as many for one worker as for another."""
    count = min(workers * -(-len(markets) // (at_once * workers)), len(markets))
    return [shard.tolist() for shard in np.array_split(np.array(markets), count)] if count else []
