"""The one procedure of `train`, `study` and `refit`: fit, choose on validation bars, trade the test bars, score.

Every strategy takes this path, and so do the real market and the nulls, which is what makes their scores comparable.
"""

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.linear import Linear
from foxrl.agents.policy import Policy
from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Fit, Job, Member, Monitor
from foxrl.background import in_background
from foxrl.data.bars import Floats
from foxrl.data.splits import Fold, Window, shifted, spanning
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.results.ranking import REAL, SCORE
from foxrl.sim.market import MarketData
from foxrl.stats.metrics import performance_from_sums
from foxrl.stats.overfitting import overfitting_probability
from foxrl.validation.design import Design, market_name
from foxrl.validation.insight import forecasts_of, parts_of_blend
from foxrl.validation.paths import Choice, PathResult, WalkForwardPath, choose, sum_paths, trade_paths
from foxrl.validation.shards import RealMarket, ShardResult


@dataclass(eq=False)
class _Entry:
    """One market's part of the shard."""

    design: Design
    number: int
    first_series: int
    is_reported: bool  # the real market, unless it is only scored
    folds: list[Fold]  # among the shard's series. A reported market also has the design's latest window, last
    out_of_sample: Window
    fits: list[list[Fit]] = field(default_factory=list)  # by fold and setting
    choices: list[Choice] = field(default_factory=list)
    last_job: Job = field(init=False)

    @property
    def chosen(self) -> list[Fit]:
        return [fits[choice.setting] for fits, choice in zip(self.fits, self.choices, strict=True)]

    @property
    def has_lone_agents(self) -> bool:
        return self.is_reported and self.design.is_single_split and bool(self.chosen[0].best_epochs)

    def test_path(self, policies: Sequence[Policy], keeps_orders: bool = False) -> WalkForwardPath:
        steps = [(policy, fold.test) for policy, fold in zip(policies, self.folds, strict=True) if fold.test]
        return WalkForwardPath(self.out_of_sample, steps, keeps_orders)

    def paths(self) -> dict[str, WalkForwardPath]:
        """Give the procedure's own paths, by split. Those of training and validation are the first fold's."""
        policies, first = [fit.policy for fit in self.chosen], self.folds[0]
        in_sample = {"train": first.train, "validation": first.validation} if self.is_reported else {}
        paths = {name: WalkForwardPath.of(policies[0], window, True) for name, window in in_sample.items()}
        return paths | {"test": self.test_path(policies, self.is_reported)}


def cross_validate(
    markets: Sequence[tuple[Design, int]], backend: Backend, monitor: Monitor | None = None, reported: bool = True
) -> ShardResult:
    """Take some markets through their folds, as one batch.

    Args:
        markets: Designs and market numbers. The designs may differ in their bars and seeds alone.
        reported: Whether a real market is described in full. Otherwise it is scored and no more.
    """
    first, monitor = markets[0][0], monitor or Monitor(RunStats())
    strategy, stats, columns = first.strategy, monitor.stats, len(first.bars.feature_names)
    with stats.timing("population"):
        entries, jobs = _lay_out(markets, reported)
        stats.device, stats.learner = backend.kind, strategy.describe(backend, columns)
        stats.agents, bars = sum(len(job.members) for job in jobs), sum(len(one.bars) for one, _ in markets)
        at_once = strategy.members_at_once(backend, bars, columns, stats.agents, first.config.train.memory_gb)
    linear = Linear(first.config.env, first.config.portfolio, strategy.inputs.window)
    with stats.timing("baseline"):
        # If it needs a market of its own it comes first, so that the two need not fit in memory together.
        apart = [entry for entry in entries if entry.is_reported and strategy.inputs != linear.inputs]
        baselines = {
            one: _orders_of(linear, one.design, MarketData(one.design.bars, linear.inputs, backend)) for one in apart
        }
    with stats.timing("null_markets"):
        series = [design.series(number) for design, number in markets]
    with stats.timing("features"):
        market = MarketData(first.bars, strategy.inputs, cpu_backend() if strategy.on_host else backend, series)
    monitor.show(0.0)
    fits = strategy.fit(market, jobs, at_once, monitor)
    with stats.timing("selection"):
        _choose(entries, fits, market)
    with stats.timing("testing"):
        agents = [_LoneAgents(entry, market) if entry.has_lone_agents else [] for entry in entries]
        results = _trade(entries, market)
    scores, details = [], []
    for entry, own, alone in zip(entries, results, agents, strict=True):
        equity, trades, timing_sharpe, *_ = own["test"]
        scores.append((entry.number, timing_sharpe, equity[-1] / equity[0] - 1, trades))
        if entry.is_reported:
            with stats.timing("baseline"):
                if type(strategy) is Linear:
                    baselines[entry] = {name: own[name].orders for name in entry.design.baseline_splits}
                elif entry not in baselines:  # the same market has the forecasts that were fitted on it already
                    baselines[entry] = _orders_of(linear, entry.design, market, entry.first_series)
                details.append(_details(entry, market, own, baselines[entry], alone))
    return ShardResult(np.array(scores, SCORE), details, stats)


