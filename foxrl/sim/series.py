"""Series joined, cut and stored: what a policy that remembers bars does with them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from foxrl.data.bars import MULTIPLIER, PRICES, SPREAD, Bars, Delay, Floats, Series, Venue
from foxrl.data.calendar import nanoseconds
from foxrl.data.labels import Label
from foxrl.data.lags import pending
from foxrl.data.reading.zones import find_zone
from foxrl.gpu_kernels.records import LOOKBACK

# A bar's features depend on this many bars, itself included.
HISTORY = LOOKBACK + 1
_COLUMNS = (*PRICES, "volume", "features")


def joined(earlier: Series, later: Series) -> Series:
    """Join two runs of a symbol's bars. A spread or a multiplier lasts until another is stated."""
    arrays = (np.concatenate([getattr(earlier, name), getattr(later, name)]) for name in ("time", *_COLUMNS))
    later = with_lasting(later, earlier)
    stated = {
        name: np.append(with_lasting(earlier, later).column(name), later.column(name))
        for name in {**earlier.stated, **later.stated}
    }
    labels = {
        role: label._replace(values=np.append(earlier.label(role), later.label(role)))
        for role, label in {**earlier.labels, **later.labels}.items()
    }
    latest = later if len(later) else earlier
    return Series(
        later.symbol,
        *arrays,
        day_offset_ns=later.day_offset_ns,
        delays=latest.delays,
        stated=stated,
        labels=labels,
        venue=latest.venue,
    )


def with_lasting(series: Series, known: Series) -> Series:
    """Give the series the kind, and the last spread and multiplier, of other bars of its symbol, if it states none."""
    lasting = [
        name for name in (SPREAD, MULTIPLIER) if name in known.stated and name not in series.stated and len(known)
    ]
    if not lasting and (series.venue.kind or not known.venue.kind):
        return series
    stated = {**series.stated, **{name: np.full(len(series), known.stated[name][-1]) for name in lasting}}
    return replace(series, stated=stated, venue=series.venue._replace(kind=series.venue.kind or known.venue.kind))


def complete(series: Series) -> Series:
    """Leave out the first bars, in which some lagged or computed column has yet to begin."""
    return series[np.count_nonzero(np.isnan(series.features).any(axis=1)) :]


def between(bars: Bars, first: np.datetime64 | None = None, last: np.datetime64 | None = None) -> Bars:
    """Keep the bars from `first` to `last`, and the symbols that have any."""
    parts: Sequence[Series] = bars.series
    if first is not None:
        parts = [one[np.searchsorted(one.time, first) :] for one in parts]
    if last is not None:
        parts = [one[: np.searchsorted(one.time, last, side="right")] for one in parts]
    return replace(bars, series=tuple(filter(len, parts)))


def first_columns(bars: Bars, count: int) -> Bars:
    series = tuple(replace(one, features=one.features[:, :count]) for one in bars.series)
    return replace(bars, series=series, feature_names=bars.feature_names[:count])


def by_symbol(values: Floats, bars: Bars) -> list[Floats]:
    """Split the values for the rows of `bars.to_frame()` into an array a series."""
    return np.split(values, np.cumsum([*map(len, bars.series)])[:-1])


def from_table(symbol: str, times: ArrayLike, table: Floats) -> Series:
    """Make a Series of times in nanoseconds, and of rows of the four prices, the volume and the features."""
    time = np.array(times, np.int64).view("datetime64[ns]")
    return Series(symbol, time, table[:, 0], table[:, 1], table[:, 2], table[:, 3], table[:, 4], table[:, 5:])


def no_bars(symbol: str, columns: int) -> Series:
    return from_table(symbol, [], np.empty((0, len(PRICES) + 1 + columns)))


def series_content(series: Series) -> dict[str, Any]:
    table = np.column_stack([getattr(series, name) for name in _COLUMNS])
    # The times are text, because many JSON readers round whole numbers this large.
    delays = [[one.column, str(one.lag_ns), [*map(str, one.times)], one.values.tolist()] for one in pending(series)]
    venue = series.venue._asdict() | {"zone": series.venue.zone and str(series.venue.zone)}
    content = {"symbol": series.symbol, "times_ns": nanoseconds(series.time), "bars": table}
    if series.labels:
        content["labels"] = {role: label.content() for role, label in series.labels.items()}
    return content | {"delays": delays, "stated": dict(series.stated), "venue": venue}


def read_series(content: Mapping[str, Any]) -> Series:
    delays = tuple(
        Delay(int(column), int(lag), np.array([*map(int, times)], np.int64), np.array(values, np.float64))
        for column, lag, times, values in content["delays"]
    )
    series, zone = from_table(str(content["symbol"]), content["times_ns"], content["bars"]), content["venue"]["zone"]
    stated = {name: np.array(values, np.float64).reshape(len(series)) for name, values in content["stated"].items()}
    venue = Venue(**content["venue"] | {"zone": zone and find_zone(zone)})
    labels = {role: Label.read(role, own, len(series)) for role, own in content.get("labels", {}).items()}
    return replace(series, delays=delays, stated=stated, labels=labels, venue=venue)
