"""When a bar ends, by its stamp and its market's clock."""

import time

import numpy as np
import pandas as pd

from foxrl.data.bars import Series
from foxrl.data.calendar import DAY_NS, HOUR_NS, SECOND_NS
from foxrl.data.clock import wall_clock
from foxrl.store.trading_hours import TradingHours

# How far a market's clock may be ahead of UTC, and behind it.
_MOST_AHEAD, _MOST_BEHIND = np.timedelta64(14, "h"), np.timedelta64(10, "h")
_DAY, _LAST_MINUTE = pd.Timedelta(days=1), pd.Timedelta(hours=23, minutes=59)
_FRIDAY, _SATURDAY = 4, 5
_RECENT = 30  # bars, which show how the source stamps them


def now() -> np.datetime64:
    """Give the time in UTC."""
    return np.datetime64(time.time_ns(), "ns")


def is_ahead(stamp: np.datetime64, bar_ns: int, at: np.datetime64) -> bool:
    """Say whether a bar had yet to begin at a time in UTC, on any clock and even if it is stamped at its end."""
    longest = np.timedelta64(int(1.12 * bar_ns) // SECOND_NS, "s")  # a month has 28 days to 31
    return bool(stamp > at + _MOST_AHEAD + longest)


def ended_bars(series: Series, hours: TradingHours, at: np.datetime64, zoned: bool, by_end: bool) -> int:
    """Count the bars that had surely ended at a time in UTC. `by_end` is data.label=end."""
    if hours.bar_ns >= DAY_NS - HOUR_NS:
        starts = series.time[-_RECENT:] + np.timedelta64(series.day_offset_ns, "ns")
        stamps = pd.DatetimeIndex(wall_clock(starts, series.venue))
        ends = _ends(stamps, round(hours.bar_ns / DAY_NS), by_end).as_unit("ns")
        return len(series) - int((ends > pd.Timestamp(wall_clock(np.array([at]), series.venue)[0])).sum())
    times = series.time + np.timedelta64(0 if by_end else hours.bar_ns, "ns")
    if zoned:
        return int(np.searchsorted(times, at, "right"))
    # The clock is not known, but a bar that has a later one has ended. A market that never closes has no clock of its
    # own, so its times are UTC or this machine's.
    local = np.timedelta64(time.localtime().tm_gmtoff, "s")
    earliest = at - _MOST_BEHIND if "0" in hours.open_slots else min(at, at + local)
    return len(series) - bool(times[-1] > earliest)


def _ends(stamps: pd.DatetimeIndex, days: int, by_end: bool) -> pd.DatetimeIndex:
    """Give the ends of bars of a day or more, on their own clock. A date says nothing of the hour of the close."""
    dates = stamps.normalize()
    if days >= 28:
        months = dates.to_period("M")
        if by_end or np.median(dates.day) > 20:
            return (months + 1).to_timestamp()
        return pd.DatetimeIndex(dates.where(dates.day > 5, months.to_timestamp()) + pd.DateOffset(months=days // 28))
    weekday = int(np.bincount(dates.day_of_week).argmax())
    if days == 7 and (by_end or weekday in (_FRIDAY, _SATURDAY)):  # the running week may have its latest day's date
        return dates + pd.to_timedelta((weekday - dates.day_of_week) % 7 + 1, "D")
    clocks = stamps - dates
    if clocks.min() >= _LAST_MINUTE or (by_end and clocks.min() > pd.Timedelta(0)):
        return stamps
    # Sessions from Monday to Friday end within their dates, whether they are stamped at the open or at the close.
    is_session = days == 1 and len(stamps) > 5 and dates.day_of_week.max() <= _FRIDAY
    return (dates if is_session else stamps) + days * _DAY
