"""Dates and times of day in text, with day or month first settled by the whole column."""

import datetime
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from foxrl.data.bars import Integers
from foxrl.data.calendar import DAY_NS, SECOND_NS
from foxrl.data.reading.notes import Notes, UndecidedError, quoted
from foxrl.data.reading.table import Column, as_text, distinct
from foxrl.data.reading.vocabulary import key
from foxrl.data.reading.zones import NO_TIME

_HALF_DAY_WORDS = "上午|下午|午前|午後|오전|오후"
_AFTERNOON = ("p", "下午", "午後", "오후")
_CLOCK = re.compile(
    rf"(?P<before>{_HALF_DAY_WORDS})?\s*(?:0 days )?"
    r"(?:(?P<packed>\d{6}|\d{4})|(?P<hour>\d\d?)(?:(?P<mark>[:.h-])(?P<minute>\d\d)(?:(?P=mark)(?P<second>\d\d))?)?)"
    r"(?:(?(second)[.,:]|(?(packed)[., ]|(?!)))(?P<fraction>\d{1,9}))?"
    r"(?:[\s-]*(?P<half>[ap])\.?\s?m\.?)?(?:\s*Uhr)?"
    r"\s*(?P<zone>(?:UTC|GMT)?\s*[+-]\d\d?(?::?\d\d)?|[A-Z][\w/]*)?(?:\s*\(.*\)|\s*\[.*\]|(?<=\d) [A-Z]+)?",
    re.IGNORECASE,
)

# Read by both Python and RE2.
DATE_AND_CLOCK = (
    r"^(?P<date>\d{8}|.{5,}?[\d.日일])"
    rf"(?:(?:,?\s+(?:at |- )?|T|_|,)(?P<clock>(?:{_HALF_DAY_WORDS})?\s*\d\d?"
    r"(?::\d\d|\.\d\d|-\d\d-\d\d|h\d\d|[- ]?[AaPp]\.?[Mm]|\d{4}).*))?$"
)
PACKED_DATE_AND_CLOCK = r"^(?P<date>\d{8}|\d{4}-\d\d-\d\d)[ T_-](?P<clock>\d{4}(?:\d\d)?(?:\D.*)?)$"
ORDERS = {"dayfirst": "dmy", "monthfirst": "mdy", "yearfirst": "ymd"}
_OPTIONS = {order: option for option, order in ORDERS.items()}

