"""Which learner serves a shape on a device, and why."""

from foxrl.agents.dqn.learners import (
    ONE_BLOCK,
    BlockLearner,
    CompactLearner,
    CpuLearner,
    FusedLearner,
    Learner,
    WideCpuLearner,
    WideLearner,
)
from foxrl.agents.dqn.population import PopulationShape
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cards import LEAST_FUSED


def choose_learner(
    backend: Backend, shape: PopulationShape, custom_reward: str | None, wanted: str = "auto"
) -> Learner:
    """`wanted` is `train.learner`: auto, fused or torch."""
    obstacle = "train.learner=torch" if wanted == "torch" else _obstacle(backend, shape)
    is_wide = max(shape.envs, shape.batch) > ONE_BLOCK
    if obstacle is None and backend.kind == "cpu":
        return (WideCpuLearner if is_wide else CpuLearner)(backend, shape, custom_reward, "fused C++")
    if obstacle is None:
        kinds: list[type[FusedLearner]] = [WideLearner if is_wide else BlockLearner]
        for kind in kinds + [CompactLearner] * (shape.network.widths[1] == 128):
            learner = kind(backend, shape, custom_reward, f"fused on tensor cores{kind.remark}, in a CUDA graph")
            needed, offered = learner.module().shared_bytes, backend.max_shared_bytes
            if needed <= offered:
                return learner
        obstacle = f"this shape needs {needed // 1024} KB of shared memory a block, and the card has {offered // 1024}"
    if wanted == "fused":
        raise FoxrlError(f"train.learner=fused cannot be used: {obstacle}. Set train.learner=auto.")
    from foxrl.agents.dqn.torch_learner import TorchLearner

    graphed = ", in a CUDA graph" if backend.kind == "cuda" else ""
    return TorchLearner(backend, shape, custom_reward, f"torch autograd{graphed} ({obstacle})")


def _obstacle(backend: Backend, shape: PopulationShape) -> str | None:
    network = shape.network
    if network.trunk:
        return "agent.network is a torch module"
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
