"""The settings of the training loop (`train.*`)."""

from dataclasses import dataclass

from foxrl.limits import Number, OneOf, setting, whole


@dataclass
class TrainOptions:
    epochs: int = setting(30, whole(1, 100_000))
    patience: int = setting(10, whole(0))
    max_passes: float | None = setting(None, Number(above=0))
    epoch_steps: int | None = setting(None, whole(1))
    agents: int = setting(1, whole(1, 1_000_000))
    envs: int = setting(256, whole(1, 2**24))
    batch: int = setting(256, whole(1, 2**24))
    replay: int = setting(2**16, whole(1, 2**62))
    episode_bars: int = setting(512, whole(1))
    min_validation_t: float | None = setting(1.0, Number())
    stop_on_collapse: bool = False
    diagnostics: bool = True
    learner: str = setting("auto", OneOf("auto", "fused", "torch"))
    memory_gb: float | None = setting(None, Number(above=0))
