"""foxrl's side of the speed benchmark: the workloads, their rates and their time by kernel."""

import time
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np

from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.learners import FusedLearner, choose_learner
from foxrl.agents.dqn.options import AgentOptions
from foxrl.agents.dqn.population import AgentSpec, Population, PopulationShape
from foxrl.agents.qnet.network import make_network
from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import REWARDS

BARS = 2**20
# Multiply-adds of one pass through 32-128-128-16, twice over. Training makes three forward passes and a backward one,
# which counts as two, beside collection's.
FORWARD_FLOP = 2 * (32 * 128 + 128 * 128 + 128 * 16)


@dataclass(frozen=True)
class Workload:
    agents: int
    envs: int
    replay: int
    learns: bool
    steps: int  # a timed repeat

    @property
    def flop(self) -> int:
        return FORWARD_FLOP * (6 if self.learns else 1)


WORKLOADS = {
    "train": Workload(1, 4096, 2**20, True, 2560),
    "train-wide": Workload(1, 65536, 2**20, True, 512),
    "population": Workload(1024, 256, 2**15, True, 256),
    "collect": Workload(1, 4096, 2**20, False, 5120),
    "collect-wide": Workload(1, 65536, 2**20, False, 2560),
    "cpu": Workload(1, 4096, 2**20, True, 32),
}


class FrozenLearner(FusedLearner):
    """A learner that only collects."""

    kernel = "collect"

    def launch_chunk(self, population: Population) -> None:
        blocks = len(population) * self.collect_blocks(population)
        self.module().launch(self.kernel, population.arguments, blocks, 2 * self.hidden)


@cache
def _market(backend: Backend) -> MarketData:
    return MarketData(make_market("synthetic", BARS).bars, Inputs.V0, backend)


def make_collector(backend: Backend, work: Workload, diagnostics: bool = True, learner: str = "fused") -> Collector:
    market, trading = _market(backend), TradingOptions()
    network = make_network([128, 128], None, market.spec, trading)
    shape = PopulationShape(network, work.envs, work.envs, work.replay, n_step=1, episode_bars=512, further_costs=False)
    # Mostly greedy from the start, as the peers are.
    agent, window = AgentOptions(epsilon_start=0.1, epsilon_end=0.1), whole_window(market.series)
    members = [
        AgentSpec(seed, window, window, trading, REWARDS["shaped"], agent, work.steps) for seed in range(work.agents)
    ]
    chosen = choose_learner(backend, shape, None, learner) if work.learns else FrozenLearner(backend, shape, None, "")
    return Collector(market, chosen, members, diagnostics)


def rates(collector: Collector, work: Workload, repeats: int = 5) -> list[float]:
    """Transitions a second of whole epochs, read-out included, after one epoch of warm-up."""
    found = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        readout = collector.run_epoch(np.full(work.agents, work.steps))
        found.append(work.agents * work.envs * work.steps / (time.perf_counter() - started))
        if not np.isfinite(readout["state"]["loss_sum"]).all():
            raise RuntimeError("The loss is not finite, so the rate would mean nothing.")
    return found[1:]


def kernel_microseconds(collector: Collector, work: Workload) -> dict[str, float]:
    """Each kernel's time on the GPU for one vector step."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        collector.run_epoch(np.full(work.agents, work.steps))
    times: Counter[str] = Counter()
    for event in trace.key_averages():
        if event.key.startswith("fox_"):
            times[event.key.removeprefix("fox_")] += event.device_time_total / work.steps
    return dict(times.most_common())
