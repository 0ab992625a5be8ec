"""One bar from a caller, in whatever form, checked and made a Series of one row."""

import datetime
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import PRICES, Bars, Series
from foxrl.data.load import load_bars
from foxrl.data.reading.rows import ROUNDING, outside_range
from foxrl.data.reading.vocabulary import key, meaning
from foxrl.errors import FoxrlError
from foxrl.live.history import from_table, reads
from foxrl.store.policy import StoredPolicy

_INDEX = "Index"  # as `itertuples` calls it
_ISO_DATE, _TIME_OF_DAY = re.compile(r"\s*\d{4}-\d\d-\d\d"), re.compile(r"\s*\d\d?:\d\d")


def read_bar(bar: Any, stored: StoredPolicy) -> Series:
    """Its symbol is empty if the bar names none."""
    fields = _fields(bar)
    roles, features = _layout(tuple(fields), stored.feature_names)
    optional = [*(() if reads(stored, "range") else PRICES[:3]), *(() if reads(stored, "volume") else ["volume"])]
    for role in ("time", *PRICES, "volume"):
        if role not in roles and role not in optional:
            raise _missing(role, fields)

    close = finite_number(fields[roles["close"]], "The bar's close")
    open_, high, low, volume, adjusted = (
        finite_number(fields[roles[role]], f"The bar's {role}") if role in roles else default
        for role, default in (("open", close), ("high", close), ("low", close), ("volume", 0.0), ("adj_close", close))
    )
    top, bottom = max(open_, high, low, close), min(open_, high, low, close)
    if not 0 < bottom <= top < 1e300 or outside_range(top, bottom, high, low):
        raise FoxrlError(
            f"The bar's prices are impossible (open {open_:.10g}, high {high:.10g}, low {low:.10g}, close "
            f"{close:.10g}). They must be above zero, with the open and close between the low and the high."
        )
    if volume < 0:
        raise FoxrlError(f"The bar's volume is {volume:g}. Give a volume of zero or more.")
    if abs(adjusted / close - 1) > ROUNDING:
        raise FoxrlError(
            f"The bar's adjusted close, {adjusted:.10g}, differs from its close, {close:.10g}, and step does not "
            "adjust prices. Give rows of foxrl.load_bars(...).to_frame(), or leave that field out."
        )
    own = [finite_number(fields[name], f"The bar's feature {name!r}") for name in features]
    symbol = str(fields[roles["symbol"]]) if "symbol" in roles else ""
    time = stored.sessions.stamp(_time(fields[roles["time"]], fields.get(roles.get("date")), stored.zoned))
    return from_table(symbol, [time], np.array([[open_, top, bottom, close, volume, *own]]))


def read_history(bars: Any, stored: StoredPolicy) -> Bars:
    """For a warm-up: Bars, a path or a DataFrame, with the policy's features alone."""
    options: dict[str, Any] = {"features": list(stored.feature_names)}
    if not isinstance(bars, Bars):  # so that they get the times that `read_bar` would give them
        zone = stored.sessions.date_zone
        options |= {"corrections": stored.precedents is not None, "timezone": None if zone == "UTC" else zone}
    read = load_bars(bars, **options)
    if read.zoned != stored.zoned:
        raise FoxrlError(
            f"The times of {read.source} have {'a' if read.zoned else 'no'} zone, unlike the policy's. "
            + ("Give them on the clock of the training bars." if read.zoned else "Use load_bars(..., timezone=).")
        )
    series = tuple(replace(one, features=one.features[:, : len(stored.feature_names)]) for one in read.series)
    return replace(read, series=series, feature_names=stored.feature_names)


def finite_number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise FoxrlError(f"{what} is {value if isinstance(value, float) else repr(value)}. Give a finite number.")
    return number


def _fields(bar: Any) -> Mapping[Any, Any]:
    if isinstance(bar, Mapping):
        return bar
    if isinstance(bar, pd.DataFrame):
        if len(bar) != 1:
            raise FoxrlError(f"step takes one bar, and the DataFrame has {len(bar):,} rows. For history, use warm_up.")
        bar = bar.iloc[0]
    if isinstance(bar, pd.Series):
        return {_INDEX: bar.name, **dict(zip(bar.index.tolist(), bar.tolist(), strict=True))}
    if hasattr(bar, "_asdict"):
        return dict(bar._asdict())
    raise FoxrlError(
        f"A bar cannot be read from a {type(bar).__name__}. Give a dict, a pandas Series, a named tuple or a DataFrame "
        "of one row, with a time, open, high, low, close and volume."
    )


@lru_cache(maxsize=64)
def _layout(names: tuple[Any, ...], feature_names: tuple[str, ...]) -> tuple[dict[str, Any], list[Any]]:
    """The field of each role, by the names that the file reader knows, and of each feature."""
    keys = {key(str(name)): name for name in names}
    features = [name if name in names else keys.get(key(name)) for name in feature_names]
    if None in features:
        raise _missing(f"feature {feature_names[features.index(None)]!r}", names)
    ranked = [(name in features, found, name) for name in names if (found := meaning(str(name)))]
    roles: dict[str, Any] = {}
    for is_feature, (role, _), name in sorted(ranked, key=lambda entry: entry[:2]):
        if not is_feature or key(str(name)) == role:
            roles.setdefault(role, name)
    if "close" not in roles and "adj_close" in roles:
        roles["close"] = roles["adj_close"]
    # A field that says it holds the time comes before a date, and the index is the last resort.
    times = [keys.get(name) for name in ("datetime", "time", "timestamp")] + [roles.get("when"), keys.get("index")]
    if time := next(filter(None, times), None):
        roles["time"] = time
    if "date" in keys:
        roles["date"] = keys["date"]
    return roles, features


def _missing(what: str, names: Any) -> FoxrlError:
    given = [str(name) for name in names if name != _INDEX]
    renamed = any(re.fullmatch(r"_\d+", name) for name in given)
    return FoxrlError(
        f"The bar has no {what}, which the policy needs; its fields are {', '.join(given)}. "
        + ('itertuples drops names that are not identifiers: use to_dict("records").' if renamed else "Add it.")
    )


def _time(value: Any, date: Any, zoned: bool) -> pd.Timestamp:
    if date is not None and (
        isinstance(value, datetime.time) or (isinstance(value, str) and _TIME_OF_DAY.match(value))
    ):
        value = f"{str(date)[:10]} {value}"
    # A number's unit and the order in 03/04/2020 would be guesses.
    readable = isinstance(value, datetime.date | np.datetime64) or (isinstance(value, str) and _ISO_DATE.match(value))
    try:
        time = pd.Timestamp(value).as_unit("ns") if readable and not pd.isna(value) else pd.NaT
    except (ValueError, OverflowError):
        time = pd.NaT
    if not isinstance(time, pd.Timestamp):
        raise FoxrlError(
            f"The bar's time is {value!r}. Give a field `time` with a datetime or ISO 8601 text; for a number, use "
            'pandas.Timestamp(number, unit="ms", tz="UTC").'
        )
    if (time.tzinfo is not None) != zoned:
        raise FoxrlError(
            f"The bar's time, {time.isoformat()}, has no zone, and the policy's times have one. Give its zone, as in "
            'pandas.Timestamp(time, tz="UTC").'
            if zoned
            else f"The bar's time, {time.isoformat()}, has a zone, and the policy's times have none. Give it on the "
            "clock of the training bars, as in time.tz_convert(their_zone).tz_localize(None)."
        )
    return time
