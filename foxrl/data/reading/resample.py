"""Longer bars from shorter ones."""

import datetime
import re
from dataclasses import dataclass

import numpy as np

from foxrl.data.bars import Series
from foxrl.data.calendar import DAY_NS, HOUR_NS, SECOND_NS, bar_length_ns, duration_text, nanoseconds
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Integers
from foxrl.data.reading.zones import day_starts_to_utc, to_wall_clock
from foxrl.errors import FoxrlError

_MONTH_NS = 31 * DAY_NS
_WEEK_NS = 7 * DAY_NS
_FIRST_MONDAY_NS = 4 * DAY_NS
_UNITS = {
    **dict.fromkeys(("s", "sec", "second"), SECOND_NS),
    **dict.fromkeys(("m", "t", "min", "minute"), 60 * SECOND_NS),
    **dict.fromkeys(("h", "hr", "hour"), HOUR_NS),
    **dict.fromkeys(("d", "day"), DAY_NS),
    **dict.fromkeys(("w", "wk", "week"), _WEEK_NS),
    **dict.fromkeys(("mo", "month"), _MONTH_NS),
}


@dataclass(frozen=True)
class Rule:
    text: str
    length_ns: int  # the longest that a bar can be
    months: int  # 0 for bars of a fixed length


def parse_rule(text: str) -> Rule:
    match = re.fullmatch(r"(\d{0,5})\s*([A-Za-z]+)", text.strip())
    if match and match[2] == "M":
        raise FoxrlError(f"data.resample={text} could be minutes or months: write {match[1]}min or {match[1]}mo.")
    name = match[2].lower() if match else ""
    unit = _UNITS.get(name.removesuffix("s") if len(name) > 2 else name, 0)
    count = int(match[1] or 1) if match else 0
    if not 0 < count * unit <= 120 * _MONTH_NS:
        raise FoxrlError(f"data.resample={text} is not a bar length such as 30s, 15min, 4h, 1d, 1w or 1mo.")
    return Rule(text, count * unit, count if unit == _MONTH_NS else 0)


def resample(series: Series, rule: Rule, zone: datetime.tzinfo | None, source: str, notes: Notes) -> Series:
    """Each new bar is made of the bars that start in its period, and of no others. Empty periods give no bar."""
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
    periods = _period_starts(times, rule, zone)
    first = np.concatenate(([0], np.flatnonzero(np.diff(periods)) + 1))
    last = np.append(first[1:], len(times)) - 1
    sizes = last - first + 1
    notes.count(f"Bars merged into {rule.text} bars, each named by the start of its period", len(times), series.symbol)
    if sizes[-1] < np.median(sizes):
        notes.count("Last resampled bars that hold fewer bars than usual, and may be unfinished", 1, series.symbol)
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
    )


def _period_starts(times: Integers, rule: Rule, zone: datetime.tzinfo | None) -> Integers:
    wall = times if zone is None else to_wall_clock(times, zone)
    if rule.months:
        months = wall.view("datetime64[ns]").astype("datetime64[M]").view(np.int64)
        starts = nanoseconds((months - months % rule.months).view("datetime64[M]"))
    else:
        origin = _FIRST_MONDAY_NS if rule.length_ns % _WEEK_NS == 0 else 0
        starts = wall - (wall - origin) % rule.length_ns
    if zone is None:
        return starts
    if rule.length_ns <= HOUR_NS:
        # Keeps apart the two hours that share a name when the clocks go back.
        return np.maximum.accumulate(times - (wall - starts))
    return np.maximum.accumulate(day_starts_to_utc(starts, zone))
