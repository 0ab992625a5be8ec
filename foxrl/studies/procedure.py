"""The whole procedure on some markets at once: fit, choose on validation bars, trade the test bars, score.

Every strategy takes this path, and so do the real market and the nulls, which is what makes their scores comparable.
"""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.effort import Effort, Progress
from foxrl.agents.selection import CHOICE, choose
from foxrl.agents.strategy import Fitted, Job, Task, Team
from foxrl.data.splits import Fold, Window, shifted
from foxrl.envs.accounts import Accounts
from foxrl.envs.ledger import Actions, Ledger
from foxrl.envs.market import Contents, Prices
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import REAL, SCORE
from foxrl.results.timing import timing
from foxrl.stats.metrics import bar_returns, score
from foxrl.stats.overfitting import overfitting_probability
from foxrl.studies.design import Design, market_name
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
    is_detailed: bool  # the real market, unless it is only a baseline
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
        if self.is_detailed:
            best = self.choices["setting"]
            walks += [[((int(self.jobs[f, best[f], seed]),), False) for f in folds] for seed in range(design.seeds)]
            if len(design.settings) > 1:
                walks += [[(self.teams[f][setting], False) for f in folds] for setting in range(len(design.settings))]
        # The order that closes the fold before may go unfilled, if it has to be a limit order.
        in_market = [f > 0 if design.config.portfolio.shared else trading.surest_order == "limit" for f in folds]
        return [
            [Task(team, self.folds[f].test, trading, abstains, in_market[f]) for f, (team, abstains) in enumerate(walk)]
            for walk in walks
        ]

    def in_sample_tasks(self) -> list[Task]:
        (team, abstains), windows = self.chosen(0), self.folds[0][:2] if self.is_detailed else ()
        return [Task(team, window, self.design.config.env, abstains) for window in windows]

    @property
    def out_of_sample(self) -> Window:
        return shifted(self.design.walk.out_of_sample, self.first_series)

    def trade(self, prices: Prices, by_fold: Decided) -> Accounts:
        window = self.out_of_sample
        return Ledger(self.design.bars, prices).trade(window, stitched(window, by_fold), self.design.config.env)


class _Walked(NamedTuple):
    entries: list[_Entry]
    fitted: Fitted
    decided: list[list[Decided]]  # by entry: its `test_tasks`, and last its `in_sample_tasks`


def run_shard(
    markets: Sequence[tuple[Design, int]], backend: Backend, show: Progress = lambda share: None, detailed: bool = True
) -> ShardResult:
    """`markets` are designs and market numbers. The designs may differ in their bars and seeds alone.

    Without `detailed`, a real market is scored and no more.
    """
    effort = Effort(backend.kind, markets[0][0].config.strategy)
    with ThreadPoolExecutor(cores()) as threads:
        scores, details = _scored(_walk(markets, backend, effort, show, threads, detailed), effort, threads)
        real = [design for design, number in markets if number == REAL]
        with effort.timing("baseline"):
            pairs = zip(details, real, strict=False)
            details = [replace(one, linear_actions=_linear(design, one, backend, threads)) for one, design in pairs]
    return ShardResult(scores, details, effort)


def _scored(walked: _Walked, effort: Effort, threads: Executor) -> tuple[Record, list[RealMarket]]:
    entries, fitted, decided = walked
    with effort.timing("accounts"):
        prices = fitted.market.on_host()
        for file in ("trading/backtest.cu", "trading/timing.cu", *["portfolio/ledger.cu"] * fitted.shared):
            cpu_backend().module(file)  # or each of the threads would compile it
        scores = list(threads.map(lambda entry, own: _score(entry, prices, own[0]), entries, decided))
        pairs = zip(entries, decided, strict=True)
        return np.array(scores, SCORE), [
            _details(entry, own, prices, fitted) for entry, own in pairs if entry.is_detailed
        ]


