"""Many `foxrl train` runs or studies as one population, for the learning benchmarks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foxrl.agents.dqn.strategy import DQN
from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Fit, Job, Member, Monitor, derived_seed
from foxrl.config.grid import KEYS
from foxrl.config.schema import Config
from foxrl.data.bars import Bars
from foxrl.data.splits import Window, bars_by_part, shifted, split_by_time
from foxrl.data.synthetic import SyntheticMarket
from foxrl.gpu_kernels.backend import Backend
from foxrl.results.baselines import InformedRule
from foxrl.results.ranking import REAL
from foxrl.results.split import SplitResult
from foxrl.sim.market import MarketData
from foxrl.sim.simulator import SEPARATE, SHARED, Orders
from foxrl.stats.metrics import t_statistic
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.design import Design
from foxrl.validation.paths import WalkForwardPath, trade_paths


@dataclass(frozen=True, eq=False)
class Trial:
    """The trials of one launch must have the same number of features, and configs that differ as a study's grid may."""

    bars: Bars
    config: Config


class Launch:
    def __init__(self, trials: Sequence[Trial], backend: Backend) -> None:
        self.trials, config = trials, trials[0].config
        training = replace(config.train, diagnostics=False)
        self._dqn = DQN(config.env, config.reward, config.agent, training, config.portfolio)
        markets, splits, first_series = [*dict.fromkeys(trial.bars for trial in trials)], {}, 0
        for bars in markets:
            splits[bars] = [shifted(window, first_series) for window in split_by_time(bars.series, config.data.split)]
            first_series += len(bars.series)
        self._market = MarketData(markets[0], self._dqn.inputs, backend, [bars.series for bars in markets])
        self._jobs = []
        for trial in trials:
            train, validation, test = splits[trial.bars]
            member = Member(train, validation, derived_seed(trial.config.seed, 0))
            self._jobs.append(Job([member], train, {key: trial.config.get(key) for key in KEYS}, test))

    def run(self, monitor: Monitor | None = None) -> list[dict[str, Any]]:
        return self.results(self._dqn.fit(self._market, self._jobs, len(self._jobs), monitor or Monitor(RunStats())))

    def results(self, fits: Sequence[Fit]) -> list[dict[str, Any]]:
        """Give each trial's metrics on its test bars."""
        trading, found = self._dqn.trading, []
        paths = [WalkForwardPath.of(fit.policy, job.test, True) for fit, job in zip(fits, self._jobs, strict=True)]
        for trial, fit, path in zip(self.trials, fits, trade_paths(self._market, paths, trading), strict=True):
            test = split_by_time(trial.bars.series, trial.config.data.split).test
            orders = by_part(path.orders, test)
            accounts = fit.policy.simulator.run(MarketData(trial.bars), test, orders, trading)
            found.append(
                {
                    "total_return": accounts.metrics["total_return"],
                    "sharpe": accounts.metrics["sharpe"] or 0.0,
                    "t": t_statistic(accounts.returns),
                    "order_rate": np.mean(np.concatenate([own[:-1] for own in orders]) != 0),
                }
            )
        return found


def by_part(orders: np.ndarray, window: Window) -> Orders:
    return np.split(orders, np.cumsum(bars_by_part(window))[:-1])


def study_results(designs: Sequence[Design], backend: Backend) -> Iterator[SplitResult]:
    """Cross-validate the real markets as one batch, and give the result of each one's test bars."""
    details = cross_validate([(design, REAL) for design in designs], backend).details if designs else []
    for design, real in zip(designs, details, strict=True):
        config, window = design.config, design.walk.out_of_sample
        simulator, orders = SHARED if config.portfolio.shared else SEPARATE, by_part(real.orders["test"], window)
        yield SplitResult("test", MarketData(design.bars), simulator, window, orders, config.env, config.seed)


def informed_sharpe(market: SyntheticMarket, config: Config) -> float:
    """Give the informed rule's Sharpe ratio on the test bars, after costs."""
    splits = split_by_time(market.bars.series, config.data.split)
    accounts = InformedRule(MarketData(market.bars), market, splits.train, config.env).trade(splits.test)
    return accounts.metrics["sharpe"] or 0.0


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print it as Markdown, the first row being the header."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
