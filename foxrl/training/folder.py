"""A run's folder: claimed by one process, never overwritten, and with a record of what made it."""

import itertools
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import foxrl
from foxrl.data.bars import Bars
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, PARTIAL_SUFFIX, read_json, write_json, write_text
from foxrl.gpu_kernels.backend import Backend
from foxrl.training.config import Config

CONFIG, RECORD, SUMMARY = "config.yaml", "run.json", "summary.json"
_LOCK = ".lock"
_PACKAGES = ("numpy", "pandas", "torch", "gymnasium", "hydra-core", "cupy-cuda12x", "cupy-cuda13x")


def fresh_path(label: str) -> Path:
    """Makes a new folder under runs/."""
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}"
    for number in itertools.count(1):
        path = Path("runs", stem if number == 1 else f"{stem}_{number}").absolute()
        if _make_folder(path):
            break
    return path


def check_unused(run_dir: str | None) -> None:
    if run_dir is None or not (path := Path(run_dir)).exists():
        return
    if not path.is_dir():
        raise FoxrlError(f"run_dir={path} is a file. Name a new or empty folder.")
    if any(entry.name != _LOCK and not entry.name.endswith(PARTIAL_SUFFIX) for entry in path.iterdir()):
        resume = f", or go on with that run: resume={path}" if (path / CONFIG).exists() else ""
        raise FoxrlError(
            f"run_dir={path} exists and is not empty, and is never overwritten. Name a new folder{resume}."
        )


def stored_config(folder: str | Path, key: str) -> Config:
    """`key` is the override that named the folder."""
    path = Path(folder)
    if not (path / CONFIG).is_file():
        cause = f"it has no {CONFIG}" if path.is_dir() else "there is no such folder"
        raise FoxrlError(f"{key}={path} is not a run: {cause}. Name a folder that foxrl wrote.")
    if (path / RECORD).exists():
        read_json(path / RECORD)  # a newer format is refused before its config can be misread
    return Config.read(path / CONFIG)


@contextmanager
def open_run(command: str, config: Config, bars: Bars, backend: Backend) -> Iterator[Path]:
    """The folder of a new run, or of `config.resume`, locked and with its config and record in place."""
    path = Path(config.resume or config.run_dir or fresh_path(command))
    _make_folder(path)
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FoxrlError(f"{path} is in use by another foxrl process. Wait for it to end, or stop it.") from None
    except OSError as error:
        raise FoxrlError(f"{path} cannot be written ({error.strerror}). Mend its permissions.") from None
    try:
        if config.resume is None:
            check_unused(str(path))
        elif (path / RECORD).exists():
            _check_same_run(read_json(path / RECORD), command, bars, path)
        write_text(path / CONFIG, replace(config, run_dir=str(path), resume=None).to_yaml())
        if not (path / RECORD).exists():
            write_json(path / RECORD, _record(command, bars, backend))
        yield path
    finally:
        lock.release()


def _make_folder(path: Path) -> bool:
    """Whether it is new."""
    try:
        path.mkdir(parents=True)
    except OSError as error:
        if not path.is_dir():
            raise FoxrlError(f"{path} cannot be made ({error.strerror}). Set run_dir to another place.") from None
        return False
    return True


def _check_same_run(record: dict[str, Any], command: str, bars: Bars, path: Path) -> None:
    if record["command"] != command:
        raise FoxrlError(f"{path} was made by `foxrl {record['command']}`, so `foxrl {command}` cannot resume it.")
    if record["data"]["sha256"] != bars.digest():
        raise FoxrlError(
            f"The data has changed: {bars.source} no longer gives the {record['data']['bars']:,} bars that {path} was "
            "started on. Name the original file with data.path, or start a new run."
        )


def _record(command: str, bars: Bars, backend: Backend) -> dict[str, Any]:
    versions = {"foxrl": foxrl.__version__, "python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": backend.kind,
        "device_name": backend.description,
        "platform": platform.platform(),
        "versions": versions,
        "data": {"source": bars.source, "bars": len(bars), "symbols": bars.symbols, "sha256": bars.digest()},
    }