def _walk(
    markets: Sequence[tuple[Design, int]],
    backend: Backend,
    effort: Effort,
    show: Progress,
    threads: Executor,
    detailed: bool,
) -> _Walked:
    first = markets[0][0]
    strategy, config, columns = first.strategy(), first.config, first.bars.feature_names
    with effort.timing("population"):
        entries, jobs = _lay_out(markets, detailed)
        effort.agents, bars = len(jobs), sum(len(design.bars) for design, _ in markets)
        at_once = strategy.jobs_at_once(backend, bars, len(columns), len(jobs), config.train.memory_gb)
    with effort.timing("null_markets"):
        # The user's function need not be safe in threads.
        drawn = list((map if first.features else threads.map)(lambda entry: entry.design.series(entry.number), entries))
    with effort.timing("features"):
        contents = Contents(columns, [*map(len, drawn)], first.bars.zoned)
        market = strategy.market([one for own in drawn for one in own], backend, contents)
    fitted = strategy.fit(market, jobs, at_once, effort, show)
    with effort.timing("selection"):
        _choose(entries, fitted, config.train.min_validation_t)
    with effort.timing("testing"):
        walks = [[*entry.test_tasks(), entry.in_sample_tasks()] for entry in entries]
        found = fitted.actions([task for own in walks for walk in own for task in walk])
        return _Walked(entries, fitted, [[[(task, next(found)) for task in walk] for walk in own] for own in walks])


def _linear(design: Design, real: RealMarket, backend: Backend, threads: Executor) -> NDArray[Any]:
    """The linear strategy's orders on the real market's test bars."""
    if design.config.strategy == "linear":
        return real.test_actions
    plain = replace(design, config=replace(design.config, strategy="linear"), settings=[{}], seeds=1, own=None)
    (entry,), _, (decided,) = _walk([(plain, REAL)], backend, Effort("", ""), lambda share: None, threads, False)
    return np.concatenate(stitched(entry.out_of_sample, decided[0]))


def _lay_out(markets: Sequence[tuple[Design, int]], detailed: bool) -> tuple[list[_Entry], list[Job]]:
    entries, first_series = [], 0
    jobs: list[Job] = []
    for design, number in markets:
        walk, is_detailed, first = design.walk, detailed and number == REAL, len(jobs)
        # The latest window is for the saved policy, and the user's own strategies save none.
        own = (*walk.folds, walk.latest) if is_detailed and not design.own else walk.folds
        folds = [Fold(*(shifted(window, first_series) for window in fold)) for fold in own]
        for f in range(len(folds)):
            past = () if design.gated or not design.strategy().wide else shifted(walk.pasts[f], first_series)
            windows = [[shifted(window, first_series) for window in pair] for pair in design.windows[f]]
            jobs += [
                Job(train, validation, seed, setting, past, f"fold {f + 1}", market_name(number), folds[f].test)
                for setting in design.settings
                for seed, (train, validation) in zip(design.agent_seeds[f], windows, strict=True)
            ]
        places = np.arange(first, len(jobs)).reshape(len(folds), len(design.settings), design.seeds)
        entries.append(_Entry(design, number, first_series, is_detailed, folds, places))
        first_series += len(design.bars.series)
    return entries, jobs


def _choose(entries: Sequence[_Entry], fitted: Fitted, least_t: float | None) -> None:
    """Sets each entry's teams and choices. No test bar is read here."""
    contests = []
    for entry in entries:
        entry.teams = [[fitted.team(seeds) for seeds in fold] for fold in entry.jobs]
        for fold, teams in zip(entry.folds, entry.teams, strict=True):
            contests.append([Task(team, fold.validation, entry.design.config.env) for team in teams])
    choices = choose(fitted, contests, least_t, [entry.is_detailed for entry in entries for _ in entry.folds])
    for entry in entries:
        entry.choices, choices = np.split(choices, [len(entry.folds)])


def _score(entry: _Entry, prices: Prices, by_fold: Decided) -> tuple[int, float, float, int]:
    ledger, window, config = Ledger(entry.design.bars, prices), entry.out_of_sample, entry.design.config
    accounts = ledger.trade(window, actions := stitched(window, by_fold), config.env)
    equity = accounts.equity
    statistic = score(equity)
    if config.study.statistic == "timing":
        statistic = timing(ledger, window, actions, config.env, accounts).z / np.sqrt(len(equity))
    return entry.number, statistic, equity[-1] / equity[0] - 1, accounts.trade_count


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
        expectations=np.array([fitted.expectation(entry.chosen(fold)[0]) for fold in range(len(entry.folds))]),
    )
