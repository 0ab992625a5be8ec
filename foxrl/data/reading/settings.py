"""Options checked and parsed before any file is opened, and the symbols that they ask for."""

import codecs
import dataclasses
import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from foxrl.data.calendar import DAY_NS, HOUR_NS, SECOND_NS
from foxrl.data.labels import UNLABELLED
from foxrl.data.options import ROLES, ReadOptions
from foxrl.data.reading.notes import listing, suggestion
from foxrl.data.reading.zones import find_zone
from foxrl.errors import FoxrlError, PeriodError
from foxrl.wording import by_name

_TIME_FORMATS = ("dayfirst", "monthfirst", "yearfirst", "s", "ms", "us", "ns", "excel")

_MONTH_NS = 31 * DAY_NS
WEEK_NS = 7 * DAY_NS
_UNITS = {
    **dict.fromkeys(("s", "sec", "second"), SECOND_NS),
    **dict.fromkeys(("m", "t", "min", "minute"), 60 * SECOND_NS),
    **dict.fromkeys(("h", "hr", "hour"), HOUR_NS),
    **dict.fromkeys(("d", "day"), DAY_NS),
    **dict.fromkeys(("w", "wk", "week"), WEEK_NS),
    **dict.fromkeys(("mo", "month"), _MONTH_NS),
}


@dataclass(frozen=True)
class Frequency:
    text: str
    length_ns: int  # the longest that a bar can be
    months: int  # 0 for bars of a fixed length


@dataclass(frozen=True)
class Bound:
    key: str  # the setting that gave it, as messages name it
    instant: pd.Timestamp
    is_date: bool  # so it moves with the start of the day


@dataclass(frozen=True)
class Settings:
    features: tuple[str, ...]
    lags: dict[str, int]  # by feature, in nanoseconds
    labels: dict[str, str]  # the columns of data.universe and data.group, by role
    columns: dict[str, str | int | bool]  # only the roles that the user set
    encoding: str | None  # as Python's codecs call it
    time_format: str | None
    decimal: str | None  # "." or ","
    zone: datetime.tzinfo | None
    resample: Frequency | None
    labelled_by_end: bool
    day_start_ns: int  # from the midnight of the day's date; below zero for the evening before
    order: str | None
    start: Bound | None  # the first instant kept
    end: Bound | None  # the last instant kept
    symbols: tuple[str, ...]
    adjust: bool
    literal: bool
    duplicates: str
    drop_bad_rows: bool
    max_gb: float


def check_options(given: Mapping[str, Any]) -> Settings:
    known = [field.name for field in dataclasses.fields(ReadOptions)]
    for name in given:
        if name not in known:
            raise FoxrlError(f"Unknown option {name!r}.{suggestion(name, known)} The options are {', '.join(known)}.")
    options = ReadOptions(**{name: value for name, value in given.items() if value is not None})
    for name in ("adjust", "literal"):
        if not isinstance(flag := getattr(options, name), bool):
            raise FoxrlError(f"data.{name}={flag!r} must be true or false.")
    if not isinstance(options.max_gb, int | float) or not options.max_gb > 0:
        raise FoxrlError(f"data.max_gb={options.max_gb!r} must be a number of gigabytes above zero.")
    return Settings(
        features=_names("features", options.features),
        lags=_lags(options.lag),
        labels=_labels(options),
        columns=_columns(options.columns),
        encoding=_encoding(options.encoding),
        time_format=_time_format(options.time_format),
        decimal=_decimal(options.decimal),
        zone=_zone(options.timezone),
        resample=None if options.resample is None else _frequency(str(options.resample), "data.resample={}"),
        labelled_by_end=_choice("label", options.label, ("start", "end")) == "end",
        day_start_ns=_day_start(options.day_starts),
        order=None if options.order is None else _choice("order", options.order, ("time", "file")),
        start=None if options.start is None else parse_bound("data.start", options.start),
        end=None if options.end is None else parse_bound("data.end", options.end, is_end=True),
        symbols=_names("symbols", options.symbols),
        adjust=options.adjust,
        literal=options.literal,
        duplicates=_choice("duplicates", options.duplicates, ("refuse", "first", "last")),
        drop_bad_rows=_choice("bad_rows", options.bad_rows, ("refuse", "drop")) == "drop",
        max_gb=options.max_gb,
    )


