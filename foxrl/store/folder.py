"""A run's folder: claimed by one process, never overwritten, and with a record of what made it."""

import hashlib
import itertools
import os
import platform
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from foxrl import migrations
from foxrl.config.schema import Config, Warn
from foxrl.data.bars import Bars
from foxrl.data.calendar import nanoseconds
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, DamagedFile, leftovers, read_json, write_json, write_text
from foxrl.gpu_kernels.devices import Device
from foxrl.limits import check_types
from foxrl.report.console import Console
from foxrl.store.lock import LOCK, locked
from foxrl.store.sketch import sketch_of
from foxrl.version import __version__
from foxrl.wording import override

CONFIG, RECORD, SUMMARY = "config.yaml", "run.json", "summary.json"
REPORT, EQUITY, TRADES = "report.html", "equity.csv", "trades.csv"
PORTFOLIO, WEIGHTS, TIMING = "portfolio.csv", "weights.csv", "timing.csv"
_EVENTS = "events.out.tfevents.*.foxrl"  # not from report.tensorboard, which is slow to import
SWEEP = "multirun.yaml"  # Hydra's, which marks a sweep's folder
# No part of a run's work. Hydra writes the last two before the job begins, if it is asked to.
_BESIDE_A_RUN = (f"{LOCK}*", ".hydra", "*.log")
EXPORTS = ("policy.onnx", "policy.json")
_PACKAGES = ("numpy", "pandas", "torch", "gymnasium", "hydra-core", "cupy-cuda12x", "cupy-cuda13x")
# Enough for runs/project/sweep/job, without searching a whole disk when a run is put near its root.
DEPTH = 3
# What run.json has to hold. `ends` has each symbol's last time, in nanoseconds.
_RECORD_TYPES = {
    "format_version": int,
    **dict.fromkeys(("command", "started", "device", "device_name", "platform"), str),
    "versions": {"foxrl": str},
    "device_changes": [{"from": str, "to": str, "at": str}],
    "data": {
        "source": str,
        "bars": int,
        "symbols": list[str],
        "sha256": str,
        "order_sha256": str | None,
        "ends": dict[str, int],
        "prices": str,
    },
}


@contextmanager
def new_folder(path: Path, fresh: bool = False) -> Iterator[Path]:
    """Make a folder, and remove what was made if it stays empty. A `fresh` one gains a number if its name is taken."""
    path = named = path.absolute()
    made = [parent for parent in path.parents if not parent.exists()]
    for number in itertools.count(2):
        if (is_new := _make_folder(path)) or not fresh:
            break
        path = named.with_name(f"{named.name}_{number}")
    try:
        yield path
    finally:
        with suppress(OSError):
            for folder in [path, *made] if is_new else ():
                folder.rmdir()


def check_unused(run_dir: str | None) -> None:
    if run_dir is None or not (path := Path(run_dir)).exists():
        return
    if not path.is_dir():
        raise FoxrlError(f"run_dir={path} is a file. Name a new or empty folder.")
    if _entries(path) - {*leftovers(path)}:
        resume = f", or go on with that run: {override('resume', path)}" if resuming(path) else "."
        raise FoxrlError(f"run_dir={path} exists and is not empty, and is never overwritten. Name a new folder{resume}")


def resuming(folder: Path) -> str | None:
    """Give the command that goes on with a run. There is none for a refit or an evaluation."""
    try:
        command = stored_record(folder)["command"] if (folder / RECORD).exists() else None
    except FoxrlError:
        return None
    return f"foxrl {command} {override('resume', folder)}" if command in ("train", "study") else None


def stored_config(folder: str | Path, key: str, warn: Warn = lambda text: None) -> Config:
    """Read a run's config. `key` is the override that named the folder."""
    path = Path(folder)
    if not (path / CONFIG).is_file():
        if path.is_file() and (path.parent / CONFIG).is_file():
            raise FoxrlError(f"{key}={path} is a file. Name its folder: {override(key, path.parent)}.")
        if key == "resume" and (path / SWEEP).is_file():
            raise FoxrlError(f"{path} is a sweep. To go on, give its command again, with {override('run_dir', path)}")
        if inner := max(path.glob(f"*/{CONFIG}"), default=None):
            example = override(key, inner.parent)
            raise FoxrlError(f"{key}={path} is not a run, but a folder of runs. Name one of them, as in {example}.")
        cause = f"it has no {CONFIG}" if path.is_dir() else "there is no such folder"
        again = " If the run was stopped as it started, give its first command again." * (key == "resume")
        raise FoxrlError(f"{key}={path} is not a run: {cause}. Name a folder that foxrl wrote.{again}")
    if (path / RECORD).exists():
        stored_record(path)  # a newer format is refused before its config can be misread
    return Config.read(path / CONFIG, warn)


def stored_record(folder: Path) -> dict[str, Any]:
    record = migrations.record(read_json(folder / RECORD))
    try:
        check_types(record, _RECORD_TYPES)
    except TypeError as fault:
        raise DamagedFile(f"{folder / RECORD} is damaged: {fault}. Restore it from a copy, or train again.") from None
    return record


