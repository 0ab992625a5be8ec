"""A vector env's actions and outputs on the host. The kernel writes each step into new arrays, so none is copied."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foxrl.envs.stepper import Stepper

Step = tuple[Any, Any, Any, Any, dict[str, Any]]


class Arrays:
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper

    def step(self, actions: Any) -> Step:
        stepper = self._stepper
        given = actions.detach().cpu().numpy() if hasattr(actions, "detach") else actions
        stepper.buffers["actions"].write(stepper.checked_actions(given))
        slot, outputs = self.next_outputs()
        stepper.step(slot)
        return outputs

    def next_outputs(self) -> tuple[int, Step]:
        """Give the slot that the next launch is to fill, and what will then hold its results."""
        (outputs,) = self._as_steps([self._stepper.new_arrays()], np.ones(self._stepper.envs, bool))
        return 0, outputs

    def _as_steps(self, slots: Sequence[Sequence[Any]], every_env: Any) -> list[Step]:
        keys = self._stepper.info_keys
        masks = {f"_{key}": every_env for key in keys}
        return [(one[0], one[1], one[2], one[3], dict(zip(keys, one[4:], strict=True), **masks)) for one in slots]
