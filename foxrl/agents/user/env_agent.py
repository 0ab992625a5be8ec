"""An agent of the user's that learns from Gymnasium envs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.agents.effort import Effort, Progress
from foxrl.agents.strategy import Fitted, Job, Task
from foxrl.agents.user.own import OwnStrategy, bars_of, callable_or_refuse, users_code
from foxrl.data.bars import Bars, Series
from foxrl.data.splits import Rows, Window, parts_of
from foxrl.envs.env import TradingEnv
from foxrl.envs.ledger import Actions
from foxrl.envs.market import Contents, Market
from foxrl.envs.portfolio_env import PortfolioEnv
from foxrl.envs.rules import HOLD
from foxrl.envs.weights import SEPARATE_OPTIONS
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import LOOKBACK, WARMUP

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

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, effort: Effort, show: Progress) -> Fitted:
        effort.learner, acts = repr(self), []
        with effort.timing("training"):
            for job in jobs:
                train, validation = (self.env(market, window, WARMUP) for window in (job.train, job.validation))
                with users_code(self, f"in {job.fold} of {job.market}"):
                    acts.append(self._fit(train, validation, job.seed % 2**31))
                callable_or_refuse(acts[-1], f"foxrl, from {self},")
                show(len(acts) / len(jobs))
        return _Acting(market, self, jobs, acts)

    def env(self, market: Market, window: Window, lead: int) -> gymnasium.Env[Any, Any]:
        """Over a window. A symbol's own account has `lead` earlier bars, and a shared one all of them."""
        bars, options = bars_of(market, window), asdict(self.trading)
        if not self.shared:
            longer = tuple(Rows(series, max(start - lead, 0), stop) for series, start, stop in window)
            return TradingEnv(
                replace(bars, series=tuple(parts_of(market.series, longer))), reward=asdict(self.reward), **options
            )
        parts = parts_of(market.series, window)
        first, last = min(part.time[0] for part in parts), max(part.time[-1] for part in parts)
        # Every fold's env must have the same symbols, also those that are yet to start.
        so_far = tuple(one[: np.searchsorted(one.time, last, side="right")] for one in bars.series)
        kept = {name: value for name, value in options.items() if name not in SEPARATE_OPTIONS}
        return PortfolioEnv(
            Bars(tuple(filter(len, so_far)), bars.feature_names, bars.zoned), start=first, symbols=bars.symbols, **kept
        )


class _Acting(Fitted):
    def __init__(self, market: Market, agent: EnvAgent, jobs: Sequence[Job], acts: Sequence[Act]) -> None:
        super().__init__(market)
        self._agent, self._jobs, self._acts, self.shared = agent, jobs, acts, agent.shared

    def decide(self, tasks: Sequence[Task]) -> Iterator[Actions]:
        for task in tasks:
            job, act = self._jobs[task.team[0]], self._acts[task.team[0]]
            with users_code(self._agent, f"in {job.fold} of {job.market}"):
                found = (
                    self._weights(task.window, act)
                    if self.shared
                    else [self._actions(rows, act) for rows in task.window]
                )
            yield found

    def _actions(self, rows: Rows, act: Act) -> NDArray[np.int32]:
        actions, lead = np.full(rows.bars, HOLD, np.int32), min(rows.start, LOOKBACK)
        if lead + rows.bars >= WARMUP + 2:
            env = self._agent.env(self.market, (rows,), LOOKBACK)
            observation, _ = env.reset(seed=0)
            for bar in range(WARMUP - lead, rows.bars - 1):
                action = act(observation) if bar >= 0 else HOLD
                observation, _, ruined, _, _ = env.step(action)
                actions[max(bar, 0)] = np.asarray(action).item()
                if ruined:
                    break
        return actions

    def _weights(self, window: Window, act: Act) -> Actions:
        env, panel = self._agent.env(self.market, window, 0), self.market.panel(window)
        first, stop = panel.times_of(window)
        table, (observation, info), over = np.full((stop - first, panel.symbols), np.nan), env.reset(seed=0), False
        while not over:
            place, action = np.searchsorted(panel.schedule.times, info["time"]) - first, act(observation)
            observation, _, ruined, ended, info = env.step(action)
            table[place], over = action, ruined or ended
        places = [
            np.searchsorted(panel.schedule.times, part.time) - first for part in parts_of(self.market.series, window)
        ]
        return [table[own, rows.series - panel.first_series] for own, rows in zip(places, window, strict=True)]
