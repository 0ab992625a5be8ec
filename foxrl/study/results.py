"""What a shard hands back, and its file in the study's folder."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, as_structs, read_arrays, write_arrays, write_error
from foxrl.gpu_kernels.records import DTYPES, Record
from foxrl.training.config import Config
from foxrl.training.resuming import training_settings
from foxrl.training.trainer import PROGRESS

SHARDS = "shards"
# A market's out-of-sample result. `sharpe` is of one bar, and 0 for an account that never moved.
SCORE = np.dtype([("market", "i8"), ("sharpe", "f8"), ("total_return", "f8"), ("trades", "i8")])
# What a fold's validation bars decided.
CHOICE = np.dtype([("setting", "i8"), ("validation_sharpe", "f8"), ("validation_t", "f8"), ("abstains", "i8")])
HISTORY_TAGS = ("sharpe/validation", "train/loss", "train/agents")


@dataclass(frozen=True, eq=False)
class Details:
    """What is kept of the real market alone. Actions run symbol after symbol, and Sharpe ratios are of one bar."""

    choices: Record  # CHOICE for each fold, then for the latest window
    train_actions: NDArray[np.int32]  # of the first fold, as are the next
    validation_actions: NDArray[np.int32]
    test_actions: NDArray[np.int32]
    seed_sharpes: NDArray[np.float64]
    setting_sharpes: NDArray[np.float64]
    overfitting_probability: NDArray[np.float64]  # one value; NaN if undefined
    history: NDArray[np.float64]  # [epochs, HISTORY_TAGS]
    weights: NDArray[np.float32]  # of the latest window's agents, as are the next two
    scaling: Record
    progress: Record


_STRUCTS = {"scores": SCORE, "choices": CHOICE, "scaling": DTYPES["Scaling"], "progress": PROGRESS}


@dataclass
class Stopwatch:
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, phase: str, seconds: float) -> None:
        self.seconds[phase] = self.seconds.get(phase, 0.0) + seconds

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add(phase, time.perf_counter() - started)


@dataclass
class Effort:
    device: str
    learner: str
    agents: int = 0
    transitions: int = 0
    # These two leave out each population's first epoch, where it has another.
    warm_transitions: int = 0
    warm_seconds: float = 0.0
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ShardResult:
    scores: Record  # SCORE
    details: list[Details]  # for each real market; the shard of one study has one at most
    effort: Effort


def save_shard(folder: Path, result: ShardResult, config: Config) -> None:
    path = folder / SHARDS / f"{result.scores['market'][0]:06d}.safetensors"
    try:
        path.parent.mkdir(exist_ok=True)
    except OSError as error:
        raise write_error(path, error) from None
    arrays: dict[str, NDArray[Any]] = {"scores": result.scores}
    for details in result.details:
        arrays |= vars(details)
    write_arrays(path, arrays, {"effort": vars(result.effort), "settings": _settings(config)})


def load_shards(folder: Path, config: Config, say: Callable[[str], None]) -> list[ShardResult]:
    found = []
    for path in sorted((folder / SHARDS).glob("*.safetensors")):
        try:
            stored, header = read_arrays(path)
        except DamagedFile:
            say(f"{path} is damaged, so its markets are trained again.")
            path.unlink()
            continue
        for key, now in _settings(config).items():
            if (before := header["settings"].get(key, now)) != now:
                raise FoxrlError(
                    f"{path} was trained with {key}={before}, but config.yaml says {now}. Undo the edit of that file, "
                    "or start a new study."
                )
        arrays = {name: as_structs(array, _STRUCTS.get(name, array.dtype)) for name, array in stored.items()}
        scores = arrays.pop("scores")
        found.append(ShardResult(scores, [Details(**arrays)] if arrays else [], Effort(**header["effort"])))
    return found


def _settings(config: Config) -> dict[str, Any]:
    own = {f"study.{name}": value for name, value in vars(config.study).items() if name != "cluster"}
    return training_settings(config) | own
