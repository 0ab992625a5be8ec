"""The native Gymnasium vector envs."""

from collections.abc import Sequence
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from foxrl.envs.portfolio_stepper import PortfolioStepper
from foxrl.envs.starts import checked_options
from foxrl.envs.stepper import Stepper
from foxrl.envs.trading_stepper import TradingStepper
from foxrl.errors import FoxrlError
from foxrl.sim.observation import Inputs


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

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        asked = checked_options(options, (*self._stepper.reset_options, "reset_mask"))
        super().reset(seed=seed)
        self._stepper.reset(self.np_random, asked)
        return self._output("observations"), self._info()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._take(actions)
        self._stepper.step()
        observations, rewards, terminated, truncated = map(
            self._output, ("observations", "rewards", "terminated", "truncated")
        )
        return observations, rewards, terminated, truncated, self._info()

    def _take(self, actions: Any) -> None:
        buffer = self._stepper.buffers["actions"]
        if hasattr(actions, "detach"):
            actions = actions.detach()
            on_gpu = actions.is_cuda and self.device == "cuda"
            if on_gpu and actions.shape == buffer.shape and self._stepper.allows(actions):
                buffer.tensor().copy_(actions)
                return
            actions = actions.cpu().numpy()
        buffer.write(self._stepper.checked_actions(actions))

    def _output(self, name: str) -> Any:
        buffer = self._stepper.buffers[f"{name}_out"]
        return buffer.tensor().clone() if self.device == "cuda" else buffer.read().copy()

    def _info(self) -> dict[str, Any]:
        info = {key: self._output(key) for key in self._stepper.info_keys}
        every_env = self._output("terminated") | True  # an array or a tensor, as the values are
        return info | {f"_{key}": every_env for key in info}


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
