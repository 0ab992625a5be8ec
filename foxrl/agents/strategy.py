"""What validation asks of a strategy. It is batched, so that thousands of agents can train as one population."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from foxrl.agents.policy import Content, Policy
from foxrl.agents.run_stats import Progress, RunStats
from foxrl.data.bars import Bars, Floats, Note
from foxrl.data.splits import Window
from foxrl.errors import OutOfMemoryError
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.market import MarketData, market_bytes
from foxrl.sim.observation import Inputs, ObservationSpec

# Config keys and their values, from `study.grid`; or a rule's arguments, from its own.
Setting = dict[str, Any]
MOST_SETTINGS = 1024
# An epoch's metrics by their TensorBoard tags: numbers, and histograms' counts.
Metrics = dict[str, Any]

# The rest is for evaluation, the graph and other programs.
_MEMORY_SHARE = 0.8
# For a bar: the signals of a study's usual folds, their residuals and weights, and the returns to forecast.
_FORECAST_BYTES = 200


class Member(NamedTuple):
    """One model of an ensemble. It learns from the training bars, and may choose or stop by the validation bars."""

    train: Window
    validation: Window
    seed: int


class Job(NamedTuple):
    """One policy to fit."""

    members: Sequence[Member]
    past: Window  # all the bars that a part of it which needs no validation may learn from
    setting: Setting
    test: Window = ()  # for a strategy that has to decide before its next fit. Nothing is learned from it
    # For messages.
    fold: str = "fold 1"
    market: str = "the real market"
    is_reported: bool = False  # each member's own policy is wanted too
    is_saved: bool = False

    @property
    def where(self) -> str:
        return f"in {self.fold} of {self.market}"


class Fit(NamedTuple):
    """A job's result. All but the policy is for the report, and is by member."""

    policy: Policy
    alone: Sequence[Policy] = ()  # if the job has several members, and is reported
    curves: Floats = np.zeros((1, 0, 2))  # by epoch: the validation score and the loss; NaN once it has stopped
    best_epochs: Sequence[tuple[int, int]] = ()  # how many epochs it made, and which was kept


class Training(Protocol):
    """A fit that goes by epochs, in waves of as many agents as there is memory for."""

    def advance(self, cut_short: bool = False) -> bool:
        """Say whether there is another epoch, moving on to the next wave once this one is over or cut short."""

    def run_epoch(self, on_chunk: Progress | None = None) -> Metrics: ...

    def wave(self) -> tuple[range, int]:
        """Give the agents of this wave, and the number of all."""

    def state(self) -> Content: ...

    def state_bytes(self) -> int: ...


@dataclass
class Monitor:
    """Follows a fit. This one keeps time and shows progress; that of `foxrl train` also logs and checkpoints epochs."""

    stats: RunStats
    show: Progress = lambda share: None
    checkpoint: Mapping[str, Any] | None = None  # a Training's state, to go on from

    logs_epochs = cuts_short = False

    def follow(self, training: Training) -> None:
        while training.advance(self.cuts_short):
            self.run_epoch(training)

    def run_epoch(self, training: Training) -> None:
        training.run_epoch()


class Strategy(ABC):
    """Only `fit` has to be written. config/strategies.py gives each its name and its settings."""

    inputs = Inputs.SIGMA  # of the market that `fit` is given
    # The keys, and groups of keys, that it reads among `portfolio`, `agent`, `reward`, `train` and `study.seeds`.
    keys: tuple[str, ...] = ()
    on_host = False  # it runs on the CPU, whatever the device
    # In a shard on the CPU: enough to keep the threads busy, and few enough that an interruption loses little.
    agents_a_core = 4
    to_save_memory = "Take fewer bars."
    caveat = ""  # for the verdict
    # Its own grid. It learns nothing else from a fold's training bars, so those help to choose too.
    settings: Sequence[Setting] = ({},)
    has_levels = False  # its orders have stops, targets or limits; known once it has examined the bars

    @abstractmethod
    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        """Fit a policy for each job, which may depend on no other job. `at_once` members fit in memory."""

    def examine(self, bars: Bars) -> list[Note]:
        """Look at the real bars before any fit, to refuse them or to give notes on them."""
        return []

    def to_save(self, policy: Policy, market: MarketData, job: Job) -> Policy:
        """Give the policy that was chosen whatever it still lacks to be saved."""
        return policy

    def describe(self, backend: Backend, columns: int) -> str:
        """Name its learner. All of a study's shards must have the same."""
        return type(self).__name__

    def market_bytes(self, bars: int, columns: int) -> int:
        forecasts = bars * _FORECAST_BYTES if self.inputs >= Inputs.V1 else 0
        return market_bytes(bars, ObservationSpec(0 if self.inputs.skips_columns else columns, self.inputs)) + forecasts

    def footprint(self, backend: Backend, columns: int) -> Callable[[int], int]:
        """Give the bytes that a number of members take beside their market."""
        return lambda members: 0

    def members_at_once(self, backend: Backend, bars: int, columns: int, wanted: int, memory_gb: float | None) -> int:
        """Count the members, up to `wanted`, that fit beside a market that is yet to be allocated."""
        free = min(_MEMORY_SHARE * backend.free_bytes(), np.inf if memory_gb is None else memory_gb * 1e9)
        footprint, for_bars = self.footprint(backend, columns), self.market_bytes(bars, columns)
        if (least := for_bars + footprint(1)) > free:
            share = f", {for_bars / 1e9:.3g} GB of it for the bars" if for_bars > least / 10 else ""
            raise OutOfMemoryError(
                f"One agent's buffers need {least / 1e9:,.3g} GB of memory{share}, and {free / 1e9:,.3g} GB can be "
                f"used on the {backend.description}. {self.to_save_memory}"
            )
        return bisect_left(range(1, wanted + 1), True, key=lambda members: for_bars + footprint(members) > free)


def derived_seed(seed: int, *place: int) -> int:
    """Derive an independent seed for each place, such as (agent) or (fold, agent)."""
    return int(np.random.SeedSequence(seed, spawn_key=place).generate_state(1, np.uint64)[0])
