"""`foxrl/Portfolio-v0`: one account for many symbols, as a Gymnasium env."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Floats
from foxrl.envs.bounds import market_ranges
from foxrl.envs.env import keep_labels_unconverted
from foxrl.envs.stepper import check_keyword, env_bars
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP
from foxrl.limits import Number, whole
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.panel import Schedule
from foxrl.sim.portfolio import SharedAccount, check_same_closes
from foxrl.sim.weights import SEPARATE_OPTIONS, portfolio_options

Vector = NDArray[np.float32]
# The weight that is shown goes up to this many times the largest that may be ordered.
_SHOWN_WEIGHT = 4


def _checked_symbols(bars: Bars, given: Sequence[str] | None) -> tuple[str, ...]:
    symbols = bars.symbols if given is None else tuple(given)
    if missing := set(bars.symbols) - set(symbols):
        raise FoxrlError(f"symbols= leaves out {min(missing)}. Add it, or read the bars without it.")
    if len(set(symbols)) < len(symbols):
        raise FoxrlError(f"symbols= names {max(symbols, key=symbols.count)} twice. Name each symbol once.")
    return symbols


def _first_time(schedule: Schedule, start: Any) -> int:
    """Find the place of the first time, from `start` on, at which some symbol has warmed up."""
    warm = min((places[WARMUP] for places in schedule.places if len(places) > WARMUP), default=len(schedule))
    if start is None:
        return int(warm)
    stamp = pd.to_datetime(start, errors="coerce") if isinstance(start, str | date | np.datetime64) else None
    if not isinstance(stamp, pd.Timestamp):
        raise FoxrlError(f'start={start!r} is not a time. Give one such as "2020-01-31".')
    return int(max(warm, np.searchsorted(schedule.times, stamp.to_datetime64())))


class PortfolioEnv(gymnasium.Env[Vector, Vector]):
    """One account that trades several symbols to target weights, by the rules in docs/portfolios.md.

    Action: for each symbol, the share of the equity wanted at this close. The space runs from `-max_weight` to
    `max_weight`, but a weight is traded as given. NaN gives no order, nor does a symbol that has no bar at this time.

    Observation: for each symbol in turn, the weight held, 1 if it has a bar at this time, and the market's part of
    `foxrl/Trading-v1`'s observation at its latest bar.

    Reward: the account's return after costs, in units of the symbols' mean volatility of one bar.

    An episode starts at `start`, or after the first symbol's first 32 bars, and runs to the last time. With
    `episode_bars` it starts at a random later time and lasts that many steps. Only ruin and
    `max_drawdown` terminate it.

    Info: `equity`, `weights` (those held) and `time`. `symbols` fixes the order, and may name some that have no bars.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        data: Any = None,
        *,
        max_weight: float = 1.0,
        episode_bars: int | None = None,
        start: Any = None,
        symbols: Sequence[str] | None = None,
        render_mode: None = None,
        **options: Any,
    ) -> None:
        check_keyword("max_weight", max_weight, Number(above=0, at_most=100))
        check_keyword("episode_bars", 1 if episode_bars is None else episode_bars, whole(1))
        if render_mode is not None:
            raise FoxrlError("The portfolio's env does not render. Leave render_mode out.")
        trading = portfolio_options(**options)
        bars = env_bars(data, trading)
        check_same_closes(bars.series, trading)
        self.symbols = _checked_symbols(bars, symbols)
        self._market = MarketData(bars, Inputs.CROSS_SECTION)
        (panel,) = self._market.panels
        self._schedule = panel.schedule
        self._places = np.array([self.symbols.index(name) for name in bars.symbols])
        self._first, self._episode_bars = _first_time(panel.schedule, start), episode_bars
        if self._first >= len(panel.schedule) - 1:
            raise FoxrlError(
                f"{bars.source} has too few bars for the env: the features take {WARMUP} to warm up. Give it at least "
                f"{WARMUP + 2} of one symbol, and two after any start."
            )
        self._account = SharedAccount(self._market, panel, trading, 0, len(panel.schedule), fills=False)
        self._time = self._last = 0

        self._max_weight, shown = max_weight, _SHOWN_WEIGHT * max_weight
        low, high = np.array([(-shown, shown), (0, 1), *market_ranges(self._market.spec)], np.float32).T
        self.observation_space = gymnasium.spaces.Box(np.tile(low, len(self.symbols)), np.tile(high, len(self.symbols)))
        self.action_space = gymnasium.spaces.Box(-max_weight * trading.allow_short, max_weight, (len(self.symbols),))
        self._latest = np.zeros((len(self.symbols), len(low) - 2), np.float32)
        kept = {name: value for name, value in asdict(trading).items() if name not in SEPARATE_OPTIONS}
        self._recipe = {"data": bars, "max_weight": max_weight, "episode_bars": episode_bars, "start": start, **kept}

    def __getstate__(self) -> dict[str, Any]:
        """Give a copy the buffers' contents, to put into its own: the kernel's arguments are raw addresses."""
        plain = {name: value for name, value in vars(self).items() if name not in ("_market", "_account", "_schedule")}
        return plain | {"contents": {name: buffer.read() for name, buffer in self._account.buffers.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        PortfolioEnv.__init__(self, symbols=state["symbols"], **state["_recipe"])
        for name, values in state.pop("contents").items():
            self._account.buffers[name].write(values)
        vars(self).update(state)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        most = len(self._schedule) - 1 - self._first
        length = min(self._episode_bars or most, most)
        self._time = self._first + int(self.np_random.integers(most - length + 1))
        self._last = self._time + length
        self._latest[:] = 0
        self._account.reset()
        self._account.run(2 * self._time, 2 * self._time + 1)
        return self._observe()

    def step(self, action: Any) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        entries, before = self._schedule.at(self._time), self._account.equity
        if self._time >= self._last or self._account.is_closed_out:
            raise gymnasium.error.ResetNeeded("Call reset() before step(), and again once an episode has ended.")
        weights = checked_weights(action, len(self.symbols))
        self._account.buffers["weights"].read()[entries["row"]] = weights[self._places[entries["symbol"]]]
        sigma = self._market.bars.read()["sigma"][entries["row"]].mean()
        self._account.run(2 * self._time + 1, 2 * self._time + 3)
        self._time += 1
        observation, info = self._observe()
        closed = self._account.is_closed_out
        reward = float((info["equity"] / before - 1) / sigma)
        return observation, reward, closed, self._time == self._last and not closed, info

    def _observe(self) -> tuple[Vector, dict[str, Any]]:
        keep_labels_unconverted()
        entries, weights = self._schedule.at(self._time), np.zeros(len(self.symbols))
        weights[self._places] = self._account.held_weights()
        present = self._places[entries["symbol"]]
        self._latest[present] = self._market.features.read()[entries["row"], : self._latest.shape[1]]
        info = {"equity": self._account.equity, "weights": weights, "time": self._schedule.times[self._time]}
        return portfolio_observation(weights, present, self._latest, self._max_weight), info


def portfolio_observation(weights: Floats, present: NDArray[np.intp], latest: Vector, max_weight: float = 1) -> Vector:
    """Lay out the weights held, which symbols have a bar, and the features of each one's latest bar."""
    shown, has_bar = _SHOWN_WEIGHT * max_weight, np.isin(np.arange(len(weights)), present)
    return np.column_stack([np.clip(weights, -shown, shown), has_bar, latest]).astype(np.float32).ravel()


def checked_weights(action: Any, symbols: int) -> Floats:
    try:
        weights = np.asarray(action, np.float64)
    except (TypeError, ValueError):
        weights = np.full(0, np.nan)
    if weights.shape != (symbols,) or np.isinf(weights).any():
        raise FoxrlError(f"The action is {action!r:.80}. Give a finite weight, or NaN, for each of {symbols} symbols.")
    return weights
