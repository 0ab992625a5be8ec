"""The learner for any network: torch runs it and finds its gradient, and the kernels do the rest of the step."""

import numpy as np
import torch

from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.population import BufferPlan, Population
from foxrl.agents.dqn.reference import Batch, dqn_loss
from foxrl.agents.qnet.in_torch import forward
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, blocks_for, record

_EXCHANGED = ("observations", "outputs", "batch_observations", "batch_next", "batch_columns")


class TorchLearner(Learner):
    longest_chunk, uses_torch = 8, True

    def layout(self) -> BufferPlan:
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
            outputs = forward(self.shape.network, buffers["weights"].tensor(), buffers["observations"].tensor())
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
    """One float of each of the buffer's structs, in the same memory."""
    dtype, offset = buffer.dtype, 0
    for name in path:
        assert dtype.fields is not None
        offset += dtype.fields[name][1]
        dtype = dtype[name]
    return buffer.tensor(np.float32)[..., offset // dtype.itemsize]
