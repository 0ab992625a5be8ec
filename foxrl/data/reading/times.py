"""A table's time, from one column or two, in nanoseconds."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foxrl.data.bars import Floats, Integers, Mask
from foxrl.data.calendar import DAY_NS, HOUR_NS, SECOND_NS, UNIT_NS
from foxrl.data.reading.dates import (
    DATE_AND_CLOCK,
    ORDERS,
    PACKED_DATE_AND_CLOCK,
    Clocks,
    looks_like_time,
    parse_clocks,
    parse_dates,
)
from foxrl.data.reading.notes import Notes, quoted
from foxrl.data.reading.periods import keep_order
from foxrl.data.reading.settings import Settings
from foxrl.data.reading.table import (
    Column,
    Table,
    as_floats,
    as_mask,
    as_text,
    distinct,
    is_number,
    is_text,
    matches,
    rows_by_symbol,
    sample,
    sample_texts,
)
from foxrl.data.reading.zones import NO_TIME, find_zone, midnights, offset_in, to_utc, to_wall_clock
from foxrl.errors import FoxrlError

_NUMERIC = r"^-?\d+(?:[.,]\d*)?(?:[eE][-+]?\d{1,2})?$"
_ISO_MIDNIGHT = r"^.{11}[0:.]+[Z+-]"
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_LARGEST_NS = 9.2e18
_EXCEL_1970 = 25569
_SAMPLED_OFFSETS = 50

Offsets = tuple[tuple[int, int], ...]  # times and how far east of UTC they were written, in seconds


@dataclass
class Times:
    values: Integers  # NO_TIME where unreadable
    zoned: bool
    zone: datetime.tzinfo | None = None  # the source's own, if its type names one
    off_the_clock: Mask | None = None  # wall-clock times that are skipped or repeated in their zone
    dates: Integers | None = None  # as the source writes them, if every time is zoned and is a midnight of its own zone


def parse_times(
    table: Table,
    column: int,
    clock_column: int | None,
    symbol_codes: Integers | None,
    settings: Settings,
    orders_in_other_files: set[str],
    notes: Notes,
) -> Times:
    cells, time_format = table.columns[column], settings.time_format
    clock_cells = None if clock_column is None else table.columns[clock_column]
    clocks = None
    if not time_format or time_format in ORDERS:
        cells = _spelled_out(cells)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        times = _from_typed(cells)
    elif time_format and "%" in time_format:
        if clock_cells is not None and re.search("%[HIT]", time_format):
            parts = [as_text(part).cast(pa.string()) for part in (cells, clock_cells)]
            cells, clock_cells = pc.binary_join_element_wise(*parts, " "), None
        times = _from_pattern(cells, time_format)
    elif time_format in (*UNIT_NS, "excel") or _is_numeric(cells):
        times = _from_numbers(cells, time_format, notes)
    elif iso := _from_iso(cells):
        times = iso
    else:
        dates, own_clocks = _split(as_text(cells))
        texts, codes = distinct(dates)
        days = parse_dates(
            texts,
            ORDERS.get(time_format or ""),
            lambda index: table.where(int((codes == index).argmax())),
            orders_in_other_files,
            notes,
        )
        times = Times(np.append(days, NO_TIME)[codes], zoned=False)
        clocks = parse_clocks(own_clocks, own_column=False)

    if clock_cells is not None:
        if times.zone is not None:
            times.values, times.zoned = to_wall_clock(times.values, times.zone), False
        clocks = parse_clocks(clock_cells, own_column=True)
    if clocks is not None:
        unreadable = (times.values == NO_TIME) | (clocks.since_midnight == NO_TIME)
        times.values = np.where(unreadable, NO_TIME, times.values + clocks.since_midnight)
    if settings.order is None and not times.zoned:
        _check_half_days(table, times.values, symbol_codes)
    if settings.order == "file":
        keep_order(table, times.values, times.zoned, symbol_codes, notes)
    if times.zoned:
        if settings.zone is not None:
            notes.say("The times carry their own zone, so data.timezone only says when days begin.")
        if times.dates is None:
            times.dates = midnights(times.values, times.zone)
        return times
    zone = _zone_of_plain_times(table, [column, clock_column], times, settings, notes)
    if clocks is not None and clocks.zones and (clocks.zone_codes[times.values != NO_TIME] >= 0).any():
        utc = _in_stated_zones(table, times.values, clocks, zone, symbol_codes, notes)
    elif zone is not None:
        utc = to_utc(times.values, zone, symbol_codes)
    else:
        return times
    off_the_clock = (utc == NO_TIME) & (times.values != NO_TIME)
    return Times(utc, zoned=True, zone=times.zone, off_the_clock=off_the_clock, dates=midnights(times.values, None))


def _check_half_days(table: Table, times: Integers, symbol_codes: Integers | None) -> None:
    """Refuse a 12-hour clock with no AM or PM: in the rows' own order, 1:00 follows 12:00 of the same date."""
    known = times != NO_TIME
    clocks = times[known] % DAY_NS
    if not len(clocks) or clocks.min() < HOUR_NS or clocks.max() >= 13 * HOUR_NS:
        return
    for _, own in rows_by_symbol(known, symbol_codes):
        rows = np.arange(len(times))[own]
        days, hours = times[rows] // DAY_NS, times[rows] % DAY_NS // HOUR_NS % 12
        for way in (1, -1):
            within = np.diff(days[::way]) == 0
            back = within & (np.diff(times[rows][::way]) < 0)
            is_noon = np.isin(hours[::way][:-1], (0, 10, 11)) & np.isin(hours[::way][1:], (1, 2, 3))
            if back.any() and is_noon[back].all() and back.sum() < (within & ~back).sum():
                raise FoxrlError(
                    f"{table.where(rows[::way][back.argmax() + 1])}: the times go back from noon to the small hours of "
                    "the same date, and none is after 12:59, so they are on a 12-hour clock with no AM or PM. Export "
                    "them with AM and PM, or on a 24-hour clock."
                )


