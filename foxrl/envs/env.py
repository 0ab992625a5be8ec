"""`foxrl/Trading-v0` and `-v1` as single Gymnasium envs."""

from typing import Any

from foxrl.envs.single import Observation, SingleEnv
from foxrl.envs.trading_stepper import TradingStepper
from foxrl.errors import FoxrlError
from foxrl.sim.observation import Inputs


class TradingEnv(SingleEnv[TradingStepper]):
    """One account that trades price bars, by the rules in docs/trading-rules.md.

    Action: `((direction * len(sizes) + size) * len(orders) + order) * len(stops) + stop`, where the direction is
    Hold 0, Long 1, Short 2 or Flat 3. It is decided at the close of the bar observed, and executed in the next bar.

    Observation: 8 features of the account, 24 of the market, then the bars' own feature columns as they are. The
    space has the bounds of the first 32, and none for those columns.

    Reward: the sum of six components, in units of trailing volatility. `reward` is "shaped", "pnl", "reference" or a
    dict of `reward.*` keys.

    An episode starts after a symbol's first 32 bars and runs to its last. With `episode_bars` it starts at a random
    bar and lasts that many steps. Its end is a truncation; only ruin and `max_drawdown` terminate.
    `reset` takes the options `start` (a time) and `symbol`.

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
        super().__init__(TradingStepper(1, data, "cpu", episode_bars, reward, options, self.inputs))
        self.render_mode = render_mode
        self._actions: list[int] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        result = super().reset(seed=seed, options=options)
        self._actions = []
        return result

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        result = super().step(action)
        self._actions.append(int(self._arrays["actions"][0]))
        return result

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from foxrl.envs.render import draw_episode

        stepper = self._stepper
        index, bar = stepper.locate(int(self._arrays["at"][0]))
        return draw_episode(stepper.market, index, bar - len(self._actions), self._actions, stepper.trading)

    def _labels(self, at: int) -> dict[str, Any]:
        index, bar = self._stepper.locate(at)
        series = self._stepper.bars.series[index]
        return {"symbol": series.symbol, "bar": bar, "time": series.time[bar]}


class TradingEnvV1(TradingEnv):
    """`TradingEnv`, whose observation goes on with the further inputs (docs/observations.md)."""

    inputs = Inputs.CROSS_SECTION
