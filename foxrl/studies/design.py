"""What one study consists of, and how its markets are dealt into shards."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foxrl.agents.strategy import Setting, derived_seed
from foxrl.config.grid import grid_settings
from foxrl.config.schema import Config
from foxrl.config.strategies import ignores, make_strategy
from foxrl.data.bars import Bars, Series, timeline
from foxrl.envs.market import checked_splits, market_bytes
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.results.ranking import REAL
from foxrl.results.verdict import LEAST_TEST_TIMES
from foxrl.studies.folds import Walk, default_gap, walk_forward
from foxrl.studies.nulls import NULLS, NullMarkets
from foxrl.wording import counted

DEFAULTS = {"cuda": {"folds": 5, "seeds": 4, "nulls": 99}, "cpu": {"folds": 3, "seeds": 2, "nulls": 19}}

_AGENT_SEEDS, _NULL_SEEDS = 0, 1
_MOST_SHARD_BARS = 2**25
# Enough to keep the threads busy while agents stop one by one, and few enough that an interruption loses little.
_AGENTS_A_CORE = 4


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
        return NULLS[self.config.study.null](self.bars.series)

    def series(self, market: int) -> tuple[Series, ...]:
        if market == REAL:
            return self.bars.series
        return self.null_markets.draw(derived_seed(self.config.seed, _NULL_SEEDS, market))


def make_design(config: Config, bars: Bars, device: str) -> Design:
    given, notes = config.study, []
    if given.null not in NULLS:
        raise FoxrlError(f"study.null={given.null} is not known. Use one of {', '.join(NULLS)}.")
    used = [name for name in DEFAULTS[device] if not ignores(config, f"study.{name}")]
    unset = {name: DEFAULTS[device][name] for name in used if getattr(given, name) is None}
    if device == "cpu" and unset:
        shrunk = ", ".join(f"study.{name}={value} (GPU: {DEFAULTS['cuda'][name]})" for name, value in unset.items())
        notes.append(f"On the CPU the defaults shrink to {shrunk}.")
    folds, seeds, nulls = (unset.get(name, getattr(given, name)) for name in ("folds", "seeds", "nulls"))
    gap = default_gap(len(timeline(bars.series))) if given.gap is None else given.gap
    walk = _longest_walk(config, bars, folds, gap)
    if (fitted := len(walk.folds)) < folds:
        if given.folds is not None and walk.test_times >= LEAST_TEST_TIMES:
            raise FoxrlError(f"{bars.source} has too few bars for study.folds={folds}. Set it to {fitted} or fewer.")
        notes.append(f"The bars are enough for {counted(fitted, 'fold')} only, not {folds}.")
    settled = replace(
        config,
        study=replace(given, folds=fitted, seeds=seeds, nulls=nulls, gap=gap),
        train=replace(config.train, diagnostics=False),
    )
    return Design(settled, bars, walk, grid_settings(config), seeds if "seeds" in used else 1, nulls, tuple(notes))


def _longest_walk(config: Config, bars: Bars, most_folds: int, gap: int) -> Walk:
    def attempt(count: int) -> Walk | None:
        return walk_forward(bars.series, config.data.split, count, gap, config.study.window == "rolling")

    walk = attempt(most_folds) or attempt(max(bisect_left(range(1, most_folds), True, key=lambda n: not attempt(n)), 1))
    if walk is None:
        checked_splits(bars, config.data.split)
        raise FoxrlError(
            f"{bars.source} has too few bars for one fold with study.gap={gap} between its windows. Give more bars "
            "(thousands, to learn anything), or lower study.gap."
        )
    return walk


def markets_at_once(design: Design, backend: Backend) -> int:
    """How many markets a shard on this device should hold. It is at least one, whose agents may then train in waves."""
    bars, features = len(design.bars), len(design.bars.feature_names)
    strategy, memory_gb = make_strategy(design.config), design.config.train.memory_gb
    strategy.jobs_at_once(backend, bars, features, 1, memory_gb)  # refuses a market that does not fit alone

    def overflows(markets: int) -> bool:
        agents = markets * design.agents_a_market + len(design.settings) * design.seeds
        try:
            return strategy.jobs_at_once(backend, markets * bars, features, agents, memory_gb) < agents
        except FoxrlError:  # the bars alone do not fit
            return True

    # The host holds the null markets' prices and a copy of the table, and may be shared with other workers.
    most = min(_MOST_SHARD_BARS // bars, cpu_backend().free_bytes() // (4 * market_bytes(bars, features)))
    if backend.kind == "cpu":
        most = min(most, -(-_AGENTS_A_CORE * cores() // design.agents_a_market))
    return max(bisect_left(range(1, most + 1), True, key=overflows), 1)


def deal(markets: Sequence[int], at_once: int, workers: int) -> list[list[int]]:
    """Shards of nearly equal size, and as many for one worker as for another."""
    count = min(workers * -(-len(markets) // (at_once * workers)), len(markets))
    return [shard.tolist() for shard in np.array_split(np.array(markets), count)] if count else []