def _choice(option: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise FoxrlError(f"data.{option}={value} must be one of {', '.join(choices)}.")
    return str(value)


def _names(option: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = [value]
    names = tuple(str(name) for name in value)
    for index, name in enumerate(names):
        if name in names[:index]:
            raise FoxrlError(f"data.{option}= lists {name!r} twice.")
    return names


def _labels(options: ReadOptions) -> dict[str, str]:
    given = {role: name for role in UNLABELLED if (name := getattr(options, role)) is not None}
    for role, name in given.items():
        if not isinstance(name, str) or not name:
            raise FoxrlError(f"data.{role}= must name one column, and is {name!r:.60}. Add it to the bars as a column.")
        if name in _lags(options.lag):
            raise FoxrlError(f"data.lag cannot delay {name!r}, which is data.{role}. Date it as it became known.")
    return given


def _columns(value: Any) -> dict[str, str | int | bool]:
    if not isinstance(value, Mapping):
        raise FoxrlError(
            f"data.columns={value} must map roles to columns, as in 'data.columns={{time:Day,close:Last}}'."
        )
    columns: dict[str, str | int | bool] = {}
    for role, column in value.items():
        if role not in ROLES:
            raise FoxrlError(
                f"data.columns= has no role {role!r}.{suggestion(str(role), ROLES)} The roles are {', '.join(ROLES)}."
            )
        if column is None:
            continue
        if column is False and role == "close":
            raise FoxrlError("data.columns={close:false} leaves no price to trade: a close is needed.")
        if column is not False and not (isinstance(column, str) or (type(column) is int and column >= 1)):
            raise FoxrlError(
                f"data.columns={{{role}:{column}}} must give a column's name, its position counted from 1, or false."
            )
        columns[role] = column
    return columns


def _encoding(value: Any) -> str | None:
    if value is None:
        return None
    try:
        "a".encode(str(value))  # Unlike a lookup, this refuses the codecs that are not for text, such as base64.
    except (LookupError, ValueError):
        raise FoxrlError(
            f"data.encoding={value} is not a text encoding. Give a name such as utf-8, cp1252, gb18030 or utf-16-le."
        ) from None
    return codecs.lookup(str(value)).name


def _time_format(value: Any) -> str | None:
    if value is None or value in _TIME_FORMATS:
        return value
    if not isinstance(value, str) or "%" not in value:
        raise FoxrlError(
            f"data.time_format={value} must be one of {', '.join(_TIME_FORMATS)}, or a pattern such as %d/%m/%Y."
        )
    try:
        pd.to_datetime(["?"], format=value, errors="coerce")
    except (ValueError, re.error) as error:
        raise FoxrlError(f"data.time_format={value} is not a valid pattern: {error}.") from None
    return value


def _decimal(value: Any) -> str | None:
    marks = {None: None, "point": ".", "dot": ".", ".": ".", "comma": ",", ",": ","}
    if not isinstance(value, str | None) or value not in marks:
        raise FoxrlError(f"data.decimal={value} must be point or comma.")
    return marks[value]


def _zone(value: Any) -> datetime.tzinfo | None:
    if value is None or isinstance(value, datetime.tzinfo):
        return value
    zone = find_zone(str(value))
    if zone is None:
        raise FoxrlError(
            f"data.timezone={value} is not a time zone. Give a name such as America/New_York or UTC, "
            "or a fixed offset such as UTC-5."
        )
    return zone


def _lags(value: Any) -> dict[str, int]:
    if not isinstance(value := by_name(value), Mapping | None):
        raise FoxrlError(f"data.lag={value} must map columns to their delays, as in data.lag={{eps:45d}}.")
    given = {str(name): str(lag) for name, lag in (value or {}).items()}
    return {
        name: 0 if re.fullmatch(r"0[a-z]*", lag) else _frequency(lag, f"data.lag={{{name}:{{}}}}").length_ns
        for name, lag in given.items()
    }


def _frequency(text: str, setting: str) -> Frequency:
    """Parse a length of time. `setting` is the override that gave it, with {} in its place."""
    given = setting.replace("{}", text)
    match = re.fullmatch(r"(\d{0,5})\s*([A-Za-z]+)", text.strip())
    if match and match[2] == "M":
        raise FoxrlError(f"{given} could be minutes or months: write {match[1]}min or {match[1]}mo.")
    name = match[2].lower() if match else ""
    unit = _UNITS.get(name.removesuffix("s") if len(name) > 2 else name, 0)
    count = int(match[1] or 1) if match else 0
    if not 0 < count * unit <= 120 * _MONTH_NS:
        raise FoxrlError(f"{given} is not a bar length such as 30s, 15min, 4h, 1d, 1w or 1mo.")
    return Frequency(text, count * unit, count if unit == _MONTH_NS else 0)


def _day_start(value: Any) -> int:
    if value is None:
        return 0
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", str(value).strip())
    if not match:
        raise FoxrlError(f"data.day_starts={value} is not a time of day such as 18:00. In YAML, put it in quotes.")
    start = int(match[1]) * HOUR_NS + int(match[2]) * 60 * SECOND_NS
    return start if start < DAY_NS // 2 else start - DAY_NS


def parse_bound(key: str, value: Any, is_end: bool = False) -> Bound:
    """The first instant of the period that the value names, or with `is_end` its last."""
    text = str(value).strip()
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    try:
        if re.fullmatch(r"\d{4}(-\d\d?){0,2}", text):
            first = pd.Timestamp(text).as_unit("ns")
            length = (pd.DateOffset(years=1), pd.DateOffset(months=1), pd.DateOffset(days=1))[text.count("-")]
            return Bound(key, first + length - pd.Timedelta(1, "ns") if is_end else first, is_date=True)
        if re.match(r"\d{4}-\d\d-\d\d[T ]\d", text):
            return Bound(key, pd.Timestamp(text).as_unit("ns"), is_date=False)
    except (ValueError, OverflowError):
        pass
    raise PeriodError(
        f"{key}={value} is not a date between 1678 and 2261, written year first: "
        "2020, 2020-06, 2020-06-30 or 2020-06-30T16:00."
    )


def is_wanted(symbol: str, settings: Settings) -> bool:
    return not settings.symbols or symbol in settings.symbols


class AbsentSymbolError(FoxrlError):
    """`data.symbols` names a symbol that has no bars. `present` are the symbols that do have some."""

    def __init__(self, message: str, present: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.present = present


def check_symbols(present: Iterable[str], settings: Settings, source: str) -> None:
    symbols = sorted(present)
    for symbol in settings.symbols:
        if symbol not in symbols:
            hint = suggestion(symbol.upper(), symbols)
            period = " in the period chosen" if settings.start or settings.end else ""
            raise AbsentSymbolError(
                f"{source}: data.symbols= names {symbol!r}, which has no bars{period}.{hint} "
                f"The symbols are {listing(symbols)}.",
                symbols,
            )
