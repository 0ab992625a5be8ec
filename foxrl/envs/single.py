"""What the single Gymnasium envs share: each is a stepper of one account, on the CPU."""

import sys
from abc import abstractmethod
from functools import cache, cached_property
from typing import Any, Generic, TypeVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.envs.starts import checked_options
from foxrl.envs.stepper import Stepper

Observation = NDArray[np.float32]
Kind = TypeVar("Kind", bound=Stepper)
# Wrappers' modules with a single-dispatch function of their own name: the first from Gymnasium 1.2 on.
_CONVERTERS = {f"gymnasium.wrappers.{name}": name for name in ("array_conversion", "numpy_to_torch")}


class SingleEnv(gymnasium.Env[Observation, Any], Generic[Kind]):
    def __init__(self, stepper: Kind) -> None:
        self._stepper = stepper
        self.observation_space, self.action_space = stepper.observation_space, stepper.action_space

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        """View the stepper's own memory, and give it arrays for its outputs."""
        stepper = self._stepper
        outputs = dict(zip(stepper.outputs, stepper.new_arrays(), strict=True))
        actions, states = (stepper.buffers[name].read() for name in ("actions", "states"))
        return outputs | {"actions": actions, "at": states["at"], "over": states["over"]}

    def __getstate__(self) -> dict[str, Any]:
        # A copy must look at its own stepper's memory.
        return {name: value for name, value in vars(self).items() if name != "_arrays"}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        asked, arrays = checked_options(options, self._stepper.reset_options), self._arrays
        super().reset(seed=seed)
        self._stepper.reset(self.np_random, asked)
        return arrays["observations"][0].copy(), self._info()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        arrays = self._arrays
        if arrays["over"][0]:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call reset() before step().")
        arrays["actions"][0] = self._stepper.checked_action(action)
        self._stepper.step()
        return (
            arrays["observations"][0].copy(),
            float(arrays["rewards"][0]),
            bool(arrays["terminated"][0]),
            bool(arrays["truncated"][0]),
            self._info(),
        )

    def _info(self) -> dict[str, Any]:
        keep_labels_unconverted()
        values = {key: self._arrays[key][0] for key in self._stepper.info_keys}
        numbers = {key: value.copy() if value.ndim else float(value) for key, value in values.items()}
        return numbers | self._labels(int(self._arrays["at"][0]))

    @abstractmethod
    def _labels(self, at: int) -> dict[str, Any]:
        """Say in `info` where a place of the episode's span is."""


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
