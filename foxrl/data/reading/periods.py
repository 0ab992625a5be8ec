"""Finds which day or period a bar belongs to: for `start` and `end`, for resampling, and in a night session."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foxrl.data.bars import FUNDING, BarTiming, Integers, Mask, Series, Stretch
from foxrl.data.calendar import DAY_NS, HOUR_NS, bar_length_ns, duration_text, iso_time, nanoseconds
from foxrl.data.labels import labels_at
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.settings import WEEK_NS, Bound, Frequency, Settings
from foxrl.data.reading.table import Table, rows_by_symbol
from foxrl.data.reading.zones import NO_TIME, day_starts_to_utc, midnights, to_wall_clock
from foxrl.errors import FoxrlError, PeriodError

_FIRST_MONDAY_NS = 4 * DAY_NS
_DAWN_NS = 7 * HOUR_NS


def with_timing(settings: Settings, timing: BarTiming) -> Settings:
    """The settings, with what was said of the bars' times when they were read, unless the settings say more."""
    if timing.day_start_ns and not settings.day_start_ns:
        settings = replace(settings, day_start_ns=timing.day_start_ns, zone=settings.zone or timing.zone)
    if not settings.literal:
        settings = replace(settings, zone=settings.zone or timing.zone)
    return replace(settings, labelled_by_end=settings.labelled_by_end or timing.labelled_by_end)


def timing_of(settings: Settings, resampled_before: bool = False) -> BarTiming:
    resampled = resampled_before or settings.resample is not None
    return BarTiming(settings.labelled_by_end and not resampled, settings.day_start_ns, settings.zone, resampled)


def day_rules(times: Integers, settings: Settings) -> tuple[int, int]:
    """When a day starts, and how far a bar's label is past its last instant. Dates alone are subject to neither."""
    rules = settings.day_start_ns, int(settings.labelled_by_end)
    return rules if any(rules) and midnights(times, settings.zone) is None else (0, 0)


def in_period(times: Integers, zoned: bool, settings: Settings) -> Mask:
    inside = np.ones(len(times), dtype=bool)
    if settings.start is not None:
        inside &= times >= _instant(settings.start, times, zoned, settings, is_start=True)
    if settings.end is not None:
        inside &= times <= _instant(settings.end, times, zoned, settings, is_start=False)
    return inside


def empty_period(source: str, times: Sequence[Any]) -> PeriodError:
    span = " to ".join(iso_time(np.datetime64(time, "ns"), zoned=False) for time in (min(times), max(times)))
    return PeriodError(f"{source}: no bars are left between data.start= and data.end=. The data runs from {span}.")


def _instant(bound: Bound, times: Integers, zoned: bool, settings: Settings, is_start: bool) -> int:
    instant = bound.instant
    if instant.tz is not None and not zoned:
        raise PeriodError(
            f"{bound.key}={instant.isoformat()} has a time zone, but the data's times have none. "
            "Leave it out, or give theirs as data.timezone=."
        )
    if bound.is_date:
        instant += np.timedelta64(sum(day_rules(times, settings)), "ns")
    if instant.tz is None and settings.zone is not None:
        instant = instant.tz_localize(settings.zone, ambiguous=is_start, nonexistent="shift_forward")
    return instant.value


def keep_order(table: Table, times: Integers, zoned: bool, symbol_codes: Integers | None, notes: Notes) -> None:
    """Give each row its calendar date, in place, where a session runs over midnight under one date."""
    for _, own in rows_by_symbol(times != NO_TIME, symbol_codes):
        rows = np.arange(len(times))[own] if isinstance(own, slice) else own
        rows = rows if times[rows[0]] <= times[rows[-1]] else rows[::-1]
        time = times[rows]
        too_early = time < np.maximum.accumulate(time)
        if not too_early.any():
            continue
        # Either the small hours carry the date before, or the evening carries the date after.
        is_morning = not zoned and (time[too_early] % DAY_NS < _DAWN_NS).all()
        moved = too_early if is_morning else time > np.minimum.accumulate(time[::-1])[::-1]
        times[rows[moved]] += DAY_NS if is_morning else -DAY_NS
        if (back := np.diff(times[rows]) < 0).any():
            raise FoxrlError(
                f"{table.where(rows[back.argmax() + 1])}: the time goes back here, and moving rows by a day does not "
                "put them in order, so data.order=file cannot keep it. Correct the dates, or leave the option out."
            )
        what = f"Rows dated a day {'later' if is_morning else 'earlier'} to keep their order (data.order=file)"
        notes.count(what, int(moved.sum()), table.where(rows[moved].min()))


