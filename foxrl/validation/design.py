"""What one cross-validation consists of: the single split of `train`, or a study's folds, settings and nulls."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from foxrl.agents.strategy import Member, Setting, Strategy, derived_seed
from foxrl.agents.user.features import Features
from foxrl.config.grid import grid_settings
from foxrl.config.schema import Config
from foxrl.config.strategies import ignores
from foxrl.data.bars import Bars, Series, timeline
from foxrl.data.cutoffs import split_shares
from foxrl.data.splits import Fold, parts_of
from foxrl.errors import FoxrlError
from foxrl.results.ranking import REAL
from foxrl.validation.folds import Walk, checked_splits, rotations, walk_forward
from foxrl.validation.nulls import NULLS, NullMarkets
from foxrl.wording import counted

DEFAULTS = {"cuda": {"folds": 5, "seeds": 4, "nulls": 99}, "cpu": {"folds": 3, "seeds": 2, "nulls": 19}}

_AGENT_SEEDS, _NULL_SEEDS = 0, 1
# Data with fewer test times gets as many folds as fit. With more, it is the number of folds that is mistaken.
_AMPLE_TIMES = 500


class Dataset(NamedTuple):
    bars: Bars  # as a strategy sees them
    source: Bars  # before `features` added its columns
    features: Features | None = None


@dataclass(frozen=True, eq=False)
class Design:
    """All that a worker needs. Every `study.*` default in the config has been settled."""

    config: Config
    data: Dataset
    strategy: Strategy
    walk: Walk
    members: Sequence[Sequence[Member]]  # for each fitted fold. Every market and setting has the same seeds
    settings: Sequence[Setting] = field(default_factory=lambda: [{}])
    nulls: int = 0
    notes: tuple[str, ...] = ()

    @property
    def bars(self) -> Bars:
        return self.data.bars

    @property
    def seeds(self) -> int:
        return len(self.members[0])

    @property
    def agents_a_market(self) -> int:
        return len(self.walk.folds) * len(self.settings) * self.seeds

    @property
    def is_single_split(self) -> bool:
        """Say whether the policy that is saved is the one that was tested."""
        return self.walk.latest is None

    @property
    def baseline_splits(self) -> Sequence[str]:
        """Name the splits that are shown beside the linear strategy. A study's others are of its first fold alone."""
        return Fold._fields if self.is_single_split else ["test"]

    def of(self, strategy: Strategy) -> "Design":
        """Give the same folds to a strategy that has no seeds and no settings."""
        return replace(self, strategy=strategy, members=[own[:1] for own in self.members], settings=[{}])

    @cached_property
    def null_markets(self) -> NullMarkets:
        return NULLS[self.config.study.null](self.data.source.series)

    def series(self, market: int) -> Sequence[Series]:
        if market == REAL:
            return self.bars.series
        drawn = self.null_markets.draw(derived_seed(self.config.seed, _NULL_SEEDS, market))
        if self.data.features is None:
            return drawn
        null = replace(self.data.source, series=tuple(drawn))
        return self.data.features.on_null(null, self.bars.series, f"on {market_name(market)}")


def market_name(market: int) -> str:
    return "the real market" if market == REAL else f"null market {market}"


def single_split(config: Config, data: Dataset, strategy: Strategy) -> Design:
    """Design `foxrl train`: one fold and no nulls. Nothing learns from its validation bars."""
    fold = checked_splits(data.bars, split_shares(data.bars, config.data, config.data.split))
    walk = Walk((fold,), None, fold.test, (0, len(timeline(parts_of(data.bars.series, fold.test)))), (fold.train,))
    agents = range(1 if ignores(strategy, "train.agents") else config.train.agents)
    members = [Member(fold.train, fold.validation, derived_seed(config.seed, agent)) for agent in agents]
    return Design(config, data, strategy, walk, [members], strategy.settings)


def study_design(config: Config, data: Dataset, strategy: Strategy, device: str) -> Design:
    """Design `foxrl study`: walk-forward folds, and then a fit on the latest bars for the policy that is saved."""
    given, bars, notes = config.study, data.bars, []
    if given.null not in NULLS:
        raise FoxrlError(f"study.null={given.null} is not known. Use one of {', '.join(NULLS)}.")
    used = [name for name in DEFAULTS[device] if not ignores(strategy, f"study.{name}")]
    unset = {name: DEFAULTS[device][name] for name in used if getattr(given, name) is None}
    if device == "cpu" and unset:
        shrunk = ", ".join(f"study.{name}={value} (GPU: {DEFAULTS['cuda'][name]})" for name, value in unset.items())
        notes.append(f"On the CPU the defaults shrink to {shrunk}.")
    folds, seeds, nulls = (unset.get(name, getattr(given, name)) for name in ("folds", "seeds", "nulls"))
    gap = given.gap or 0  # no return that a fold learns from reaches past its window
    walk = _longest_walk(config, bars, folds, gap)
    if (fitted := len(walk.folds)) < folds:
        if given.folds is not None and walk.test_times >= _AMPLE_TIMES:
            raise FoxrlError(f"{bars.source} has too few bars for study.folds={folds}. Set it to {fitted} or fewer.")
        notes.append(f"The bars are enough for {counted(fitted, 'fold')} only, not {folds}.")
    stop_early = given.nulls is None if given.stop_early is None else given.stop_early
    settled = replace(given, folds=fitted, seeds=seeds, nulls=nulls, gap=gap, stop_early=stop_early)
    settings = (
        strategy.settings if any(strategy.settings) else grid_settings(config, lambda key: not ignores(strategy, key))
    )
    members = _members(config.seed, bars, walk, seeds if "seeds" in used else 1, may_rotate=len(settings) == 1)
    return Design(replace(config, study=settled), data, strategy, walk, members, settings, nulls, tuple(notes))


def _members(seed: int, bars: Bars, walk: Walk, seeds: int, may_rotate: bool) -> list[list[Member]]:
    """Give each fold's seeds their bars. A grid chooses on the validation bars, so then none may train on those."""
    found = []
    for index, (fold, past) in enumerate(zip(walk.fitted, walk.pasts, strict=True)):
        windows = rotations(bars.series, fold, past, seeds) if may_rotate and seeds > 1 else [fold[:2]] * seeds
        found.append(
            [Member(*own, derived_seed(seed, _AGENT_SEEDS, index, place)) for place, own in enumerate(windows)]
        )
    return found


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
