"""The whole procedure on some markets at once: fit, choose on validation bars, trade the test bars, score.

Every strategy takes this path, and so do the real market and the nulls, which is what makes their scores comparable.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.effort import Effort, Progress
from foxrl.agents.selection import CHOICE, choose
from foxrl.agents.strategy import Fitted, Job, Task, Team
from foxrl.config.strategies import make_strategy
from foxrl.data.splits import Fold, Window, shifted
from foxrl.envs.ledger import Accounts, Actions, Ledger
from foxrl.envs.market import Market, Prices
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import REAL, SCORE
from foxrl.stats.metrics import bar_returns, score
from foxrl.stats.overfitting import overfitting_probability
from foxrl.studies.design import Design
from foxrl.studies.folds import stitched
from foxrl.studies.shards import RealMarket, ShardResult

# Some tasks, each with its actions.
Decided = Sequence[tuple[Task, Actions]]


@dataclass(eq=False)
class _Entry:
    """One market's part of the shard."""

    design: Design
    number: int
    first_series: int
    folds: list[Fold]  # among the shard's series. The real market also has the latest window, last.
    jobs: NDArray[np.intp]  # their places, as [folds, settings, seeds]
    teams: list[list[Team]] = field(default_factory=list)  # by fold and setting
    choices: Record = field(default_factory=lambda: np.zeros(0, CHOICE))

    def chosen(self, fold: int) -> tuple[Team, bool]:
        """The team, and whether it abstains."""
        return self.teams[fold][self.choices["setting"][fold]], bool(self.choices["abstains"][fold])

    def test_tasks(self) -> list[list[Task]]:
        """Walks through the folds: the procedure's own, then for the real market each seed's and each setting's."""
        design, folds, trading = self.design, range(len(self.design.walk.folds)), self.design.config.env
        walks = [[self.chosen(fold) for fold in folds]]
        if self.number == REAL:
            best = self.choices["setting"]
            walks += [[((int(self.jobs[f, best[f], seed]),), False) for f in folds] for seed in range(design.seeds)]
            if len(design.settings) > 1:
                walks += [[(self.teams[f][setting], False) for f in folds] for setting in range(len(design.settings))]
        # The order that closes the fold before may go unfilled, if it has to be a limit order.
        in_market = trading.surest_order == "limit"
        return [
            [Task(team, self.folds[f].test, trading, abstains, in_market) for f, (team, abstains) in enumerate(walk)]
            for walk in walks
        ]

    def in_sample_tasks(self) -> list[Task]:
        (team, abstains), windows = self.chosen(0), self.folds[0][:2] if self.number == REAL else ()
        return [Task(team, window, self.design.config.env, abstains) for window in windows]

    @property
    def out_of_sample(self) -> Window:
        return shifted(self.design.walk.out_of_sample, self.first_series)

    def trade(self, prices: Prices, by_fold: Decided) -> Accounts:
        window = self.out_of_sample
        return Ledger(self.design.bars, prices).trade(window, stitched(window, by_fold), self.design.config.env)


def run_shard(
    markets: Sequence[tuple[Design, int]], backend: Backend, show: Progress = lambda share: None
) -> ShardResult:
    """`markets` are designs and market numbers. The designs may differ in their bars and seeds alone."""
    config, features = markets[0][0].config, len(markets[0][0].bars.feature_names)
    strategy, effort = make_strategy(config), Effort(backend.kind, config.strategy)
    with ThreadPoolExecutor(cores()) as threads:
        with effort.timing("population"):
            entries, jobs = _lay_out(markets)
            effort.agents, bars = len(jobs), sum(len(design.bars) for design, _ in markets)
            at_once = strategy.jobs_at_once(backend, bars, features, len(jobs), config.train.memory_gb)
        with effort.timing("null_markets"):
            series = [one for own in threads.map(lambda e: e.design.series(e.number), entries) for one in own]
        with effort.timing("features"):
            market = Market(series, backend)
        fitted = strategy.fit(market, jobs, at_once, effort, show)
        with effort.timing("selection"):
            _choose(entries, fitted, config.train.min_validation_t)
        with effort.timing("testing"):
            walks = [[*entry.test_tasks(), entry.in_sample_tasks()] for entry in entries]
            found = fitted.actions([task for own in walks for walk in own for task in walk])
            decided = [[[(task, next(found)) for task in walk] for walk in own] for own in walks]
        with effort.timing("accounts"):
            prices = market.on_host()
            cpu_backend().module("trading/backtest.cu")  # or each of the threads would compile it
            scores = list(threads.map(lambda entry, own: _score(entry, prices, own[0]), entries, decided))
            pairs = zip(entries, decided, strict=True)
            details = [_details(entry, own, prices, fitted) for entry, own in pairs if entry.number == REAL]
    return ShardResult(np.array(scores, SCORE), details, effort)


def _lay_out(markets: Sequence[tuple[Design, int]]) -> tuple[list[_Entry], list[Job]]:
    entries, first_series = [], 0
    jobs: list[Job] = []
    for design, number in markets:
        own = (*design.walk.folds, design.walk.latest) if number == REAL else design.walk.folds
        folds, first = [Fold(*(shifted(window, first_series) for window in fold)) for fold in own], len(jobs)
        jobs += [
            Job(fold.train, fold.validation, seed, setting)
            for fold, seeds in zip(folds, design.agent_seeds, strict=False)
            for setting in design.settings
            for seed in seeds
        ]
        places = np.arange(first, len(jobs)).reshape(len(folds), len(design.settings), design.seeds)
        entries.append(_Entry(design, number, first_series, folds, places))
        first_series += len(design.bars.series)
    return entries, jobs


def _choose(entries: Sequence[_Entry], fitted: Fitted, least_t: float | None) -> None:
    """Sets each entry's teams and choices. No test bar is read here."""
    contests = []
    for entry in entries:
        entry.teams = [[fitted.team(seeds) for seeds in fold] for fold in entry.jobs]
        for fold, teams in zip(entry.folds, entry.teams, strict=True):
            contests.append([Task(team, fold.validation, entry.design.config.env) for team in teams])
    choices = choose(fitted, contests, least_t)
    for entry in entries:
        entry.choices, choices = np.split(choices, [len(entry.folds)])


def _score(entry: _Entry, prices: Prices, by_fold: Decided) -> tuple[int, float, float, int]:
    accounts = entry.trade(prices, by_fold)
    equity = accounts.equity
    return entry.number, score(equity), equity[-1] / equity[0] - 1, accounts.trade_count


def _details(entry: _Entry, decided: Sequence[Decided], prices: Prices, fitted: Fitted) -> RealMarket:
    design, (procedure, *others, in_sample) = entry.design, decided
    walks = [entry.trade(prices, walk).equity for walk in others]
    by_seed, by_setting = walks[: design.seeds], walks[design.seeds :]
    overfitting = overfitting_probability(np.column_stack([*map(bar_returns, by_setting)])) if by_setting else None
    train, validation = (np.concatenate(actions) for _, actions in in_sample)
    return RealMarket(
        choices=entry.choices,
        train_actions=train,
        validation_actions=validation,
        test_actions=np.concatenate(stitched(entry.out_of_sample, procedure)),
        seed_sharpes=np.array([*map(score, by_seed)]),
        setting_sharpes=np.array([*map(score, by_setting)]),
        overfitting_probability=np.array([overfitting], np.float64),
        history=fitted.history(entry.jobs.ravel()) * [np.sqrt(design.bars.symbol_bars_per_year), 1, 1],
        state=fitted.state(entry.chosen(-1)[0]),
    )
