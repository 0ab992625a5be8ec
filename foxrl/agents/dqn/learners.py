"""The fused learners, and which learner serves a shape on a device."""

import numpy as np

from foxrl.agents.dqn.collector import Learner
from foxrl.agents.dqn.population import BufferLayout, Population, PopulationShape
from foxrl.agents.qnet.network import Network
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend, Module
from foxrl.gpu_kernels.cards import LEAST_FUSED
from foxrl.gpu_kernels.expression import CustomReward
from foxrl.gpu_kernels.records import CONSTANTS, WARP
from foxrl.gpu_kernels.sources import Program

# An agent of at most this many envs and samples a step runs in one block.
_ONE_BLOCK = 512
_MAX_PARTS = CONSTANTS["MAX_PARTS"]
# Of a multiprocessor. More would be taken from its cache, where loads wait while they are under way.
_MOST_SHARED_BYTES = 196 * 1024


class CpuLearner(Learner):
    def launch_chunk(self, population: Population) -> None:
        module = self.backend.module("dqn/train_agent.cpp", custom_reward=self.custom_reward)
        module.launch("train_agent", population.arguments, len(population))


class WideCpuLearner(Learner):
    @property
    def parts(self) -> int:
        return min(-(-max(self.shape.envs, self.shape.batch) // _ONE_BLOCK), _MAX_PARTS)

    def layout(self) -> BufferLayout:
        return {
            "float_parts": ((self.parts, self.shape.network.parameters), np.float32),
            "batch_sums": ((self.parts,), "BatchSums"),
        }

    def launch_chunk(self, population: Population) -> None:
        module = self.backend.module("dqn/train_agent.cpp", custom_reward=self.custom_reward)
        population.arguments["parts"] = self.parts
        for offset in range(population.arguments["steps"]):
            population.arguments["offset"] = offset
            module.launch("train_part", population.arguments, len(population) * self.parts)
            module.launch("join_parts", population.arguments, len(population))


def shape_defines(network: Network) -> dict[str, int]:
    """Give the macros that build a fused GPU kernel for this network."""
    names = ("OBSERVATIONS", "HIDDEN", "OUTPUTS", "HEADS", "B1", "B2", "B3")
    values = (network.observations, network.widths[1], network.outputs, network.heads, *network.choices)
    return {f"FOX_{name}": value for name, value in zip(names, values, strict=True)}


class FusedLearner(Learner):
    kernel: str
    remark = ""
    longest_chunk, chunk_transitions, sums_by_warp = CONSTANTS["MAX_CHUNK"], 2**25, True

    @property
    def hidden(self) -> int:
        return self.shape.network.widths[1]

    def defines(self) -> dict[str, int]:
        options = {"FOX_FURTHER_COSTS": self.shape.further_costs, "FOX_TRACES_BY_ENV": not self.sums_by_warp}
        return shape_defines(self.shape.network) | options | {"FOX_FRESH_NOISE": self.shape.fresh_noise}

    def program(self) -> Program:
        return Program(f"dqn/{self.kernel}.cu", self.custom_reward, tuple(self.defines().items()))

    def module(self) -> Module:
        return self.backend.module(f"dqn/{self.kernel}.cu", self.custom_reward, **self.defines())

    def collect_warps(self, agents: int) -> int:
        """Count a block's collecting warps. With few envs, each gets one of a multiprocessor's four schedulers."""
        return self.hidden // 16 if agents * self.shape.envs > 8192 else 4

    def collect_blocks(self, population: Population) -> int:
        warps = population.arguments["collect_warps"] = self.collect_warps(len(population))
        return -(-self.shape.envs // (WARP * warps))


class BlockLearner(FusedLearner):
    kernel = "train_agent"

    def defines(self) -> dict[str, int]:
        """Add a multiprocessor's shared memory, which is 1 KB more than a block may have."""
        return super().defines() | {"FOX_SHARED_BYTES": min(self.backend.max_shared_bytes + 1024, _MOST_SHARED_BYTES)}

    def launch_chunk(self, population: Population) -> None:
        self.module().launch(self.kernel, population.arguments, len(population), 2 * self.hidden)


class WideLearner(FusedLearner):
    kernel = "train_wide"

    @property
    def tile_rows(self) -> int:
        return 64 if self.shape.batch <= 64 * 64 else self.hidden

    @property
    def parts(self) -> int:
        return min(-(-self.shape.batch // self.tile_rows), _MAX_PARTS)

    @property
    def slices(self) -> int:
        return -(-self.module().image_size // (5 * self.hidden))  # by SLICE of block_fused.cuh

    def defines(self) -> dict[str, int]:
        return super().defines() | {"FOX_ROWS": self.tile_rows, "FOX_COMPACT": False}

    def layout(self) -> BufferLayout:
        size = self.module().image_size
        return {
            "arrivals": ((3, WARP), np.uint32),
            "images": ((2, size), np.uint16),
            "gradient_parts": ((self.parts, size), np.uint16),
            "gradient_squares": ((self.slices,), np.float32),
            "part_norms": ((self.parts,), np.float32),
            "poparts": ((2,), "PopArt"),
            "batch_sums": ((self.parts,), "BatchSums"),
        }

    def launch_chunk(self, population: Population) -> None:
        module, threads, agents = self.module(), 2 * self.hidden, len(population)
        population.arguments["parts"] = self.parts
        pieces = self.parts + self.collect_blocks(population) + self.slices
        module.launch("make_images", population.arguments, 2 * agents, threads)
        module.launch_together(self.kernel, population.arguments, agents * pieces, threads)


class CompactLearner(WideLearner):
    """A learner for a width of 128 in under 99 KB of shared memory a block, for an agent of any size."""

    remark = " with little shared memory"

    @property
    def tile_rows(self) -> int:
        return 64

    def defines(self) -> dict[str, int]:
        return super().defines() | {"FOX_COMPACT": True}

    def collect_warps(self, agents: int) -> int:
        return 4


def choose_learner(
    backend: Backend,
    shape: PopulationShape,
    custom_reward: CustomReward | None,
    wanted: str = "auto",
    spread: bool = False,
) -> Learner:
    """Choose the fastest learner that serves the shape. `wanted` is `train.learner`: auto, fused or torch.

    With `spread`, even a small agent takes several of a GPU's multiprocessors, which pays only if agents are few.
    """
    obstacle = "train.learner=torch" if wanted == "torch" else _obstacle(backend, shape)
    if obstacle is None and backend.kind == "cpu":
        return (WideCpuLearner if _is_wide(shape) else CpuLearner)(backend, shape, custom_reward, "fused C++")
    if obstacle is None:
        for kind in _fused_kinds(shape, spread):
            learner = kind(backend, shape, custom_reward, f"fused on tensor cores{kind.remark}, in a CUDA graph")
            needed, offered = learner.module().shared_bytes, backend.max_shared_bytes
            if needed <= offered:
                return learner
        obstacle = f"this shape needs {needed // 1024} KB of shared memory a block, and the card has {offered // 1024}"
    if wanted == "fused":
        raise FoxrlError(f"train.learner=fused cannot be used: {obstacle}. Set train.learner=auto.")
    backend.require_torch(f"The torch learner ({obstacle})")
    from foxrl.agents.dqn.losses import own_loss, squared_error
    from foxrl.agents.dqn.torch_learner import TorchLearner

    graphed = ", in a CUDA graph" if backend.kind == "cuda" else ""
    loss = own_loss(shape.loss, shape.network) if shape.loss else squared_error
    return TorchLearner(backend, shape, custom_reward, f"torch autograd{graphed} ({obstacle})", loss)


def learner_programs(
    backend: Backend, shape: PopulationShape, custom_reward: CustomReward | None, wanted: str, spread: bool
) -> list[Program]:
    """List the programs of the learner that `choose_learner` tries first, without compiling any."""
    if wanted == "torch" or _obstacle(backend, shape):
        return [Program("dqn/torch_step.cu", custom_reward), Program("dqn/update.cu")]
    if backend.kind == "cpu":
        return [Program("dqn/train_agent.cpp", custom_reward)]
    # The choice is made with no custom term.
    return [_fused_kinds(shape, spread)[0](backend, shape, term, "").program() for term in (None, custom_reward)]


def _is_wide(shape: PopulationShape) -> bool:
    return max(shape.envs, shape.batch) > _ONE_BLOCK


def _fused_kinds(shape: PopulationShape, spread: bool) -> list[type[FusedLearner]]:
    first = WideLearner if _is_wide(shape) or spread else BlockLearner
    return [first, CompactLearner] if shape.network.widths[1] == 128 else [first]


def _obstacle(backend: Backend, shape: PopulationShape) -> str | None:
    network = shape.network
    if network.trunk:
        return "agent.network is a torch module"
    if shape.loss:
        return "agent.loss is a torch function"
    if network.quantiles:
        return "the fused kernels learn no quantiles"
    if backend.kind == "cpu":
        return None
    if backend.capability < LEAST_FUSED:
        return "the fused kernels need compute capability 8.0 or later"
    if network.widths[1:-1] not in ((64, 64), (128, 128)):
        return "the fused kernels serve agent.hidden=[64,64] and [128,128]"
    if network.observations > 64:
        return "the fused kernels serve at most 64 observations"
    if network.outputs > 32:
        return "the fused kernels serve at most 30 distinct actions"
    return None
