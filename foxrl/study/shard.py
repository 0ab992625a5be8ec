"""The whole procedure on some markets at once: train, choose on validation bars, trade the test bars, score.

The real market and the nulls take the same path, which is what makes their scores comparable.
"""

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.evaluation import Task
from foxrl.collector.population import Member
from foxrl.data.splits import Window
from foxrl.envs.backtest import replay
from foxrl.envs.market import Market, market_bytes
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.gpu_kernels.records import Record
from foxrl.stats.metrics import bar_returns, sharpe
from foxrl.stats.overfitting import overfitting_probability
from foxrl.study.design import REAL, Design
from foxrl.study.folds import Fold, shifted
from foxrl.study.grid import with_setting
from foxrl.study.population import Progress, train_members
from foxrl.study.results import CHOICE, SCORE, Details, Effort, ShardResult, Stopwatch
from foxrl.study.stitching import stitched
from foxrl.training.ensembles import Ensembles
from foxrl.training.outcome import Actions, Outcome, parts_of, portfolio
from foxrl.training.plan import agents_that_fit, make_learner, make_member
from foxrl.training.selection import ensemble_rows, fails_validation, t_statistic
from foxrl.training.trainer import Agents

# Bounds the memory that one evaluation's curves take.
_BARS_AT_ONCE = 2**25
# Rows of the population whose action values are averaged.
Team = tuple[int, ...]


def score(equity: NDArray[np.float64]) -> float:
    """The Sharpe ratio of a bar; 0 for an account that never moved."""
    return sharpe(bar_returns(equity)) or 0.0


@dataclass(eq=False)
class _Entry:
    """One market's part of the shard."""

    design: Design
    number: int
    first_series: int
    folds: list[Fold]  # among the shard's series. The real market also has the latest window, last.
    rows: NDArray[np.intp]  # [folds, settings, seeds] in the population
    teams: list[list[Team]] = field(default_factory=list)  # by fold and setting
    choices: Record = field(default_factory=lambda: np.zeros(0, CHOICE))

    def task(self, team: Team, window: Window) -> Task:
        return Task(team, window, self.design.config.env)

    def chosen(self, fold: int) -> Team | None:
        choice = self.choices[fold]
        return None if choice["abstains"] else self.teams[fold][choice["setting"]]

    def test_tasks(self) -> list[list[Task | None]]:
        """Walks through the folds: the procedure's own, then for the real market each seed's and each setting's."""
        design, folds = self.design, range(len(self.design.walk.folds))
        walks = [[self.chosen(fold) for fold in folds]]
        if self.number == REAL:
            best = self.choices["setting"]
            walks += [[(int(self.rows[fold, best[fold], seed]),) for fold in folds] for seed in range(design.seeds)]
            if len(design.settings) > 1:
                walks += [[self.teams[fold][setting] for fold in folds] for setting in range(len(design.settings))]
        return [[self.task(team, self.folds[f].test) if team else None for f, team in enumerate(w)] for w in walks]

    def in_sample_tasks(self) -> list[Task | None]:
        team = self.chosen(0)
        return [self.task(team, window) if team else None for window in self.folds[0][:2] if self.number == REAL]

    def trade(self, host: Market, by_fold: Sequence[Actions | None]) -> Outcome:
        walk, trading = self.design.walk, self.design.config.env
        window = shifted(walk.out_of_sample, self.first_series)
        actions = stitched(walk, by_fold, trading)
        accounts = [replay(host, rows, own, trading) for rows, own in zip(window, actions, strict=True)]
        return Outcome(parts_of(host.series, window), accounts, actions, self.design.bars.bars_per_year)


def run_shard(markets: Sequence[tuple[Design, int]], backend: Backend, show: Progress | None = None) -> ShardResult:
    """`markets` are designs and market numbers. The designs may differ in their bars and seeds alone."""
    config, features = markets[0][0].config, len(markets[0][0].bars.feature_names)
    watch = Stopwatch()
    with ThreadPoolExecutor(cores()) as threads:
        with watch("population"):
            learner = make_learner(config, features, backend)
            entries, members = _lay_out(markets)
            bars = sum(len(design.bars) for design, _ in markets)
            wave = agents_that_fit(config, learner, len(members), market_bytes(bars, features))
        with watch("null_markets"):
            series = [
                one for own in threads.map(lambda entry: entry.design.series(entry.number), entries) for one in own
            ]
        with watch("features"):
            market = Market(series, backend)
            hosting = threads.submit(_on_host, market, market.bars.read())
        effort = Effort(backend.kind, learner.description, len(members), seconds=watch.seconds)
        agents, curves = train_members(market, learner, members, config.train, wave, effort, show)
        with watch("selection"):
            ensembles = Ensembles(market, learner.shape.network, agents, _BARS_AT_ONCE)
            _choose(entries, agents, ensembles, market)
        with watch("testing"):
            walks = [[*entry.test_tasks(), entry.in_sample_tasks()] for entry in entries]
            found = ensembles.actions([task for own in walks for walk in own for task in walk if task])
            actions = [[[next(found) if task else None for task in walk] for walk in own] for own in walks]
        with watch("accounts"):
            host = hosting.result()
            scores = list(threads.map(lambda entry, own: _score(entry, entry.trade(host, own[0])), entries, actions))
            details = [
                _details(entry, own, host, agents, curves)
                for entry, own in zip(entries, actions, strict=True)
                if entry.number == REAL
            ]
    return ShardResult(np.array(scores, SCORE), details, effort)


