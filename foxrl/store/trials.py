"""How many attempts have been made on the same prices, whatever their features and settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from foxrl.config.grid import grid_settings
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.files import read_json
from foxrl.store.folder import CONFIG, DEPTH, SUMMARY, SWEEP, runs_under, stored_record
from foxrl.store.sketch import share_prices

T = TypeVar("T")

# The share of prices that is enough with a symbol in common. Months have a third of theirs in the days.
_LEAST_OF_A_SYMBOL = 0.1


class Earlier(NamedTuple):
    folder: Path
    runs: int
    trials: int
    unreadable: int


def runs_root(folder: Path) -> Path:
    """Give the folder under which a run's earlier trials are looked for."""
    parents = folder.resolve().parents
    sweeps = (parent for parent in parents[:DEPTH] if (parent / SWEEP).is_file())
    return next((parent for parent in parents[:DEPTH] if parent.name == "runs"), next(sweeps, parents[0]))


def earlier_trials(folder: Path) -> Earlier:
    """Count a trial for each earlier run, and for each setting of a study's grid. Unfinished ones count too."""

    def trials(other: Path, command: str) -> int:
        if command != "study":
            return int(command == "train")
        # A rule's grid is in no config.
        scored = read_json(other / SUMMARY).get("study", {}).get("settings", ()) if (other / SUMMARY).exists() else ()
        return max(len(grid_settings(Config.read(other / CONFIG))), len(scored))

    counts, unreadable = _on_same_prices(folder, trials)
    return Earlier(runs_root(folder), len(counts), sum(counts), unreadable)


def other_policies(folder: Path, sha256: str) -> int:
    """Count those evaluated on these prices before this one. The same policy at other costs is no further try."""

    def policy(other: Path, command: str) -> str | None:
        return read_json(other / SUMMARY)["weights_sha256"] if command == "evaluate" else None

    return len({*_on_same_prices(folder, policy)[0]} - {sha256})


def _on_same_prices(folder: Path, read: Callable[[Path, str], T | None]) -> tuple[list[T], int]:
    """Give what `read` finds in each earlier folder, given its command, and the number of unreadable ones."""
    folder, own = folder.resolve(), stored_record(folder)
    found, unreadable = [], 0
    for other in runs_under(runs_root(folder)):
        try:
            record = stored_record(other)
            same = _are_alike(record["data"], own["data"])
            is_earlier = other != folder and record["started"] <= own["started"]
            if same and is_earlier and (value := read(other, record["command"])):
                found.append(value)
        except (FoxrlError, KeyError, TypeError, ValueError):
            unreadable += 1
    return found, unreadable


def _are_alike(first: dict[str, Any], second: dict[str, Any]) -> bool:
    if first["sha256"] == second["sha256"]:
        return True
    sketches = first["prices"], second["prices"]
    if {*first["symbols"]}.isdisjoint(second["symbols"]):
        return share_prices(*sketches)
    return all(sketches) and share_prices(*sketches, _LEAST_OF_A_SYMBOL, if_unknown=first["source"] == second["source"])
