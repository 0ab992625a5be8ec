"""Many `foxrl train` runs as one population, for the learning benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foxrl.agents.qnet.evaluation import Evaluation, Task
from foxrl.data.bars import Bars
from foxrl.data.splits import Window, split_by_time
from foxrl.data.synthetic import SyntheticMarket
from foxrl.envs.market import Market
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.results.baselines import informed_forecaster
from foxrl.config.schema import Config
from foxrl.envs.ledger import Books, parts_of, performance, portfolio
from foxrl.agents.dqn.strategy import derived_seed, make_learner, make_member
from foxrl.agents.selection import fails_validation
from foxrl.agents.dqn.trainer import Trainer


@dataclass(frozen=True, eq=False)
class Trial:
    """The trials of one launch must have the same number of features, and configs that a population can mix."""

    bars: Bars
    config: Config


class Launch:
    def __init__(self, trials: Sequence[Trial], backend: Backend) -> None:
        self.trials = trials
        series, splits = [], {}
        for bars in dict.fromkeys(trial.bars for trial in trials):
            windows = split_by_time(bars.series, trials[0].config.data.split).values()
            splits[bars] = [_shifted(window, len(series)) for window in windows]
            series += bars.series
        self._splits = [splits[trial.bars] for trial in trials]
        self._market = Market(series, backend)
        self._learner = make_learner(trials[0].config, len(trials[0].bars.feature_names), backend)
        members = [
            make_member(trial.config, derived_seed(trial.config.seed, 0), train, validation)
            for trial, (train, validation, _) in zip(trials, self._splits, strict=True)
        ]
        self.trainer = Trainer(self._market, self._learner, members, replace(trials[0].config.train, diagnostics=False))

    def run(self) -> list[dict[str, Any]]:
        while self.trainer.active.any():
            self.trainer.run_epoch()
        return self.results()

    def results(self) -> list[dict[str, Any]]:
        """Each trial's figures on its test bars, for the policy that its validation bars choose so far."""
        agents, upload = self.trainer.best(), self._market.backend.upload
        tasks = [
            Task((row,), window, trial.config.env)
            for row, (trial, (_, *scored)) in enumerate(zip(self.trials, self._splits, strict=True))
            for window in scored
        ]
        buffers = upload(agents.weights), upload(agents.progress["best_popart"]), upload(agents.scaling)
        evaluation = Evaluation(self._market, self._learner.shape.network, *buffers, tasks, keep_bars=True)
        evaluation.run()
        pairs = zip(tasks, evaluation.equities(), strict=True)
        curves = [portfolio(parts_of(self._market.series, task.window), equities) for task, equities in pairs]
        found = []
        for trial, validation, test, totals in zip(
            self.trials, curves[::2], curves[1::2], evaluation.totals()[1::2], strict=True
        ):
            abstains = fails_validation(validation, trial.config)
            figures = performance(np.ones(len(test)) if abstains else test, trial.bars.bars_per_year)
            sharpe = figures["sharpe"] or 0.0
            found.append(
                {
                    "total_return": figures["total_return"],
                    "sharpe": sharpe,
                    "t": sharpe * np.sqrt((len(test) - 1) / trial.bars.bars_per_year),
                    "order_rate": 0.0 if abstains else totals["orders"] / totals["count"],
                }
            )
        return found


def informed_sharpe(market: SyntheticMarket, config: Config) -> float:
    """On the test bars, after costs."""
    books = Books(market.bars, Market(market.bars.series, cpu_backend(), with_features=False))
    splits = split_by_time(market.bars.series, config.data.split)
    outcome = informed_forecaster(books, market, splits["train"]).trade(splits["test"], config.env)
    return outcome.figures["sharpe"] or 0.0


def held_return(bars: Bars, config: Config) -> float:
    """Of buy-and-hold on the test bars."""
    books = Books(bars, Market(bars.series, cpu_backend(), with_features=False))
    outcome = books.buy_and_hold(split_by_time(bars.series, config.data.split)["test"], config.env)
    return outcome.figures["total_return"]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """As Markdown, the first row being the header."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def _shifted(window: Window, by: int) -> Window:
    return tuple(rows._replace(series=rows.series + by) for rows in window)