def runs_under(root: Path, follow_links: bool = False, depth: int = DEPTH) -> Iterator[Path]:
    """Find the runs below a folder, with job 2 before job 10."""
    try:
        folders = [Path(entry) for entry in os.scandir(root) if entry.is_dir(follow_symlinks=follow_links)]
    except OSError:  # someone else's folder
        return
    for folder in sorted(folders, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name)):
        if os.path.isfile(folder / RECORD):
            yield folder
        elif depth > 1:
            yield from runs_under(folder, follow_links, depth - 1)


@contextmanager
def open_run(command: str, config: Config, bars: Bars, device: Device, console: Console) -> Iterator[Path]:
    """Give the folder of a new run, or of `config.resume`, locked and with its config and record in place.

    A command that is refused before it has saved anything leaves the folder as it found it, or leaves none.
    """
    named = config.resume or config.run_dir
    path = Path(named or f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{command}")
    with new_folder(path, fresh=not named) as path, locked(path):
        if config.resume is None:
            check_unused(str(path))
        for leftover in leftovers(path):
            leftover.unlink()
        begun = _work(path) or (path / RECORD).exists()
        record = _continued(path, command, bars, device, console) if begun else None
        with _undone_if_refused(path):
            write_text(path / CONFIG, replace(config, run_dir=str(path), resume=None).to_yaml())
            write_json(path / RECORD, record or _record(command, bars, device))
            yield path


@contextmanager
def _undone_if_refused(path: Path) -> Iterator[None]:
    texts = {file: file.read_text(encoding="utf-8") for file in (path / CONFIG, path / RECORD) if file.exists()}
    work = _work(path)
    try:
        yield
    except (FoxrlError, OSError):
        if _work(path) == work:
            with suppress(OSError, FoxrlError):
                for file in () if texts else (*path.glob(_EVENTS), path / RECORD, path / CONFIG):
                    file.unlink(missing_ok=True)
                for file, text in texts.items():
                    write_text(file, text)
        raise


def _work(path: Path) -> dict[Path, int]:
    """List what has been saved since the run was set up, and when."""
    others = {path / CONFIG, path / RECORD, *path.glob(_EVENTS)}
    return {entry: entry.lstat().st_mtime_ns for entry in _entries(path) - others}


def _entries(path: Path) -> set[Path]:
    return {entry for entry in path.iterdir() if not any(map(entry.match, _BESIDE_A_RUN))}


def _make_folder(path: Path) -> bool:
    """Make it, and say whether it is new."""
    try:
        path.mkdir(parents=True)
    except OSError as error:
        if not path.is_dir():
            raise FoxrlError(f"{path} cannot be made ({error.strerror}). Set run_dir to another place.") from None
        return False
    return True


def _continued(path: Path, command: str, bars: Bars, device: Device, console: Console) -> dict[str, Any]:
    """Give the stored record, or refuse if this is another run."""
    record = stored_record(path)
    made_by, count, same = record["command"], record["data"]["bars"], record["data"]["sha256"] == bars.digest()
    changes = record["device_changes"]
    first = _arithmetic(record["device"], record["device_name"], record["versions"]["foxrl"])
    before = changes[-1]["to"] if changes else first
    if made_by != command:
        how = f"Go on with: {own}" if (own := resuming(path)) else "Give that command again, with a new run_dir."
        raise FoxrlError(f"{path} was made by `foxrl {made_by}`, so `foxrl {command}` cannot resume it. {how}")
    if not same or record["data"]["order_sha256"] != _order_digest(bars):
        raise FoxrlError(
            f"The data has changed: {bars.source} no longer gives the {count:,} bars that {path} was started on"
            f"{', in the same order of symbols' * same}. Only rows at the end may be added. Name the original file "
            "with data.path, or start a new run. If it had features=, give that again, with the same values."
        )
    if before != (now := _arithmetic(device.kind, device.description, __version__)):
        changes.append({"from": before, "to": now, "at": datetime.now(UTC).isoformat(timespec="seconds")})
        console.warn(
            f"this run was on {before} and goes on with {now}. From here it is not bit for bit the same as an unbroken "
            "run."
        )
    return record


def _arithmetic(kind: str, name: str, version: str) -> str:
    """Name what settles a result's last bits. On the CPU, the number of cores changes no result."""
    return f"{kind} (foxrl {version})" if kind == "cpu" else f"{kind}, {name} (foxrl {version})"


def _order_digest(bars: Bars) -> str | None:
    """Hash the symbols in order, which `Bars.digest` ignores: a checkpoint refers to bars by their place."""
    if len(bars.series) == 1:
        return None
    return hashlib.sha256("".join(Bars((one,)).digest() for one in bars.series).encode()).hexdigest()


def _record(command: str, bars: Bars, device: Device) -> dict[str, Any]:
    with ThreadPoolExecutor(3) as threads:  # hashing and sorting free Python's lock
        digest, order, sketch = threads.map(lambda of: of(bars), (Bars.digest, _order_digest, sketch_of))
    versions = {"foxrl": __version__, "python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": device.kind,
        "device_name": device.description,
        "platform": platform.platform(),
        "versions": versions,
        "device_changes": [],
        "data": {
            "source": bars.source,
            "bars": len(bars),
            "symbols": bars.symbols,
            "sha256": digest,
            "order_sha256": order,
            "ends": {one.symbol: int(nanoseconds(one.time)[-1]) for one in bars.series},
            "prices": sketch,
        },
    }
