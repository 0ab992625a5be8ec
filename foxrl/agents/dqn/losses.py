"""The dueling Double DQN loss in torch, which is the reference for the fused learners, and `agent.loss`.

Every tensor has a leading agent axis, but for those that the user's function gets.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from foxrl.agents.dqn.quantiles import Quantiles
from foxrl.agents.qnet.network import Network
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import AUX_COLUMN, COST_FEATURE, POSITION_FEATURE, VALUE_COLUMN
from foxrl.importing import imported


class Batch(NamedTuple):
    observations: torch.Tensor
    next_observations: torch.Tensor
    heads: torch.Tensor
    rewards: torch.Tensor  # of n steps, with the first action's known cost given back
    discounts: torch.Tensor  # 0 after ruin
    directions: torch.Tensor  # 1 if the next close is higher, 0 if lower, 0.5 if equal
    luck: torch.Tensor  # what the bars' noise added to the rewards, if mirroring has taken that out of them


class Values(NamedTuple):
    """What a value loss may read, in PopArt's units: `target` is rewards + discounts * the picked `next_values`."""

    q: torch.Tensor  # [batch]
    target: torch.Tensor
    values: torch.Tensor  # [batch, heads], as are the next two
    next_values: torch.Tensor  # the target network's
    next_online_values: torch.Tensor
    heads: torch.Tensor
    rewards: torch.Tensor
    discounts: torch.Tensor
    observations: torch.Tensor


# Gives each agent's mean.
ValueLoss = Callable[[Values], torch.Tensor]


def squared_error(values: Values) -> torch.Tensor:
    """Fit the mean. A robust loss would fit something nearer the median, and overrate a trade that rarely crashes."""
    return (0.5 * (values.q - values.target) ** 2).mean(1)


class Criterion(NamedTuple):
    network: Network
    head_sizes: torch.Tensor
    mean: torch.Tensor  # PopArt's, as is the next
    scale: torch.Tensor
    aux_weights: torch.Tensor
    value_loss: ValueLoss = squared_error
    quantiles: Quantiles | None = None

    def outputs(self, weights: torch.Tensor, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Give the dueling outputs of the mean values, and the quantiles' spreads if there are any."""
        if self.quantiles is None:
            return self.network.forward(weights, observations), None
        outputs, columns = self.network.forward_with_quantiles(weights, observations)
        return outputs, self.quantiles.spreads(columns)

    def deciding(self, outputs: torch.Tensor, spreads: torch.Tensor | None) -> torch.Tensor:
        """Give the outputs that choose the action."""
        if self.quantiles is None or spreads is None:
            return outputs
        return self.quantiles.by_cvar(outputs, spreads, self.scale)

    def loss(self, weights: torch.Tensor, target_weights: torch.Tensor, batch: Batch) -> "Loss":
        mean, scale = self.mean[:, None], self.scale[:, None]

        def next_values(outputs: torch.Tensor) -> torch.Tensor:
            return head_values(outputs, batch.next_observations, self.head_sizes, self.mean, self.scale)

        with torch.no_grad():
            picking = next_values(self.deciding(*self.outputs(weights, batch.next_observations)))
            best, (ahead, next_spreads) = picking.argmax(-1), self.outputs(target_weights, batch.next_observations)
            valuing = next_values(ahead)
            targets = batch.rewards + batch.discounts * _of_head(valuing, best)

        outputs, spreads = self.outputs(weights, batch.observations)
        each = normalised_values(outputs, len(self.head_sizes))
        chosen = _of_head(each, batch.heads)
        of_target, of_online = ((own - mean[..., None]) / scale[..., None] for own in (valuing, picking))
        rewards = (batch.rewards + (batch.discounts - 1) * mean) / scale
        value_loss = self.value_loss(
            Values(
                chosen,
                (targets - mean) / scale,
                each,
                of_target,
                of_online,
                batch.heads,
                rewards,
                batch.discounts,
                batch.observations,
            )
        )
        aux = functional.binary_cross_entropy_with_logits(outputs[..., AUX_COLUMN], batch.directions, reduction="none")
        total, q = value_loss + self.aux_weights * aux.mean(1), mean + scale * chosen.detach()
        if self.quantiles is not None and spreads is not None and next_spreads is not None:
            beyond = (targets - q + batch.luck)[..., None] + batch.discounts[..., None] * _of_head(next_spreads, best)
            total = total + self.quantiles.loss(_of_head(spreads, batch.heads), beyond).mean(1)
        sums = [targets.sum(1), (targets**2).sum(1), value_loss.detach() * targets.shape[1]]
        return Loss(total.sum(), torch.stack(sums, -1), q, targets)


class Loss(NamedTuple):
    total: torch.Tensor  # of all agents
    sums: torch.Tensor  # each agent's BatchSums
    q: torch.Tensor  # [agents, batch] in the reward's units, as is the next
    targets: torch.Tensor


def normalised_values(outputs: torch.Tensor, heads: int) -> torch.Tensor:
    advantages = outputs[..., :heads]
    return outputs[..., VALUE_COLUMN, None] + advantages - advantages.mean(-1, keepdim=True)


def head_values(
    outputs: torch.Tensor, observations: torch.Tensor, head_sizes: torch.Tensor, mean: torch.Tensor, scale: torch.Tensor
) -> torch.Tensor:
    """Undo PopArt, by its `mean` and `scale`, and subtract the known cost of reaching each head's size."""
    cost = observations[..., COST_FEATURE, None] * (head_sizes - observations[..., POSITION_FEATURE, None]).abs()
    return mean[:, None, None] + scale[:, None, None] * normalised_values(outputs, len(head_sizes)) - cost


def _of_head(values: torch.Tensor, heads: torch.Tensor) -> torch.Tensor:
    """Pick one head a row, from [agents, rows, heads, ...]."""
    return values.take_along_dim(heads.reshape(heads.shape + (1,) * (values.ndim - 2)), 2)[:, :, 0]


def own_loss(name: str, network: Network) -> ValueLoss:
    """Import `agent.loss`, and try it on a small batch, so that a fault shows before any training."""
    try:
        function = imported(name)
        wanted = [one for one in list(inspect.signature(function).parameters)[2:] if one in Values._fields[2:]]

        def of_one_agent(values: Values) -> torch.Tensor:
            return function(values.q, values.target, **{one: getattr(values, one) for one in wanted}).mean()

        loss = torch.vmap(of_one_agent)
        rows, each = torch.zeros(1, 3), torch.zeros(1, 3, network.heads, requires_grad=True)
        later, observations = each.detach(), torch.zeros(1, 3, network.observations)
        if not loss(
            Values(each[..., 0], rows, each, later, later, rows.long(), rows, rows, observations)
        ).requires_grad:
            raise ValueError("its result does not depend on the values")
    except Exception as error:  # the user's code may raise anything
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise FoxrlError(
            f"agent.loss={name} cannot be used ({cause}). Name a function, as module:name, from the tensors q and "
            f"target to a loss, in torch operations alone. It may also take {', '.join(Values._fields[2:])}."
        ) from None
    return loss
