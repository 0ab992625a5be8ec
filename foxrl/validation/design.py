"""What one study consists of, and how its markets are dealt into shards."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foxrl.agents.strategy import Setting, Strategy, derived_seed
from foxrl.agents.user.features import Features
from foxrl.agents.user.own import OwnStrategy
from foxrl.config.grid import grid_settings
from foxrl.config.schema import Config
from foxrl.config.strategies import STRATEGIES, ignores
from foxrl.data.bars import Bars, Series, timeline
from foxrl.data.cutoffs import split_shares
from foxrl.data.splits import Window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.results.ranking import REAL
from foxrl.results.verdict import LEAST_TEST_TIMES
from foxrl.sim.market import checked_splits, market_bytes
from foxrl.validation.folds import Walk, default_gap, rotations, walk_forward
from foxrl.validation.nulls import NULLS, NullMarkets
from foxrl.validation.shards import ShardResult
from foxrl.validation.stopping import needed_nulls
from foxrl.wording import counted

DEFAULTS = {"cuda": {"folds": 5, "seeds": 4, "nulls": 99}, "cpu": {"folds": 3, "seeds": 2, "nulls": 19}}

_AGENT_SEEDS, _NULL_SEEDS = 0, 1
_MOST_SHARD_BARS = 2**25
_SHORT_BARS, _MOST_GROWTH = 50_000, 4


@dataclass(frozen=True, eq=False)
class Design:
    """All that a worker needs. Every `study.*` default in the config has been settled."""

    config: Config
    bars: Bars
    walk: Walk
    settings: list[Setting]
    seeds: int
    nulls: int
    notes: tuple[str, ...]
    own: OwnStrategy | None = None  # the strategy, if it is the user's
    features: Features | None = None  # `bars` have its columns

    def needed_nulls(self, shards: Sequence[ShardResult]) -> int:
        """Given those that have finished."""
        if not shards or not self.config.study.stop_early:
            return self.nulls
        return needed_nulls(np.concatenate([shard.scores for shard in shards]), self.nulls)

    def strategy(self) -> Strategy:
        return self.own or STRATEGIES[self.config.strategy](self.config)

    @property
    def gated(self) -> bool:
        """Then nothing may learn from the validation bars."""
        return self.config.train.min_validation_t is not None

    @cached_property
    def windows(self) -> list[list[tuple[Window, Window]]]:
        """By fold and seed, the latest window last: the bars that train and those that validate."""
        folds = zip((*self.walk.folds, self.walk.latest), self.walk.pasts, strict=True)
        if self.seeds == 1 or self.gated or len(self.settings) > 1 or not self.strategy().wide:
            return [[(fold.train, fold.validation)] * self.seeds for fold, _ in folds]
        return [rotations(self.bars.series, fold, past, self.seeds) for fold, past in folds]

    @property
    def agents_a_market(self) -> int:
        return len(self.walk.folds) * len(self.settings) * self.seeds

    @cached_property
    def agent_seeds(self) -> list[list[int]]:
        """By fold, the latest window last. Every market and setting uses the same, so that only the bars differ."""
        folds = range(len(self.walk.folds) + 1)
        return [[derived_seed(self.config.seed, _AGENT_SEEDS, f, seed) for seed in range(self.seeds)] for f in folds]

    @cached_property
    def null_markets(self) -> NullMarkets:
        return NULLS[self.config.study.null]((self.features.source if self.features else self.bars).series)

    def series(self, market: int) -> Sequence[Series]:
        if market == REAL:
            return self.bars.series
        drawn = self.null_markets.draw(derived_seed(self.config.seed, _NULL_SEEDS, market))
        return self.features.added_to(tuple(drawn), market_name(market)) if self.features else drawn


def market_name(market: int) -> str:
    return "the real market" if market == REAL else f"null market {market}"


def make_design(
    config: Config, bars: Bars, device: str, own: OwnStrategy | None = None, features: Features | None = None
) -> Design:
    given, notes = config.study, []
    if given.null not in NULLS:
        raise FoxrlError(f"study.null={given.null} is not known. Use one of {', '.join(NULLS)}.")
    used = [name for name in DEFAULTS[device] if not ignores(config, f"study.{name}", own)]
    unset = {name: DEFAULTS[device][name] for name in used if getattr(given, name) is None}
    if device == "cpu" and unset:
        shrunk = ", ".join(f"study.{name}={value} (GPU: {DEFAULTS['cuda'][name]})" for name, value in unset.items())
        notes.append(f"On the CPU the defaults shrink to {shrunk}.")
    folds, seeds, nulls = (unset.get(name, getattr(given, name)) for name in ("folds", "seeds", "nulls"))
    # No return that a fold learns from reaches past its window, so only the agent without a forecast keeps a gap.
    usual_gap = 0 if config.strategy != "dqn" or config.agent.forecast else default_gap(len(timeline(bars.series)))
    gap = usual_gap if given.gap is None else given.gap
    walk = _longest_walk(config, bars, folds, gap)
    if (fitted := len(walk.folds)) < folds:
        if given.folds is not None and walk.test_times >= LEAST_TEST_TIMES:
            raise FoxrlError(f"{bars.source} has too few bars for study.folds={folds}. Set it to {fitted} or fewer.")
        notes.append(f"The bars are enough for {counted(fitted, 'fold')} only, not {folds}.")
    stop_early = given.nulls is None if given.stop_early is None else given.stop_early
    settled = replace(
        config,
        study=replace(given, folds=fitted, seeds=seeds, nulls=nulls, gap=gap, stop_early=stop_early),
        train=replace(config.train, diagnostics=False),
    )
    return Design(
        settled, bars, walk, grid_settings(config), seeds if "seeds" in used else 1, nulls, tuple(notes), own, features
    )


def _longest_walk(config: Config, bars: Bars, most_folds: int, gap: int) -> Walk:
    def attempt(count: int) -> Walk | None:
        shares = split_shares(bars, config.data, config.data.split, count, gap)
        return walk_forward(bars.series, shares, count, gap, config.study.window == "rolling")

    walk = attempt(most_folds) or attempt(max(bisect_left(range(1, most_folds), True, key=lambda n: not attempt(n)), 1))
    if walk is None:
        checked_splits(bars, split_shares(bars, config.data, config.data.split))
        raise FoxrlError(
            f"{bars.source} has too few bars for one fold with study.gap={gap} between its windows. Give more bars "
            "(thousands, to learn anything), or lower study.gap."
        )
    return walk


def markets_at_once(design: Design, backend: Backend) -> int:
    """How many markets a shard on this device should hold. It is at least one, whose agents may then train in waves."""
    bars, features = len(design.bars), len(design.bars.feature_names)
    strategy, memory_gb = design.strategy(), design.config.train.memory_gb
    strategy.jobs_at_once(backend, bars, features, 1, memory_gb)  # refuses a market that does not fit alone

    def overflows(markets: int) -> bool:
        agents = markets * design.agents_a_market + len(design.settings) * design.seeds
        try:
            return strategy.jobs_at_once(backend, markets * bars, features, agents, memory_gb) < agents
        except FoxrlError:  # the bars alone do not fit
            return True

    # The host holds the null markets' prices and a copy of the table, and may be shared with other workers.
    most = min(_MOST_SHARD_BARS // bars, cpu_backend().free_bytes() // (4 * market_bytes(bars, features)))
    if design.own:  # it runs on the host, and all that it needs may be there
        most = min(most, cpu_backend().free_bytes() // (2 * strategy.market_bytes(bars, features)))
    if backend.kind == "cpu" or design.own:
        # Cores stand idle while a shard's last agents train. Short series lose little to an interruption, so their
        # shards are larger, unless the study may stop after any of them.
        may_grow = not (design.own or design.config.study.stop_early)
        jobs = strategy.jobs_a_core * cores() * (min(max(_SHORT_BARS // bars, 1), _MOST_GROWTH) if may_grow else 1)
        most = min(most, -(-jobs // design.agents_a_market))
    return max(bisect_left(range(1, most + 1), True, key=overflows), 1)


def deal(markets: Sequence[int], at_once: int, workers: int) -> list[list[int]]:
    """Shards of nearly equal size, and as many for one worker as for another."""
    count = min(workers * -(-len(markets) // (at_once * workers)), len(markets))
    return [shard.tolist() for shard in np.array_split(np.array(markets), count)] if count else []
