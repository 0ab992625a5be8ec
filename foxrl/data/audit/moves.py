"""One symbol's moves, as logarithms, and the one way that a check reports on them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats, Integers, Stretch
from foxrl.data.calendar import bar_length_ns, iso_time, nanoseconds
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.series import Assembled

_SAMPLE = 100_000
_MOST_SUSPECTS = 20_000
NEARBY = 20  # bars on each side, which say what is usual at a place
NEVER_REAL = np.log(8)
_FALSE_ALARMS = 0.002  # of each kind of finding in a source
_LEAST_BARS = 20


class Suspect(NamedTuple):
    p_value: float
    place: str
    bar: Stretch


@dataclass
class Outliers:
    """The wild prices of all the symbols, judged together: the more bars, the more of them a market makes."""

    bars: int = 0
    found: dict[tuple[str, str], list[Suspect]] = field(default_factory=dict)  # by kind

    def report(self, notes: Notes) -> None:
        """Warn of those that the Benjamini-Hochberg procedure rejects, so faults of a kind bear one another out."""
        for (what, advice), found in self.found.items():
            p_values = np.sort([one.p_value for one in found])
            limit = p_values[p_values * self.bars <= _FALSE_ALARMS * np.arange(1, len(found) + 1)].max(initial=-1)
            if faults := [one for one in found if one.p_value <= limit]:
                notes.count(what, len(faults), faults[0].place, "warning", advice)
                notes.locate(what, (one.bar for one in faults))
            if others := [one.place for one in found if one.p_value > limit]:
                wild = "Wild prices that may be real among so many bars, or may be splits or bad prints"
                notes.count(wild, len(others), others[0])


class Moves:
    """One symbol's log moves, a value a bar in each array. The first bar's move and gap are zero."""

    def __init__(self, assembled: Assembled, outliers: Outliers, notes: Notes) -> None:
        series, self._outliers = assembled.series, outliers
        self.series, self.hints, self._zoned, self.notes = series, assembled.hints, assembled.zoned, notes
        self.level = np.log(series.close)
        self.move = np.diff(self.level, prepend=self.level[0])  # from the close before to the close
        self.gap = np.log(series.open) - self.level + self.move  # from the close before to the open
        self.gap[1:][series.open[1:] == series.close[:-1]] = self.gap[0] = 0
        self.range = np.log(series.high) - np.log(series.low)
        self.bar_ns = bar_length_ns(series.time)
        self.explained = np.zeros(len(series), dtype=bool)  # bars whose move a warning has accounted for

    def __len__(self) -> int:
        return len(self.series)

    @cached_property
    def wait_ns(self) -> Floats:
        """The time since the bar before. Taken unsigned, a wait of over 292 years does not overflow."""
        stamps = nanoseconds(self.series.time).view(np.uint64)
        return np.diff(stamps, prepend=stamps[0]).astype(np.float64)

    @cached_property
    def has_ranges(self) -> bool:
        return bool(2 * np.count_nonzero(self.range) > len(self))

    @cached_property
    def usual_move(self) -> float:
        return usual(self.move)

    @cached_property
    def usual_range(self) -> float:
        """The usual size of a bar's range. For closes alone, the usual move stands in."""
        return max(usual(self.range), self.usual_move)

    def when(self, row: int) -> str:
        return iso_time(self.series.time[row], self._zoned).removesuffix("+00:00").removesuffix("T00:00:00")

    def warn(self, rows: Integers, what: str, detail: Callable[[int], str], advice: str, lasts: bool = False) -> None:
        """Warn of these rows, if any, and of all later ones if the fault `lasts`. `detail` describes the first."""
        if len(rows):
            self.notes.count(what, len(rows), self.place(rows[0], detail(rows[0])), "warning", advice)
            self.notes.locate(what, (self.stretch(row, -1 if lasts else row) for row in rows.tolist()))

    def suspect(self, rows: Integers, p_values: Floats, what: str, detail: Callable[[int], str], advice: str) -> None:
        """Record rows to be judged as `Outliers`, each with its probability at any one bar of a sound market."""
        for row, p_value in zip(rows.tolist(), p_values.tolist(), strict=True):
            suspect = Suspect(p_value, self.place(row, detail(row)), self.stretch(row, row))
            self._outliers.found.setdefault((what, advice), []).append(suspect)

    def stretch(self, first: int, last: int) -> Stretch:
        return Stretch(self.series.symbol, self.series.time[first], self.series.time[last])

    def place(self, row: int, detail: str = "") -> str:
        return " ".join(filter(None, (self.series.symbol, detail, "on", self.when(row))))


def usual(values: Floats) -> float:
    """The median size of the values that are not zero, since a quiet market's bars mostly are."""
    sizes = np.abs(values[:: len(values) // _SAMPLE + 1])
    sizes = sizes[sizes > 1e-12]
    return float(np.median(sizes)) if len(sizes) else 0.0


def suspects(sizes: Floats, least: float) -> Integers:
    """The rows over a size, in order. Only the largest are kept of very many, which bounds the work."""
    rows = np.flatnonzero(sizes > least)
    return np.sort(rows[np.argsort(sizes[rows])[-_MOST_SUSPECTS:]])


def side_medians(values: Floats, rows: Integers, width: int, absolute: bool = False) -> Floats:
    """The medians of the values just before each row and just after it, as two rows. NaN where there are none."""
    reach = np.arange(1, width + 1)
    at = rows[:, None] + np.stack((-reach, reach))[:, None, :]
    inside = (at >= 0) & (at < len(values))
    near = values[np.clip(at, 0, len(values) - 1)]
    near = np.sort(np.where(inside, np.abs(near) if absolute else near, np.nan), axis=2)
    count = inside.sum(axis=2, keepdims=True)
    middle = np.concatenate(((count - 1) // 2, count // 2), axis=2)
    return np.take_along_axis(near, middle, axis=2).mean(axis=2)


def percent(move: float) -> str:
    return f"{np.expm1(min(move, 100)):+,.{0 if abs(move) > 0.1 else 1}%}"


def tail(values: Floats, sizes: Floats) -> Floats:
    """The share of bars at which these values would pass each size, if their largest go on by the cubic law.

    The chance of a market's move falls with the cube of its size. A few bars say nothing of it, and give zero.
    """
    count = len(values)
    if count < _LEAST_BARS or not len(sizes) or not values.any():
        return np.zeros(len(sizes))
    values, rank = np.abs(values), max(count // 200, min(10, count // 10))
    by_largest = 1.3 * rank / count * np.partition(values, -rank)[-rank] ** 3
    # Many faults would pass for a fat tail. The median does not feel them.
    by_median = 12 * np.median(values[values > 0]) ** 3
    return min(by_largest, by_median) / np.maximum(np.abs(sizes), 1e-9) ** 3
