"""What a study asks of a strategy. It is batched, so that thousands of agents can train as one population."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.run_stats import Progress, RunStats
from foxrl.data.bars import Floats, Series
from foxrl.data.splits import Window, bars_by_part
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.batch import BatchBacktest
from foxrl.sim.copying import Integers, copy, scatter
from foxrl.sim.market import Contents, Market, market_bytes
from foxrl.sim.observation import WideMarket
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import HOLD, closing_action
from foxrl.sim.simulator import Actions, are_weights

# Config keys and their values, from `study.grid`.
Setting = dict[str, float]
# The places of some jobs, whose results trade as one.
Ensemble = tuple[int, ...]

HISTORY_TAGS = ("sharpe/validation", "train/loss", "train/agents")
# The rest is for evaluation, the graph and other programs.
_MEMORY_SHARE = 0.8
# For a bar: the signals of a study's usual folds, their slopes and weights, and the returns to forecast.
_FORECAST_BYTES = 200
# BatchBacktest take some 40 bytes a row. A batch of them may have this many rows, or half as many again as its market.
_LEAST_ROWS_AT_ONCE = 2**24


class Job(NamedTuple):
    """One model to fit. It learns from the training bars, and may use the validation bars to choose or to stop."""

    train: Window
    validation: Window
    seed: int
    setting: Setting
    past: Window = ()  # if given, all the bars that a part of it which needs no validation may learn from
    # For messages.
    fold: str = "the only fold"
    market: str = "the real market"
    test: Window = ()  # for a strategy that has to decide before its next fit. Nothing is learned from it

    @property
    def known(self) -> Window:
        return self.past or self.train


class Task(NamedTuple):
    """A team trading a window, from a flat account."""

    team: Ensemble
    window: Window
    trading: TradingOptions  # tasks that are given together have the same
    abstains: bool = False
    in_market: bool = False  # the account may come with a position

    def obeyed(self, wanted: NDArray[Any]) -> NDArray[Any]:
        """Abstaining is applied here and nowhere else: whatever the team wants, close any position and stay flat."""
        if not self.abstains:
            return wanted
        if are_weights(wanted):
            return np.zeros_like(wanted)
        return np.full_like(wanted, closing_action(self.trading) if self.in_market else HOLD)


class WalkForwardPath(NamedTuple):
    """Tasks whose windows follow each other and fill `window`, traded without a break."""

    window: Window
    tasks: Sequence[Task]


class Fitted(ABC):
    """The models of some jobs. Only `decide` has to be written."""

    shared = False  # it gives weights for one account, and not actions for an account a symbol

    def __init__(self, market: Market) -> None:
        self.market = market

    @abstractmethod
    def decide(self, tasks: Sequence[Task]) -> Iterator[Actions]:
        """Each task's actions or weights, in order. That at a bar may depend on no later bar."""

    def actions(self, tasks: Sequence[Task]) -> Iterator[Actions]:
        """What is traded. A team that abstains is not asked."""
        decided = self.decide([task for task in tasks if not task.abstains])
        kind = np.float64 if self.shared else np.int32
        for task in tasks:
            wanted = [np.empty(rows.bars, kind) for rows in task.window] if task.abstains else next(decided)
            yield [task.obeyed(own) for own in wanted]

    def write(self, tasks: Sequence[Task], targets: Sequence[Integers]) -> None:
        """Puts `decide`'s orders into the backend's memory. A target has an address for each part of its window."""
        backend, kind = self.market.backend, np.float64 if self.shared else np.int32
        for task, addresses, orders in zip(tasks, targets, self.decide(tasks), strict=True):
            if [*map(len, orders)] != (counts := bars_by_part(task.window)).tolist():
                raise ValueError("`decide` must give each part an order for each of its bars.")
            scatter(backend.upload(np.concatenate(orders, dtype=kind)), backend, addresses, counts)

    def blotters(self, routes: Sequence[WalkForwardPath]) -> Iterator[tuple[range, BatchBacktest]]:
        """What is traded on the routes, in batches that each come with their places."""
        market = self.market
        at_once = max(_LEAST_ROWS_AT_ONCE, 3 * int(market.starts[-1]) // 2) // max(one.bars for one in market.panels)
        for first in range(0, len(routes), at_once):
            own = routes[first : first + at_once]
            blotters = BatchBacktest(market, [route.window for route in own], self.shared)
            asked = [(blotter, task) for blotter, route in enumerate(own) for task in route.tasks if not task.abstains]
            if asked:
                self.write(
                    [task for _, task in asked], [blotters.addresses(blotter, task.window) for blotter, task in asked]
                )
            if not self.shared:
                self._close_positions(own, blotters)
            yield range(first, first + len(own)), blotters

    def _close_positions(self, routes: Sequence[WalkForwardPath], blotters: BatchBacktest) -> None:
        """A task's actions start from a flat account, so the one before closes its position, at the usual costs."""
        targets, counts, closing = [], [], np.array(closing_action(routes[0].tasks[0].trading), np.int32)
        for blotter, route in enumerate(routes):
            ends = blotters.addresses(blotter, route.window) + closing.itemsize * bars_by_part(route.window)
            # BatchBacktest start with Hold.
            for task in (task for task in route.tasks if task.obeyed(closing) != HOLD):
                starts, bars = blotters.addresses(blotter, task.window), bars_by_part(task.window)
                stops = starts + closing.itemsize * bars
                lasts = stops[~np.isin(stops, ends)] - closing.itemsize
                targets.append(starts if task.abstains else lasts)
                counts.append(bars if task.abstains else np.ones_like(lasts))
        if counts and len(sizes := np.concatenate(counts)):
            source = self.market.backend.upload(np.full(sizes.max(), closing))
            copy(self.market.backend, source.address, np.concatenate(targets), closing.itemsize * sizes)

    def curves(self, tasks: Sequence[Task]) -> Iterator[Floats]:
        """Each task's equity under `decide`, at each of its times."""
        for _, blotters in self.blotters(
            [WalkForwardPath(task.window, [task._replace(abstains=False)]) for task in tasks]
        ):
            yield from (outcome.equity for outcome in blotters.trade(tasks[0].trading))

    def stay_flat(self, teams: Sequence[Ensemble]) -> list[bool]:
        """Whether each has found too little to trade on."""
        return [False] * len(teams)

    def expectation(self, team: Ensemble) -> tuple[float, float]:
        """The yearly Sharpe ratio that it expects, and its trust in its networks. NaN if it has no such figures."""
        return np.nan, np.nan

    def team(self, jobs: NDArray[np.intp]) -> Ensemble:
        """Of jobs that differ in their seeds alone, those that trade."""
        return (int(jobs[0]),)

    def history(self, jobs: NDArray[np.intp]) -> Floats:
        """[epochs, HISTORY_TAGS] over these jobs, with the Sharpe ratio of one bar."""
        return np.zeros((0, len(HISTORY_TAGS)))

    def state(self, team: Ensemble) -> dict[str, NDArray[Any]]:
        """The fields of the team's TrainedAgents, from which a study saves its policy. If empty, it saves none."""
        return {}


class Strategy(ABC):
    """Only `fit` has to be written. config/strategies.py gives each its name and its settings."""

    # The keys, and groups of keys, that it reads among `portfolio`, `agent`, `reward`, `train` and `study.seeds`.
    keys: tuple[str, ...] = ()
    # The layers of the networks in `Fitted.state`, as `agent.hidden` and `agent.network` give them.
    hidden: Sequence[int] = ()
    factory: str | None = None
    to_save_memory = "Take fewer bars."
    # Whether it reads the further inputs, and whether it trades one account for all symbols.
    wide = shared = False
    # In a shard on the CPU: enough to keep the threads busy, and few enough that an interruption loses little.
    jobs_a_core = 4
    caveat = ""  # for the verdict

    def market(self, series: Sequence[Series], backend: Backend, contents: Contents) -> Market:
        """What `fit` is given."""
        return (
            WideMarket(series, backend, contents, self.shared) if self.wide else Market(series, backend, True, contents)
        )

    def market_bytes(self, bars: int, user_features: int) -> int:
        return market_bytes(bars, user_features, self.wide) + self.wide * bars * _FORECAST_BYTES

    @abstractmethod
    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, stats: RunStats, show: Progress) -> Fitted:
        """A job's result may depend on no other job. `at_once` of them fit in memory."""

    def footprint(self, backend: Backend, user_features: int) -> Callable[[int], int]:
        """The bytes that a number of jobs take beside their market."""
        return lambda jobs: 0

    def jobs_at_once(self, backend: Backend, bars: int, features: int, wanted: int, memory_gb: float | None) -> int:
        """The most jobs, up to `wanted`, that fit beside a market that is yet to be allocated."""
        free = min(_MEMORY_SHARE * backend.free_bytes(), np.inf if memory_gb is None else memory_gb * 1e9)
        footprint, for_bars = self.footprint(backend, features), self.market_bytes(bars, features)
        if (least := for_bars + footprint(1)) > free:
            share = f", {for_bars / 1e9:.2f} GB of it for the bars" if for_bars > least / 10 else ""
            raise FoxrlError(
                f"One agent's buffers need {least / 1e9:,.2f} GB of memory{share}, and {free / 1e9:,.2f} GB can be "
                f"used on the {backend.description}. {self.to_save_memory}"
            )
        return bisect_left(range(1, wanted + 1), True, key=lambda jobs: for_bars + footprint(jobs) > free)


def derived_seed(seed: int, *place: int) -> int:
    """An independent seed for each place, such as (agent) or (fold, agent)."""
    return int(np.random.SeedSequence(seed, spawn_key=place).generate_state(1, np.uint64)[0])
