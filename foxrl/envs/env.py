"""`foxrl/Trading-v0` and `-v1` as single Gymnasium envs."""

import sys
from functools import cache, cached_property
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.envs.stepper import Stepper
from foxrl.errors import FoxrlError
from foxrl.sim.backtest import checked_actions
from foxrl.sim.observation import Inputs

Observation = NDArray[np.float32]
# Wrappers' modules with a single-dispatch function of their own name: the first from Gymnasium 1.2 on.
_CONVERTERS = {f"gymnasium.wrappers.{name}": name for name in ("array_conversion", "numpy_to_torch")}


class TradingEnv(gymnasium.Env[Observation, np.int64]):
    """One account that trades price bars, by the rules in docs/trading-rules.md.

    Action: `((direction * len(sizes) + size) * len(orders) + order) * len(stops) + stop`, where the direction is
    Hold 0, Long 1, Short 2 or Flat 3. It is decided at the close of the bar observed, and executed in the next bar.

    Observation: 8 features of the account, 24 of the market, then the bars' own feature columns as they are. The
    space has the bounds of the first 32, and none for those columns.

    Reward: the sum of six components, in units of trailing volatility. `reward` is "shaped", "pnl", "reference" or a
    dict of `reward.*` keys.

    An episode starts after a symbol's first 32 bars and runs to its last. With `episode_bars` it starts at a random
    bar and lasts that many steps. Its end is a truncation; only ruin and `max_drawdown` terminate.

    Info: `equity`, `position` (the signed size), `symbol`, `bar` (the index of the bar observed), `time` and
    `reward_components`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    inputs = Inputs.V0

    def __init__(
        self,
        data: Any = None,
        *,
        reward: str | dict[str, Any] = "shaped",
        episode_bars: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise FoxrlError(f'render_mode={render_mode!r} is not offered. Use "rgb_array" or None.')
        self.render_mode = render_mode
        self._stepper = Stepper(1, data, "cpu", reward, episode_bars, options, self.inputs)
        self.observation_space, self.action_space = self._stepper.observation_space, self._stepper.action_space
        self._index = self._first_bar = 0
        self._actions: list[int] = []

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        """View the stepper's own memory."""
        return {name: buffer.read() for name, buffer in self._stepper.buffers.items()}

    def __getstate__(self) -> dict[str, Any]:
        # A copy must look at its own stepper's memory.
        return {name: value for name, value in vars(self).items() if name != "_arrays"}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._stepper.reset(self.np_random)
        row, market = int(self._arrays["episodes"]["bar"][0]), self._stepper.market
        self._index = int(np.searchsorted(market.starts, row, side="right")) - 1
        self._first_bar, self._actions = row - int(market.starts[self._index]), []
        return self._arrays["observations_out"][0].copy(), self._info()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        arrays = self._arrays
        if arrays["terminated_out"][0] or arrays["truncated_out"][0]:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call reset() before step().")
        arrays["actions"][0] = chosen = checked_action(action, self._stepper.options.action_count)
        self._stepper.step()
        self._actions.append(chosen)
        return (
            arrays["observations_out"][0].copy(),
            float(arrays["rewards_out"][0]),
            bool(arrays["terminated_out"][0]),
            bool(arrays["truncated_out"][0]),
            self._info(),
        )

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from foxrl.envs.render import draw_episode

        return draw_episode(self._stepper.market, self._index, self._first_bar, self._actions, self._stepper.options)

    def _info(self) -> dict[str, Any]:
        keep_labels_unconverted()
        series, bar = self._stepper.bars.series[self._index], self._first_bar + len(self._actions)
        return {
            "equity": float(self._arrays["equity_out"][0]),
            "position": float(self._arrays["position_out"][0]),
            "symbol": series.symbol,
            "bar": bar,
            "time": series.time[bar],
            "reward_components": self._arrays["components_out"][0].copy(),
        }


class TradingEnvV1(TradingEnv):
    """`TradingEnv`, whose observation goes on with the further inputs (docs/observations.md)."""

    inputs = Inputs.CROSS_SECTION


def checked_action(action: Any, count: int) -> int:
    if (chosen := checked_actions(action, count)).size != 1:
        raise FoxrlError(f"The env takes one action a step, not {chosen.size}. For many, use gymnasium.make_vec.")
    return int(chosen.item())


def keep_labels_unconverted() -> None:
    """Let `info` pass through wrappers such as NumpyToTorch, which fail on a datetime64 and garble a str.

    It acts only where a wrapper has loaded its converter: importing one takes torch or a package that may be missing.
    """
    for module, name in _CONVERTERS.items():
        if module in sys.modules:
            _register(getattr(sys.modules[module], name, None))


@cache
def _register(converter: Any) -> None:
    for kind in (np.datetime64, str) if hasattr(converter, "register") else ():
        converter.register(kind, lambda value, *_, **__: value)
