"""The network's shape and its parameters as one flat float32 vector.

Each layer is a matrix stored [in, out] and then its bias. Hidden layers end in LayerNorm (with no parameters) and
ReLU. With `agent.network`, the user's torch module replaces the hidden layers and its parameters lead the vector.
While it learns quantiles, their layer stands before the last one, and has the same inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, FLOATS, Record, record
from foxrl.sim.observation import ObservationSpec
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import head_actions

if TYPE_CHECKING:
    import torch

    from foxrl.agents.qnet.trunk import Trunk

# The first layer starts small beside its bias, and the last one at nearly nothing: the network begins almost linear
# and with no opinion, so that a weak edge is not buried under a random function of the inputs.
_INPUT_SCALE, _INPUT_BIAS_SCALE, _OUTPUT_SCALE = 0.05, 0.2, 0.01
_TRADER_INPUT_SCALE = 0.1
# The units of a pair of inputs: each sign of the one with each of the other, gentle and steep.
_PAIR_WEIGHTS = np.concatenate([size * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) for size in (0.5, 1.75) * 2])
# The units of an input that is paired with itself bend at these values, and rise away from zero.
_BENDS, _BEND_WEIGHT = np.linspace(-1.8, 1.8, len(_PAIR_WEIGHTS)).reshape(-1, 2).T.ravel(), 2.5

# Inputs that may matter together, as places among the market's features.
Pairs = tuple[tuple[int, int], ...]
Layer = tuple[slice, slice, tuple[int, int]]


@dataclass(frozen=True)
class Network:
    widths: tuple[int, ...]  # of the layers that the vector holds as matrices, inputs first
    observations: int  # padded
    heads: int
    choices: tuple[int, int, int]  # how many sizes, order types and stops
    trunk: "Trunk | None" = None
    input_scale: float = _INPUT_SCALE  # of the first layer's initial weights
    quantiles: int = 0
    quantiles_train_hidden: bool = True  # or else their layer only reads the hidden ones

    @property
    def for_decisions(self) -> "Network":
        """Give the shape of its policy, whose last layer has taken in what the quantiles decide."""
        return replace(self, quantiles=0)

    @property
    def outputs(self) -> int:
        return self.widths[-1]

    @property
    def parameters(self) -> int:
        return self.layers()[-1][1].stop

    def layers(self) -> list[Layer]:
        """Give the places of each layer's matrix and bias, and the matrix's shape."""
        found, start = [], self.trunk.parameters if self.trunk else 0
        shapes = list(pairwise(self.widths))
        if self.quantiles:
            shapes.insert(-1, (self.widths[-2], (1 + self.heads) * self.quantiles))
        for depth, width in shapes:
            bias = start + depth * width
            found.append((slice(start, bias), slice(bias, bias + width), (depth, width)))
            start = bias + width
        return found

    def record(self) -> Record:
        layers = self.layers()
        return record(
            "Network",
            widths=self.widths,
            layers=len(self.widths) - 1,
            observations=self.observations,
            outputs=self.outputs,
            parameters=self.parameters,
            input_weights=0 if self.trunk else layers[0][0].stop,
            output_offset=layers[-1][0].start,
        )

    def forward(self, weights: "torch.Tensor", observations: "torch.Tensor") -> "torch.Tensor":
        """Run it in torch, for a user's own trunk or for autograd. Every tensor has a leading agent axis."""
        return _dense(self.layers()[-1], weights, self._hidden(weights, observations))

    def forward_with_quantiles(
        self, weights: "torch.Tensor", observations: "torch.Tensor"
    ) -> tuple["torch.Tensor", "torch.Tensor"]:
        """Give the outputs, and those of the quantile layer."""
        hidden, (*_, quantiles, last) = self._hidden(weights, observations), self.layers()
        read = hidden if self.quantiles_train_hidden else hidden.detach()
        return _dense(last, weights, hidden), _dense(quantiles, weights, read)

    def _hidden(self, weights: "torch.Tensor", observations: "torch.Tensor") -> "torch.Tensor":
        x = _activated(self.trunk(weights, observations)) if self.trunk else observations
        for layer in self.layers()[: len(self.widths) - 2]:
            x = _activated(_dense(layer, weights, x))
        return x

    def initial_weights(self, seed: int) -> NDArray[np.float32]:
        generator = np.random.default_rng(seed)
        weights = np.zeros(self.parameters, np.float32)
        *hidden, last = self.layers()
        layers = [*hidden[: len(self.widths) - 2], last]
        for index, (matrix, bias, (depth, width)) in enumerate(layers):
            scale = _OUTPUT_SCALE if index == len(layers) - 1 else self.input_scale if index == 0 else 1.0
            weights[matrix] = generator.standard_normal(depth * width, np.float32) * (scale / np.sqrt(depth))
            if index == 0 and not self.trunk:
                weights[bias] = generator.standard_normal(width, np.float32) * _INPUT_BIAS_SCALE
        if self.trunk:
            weights[: self.trunk.parameters] = self.trunk.initial_weights(seed)
        return weights

    def started_on(self, pairs: Pairs, initial: NDArray[np.float32]) -> NDArray[np.float32]:
        """Copy initial weights, with units for these pairs of inputs. A user's own module gets none."""
        weights, (matrix, bias, shape) = initial.copy(), self.layers()[0]
        if not self.trunk:
            _start_on(pairs, weights[matrix].reshape(shape)[ACCOUNT_FEATURES:], weights[bias])
        return weights


def _dense(layer: Layer, weights: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
    matrix, bias, shape = layer
    return weights[:, None, bias].baddbmm(x, weights[:, matrix].unflatten(1, shape))


def _activated(x: "torch.Tensor") -> "torch.Tensor":
    from torch.nn import functional

    return functional.layer_norm(x, x.shape[-1:], eps=FLOATS["NORM_EPSILON"]).relu()


def _start_on(pairs: Pairs, matrix: NDArray[np.float32], biases: NDArray[np.float32]) -> None:
    """Give the pairs up to half of the first layer's units. `matrix` has the rows of the market's features."""
    units = [(pair, place) for pair in pairs for place in range(len(_PAIR_WEIGHTS))]
    for unit, ((one, other), place) in enumerate(units[: len(biases) // 2]):
        if one == other:
            matrix[one, unit] = np.copysign(_BEND_WEIGHT, _BENDS[place])
            biases[unit] = -_BEND_WEIGHT * abs(_BENDS[place])
        else:
            matrix[[one, other], unit] += _PAIR_WEIGHTS[place]


def make_network(hidden: Sequence[int], factory: str | None, spec: ObservationSpec, trading: TradingOptions) -> Network:
    """Make one that reads the market's own features."""
    network = _plain_network(hidden, spec.padded_size, trading)
    if factory is None:
        return network
    from foxrl.agents.qnet.trunk import Trunk

    trunk = Trunk(factory, spec)
    return replace(network, widths=(trunk.width, network.outputs), trunk=trunk)


def trader_network(hidden: Sequence[int], observations: int, trading: TradingOptions) -> Network:
    """Make one that is shown a forecast. It has no noise to memorise, so its first layer starts larger."""
    return replace(_plain_network(hidden, observations, trading), input_scale=_TRADER_INPUT_SCALE)


def _plain_network(hidden: Sequence[int], observations: int, trading: TradingOptions) -> Network:
    heads, choices = len(head_actions(trading)), (len(trading.sizes), len(trading.orders), len(trading.stops))
    # A head each, the state's value and the direction logit, padded as the observations are.
    outputs = -(-(heads + 2) // 16) * 16
    return Network((observations, *hidden, outputs), observations, heads, choices)
