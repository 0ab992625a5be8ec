"""A vector env's actions and outputs on the GPU, where a step is one launch, and the host neither copies nor waits."""

from typing import Any

import numpy as np
import torch

from foxrl.envs.arrays import Arrays, Step
from foxrl.envs.stepper import Stepper, bytes_of
from foxrl.gpu_kernels.records import names_of

_ACTION_TYPES = {getattr(torch, name): code for code, name in enumerate(names_of("ActionType"))}
# Allocating a tensor takes as long as a launch, so many steps' outputs are cut from one.
_MOST_SLOTS, _MOST_BYTES = 64, 2**25


class Tensors(Arrays):
    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper)
        own = stepper.buffers["actions"].tensor()
        self._device, self._shape = own.device, own.shape
        self._slots = int(np.clip(_MOST_BYTES // (stepper.envs * bytes_of(stepper.outputs)), 1, _MOST_SLOTS))
        self._unused: list[Step] = []
        self._is_capturing = torch.cuda.is_current_stream_capturing if own.is_cuda else bool

    def step(self, actions: Any) -> Step:
        if not isinstance(actions, torch.Tensor) or actions.device != self._device or actions.shape != self._shape:
            return super().step(actions)
        if actions.dtype not in _ACTION_TYPES:
            if actions.dtype == torch.bool or actions.is_complex():
                return super().step(actions)
            actions = actions.double()
        actions = actions.contiguous()
        slot, outputs = self.next_outputs()
        self._stepper.step(slot, actions.data_ptr(), _ACTION_TYPES[actions.dtype])
        return outputs

    def next_outputs(self) -> tuple[int, Step]:
        # A CUDA graph writes to the same place at each replay, which must be memory of its own.
        if self._is_capturing():
            self._allocate(1)
        elif not self._unused:
            self._allocate(self._slots)
        outputs = self._unused.pop()
        return len(self._unused), outputs

    def _allocate(self, slots: int) -> None:
        stepper, envs = self._stepper, self._stepper.envs
        # Tensors that were made for inference could not be trained on in a later step.
        with torch.inference_mode(False):
            wholes = [
                torch.empty((slots * envs, *shape), dtype=getattr(torch, np.dtype(kind).name), device=self._device)
                for kind, *shape in stepper.outputs.values()
            ]
            # Unlike views, these parts do not tell autograd of a change to one of the others.
            parts = [*zip(*(whole.unsafe_split(envs) for whole in wholes), strict=True)]
            self._unused = self._as_steps(parts, torch.ones(envs, dtype=torch.bool, device=self._device))
        stepper.write_to(whole.data_ptr() for whole in wholes)
