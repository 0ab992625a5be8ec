"""Dates that cut the bars, as `data.split` and `data.holdout` give them. Each is read as `data.start` would be."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars, timeline
from foxrl.data.calendar import iso_time, nanoseconds
from foxrl.data.options import ReadOptions
from foxrl.data.reading.periods import in_period
from foxrl.data.reading.settings import check_options, parse_bound
from foxrl.data.splits import are_dates
from foxrl.errors import FoxrlError, PeriodError

# A date and a time may be in zones, and on trading days, that are up to this far apart.
_UNCERTAIN = pd.Timedelta(days=2)


def times_before(bars: Bars, options: ReadOptions, key: str, date: Any) -> int:
    """How many of the bars' times come before the date that this key gives."""
    label = "start" if options.resample else options.label  # a resampled bar is named by its start
    zone = options.timezone or (None if options.literal else bars.timing.zone)
    settings = check_options({"timezone": zone, "day_starts": options.day_starts, "label": label})
    later = in_period(nanoseconds(timeline(bars.series)), bars.zoned, replace(settings, start=parse_bound(key, date)))
    return int(np.count_nonzero(~later))


def split_shares(
    bars: Bars, options: ReadOptions, split: Sequence[Any], folds: int = 1, gap: int = 0
) -> Sequence[float]:
    """`data.split` as shares. In a study, they put the first fold's windows on the dates, with a gap before each."""
    if not are_dates(split):
        return split
    times = timeline(bars.series)
    validation, test = (times_before(bars, options, "data.split", date) for date in split)
    counts = {"training": validation, "validation": test - validation, "test": len(times) - test}
    for name, count in counts.items():
        if count <= 0:
            first, last = (iso_time(time, bars.zoned) for time in times[[0, -1]])
            raise FoxrlError(
                f"data.split=[{split[0]},{split[1]}] leaves no {name} bars: those of {bars.source} run from {first} to "
                f"{last}. Give the first date of validation, and then the first date of the test."
            )
    sizes = (max(counts["training"] - gap, 1), max(counts["validation"] - gap, 1), counts["test"] / folds)
    return [size / len(times) for size in sizes]


def end_before(holdout: Any, end: Any) -> Any:
    """The `data.end` that keeps no bar from `holdout` on, and none after `end`."""
    sealed = parse_bound("data.holdout", holdout)
    if end is not None:
        given = parse_bound("data.end", end, is_end=True)
        lead = sealed.instant.tz_localize(None) - given.instant.tz_localize(None)
        if (given.is_date, given.instant.tz) != (sealed.is_date, sealed.instant.tz) and abs(lead) < _UNCERTAIN:
            raise PeriodError(
                f"data.end={end} and data.holdout={holdout} are close, and are written in different ways. Give both "
                "as dates, or both as times of one zone, or leave data.end out."
            )
        if lead > pd.Timedelta(0):
            return end
    last = sealed.instant - pd.Timedelta(1, "ns")
    return last.date().isoformat() if sealed.is_date else last.isoformat()