def _lay_out(
    markets: Sequence[tuple[Design, int]], reported: bool, first_series: int = 0
) -> tuple[list[_Entry], list[Job]]:
    entries, jobs = [], []
    packed = cache(lambda window: shifted(window, 0))  # markets of one design share their windows

    def place(window: Window) -> Window:
        return shifted(packed(window), first_series)

    for design, number in markets:
        walk, is_reported = design.walk, reported and number == REAL
        folds = [Fold(*map(place, fold)) for fold in (walk.fitted if is_reported else walk.folds)]
        for index, fold in enumerate(folds):
            members = [
                Member(place(train), place(validation), seed) for train, validation, seed in design.members[index]
            ]
            names, is_saved = (f"fold {index + 1}", market_name(number)), is_reported and index == len(folds) - 1
            past, reports = place(walk.pasts[index]), is_reported and bool(fold.test)
            jobs += [Job(members, past, setting, fold.test, *names, reports, is_saved) for setting in design.settings]
        entries.append(_Entry(design, number, first_series, is_reported, folds, place(walk.out_of_sample)))
        entries[-1].last_job = jobs[-1]
        first_series += len(design.bars.series)
    return entries, jobs


def _choose(entries: Sequence[_Entry], fits: Sequence[Fit], market: MarketData) -> None:
    """Set each entry's fits and choices. No test bar is read here."""
    waiting = iter(fits)
    for entry in entries:
        entry.fits = [[next(waiting) for _ in entry.design.settings] for _ in entry.folds]
        entry.choices = [Choice()] * len(entry.folds)
    design = entries[0].design
    if len(design.settings) > 1:
        uses_training = any(design.strategy.settings)
        contests = [
            ([fit.policy for fit in own], spanning(fold.train, fold.validation) if uses_training else fold.validation)
            for entry in entries
            for own, fold in zip(entry.fits, entry.folds, strict=True)
        ]
        choices = iter(choose(market, contests, design.config.env))
        for entry in entries:
            entry.choices = [next(choices) for _ in entry.folds]


def _trade(entries: Sequence[_Entry], market: MarketData) -> list[dict[str, PathResult]]:
    """Trade each entry's paths. A report also says what the chosen policies made on the validation bars."""
    by_entry, design = [entry.paths() for entry in entries], entries[0].design
    paths = [path for own in by_entry for path in own.values()]
    traded = iter(trade_paths(market, paths, design.config.env, with_timing=not design.is_single_split))
    results = [{name: next(traded) for name in own} for own in by_entry]
    for entry, own in ((entry, own) for entry, own in zip(entries, results, strict=True) if entry.is_reported):
        later = [([fit.policy], fold.validation) for fit, fold in zip(entry.chosen, entry.folds, strict=True)][1:]
        validated = [Choice.among([own["validation"].returns]), *choose(market, later, design.config.env)]
        entry.choices = [new._replace(setting=old.setting) for old, new in zip(entry.choices, validated, strict=True)]
    return results


def _orders_of(linear: Linear, design: Design, market: MarketData, first_series: int = 0) -> dict[str, NDArray[Any]]:
    """Give the baseline's orders on the real market's test bars, and with a single split on the others too."""
    (own,), jobs = _lay_out([(design.of(linear), REAL)], False, first_series)
    _choose([own], linear.fit(market, jobs, len(jobs), Monitor(RunStats())), market)
    paths = replace(own, is_reported=True).paths()
    traded = trade_paths(market, [paths[name] for name in design.baseline_splits], design.config.env)
    return {name: result.orders for name, result in zip(design.baseline_splits, traded, strict=True)}