_MONTH_NAMES = (
    "january januar janvier enero janeiro gennaio januari jänner styczeń stycznia ocak январь января",
    "february februar février febrero fevereiro febbraio februari luty lutego şubat февраль февраля",
    "march märz mrz maerz mars marzo março maart mrt marzec marca mart март марта",
    "april avril abril aprile kwiecień kwietnia nisan апрель апреля",
    "may mai mayo maio maggio mei maj maja mayıs май мая",
    "june juni juin junio junho giugno czerwiec czerwca haziran июнь июня",
    "july juli juillet julio julho luglio lipiec lipca temmuz июль июля",
    "august août agosto augustus augusti sierpień sierpnia ağustos август августа",
    "september septembre septiembre setembro settembre wrzesień września eylül сентябрь сентября",
    "october oktober octobre octubre outubro ottobre październik października ekim октябрь октября",
    "november novembre noviembre novembro listopad listopada kasım ноябрь ноября",
    "december dezember décembre diciembre dezembro dicembre desember grudzień grudnia aralık декабрь декабря",
)
_FILLERS = re.compile(r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|de|of|[年月日년월일г]|")
_TOKENS = re.compile(r"[0-9]+|[^\W\d_]+")


def _month_prefixes() -> dict[str, int]:
    months: dict[str, set[int]] = {}
    for month, names in enumerate(_MONTH_NAMES, start=1):
        for name in names.split():
            for length in range(3, len(name) + 1):
                months.setdefault(key(name[:length]), set()).add(month)
    return {prefix: found.pop() for prefix, found in months.items() if len(found) == 1}


_MONTHS = _month_prefixes()


@dataclass(frozen=True)
class _Date:
    fields: tuple[str, ...]
    orders: tuple[str, ...]  # what the three fields may be


@functools.lru_cache(maxsize=4096)
def looks_like_time(cell: str) -> bool:
    """Whether a cell could be a date, with or without a time, or an epoch."""
    cell = cell.strip(" \t\u00a0\"'=")
    if re.fullmatch(r"-?\d{9,19}(\.\d+)?|\d[.,]\d+[eE]\+?(09|1\d)|(1[89]|2[01])\d\d[01]\d[0-3]\d(\.0)?", cell):
        return True
    match = len(cell) < 80 and (re.match(PACKED_DATE_AND_CLOCK, cell) or re.match(DATE_AND_CLOCK, cell))
    date = _split_date(match["date"]) if match else None
    return date is not None and any(_day_number(date, order) != NO_TIME for order in date.orders)


def _split_date(text: str) -> _Date | None:
    if re.fullmatch(r"[0-9]{8}", text):
        return _Date((text[:4], text[4:6], text[6:]), ("ymd",))
    if re.search(r"[^\w\s./,'-]", text):
        return None
    fields, named_at = [], None
    for token in _TOKENS.findall(text):
        if token.isdecimal():
            fields.append(token)
        elif key(token) in _MONTHS and named_at is None:
            named_at = len(fields)
            fields.append(str(_MONTHS[key(token)]))
        elif not _FILLERS.fullmatch(token.lower()):
            return None
    lengths = [len(field) for field in fields]
    if named_at == 0 and len(fields) == 2 and re.search(r"'\d\d$", text):  # Jan '16
        return _Date((fields[1], fields[0], "1"), ("ymd",))
    if len(fields) == 2 and sorted(lengths)[1] == 4 and (named_at is not None or re.search("[-/年년]", text)):
        return _Date((*sorted(fields, key=len, reverse=True), "1"), ("ymd",))  # a month
    if len(fields) != 3 or lengths[1] > 2 or not set(lengths) <= {1, 2, 4} or re.fullmatch(r"[\d,. ]*,[\d,. ]*", text):
        return None
    if lengths[0] == 4:
        orders: tuple[str, ...] = ("ymd",)
    elif named_at is not None:
        orders = ("mdy",) if named_at == 0 else ("dmy",) if lengths[2] == 4 else ("dmy", "ymd")
    else:
        orders = ("dmy", "mdy") if lengths[2] == 4 else ("dmy", "mdy", "ymd")
    return _Date(tuple(fields), orders)


def _day_number(date: _Date, order: str) -> int:
    """Days since 1970 under this order, or under the date's own if it has only one."""
    if len(date.orders) == 1:
        order = date.orders[0]
    elif order not in date.orders:
        return NO_TIME
    year_text, month, day = (date.fields[order.index(part)] for part in "ymd")
    year = int(year_text)
    if len(year_text) == 2:
        year += 2000 if 2000 + year <= datetime.date.today().year + 1 else 1900
    try:
        days = (datetime.date(year, int(month), int(day)) - datetime.date(1970, 1, 1)).days
    except ValueError:
        return NO_TIME
    return days if 1678 <= year <= 2261 else NO_TIME


def parse_dates(
    texts: list[str], order: str | None, where: Callable[[int], str], in_other_files: set[str], notes: Notes
) -> Integers:
    """Midnight of each distinct date, given in the file's order; NO_TIME for one that is unreadable."""
    dates = [_split_date(text) for text in texts]
    open_to_doubt = [index for index, date in enumerate(dates) if date and len(date.orders) > 1]
    readings = {
        candidate: np.array([_day_number(date, candidate) if date else NO_TIME for date in dates], dtype=np.int64)
        for candidate in ([order] if order else ORDERS.values() if open_to_doubt else ["ymd"])
    }
    if order is None:
        order = _settle_order(texts, readings, where, in_other_files, notes) if open_to_doubt else "ymd"
    days = readings[order]
    if any(date and max(map(len, date.fields)) == 2 for date in dates) and (days != NO_TIME).any():
        notes.say("Years have two digits; each was read as the latest such year that is not in the future.")
    return np.where(days == NO_TIME, NO_TIME, days * DAY_NS)


def _settle_order(
    texts: list[str], readings: dict[str, Integers], where: Callable[[int], str], in_other_files: set[str], notes: Notes
) -> str:
    readable = {order: days != NO_TIME for order, days in readings.items()}
    most = max(int(mask.sum()) for mask in readable.values())
    left = [order for order in readings if readable[order].sum() == most]
    for other in ("dmy", "mdy"):
        only_other, only_best = readable[other] & ~readable[left[0]], readable[left[0]] & ~readable[other]
        if left[0] != "ymd" and only_other.any():
            one, two = int(only_best.argmax()), int(only_other.argmax())
            raise UndecidedError(
                f"{where(two)}: the date {quoted(texts[two])} has its day and month in another order than "
                f"{quoted(texts[one])} ({where(one)}). Correct the file, or set data.time_format=dayfirst or "
                "data.time_format=monthfirst, with data.bad_rows=drop to leave out the dates that do not fit."
            )
    if len(left) == 1:
        in_other_files.add(left[0])
        return _announce(left[0], "no other order fits every date", notes)
    if all(np.array_equal(readings[order], readings[left[0]]) for order in left):
        return left[0]
    if len(in_other_files) == 1 and in_other_files <= set(left):
        return _announce(next(iter(in_other_files)), "the other files have it so", notes)

    days = {order: readings[order][readable[order]] for order in left}
    # 15/01/24, 16/01/24, 17/01/24 are days in a row, not the 24th of January in three years.
    if "ymd" in left and _yearly(days["ymd"]) and not all(_yearly(days[order]) for order in left):
        left.remove("ymd")
        if len(left) == 1:
            return _announce(left[0], "year first would put them years apart", notes)
    for test, reason in (
        (_in_order, "no other order keeps them in sequence"),
        (_evenly_spread, "no other order spaces them evenly"),
    ):
        left = [order for order in left if test(days[order])] or left
        if len(left) == 1:
            return _announce(left[0], reason, notes)
    example = int((np.ptp([readings[order] for order in left], axis=0) != 0).argmax())
    if "dmy" in left and re.fullmatch(r"\d\d?\. ?\d\d?\. ?\d{4}\.?", texts[example]):
        return _announce("dmy", "dates with dots are written so, though the column would also fit month first", notes)
    if left == ["dmy", "ymd"] and re.search(r"[^\W\d]", texts[example]):
        return _announce("dmy", "spreadsheets write them so, though the column would also fit year first", notes)
    choices = " or ".join(
        f"data.time_format={_OPTIONS[order]} for {np.datetime64(int(readings[order][example]), 'D')}" for order in left
    )
    raise UndecidedError(
        f"{where(example)}: the date {quoted(texts[example])} is ambiguous, and no other date tells whether the day "
        f"or the month comes first. Set {choices}."
    )


def _yearly(days: Integers) -> bool:
    return len(days) > 1 and bool(np.median(np.abs(np.diff(days))) > 300)


def _in_order(days: Integers) -> bool:
    """Whether the days are in sequence. A handful always pass, since they may be in order by chance."""
    steps = np.diff(days)
    return len(days) < 8 or bool((steps >= 0).all() or (steps <= 0).all())


def _evenly_spread(days: Integers) -> bool:
    """Whether there is no long hole, unlike in the first twelve days of each January. Twelve dates or fewer pass."""
    steps = np.diff(np.unique(days))
    return len(steps) < 12 or bool(steps.max() < max(100, 3 * np.median(steps)))


def _announce(order: str, reason: str, notes: Notes) -> str:
    option = _OPTIONS[order]
    notes.say(f"Dates were read {option.removesuffix('first')} first (data.time_format={option}): {reason}.")
    return order


@dataclass
class Clocks:
    since_midnight: Integers  # nanoseconds; NO_TIME where unreadable, 0 where absent
    zones: list[str]
    zone_codes: Integers  # each row's index in `zones`; -1 for none


def looks_like_clock(cell: str) -> bool:
    return ":" in cell and _parse_clock(cell.strip()) is not None


def parse_clocks(column: Column, own_column: bool) -> Clocks:
    """Each cell's time of day and zone. Each distinct text is parsed once: a day has few, however many the rows."""
    if pa.types.is_timestamp(column.type):  # A spreadsheet's time of day, on a day of its choosing.
        column = column.cast(pa.time64("ns"))
    texts, codes = distinct(as_text(column))
    if own_column:
        texts = _spell_out([re.sub(r"^(1899-12-3\d|1900-01-0\d|1970-01-01)[T ]", "", text) for text in texts])
    parsed = [_parse_clock(text) or (NO_TIME, None) for text in texts]
    zones = sorted({zone for _, zone in parsed if zone})
    # The extra last entry serves the code -1 of an empty cell.
    times = np.array([time for time, _ in parsed] + [NO_TIME if own_column and texts else 0], dtype=np.int64)
    zone_codes = np.array([zones.index(zone) if zone else -1 for _, zone in parsed] + [-1], dtype=np.int64)
    return Clocks(times[codes], zones, zone_codes[codes] if zones else np.empty(0, np.int64))


def _spell_out(texts: list[str]) -> list[str]:
    """Spell out clocks that were stored as numbers: 930 is 09:30 and 93000 is 09:30:00, as the longest one shows."""
    if fractions := {text: float(text.replace(",", ".")) for text in texts if re.fullmatch(r"0[.,]\d{3,}", text)}:
        fractions |= {text: float(text.replace(",", ".")) for text in texts if re.fullmatch(r"0([.,]\d+)?", text)}
        seconds = {text: round(share * 86400) for text, share in fractions.items()}
        spelled = {text: f"{at // 3600}:{at // 60 % 60:02}:{at % 60:02}" for text, at in seconds.items()}
        return [spelled.get(text, text) for text in texts]
    longest = max((len(text) for text in texts if text.isdigit()), default=0)
    if longest <= 2:
        return [f"{text}:00" if text.isdigit() else text for text in texts]
    return [text.zfill(4 if longest <= 4 else 6) if text.isdigit() else text for text in texts]


def _parse_clock(text: str) -> tuple[int, str | None] | None:
    match = _CLOCK.fullmatch(text)
    if not match or not (match["packed"] or match["minute"] or match["half"] or match["zone"]):
        return None
    packed = match["packed"]
    fields = (packed[:2], packed[2:4], packed[4:]) if packed else (match["hour"], match["minute"], match["second"])
    hour, minute, second = (int(field or 0) for field in fields)
    if half := match["half"] or match["before"]:
        afternoon = half.lower() in _AFTERNOON
        if hour > 12 and not afternoon:
            return None
        hour = hour % 12 + 12 * afternoon
    time = (hour * 3600 + minute * 60 + second) * SECOND_NS + int((match["fraction"] or "").ljust(9, "0"))
    return (time, match["zone"]) if minute < 60 and second < 60 and time <= DAY_NS else None
