"""Values as quantiles (`agent.quantiles`), and decisions by their lowest share (`agent.cvar`).

A head's quantiles are its mean value plus *spreads* that add up to zero, in the reward's units. Quantile regression
(Dabney et al., 2018) learns the spreads alone: a mean of quantiles would miss a crash that is rarer than the lowest.
"""

from typing import NamedTuple

import torch

from foxrl.gpu_kernels.records import VALUE_COLUMN


class Quantiles(NamedTuple):
    levels: torch.Tensor  # the midpoints of equal shares
    tail: torch.Tensor  # each one's weight in the mean of the lowest share

    @staticmethod
    def of(count: int, cvar: float, device: torch.device) -> "Quantiles":
        places = torch.arange(count, device=device)
        return Quantiles((places + 0.5) / count, (cvar * count - places).clamp(0, 1) / (cvar * count))

    def spreads(self, columns: torch.Tensor) -> torch.Tensor:
        """Turn the quantile layer's outputs, the state's and then each head's own, into [..., heads, quantiles]."""
        parts = columns.unflatten(-1, (-1, len(self.levels)))
        whole = parts[..., :1, :] + parts[..., 1:, :]
        return whole - whole.mean(-1, keepdim=True)

    def by_cvar(self, outputs: torch.Tensor, spreads: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        """Move dueling outputs from each head's mean to its CVaR. `scale` is each agent's PopArt scale.

        This is linear, so it serves the rows of the layers' weights as well as those of their outputs.
        """
        tails, moved = (spreads * self.tail).sum(-1) / scale[:, None, None], outputs.clone()
        moved[..., : tails.shape[-1]] += tails
        moved[..., VALUE_COLUMN] += tails.mean(-1)
        return moved

    def loss(self, quantiles: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Give each row's pinball loss, of every quantile against every target."""
        errors = targets[..., None, :] - quantiles[..., None]
        slopes = self.levels[:, None] - (errors.detach() < 0).to(errors.dtype)
        return (errors * slopes).mean((-1, -2))
