"""Runs a population's epochs as replays of one captured chunk of steps."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.diagnostics import Diagnostics, diagnostics_layout
from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.population import STATE, AgentSpec, Population, layout_bytes
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import Record
from foxrl.sim.market import MarketData


def chunk_steps(learner: Learner, agents: int, epoch_steps: int) -> int:
    longest = min(max(learner.chunk_transitions // (agents * learner.shape.envs), 1), learner.longest_chunk)
    # Equal chunks, so that an epoch's last one is not mostly idle.
    return -(-epoch_steps // -(-epoch_steps // longest))


def collector_bytes(learner: Learner, agents: int, diagnostics: bool) -> int:
    shape, steps = learner.shape, chunk_steps(learner, agents, 2**30)
    layout = (
        shape.layout() | learner.layout() | diagnostics_layout(shape.envs, steps, diagnostics, learner.sums_by_warp)
    )
    return agents * (layout_bytes(layout) + learner.working_bytes())


def _launch_chunk(learner: Learner, population: Population, diagnostics: Diagnostics) -> None:
    """Not a method: a collector that referred to itself would hold its buffers until the garbage collector ran."""
    learner.launch_chunk(population)
    diagnostics.end_chunk()


class Collector:
    def __init__(
        self, market: MarketData, learner: Learner, members: Sequence[AgentSpec], diagnostics: bool = True
    ) -> None:
        self.learner = learner
        self.population = population = Population(market, learner.shape, members)
        self._chunk_steps = steps = chunk_steps(learner, len(members), max(member.epoch_steps for member in members))
        population.arguments["steps"] = steps
        learner.prepare(population)
        population.allocate(diagnostics_layout(learner.shape.envs, steps, diagnostics, learner.sums_by_warp))
        b1, b2, b3 = (int(population.arguments["rules"][name]) for name in ("n_sizes", "n_order_types", "n_stops"))
        self.diagnostics = Diagnostics(market.backend, population.buffers, learner.shape.envs, b1, b2, b3, steps)
        # No agent has steps to make yet, so this compiles and warms the kernels and changes nothing.
        chunk = partial(_launch_chunk, learner, population, self.diagnostics)
        self._run_chunk = market.backend.capture(chunk, learner.uses_torch)

    @property
    def state(self) -> dict[str, Buffer]:
        """The buffers that carry everything from one epoch to the next."""
        return {name: self.population.buffers[name] for name in (*STATE, "emas")}

    def run_epoch(self, steps: NDArray[np.integer], on_chunk: Callable[[float], None] | None = None) -> Record:
        """Lets each agent make its number of steps, and gives each agent's Readout."""
        buffer = self.population.buffers["states"]
        states = buffer.read()
        states["stop_step"] = states["step"] + steps
        buffer.write(states)
        chunks = -(-int(steps.max()) // self._chunk_steps)
        # The host neither waits for the device nor copies to or from it until the epoch's figures are ready.
        for chunk in range(chunks):
            self._run_chunk()
            if on_chunk:
                on_chunk((chunk + 1) / chunks)
        return self.diagnostics.end_epoch()
