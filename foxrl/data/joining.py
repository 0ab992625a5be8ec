"""Adds the columns of longer bars, or of another market, at the time when each was known (docs/lookahead.md)."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict, Unpack, overload

import numpy as np
import pandas as pd

from foxrl.data.bars import FRAME_COLUMNS, PRICES, STATED, Bars, Floats, Integers, Note, Series, time_span
from foxrl.data.calendar import DAY_NS, HOUR_NS, bar_length_ns, iso_time, nanoseconds
from foxrl.data.load import load_bars
from foxrl.data.reading.notes import Notes, listing
from foxrl.data.reading.periods import day_rules, period_starts, with_timing
from foxrl.data.reading.series import empty_values, fill_features, finish
from foxrl.data.reading.settings import Settings, check_options
from foxrl.errors import FoxrlError

Source = str | os.PathLike[str] | Bars
Other = Source | pd.DataFrame | None
Features = Callable[[pd.DataFrame], pd.DataFrame]
Closes = str | tuple[str, str]


class _Columns(NamedTuple):
    """The new columns on the bars that they were computed from."""

    names: tuple[str, ...]
    values: Floats  # [bars, names]
    known: Integers  # for each, the time of the source's bar that completed it


class _Options(TypedDict, total=False):
    resample: str | None
    features: Features | None
    closes: Closes | None
    timezone: str | None
    label: str | None
    day_starts: str | None


@overload
def join_bars(bars: Source, other: Other = None, **options: Unpack[_Options]) -> Bars: ...
@overload
def join_bars(bars: pd.DataFrame, other: Other = None, **options: Unpack[_Options]) -> pd.DataFrame: ...
def join_bars(
    bars: Source | pd.DataFrame,
    other: Other = None,
    *,
    resample: str | None = None,
    features: Features | None = None,
    closes: Closes | None = None,
    timezone: str | None = None,
    label: str | None = None,
    day_starts: str | None = None,
) -> Bars | pd.DataFrame:
    """Give each bar the latest longer bar, or the latest bar of another market, that had closed by its own close.

    Args:
        bars: `Bars` or a path; or, inside a feature function, the frame that it was given.
        other: Another market: one symbol, or the same symbols as `bars`. By default `bars` themselves.
        resample: A longer bar to make of them first, such as "4h", "1d", "1w" or "1mo".
        features: Takes one symbol's longer or other bars, as `Bars.to_frame()` has them, and returns a DataFrame with
            a row for each. By default the columns are those bars' own, with names such as `close_4h` or `close_spy`.
        closes: How long after its time a bar closes, as a pair for `bars` and `other` or one length for both. By
            default the worst is assumed: that `bars` close at their times, and `other`'s a whole bar after theirs.
        timezone: Where the days of `resample` begin, for times that have a zone. By default UTC.
        label: `data.label` of `other`, or without it of `bars`. `Bars` keep the one that they were read with.
        day_starts: Likewise `data.day_starts`.

    Returns:
        For `Bars` or a path, `Bars` with the new features, less the first bars, at which some were not yet known.
        For a frame, the new columns alone, with its index, and NaN in those first rows.

    Raises:
        FoxrlError: If the times cannot be matched, or a name is taken. The message gives the cause and the remedy.
    """
    if other is None and resample is None:
        raise FoxrlError('join_bars has nothing to join. Give another market, or a longer bar as in resample="4h".')
    if other is None and closes is not None:
        raise FoxrlError("closes= matches the clocks of two markets. Leave it out, or give the other market.")
    settings = check_options({"resample": resample, "timezone": timezone, "label": label, "day_starts": day_starts})
    own, rows = _of_frame(bars) if isinstance(bars, pd.DataFrame) else (load_bars(bars), [])
    source = own if other is None else load_bars(other)
    _check_zones(own, source, settings)
    if other is not None:
        _check_overlap(own, source, may_be_cut_short=isinstance(bars, pd.DataFrame))
    settings = with_timing(settings, source.timing)
    lags = _lags(closes)
    peers = _peers(own, source)
    suffix = [] if other is None else [source.symbols[0].lower() if len(source.series) == 1 else "other"]
    suffix += [settings.resample.text] if settings.resample else []

    computed = {one: _computed(source, one, settings, features, "_".join(suffix)) for one in dict.fromkeys(peers)}
    names = _checked_names(computed, [*map(str, bars.columns)] if isinstance(bars, pd.DataFrame) else own.feature_names)
    joined = []
    for one, peer in zip(own.series, peers, strict=True):
        now, (_, values, known) = nanoseconds(one.time), computed[peer]
        if other is not None:
            now, known = now + lags[0], _closing_times(peer, known, lags[1], settings)
            if not isinstance(closes, tuple | list):  # Only a pair allows for days that begin at different times.
                now, known = now + one.day_offset_ns, known + peer.day_offset_ns
        # The row of NaN is for bars before the first that was known.
        joined.append(np.vstack([np.full(len(names), np.nan), values])[np.searchsorted(known, now, side="right")])

    if isinstance(bars, pd.DataFrame):
        table = np.empty((len(bars), len(names)))
        table[np.concatenate(rows)] = np.concatenate(joined)
        return pd.DataFrame(table, bars.index, list(names))
    remarks = [] if other is None else _remarks(own, source, peers, closes, settings)
    return _with_features(own, names, joined).noting(*remarks)


def _of_frame(frame: pd.DataFrame) -> tuple[Bars, list[np.ndarray]]:
    """The frame as `Bars`, and each symbol's rows. Unlike the reader, it keeps every row and every empty cell."""
    remedy = "Give it foxrl.load_bars(frame) in its place."
    if missing := [name for name in FRAME_COLUMNS if name not in frame.columns]:
        raise FoxrlError(
            f"join_bars takes a DataFrame laid out as Bars.to_frame(); this has no {missing[0]!r}. {remedy}"
        )
    if frame.empty or not pd.api.types.is_datetime64_any_dtype(frame["time"]) or frame["symbol"].isna().any():
        raise FoxrlError(f"join_bars needs rows that each have a symbol and a time that is a datetime. {remedy}")
    times = pd.DatetimeIndex(frame["time"]).as_unit("ns")
    extra = frame.drop(columns=[*FRAME_COLUMNS, *STATED], errors="ignore").select_dtypes(["number", "bool"])
    stamps, values = times.to_numpy("datetime64[ns]"), extra.to_numpy(np.float64)
    columns = [frame[name].to_numpy(np.float64) for name in (*PRICES, "volume")]
    groups = {symbol: np.asarray(rows) for symbol, rows in frame.groupby("symbol", observed=True).indices.items()}
    series = []
    for symbol, rows in groups.items():
        if not (np.diff(stamps[rows]) > np.timedelta64(0)).all():
            raise FoxrlError(f"join_bars needs each time once and the oldest first, and {symbol}'s are not. {remedy}")
        open_, high, low, close, volume = (column[rows] for column in columns)
        series.append(Series(str(symbol), stamps[rows], open_, high, low, close, volume, values[rows]))
    return Bars(tuple(series), tuple(map(str, extra.columns)), times.tz is not None), list(groups.values())


