"""The network in torch: for a user's own trunk, and for autograd. Every tensor has a leading agent axis."""

import torch
from torch.nn import functional

from foxrl.agents.qnet.network import Network
from foxrl.gpu_kernels.records import FLOATS


def forward(network: Network, weights: torch.Tensor, observations: torch.Tensor) -> torch.Tensor:
    x = network.trunk(weights, observations) if network.trunk else observations
    for index, (matrix, bias, shape) in enumerate(network.layers()):
        if index:
            x = functional.layer_norm(x, x.shape[-1:], eps=FLOATS["NORM_EPSILON"]).relu()
        x = torch.baddbmm(weights[:, None, bias], x, weights[:, matrix].unflatten(1, shape))
    return x
