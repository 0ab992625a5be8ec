"""Bars from a caller, in whatever form, checked and each made a Series of one row."""

import datetime
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import PRICES, Bars, Floats, Series
from foxrl.data.labels import Label
from foxrl.data.load import load_bars
from foxrl.data.reading.labels import label_of
from foxrl.data.reading.prices import ROUNDING, outside_range
from foxrl.data.reading.stated import STATED_LIMITS, kind_shown
from foxrl.data.reading.vocabulary import STATED_BY_ROLE, hint_of, key, meaning
from foxrl.errors import FoxrlError
from foxrl.live.guards import check_zone
from foxrl.sim.series import first_columns, from_table
from foxrl.store.policy import StoredPolicy

_INDEX = "Index"  # as `itertuples` calls it
_BAR_TYPES = (Mapping, pd.Series, pd.DataFrame, tuple)
_ISO_DATE, _TIME_OF_DAY = re.compile(r"\s*\d{4}-\d\d-\d\d"), re.compile(r"\s*\d\d?:\d\d")


def read_bar(bar: Any, stored: StoredPolicy) -> Series:
    """Check one bar. Its symbol is empty if it names none."""
    fields = _fields(bar)
    roles, features = _layout(tuple(fields), stored.columns)
    optional = [*(() if stored.has_ranges else PRICES[:3]), *(() if stored.has_volume else ["volume"])]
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
    time = stored.hours.stamp(_time(fields[roles["time"]], fields.get(roles.get("date")), stored.zoned))
    series = from_table(symbol, [time], np.array([[open_, top, bottom, close, volume, *own]]))
    if stored.labels:
        series = replace(series, labels={role: _label(fields, role, name) for role, name in stored.labels.items()})
    if stated := _stated(fields):
        return replace(series, stated=stated, venue=series.venue._replace(kind=kind_shown(stated)))
    return series


def _label(fields: Mapping[Any, Any], role: str, column: str) -> Label:
    name = column if column in fields else next((name for name in fields if key(str(name)) == key(column)), None)
    if name is None:
        raise _missing(f"{column!r} (data.{role})", fields)
    return label_of(role, column, fields[name])


def _stated(fields: Mapping[Any, Any]) -> dict[str, Floats]:
    """Give what the bar states beside its prices, as a file's columns would. An empty field states nothing."""
    found = {
        role: finite_number(value, f"The bar's {name}")
        for name, value in fields.items()
        if (role := hint_of(str(name))) in (*STATED_BY_ROLE, "bid", "ask") and not pd.isna(value)
    }
    if found.keys() >= {"bid", "ask"} and 0 < found["bid"] <= found["ask"]:
        found.setdefault("half_spread", (found["ask"] - found["bid"]) / (found["ask"] + found["bid"]))
    stated = {name: found[role] for role, name in STATED_BY_ROLE.items() if role in found}
    for name, value in stated.items():
        if not STATED_LIMITS[name].allows(value):
            raise FoxrlError(f"The bar's {name} is {value:g}. Give {STATED_LIMITS[name]}.")
    return {name: np.array([value]) for name, value in stated.items()}


def read_bars(bars: Any, stored: StoredPolicy, known: Sequence[str]) -> dict[str, Series]:
    """Check one time's bars, and give them by symbol. A lone bar needs no symbol if only one is `known`."""
    labelled, found = _labelled(bars), {}
    for label, bar in labelled:
        one = read_bar(bar, stored)
        name = one.symbol or label or (known[0] if len(labelled) == len(known) == 1 else "")
        if not name:
            raise FoxrlError("A bar has no symbol. Add a field `symbol`, or give a dict of bars by symbol.")
        if label and label != name:
            raise FoxrlError(f"The bar that is given as {label} has the symbol {name}. Make the two agree.")
        if name in found:
            raise FoxrlError(f"There are two bars of {name}. Give one time's bars; for history, use warm_up.")
        found[name] = one if one.symbol else replace(one, symbol=name)
    if (count := len({one.time[0] for one in found.values()})) != 1:
        raise FoxrlError(f"The bars are of {count} times. Give those of one; for history, use warm_up.")
    return found


def read_history(bars: Any, stored: StoredPolicy) -> Bars:
    """Read Bars, a path or a DataFrame for a warm-up, with the policy's features alone."""
    # So that they get the times that `read_bar` would give them.
    zone = None if isinstance(bars, Bars) or stored.hours.date_zone == "UTC" else stored.hours.date_zone
    literal = stored.lead_ins[0].venue.literal
    read = load_bars(bars, features=list(stored.columns), timezone=zone, literal=literal, **stored.labels)
    check_zone(stored, read)
    return first_columns(read, len(stored.columns))


def finite_number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise FoxrlError(f"{what} is {value if isinstance(value, float) else repr(value)}. Give a finite number.")
    return number


def split_ratio(value: Any, what: str = "split") -> float:
    if (ratio := finite_number(value, what)) <= 0:
        raise FoxrlError(f"{what} is {ratio:g}. Give the new shares for each old one: 2 for 2-for-1, 0.1 for 1-for-10.")
    return ratio


def _labelled(bars: Any) -> list[tuple[str, Any]]:
    """List each bar with the symbol that its place among the others gives it."""
    if isinstance(bars, pd.DataFrame):
        frame = bars.reset_index(drop=None in bars.index.names) if bars.index.nlevels > 1 else bars
        rows = zip(frame.index, frame.to_dict("records"), strict=True)
        if isinstance(frame.index, pd.DatetimeIndex):
            return [("", {"Index": time, **row}) for time, row in rows]
        roles = {found[0] for name in frame.columns if (found := meaning(str(name)))}
        return [(label if isinstance(label, str) and "symbol" not in roles else "", row) for label, row in rows]
    if isinstance(bars, Mapping) and all(isinstance(bar, _BAR_TYPES) for bar in bars.values()):
        return [(str(label), bar) for label, bar in bars.items()]
    if isinstance(bars, list) or (isinstance(bars, tuple) and not hasattr(bars, "_asdict")):
        return [("", bar) for bar in bars]
    return [("", bars)]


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
    """Find the field of each role, by the names that the file reader knows, and of each feature."""
    keys = {key(str(name)): name for name in names}
    features = [name if name in names else keys.get(key(name)) for name in feature_names]
    if None in features:
        error = _missing(f"feature {feature_names[features.index(None)]!r}", names)
        raise FoxrlError(f"{error} If the run's features= computed it, give load_policy that function again.")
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