def _check_zones(own: Bars, source: Bars, settings: Settings) -> None:
    if own.zoned != source.zoned:
        unzoned, zoned = ("other market's", "bars'") if own.zoned else ("bars'", "other market's")
        raise FoxrlError(
            f"The {unzoned} times have no zone, but the {zoned} have one, so they cannot be matched. Read them with "
            'theirs, as in foxrl.load_bars(path, timezone="America/New_York").'
        )
    if settings.zone is not None and not (own.zoned and settings.resample):
        raise FoxrlError(
            "timezone= of join_bars says where the days of resample= begin, for times that have a zone. To give times "
            "a zone, pass it to foxrl.load_bars."
        )


def _lags(closes: Closes | None) -> tuple[int, int | None]:
    if closes is None:
        return 0, None
    pair = tuple(closes) if isinstance(closes, tuple | list) else (closes, closes)
    try:
        # A bare number would be taken for nanoseconds.
        if all(isinstance(text, str) and text[-1:].isalpha() for text in pair):
            own, other = (pd.Timedelta(re.sub(r"d$", "D", text)).value for text in pair)
            if min(own, other) >= 0:
                return own, other
    except ValueError:
        pass
    raise FoxrlError(
        f'closes={closes!r} must say how long after its time a bar closes, such as "0s" or "1h", or be a pair for the '
        'bars and the other market, such as ("16h", "22h").'
    )


