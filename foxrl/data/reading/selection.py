"""The symbols and the period that the user asked for."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from foxrl.data.calendar import iso_time
from foxrl.data.reading.notes import listing
from foxrl.data.reading.settings import Settings, suggestion
from foxrl.data.reading.table import Integers, Mask
from foxrl.errors import FoxrlError


def is_wanted(symbol: str, settings: Settings) -> bool:
    return not settings.symbols or symbol in settings.symbols


def check_symbols(present: Iterable[str], settings: Settings, source: str) -> None:
    symbols = sorted(present)
    for symbol in settings.symbols:
        if symbol not in symbols:
            hint = suggestion(symbol.upper(), symbols)
            period = " in the period chosen" if settings.start or settings.end else ""
            raise FoxrlError(
                f"{source}: data.symbols= names {symbol!r}, which has no bars{period}.{hint} "
                f"The symbols are {listing(symbols)}."
            )


def in_period(times: Integers, zoned: bool, settings: Settings) -> Mask:
    inside = np.ones(len(times), dtype=bool)
    if settings.start is not None:
        inside &= times >= _bound("start", settings.start, zoned, settings)
    if settings.end is not None:
        inside &= times <= _bound("end", settings.end, zoned, settings)
    return inside


def empty_period(source: str, first: int, last: int) -> FoxrlError:
    span = " to ".join(iso_time(np.datetime64(time, "ns"), zoned=False) for time in (first, last))
    return FoxrlError(f"{source}: no bars are left between data.start= and data.end=. The data runs from {span}.")


def _bound(option: str, instant: pd.Timestamp, zoned: bool, settings: Settings) -> int:
    if instant.tz is not None and not zoned:
        raise FoxrlError(
            f"data.{option}={instant.isoformat()} has a time zone, but the data's times have none. "
            "Leave it out, or give theirs as data.timezone=."
        )
    if instant.tz is None and settings.zone is not None:
        instant = instant.tz_localize(settings.zone, ambiguous=option == "start", nonexistent="shift_forward")
    return instant.value
