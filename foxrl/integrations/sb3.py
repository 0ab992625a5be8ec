"""The native vector envs as Stable-Baselines3's `VecEnv`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from foxrl.envs.vector import NativeVectorEnv
from foxrl.errors import FoxrlError

try:
    from stable_baselines3.common.vec_env import VecEnv, VecMonitor
    from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn
except ImportError as error:
    raise ImportError(f"{error}. Run `pip install stable-baselines3` (foxrl's extra sb3).") from error

_NO_SINGLE_ENVS = "The envs are rows of one kernel, and no objects of their own. Give settings to make_vec_env."


def make_vec_env(id: str | EnvSpec, n: int = 1, *, seed: int | None = None, **options: Any) -> VecEnv:
    """Make `n` of one of foxrl's envs, stepped by one kernel launch and wrapped in a `VecMonitor`.

    `id` may also be an env's `spec`. The options are those of `gymnasium.make_vec`.

        PPO("MlpPolicy", make_vec_env("foxrl/Portfolio-v0", 256, data="prices.csv", episode_bars=64)).learn(10**6)
    """
    envs = gymnasium.make_vec(id, n, **options)
    if not isinstance(envs, NativeVectorEnv):
        envs.close()
        raise FoxrlError(f"{envs} is not one of foxrl's native envs. Use Stable-Baselines3's own make_vec_env for it.")
    adapted = NativeVecEnv(envs)
    if seed is not None:
        adapted.seed(seed)
    return VecMonitor(adapted)


def _on_host(values: Any) -> NDArray[Any]:
    return np.asarray(values.cpu() if hasattr(values, "cpu") else values)


def _by_env(info: dict[str, Any], envs: Any = slice(None)) -> list[dict[str, Any]]:
    columns = {key: _on_host(values)[envs] for key, values in info.items() if not key.startswith("_")}
    rows = zip(*(values.tolist() if values.ndim == 1 else values for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


class NativeVecEnv(VecEnv):
    """Stable-Baselines3 resets an env in the step that ends it, and wants the last observation in `info`."""

    def __init__(self, envs: NativeVectorEnv) -> None:
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> NDArray[Any]:
        seed, asked = self._seeds[0], self._options
        self._reset_seeds()
        self._reset_options()
        observations, info = self.envs.reset(seed=seed)
        texts = np.array([*map(repr, asked)])
        for text, options in dict(zip(texts, asked, strict=True)).items():
            if options:
                observations, info = self.envs.reset(options={**options, "reset_mask": texts == text})
        self.reset_infos = _by_env(info)
        return _on_host(observations)

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        *arrays, info = self.envs.step(self._actions)
        observations, rewards, terminated, truncated = map(_on_host, arrays)
        infos, dones = _by_env(info | {"TimeLimit.truncated": truncated}), terminated | truncated
        if len(ended := np.flatnonzero(dones)):
            last, (first, info) = observations[ended], self.envs.reset(options={"reset_mask": dones})
            observations = _on_host(first)
            for env, observation, begun in zip(ended, last, _by_env(info, ended), strict=True):
                infos[env]["terminal_observation"], self.reset_infos[env] = observation, begun
        return observations, rewards, dones, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        single = f"single_{attr_name}"
        value = getattr(self.envs, single if hasattr(self.envs, single) else attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise FoxrlError(f"set_attr is not offered. {_NO_SINGLE_ENVS}")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise FoxrlError(f"env_method is not offered. {_NO_SINGLE_ENVS}")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
