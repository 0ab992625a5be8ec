"""Many `foxrl train` runs as one population, for the learning benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Fitted, Job, Task, derived_seed
from foxrl.config.grid import KEYS
from foxrl.config.schema import Config
from foxrl.config.strategies import make_dqn
from foxrl.data.bars import Bars
from foxrl.data.splits import Fold, shifted, split_by_time
from foxrl.data.synthetic import SyntheticMarket
from foxrl.gpu_kernels.backend import Backend
from foxrl.results.baselines import informed_forecaster
from foxrl.sim.market import Contents
from foxrl.sim.simulator import Ledger
from foxrl.stats.metrics import t_statistic
from foxrl.validation.selection import choose


@dataclass(frozen=True, eq=False)
class Trial:
    """The trials of one launch must have the same number of features, and configs that differ as a study's grid may."""

    bars: Bars
    config: Config


class Launch:
    def __init__(self, trials: Sequence[Trial], backend: Backend) -> None:
        self.trials, self._config = trials, trials[0].config
        series, splits, groups = [], {}, []
        for bars in dict.fromkeys(trial.bars for trial in trials):
            windows = split_by_time(bars.series, self._config.data.split)
            splits[bars] = Fold(*(shifted(window, len(series)) for window in windows))
            series += bars.series
            groups.append(len(bars.series))
        self.dqn = make_dqn(replace(self._config, train=replace(self._config.train, diagnostics=False)))
        self._splits = [splits[trial.bars] for trial in trials]
        self.market = self.dqn.market(series, backend, Contents(trials[0].bars.feature_names, groups))
        self.jobs = [
            Job(*own[:2], derived_seed(trial.config.seed, 0), {key: trial.config.get(key) for key in KEYS})
            for trial, own in zip(trials, self._splits, strict=True)
        ]

    def run(self) -> list[dict[str, Any]]:
        stats = RunStats(self.market.backend.kind, "")
        return self.results(self.dqn.fit(self.market, self.jobs, len(self.jobs), stats, lambda share: None))

    def results(self, fitted: Fitted) -> list[dict[str, Any]]:
        """Each trial's figures on its test bars, for the policy that its validation bars choose."""
        trading, prices, found = self._config.env, self.market.on_host(), []
        contests = [[Task((row,), own.validation, trading)] for row, own in enumerate(self._splits)]
        choices = choose(fitted, contests, self._config.train.min_validation_t)
        tasks = [Task((row,), own.test, trading, choices["abstains"][row]) for row, own in enumerate(self._splits)]
        for trial, task, actions in zip(self.trials, tasks, fitted.actions(tasks), strict=True):
            accounts = Ledger(trial.bars, prices).trade(task.window, actions, trading)
            found.append(
                {
                    "total_return": accounts.metrics["total_return"],
                    "sharpe": accounts.metrics["sharpe"] or 0.0,
                    "t": t_statistic(accounts.returns),
                    "order_rate": np.mean(np.concatenate([own[:-1] for own in actions]) != 0),
                }
            )
        return found


def informed_sharpe(market: SyntheticMarket, config: Config) -> float:
    """On the test bars, after costs."""
    splits = split_by_time(market.bars.series, config.data.split)
    accounts = informed_forecaster(Ledger(market.bars), market, splits.train).trade(splits.test, config.env)
    return accounts.metrics["sharpe"] or 0.0


def held_return(bars: Bars, config: Config) -> float:
    """Of buy-and-hold on the test bars."""
    test = split_by_time(bars.series, config.data.split).test
    return Ledger(bars).buy_and_hold(test, config.env).metrics["total_return"]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """As Markdown, the first row being the header."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
