"""The accounts of `foxrl/Trading-v0` and `-v1`, each of one symbol."""

from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.data.splits import whole_window
from foxrl.envs.bounds import observation_space
from foxrl.envs.starts import Span
from foxrl.envs.stepper import Layout, Stepper
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import COMPONENTS, CONSTANTS, DTYPES, WARMUP, record
from foxrl.sim.backtest import checked_actions
from foxrl.sim.observation import Inputs
from foxrl.sim.options import trading_options
from foxrl.sim.rewards import reward_options
from foxrl.sim.rules import simulation

_ACCOUNTS: Layout = {"accounts": (DTYPES["Account"],), "orders": (DTYPES["Orders"],)}
_INFO: Layout = {"position": (np.float64,), "reward_components": (np.float32, len(COMPONENTS))}
_A_BLOCK = CONSTANTS["TRADING_ENVS_A_BLOCK"]


def checked_action(action: Any, count: int) -> int:
    if (chosen := checked_actions(action, count)).size != 1:
        raise FoxrlError(f"The env takes one action a step, not {chosen.size}. For many, use gymnasium.make_vec.")
    return int(chosen.item())


class TradingStepper(Stepper):
    reset_options = ("start", "symbol")

    def __init__(
        self,
        envs: int,
        data: Any,
        device: str,
        episode_bars: int | None,
        reward: str | dict[str, Any],
        options: dict[str, Any],
        inputs: Inputs,
    ) -> None:
        trading, rewards = trading_options(**options), reward_options(reward)
        super().__init__(envs, data, device, episode_bars, trading, inputs)
        self.observation_space = observation_space(trading, self.market.spec)
        self.action_space = gymnasium.spaces.Discrete(trading.action_count)
        self.valid = f"whole numbers from 0 to {trading.action_count - 1}"
        episodes = self._allocate(self._symbols_spans(), _ACCOUNTS, _INFO)
        arguments = record(
            "TradingStep",
            **simulation(self.market, trading),
            reward=rewards.on(self.bars).record(),
            episodes=episodes,
            action_count=trading.action_count,
            **{name: self.buffers[name] for name in _ACCOUNTS},
        )
        module = self.backend.module("envs/trading.cu", rewards.custom_term(self.bars.feature_names))
        self._prepare(module, arguments, -(-envs // _A_BLOCK), _A_BLOCK)
        self._recipe = (envs, self.bars, self.backend.kind, episode_bars, asdict(rewards), asdict(trading), inputs)

    def locate(self, row: int) -> tuple[int, int]:
        """Give the series of a row of the market, and which of its bars that is."""
        index = int(self.market.starts.searchsorted(row, side="right")) - 1
        return index, row - int(self.market.starts[index])

    def _symbols_spans(self) -> list[Span]:
        spans, series = [], self.bars.series
        for first, last in self.market.spans(whole_window(series)).tolist():
            index, bar = self.locate(first)
            spans.append(Span(first, last, series[index].time, first - bar, series[index].symbol))
        if not spans:
            raise FoxrlError(
                f"{self.bars.source} has too few bars for the env ({max(map(len, series))}): its features take "
                f"{WARMUP} to warm up. Give it at least {WARMUP + 2}, or use foxrl.backtest, which skips none."
            )
        return spans

    def checked_action(self, action: Any) -> int:
        return checked_action(action, self.trading.action_count)

    def checked_actions(self, actions: Any) -> NDArray[np.int32]:
        chosen = checked_actions(actions, self.trading.action_count)
        if chosen.shape != (self.envs,):
            raise FoxrlError(f"The actions have the shape {chosen.shape}. Give one for each of {self.envs} envs.")
        return chosen