def resample(series: Series, rule: Frequency, settings: Settings, source: str, notes: Notes) -> Series:
    """The series in longer bars, each made of just the bars that start in its period. Empty periods give no bar."""
    length = bar_length_ns(series.time)
    # An hour of slack lets days that are 25 hours apart at a change of the clocks count as daily.
    if length > rule.length_ns + (HOUR_NS if rule.length_ns >= DAY_NS else 0):
        raise FoxrlError(
            f"{source}: data.resample={rule.text} is shorter than the {duration_text(length)} bars of {series.symbol}. "
            "Bars can only be made longer."
        )
    times = nanoseconds(series.time)
    if 0 < length < DAY_NS - HOUR_NS and rule.length_ns % length:
        notes.say(
            f"data.resample={rule.text} is not a whole number of {duration_text(length)} bars, so the new bars cover "
            "unequal times."
        )
    day_start, past_end = day_rules(times, settings)
    periods = period_starts(times - past_end, rule, settings.zone, day_start)
    first = np.concatenate(([0], np.flatnonzero(np.diff(periods)) + 1))
    last = np.append(first[1:], len(times)) - 1
    sizes = last - first + 1
    notes.count(f"Bars merged into {rule.text} bars, each named by the start of its period", len(times), series.symbol)
    if sizes[-1] < np.median(sizes):
        what = "Last resampled bars that hold fewer bars than usual, and may be unfinished"
        notes.count(what, 1, series.symbol, "unfinished")
        notes.locate(what, [Stretch(series.symbol, *periods[[-1, -1]].view("datetime64[ns]"))])
    return Series(
        series.symbol,
        periods[first].view("datetime64[ns]"),
        series.open[first],
        np.maximum.reduceat(series.high, first),
        np.minimum.reduceat(series.low, first),
        series.close[last],
        np.add.reduceat(series.volume, first),
        series.features[last],
        None if series.unadjusted_close is None else series.unadjusted_close[last],
        day_offset_ns=series.day_offset_ns + (day_start if rule.length_ns % DAY_NS == 0 else 0),
        delays=series.delays,
        stated={name: np.add.reduceat(x, first) if name == FUNDING else x[last] for name, x in series.stated.items()},
        labels=labels_at(series.labels, last),
        venue=series.venue,
    )


def period_starts(times: Integers, rule: Frequency, zone: datetime.tzinfo | None, day_start: int) -> Integers:
    """The start of each time's period. A day or longer starts at its first date's midnight, whenever trading begins."""
    wall = times if zone is None else to_wall_clock(times, zone)
    if rule.months:
        months = (wall - day_start).view("datetime64[ns]").astype("datetime64[M]").view(np.int64)
        starts = nanoseconds((months - months % rule.months).view("datetime64[M]"))
    else:
        origin = _FIRST_MONDAY_NS if rule.length_ns % WEEK_NS == 0 else 0
        starts = wall - (wall - day_start - origin) % rule.length_ns
        if rule.length_ns % DAY_NS == 0:
            starts -= day_start
    if zone is None:
        return starts
    if rule.length_ns <= HOUR_NS:
        # Keeps apart the two hours that share a name when the clocks go back.
        return np.maximum.accumulate(times - (wall - starts))
    return np.maximum.accumulate(day_starts_to_utc(starts, zone))
