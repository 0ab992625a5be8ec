"""Judges which of a source's wild prices are too wild for chance. The more bars, the more of them a market makes."""

from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.reading.notes import Notes

_FALSE_ALARMS = 0.002  # of each kind of finding in a source
_LEAST_BARS = 20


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
    return np.asarray(min(by_largest, by_median) / np.maximum(np.abs(sizes), 1e-9) ** 3)


class _Outlier(NamedTuple):
    p_value: float  # at any one bar of a sound file
    place: str


class Outliers:
    """The wild prices of all the symbols, gathered so that they are judged together."""

    def __init__(self) -> None:
        self.bars = 0
        self._found: dict[tuple[str, str], list[_Outlier]] = {}

    def add(self, what: str, advice: str, p_value: float, place: str) -> None:
        self._found.setdefault((what, advice), []).append(_Outlier(p_value, place))

    def report(self, notes: Notes) -> None:
        """Warn of those that the Benjamini-Hochberg procedure rejects, so faults of a kind bear one another out."""
        for (what, advice), found in self._found.items():
            p_values = np.sort([one.p_value for one in found])
            limit = p_values[p_values * self.bars <= _FALSE_ALARMS * np.arange(1, len(found) + 1)].max(initial=-1)
            if faults := [one for one in found if one.p_value <= limit]:
                notes.warn(what, len(faults), faults[0].place, advice)
            if others := [one for one in found if one.p_value > limit]:
                wild = "Wild prices that may be real among so many bars, or may be splits or bad prints"
                notes.count(wild, len(others), others[0].place)