def _details(
    entry: _Entry,
    market: MarketData,
    results: dict[str, PathResult],
    linear: dict[str, NDArray[Any]],
    agents: Sequence[dict[str, Any]],
) -> RealMarket:
    design, chosen = entry.design, entry.chosen
    # Each seed alone and each setting, through all the folds and never abstaining.
    alone = [[_trading(one) for one in fit.alone or [fit.policy] * design.seeds] for fit in chosen]
    seeds = 0 if design.is_single_split else design.seeds
    paths = [entry.test_path([own[seed] for own in alone]) for seed in range(seeds)]
    if len(design.settings) > 1:
        paths += [entry.test_path([_trading(fit.policy) for fit in fits]) for fits in zip(*entry.fits, strict=True)]
    traded = trade_paths(market, paths, design.config.env)
    by_seed, by_setting = traded[:seeds], traded[seeds:]
    context, own_paths = ForecastContext(market, design.config.env), entry.paths()
    forecasts = {name: found for name, path in own_paths.items() if (found := forecasts_of(context, path))}
    return RealMarket(
        choices=[choice._asdict() | fit.policy.facts() for choice, fit in zip(entry.choices, chosen, strict=True)],
        orders={name: result.orders for name, result in results.items()},
        linear_orders=linear,
        seed_sharpes=np.array([one.score for one in by_seed]),
        setting_sharpes=np.array([one.score for one in by_setting]),
        overfitting=overfitting_probability(np.column_stack([one.returns for one in by_setting]))
        if by_setting
        else None,
        history=_history([fit for fits in entry.fits for fit in fits], design),
        agents=agents,
        policy=design.strategy.to_save(chosen[-1].policy, market, entry.last_job).save(),
        forecasts=forecasts["test"].values if forecasts else None,
        information={name: found.information for name, found in forecasts.items()},
        parts=parts_of_blend(market, own_paths["test"], design.config.env),
    )


def _trading(policy: Policy) -> Policy:
    return replace(policy, abstains=False) if policy.abstains else policy


def _history(fits: Sequence[Fit], design: Design) -> Floats:
    """Give, for each epoch, the mean validation score and loss of the agents that trained in it, and their number."""
    scale = (
        1 if design.config.trains_policy else np.sqrt(design.bars.symbol_bars_per_year)
    )  # a reward, or a Sharpe ratio
    curves = np.concatenate([fit.curves for fit in fits])
    training = np.isfinite(curves[..., 0]).sum(axis=0)
    means = np.nanmean(curves[:, training > 0], axis=0) * [scale, 1]
    return np.column_stack([means, training[training > 0]])


class _LoneAgents(Sequence[dict[str, Any]]):
    """The result of `_agents`, which its first reader waits for. Many agents keep a GPU busy, and the host goes on."""

    def __init__(self, entry: _Entry, market: MarketData) -> None:
        self._traded = in_background(lambda: _agents(entry, market))
        if entry.design.config.agent.network is not None:  # a torch module serves one thread
            wait([self._traded])

    def __getitem__(self, index: Any) -> Any:
        return self._traded.result()[index]

    def __len__(self) -> int:
        return len(self._traded.result())


def _agents(entry: _Entry, market: MarketData) -> list[dict[str, Any]]:
    """Describe each agent of a single split alone, as summary.json does."""
    fit = entry.chosen[0]
    alone = [_trading(one) for one in fit.alone or [fit.policy]]
    config, per_year, (_, *windows) = entry.design.config, entry.design.bars.bars_per_year, entry.folds[0]
    paths = [WalkForwardPath.of(policy, window) for policy in alone for window in windows]
    sums = sum_paths(market, paths, config.env, config.train.memory_gb).reshape(len(alone), -1)
    return [
        {
            "epochs": epochs,
            "best_epoch": best,
            "validation_sharpe": performance_from_sums(validated, per_year)["sharpe"] or 0.0,
            "test": performance_from_sums(tested, per_year),
        }
        for (epochs, best), (validated, tested) in zip(fit.best_epochs, sums, strict=False)
    ]
