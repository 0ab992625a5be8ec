"""The native Gymnasium vector envs."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from foxrl.envs.arrays import Arrays, Step
from foxrl.envs.portfolio_stepper import PortfolioStepper
from foxrl.envs.starts import checked_options
from foxrl.envs.stepper import Stepper
from foxrl.envs.trading_stepper import TradingStepper
from foxrl.errors import FoxrlError
from foxrl.sim.observation import Inputs

if TYPE_CHECKING:
    from foxrl.envs.tensors import Tensors


class NativeVectorEnv(VectorEnv[Any, Any, Any]):
    """Many envs stepped by one kernel launch.

    On the CPU it returns NumPy arrays. With `device="cuda"` it returns torch tensors on the GPU, and takes either.
    An env whose episode has ended resets on the next step, which ignores its action and gives no reward. `reset` takes
    the single env's options, and `reset_mask`. Info holds the single env's numbers, each with Gymnasium's mask `_key`,
    which is all true.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(self, stepper: Stepper, render_mode: None) -> None:
        if render_mode is not None:
            raise FoxrlError("A vector env does not render. Leave render_mode out, or use gymnasium.make.")
        self._stepper, self.num_envs, self.device = stepper, stepper.envs, stepper.backend.kind
        self.single_observation_space, self.single_action_space = stepper.observation_space, stepper.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def _exchange(self) -> "Arrays | Tensors":
        if self.device == "cpu":
            return Arrays(self._stepper)
        from foxrl.envs.tensors import Tensors

        return Tensors(self._stepper)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_exchange"}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        asked = checked_options(options, (*self._stepper.reset_options, "reset_mask"))
        super().reset(seed=seed)
        slot, (observations, *_, info) = self._exchange.next_outputs()
        self._stepper.reset(self.np_random, asked, slot)
        return observations, info

    def step(self, actions: Any) -> Step:
        return self._exchange.step(actions)

    def close_extras(self, **_: Any) -> None:
        self._stepper.backend.synchronize()
        self._stepper.check_earlier_actions()


class TradingVectorEnv(NativeVectorEnv):
    inputs = Inputs.V0

    def __init__(
        self,
        num_envs: int,
        data: Any = None,
        *,
        device: str = "cpu",
        reward: str | dict[str, Any] = "shaped",
        episode_bars: int | None = None,
        render_mode: None = None,
        **options: Any,
    ) -> None:
        stepper = TradingStepper(num_envs, data, device, episode_bars, reward, options, self.inputs)
        super().__init__(stepper, render_mode)


class TradingVectorEnvV1(TradingVectorEnv):
    inputs = Inputs.CROSS_SECTION


class PortfolioVectorEnv(NativeVectorEnv):
    def __init__(
        self,
        num_envs: int,
        data: Any = None,
        *,
        device: str = "cpu",
        max_weight: float = 1.0,
        episode_bars: int | None = None,
        start: Any = None,
        symbols: Sequence[str] | None = None,
        render_mode: None = None,
        **options: Any,
    ) -> None:
        stepper = PortfolioStepper(num_envs, data, device, episode_bars, max_weight, start, symbols, options)
        super().__init__(stepper, render_mode)
        self.symbols = stepper.symbols
