"""Cutting bars by time, at the same moments for every symbol."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from foxrl.data.bars import Series, timeline


class Rows(NamedTuple):
    """Bars start .. stop - 1 of one series."""

    series: int
    start: int
    stop: int

    @property
    def bars(self) -> int:
        return self.stop - self.start


# A stretch of time: the rows of each series that has bars in it.
Window = tuple[Rows, ...]


class Fold(NamedTuple):
    train: Window
    validation: Window
    test: Window


def window_between(series: Sequence[Series], first: np.datetime64, last: np.datetime64) -> Window:
    """The bars from `first` to `last`, both included."""
    found = (
        Rows(index, int(np.searchsorted(one.time, first)), int(np.searchsorted(one.time, last, side="right")))
        for index, one in enumerate(series)
    )
    return tuple(rows for rows in found if rows.bars > 0)


def whole_window(series: Sequence[Series]) -> Window:
    return tuple(Rows(index, 0, len(one)) for index, one in enumerate(series))


def are_dates(split: Sequence[Any]) -> bool:
    """Whether `data.split` is two dates, and not three shares. A year alone is a whole number."""
    return len(split) == 2 and all(isinstance(one, str) or (type(one) is int and one > 1000) for one in split)


def split_by_time(series: Sequence[Series], shares: Sequence[float]) -> Fold:
    times = timeline(series)
    cuts = [0, *(round(len(times) * share) for share in np.cumsum(shares[:-1])), len(times)]
    return Fold(*(window_between(series, times[a], times[b - 1]) if b > a else () for a, b in pairwise(cuts)))


def parts_of(series: Sequence[Series], window: Window) -> list[Series]:
    return [series[index][start:stop] for index, start, stop in window]


def shifted(window: Window, first_series: int) -> Window:
    """The same bars of a market whose symbols start at that place among the series of many markets."""
    return tuple(Rows(series + first_series, start, stop) for series, start, stop in window)


def bar_count(window: Window) -> int:
    return sum(rows.bars for rows in window)


def in_pieces(window: Window, longest: int) -> Window:
    """The same bars in nearly equal pieces. Neighbours share a bar, so that no return between two bars is lost."""
    pieces = []
    for series, start, stop in window:
        cuts = np.linspace(start, stop - 1, -(-(stop - start) // longest) + 1).round().astype(int).tolist()
        pieces += [Rows(series, first, last + 1) for first, last in pairwise(cuts)]
    return tuple(pieces)
