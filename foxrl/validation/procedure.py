"""The whole procedure on some markets at once: fit, choose on validation bars, trade the test bars, score.

Every strategy takes this path, and so do the real market and the nulls, which is what makes their scores comparable.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.planned import Planning
from foxrl.agents.linear import Linear
from foxrl.agents.run_stats import Progress, RunStats
from foxrl.agents.strategy import Ensemble, Fitted, Job, Task, WalkForwardPath
from foxrl.data.bars import Floats
from foxrl.data.splits import Fold, Window, shifted
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import REAL, SCORE
from foxrl.results.timing import timed_under, timing_from
from foxrl.sim.market import Contents
from foxrl.sim.observation import WideMarket
from foxrl.sim.surrogates import Markets
from foxrl.stats.metrics import bar_returns, score
from foxrl.stats.overfitting import overfitting_probability
from foxrl.validation.design import Design, market_name
from foxrl.validation.selection import CHOICE, choose
from foxrl.validation.shards import RealMarket, ShardResult


@dataclass(eq=False)
class _Entry:
    """One market's part of the shard."""

    design: Design
    number: int
    first_series: int
    is_detailed: bool  # the real market, unless it is only a baseline
    folds: list[Fold]  # among the shard's series. The real market also has the latest window, last.
    out_of_sample: Window
    jobs: NDArray[np.intp]  # their places, as [folds, settings, seeds]
    teams: list[list[Ensemble]] = field(default_factory=list)  # by fold and setting
    choices: Record = field(default_factory=lambda: np.zeros(0, CHOICE))

    def chosen(self, fold: int) -> tuple[Ensemble, bool]:
        """The team, and whether it abstains."""
        return self.teams[fold][self.choices["setting"][fold]], bool(self.choices["abstains"][fold])

    def test_routes(self) -> list[WalkForwardPath]:
        """Through the folds: the procedure's own, then for the real market each seed's and each setting's."""
        design, folds, trading = self.design, range(len(self.design.walk.folds)), self.design.config.env
        walks = [[self.chosen(fold) for fold in folds]]
        if self.is_detailed:
            best = self.choices["setting"]
            walks += [[((int(self.jobs[f, best[f], seed]),), False) for f in folds] for seed in range(design.seeds)]
            if len(design.settings) > 1:
                walks += [[(self.teams[f][setting], False) for f in folds] for setting in range(len(design.settings))]
        # The order that closes the fold before may go unfilled, if it has to be a limit order.
        in_market = [f > 0 if design.config.portfolio.shared else trading.surest_order == "limit" for f in folds]
        tasks = [
            [Task(team, self.folds[f].test, trading, abstains, in_market[f]) for f, (team, abstains) in enumerate(walk)]
            for walk in walks
        ]
        return [WalkForwardPath(self.out_of_sample, own) for own in tasks]

    def in_sample_routes(self) -> list[WalkForwardPath]:
        (team, abstains), windows = self.chosen(0), self.folds[0][:2] if self.is_detailed else ()
        return [WalkForwardPath(window, [Task(team, window, self.design.config.env, abstains)]) for window in windows]


class _Traded(NamedTuple):
    """A route's result."""

    equity: Floats
    statistic: float  # as `study.statistic` names it
    trades: int
    orders: NDArray[Any]  # empty unless they were asked for


def run_shard(
    markets: Sequence[tuple[Design, int]], backend: Backend, show: Progress = lambda share: None, detailed: bool = True
) -> ShardResult:
    """`markets` are designs and market numbers. The designs may differ in their bars and seeds alone.

    Without `detailed`, a real market is scored and no more.
    """
    first = markets[0][0]
    stats, strategy = RunStats(backend.kind, first.config.strategy), first.strategy()
    with stats.timing("population"):
        entries, jobs = _lay_out(markets, detailed)
        stats.agents, bars, columns = len(jobs), sum(len(one.bars) for one, _ in markets), first.bars.feature_names
        at_once = strategy.jobs_at_once(backend, bars, len(columns), len(jobs), first.config.train.memory_gb)
    with stats.timing("null_markets"):
        series = Markets([design.series(number) for design, number in markets])
    with stats.timing("features"):
        market = strategy.market(series, backend, Contents(columns, series.groups, first.bars.zoned))
    show(0.0)
    fitted = strategy.fit(market, jobs, at_once, stats, show)
    scores, details = _scored(entries, fitted, stats)
    with stats.timing("baseline"):
        pairs = zip((entry for entry in entries if entry.is_detailed), details, strict=True)
        details = [replace(one, linear_actions=_linear(entry, one, fitted, backend)) for entry, one in pairs]
    return ShardResult(scores, details, stats)


def _scored(entries: Sequence[_Entry], fitted: Fitted, stats: RunStats) -> tuple[Record, list[RealMarket]]:
    with stats.timing("selection"):
        _choose(entries, fitted)
    scores, details = [], []
    for entry, traded in zip(entries, _trade(entries, fitted, stats), strict=True):
        equity, statistic, trades, _ = traded[0]
        scores.append((entry.number, statistic, equity[-1] / equity[0] - 1, trades))
        details += [_details(entry, traded, fitted)] if entry.is_detailed else []
    return np.array(scores, SCORE), details


