"""`foxrl/Trading-v0` and `-v1` as native Gymnasium vector envs."""

from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from foxrl.envs.stepper import Stepper
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Buffer
from foxrl.sim.backtest import checked_actions
from foxrl.sim.observation import Inputs


class TradingVectorEnv(VectorEnv[Any, Any, Any]):
    """Many `TradingEnv`s stepped by one kernel launch.

    On the CPU it returns NumPy arrays. With `device="cuda"` it returns torch tensors on the GPU, and takes either.
    An env whose episode has ended resets on the next step, which ignores its action and gives no reward.
    Info holds `equity`, `position` and `reward_components`, each with Gymnasium's mask `_key`, which is all true.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012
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
        if render_mode is not None:
            raise FoxrlError('The vector env does not render. Use gymnasium.make(..., render_mode="rgb_array").')
        self._stepper = Stepper(num_envs, data, device, reward, episode_bars, options, self.inputs)
        self.num_envs, self.device = num_envs, self._stepper.backend.kind
        self.single_observation_space = self._stepper.observation_space
        self.single_action_space = self._stepper.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options and "reset_mask" in options:
            raise FoxrlError(
                "reset_mask is not offered: reset() starts every env anew, and one that ends resets itself."
            )
        super().reset(seed=seed)
        self._stepper.reset(self.np_random)
        return self._output("observations"), self._info()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._take(actions, self._stepper.buffers["actions"])
        self._stepper.step()
        observations, rewards, terminated, truncated = map(
            self._output, ("observations", "rewards", "terminated", "truncated")
        )
        return observations, rewards, terminated, truncated, self._info()

    def _take(self, actions: Any, buffer: Buffer) -> None:
        count = self._stepper.options.action_count
        if getattr(actions, "is_cuda", False):
            usable = self.device == "cuda" and actions.shape == buffer.shape and not actions.is_floating_point()
            if usable and bool(((actions >= 0) & (actions < count)).all()):
                buffer.tensor().copy_(actions)
                return
            actions = actions.cpu()
        chosen = checked_actions(actions, count)
        if chosen.shape != buffer.shape:
            raise FoxrlError(f"The actions have the shape {chosen.shape}. Give one for each of {self.num_envs} envs.")
        buffer.write(chosen)

    def _output(self, name: str) -> Any:
        buffer = self._stepper.buffers[f"{name}_out"]
        return buffer.tensor().clone() if self.device == "cuda" else buffer.read().copy()

    def _info(self) -> dict[str, Any]:
        info = {
            "equity": self._output("equity"),
            "position": self._output("position"),
            "reward_components": self._output("components"),
        }
        every_env = self._output("terminated") | True  # an array or a tensor, as the values are
        return info | {f"_{key}": every_env for key in info}


class TradingVectorEnvV1(TradingVectorEnv):
    inputs = Inputs.CROSS_SECTION