def own_clock(table: Table, columns: list[int], times: Times, rows: Integers) -> tuple[datetime.tzinfo | None, Offsets]:
    """The zone that the source names for its times, or else the offsets with which some of these rows are written."""
    if not times.zoned or times.dates is not None:  # daily bars keep their dates
        return None, ()
    named = next(
        (zone for zone in (times.zone, table.zone and find_zone(table.zone)) if zone and str(zone) != "UTC"), None
    )
    if named or not is_text(cells := table.columns[columns[-1]]) or not len(rows):
        return named, ()
    rows = np.unique(rows[np.linspace(0, len(rows) - 1, _SAMPLED_OFFSETS).astype(int)])
    written = zip(times.values[rows].tolist(), (offset_in(cells[row].as_py() or "") for row in rows), strict=True)
    return None, tuple((time // SECOND_NS, offset) for time, offset in written if offset is not None)


def _spelled_out(cells: Column) -> Column:
    """The cells with marks put into dates packed as 310124, 240131 or 01312024, and with .NET's dates as epochs."""
    if not (is_text(cells) or pa.types.is_integer(cells.type)):
        return cells
    texts = sample_texts(cells)
    if texts and texts[0].startswith("/Date("):
        return pc.replace_substring_regex(cells, r"^/Date\((-?\d+)([+-]\d{4})?\)/$", r"\1")
    digits = [text for text in texts if text.isdecimal()]
    width = max(map(len, digits), default=0)  # Excel's day counts have five.
    if width not in (6, 7, 8) or 2 * len(digits) < len(texts):
        return cells
    if all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])", text) for text in digits):
        # 201001 is a month or a day. Days would not go on for long without passing the 12th.
        months = len(set(digits)) > 12 and len({text[4:] for text in digits}) == 12
        return pc.replace_substring_regex(as_text(cells), r"^(\d{4})(\d\d)$", r"\1-\2") if months else cells
    width, pattern = (6, r"^(\d\d)(\d\d)(\d\d)$") if width == 6 else (8, r"^(\d\d)(\d\d)((?:19|20)\d\d)$")
    spelled = [re.sub(pattern, r"\1/\2/\3", text.zfill(width)) for text in digits]
    if sum("/" in text and looks_like_time(text) for text in spelled) < 0.9 * len(digits):
        return cells
    # A number has lost the zero in front of 010220.
    padded = pc.replace_substring_regex(as_text(cells), rf"^(\d{{{width - 1}}})$", r"0\1")
    return pc.replace_substring_regex(padded, pattern, r"\1/\2/\3")


