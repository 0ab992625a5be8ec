"""Runs a population's epochs as replays of one captured chunk of a learner's steps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.diagnostics import Diagnostics, diagnostics_layout
from foxrl.agents.dqn.histograms import Histograms, histogram_layout
from foxrl.agents.dqn.population import STATE, AgentSpec, BufferLayout, Population, PopulationShape, layout_bytes
from foxrl.agents.run_stats import Progress
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.expression import CustomReward
from foxrl.gpu_kernels.records import Record
from foxrl.sim.market import MarketData


@dataclass
class Learner(ABC):
    """A device's implementation of the training step, which it launches in chunks."""

    backend: Backend
    shape: PopulationShape
    custom_reward: CustomReward | None
    description: str

    # The steps, and the transitions, that may wait for the diagnostics kernels. Results depend on neither.
    longest_chunk, chunk_transitions = 128, 2**23
    sums_by_warp = uses_torch = False

    def layout(self) -> BufferLayout:
        """Give the buffers that it needs for each agent."""
        return {}

    def working_bytes(self) -> int:
        """Estimate what it takes for each agent beyond its buffers."""
        return 0

    def prepare(self, population: Population) -> None:
        population.allocate(self.layout())

    def end_epoch(self, population: Population) -> None:  # noqa: B027
        """Bring `policy_weights` up to date, if it has that buffer."""

    @abstractmethod
    def launch_chunk(self, population: Population) -> None: ...


def chunk_steps(learner: Learner, agents: int, epoch_steps: int) -> int:
    longest = min(
        max(learner.chunk_transitions // (agents * max(learner.shape.envs, learner.shape.batch)), 1),
        learner.longest_chunk,
    )
    # Equal chunks, so that an epoch's last one is not mostly idle.
    return -(-epoch_steps // -(-epoch_steps // longest))


def collector_bytes(learner: Learner, agents: int, diagnostics: bool) -> int:
    observed = _observed(learner, chunk_steps(learner, agents, 2**30), diagnostics)
    return agents * (layout_bytes(learner.shape.layout() | learner.layout() | observed) + learner.working_bytes())


def _observed(learner: Learner, steps: int, diagnostics: bool) -> BufferLayout:
    layout = diagnostics_layout(learner.shape.envs, steps, diagnostics, learner.sums_by_warp)
    return layout | histogram_layout(learner.shape, steps) if diagnostics else layout


class Collector:
    def __init__(
        self, market: MarketData, learner: Learner, members: Sequence[AgentSpec], diagnostics: bool = True
    ) -> None:
        self.learner = learner
        backend, shape = market.backend, learner.shape
        self.population = population = Population(market, shape, members)
        self._chunk_steps = steps = chunk_steps(learner, len(members), max(member.epoch_steps for member in members))
        population.arguments["steps"] = steps
        learner.prepare(population)
        population.allocate(_observed(learner, steps, diagnostics))
        self.diagnostics = sums = Diagnostics(backend, population.buffers, shape.envs, shape.network.choices, steps)
        first_update = int(population.arguments["first_update"])
        self.histograms = histograms = Histograms(backend, population.buffers, first_update) if diagnostics else None

        # Not a method: a collector that referred to itself would hold its buffers until the garbage collector ran.
        def launch_chunk() -> None:
            learner.launch_chunk(population)
            if histograms:
                histograms.count_chunk()
            sums.end_chunk()

        # No agent has steps to make yet, so this compiles and warms the kernels and changes nothing.
        self._run_chunk = backend.capture(launch_chunk, learner.uses_torch)

    @property
    def state(self) -> dict[str, Buffer]:
        """Give the buffers that carry everything from one epoch to the next."""
        buffers = self.population.buffers
        return {name: buffers[name] for name in (*STATE, "emas", "luck") if name in buffers}

    @property
    def policy_weights(self) -> Buffer:
        """Give the weights that decide as the target networks do, in the shape of `Network.for_decisions`."""
        return self.population.buffers.get("policy_weights", self.population.buffers["target_weights"])

    def run_epoch(self, steps: NDArray[np.integer], on_chunk: Progress | None = None) -> Record:
        """Let each agent make its number of steps, and give each agent's Readout."""
        buffer = self.population.buffers["states"]
        states = buffer.read()
        states["stop_step"] = states["step"] + steps
        buffer.write(states)
        chunks = -(-int(steps.max()) // self._chunk_steps)
        # The host neither waits for the device nor copies to or from it until the epoch's metrics are ready.
        for chunk in range(chunks):
            self._run_chunk()
            if on_chunk:
                on_chunk((chunk + 1) / chunks)
        self.learner.end_epoch(self.population)
        self.diagnostics.steer()
        return self.diagnostics.end_epoch()