def _trade(entries: Sequence[_Entry], fitted: Fitted, stats: RunStats) -> list[list[_Traded]]:
    """By entry: its `test_routes`, and then its `in_sample_routes`."""
    config, found = entries[0].design.config, list[_Traded]()
    by_entry = [entry.test_routes() + entry.in_sample_routes() for entry in entries]
    routes = [route for own in by_entry for route in own]
    kept = [
        entry.is_detailed and not 0 < place < len(own) - 2
        for entry, own in zip(entries, by_entry, strict=True)
        for place in range(len(own))
    ]
    by_timing, batches = config.study.statistic == "timing", fitted.blotters(routes)
    rules = timed_under(config.env, fitted.shared) if by_timing else config.env
    while len(found) < len(routes):
        with stats.timing("testing"):
            places, blotters = next(batches)
        with stats.timing("accounts"):
            outcomes = blotters.trade(config.env)
            timed = outcomes if rules is config.env else blotters.trade(rules)
            for blotter, (place, (equity, *_, trades)) in enumerate(zip(places, outcomes, strict=True)):
                statistic = timing_from(timed[blotter]).z / np.sqrt(len(equity)) if by_timing else score(equity)
                found.append(
                    _Traded(equity, statistic, trades, blotters.orders(blotter) if kept[place] else np.zeros(0))
                )
    results = iter(found)
    return [[next(results) for _ in own] for own in by_entry]


def _linear(entry: _Entry, real: RealMarket, beside: Fitted, backend: Backend) -> NDArray[Any]:
    """The linear strategy's orders on the real market's test bars."""
    design = entry.design
    if design.config.strategy == "linear":
        return real.test_actions
    plain = replace(design, config=replace(design.config, strategy="linear"), settings=[{}], seeds=1, own=None)
    linear, bars = Linear(design.config.env, design.config.portfolio), design.bars
    if isinstance(beside, Planning) and not design.own:
        context, known, first_series = beside.context, beside.forecasts, entry.first_series
    else:
        market = WideMarket(bars.series, backend, Contents(bars.feature_names, zoned=bars.zoned), linear.shared)
        context, known, first_series = ForecastContext(market, linear.trading), (), 0
    (own,), jobs = _lay_out([(plain, REAL)], False, first_series)
    fitted = linear.on(context, jobs, known)
    _choose([own], fitted)
    ((_, blotters),) = fitted.blotters(own.test_routes())
    return blotters.orders(0)


def _lay_out(
    markets: Sequence[tuple[Design, int]], detailed: bool, first_series: int = 0
) -> tuple[list[_Entry], list[Job]]:
    entries: list[_Entry] = []
    jobs: list[Job] = []
    # Markets of one design share their windows.
    packed, is_wide = cache(lambda window: shifted(window, 0)), markets[0][0].strategy().wide
    for design, number in markets:
        walk, is_detailed, first = design.walk, detailed and number == REAL, len(jobs)
        # The latest window is for the saved policy, and the user's own strategies save none.
        own = (*walk.folds, walk.latest) if is_detailed and not design.own else walk.folds
        folds = [Fold(*(shifted(packed(window), first_series) for window in fold)) for fold in own]
        for f in range(len(folds)):
            past = () if design.gated or not is_wide else shifted(packed(walk.pasts[f]), first_series)
            windows = [[shifted(packed(window), first_series) for window in pair] for pair in design.windows[f]]
            jobs += [
                Job(train, validation, seed, setting, past, f"fold {f + 1}", market_name(number), folds[f].test)
                for setting in design.settings
                for seed, (train, validation) in zip(design.agent_seeds[f], windows, strict=True)
            ]
        places = np.arange(first, len(jobs)).reshape(len(folds), len(design.settings), design.seeds)
        whole = shifted(packed(walk.out_of_sample), first_series)
        entries.append(_Entry(design, number, first_series, is_detailed, folds, whole, places))
        first_series += len(design.bars.series)
    return entries, jobs


def _choose(entries: Sequence[_Entry], fitted: Fitted) -> None:
    """Sets each entry's teams and choices. No test bar is read here."""
    contests, least_t = [], entries[0].design.config.train.min_validation_t
    for entry in entries:
        entry.teams = [[fitted.team(seeds) for seeds in fold] for fold in entry.jobs]
        for fold, teams in zip(entry.folds, entry.teams, strict=True):
            contests.append([Task(team, fold.validation, entry.design.config.env) for team in teams])
    choices = choose(fitted, contests, least_t, [entry.is_detailed for entry in entries for _ in entry.folds])
    for entry in entries:
        entry.choices, choices = np.split(choices, [len(entry.folds)])


def _details(entry: _Entry, traded: Sequence[_Traded], fitted: Fitted) -> RealMarket:
    design, (procedure, *others, train, validation) = entry.design, traded
    walks = [one.equity for one in others]
    by_seed, by_setting = walks[: design.seeds], walks[design.seeds :]
    overfitting = overfitting_probability(np.column_stack([*map(bar_returns, by_setting)])) if by_setting else None
    return RealMarket(
        choices=entry.choices,
        train_actions=train.orders,
        validation_actions=validation.orders,
        test_actions=procedure.orders,
        seed_sharpes=np.array([*map(score, by_seed)]),
        setting_sharpes=np.array([*map(score, by_setting)]),
        overfitting_probability=np.array([overfitting], np.float64),
        history=fitted.history(entry.jobs.ravel()) * [np.sqrt(design.bars.symbol_bars_per_year), 1, 1],
        state=fitted.state(entry.chosen(-1)[0]),
        expectations=np.array([fitted.expectation(entry.chosen(fold)[0]) for fold in range(len(entry.folds))]),
    )
