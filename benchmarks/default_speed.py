"""The rate of the default agent's whole path, a trader on fresh noise behind a fitted forecast, beside JAX.

python -m benchmarks.default_speed

It has the sizes of the reference and population workloads, and the exploration of all but a run's first epochs. A
second table has one agent of the default sizes on two known optima, on several multiprocessors and on one.
"""

from contextlib import suppress
from statistics import median
from unittest.mock import patch

import numpy as np

from benchmarks.optimum import PROBLEMS, trial
from benchmarks.speed import json_lines
from benchmarks.trials import print_table
from benchmarks.workloads import BARS, WORKLOADS, Workload, rates
from foxrl.agents.dqn.options import AgentOptions
from foxrl.agents.dqn.waves import Waves
from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Job, Member, Monitor
from foxrl.config.overrides import configure
from foxrl.config.strategies import STRATEGIES
from foxrl.data.splits import split_by_time
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.sim.market import MarketData

EXPERIMENTS = {"train": "reference", "population": "population"}


class _Timed(Exception):
    """Ends the fit."""


class _Timer(Monitor):
    logs_epochs = True
    work: Workload

    def follow(self, training: Waves) -> None:
        self.rates = rates(training.trainer.collector, self.work, repeats=9)
        raise _Timed


def trader_rates(backend: Backend, case: str) -> list[float]:
    # The forecast's networks stop after one epoch.
    overrides = [f"agent.epsilon_start={AgentOptions.epsilon_end}", "train.max_passes=0.01", "agent.forecast=true"]
    config, bars = configure([f"experiment={EXPERIMENTS[case]}", *overrides]), make_market("synthetic", BARS).bars
    strategy, fold, timer = STRATEGIES["dqn"](config), split_by_time(bars.series, config.data.split), _Timer(RunStats())
    timer.work, members = (
        WORKLOADS[case],
        [Member(fold.train, fold.validation, seed) for seed in range(config.train.agents)],
    )
    with suppress(_Timed):
        strategy.fit(MarketData(bars, strategy.inputs, backend), [Job(members, fold.train, {})], len(members), timer)
    return timer.rates


def one_agent(name: str, most_spread: int) -> list[str]:
    """Give the means of three seeds, after a run that compiles. The times are those up to the epoch that was kept."""
    with patch("foxrl.agents.dqn.strategy._MOST_SPREAD", most_spread):
        _, *trials = (trial(PROBLEMS[name], seed, ["device=cuda"], 20_000) for seed in (0, 0, 1, 2))
    rows = []
    for share, summary in trials:
        until_kept = 1e3 * summary["agents"][0]["best_epoch"] / summary["epochs"]
        training, scoring = (until_kept * summary["seconds"][phase] for phase in ("training", "validation"))
        rows.append([100 * share, summary["transitions_per_second"] / 1e6, training, training + scoring])
    return [name, "several" if most_spread else "one", *(f"{mean:.1f}" for mean in np.mean(rows, axis=0))]


def main() -> None:
    peer = {line["case"]: median(line["rates"]) for line in json_lines("benchmarks.jax_dqn", *EXPERIMENTS)}
    backend = choose_backend("cuda")[0]
    rows = [[backend.description, "The trader, M/s", "Its range", "JAX, M/s", "Ratio"]]
    for case, theirs in peer.items():
        own = [rate / 1e6 for rate in trader_rates(backend, case)]
        beside = f"{theirs / 1e6:.1f}", f"{1e6 * median(own) / theirs:.2f}"
        rows.append([case, f"{median(own):.0f}", f"{min(own):.0f} to {max(own):.0f}", *beside])
    print_table(rows)
    titles = ["Problem", "Multiprocessors", "% of the optimum", "M/s", "Training, ms", "With scoring, ms"]
    print_table([titles, *(one_agent(name, most) for name in ("costly", "short_hold") for most in (1, 0))])


if __name__ == "__main__":
    main()
