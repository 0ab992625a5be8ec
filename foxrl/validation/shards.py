"""What a shard hands back, and its file in the study's folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.run_stats import RunStats
from foxrl.config.resuming import training_settings
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, as_structs, check_no_link, read_arrays, write_arrays, write_error
from foxrl.gpu_kernels.devices import Device
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import SCORE
from foxrl.validation.selection import CHOICE
from foxrl.version import __version__

SHARDS = "shards"


@dataclass(frozen=True, eq=False)
class RealMarket:
    """What is kept of the real market alone. Orders run symbol after symbol, and Sharpe ratios are of one bar."""

    choices: Record  # CHOICE for each fold, then for the latest window
    train_actions: NDArray[Any]  # of the first fold, as are the next
    validation_actions: NDArray[Any]
    test_actions: NDArray[Any]
    seed_sharpes: NDArray[np.float64]
    setting_sharpes: NDArray[np.float64]
    overfitting_probability: NDArray[np.float64]  # one value; NaN if undefined
    history: NDArray[np.float64]  # [epochs, HISTORY_TAGS]
    state: dict[str, NDArray[Any]]  # `Fitted.state` of the latest window's team
    # Format 1 has neither of these.
    expectations: NDArray[np.float64] = field(
        default_factory=lambda: np.zeros((0, 2))
    )  # `Fitted.expectation`, as `choices`
    linear_actions: NDArray[Any] = field(default_factory=lambda: np.zeros(0))  # the baseline's, on the test bars


_STRUCTS = {"scores": SCORE, "choices": CHOICE}
# A file has these under their own names, beside `scores` and the state's.
_STORED = [one.name for one in fields(RealMarket) if one.name != "state"]


@dataclass(frozen=True, eq=False)
class ShardResult:
    scores: Record  # SCORE
    details: list[RealMarket]  # for each real market; the shard of one study has one at most
    stats: RunStats
    card: str = ""  # `Device.card` of the worker; empty too in a file that does not record it
    version: str = __version__  # of foxrl on the worker; not stored


def check_resumable(folder: Path, finished: Sequence[ShardResult], device: Device, has_work_left: bool) -> None:
    """The real market must be trained exactly as the nulls are, so the rest needs the same hardware."""
    for shard in finished:
        other_kind, other_card = shard.stats.device != device.kind, shard.card not in ("", device.card)
        if other_kind or (other_card and has_work_left):
            before = f"device={shard.stats.device}" if other_kind else f"the card {shard.card}"
            raise FoxrlError(
                f"{folder} was started with {before}. All of a study's markets must be trained alike, so resume it "
                f"with {before}, or start a new study."
            )


def check_alike(result: ShardResult, finished: Sequence[ShardResult], device: Device) -> None:
    """Before a shard is saved: its worker may have joined the cluster after the others were compared."""
    learner = (finished[0] if finished else result).stats.learner
    for name, found, wanted in (
        ("foxrl version", result.version, __version__),
        ("card", result.card, device.card),
        ("learner", result.stats.learner, learner),
    ):
        if found != wanted:
            raise FoxrlError(
                f"A worker's {name} is {found!r}, and the study's is {wanted!r}, so its shard was not kept. All of a "
                f"study's markets must be trained alike: use only workers with the study's {name}."
            )


def save_shard(folder: Path, result: ShardResult, config: Config) -> None:
    path = _shards_folder(folder) / f"{result.scores['market'][0]:06d}.safetensors"
    try:
        path.parent.mkdir(exist_ok=True)
    except OSError as error:
        raise write_error(path, error) from None
    arrays: dict[str, NDArray[Any]] = {"scores": result.scores}
    for details in result.details:
        arrays |= {name: getattr(details, name) for name in _STORED} | details.state
    header = {"effort": vars(result.stats), "card": result.card, "settings": training_settings(config, "study")}
    write_arrays(path, arrays, header)


def load_shards(folder: Path, config: Config, say: Callable[[str], None]) -> list[ShardResult]:
    found = []
    for path in sorted(_shards_folder(folder).glob("*.safetensors")):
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
        details = [RealMarket(**own, state=arrays)] if own else []
        found.append(ShardResult(scores, details, RunStats(**header["effort"]), header.get("card", "")))
    return found


def _shards_folder(folder: Path) -> Path:
    check_no_link(folder / SHARDS)
    return folder / SHARDS
