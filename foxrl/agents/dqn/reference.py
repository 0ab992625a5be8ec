"""The dueling double DQN loss in torch: the reference that the fused learners are tested against.

Every tensor has a leading agent axis.
"""

from typing import NamedTuple

import torch
from torch.nn import functional

from foxrl.agents.qnet.in_torch import forward
from foxrl.agents.qnet.network import Network
from foxrl.gpu_kernels.records import AUX_COLUMN, COST_FEATURE, POSITION_FEATURE, VALUE_COLUMN


class Batch(NamedTuple):
    observations: torch.Tensor
    next_observations: torch.Tensor
    heads: torch.Tensor
    rewards: torch.Tensor  # of n steps, with the first action's known cost given back
    discounts: torch.Tensor  # 0 after ruin
    directions: torch.Tensor  # 1 if the next close is higher, 0 if lower, 0.5 if equal


def normalised_values(outputs: torch.Tensor, heads: int) -> torch.Tensor:
    advantages = outputs[..., :heads]
    return outputs[..., VALUE_COLUMN, None] + advantages - advantages.mean(-1, keepdim=True)


def head_values(
    outputs: torch.Tensor, observations: torch.Tensor, head_sizes: torch.Tensor, mean: torch.Tensor, scale: torch.Tensor
) -> torch.Tensor:
    """In reward units, after the known cost of reaching each head's size. `mean` and `scale` are PopArt's."""
    cost = observations[..., COST_FEATURE, None] * (head_sizes - observations[..., POSITION_FEATURE, None]).abs()
    return mean[:, None, None] + scale[:, None, None] * normalised_values(outputs, len(head_sizes)) - cost


def dqn_loss(
    network: Network,
    weights: torch.Tensor,
    target_weights: torch.Tensor,
    batch: Batch,
    head_sizes: torch.Tensor,
    mean: torch.Tensor,
    scale: torch.Tensor,
    aux_weights: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The agents' losses added up, and each agent's sums of its targets, their squares and its value loss."""

    def next_values(of: torch.Tensor) -> torch.Tensor:
        outputs = forward(network, of, batch.next_observations)
        return head_values(outputs, batch.next_observations, head_sizes, mean, scale)

    with torch.no_grad():
        best = next_values(weights).argmax(-1, keepdim=True)
        targets = batch.rewards + batch.discounts * next_values(target_weights).gather(-1, best)[..., 0]

    outputs = forward(network, weights, batch.observations)
    chosen = normalised_values(outputs, len(head_sizes)).gather(-1, batch.heads[..., None])[..., 0]
    # Squared error: a robust loss would estimate something nearer the median, and overrate a trade that rarely crashes.
    value_loss = 0.5 * (chosen - (targets - mean[:, None]) / scale[:, None]) ** 2
    aux_loss = functional.binary_cross_entropy_with_logits(outputs[..., AUX_COLUMN], batch.directions, reduction="none")
    loss = (value_loss + aux_weights[:, None] * aux_loss).mean(1).sum()
    return loss, torch.stack([targets, targets**2, value_loss.detach()], -1).sum(1)
