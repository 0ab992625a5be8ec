"""An agent of the user's that learns from Gymnasium envs."""

import heapq
import inspect
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import AccountState, Decided
from foxrl.agents.strategy import Fit, Job, Monitor
from foxrl.agents.user.calling import callable_or_refuse, users_code
from foxrl.agents.user.learning import LearnedPolicy, LearningStrategy, Load, Save
from foxrl.agents.user.own import bars_of
from foxrl.data.bars import Bars, Floats
from foxrl.data.splits import Rows, Window, parts_of
from foxrl.envs.portfolio_stepper import SHOWN_WEIGHT, checked_weights, members_by_row, portfolio_keywords
from foxrl.envs.trading_stepper import checked_action
from foxrl.errors import FoxrlError, FoxrlWarning
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, LOOKBACK, WARMUP, Record
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import SharedAccount
from foxrl.sim.rewards import RewardOptions
from foxrl.sim.rules import HOLD
from foxrl.sim.series import between
from foxrl.sim.simulator import SEPARATE, SHARED, Orders

Act = Callable[..., Any]
Env = gymnasium.Env[Any, Any]
# A symbol's turn to act: its time, when its day begins, and its place in the window.
Turn = tuple[np.datetime64, int, int]

# An env warns of its bars, as the run has done already.
_quietly = partial(warnings.catch_warnings, action="ignore", category=FoxrlWarning)


class EnvAgent(LearningStrategy):
    """`fit(train_env, validation_env, seed)` gives `act(observation)`. No env holds a bar later than its own.

    `gymnasium.make_vec(train_env.spec, n)` gives the native vector env of the same bars and costs.

    `act` sees the symbols' bars in order of time. If it has parameters named `episode_start` and `symbol`, it is told
    whether this is the first decision of an account, and of which symbol's.

    `save(act, folder)` and `load(folder)` store what `fit` gave. Without them, opening a policy calls `fit` again.
    """

    keys, always_shared, agents_a_core, is_opaque = ("reward",), False, 1, True
    policy_type: type["EnvPolicy"]

    def __init__(self, fit: Callable[[Any, Any, int], Act], *, save: Save | None = None, load: Load | None = None):
        callable_or_refuse(fit, "foxrl.EnvAgent")
        super().__init__(fit, save, load)
        self._fit = fit

    def under(self, trading: TradingOptions, portfolio: PortfolioOptions, reward: RewardOptions) -> Self:
        own = super().under(trading, portfolio, reward)
        own.policy_type = PortfolioEnvPolicy if portfolio.shared else SymbolEnvPolicy
        own.inputs = Inputs.CROSS_SECTION if portfolio.shared else Inputs.V0
        return own

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        """Fit each job, and let it trade before the next: `fit` may keep one model, which then learns the test bars."""
        fits, symbols = [], market.source.symbols
        with monitor.stats.timing("training"):
            for job in jobs:
                policy = self.policy_type(
                    inputs=self.inputs, strategy=self, where=job.where, symbols=symbols, learned=self.learn(market, job)
                )
                if job.is_saved:
                    policy = policy.for_saving(market, job, model=self.pack(policy.model, market, job))
                windows = [job.members[0].validation, job.test]
                if job.is_reported and job.fold == "fold 1":  # no other fold's training bars are reported
                    windows.insert(0, job.members[0].train)
                played = {window: policy.decide(market, window, self.trading).orders for window in windows if window}
                fits.append(Fit(replace(policy, learned=None, played=played)))
                monitor.show(len(fits) / len(jobs))
        return fits

    def learn(self, market: MarketData, job: Job) -> Act:
        setting: dict[str, Any] = {key.removeprefix("reward."): value for key, value in job.setting.items()}
        (*windows, seed), reward = job.members[0], replace(self.reward, **setting)
        with _quietly():
            envs = [self.policy_type.env(market, window, self.trading, reward) for window in windows]
            with users_code(self, job.where):
                act = self._fit(envs[0], envs[1], seed % 2**31)
        if not callable(act):
            raise FoxrlError(f"{self} returned {act!r:.60}. Return a function from observation to action.")
        return act