def _peers(own: Bars, source: Bars) -> list[Series]:
    if len(source.series) == 1:
        return [source.series[0]] * len(own.series)
    by_name = dict(zip(source.symbols, source.series, strict=True))
    if missing := [symbol for symbol in own.symbols if symbol not in by_name]:
        raise FoxrlError(
            f"The other market has several symbols ({listing(list(by_name))}), and none is {missing[0]}. Give it the "
            f'same symbols as the bars, or choose one, as in foxrl.load_bars(path, symbols=["{source.symbols[0]}"]).'
        )
    return [by_name[symbol] for symbol in own.symbols]


def _computed(source: Bars, one: Series, settings: Settings, features: Features | None, suffix: str) -> _Columns:
    known = nanoseconds(one.time)
    if settings.resample:
        one, known = _longer_bars(one, source.source, settings)
    frame = dataclasses.replace(source, series=(dataclasses.replace(one, stated={}, labels={}),)).to_frame()
    if features is None:
        table = frame.drop(columns=["symbol", "time"]).add_suffix(f"_{suffix}")
    else:
        table = features(frame.copy())
        if not isinstance(table, pd.DataFrame) or len(table) != len(frame) or not len(table.columns):
            found = (
                f"{len(table):,} rows of {table.shape[1]} columns"
                if isinstance(table, pd.DataFrame)
                else f"a {type(table).__name__}"
            )
            raise FoxrlError(
                f"features= of join_bars must return a DataFrame with a row for each of the {len(frame):,} bars that "
                f'it is given, as pd.DataFrame({{"name": column}}) is. It returned {found}.'
            )
        if not (table.index.equals(frame.index) or table.index.is_monotonic_increasing):
            raise FoxrlError("features= of join_bars returned its rows in another order. Keep the oldest first.")
        if words := [name for name, kind in table.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise FoxrlError(
                f"features= of join_bars returned {words[0]!r}, which is not numbers. Return only the new columns."
            )
    values = table.to_numpy(np.float64, na_value=np.nan)
    return _Columns(tuple(map(str, table.columns)), values[: len(known)], known)


def _longer_bars(one: Series, source: str, settings: Settings) -> tuple[Series, Integers]:
    """The resampled series, and the time of the bar that completes each. The last has none if it is unfinished.

    That is the bar that reaches the end of the period, or else the first of a later one. Whether a Friday is its week's
    last bar shows only afterwards, and must not be used.
    """
    settings = dataclasses.replace(settings, zone=settings.zone or one.venue.zone)
    assert settings.resample
    time = nanoseconds(one.time)
    day_start, labelled_by_end = day_rules(time, settings)
    labels, ends = (time, time) if labelled_by_end else _starts_and_ends(time)
    longer = finish(dataclasses.replace(one, time=labels.view("datetime64[ns]")), source, settings, {}, Notes())
    reached = period_starts(ends, settings.resample, settings.zone, day_start)
    completing = np.searchsorted(reached, nanoseconds(longer.time), side="right")
    return longer, time[completing[completing < len(time)]]


def _starts_and_ends(time: Integers) -> tuple[Integers, Integers]:
    # The shortest step so far, since later bars must change nothing. The first two may span a night or a weekend.
    lengths = np.append(0, np.minimum.accumulate(np.diff(time)))
    lengths[:3] = 0
    ends = np.maximum.accumulate(time + lengths)
    # A bar that comes sooner than any before it, into a period that was taken to be over, counts for the next.
    return np.maximum(time, np.append(time[0], ends[:-1])), ends


def _closes_at_its_time(one: Series, settings: Settings) -> bool:
    return bool(day_rules(nanoseconds(one.time), settings)[1]) and bar_length_ns(one.time) < DAY_NS - HOUR_NS


def _closing_times(peer: Series, times: Integers, lag: int | None, settings: Settings) -> Integers:
    if lag is not None or _closes_at_its_time(peer, settings):
        return times + (lag or 0)
    stamps = nanoseconds(peer.time)
    if len(stamps) < 2:
        raise FoxrlError(f"{peer.symbol} has one bar, so its length is unknown. Say when it closes, with closes=.")
    # Months and days are not all as long as the usual one. And a bar is over when the next begins.
    steps = np.diff(stamps)
    longest = steps[steps < 1.2 * bar_length_ns(peer.time)].max()
    following = np.append(stamps[1:], stamps[-1] + longest)[np.searchsorted(stamps, times)]
    return np.minimum(times + longest, following)


def _checked_names(computed: dict[Series, _Columns], taken: Sequence[str]) -> tuple[str, ...]:
    names, *others = dict.fromkeys(columns.names for columns in computed.values())
    if others:
        raise FoxrlError(
            f"features= of join_bars returned {listing(list(names))} for one symbol and {listing(list(others[0]))} for "
            "another. Return the same columns for each."
        )
    for at, name in enumerate(names):
        if name in (*FRAME_COLUMNS, *taken, *names[:at]):
            raise FoxrlError(
                f"join_bars would add a second column called {name!r}. Return only new columns from features=, each "
                f"with a name of its own, such as '{name}_2'."
            )
    return names


def _check_overlap(own: Bars, source: Bars, may_be_cut_short: bool) -> None:
    """Refuse markets with no time in common. A feature function also runs on the first rows, which may all be older."""
    (first, last), (other_first, other_last) = time_span(own.series), time_span(source.series)
    other_end = other_last + np.timedelta64(bar_length_ns(source.series[0].time), "ns")
    if other_end < first or (last < other_first and not may_be_cut_short):
        spans = [" to ".join(iso_time(time, own.zoned) for time in time_span(bars.series)) for bars in (own, source)]
        raise FoxrlError(
            f"The bars run from {spans[0]} and the other market from {spans[1]}, so they have no time in common. Give "
            "data of the same period."
        )


def _with_features(own: Bars, names: tuple[str, ...], joined: list[Floats]) -> Bars:
    notes, series, all_names = Notes(), [], (*own.feature_names, *names)
    empty = list(own.empty_values)
    for one, values in zip(own.series, joined, strict=True):
        if not (known := np.isfinite(values).any(axis=0)).all():
            raise FoxrlError(
                f"The joined column {names[int(known.argmin())]!r} is not known at any bar of {one.symbol}. Give more "
                "history, use an indicator that needs less, or leave that symbol out."
            )
        one = dataclasses.replace(one, features=np.hstack([one.features, values]))
        series.append(fill_features(one, all_names, own.source, own.zoned, notes))
        empty += empty_values(one[-len(series[-1]) :], all_names)
    own = dataclasses.replace(own, series=tuple(series), feature_names=all_names, empty_values=tuple(empty))
    return own.noting(*notes.remarks(own.source))


def _remarks(own: Bars, source: Bars, peers: list[Series], closes: Closes | None, settings: Settings) -> list[Note]:
    notes = [Note(f"{source.source}: {note.text}", note.kind) for note in source.remarks if note.kind == "warning"]
    if closes is None and not _closes_at_its_time(peers[0], settings):
        notes.append(
            Note(f"Each bar of {source.source} was joined a whole bar after its time; closes= can bring it forward.")
        )
    stale = Notes()
    for one, peer in zip(own.series, peers, strict=True):
        stamps = nanoseconds(peer.time)
        if nanoseconds(one.time)[-1] > stamps[-1] + 2 * np.diff(stamps).max(initial=0):
            what = f"symbols whose later bars repeat the last values of {source.source}, which ends before them"
            stale.count(what, 1, f"{one.symbol}, after {iso_time(peer.time[-1], own.zoned)}", "warning")
    return [*notes, *stale.remarks(own.source)]
