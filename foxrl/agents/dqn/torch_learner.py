"""The learner for any network and any loss: torch finds the gradient, and the kernels do the rest of the step."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from foxrl.agents.dqn.collector import Learner
from foxrl.agents.dqn.losses import Batch, Criterion, ValueLoss, squared_error
from foxrl.agents.dqn.population import BufferLayout, Population
from foxrl.agents.dqn.quantiles import Quantiles
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import blocks_for, fields_of, record

_quantiles = cache(Quantiles.of)


@dataclass
class TorchLearner(Learner):
    value_loss: ValueLoss = squared_error

    longest_chunk, uses_torch = 8, True

    def layout(self) -> BufferLayout:
        shape, network = self.shape, self.shape.network
        layout: BufferLayout = {
            "observations": ((shape.envs, network.observations), np.float32),
            "outputs": ((shape.envs, network.outputs), np.float32),
            "batch_observations": ((shape.batch, network.observations), np.float32),
            "batch_next": ((shape.batch, network.observations), np.float32),
            "batch_columns": ((shape.batch, 5), np.float32),
            "batch_sums": ((1,), "BatchSums"),
            "head_sizes": ((network.heads,), np.float32),
        }
        if network.quantiles:
            layout["policy_weights"] = (network.for_decisions.parameters,), np.float32
        if network.quantiles and shape.fresh_noise:
            layout["luck"] = (shape.replay_steps, shape.envs), np.float32
        if shape.thompson:
            layout["spreads"] = (shape.envs, network.heads, network.quantiles), np.float32
        return layout

    def working_bytes(self) -> int:
        network = self.shape.network
        a_row = sum(network.widths) + network.quantiles * (network.quantiles + 2 * network.heads)
        return 24 * max(self.shape.batch, self.shape.envs) * a_row + 16 * network.parameters

    def prepare(self, population: Population) -> None:
        super().prepare(population)
        population.buffers["head_sizes"].write(population.arguments["rules"]["head_size"][: self.shape.network.heads])

    def criterion(self, population: Population) -> Criterion:
        """Give the loss, with views of the population's own PopArt and settings."""
        buffers, network = population.buffers, self.shape.network
        sizes = buffers["head_sizes"].tensor()[0]
        mean, scale = (_float_field(buffers["states"], "popart", name) for name in ("mean", "scale"))
        return Criterion(
            network,
            sizes,
            mean,
            scale,
            _float_field(buffers["settings"], "aux_weight"),
            self.value_loss,
            _quantiles(network.quantiles, self.shape.cvar, sizes.device) if network.quantiles else None,
        )

    def launch_chunk(self, population: Population) -> None:
        for offset in range(population.arguments["steps"]):
            population.arguments["offset"] = offset
            self.collect(population)
            self.find_gradient(population, self.sample(population))
            self.update(population)

    def collect(self, population: Population) -> None:
        buffers, criterion = population.buffers, self.criterion(population)
        self._launch("observe_envs", population, self.shape.envs)
        with torch.no_grad():
            outputs, spreads = criterion.outputs(buffers["weights"].tensor(), buffers["observations"].tensor())
            buffers["outputs"].tensor().copy_(criterion.deciding(outputs, spreads))
        if self.shape.thompson and spreads is not None:
            buffers["spreads"].tensor().copy_(spreads)
        self._launch("act_envs", population, self.shape.envs)

    def sample(self, population: Population) -> Batch:
        buffers = population.buffers
        self._launch("sample_batch", population, self.shape.batch)
        heads, *columns = buffers["batch_columns"].tensor().unbind(-1)
        return Batch(buffers["batch_observations"].tensor(), buffers["batch_next"].tensor(), heads.long(), *columns)

    def find_gradient(self, population: Population, batch: Batch) -> None:
        buffers = population.buffers
        with torch.enable_grad():
            weights = buffers["weights"].tensor().detach().requires_grad_()
            loss = self.criterion(population).loss(weights, buffers["target_weights"].tensor(), batch)
            (gradient,) = torch.autograd.grad(loss.total, weights)
        buffers["gradients"].tensor().copy_(gradient)
        buffers["batch_sums"].tensor(np.float32)[:, 0].copy_(loss.sums)
        if "td_errors" in buffers:
            for name, values in (("td_errors", loss.targets - loss.q), ("q_values", loss.q)):
                buffers[name].tensor().view(torch.bfloat16)[:, int(population.arguments["offset"])].copy_(values)

    def update(self, population: Population) -> None:
        module, blocks = self.backend.module("dqn/update.cu"), blocks_for(self.shape.network.parameters)
        module.launch("measure_gradient", population.arguments, len(population) * (blocks + 1))
        module.launch("apply_update", population.arguments, len(population) * blocks)

    def end_epoch(self, population: Population) -> None:
        """Fold the quantile layer into the last one, which leaves an ordinary network that decides by the CVaR."""
        criterion, weights = self.criterion(population), population.buffers["target_weights"].tensor()
        if criterion.quantiles:
            ends = self.shape.network.layers()[-2:]
            spreads, last = (
                weights[:, own.start : bias.stop].unflatten(1, (-1, width)) for own, bias, (_, width) in ends
            )
            folded = criterion.deciding(last, criterion.quantiles.spreads(spreads)).flatten(1)
            population.buffers["policy_weights"].tensor().copy_(torch.cat([weights[:, : ends[0][0].start], folded], 1))

    def _launch(self, kernel: str, population: Population, items: int) -> None:
        exchanged = {name: buffer for name, buffer in population.buffers.items() if name in fields_of("TorchStep")}
        quantiles = self.shape.network.quantiles
        arguments = record("TorchStep", population=population.arguments, quantiles=quantiles, **exchanged)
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