def _is_numeric(cells: Column) -> bool:
    if is_number(cells):
        return True
    numeric = matches(as_text(sample(cells)), _NUMERIC)
    return 2 * int(numeric.sum()) >= len(numeric) > 0


def _from_typed(cells: Column) -> Times:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    values = _scale(*_numbers(cells), UNIT_NS[cells.type.unit])
    return Times(values, zoned=bool(cells.type.tz), zone=find_zone(cells.type.tz) if cells.type.tz else None)


def _from_iso(cells: Column) -> Times | None:
    """The times, by a quick cast. None unless every cell is ISO 8601, and all have an offset or none has."""
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            sample(cells).cast(kind)  # Failing on the whole column is slow.
            times = _from_typed(cells.cast(kind))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
        # Older versions of pyarrow wrap a year that is out of range round to one that is not.
        ends = pc.min_max(cells).as_py()
        if not (is_text(cells) and "1678" <= (ends["min"] or "") <= ends["max"] < "2262"):
            return None
        if times.zoned and all(matches(part.drop_null(), _ISO_MIDNIGHT).all() for part in (sample(cells), cells)):
            times.dates = _from_typed(pc.utf8_slice_codeunits(cells, 0, 10).cast(pa.timestamp("ns"))).values
        return times
    return None


def _from_pattern(cells: Column, pattern: str) -> Times:
    texts, codes = distinct(as_text(cells))
    if re.fullmatch("(%[ymdHMSY])+", pattern):  # A number has lost the zero in front of 010220.
        texts = [text.zfill(len(pattern) + (2 if "%Y" in pattern else 0)) for text in texts]
    zoned = bool(re.search("%[zZ]", pattern))
    parsed = pd.to_datetime([*texts, ""], format=pattern, errors="coerce", utc=zoned)
    times = Times(_from_typed(pa.array(parsed)).values[codes], zoned)
    if pattern.endswith("%z"):
        wall = pd.to_datetime([*texts, ""], format=pattern.removesuffix("%z"), errors="coerce", exact=False)
        times.dates = midnights(_from_typed(pa.array(wall)).values[codes], None)
    return times


def _split(cells: Column) -> tuple[Column, Column]:
    """The date and the time of day of each cell. Both have few distinct values, where whole cells have many."""
    dates, clocks = [], []
    for chunk in cells.chunks:
        date, clock = _split_by_position(chunk) or _split_by_pattern(chunk)
        dates.append(date)
        clocks.append(clock)
    return pa.chunked_array(dates, cells.type), pa.chunked_array(clocks, cells.type)


def _split_by_position(cells: pa.Array) -> tuple[pa.Array, pa.Array] | None:
    """The cells split at their first space, if that ends each one's date. Ten times quicker than a pattern."""
    first = next(iter(cells.drop_null()), None)
    match = first and (re.match(PACKED_DATE_AND_CLOCK, first.as_py()) or re.match(DATE_AND_CLOCK, first.as_py()))
    if not match or not match["clock"] or match.string != f"{match['date']} {match['clock']}" or " " in match["date"]:
        return None
    parts = pc.split_pattern(cells, " ", max_splits=1)
    if pc.min(pc.list_value_length(parts)).as_py() < 2:
        return None
    return pc.list_element(parts, 0), pc.list_element(parts, 1)


