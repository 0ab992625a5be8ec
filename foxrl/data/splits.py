"""Cutting bars by time, at the same moments for every symbol."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, overload

import numpy as np

from foxrl.data.bars import Integers, Series, timeline


class Rows(NamedTuple):
    """Bars start .. stop - 1 of one series."""

    series: int
    start: int
    stop: int

    @property
    def bars(self) -> int:
        return self.stop - self.start


# A stretch of time: the rows of each series that has bars in it.
Window = Sequence[Rows]


class Packed(Sequence[Rows]):
    """A window as one array, which a study of many symbols and markets can shift and look up with no loop."""

    def __init__(self, table: Integers) -> None:
        self.table, self._key = table, table.tobytes()

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Rows]:
        return map(Rows._make, self.table.tolist())

    @overload
    def __getitem__(self, index: int) -> Rows: ...

    @overload
    def __getitem__(self, index: slice) -> "Packed": ...

    def __getitem__(self, index: int | slice) -> "Rows | Packed":
        return Packed(self.table[index]) if isinstance(index, slice) else Rows._make(self.table[index].tolist())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packed) and self._key == other._key


def table_of(window: Window) -> Integers:
    """The window as an array of [parts, 3]: each part's series, start and stop."""
    if isinstance(window, Packed):
        return window.table
    return np.fromiter(chain.from_iterable(window), np.int64, 3 * len(window)).reshape(-1, 3)


class Fold(NamedTuple):
    train: Window
    validation: Window
    test: Window


def window_between(series: Sequence[Series], first: np.datetime64, last: np.datetime64) -> Window:
    """The bars from `first` to `last`, both included."""
    found = (
        Rows(index, int(one.time.searchsorted(first)), int(one.time.searchsorted(last, side="right")))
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
    return Packed(table_of(window) + np.array([first_series, 0, 0]))


def spanning(first: Window, second: Window) -> Window:
    """The bars of two windows, one after the other, and those between them."""
    starts = {rows.series: rows.start for rows in (*second, *first)}
    stops = {rows.series: rows.stop for rows in (*first, *second)}
    return tuple(Rows(series, starts[series], stops[series]) for series in sorted(starts))


def bars_by_part(window: Window) -> Integers:
    _, start, stop = table_of(window).T
    return stop - start


def bar_count(window: Window) -> int:
    return int(bars_by_part(window).sum())


def latest(window: Window, bars: int) -> Window:
    """Take about that many bars from the end of the window: the same share of each part, and at least two."""
    series, start, stop = table_of(window).T
    kept = np.round((stop - start) * min(bars / bar_count(window), 1.0)).astype(np.int64)
    return Packed(np.column_stack([series, np.maximum(stop - np.maximum(kept, 2), start), stop]))


def in_pieces(window: Window, longest: int) -> Window:
    """The same bars in nearly equal pieces. Neighbours share a bar, so that no return between two bars is lost."""
    pieces = []
    for series, start, stop in window:
        cuts = np.linspace(start, stop - 1, -(-(stop - start) // longest) + 1).round().astype(int).tolist()
        pieces += [Rows(series, first, last + 1) for first, last in pairwise(cuts)]
    return tuple(pieces)
