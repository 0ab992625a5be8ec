"""Times of day, with their zones."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from foxrl.data.calendar import DAY_NS, SECOND_NS
from foxrl.data.reading.table import Column, Integers, as_text, distinct
from foxrl.data.reading.zones import NO_TIME

HALF_DAY_WORDS = "上午|下午|午前|午後|오전|오후"
_AFTERNOON = ("p", "下午", "午後", "오후")
_CLOCK = re.compile(
    rf"(?P<before>{HALF_DAY_WORDS})?\s*(?:0 days )?"
    r"(?:(?P<packed>\d{6}|\d{4})|(?P<hour>\d\d?)(?:(?P<mark>[:.h-])(?P<minute>\d\d)(?:(?P=mark)(?P<second>\d\d))?)?)"
    r"(?:(?(second)[.,:]|(?(packed)[., ]|(?!)))(?P<fraction>\d{1,9}))?"
    r"(?:[\s-]*(?P<half>[ap])\.?\s?m\.?)?(?:\s*Uhr)?"
    r"\s*(?P<zone>(?:UTC|GMT)?\s*[+-]\d\d?(?::?\d\d)?|[A-Z][\w/]*)?(?:\s*\(.*\)|\s*\[.*\]|(?<=\d) [A-Z]+)?",
    re.IGNORECASE,
)


@dataclass
class Clocks:
    since_midnight: Integers  # nanoseconds; NO_TIME where unreadable, 0 where absent
    zones: list[str]
    zone_codes: Integers  # each row's index in `zones`; -1 for none


def looks_like_clock(cell: str) -> bool:
    return ":" in cell and _parse(cell.strip()) is not None


def parse_clocks(column: Column, own_column: bool) -> Clocks:
    """Each distinct text is parsed once: a day has few of them however many rows there are."""
    if pa.types.is_timestamp(column.type):  # A spreadsheet's time of day, on a day of its choosing.
        column = column.cast(pa.time64("ns"))
    texts, codes = distinct(as_text(column))
    if own_column:
        texts = _spell_out([re.sub(r"^(1899-12-3\d|1900-01-0\d|1970-01-01)[T ]", "", text) for text in texts])
    parsed = [_parse(text) or (NO_TIME, None) for text in texts]
    zones = sorted({zone for _, zone in parsed if zone})
    # The extra last entry serves the code -1 of an empty cell.
    times = np.array([time for time, _ in parsed] + [NO_TIME if own_column and texts else 0], dtype=np.int64)
    zone_codes = np.array([zones.index(zone) if zone else -1 for _, zone in parsed] + [-1], dtype=np.int64)
    return Clocks(times[codes], zones, zone_codes[codes] if zones else np.empty(0, np.int64))


def _spell_out(texts: list[str]) -> list[str]:
    """Clocks that were stored as numbers: 930 is 09:30 and 93000 is 09:30:00, as the longest of them shows."""
    if fractions := {text: float(text.replace(",", ".")) for text in texts if re.fullmatch(r"0[.,]\d{3,}", text)}:
        fractions |= {text: float(text.replace(",", ".")) for text in texts if re.fullmatch(r"0([.,]\d+)?", text)}
        seconds = {text: round(share * 86400) for text, share in fractions.items()}
        spelled = {text: f"{at // 3600}:{at // 60 % 60:02}:{at % 60:02}" for text, at in seconds.items()}
        return [spelled.get(text, text) for text in texts]
    longest = max((len(text) for text in texts if text.isdigit()), default=0)
    if longest <= 2:
        return [f"{text}:00" if text.isdigit() else text for text in texts]
    return [text.zfill(4 if longest <= 4 else 6) if text.isdigit() else text for text in texts]


def _parse(text: str) -> tuple[int, str | None] | None:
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
