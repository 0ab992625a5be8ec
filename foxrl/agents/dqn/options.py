"""The settings of the agent (`agent.*`) and of its training (`train.*`). docs/agent.md gives the reasons."""

from dataclasses import dataclass

from foxrl.gpu_kernels.records import CONSTANTS
from foxrl.limits import ListOf, Number, OneOf, setting, whole

_SHARE = Number(at_least=0, at_most=1)
_RATE = Number(above=0, at_most=1)
_AMOUNT = Number(at_least=0, at_most=1e6)


@dataclass
class AgentOptions:
    hidden: list[int] = setting([64, 64], ListOf(whole(2, CONSTANTS["MAX_WIDTH"]), CONSTANTS["MAX_LAYERS"] - 2))
    network: str | None = setting(None, None, "text", "place")
    forecast: bool = True
    trust: float | None = setting(None, Number(at_least=0, at_most=10))
    n_step: int = setting(1, whole(1, 16))
    learning_rate: float = setting(2e-3, Number(above=0, at_most=1e30))
    discount: float = setting(0.9, Number(at_least=0, below=1))
    weight_decay: float = setting(0.1, _AMOUNT)
    input_penalty: float = setting(3.0, _AMOUNT)
    target_rate: float = setting(0.014, _RATE)
    max_gradient_norm: float = setting(10.0, Number(above=0, at_most=1e30))
    aux_weight: float = setting(2.0, _AMOUNT)
    popart_rate: float = setting(0.01, _RATE)
    epsilon_start: float = setting(1.0, _SHARE)
    epsilon_end: float = setting(0.4, _SHARE)
    epsilon_epochs: float = setting(3.0, Number(above=0, at_most=1e6))


@dataclass
class TrainOptions:
    epochs: int = setting(30, whole(1, 100_000), "length")
    patience: int = setting(4, whole(0), "length")
    max_passes: float | None = setting(None, Number(above=0), "length")
    epoch_steps: int | None = setting(None, whole(1))
    agents: int = setting(1, whole(1, 1_000_000))
    envs: int = setting(256, whole(1, 2**24))
    batch: int = setting(256, whole(1, 2**24))
    replay: int = setting(2**16, whole(1, 2**62))
    episode_bars: int = setting(512, whole(1))
    stop_on_collapse: bool = setting(False, None, "length")
    diagnostics: bool = True
    learner: str = setting("auto", OneOf("auto", "fused", "torch"))
    memory_gb: float | None = setting(None, Number(above=0), "place")
