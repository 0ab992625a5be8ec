"""The learner for any network: torch runs it and finds its gradient, and the kernels do the rest of the step.

Its dueling Double DQN loss is the reference for the fused learners. Every tensor has a leading agent axis.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from foxrl.agents.dqn.collector import Learner
from foxrl.agents.dqn.population import BufferLayout, Population
from foxrl.agents.qnet.network import Network
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import (
    AUX_COLUMN,
    COST_FEATURE,
    DTYPES,
    POSITION_FEATURE,
    VALUE_COLUMN,
    blocks_for,
    record,
)

_EXCHANGED = ("observations", "outputs", "batch_observations", "batch_next", "batch_columns")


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
    """Undo PopArt, by its `mean` and `scale`, and subtract the known cost of reaching each head's size."""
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
    """Add up the Double DQN losses, and give each agent's sums of its targets, their squares and its value loss."""

    def next_values(of: torch.Tensor) -> torch.Tensor:
        outputs = network.forward(of, batch.next_observations)
        return head_values(outputs, batch.next_observations, head_sizes, mean, scale)

    with torch.no_grad():
        best = next_values(weights).argmax(-1, keepdim=True)
        targets = batch.rewards + batch.discounts * next_values(target_weights).gather(-1, best)[..., 0]

    outputs = network.forward(weights, batch.observations)
    chosen = normalised_values(outputs, len(head_sizes)).gather(-1, batch.heads[..., None])[..., 0]
    # Squared error: a robust loss would estimate something nearer the median, and overrate a trade that rarely crashes.
    value_loss = 0.5 * (chosen - (targets - mean[:, None]) / scale[:, None]) ** 2
    aux_loss = functional.binary_cross_entropy_with_logits(outputs[..., AUX_COLUMN], batch.directions, reduction="none")
    loss = (value_loss + aux_weights[:, None] * aux_loss).mean(1).sum()
    return loss, torch.stack([targets, targets**2, value_loss.detach()], -1).sum(1)


class TorchLearner(Learner):
    longest_chunk, uses_torch = 8, True

    def layout(self) -> BufferLayout:
        shape, network = self.shape, self.shape.network
        return {
            "observations": ((shape.envs, network.observations), np.float32),
            "outputs": ((shape.envs, network.outputs), np.float32),
            "batch_observations": ((shape.batch, network.observations), np.float32),
            "batch_next": ((shape.batch, network.observations), np.float32),
            "batch_columns": ((shape.batch, 4), np.float32),
            "batch_sums": ((1,), "BatchSums"),
            "head_sizes": (DTYPES["Rules"]["head_size"].shape, np.float32),
        }

    def working_bytes(self) -> int:
        network = self.shape.network
        return 24 * max(self.shape.batch, self.shape.envs) * sum(network.widths) + 16 * network.parameters

    def prepare(self, population: Population) -> None:
        super().prepare(population)
        population.buffers["head_sizes"].write(population.arguments["rules"]["head_size"])

    def launch_chunk(self, population: Population) -> None:
        for offset in range(population.arguments["steps"]):
            population.arguments["offset"] = offset
            self.collect(population)
            self.find_gradient(population, self.sample(population))
            self.update(population)

    def collect(self, population: Population) -> None:
        buffers = population.buffers
        self._launch("observe_envs", population, self.shape.envs)
        with torch.no_grad():
            outputs = self.shape.network.forward(buffers["weights"].tensor(), buffers["observations"].tensor())
        buffers["outputs"].tensor().copy_(outputs)
        self._launch("act_envs", population, self.shape.envs)

    def sample(self, population: Population) -> Batch:
        buffers = population.buffers
        self._launch("sample_batch", population, self.shape.batch)
        heads, rewards, discounts, directions = buffers["batch_columns"].tensor().unbind(-1)
        observations, following = buffers["batch_observations"].tensor(), buffers["batch_next"].tensor()
        return Batch(observations, following, heads.long(), rewards, discounts, directions)

    def find_gradient(self, population: Population, batch: Batch) -> None:
        buffers = population.buffers
        mean, scale = (_float_field(buffers["states"], "popart", name) for name in ("mean", "scale"))
        with torch.enable_grad():
            weights = buffers["weights"].tensor().detach().requires_grad_()
            loss, sums = dqn_loss(
                self.shape.network,
                weights,
                buffers["target_weights"].tensor(),
                batch,
                buffers["head_sizes"].tensor()[0, : int(population.arguments["rules"]["heads"])],
                mean,
                scale,
                _float_field(buffers["settings"], "aux_weight"),
            )
            (gradient,) = torch.autograd.grad(loss, weights)
        buffers["gradients"].tensor().copy_(gradient)
        buffers["batch_sums"].tensor(np.float32)[:, 0].copy_(sums)

    def update(self, population: Population) -> None:
        module, blocks = self.backend.module("dqn/update.cu"), blocks_for(self.shape.network.parameters)
        module.launch("measure_gradient", population.arguments, len(population) * (blocks + 1))
        module.launch("apply_update", population.arguments, len(population) * blocks)

    def _launch(self, kernel: str, population: Population, items: int) -> None:
        exchanged = {name: population.buffers[name] for name in _EXCHANGED}
        arguments = record("TorchStep", population=population.arguments, **exchanged)
        module = self.backend.module("dqn/torch_step.cu", custom_reward=self.custom_reward)
        module.launch(kernel, arguments, len(population) * blocks_for(items))


def _float_field(buffer: Buffer, *path: str) -> torch.Tensor:
    """View one float of each of the buffer's structs, in the same memory."""
    dtype, offset = buffer.dtype, 0
    for name in path:
        assert dtype.fields is not None
        offset += dtype.fields[name][1]
        dtype = dtype[name]
    return buffer.tensor(np.float32)[..., offset // dtype.itemsize]
