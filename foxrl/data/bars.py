"""Price bars in memory: what every reader and generator produces."""

import datetime
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.data import calendar
from foxrl.data.labels import UNIVERSE, UNLABELLED, Label, labels_at

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Times = NDArray[np.datetime64]
# warning: the audit doubts the bars. unfinished: a last resampled bar is short. lookahead: a leak was allowed.
# cut: earlier or later bars were left out. truncated: a file seems to end in the middle of a row.
Kind = Literal["plain", "warning", "unfinished", "lookahead", "cut", "truncated"]

PRICES = ("open", "high", "low", "close")
FRAME_COLUMNS = ("symbol", "time", *PRICES, "volume")
# What a source may state of each bar, under the names that `Bars.to_frame` gives them:
FACTOR = "price_factor"  # the adjusted price over the one that was traded
FUNDING = "settled_funding"  # the share of its value that a long pays at the close
SPREAD = "quoted_half_spread"  # as a share of the price
MULTIPLIER = "multiplier"  # a contract's value over its price
# Each with its value where nothing is stated.
STATED = {FACTOR: 1.0, FUNDING: 0.0, SPREAD: 0.0, MULTIPLIER: 1.0}


class Stretch(NamedTuple):
    """A symbol's bars from one time to another, both included."""

    symbol: str
    first: np.datetime64
    last: np.datetime64


class Note(NamedTuple):
    """A sentence about the bars. Logic reads its kind, never its wording."""

    text: str
    kind: Kind = "plain"
    stretches: tuple[Stretch, ...] = ()  # the unfinished bars, or those that a warning doubts, before any resampling


class EmptyValues(NamedTuple):
    """The times at which a symbol's feature had no value, so that the reader repeated the last or dropped the bar."""

    feature: str
    symbol: str
    times: NDArray[np.datetime64]  # oldest first, and from before any resampling


class BarTiming(NamedTuple):
    """What the reader was told of the bars' times, and whether it merged them."""

    labelled_by_end: bool = False
    day_start_ns: int = 0
    zone: datetime.tzinfo | None = None  # on whose clock the day starts
    resampled: bool = False


class Venue(NamedTuple):
    """What the source shows of a symbol's market."""

    kind: str | None = None  # as env.kind
    zone: datetime.tzinfo | None = None  # of its clock, if the times are UTC
    day_start_ns: int = 0  # on that clock, from the midnight of the day's date
    delisted: bool = False  # its last close has a delisting return in it
    literal: bool = False  # data.literal


class Delay(NamedTuple):
    """A feature under data.lag: how late it is published, and its values as the source dates them."""

    column: int
    lag_ns: int
    times: Integers  # at which the value changed. They may reach beyond the series, on either side
    values: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """One symbol's bars, oldest first. Times are unique; prices are finite, above zero and already adjusted."""

    symbol: str
    time: NDArray[np.datetime64]  # datetime64[ns]; UTC if the Bars are zoned
    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats  # in units of the adjusted price; 0 where unknown
    features: Floats  # [bars, len(Bars.feature_names)], finite
    unadjusted_close: Floats | None = None  # the file's close; None if nothing was adjusted
    # For daily or longer bars that were put on their dates: how long after `time` this symbol's own day begins. Of two
    # bars with one time, the one with the larger offset closes later.
    day_offset_ns: int = field(default=0, kw_only=True)
    delays: tuple[Delay, ...] = field(default=(), kw_only=True)
    stated: Mapping[str, Floats] = field(default_factory=dict, kw_only=True)  # those of STATED that the source has
    labels: Mapping[str, Label] = field(default_factory=dict, kw_only=True)  # data.universe and data.group, by role
    venue: Venue = field(default=Venue(), kw_only=True)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice) -> "Series":
        """A run of bars that shares this series' memory."""
        if not isinstance(rows, slice) or (rows.step or 1) < 0:
            raise TypeError("A Series takes a forward slice, as in series[10:20]; for one value, use series.close[10].")
        loses_end = self.venue.delisted and len(self) - 1 not in range(len(self))[rows]
        return Series(
            self.symbol,
            self.time[rows],
            self.open[rows],
            self.high[rows],
            self.low[rows],
            self.close[rows],
            self.volume[rows],
            self.features[rows],
            None if self.unadjusted_close is None else self.unadjusted_close[rows],
            day_offset_ns=self.day_offset_ns,
            delays=self.delays,
            stated={name: values[rows] for name, values in self.stated.items()},
            labels=labels_at(self.labels, rows),
            venue=self.venue._replace(delisted=False) if loses_end else self.venue,
        )

    def column(self, name: str) -> Floats:
        """Give one of STATED for each bar."""
        return self.stated[name] if name in self.stated else np.full(len(self), STATED[name])

    def label(self, role: str) -> NDArray[Any]:
        """Give each bar's value of data.universe or data.group."""
        return self.labels[role].values if role in self.labels else np.broadcast_to(UNLABELLED[role], len(self))

    @property
    def members(self) -> Mask:
        """Say at which bars it is in the universe."""
        return self.label(UNIVERSE)

    def __repr__(self) -> str:
        return f"Series({self.symbol}: {len(self):,} bars{_span((self,), zoned=False)})"


