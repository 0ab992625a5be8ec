"""Files of ticks: a price a row, several of them at one time."""

import numpy as np

from foxrl.data.bars import Floats, Integers
from foxrl.data.calendar import SECOND_NS
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.settings import Settings
from foxrl.errors import FoxrlError

_MINUTE_NS = 60 * SECOND_NS


def are_ticks(time: Integers, values: dict[str, Floats], settings: Settings) -> bool:
    """Say whether rows that share a time are trades: they have no range, and come within seconds or at no set pace."""
    if settings.duplicates != "refuse" or (values["high"] != values["low"]).any():
        return False
    distinct = np.unique(time)
    if len(distinct) in (1, len(time)):
        return False
    steps = np.diff(distinct)
    pace = np.median(steps)
    is_uneven = np.mean(steps == pace) < 0.5 and (distinct % _MINUTE_NS).any()
    rows = np.column_stack([time.view(np.float64), values["close"], values["volume"]]).view(np.int64)
    return bool(is_uneven or pace < _MINUTE_NS) and len(np.unique(rows, axis=0)) > len(distinct)


def merge_ticks(time: Integers, values: dict[str, Floats], source: str, settings: Settings, notes: Notes) -> Integers:
    """Make the last of each time's ticks their bar, in place, and give those rows, oldest first."""
    if settings.resample is None:
        raise FoxrlError(
            f"{source}: the rows are ticks, not bars: each has one price, and some share a time. Say how long a bar "
            "is, as in data.resample=1min."
        )
    order = np.arange(len(time))[:: 1 if time[0] <= time[-1] else -1]
    order = order[np.argsort(time[order], kind="stable")]
    firsts = np.r_[0, np.flatnonzero(np.diff(time[order])) + 1]
    lasts = order[np.r_[firsts[1:], len(order)] - 1]
    values["open"][lasts] = values["open"][order[firsts]]
    for role, merge in (("high", np.maximum), ("low", np.minimum), ("volume", np.add)):
        values[role][lasts] = merge.reduceat(values[role][order], firsts)
    notes.count("Ticks that share a time with another, all of which count", len(time) - len(lasts), source)
    return lasts
