"""What a shard hands back, and its file in the study's folder."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.effort import Effort
from foxrl.agents.selection import CHOICE
from foxrl.config.resuming import training_settings
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, as_structs, read_arrays, write_arrays, write_error
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import SCORE

SHARDS = "shards"


@dataclass(frozen=True, eq=False)
class RealMarket:
    """What is kept of the real market alone. Actions run symbol after symbol, and Sharpe ratios are of one bar."""

    choices: Record  # CHOICE for each fold, then for the latest window
    train_actions: NDArray[np.int32]  # of the first fold, as are the next
    validation_actions: NDArray[np.int32]
    test_actions: NDArray[np.int32]
    seed_sharpes: NDArray[np.float64]
    setting_sharpes: NDArray[np.float64]
    overfitting_probability: NDArray[np.float64]  # one value; NaN if undefined
    history: NDArray[np.float64]  # [epochs, HISTORY_TAGS]
    state: dict[str, NDArray[Any]]  # `Fitted.state` of the latest window's team


_STRUCTS = {"scores": SCORE, "choices": CHOICE}
# A file has these under their own names, beside `scores` and the state's.
_STORED = [field.name for field in fields(RealMarket) if field.name != "state"]


@dataclass(frozen=True, eq=False)
class ShardResult:
    scores: Record  # SCORE
    details: list[RealMarket]  # for each real market; the shard of one study has one at most
    effort: Effort


def save_shard(folder: Path, result: ShardResult, config: Config) -> None:
    path = folder / SHARDS / f"{result.scores['market'][0]:06d}.safetensors"
    try:
        path.parent.mkdir(exist_ok=True)
    except OSError as error:
        raise write_error(path, error) from None
    arrays: dict[str, NDArray[Any]] = {"scores": result.scores}
    for details in result.details:
        arrays |= {name: getattr(details, name) for name in _STORED} | details.state
    write_arrays(path, arrays, {"effort": vars(result.effort), "settings": training_settings(config, "study")})


def load_shards(folder: Path, config: Config, say: Callable[[str], None]) -> list[ShardResult]:
    found = []
    for path in sorted((folder / SHARDS).glob("*.safetensors")):
        try:
            stored, header = read_arrays(path)
        except DamagedFile:
            say(f"{path} is damaged, so its markets are trained again.")
            path.unlink()
            continue
        for key, now in training_settings(config, "study").items():
            if (before := header["settings"].get(key, now)) != now:
                raise FoxrlError(
                    f"{path} was trained with {key}={before}, but config.yaml says {now}. Undo the edit of that file, "
                    "or start a new study."
                )
        arrays = {name: as_structs(array, _STRUCTS.get(name, array.dtype)) for name, array in stored.items()}
        scores = arrays.pop("scores")
        own = {name: arrays.pop(name) for name in _STORED if name in arrays}
        found.append(ShardResult(scores, [RealMarket(**own, state=arrays)] if own else [], Effort(**header["effort"])))
    return found
