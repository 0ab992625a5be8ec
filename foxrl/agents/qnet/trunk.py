"""A user's own torch module in place of the hidden layers (`agent.network=module:function`)."""

import copy

import numpy as np
import torch
from numpy.typing import NDArray

from foxrl.errors import FoxrlError
from foxrl.importing import imported

_CONTRACT = (
    "Name a function or class, as module:name, that takes the number of observations and returns a torch.nn.Module "
    "from [rows, observations] to [rows, any width]."
)


class Trunk:
    def __init__(self, factory: str, observations: int) -> None:
        self.observations = observations
        try:
            self._factory = imported(factory)
            module = self._build(0)
            self._shapes = {name: parameter.shape for name, parameter in module.named_parameters()}
            self._modules = {torch.device("cpu"): module}
            self.parameters = sum(shape.numel() for shape in self._shapes.values())
            _, rows, self.width = self(torch.zeros(1, self.parameters), torch.zeros(1, 3, observations)).shape
            if rows != 3:
                raise ValueError(f"it turned 3 rows into {rows}")
        except Exception as error:  # the user's code may raise anything
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise FoxrlError(f"agent.network={factory} cannot be used ({cause}). {_CONTRACT}") from None

    def _build(self, seed: int) -> torch.nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            # Evaluation mode: dropout and batch statistics would make a row's value depend on more than the row.
            return self._factory(self.observations).eval()

    def initial_weights(self, seed: int) -> NDArray[np.float32]:
        parts = [parameter.detach().flatten() for parameter in self._build(seed).parameters()]
        return torch.cat([torch.zeros(0), *parts]).numpy()

    def __call__(self, weights: torch.Tensor, observations: torch.Tensor) -> torch.Tensor:
        """Map [agents, parameters] and [agents, rows, observations] to [agents, rows, width]."""
        if weights.device not in self._modules:
            self._modules[weights.device] = copy.deepcopy(self._modules[torch.device("cpu")]).to(weights.device)
        module, sizes = self._modules[weights.device], [shape.numel() for shape in self._shapes.values()]
        results = []
        for own, rows in zip(weights[:, : self.parameters], observations[..., : self.observations], strict=True):
            parts = zip(self._shapes.items(), own.split(sizes) if sizes else (), strict=True)
            named = {name: part.view(shape) for (name, shape), part in parts}
            results.append(torch.func.functional_call(module, named, (rows,)))
        return torch.stack(results)
