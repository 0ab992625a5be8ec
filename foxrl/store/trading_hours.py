"""When the training bars' market was open, which tells a hole in later bars from a night, a weekend or a holiday."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Series, timeline
from foxrl.data.calendar import DAY_NS, SECOND_NS, nanoseconds
from foxrl.data.clock import day_clock
from foxrl.data.reading.zones import day_starts_to_utc, find_zone, midnights, to_wall_clock

Stamps = NDArray[np.int64]

_WEEK_NS = 7 * DAY_NS
# Each divides a week. A slot is the first of these that holds a bar.
_SLOTS_NS = [60 * SECOND_NS * minutes for minutes in (1, 5, 15, 30, 60, 120, 240, 360, 720, 1440)]
# An hour that daylight saving opens for a part of the year has bars in a smaller share of the weeks.
_OPEN_SHARE = 0.75
# A market that closes may take this many days off, even if the training bars showed no holiday.
_HOLIDAYS = 3
_LONGEST_HOLIDAY_NS = 14 * DAY_NS
_RECENT_DAYS = 21


@dataclass(frozen=True, eq=False)
class TradingHours:
    """A market's week. With no open slots, as for bars of over a day, only a pause of over a week is a hole."""

    bar_ns: int
    open_slots: str = ""  # for each slot of the week from Thursday on, 1 if it usually has a bar
    # How many open slots a symbol's training bars have passed over: within a date, and from one date to another.
    missed_within: int = 0
    missed_across: int = 0
    day_ends: int = DAY_NS  # the usual time of a day's last bar, in nanoseconds after its start
    # For daily or longer bars with a zone: the one in which their dates begin, and whether all are at its midnights.
    date_zone: str | None = None
    on_dates: bool = False

    def holes(self, times: NDArray[np.datetime64]) -> NDArray[np.bool_]:
        """Say for each time but the first whether bars are missing before it."""
        stamps = nanoseconds(times)
        steps = stamps[1:] - stamps[:-1]
        if not self.open_slots or steps.max(initial=0) <= self.bar_ns:  # bars in a row pass over no slot
            return steps > max(_WEEK_NS, 1.6 * self.bar_ns)
        return self._missed(stamps) > np.where(_same_date(stamps), self.missed_within, self.missed_across)

    def is_hole(self, earlier: np.datetime64, later: np.datetime64) -> bool:
        return bool(self.holes(np.array([earlier, later]))[0])

    def missed(self, earlier: np.datetime64, later: np.datetime64) -> int:
        """Count the slots between two times in which the market was usually open."""
        return int(self._missed(nanoseconds(np.array([earlier, later])))[0]) if self.open_slots else 0

    def ends_day(self, series: Series) -> NDArray[np.bool_]:
        """Say whether each bar is its day's last, by the clock. Only the next bar could show it for sure."""
        clocks = day_clock(series.time, series.venue) % DAY_NS
        return (clocks >= self.day_ends) | (clocks + self.bar_ns >= DAY_NS)

    def stamp(self, time: pd.Timestamp) -> int:
        """Give a time in nanoseconds. A daily bar at its own midnight is moved as by the reader (docs/data.md)."""
        zone = None if self.date_zone is None else find_zone(self.date_zone)
        if zone is None or (dates := midnights(np.array([time.value]), time.tzinfo)) is None:
            return time.value
        moves = self.on_dates or time.tz_convert(zone).date() != time.date()
        return int(day_starts_to_utc(dates, zone)[0]) if moves else time.value

    @cached_property
    def _open_before(self) -> Stamps:
        return np.cumsum([0, *map(int, self.open_slots)])

    def _missed(self, stamps: Stamps) -> Stamps:
        """Count the open slots between each time and the next."""
        count, before = len(self.open_slots), self._open_before
        weeks, slots = np.divmod(stamps // (_WEEK_NS // count), count)
        earlier = weeks * before[-1]
        return np.maximum((earlier + before[slots])[1:] - (earlier + before[slots + 1])[:-1], 0)


def trading_hours_of(series: Sequence[Series], bar_ns: int) -> TradingHours:
    stamps = nanoseconds(timeline(series))
    longest = max(series, key=len)
    day_ends = _day_ends(day_clock(longest.time, longest.venue))
    open_slots = _open_slots(stamps, bar_ns)
    if not open_slots.any():
        return TradingHours(bar_ns, day_ends=day_ends)

    weekly = TradingHours(bar_ns, "".join(map(str, open_slots.astype(int))))
    within = across = 0
    for one in series:
        own = nanoseconds(one.time)
        missed = np.where(np.diff(own) <= _LONGEST_HOLIDAY_NS, weekly._missed(own), 0)
        within, across = max(within, _recurring(missed[_same_date(own)])), max(across, _recurring(missed))
    by_day = open_slots.reshape(7, -1).sum(axis=1)
    if not by_day.all() or by_day.min() < by_day.max() / 2:
        across = max(across, _HOLIDAYS * int(by_day.max()))
    return TradingHours(bar_ns, weekly.open_slots, within, across, day_ends)


def dating_of(bars: Bars, bar_ns: int) -> dict[str, Any]:
    """Give the last two fields of TradingHours."""
    if not bars.zoned or bar_ns < 0.9 * DAY_NS:
        return {}
    zone, stamps = bars.timing.zone or datetime.UTC, nanoseconds(timeline(bars.series))
    # Bars that are late in their day are stamped at their close.
    if (to_wall_clock(stamps, zone) % DAY_NS > DAY_NS // 2).mean() > 0.25:
        return {}
    return {"date_zone": str(zone), "on_dates": midnights(stamps, zone) is not None}


def _open_slots(stamps: Stamps, bar_ns: int) -> NDArray[np.bool_]:
    """Find the week's slots that usually have a bar. Bars of more than a day have no slots."""
    slot_ns = next((length for length in _SLOTS_NS if length >= bar_ns), None)
    if slot_ns is None:
        return np.zeros(0, bool)
    count, filled = _WEEK_NS // slot_ns, pd.unique(stamps // slot_ns)
    # Only the weeks that have bars count, so that the training bars' own holes close no slot.
    possible = (pd.unique(filled // count)[:, None] * count + np.arange(count)).ravel()
    possible = possible[(filled[0] <= possible) & (possible <= filled[-1])]
    with_bars, weeks = (np.bincount(slots % count, minlength=count) for slots in (filled, possible))
    return with_bars >= _OPEN_SHARE * np.maximum(weeks, 1)


def _same_date(stamps: Stamps) -> NDArray[np.bool_]:
    return np.asarray(np.diff(stamps // DAY_NS) == 0)


def _recurring(missed: Stamps) -> int:
    """Give the second largest, since a pause that happened once may have been a hole itself."""
    return int(np.partition(missed, -2)[-2]) if len(missed) > 1 else 0


def _day_ends(stamps: Stamps) -> int:
    latest = (stamps[:-1] % DAY_NS)[~_same_date(stamps)][-_RECENT_DAYS:]
    return int(np.sort(latest)[len(latest) // 2]) if len(latest) else DAY_NS
