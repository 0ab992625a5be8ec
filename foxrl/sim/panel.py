"""The bars of a market's symbols, by time."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Series, Venue
from foxrl.data.calendar import DAY_NS, HOUR_NS, bars_per_year, nanoseconds
from foxrl.data.clock import wall_clock
from foxrl.data.splits import Packed, Window, table_of
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.records import CONSTANTS, DTYPES, Record, record


def dates_of(times: NDArray[np.datetime64], venue: Venue) -> Record:
    """Give each time's Date. A month's parts are its weekdays, counted from its nearer end, so that turns align."""
    wall, parts = wall_clock(times, venue), CONSTANTS["MONTH_PARTS"]
    days = (wall - venue.day_start_ns).view("M8[ns]").astype("M8[D]")
    months = days.astype("M8[M]")
    since = np.busday_count(months.astype("M8[D]"), days)
    until = np.busday_count(days, (months + np.timedelta64(1, "M")).astype("M8[D]"))
    dates = np.zeros(len(days), DTYPES["Date"])
    dates["hour"] = wall % DAY_NS // HOUR_NS
    dates["weekday"] = (days.view(np.int64) + 3) % 7
    dates["month"] = months.view(np.int64) % 12
    dates["month_part"] = part = np.where(since < parts // 2, since, np.maximum(parts - until, parts // 2) % parts)
    dates["month_sine"], dates["month_cosine"] = (wave(2 * np.pi * part / parts).round(6) for wave in (np.sin, np.cos))
    return dates


def places_in(times: NDArray[np.datetime64], own: NDArray[np.datetime64]) -> NDArray[np.intp]:
    """Find the places of some of the times among all."""
    return np.arange(len(times)) if len(own) == len(times) else np.searchsorted(times, own)


class Schedule:
    """Which symbols have a bar at which time. A market and its nulls share one.

    Each series' first `history` bars are left out: they only give the later ones their features.
    """

    def __init__(self, series: Sequence[Series], history: Sequence[int]) -> None:
        self.history = tuple(history)
        # A time has one date for all symbols, so those of several zones go by UTC.
        self._venue = series[0].venue if len({str(one.venue.zone) for one in series}) == 1 else Venue()
        own = [one.time[skipped:] for one, skipped in zip(series, history, strict=True)]
        longest = max(own, key=len)
        others = [times for times in own if not np.array_equal(times.view("i8"), longest.view("i8"))]
        self.times = np.unique(np.concatenate([longest, *others])) if others else longest
        self.rows = np.cumsum([0, *map(len, series)])  # where each series starts, and where the last one stops
        self._all = np.arange(len(self.times))
        self.places = [self._all if len(times) == len(self.times) else places_in(self.times, times) for times in own]
        self._rates: dict[tuple[int, int], float] = {}
        self._uploaded: dict[tuple[Backend, str], Buffer] = {}

    @cached_property
    def by_row(self) -> NDArray[np.int32]:
        """Give each row's place among the times. History has that of its series' first other bar."""
        found = np.zeros(self.rows[-1], np.int32)
        for places, skipped, (start, stop) in zip(self.places, self.history, pairwise(self.rows), strict=True):
            found[start : start + skipped] = places[0] if len(places) else 0
            found[start + skipped : stop] = places
        return found

    @cached_property
    def starts(self) -> NDArray[np.int32]:
        counts = np.zeros(len(self.times), np.int32)
        for places in self.places:
            counts[slice(None) if places is self._all else places] += 1
        return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)

    @cached_property
    def entries(self) -> Record:
        entries = np.zeros(self.starts[-1], DTYPES["Entry"])
        free = self.starts[:-1].copy()
        if all(places is self._all for places in self.places):
            grid = entries.reshape(len(self), len(self.places))
            grid["symbol"] = np.arange(len(self.places))
            grid["row"] = self.rows[1:] - len(self) + self._all[:, None]
            return entries
        for symbol, (places, stop) in enumerate(zip(self.places, self.rows[1:], strict=True)):
            slots = free[places]
            entries["symbol"][slots], entries["row"][slots] = symbol, np.arange(stop - len(places), stop)
            free[places] = slots + 1
        return entries

    def __len__(self) -> int:
        return len(self.times)

    def at(self, time: int) -> Record:
        """Give the Entry of each symbol that has a bar at that time."""
        return self.entries[self.starts[time] : self.starts[time + 1]]

    def buffer(self, backend: Backend, name: str) -> Buffer:
        """Upload one of its arrays, only once."""
        if (backend, name) not in self._uploaded:
            self._uploaded.setdefault((backend, name), backend.upload(getattr(self, name)))
        return self._uploaded[backend, name]

    @cached_property
    def days(self) -> NDArray[np.float64]:
        """Count the days from each time back to the one before."""
        stamps = nanoseconds(self.times)
        return np.diff(stamps, prepend=stamps[0]) / DAY_NS

    @cached_property
    def stops(self) -> NDArray[np.int32]:
        return self.rows[1:].astype(np.int32)

    @cached_property
    def dates(self) -> Record:
        return dates_of(self.times, self._venue)

    def times_a_year(self, first: int, stop: int) -> float:
        if (first, stop) not in self._rates:
            self._rates[first, stop] = bars_per_year(self.times[first:stop])
        return self._rates[first, stop]

    def settled(self, bars: int) -> NDArray[np.int32]:
        """Find, for each time, the time by which all its symbols have had that many more bars."""
        latest = np.arange(len(self), dtype=np.int32)
        for places in {id(places): places for places in self.places}.values():
            later = places[np.minimum(np.arange(len(places)) + bars, len(places) - 1)]
            latest[places] = np.maximum(latest[places], later)
        return latest


class Panel:
    """One market among those of some MarketData: a Schedule, and where its series and rows start."""

    def __init__(self, schedule: Schedule, first_series: int, first_row: int) -> None:
        self.schedule, self.first_series, self.first_row = schedule, first_series, first_row
        self.symbols, self.bars = len(schedule.places), int(schedule.rows[-1])

    @cached_property
    def window(self) -> Window:
        """Give all its bars as a window."""
        bars = np.diff(self.schedule.rows)
        return Packed(np.column_stack([self.first_series + np.arange(self.symbols), np.zeros_like(bars), bars]))

    def record(self, backend: Backend) -> Record:
        starts, entries = (self.schedule.buffer(backend, name) for name in ("starts", "entries"))
        return record("Panel", starts=starts, entries=entries, first_row=self.first_row, symbols=self.symbols)

    def times_of(self, window: Window) -> tuple[int, int]:
        """Find the first of a window's times, and the one after its last."""
        series, start, stop = table_of(window).T
        firsts, places = self.schedule.rows[series - self.first_series], self.schedule.by_row
        return int(places[firsts + start].min()), int(places[firsts + stop - 1].max()) + 1

    def rows_of(self, series: int, start: int, stop: int) -> slice:
        """Locate some bars in an array that has an element for each of the panel's rows."""
        first = int(self.schedule.rows[series - self.first_series])
        return slice(first + start, first + stop)


def panels_of(markets: Sequence[Sequence[Series]], history: Sequence[int]) -> list[Panel]:
    panels, first_series, first_row = [], 0, 0
    schedules: dict[tuple[int, ...], Schedule] = {}
    for own in markets:
        skipped = history[first_series : first_series + len(own)]
        if (key := (*(id(one.time) for one in own), *skipped)) not in schedules:
            schedules[key] = Schedule(own, skipped)
        panels.append(Panel(schedules[key], first_series, first_row))
        first_series, first_row = first_series + len(own), first_row + panels[-1].bars
    return panels
