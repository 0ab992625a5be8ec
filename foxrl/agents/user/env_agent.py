"""An agent of the user's that learns from Gymnasium envs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.agents.run_stats import Progress, RunStats
from foxrl.agents.strategy import Fitted, Job, Task
from foxrl.agents.user.own import OwnStrategy, bars_of, callable_or_refuse, until, users_code
from foxrl.data.bars import Series
from foxrl.data.splits import Rows, Window, parts_of
from foxrl.envs.env import TradingEnv
from foxrl.envs.portfolio_env import PortfolioEnv
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import LOOKBACK, WARMUP
from foxrl.sim.market import Contents, Market
from foxrl.sim.options import RewardOptions, TradingOptions
from foxrl.sim.rules import HOLD
from foxrl.sim.simulator import Actions
from foxrl.sim.weights import SEPARATE_OPTIONS

Act = Callable[[NDArray[np.float32]], Any]


class EnvAgent(OwnStrategy):
    """`fit(train_env, validation_env, seed)` gives `act(observation)`. No env holds a bar later than its own."""

    keys, always_shared, jobs_a_core = ("reward",), False, 1

    def __init__(self, fit: Callable[[Any, Any, int], Act]) -> None:
        callable_or_refuse(fit, "foxrl.EnvAgent")
        super().__init__(fit)
        self._fit = fit

    def market(self, series: Sequence[Series], backend: Backend, contents: Contents) -> Market:
        return Market(series, cpu_backend(), False, contents)

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, stats: RunStats, show: Progress) -> Fitted:
        """Each job trades before the next is fitted: `fit` may keep one model, which then learns the test bars."""
        stats.learner, decided = self.identity, []
        with stats.timing("training"):
            for job in jobs:
                own: dict[str, Any] = {key.removeprefix("reward."): value for key, value in job.setting.items()}
                envs = _Envs(market, self.trading, replace(self.reward, **own), self.shared)
                train, validation = envs.over(job.train, WARMUP), envs.over(job.validation, WARMUP)
                # A study reports only the training bars of its first job.
                windows = [job.train] * (job.train == jobs[0].train) + [job.validation, job.test]
                with users_code(self, f"in {job.fold} of {job.market}"):
                    act = self._fit(train, validation, job.seed % 2**31)
                    if not callable(act):
                        raise FoxrlError(f"{self} returned {act!r:.60}. Return a function from observation to action.")
                    decided.append({window: envs.played(window, act) for window in windows})
                show(len(decided) / len(jobs))
        return _Played(market, decided, self.shared)


class _Played(Fitted):
    def __init__(self, market: Market, decided: Sequence[dict[Window, Actions]], shared: bool) -> None:
        super().__init__(market)
        self._decided, self.shared = decided, shared

    def decide(self, tasks: Sequence[Task]) -> Iterator[Actions]:
        return (self._decided[task.team[0]][task.window] for task in tasks)


@dataclass(frozen=True)
class _Envs:
    market: Market
    trading: TradingOptions
    reward: RewardOptions
    shared: bool

    def over(self, window: Window, lead: int) -> gymnasium.Env[Any, Any]:
        """A symbol's own account has `lead` earlier bars, and a shared one all of them."""
        bars, options = bars_of(self.market, window), asdict(self.trading)
        if not self.shared:
            longer = tuple(Rows(series, max(start - lead, 0), stop) for series, start, stop in window)
            parts = tuple(parts_of(self.market.series, longer))
            return TradingEnv(replace(bars, series=parts), reward=asdict(self.reward), **options)
        ends = [part.time[row] for part in parts_of(self.market.series, window) for row in (0, -1)]
        kept = {name: value for name, value in options.items() if name not in SEPARATE_OPTIONS}
        # Every fold's env has the same symbols, also those that are yet to start.
        return PortfolioEnv(until(bars, max(ends)), start=min(ends), symbols=bars.symbols, **kept)

    def played(self, window: Window, act: Act) -> Actions:
        return self._weights(window, act) if self.shared else [self._actions(rows, act) for rows in window]

    def _actions(self, rows: Rows, act: Act) -> NDArray[np.int32]:
        actions, lead = np.full(rows.bars, HOLD, np.int32), min(rows.start, LOOKBACK)
        if lead + rows.bars < WARMUP + 2:
            return actions
        env = self.over((rows,), LOOKBACK)
        observation, _ = env.reset(seed=0)
        for _ in range(WARMUP, lead):
            observation = env.step(HOLD)[0]
        for bar in range(max(WARMUP - lead, 0), rows.bars - 1):
            action = act(observation)
            observation, _, ruined, _, _ = _step(env, action)
            actions[bar] = np.asarray(action).item()
            if ruined:
                break
        return actions

    def _weights(self, window: Window, act: Act) -> Actions:
        env, panel = self.over(window, 0), self.market.panel(window)
        times = panel.schedule.times[slice(*panel.times_of(window))]
        table, (observation, info), ended = np.full((len(times), panel.symbols), np.nan), env.reset(seed=0), False
        while not ended:
            place, action = np.searchsorted(times, info["time"]), act(observation)
            observation, _, ruined, truncated, info = _step(env, action)
            table[place], ended = action, ruined or truncated
        parts = zip(window, parts_of(self.market.series, window), strict=True)
        return [table[np.searchsorted(times, part.time), rows.series - panel.first_series] for rows, part in parts]


def _step(env: gymnasium.Env[Any, Any], action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    try:
        return env.step(action)
    except FoxrlError as error:
        raise FoxrlError(
            f"The EnvAgent's act returned a {type(action).__name__} that the env refuses. {error} Return the action "
            "alone; with Stable-Baselines3 that is model.predict(observation)[0]."
        ) from None
