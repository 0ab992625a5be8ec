"""What the times of a series say: its bar length, its bars a year, and how to print them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.errors import FoxrlError

SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
DAY_NS = 24 * HOUR_NS
UNIT_NS: dict[Any, int] = {"s": SECOND_NS, "ms": 10**6, "us": 10**3, "ns": 1}
_YEAR_DAYS = 365.25
_EXCHANGE_DAYS = 252
_LONG_HOLE_NS = 14 * DAY_NS  # longer than any exchange's holidays


def nanoseconds(times: NDArray[np.datetime64]) -> NDArray[np.int64]:
    """Times as nanoseconds since 1970, without a copy where they already are."""
    return np.asarray(times, dtype="datetime64[ns]").view(np.int64)


def bar_length_ns(times: NDArray[np.datetime64]) -> int:
    """The usual step between sorted times: the lower median, which is always a step that occurs. 0 for a single bar."""
    steps = np.diff(nanoseconds(times))
    if not len(steps):
        return 0
    steps.sort()  # partitioning is many times slower where most steps are equal
    return int(steps[(len(steps) - 1) // 2])


def duration_text(length_ns: int) -> str:
    """A length in its largest whole unit, as `data.resample` spells it: 5min, 4h, 1d, 1mo."""
    days = length_ns / DAY_NS
    for months, shortest, longest in ((1, 28, 31), (3, 89, 92), (12, 365, 366)):
        if shortest <= days <= longest:
            return f"{months}mo"
    units = (("w", 7 * DAY_NS), ("d", DAY_NS), ("h", HOUR_NS), ("min", 60 * SECOND_NS), ("s", SECOND_NS))
    for name, unit in units:
        if length_ns >= unit and length_ns % unit == 0:
            return f"{length_ns // unit}{name}"
    return f"{length_ns / SECOND_NS:g}s"


def bars_per_year(times: NDArray[np.datetime64]) -> float:
    """How many bars a year holds, at the pace of these sorted times.

    This is bars a trading day times trading days a year, both counted in the data, so nights, weekends and holidays
    count for nothing. Less than a year of a weekday market may show none of its holidays, and is held to 252 days.
    Long holes are left out, and so is a bar that stands alone between them.
    """
    if len(times) < 2:
        raise FoxrlError("Bars a year cannot be measured on fewer than 2 bars.")
    stamps, step = nanoseconds(times), bar_length_ns(times)
    steps = np.diff(stamps)
    # A step of over 292 years wraps round to below zero.
    is_hole = (steps > max(_LONG_HOLE_NS, 4.5 * step)) | (steps < 0)
    if is_hole.all():
        raise FoxrlError("Bars a year cannot be measured on bars that are centuries apart. Check their dates.")
    span_days = float(steps.sum(where=~is_hole, dtype=np.float64)) / DAY_NS
    never_closes = span_days < 7 and steps.max(where=~is_hole, initial=0) < 4 * HOUR_NS
    if step >= 4 * DAY_NS or never_closes or span_days < 0.9:
        return int(np.count_nonzero(~is_hole)) * _YEAR_DAYS / span_days

    runs = [_trading_days(run) for run in np.split(stamps, np.flatnonzero(is_hole) + 1) if len(run) > 1]
    days, counts = (np.concatenate(column) for column in zip(*runs, strict=True))
    # The data may begin and end in the middle of a session, and so may a hole.
    lasts = np.cumsum([len(own) for own, _ in runs]) - 1
    firsts = np.append(0, lasts[:-1] + 1)
    whole = np.ones(len(days), dtype=bool)
    for ends in (firsts, lasts):
        whole[ends] = counts[ends] >= np.median(counts)
    bars_a_day = float(counts[whole].mean())

    weekdays = np.bincount((days + 3) % 7, minlength=7) > 0  # 1970-01-01 was a Thursday
    if span_days < 7:
        weekdays[: 7 if weekdays[5:].any() else 5] = True
    begins, stops = days[firsts].astype("datetime64[D]"), (days[lasts] + 1).astype("datetime64[D]")
    possible_days = int(np.busday_count(begins, stops, weekmask=weekdays.tolist()).sum())
    days_a_year = len(days) / possible_days * int(weekdays.sum()) * _YEAR_DAYS / 7
    round_the_clock = step < 20 * HOUR_NS <= bars_a_day * step
    if span_days < 365 and not weekdays[5:].any() and not round_the_clock:
        days_a_year = min(days_a_year, _EXCHANGE_DAYS)
    return bars_a_day * days_a_year


def _trading_days(stamps: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The days that have bars, counted from 1970, and the bars of each."""
    day_of_bar = stamps // DAY_NS
    starts = np.concatenate(([0], np.flatnonzero(np.diff(day_of_bar)) + 1))
    return day_of_bar[starts], np.diff(starts, append=len(stamps))


def iso_times(times: NDArray[np.datetime64], zoned: bool) -> NDArray[np.str_]:
    """ISO 8601 text, ending in +00:00 if zoned, with as many sub-second digits as the times need."""
    stamps = nanoseconds(times)
    unit = next(unit for unit, size in UNIT_NS.items() if not (stamps % size).any())
    width = len(str(np.datetime64(0, unit)))
    text = np.datetime_as_string(stamps.view("datetime64[ns]"), unit=unit).astype(f"U{width}")
    return np.char.add(text, "+00:00") if zoned else text


def iso_time(time: np.datetime64, zoned: bool) -> str:
    """One time, as `iso_times` writes it."""
    return str(iso_times(np.array([time]), zoned)[0])