@dataclass(frozen=True, eq=False, repr=False)
class Bars:
    """Bars of one or more symbols, with what was assumed while reading them."""

    series: tuple[Series, ...]
    feature_names: tuple[str, ...] = ()
    zoned: bool = False
    source: str = "DataFrame"
    remarks: tuple[Note, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)  # role -> the source's column
    timing: BarTiming = field(default=BarTiming(), kw_only=True)
    empty_values: tuple[EmptyValues, ...] = field(default=(), kw_only=True)

    def __len__(self) -> int:
        return sum(len(series) for series in self.series)

    def __repr__(self) -> str:
        names = ", ".join(self.symbols) if len(self.series) <= 4 else f"{len(self.series)} symbols"
        return f"Bars({names}: {len(self):,} bars{_span(self.series, self.zoned)})"

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(series.symbol for series in self.series)

    @property
    def labels(self) -> dict[str, str]:
        """Name the columns of data.universe and data.group, by role."""
        return {role: label.column for one in self.series for role, label in one.labels.items()}

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note.text for note in self.remarks)

    def noting(self, *notes: Note) -> "Bars":
        return replace(self, remarks=(*self.remarks, *notes))

    @cached_property
    def bars_per_year(self) -> float:
        """Bars a year, counted on the times at which any symbol has a bar: the steps of a portfolio's equity."""
        return calendar.bars_per_year(timeline(self.series))

    @cached_property
    def symbol_bars_per_year(self) -> float:
        """The median symbol's bars a year, for metrics that pool the symbols' own returns."""
        measurable = [series for series in self.series if len(series) > 1] or self.series
        by_times = cache(lambda stamps: calendar.bars_per_year(np.frombuffer(stamps, "M8[ns]")))
        return float(np.median([by_times(calendar.nanoseconds(series.time).tobytes()) for series in measurable]))

    def to_frame(self) -> "pd.DataFrame":
        """A long table, symbol after symbol: symbol, time, the prices, volume, the features, the labels and STATED."""
        import pandas as pd

        times = pd.DatetimeIndex(np.concatenate([series.time for series in self.series]))
        columns: dict[str, object] = {
            "symbol": np.repeat(np.array(self.symbols, dtype=object), [len(series) for series in self.series]),
            "time": times.tz_localize("UTC") if self.zoned else times,
        }
        for name in (*PRICES, "volume"):
            columns[name] = np.concatenate([getattr(series, name) for series in self.series])
        for index, name in enumerate(self.feature_names):
            columns.setdefault(name, np.concatenate([series.features[:, index] for series in self.series]))
        for role, name in self.labels.items():
            columns.setdefault(name, np.concatenate([series.label(role) for series in self.series]))
        for name in STATED:
            if any(name in series.stated for series in self.series):
                columns.setdefault(name, np.concatenate([series.column(name) for series in self.series]))
        return pd.DataFrame(columns)

    def digest(self) -> str:
        """SHA-256 of the times, prices, volumes, features and what else is stated.

        The symbols' names and their order are left out, because both may come from the names of files.
        """
        return hashlib.sha256(b"".join(sorted(_digest(series) for series in self.series))).hexdigest()


def _digest(series: Series) -> bytes:
    sha = hashlib.sha256(np.array(series.features.shape, dtype="<i8").data)
    sha.update(np.ascontiguousarray(calendar.nanoseconds(series.time), dtype="<i8").data)
    stated = [values for name, values in sorted(series.stated.items()) if (values != STATED[name]).any()]
    stated += [label.numbers().astype(np.float64) for _, label in sorted(series.labels.items())]
    for values in (series.open, series.high, series.low, series.close, series.volume, series.features, *stated):
        # Adding zero turns -0.0 into 0.0, a difference that some formats keep and others lose.
        sha.update(np.ascontiguousarray(values + 0.0, dtype="<f8").ravel().data)
    return sha.digest()


def timeline(series: Sequence[Series]) -> NDArray[np.datetime64]:
    """Every time at which some symbol has a bar."""
    return union_of([one.time for one in series])


def union_of(times: Sequence[Times]) -> Times:
    first = times[0]
    others = [own for own in times[1:] if not np.array_equal(own.view("i8"), first.view("i8"))]
    return np.unique(np.concatenate([first, *others])) if others else first


def time_span(series: Sequence[Series]) -> tuple[np.datetime64, np.datetime64]:
    return min(one.time[0] for one in series), max(one.time[-1] for one in series)


def _span(series: Sequence[Series], zoned: bool) -> str:
    filled = [one for one in series if len(one)]
    return ", " + " to ".join(calendar.iso_time(time, zoned) for time in time_span(filled)) if filled else ""
