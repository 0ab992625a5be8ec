"""What a shard of markets hands back, and its file in the study's folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from foxrl import migrations
from foxrl.agents.policy import Content
from foxrl.agents.run_stats import RunStats
from foxrl.config.resuming import training_settings
from foxrl.config.schema import Config
from foxrl.data.bars import Floats
from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, as_structs, check_no_link, read_arrays, write_arrays, write_error
from foxrl.gpu_kernels.devices import Device
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import SCORE
from foxrl.version import __version__

SHARDS = "shards"
HISTORY_TAGS = ("train/loss", "train/agents")


@dataclass(frozen=True, eq=False)
class RealMarket:
    """What is kept of the real market alone. Orders run symbol after symbol, and Sharpe ratios are of one bar."""

    choices: list[dict[str, Any]]  # for each fitted fold: its Choice, and the facts of the policy that was chosen
    orders: dict[str, NDArray[Any]]  # by split
    linear_orders: dict[str, NDArray[Any]]  # the baseline's
    seed_sharpes: Floats
    setting_sharpes: Floats
    overfitting: float | None  # the grid's probability of backtest overfitting
    history: Floats  # by epoch: the score that chooses it, and then HISTORY_TAGS
    agents: Sequence[dict[str, Any]]  # of a single split, as in summary.json
    policy: Content | None  # the last fitted fold's
    forecasts: NDArray[Any] | None = None  # of the test bars
    information: dict[str, Any] = field(default_factory=dict)  # by split: the fields of its Information, or None
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)  # of a blend


@dataclass(frozen=True, eq=False)
class ShardResult:
    scores: Record  # SCORE
    details: list[RealMarket]  # for each real market; the shard of one study has one at most
    stats: RunStats
    card: str = ""  # `Device.card` of the worker; empty too in a file that does not record it
    retired: dict[str, Any] = field(default_factory=dict)  # settings of its making whose methods no longer exist
    version: str = __version__  # of foxrl on the worker; not stored


def check_resumable(folder: Path, finished: Sequence[ShardResult], device: Device, has_work_left: bool) -> None:
    """Refuse other hardware for the rest, since the real market must be trained exactly as the nulls are."""
    for shard in finished:
        other_kind, other_card = shard.stats.device != device.kind, shard.card not in ("", device.card)
        if other_kind or (other_card and has_work_left):
            before = f"device={shard.stats.device}" if other_kind else f"the card {shard.card}"
            raise FoxrlError(
                f"{folder} was started with {before}. All of a study's markets must be trained alike, so resume it "
                f"with {before}, or start a new study."
            )


def check_alike(result: ShardResult, finished: Sequence[ShardResult], device: Device) -> None:
    """Refuse a shard that was made otherwise. Its worker may have joined the cluster after the others were compared."""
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
    path = shard_path(folder, result)
    try:
        path.parent.mkdir(exist_ok=True)
    except OSError as error:
        raise write_error(path, error) from None
    content = {"scores": result.scores, "details": [*map(vars, result.details)], "stats": vars(result.stats)}
    write_arrays(path, content | {"card": result.card, "settings": training_settings(config, "study")})


def load_shards(folder: Path, config: Config, say: Callable[[str], None]) -> list[ShardResult]:
    found = []
    for path in sorted(_shards_folder(folder).glob("*.safetensors")):
        try:
            content = migrations.shard(read_arrays(path))
        except DamagedFile:
            say(f"{path} is damaged, so its markets are trained again.")
            path.unlink()
            continue
        for key, now in training_settings(config, "study").items():
            if (before := content["settings"].get(key, now)) != now:
                raise FoxrlError(
                    f"{path} was trained with {key}={before}, but config.yaml says {now}. Undo the edit of that file, "
                    "or start a new study."
                )
        scores, stats = as_structs(content["scores"], SCORE), RunStats(**content["stats"])
        details = [RealMarket(**one) for one in content["details"]]
        found.append(ShardResult(scores, details, stats, content["card"], content.get("retired", {})))
    return found


def shard_path(folder: Path, shard: ShardResult) -> Path:
    return _shards_folder(folder) / f"{shard.scores['market'][0]:06d}.safetensors"


def _shards_folder(folder: Path) -> Path:
    check_no_link(folder / SHARDS)
    return folder / SHARDS
