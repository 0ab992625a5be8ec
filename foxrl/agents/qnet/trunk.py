"""A user's own torch module in place of the hidden layers (`agent.network=module:function`)."""

import copy
import inspect
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from foxrl.errors import FoxrlError
from foxrl.importing import imported
from foxrl.sim.observation import ObservationSpec

_CONTRACT = (
    "Name a function or class, as module:name, that takes the number of observations and returns a torch.nn.Module "
    "from [rows, observations] to [rows, any width]. If it also takes `sequence`, which is (bars, channels), the "
    "module gets agent.window as a second argument, [rows, bars, channels]."
)


class Trunk:
    def __init__(self, factory: str, spec: ObservationSpec) -> None:
        self._spec = spec
        try:
            self._factory = imported(factory)
            self._takes_sequence = _takes_sequence(self._factory, spec.inputs.window)
            module = self._build(0)
            self._shapes = {name: parameter.shape for name, parameter in module.named_parameters()}
            self._modules = {torch.device("cpu"): module}
            self.parameters = sum(shape.numel() for shape in self._shapes.values())
            _, rows, self.width = self(torch.zeros(1, self.parameters), torch.zeros(1, 3, spec.network_size)).shape
            if rows != 3:
                raise ValueError(f"it turned 3 rows into {rows}")
        except Exception as error:  # the user's code may raise anything
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise FoxrlError(f"agent.network={factory} cannot be used ({cause}). {_CONTRACT}") from None

    def _build(self, seed: int) -> torch.nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            flat, *window = self._arguments(torch.zeros(0, self._spec.network_size))
            module = self._factory(flat.shape[1], **({"sequence": self._spec.window_shape} if window else {}))
            # Evaluation mode: dropout and batch statistics would make a row's value depend on more than the row.
            return module.eval()

    def _arguments(self, observations: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Give the rows without their padding. A sequence is taken out of them, and has its oldest bar first."""
        rows, window = observations[:, : self._spec.network_size], self._spec.window_places
        if not self._takes_sequence:
            return (rows,)
        sequence = rows[:, window.start : window.stop].unflatten(1, self._spec.window_shape).flip(1)
        return torch.cat([rows[:, : window.start], rows[:, window.stop :]], dim=1), sequence

    def initial_weights(self, seed: int) -> NDArray[np.float32]:
        parts = [parameter.detach().flatten() for parameter in self._build(seed).parameters()]
        return torch.cat([torch.zeros(0), *parts]).numpy()

    def __call__(self, weights: torch.Tensor, observations: torch.Tensor) -> torch.Tensor:
        """Map [agents, parameters] and [agents, rows, observations] to [agents, rows, width]."""
        if weights.device not in self._modules:
            self._modules[weights.device] = copy.deepcopy(self._modules[torch.device("cpu")]).to(weights.device)
        module, sizes = self._modules[weights.device], [shape.numel() for shape in self._shapes.values()]
        results = []
        for own, rows in zip(weights[:, : self.parameters], observations, strict=True):
            parts = zip(self._shapes.items(), own.split(sizes) if sizes else (), strict=True)
            named = {name: part.view(shape) for (name, shape), part in parts}
            # cuDNN's recurrent layers have no gradient in evaluation mode, and move their weights.
            with torch.backends.cudnn.flags(enabled=False):
                results.append(torch.func.functional_call(module, named, self._arguments(rows)))
        return torch.stack(results)


def _takes_sequence(factory: Callable[..., torch.nn.Module], window: int) -> bool:
    asked = inspect.signature(factory).parameters.get("sequence")
    if asked and asked.default is asked.empty and not window:
        raise ValueError("it takes a sequence, and there is none: set agent.window")
    return bool(asked and window)