def _lay_out(markets: Sequence[tuple[Design, int]]) -> tuple[list[_Entry], list[Member]]:
    designs = dict.fromkeys(design for design, _ in markets)
    configs = {design: [with_setting(design.config, setting) for setting in design.settings] for design in designs}
    entries, first_series = [], 0
    members: list[Member] = []
    for design, number in markets:
        own = (*design.walk.folds, design.walk.latest) if number == REAL else design.walk.folds
        folds, first_row = [Fold(*(shifted(window, first_series) for window in fold)) for fold in own], len(members)
        members += [
            make_member(config, seed, fold.train, fold.validation)
            for fold, seeds in zip(folds, design.agent_seeds, strict=False)
            for config in configs[design]
            for seed in seeds
        ]
        rows = np.arange(first_row, len(members)).reshape(len(folds), len(design.settings), design.seeds)
        entries.append(_Entry(design, number, first_series, folds, rows))
        first_series += len(design.bars.series)
    return entries, members


def _choose(entries: Sequence[_Entry], agents: Agents, ensembles: Ensembles, market: Market) -> None:
    """Sets each entry's teams and choices. No test bar is read here."""
    tasks = []
    for entry in entries:
        entry.teams = [[tuple(rows[ensemble_rows(agents[rows])].tolist()) for rows in fold] for fold in entry.rows]
        for fold, teams in zip(entry.folds, entry.teams, strict=True):
            tasks += [entry.task(team, fold.validation) for team in teams]
    equities = ensembles.equities(tasks)
    for entry in entries:
        choices = []
        for fold in entry.folds:
            parts = parts_of(market.series, fold.validation)
            curves = [portfolio(parts, next(equities)) for _ in entry.design.settings]
            statistics = [t_statistic(curve) for curve in curves]
            best = int(np.argmax(statistics))
            abstains = fails_validation(curves[best], entry.design.config)
            choices.append((best, statistics[best] / np.sqrt(len(curves[best]) - 1), statistics[best], abstains))
        entry.choices = np.array(choices, CHOICE)


def _on_host(market: Market, table: Record) -> Market:
    """Its bars where one long account runs fastest, with the sigmas that the device has computed already."""
    cpu_backend().module("trading/backtest.cu")  # or each of the scoring threads would compile it
    if market.backend is cpu_backend():
        return market
    host = copy.copy(market)
    host.backend = cpu_backend()
    host.bars = host.backend.upload(table)
    return host


def _score(entry: _Entry, outcome: Outcome) -> tuple[int, float, float, int]:
    trades = sum(account.trade_count for account in outcome.accounts)
    return entry.number, score(outcome.equity), outcome.equity[-1] / outcome.equity[0] - 1, trades


def _details(
    entry: _Entry,
    actions: Sequence[Sequence[Actions | None]],
    host: Market,
    agents: Agents,
    curves: NDArray[np.float32],
) -> Details:
    design, (procedure, *others, in_sample) = entry.design, actions
    equities = [entry.trade(host, walk).equity for walk in others]
    by_seed, by_setting = equities[: design.seeds], equities[design.seeds :]
    overfitting = overfitting_probability(np.column_stack([*map(bar_returns, by_setting)])) if by_setting else None
    train, validation = (
        np.concatenate(own or [np.zeros(rows.bars, np.int32) for rows in window])
        for own, window in zip(in_sample, entry.folds[0][:2], strict=True)
    )
    own_curves = curves[entry.rows.ravel()].astype(np.float64)
    training = np.isfinite(own_curves[..., 0]).sum(axis=0)
    means = np.nanmean(own_curves[:, training > 0], axis=0) * [np.sqrt(design.bars.symbol_bars_per_year), 1]
    latest = agents[entry.rows[-1, entry.choices["setting"][-1]]]
    return Details(
        choices=entry.choices,
        train_actions=train,
        validation_actions=validation,
        test_actions=np.concatenate(stitched(design.walk, procedure, design.config.env)),
        seed_sharpes=np.array([*map(score, by_seed)]),
        setting_sharpes=np.array([*map(score, by_setting)]),
        overfitting_probability=np.array([overfitting], np.float64),
        history=np.column_stack([means, training[training > 0]]),
        **vars(latest),
    )