@dataclass(frozen=True, eq=False, kw_only=True)
class EnvPolicy(LearnedPolicy):
    plain_fields = ("symbols",)

    symbols: Sequence[str]  # in the order of a portfolio's observation
    played: Mapping[Window, Orders] = field(default_factory=dict)  # on the market that it was fitted on

    @staticmethod
    @abstractmethod
    def env(market: MarketData, window: Window, trading: TradingOptions, reward: RewardOptions) -> Env:
        """Make the env that trades a window."""

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        if window in self.played:
            return Decided(self.played[window])
        if account.observation is None and account.weights is None:  # no live step, so the accounts are new
            self._begun.clear()
        with users_code(self.strategy, self.where):
            return self._play(market, window, trading, account)

    @abstractmethod
    def _play(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        """Ask the agent for each bar's order."""

    def _sample(self, market: MarketData, job: Job) -> Bars:
        """Keep to the training bars, since the agent may remember what it is shown."""
        last = max(part.time[-1] for part in parts_of(market.series, job.members[0].train))
        return between(super()._sample(market, job), last=last)

    def verify(self) -> None:
        super().verify()
        self._begun.clear()

    @cached_property
    def _begun(self) -> set[str | None]:
        """Keep the accounts whose episodes have begun, by symbol."""
        return set()

    @cached_property
    def _asked_for(self) -> set[str]:
        try:
            return {"episode_start", "symbol"} & set(inspect.signature(self.model).parameters)
        except ValueError:  # some compiled functions have no signature
            return set()

    def _act(self, observation: NDArray[np.float32], symbol: str | None, count: int) -> Any:
        """Ask for one of `count` actions in a symbol's account, or for `count` weights in the shared one."""
        told = {"episode_start": symbol not in self._begun, "symbol": symbol}
        self._begun.add(symbol)
        action = self.model(observation, **{name: told[name] for name in self._asked_for})
        try:
            return (checked_weights if self.simulator.shared else checked_action)(action, count)
        except FoxrlError as error:
            raise FoxrlError(
                f"The EnvAgent's act returned a {type(action).__name__} that the env refuses. {error} Return the "
                "action alone; with Stable-Baselines3 that is model.predict(observation)[0]."
            ) from None


class SymbolEnvPolicy(EnvPolicy):
    kind, simulator = "symbol_env", SEPARATE

    @staticmethod
    def env(
        market: MarketData, window: Window, trading: TradingOptions, reward: RewardOptions, lead: int = WARMUP
    ) -> Env:
        longer = [Rows(series, max(start - lead, 0), stop) for series, start, stop in window]
        bars = replace(market.source, series=tuple(parts_of(market.series, longer)))
        return gymnasium.make("foxrl/Trading-v0", data=bars, reward=asdict(reward), **asdict(trading)).unwrapped

    def _play(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        if account.observation is not None:
            action = self._act(account.observation, account.symbol, trading.action_count)
            return Decided([np.array([action], np.int32)])
        actions = [np.full(rows.bars, HOLD, np.int32) for rows in window]
        episodes = [self._episode(market, rows, trading, actions[place], place) for place, rows in enumerate(window)]
        # An episode acts only as the merge asks for its next turn, so the agent is shown the bars in order of time.
        for _ in heapq.merge(*episodes):
            pass
        return Decided(actions)

    def _episode(
        self, market: MarketData, rows: Rows, trading: TradingOptions, actions: NDArray[np.int32], place: int
    ) -> Iterator[Turn]:
        """Fill in one symbol's actions. Each is preceded by its turn."""
        (part,), lead = parts_of(market.series, [rows]), min(rows.start, LOOKBACK)
        if lead + rows.bars < WARMUP + 2:
            return
        with _quietly():
            env = self.env(market, [rows], trading, self.strategy.reward, LOOKBACK)
        observation, _ = env.reset(seed=0)
        for _ in range(WARMUP, lead):
            observation = env.step(HOLD)[0]
        for bar in range(max(WARMUP - lead, 0), rows.bars):
            yield part.time[bar], part.day_offset_ns, place
            actions[bar], ruined = self._act(observation, part.symbol, trading.action_count), False
            if bar < rows.bars - 1:
                observation, _, ruined, _, _ = env.step(actions[bar])
            if ruined:
                return


class PortfolioEnvPolicy(EnvPolicy):
    kind, simulator = "portfolio_env", SHARED

    @staticmethod
    def env(market: MarketData, window: Window, trading: TradingOptions, reward: RewardOptions) -> Env:
        bars = bars_of(market, window)
        ends = [part.time[row] for part in parts_of(market.series, window) for row in (0, -1)]
        # Every fold's env has the same symbols, also those that are yet to start.
        options = {"start": min(ends), "symbols": bars.symbols, **portfolio_keywords(trading)}
        return gymnasium.make("foxrl/Portfolio-v0", data=between(bars, last=max(ends)), **options).unwrapped

    def memory_type(self, columns: int) -> np.dtype[Any]:
        """Keep the features of each symbol's latest bar."""
        return np.dtype([("features", np.float32, ObservationSpec(columns, self.inputs).size - ACCOUNT_FEATURES)])

    def _play(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        panel = market.panel(window)
        (first, stop), places = panel.times_of(window), self._places(bars_of(market, window).symbols)
        blank = np.zeros(panel.symbols, self.memory_type(market.spec.columns))
        memory = blank if account.memory is None else account.memory.copy()
        simulated = SharedAccount(market, panel, trading, first, stop, fills=False, by_bar=False)
        table, bars = simulated.buffers["weights"].read(), market.bars.read()[panel.first_row :]
        table[:], members = np.nan, members_by_row(market.series.outlines[panel.first_series :][: panel.symbols])
        for time in range(first, stop):
            simulated.run(2 * time, 2 * time + 1)
            present, rows = panel.schedule.at(time)["symbol"], panel.schedule.at(time)["row"]
            memory["features"][present] = market.features.read()[panel.first_row + rows, : blank["features"].shape[1]]
            if simulated.equity > 0 and bars["is_warm"][rows].any():
                held = simulated.held_weights() if account.weights is None else account.weights
                table[rows] = self._weights(held, present[members[rows]], memory, places)[present]
            simulated.run(2 * time + 1, 2 * time + 2)
        return Decided([table[panel.rows_of(*rows)] for rows in window], memory=memory)

    def _places(self, symbols: Sequence[str]) -> NDArray[np.intp]:
        """Find each symbol in the observation. One that the agent never had is put after all, and gets no order."""
        if len(symbols) == len(self.symbols) == 1:
            return np.zeros(1, np.intp)
        places = {name: place for place, name in enumerate(self.symbols)}
        return np.array([places.get(name, len(places)) for name in symbols])

    def _weights(self, held: Floats, tradable: NDArray[np.intp], memory: Record, places: NDArray[np.intp]) -> Floats:
        """Show the agent what the env would, and give its weights in the order of the bars' symbols."""
        count, features = len(self.symbols), memory["features"]
        rows = np.zeros((count + 1, 2 + features.shape[1]), np.float32)
        rows[places, 0], rows[places, 2:] = held.clip(-SHOWN_WEIGHT, SHOWN_WEIGHT), features
        rows[places[tradable], 1] = 1
        return np.append(self._act(rows[:count].ravel(), None, count), np.nan)[places]