def _split_by_pattern(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    parts = pc.coalesce(pc.extract_regex(cells, PACKED_DATE_AND_CLOCK), pc.extract_regex(cells, DATE_AND_CLOCK))
    return pc.struct_field(parts, "date"), pc.struct_field(parts, "clock")


def _zone_of_plain_times(
    table: Table, columns: list[int | None], times: Times, settings: Settings, notes: Notes
) -> datetime.tzinfo | None:
    if times.zone is not None:
        return times.zone
    for name in (table.name(column) for column in columns if column is not None):
        if match := re.search(r"(?<![a-z])(?:utc|gmt)(?![a-z])(?:\s*[+-]\d\d?(?::?\d\d)?)?", name, re.IGNORECASE):
            notes.say(f"Times were read as {match[0].upper()}, as the column's name {quoted(name)} says.")
            return find_zone(match[0])
    if settings.zone is not None:
        notes.say(f"Times with no zone were read as {settings.zone} (data.timezone), and turned to UTC.")
        return settings.zone
    # A day is the same day in the source's zone and out of it.
    if table.zone and (times.values[times.values != NO_TIME] % DAY_NS).any() and (zone := find_zone(table.zone)):
        notes.say(f"Times were read as {table.zone}, as the file says, and turned to UTC.")
        return zone
    return None


def _in_stated_zones(
    table: Table,
    wall: Integers,
    clocks: Clocks,
    default: datetime.tzinfo | None,
    symbol_codes: Integers | None,
    notes: Notes,
) -> Integers:
    utc = np.full(len(wall), NO_TIME)
    for code, name in enumerate(["", *clocks.zones], start=-1):
        rows = np.flatnonzero((clocks.zone_codes == code) & (wall != NO_TIME))
        if not len(rows):
            continue
        zone = (find_zone(name) if name else None) or default
        if zone is None:
            cause = f"the zone {quoted(name)} is unknown or has several meanings"
            raise FoxrlError(
                f"{table.where(rows[0])}: {cause if name else 'this time has no zone, though others have one'}. "
                "Say which is meant, as in data.timezone=America/Chicago."
            )
        utc[rows] = to_utc(wall[rows], zone, None if symbol_codes is None else symbol_codes[rows])
    if len(clocks.zones) > 1:
        notes.say("The times have several offsets, and were turned to UTC.")
    return utc


def _from_numbers(column: Column, time_format: str | None, notes: Notes) -> Times:
    """The times that numbers stand for: epochs, packed digits such as 20200131, and Excel's day counts."""
    whole, fraction, known = _numbers(column)
    if not known.any():
        return Times(np.full(len(whole), NO_TIME), zoned=False)
    if time_format in UNIT_NS:
        return Times(_scale(whole, fraction, known, UNIT_NS[time_format]), zoned=True)
    sizes = np.abs(whole[known][:: max(1, len(whole) // 1000)].astype(float))
    typical = float(np.quantile(sizes, 0.6, method="higher"))
    if time_format == "excel" or 10_000 <= typical < 80_000:
        notes.say("Times were read as Excel's count of days since 1900 (data.time_format=excel).")
        known &= (whole > 60) & (whole < 130_000)
        seconds = 0 if fraction is None else np.round(fraction * 86400).astype(np.int64)
        return Times(np.where(known, (whole - _EXCEL_1970) * DAY_NS + seconds * SECOND_NS, NO_TIME), zoned=False)
    digits = len(str(int(typical)))
    if digits in (8, 10, 12, 14, 17) and 18 <= typical // 10 ** (digits - 2) <= 21:
        packed = _unpack(whole, known, digits)
        # Ten digits from 18 up are also the epochs from 2027 on, of which few spell a date and an hour.
        if digits != 10 or (packed != NO_TIME).sum() > 0.9 * known.sum():
            return Times(packed, zoned=False)
    if digits < 9:
        return Times(np.full(len(whole), NO_TIME), zoned=False)
    return Times(_epochs(whole, fraction, known, typical, notes), zoned=True)


def _numbers(column: Column) -> tuple[Integers, Floats | None, Mask]:
    """The whole parts, the fractions, and which are known. A single float cannot hold an epoch in nanoseconds."""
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
        readable = pc.and_not(pc.match_substring_regex(column, _NUMERIC), rounded)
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
    """The epochs in nanoseconds. Their unit is the one that puts the times before the year 2262."""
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
    """The times of numbers packed as YYYYMMDD, followed by as much of HHMMSS and milliseconds as there are digits."""
    known = known & (whole >= 10 ** (digits - 1)) & (whole < 10**digits)
    date, clock = np.divmod(np.where(known, whole, 0) * 10 ** (17 - digits), 10**9)
    hour, minute, millisecond = clock // 10**7, clock // 10**5 % 100, clock % 10**5
    codes, dates = pd.factorize(date)
    known &= (date > 1678_00_00) & (date < 2262_00_00) & (hour < 24) & (minute < 60) & (millisecond < 60_000)
    parsed = pd.to_datetime(dates.astype(str), format="%Y%m%d", errors="coerce")
    days = parsed.to_numpy("datetime64[D]").view(np.int64)[codes]
    times = days * DAY_NS + ((hour * 60 + minute) * 60_000 + millisecond) * 10**6
    return np.where(known & (days != NO_TIME), times, NO_TIME)
