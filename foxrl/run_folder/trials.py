"""How many attempts have been made on the same prices, whatever their features and settings."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from foxrl.config.grid import grid_settings
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.files import read_json
from foxrl.run_folder.folder import CONFIG, RECORD
from foxrl.run_folder.sketch import share_prices

# Enough for runs/project/sweep/job, without searching a whole disk when a run is put near its root.
_DEPTH = 3


class Earlier(NamedTuple):
    folder: Path
    runs: int
    trials: int
    unreadable: int


def earlier_trials(folder: Path) -> Earlier:
    """A run is one trial, and a study one for each setting of its grid. Unfinished ones count too."""
    folder, own = folder.resolve(), read_json(folder / RECORD)
    root = next((parent for parent in folder.parents[:_DEPTH] if parent.name == "runs"), folder.parent)
    counts, unreadable = [], 0
    for other in _runs_under(root, _DEPTH):
        try:
            record = read_json(other / RECORD)
            same = record["data"]["sha256"] == own["data"]["sha256"]
            same = same or share_prices(*(one["data"].get("prices", "") for one in (record, own)))  # format 1 has none
            if same and other != folder and record["started"] <= own["started"]:
                if record["command"] == "study":
                    counts.append(len(grid_settings(Config.read(other / CONFIG))))
                elif record["command"] == "train":
                    counts.append(1)
        except (FoxrlError, KeyError, TypeError, ValueError):
            unreadable += 1
    return Earlier(root, len(counts), sum(counts), unreadable)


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
