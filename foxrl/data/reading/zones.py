"""Time zones by name, and wall-clock times turned to UTC."""

import datetime
import functools
import re
import zoneinfo
from collections.abc import Iterable

import numpy as np
import pandas as pd

from foxrl.data.bars import Integers
from foxrl.data.calendar import DAY_NS

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT

# Only abbreviations with one meaning in market data: CST and IST have several.
_HOURS_EAST = {
    **dict.fromkeys(("Z", "UTC", "GMT", "UT"), 0),
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "BST": 1,
    "CEST": 2,
    "EEST": 3,
    "JST": 9,
    "KST": 9,
    "HKT": 8,
    "SGT": 8,
    "AEST": 10,
    "AEDT": 11,
}
# Where several zones fit a file's offsets, the first of these is meant.
_EXCHANGES = (
    *("America/New_York", "America/Chicago", "Europe/London", "Europe/Berlin", "Europe/Athens", "Asia/Tokyo"),
    *("Asia/Shanghai", "Asia/Kolkata", "Australia/Sydney", "America/Sao_Paulo"),
)
_OFFSET = re.compile(r"(?:UTC|GMT)?\s*([+-]?)(\d{1,2})(?::?([0-5]\d))?", re.IGNORECASE)


@functools.lru_cache(maxsize=256)
def find_zone(name: str) -> datetime.tzinfo | None:
    """The zone of an IANA name, an abbreviation or an offset such as UTC+2; None if it is none of them."""
    if name.upper() in _HOURS_EAST:
        return datetime.timezone(datetime.timedelta(hours=_HOURS_EAST[name.upper()]))
    if match := _OFFSET.fullmatch(name):
        offset = datetime.timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return datetime.timezone(-offset if match[1] == "-" else offset) if int(match[2]) <= 14 else None
    try:
        return zoneinfo.ZoneInfo("America/New_York" if name == "ET" else name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None


def offset_in(text: str) -> int | None:
    """The seconds east of UTC with which a time ends, as in 09:30-05:00 or 09:30 EST."""
    match = re.search(r":\d\d(?:[.,]\d+)?\s*(?:[AP]M)?\s*((?:UTC|GMT)?[+-]\d\d?:?(?:\d\d)?|[A-Z]{1,4})$", text)
    offset = (zone := match and find_zone(match[1])) and zone.utcoffset(None)
    return int(offset.total_seconds()) if isinstance(offset, datetime.timedelta) else None


@functools.lru_cache(maxsize=256)
def zone_of_offsets(samples: tuple[tuple[int, int], ...]) -> datetime.tzinfo | None:
    """A zone that has these offsets at these times, both in seconds. None if none has, or if all are of UTC."""
    offsets = {offset for _, offset in samples}
    if not any(offsets):
        return None

    def first_that_fits(names: Iterable[str]) -> datetime.tzinfo | None:
        for zone in filter(None, map(find_zone, names)):
            shown = (datetime.datetime.fromtimestamp(time, zone).utcoffset() for time, _ in samples)
            if all(own == datetime.timedelta(seconds=offset) for own, (_, offset) in zip(shown, samples, strict=True)):
                return zone
        return None

    if zone := first_that_fits(_EXCHANGES):
        return zone
    if len(offsets) == 1:
        return datetime.timezone(datetime.timedelta(seconds=offsets.pop()))
    return first_that_fits(sorted(name for name in zoneinfo.available_timezones() if "/" in name))


def to_wall_clock(utc: Integers, zone: datetime.tzinfo) -> Integers:
    return _integers(_index(utc).tz_localize("UTC").tz_convert(zone).tz_localize(None))


def midnights(times: Integers, zone: datetime.tzinfo | None) -> Integers | None:
    """The wall-clock times in the zone, if each is the start of a day."""
    for part in (times[:100], times):  # The first few spare most intraday files the work.
        wall = part if zone is None else to_wall_clock(part, zone)
        known = wall != NO_TIME
        dates = np.where(known, wall - wall % DAY_NS, NO_TIME)
        if (part != (dates if zone is None else day_starts_to_utc(dates, zone))).any():
            return None
    return dates


def day_starts_to_utc(dates: Integers, zone: datetime.tzinfo) -> Integers:
    """The start of each date in UTC. Where the clocks change at midnight, the day starts at its first instant."""
    earlier = np.ones(len(dates), dtype=bool)
    return _integers(_index(dates).tz_localize(zone, ambiguous=earlier, nonexistent="shift_forward"))


def to_utc(wall: Integers, zone: datetime.tzinfo, symbol_codes: Integers | None = None) -> Integers:
    """The times in UTC. NO_TIME for one that the clocks skipped, or showed twice with the rows' order no guide."""
    known = wall[wall != NO_TIME]
    if not (known % DAY_NS).any():
        return day_starts_to_utc(wall, zone)
    summer, winter = (
        _integers(_index(wall).tz_localize(zone, ambiguous=np.full(len(wall), flag), nonexistent="NaT"))
        for flag in (True, False)
    )
    twice = np.flatnonzero(summer != winter)
    earlier, later = np.minimum(summer, winter), np.maximum(summer, winter)
    utc = np.where(summer == winter, summer, NO_TIME)
    codes = np.zeros(len(wall), np.int64) if symbol_codes is None else symbol_codes
    for code, day in set(zip(codes[twice].tolist(), (wall[twice] // DAY_NS).tolist(), strict=True)):
        rows = twice[(codes[twice] == code) & (wall[twice] // DAY_NS == day)]
        own = wall[(codes == code) & (wall != NO_TIME)]
        if own[0] > own[-1]:
            rows = rows[::-1]
        turns = np.flatnonzero(np.diff(wall[rows]) <= 0) + 1
        if len(turns) == 1:
            utc[rows] = np.concatenate((earlier[rows[: turns[0]]], later[rows[turns[0] :]]))
    return utc


def _index(times: Integers) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times.view("datetime64[ns]"))


def _integers(index: pd.DatetimeIndex) -> Integers:
    return index.as_unit("ns").to_numpy("datetime64[ns]").view(np.int64).copy()
