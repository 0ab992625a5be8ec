"""Times stored as numbers: epochs, packed digits such as 20200131, and Excel's day counts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foxrl.data.calendar import DAY_NS, SECOND_NS
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Column, Floats, Integers, Mask, as_floats, as_mask, as_text, is_text
from foxrl.data.reading.zones import NO_TIME

NUMERIC = r"^-?\d+(?:[.,]\d*)?(?:[eE][-+]?\d{1,2})?$"
UNIT_NS = {"s": SECOND_NS, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_LARGEST_NS = 9.2e18
_EXCEL_1970 = 25569


def parse_numeric_times(column: Column, time_format: str | None, notes: Notes) -> tuple[Integers, bool]:
    """Nanoseconds (NO_TIME where unreadable), and whether they are UTC."""
    whole, fraction, known = _numbers(column)
    if not known.any():
        return np.full(len(whole), NO_TIME), False
    if time_format in UNIT_NS:
        return _scale(whole, fraction, known, UNIT_NS[time_format]), True
    typical = float(
        np.quantile(np.abs(whole[known][:: max(1, len(whole) // 1000)].astype(float)), 0.6, method="higher")
    )
    if time_format == "excel" or 10_000 <= typical < 80_000:
        notes.say("Times were read as Excel's count of days since 1900 (data.time_format=excel).")
        known &= (whole > 60) & (whole < 130_000)
        seconds = (whole - _EXCEL_1970) * 86400 + np.round((0 if fraction is None else fraction) * 86400).astype(
            np.int64
        )
        return np.where(known, seconds * SECOND_NS, NO_TIME), False
    digits = len(str(int(typical)))
    if digits in (8, 10, 12, 14, 17) and 18 <= typical // 10 ** (digits - 2) <= 21:
        packed = _unpack(whole, known, digits)
        # Ten digits from 18 up are also the epochs from 2027 on, of which few spell a date and an hour.
        if digits != 10 or (packed != NO_TIME).sum() > 0.9 * known.sum():
            return packed, False
    if digits < 9:
        return np.full(len(whole), NO_TIME), False
    return _epochs(whole, fraction, known, typical, notes), True


def _numbers(column: Column) -> tuple[Integers, Floats | None, Mask]:
    """Whole parts apart from fractions, because a float cannot hold an epoch in nanoseconds."""
    try:
        integers = column.cast(pa.int64())
        return np.array(integers.fill_null(0), dtype=np.int64), None, as_mask(integers.is_valid())
    except pa.ArrowInvalid:
        pass
    exact = None
    if is_text(column):
        column = as_text(column)
        nothing = pa.scalar(None, column.type)
        exact = pc.if_else(pc.match_substring_regex(column, r"^-?(\d{1,18}|[1-8]\d{18})$"), column, nothing)
        # A spreadsheet has rounded an epoch that it shows as 1.63797E+12, and the true time is lost.
        rounded = pc.match_substring_regex(column, r"^\d[.,]\d{1,5}E\+\d\d$")
        readable = pc.and_not(pc.match_substring_regex(column, NUMERIC), rounded)
        column = pc.replace_substring(pc.if_else(readable, column, nothing), ",", ".")
    values = as_floats(column)
    known = np.abs(values) < _LARGEST_NS
    values[~known] = 0
    whole, fraction = np.floor(values).astype(np.int64), values % 1
    if exact is not None:
        whole = np.where(as_mask(exact.is_valid()), np.asarray(exact.cast(pa.int64()).fill_null(0)), whole)
    return whole, fraction, known


def _scale(whole: Integers, fraction: Floats | None, known: Mask, unit_ns: int | Integers) -> Integers:
    times = whole * unit_ns
    if fraction is not None:
        times += np.round(fraction * unit_ns / 1000).astype(np.int64) * 1000  # A float is good to a microsecond.
    times[~known | (np.abs(whole) > _LARGEST_NS / unit_ns)] = NO_TIME
    return times


def _epochs(whole: Integers, fraction: Floats | None, known: Mask, typical: float, notes: Notes) -> Integers:
    """The unit is the one that puts the times before the year 2262."""
    limits = [10**10, 10**13, 10**16]
    names = list(UNIT_NS)
    used = [int(np.searchsorted(limits, typical))]
    units: int | Integers = UNIT_NS[names[used[0]]]
    sizes = np.abs(whole[known])
    if np.searchsorted(limits, sizes.min()) != np.searchsorted(limits, sizes.max()):
        # Vendors have changed their unit in the middle of a history. The size of each number tells, from 1990 on.
        own = np.searchsorted(limits, np.abs(whole))
        own_units = np.array(list(UNIT_NS.values()))[own]
        if (whole[known] * own_units[known].astype(np.float64) > 20 * 365 * DAY_NS).all():
            used, units = np.unique(own[known]).tolist(), own_units
    spelled = " and ".join(_UNIT_NAMES[names[index]] for index in used)
    option = f" (data.time_format={names[used[0]]})" if len(used) == 1 else ", row by row"
    notes.say(f"Times were read as {spelled} since 1970, in UTC{option}.")
    # Zero stands for "no time" in most exports.
    return _scale(whole, fraction, known & ((whole != 0) | (whole < 0).any()), units)


def _unpack(whole: Integers, known: Mask, digits: int) -> Integers:
    """YYYYMMDD, followed by as much of HHMMSS and milliseconds as there are digits."""
    known = known & (whole >= 10 ** (digits - 1)) & (whole < 10**digits)
    date, clock = np.divmod(np.where(known, whole, 0) * 10 ** (17 - digits), 10**9)
    hour, minute, millisecond = clock // 10**7, clock // 10**5 % 100, clock % 10**5
    codes, dates = pd.factorize(date)
    known &= (date > 1678_00_00) & (date < 2262_00_00) & (hour < 24) & (minute < 60) & (millisecond < 60_000)
    days = (
        pd.to_datetime(dates.astype(str), format="%Y%m%d", errors="coerce")
        .to_numpy("datetime64[D]")
        .view(np.int64)[codes]
    )
    times = days * DAY_NS + ((hour * 60 + minute) * 60_000 + millisecond) * 10**6
    return np.where(known & (days != NO_TIME), times, NO_TIME)
