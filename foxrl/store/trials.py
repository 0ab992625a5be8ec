"""How many attempts have been made on the same prices, whatever their features and settings."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from foxrl.config.grid import grid_settings
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.files import read_json
from foxrl.store.folder import CONFIG, RECORD, SUMMARY, stored_record
from foxrl.store.sketch import share_prices

T = TypeVar("T")

# Enough for runs/project/sweep/job, without searching a whole disk when a run is put near its root.
_DEPTH = 3
# The share of prices that is enough with a symbol in common. Months have a third of theirs in the days.
_LEAST_OF_A_SYMBOL = 0.1


class Earlier(NamedTuple):
    folder: Path
    runs: int
    trials: int
    unreadable: int


def earlier_trials(folder: Path) -> Earlier:
    """A run is one trial, and a study one for each setting of its grid. Unfinished ones count too."""

    def trials(other: Path, command: str) -> int:
        return len(grid_settings(Config.read(other / CONFIG))) if command == "study" else int(command == "train")

    root, counts, unreadable = _on_same_prices(folder, trials)
    return Earlier(root, len(counts), sum(counts), unreadable)


def other_policies(folder: Path, sha256: str) -> int:
    """How many were evaluated on these prices before this one. The same policy at other costs is no further try."""

    def policy(other: Path, command: str) -> str | None:
        return read_json(other / SUMMARY)["weights_sha256"] if command == "evaluate" else None

    return len({*_on_same_prices(folder, policy)[1]} - {sha256})


def _on_same_prices(folder: Path, read: Callable[[Path, str], T | None]) -> tuple[Path, list[T], int]:
    """Where it looked, what `read` found in each earlier folder given its command, and how many were unreadable."""
    folder, own = folder.resolve(), stored_record(folder)
    root = next((parent for parent in folder.parents[:_DEPTH] if parent.name == "runs"), folder.parent)
    found, unreadable = [], 0
    for other in _runs_under(root, _DEPTH):
        try:
            record = stored_record(other)
            same = _are_alike(record["data"], own["data"])
            is_earlier = other != folder and record["started"] <= own["started"]
            if same and is_earlier and (value := read(other, record["command"])):
                found.append(value)
        except (FoxrlError, KeyError, TypeError, ValueError):
            unreadable += 1
    return root, found, unreadable


def _are_alike(first: dict[str, Any], second: dict[str, Any]) -> bool:
    if first["sha256"] == second["sha256"]:
        return True
    sketches = first["prices"], second["prices"]
    if {*first["symbols"]}.isdisjoint(second["symbols"]):
        return share_prices(*sketches)
    return all(sketches) and share_prices(*sketches, _LEAST_OF_A_SYMBOL, if_unknown=first["source"] == second["source"])


def _runs_under(root: Path, depth: int) -> Iterator[Path]:
    try:
        folders = [Path(entry) for entry in os.scandir(root) if entry.is_dir(follow_symlinks=False)]
    except OSError:  # someone else's folder
        return
    for folder in folders:
        if os.path.isfile(folder / RECORD):
            yield folder
        elif depth > 1:
            yield from _runs_under(folder, depth - 1)
