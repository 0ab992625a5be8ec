"""One symbol's pieces as a series: in order, each time once, adjusted, with its features filled, and resampled."""

import datetime
from collections import ChainMap
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foxrl.data.bars import PRICES, EmptyValues, Floats, Integers, Mask, Series, Venue
from foxrl.data.calendar import iso_time, nanoseconds
from foxrl.data.reading.adjusting import by_running_factor, to_adjusted_close
from foxrl.data.reading.labels import labels_of
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.periods import day_rules, resample
from foxrl.data.reading.rows import Piece
from foxrl.data.reading.settings import Settings
from foxrl.data.reading.stated import kind_shown, stated_of
from foxrl.data.reading.table import Table
from foxrl.data.reading.ticks import are_ticks, merge_ticks
from foxrl.data.reading.zones import zone_of_offsets
from foxrl.errors import FoxrlError
from foxrl.wording import counted


@dataclass
class Assembled:
    """A series as the source has it, with empty features still empty, and what the source says beside its bars."""

    series: Series
    zoned: bool
    source_rows: Integers | None  # each bar's place in the source; None if they were in order
    hints: dict[str, Floats]  # as in `Piece`, with NaN where a row has none
    label: str
    delisting_return: float | None = None


def share_dates(by_symbol: dict[str, list[Piece]], settings: Settings, notes: Notes) -> None:
    """Put daily bars that are stamped at their own zones' midnights on their dates, unless they are on them already."""
    daily = [piece for own in by_symbol.values() if all(piece.dates is not None for piece in own) for piece in own]
    dated = [(piece, piece.dates) for piece in daily if piece.dates is not None]
    if all(np.array_equal(piece.time, dates) for piece, dates in dated):
        return
    stamps, days = np.concatenate([piece.time for piece in daily]), np.concatenate([dates for _, dates in dated])
    if len(pd.unique(stamps)) == len(pd.unique(days)) and not any(piece.off_date for piece in daily):
        return
    for piece, dates in dated:
        piece.day_offset_ns, piece.time = int((piece.time - dates).max()), dates
    notes.say(
        "Daily bars are stamped at midnight in their own zone. Each keeps its date, and was put at that date's "
        f"midnight in {settings.zone or 'UTC'}."
    )


def assemble(symbol: str, pieces: list[Piece], settings: Settings, notes: Notes) -> Assembled:
    for piece in pieces:
        steps = np.diff(piece.time)
        if (back := steps < 0).any():
            if (steps <= 0).all():
                notes.say("The rows run newest first, and were reversed.")
            else:
                first = piece.origin.where(int(back.argmax()) + 1)
                notes.count("Rows that were earlier than the row before, and were sorted", int(back.sum()), first)
    time = _join([piece.time for piece in pieces])
    features = _join([piece.features for piece in pieces])
    values = _join_columns(pieces, [piece.values for piece in pieces])
    hints = _join_columns(pieces, [piece.hints for piece in pieces])
    is_ticks = False
    rows: Integers | None = None  # None for all of them as they are, which needs no copy
    if (time[1:] <= time[:-1]).any() and are_ticks(time, values, settings):
        rows = merge_ticks(time, values, pieces[0].origin.label, settings, notes)
        is_ticks = True
    elif (time[1:] <= time[:-1]).any():
        rows = _ordered_rows(symbol, pieces, time, [*values.values(), *features.T], settings, notes)
    adjusted = False
    if "adj_close" in values:
        known = ~np.isnan(values["adj_close"] if rows is None else values["adj_close"][rows])
        adjusted = bool(known.any())
        if adjusted and not known.all():
            rows = _adjustable_rows(
                symbol, pieces, np.arange(len(time)) if rows is None else rows, known, settings, notes
            )
    if rows is not None:
        time, features = time[rows], features[rows]
        values, hints = ({name: column[rows] for name, column in own.items()} for own in (values, hints))

    open_, high, low, close = (values[role] for role in PRICES)
    series = Series(symbol, time.view("datetime64[ns]"), open_, high, low, close, values["volume"], features)
    label, last = pieces[0].origin.label, max(pieces, key=lambda piece: piece.time.max())
    stated = {} if settings.literal else stated_of(hints, time, f"{label}, {symbol}", notes)
    venue = Venue(literal=True)
    if not settings.literal:
        venue = Venue(kind_shown(stated, "contract" in hints), _zone(pieces, settings, notes))
    series = replace(series, day_offset_ns=max(piece.day_offset_ns for piece in pieces), stated=stated, venue=venue)
    series = replace(series, labels=labels_of(settings.labels, hints, ChainMap(*(piece.groups for piece in pieces))))
    if adjusted:
        series = to_adjusted_close(series, values["adj_close"], notes)
    elif "factor" in hints:
        series = by_running_factor(series, hints["factor"], notes)
    return Assembled(series, pieces[0].zoned, None if is_ticks else rows, hints, label, last.delisting_return)


def _zone(pieces: list[Piece], settings: Settings, notes: Notes) -> datetime.tzinfo | None:
    """Find the clock of a symbol's market: data.timezone, or else the zone that its times name or fit."""
    if settings.zone or not pieces[0].zoned:
        return settings.zone
    offsets = tuple(sample for piece in pieces for sample in piece.offsets)
    zone = next((piece.zone for piece in pieces if piece.zone), None) or zone_of_offsets(offsets)
    if zone:
        notes.say(f"Days and hours go by the clock of {zone}, as the times show; data.timezone= sets another.")
    return zone


def _join_columns(pieces: list[Piece], columns: list[dict[str, Floats]]) -> dict[str, Floats]:
    absent = [np.broadcast_to(np.nan, len(piece.time)) for piece in pieces]
    return {
        name: _join([own.get(name, nothing) for own, nothing in zip(columns, absent, strict=True)])
        for name in dict.fromkeys(name for own in columns for name in own)
    }


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _locate(pieces: list[Piece], row: int) -> tuple[Table, int]:
    """The table that a row of the joined pieces came from, and its row there."""
    for piece in pieces:
        if row < len(piece.time):
            break
        row -= len(piece.time)
    return piece.origin, row


def _where(pieces: list[Piece], row: int) -> str:
    return Table.where(*_locate(pieces, row))


def _ordered_rows(
    symbol: str, pieces: list[Piece], time: Integers, columns: list[Floats], settings: Settings, notes: Notes
) -> Integers:
    """The rows to keep, oldest first. The sort is stable, so "first" and "last" mean the source's order."""
    order = np.argsort(time, kind="stable")
    repeats = np.flatnonzero(np.diff(time[order]) == 0)
    if not len(repeats):
        return order
    earlier, later = order[repeats], order[repeats + 1]
    differs = np.zeros(len(repeats), dtype=bool)
    for column in columns:
        one, other = column[earlier], column[later]
        differs |= (one != other) & ~(np.isnan(one) & np.isnan(other))
    first = _where(pieces, later[differs.argmin()])
    notes.count("Rows dropped because they repeat another exactly", int((~differs).sum()), first)
    if differs.any():
        at = int(differs.argmax())
        if settings.duplicates == "refuse":
            when = iso_time(np.datetime64(int(time[later[at]]), "ns"), pieces[0].zoned)
            (table, row), (twin, twin_row) = _locate(pieces, later[at]), _locate(pieces, earlier[at])
            there = f"{twin.unit} {twin.lines[twin_row]}" if twin.label == table.label else twin.where(twin_row)
            raise FoxrlError(
                f"{table.where(row)}: {symbol} at {when} is repeated, with other values than at {there} "
                f"(conflicting rows of this symbol: {differs.sum():,}). "
                "data.duplicates=first or data.duplicates=last keeps one of "
                "each. If a column tells the rows apart, name it, as in data.columns={symbol:NAME} or "
                "'data.columns={date:NAME,time:NAME}'; if the clocks went back, set data.timezone=."
            )
        what = f"Rows dropped because they conflict with another for their time (data.duplicates={settings.duplicates})"
        notes.count(what, int(differs.sum()), _where(pieces, (earlier if settings.duplicates == "last" else later)[at]))
    return np.delete(order, repeats if settings.duplicates == "last" else repeats + 1)


def _adjustable_rows(
    symbol: str, pieces: list[Piece], rows: Integers, known: Mask, settings: Settings, notes: Notes
) -> Integers:
    """The rows whose adjusted close is known."""
    lacking, first = int((~known).sum()), _where(pieces, rows[known.argmin()])
    if known.mean() < 0.9 and not settings.drop_bad_rows:
        raise FoxrlError(
            f"{first}: {symbol} has no adjusted close in {lacking:,} of its {counted(len(rows), 'row')}, and adjusted "
            "prices cannot be mixed with others. data.adjust=false reads the prices as they are; data.bad_rows=drop "
            "leaves such rows out."
        )
    notes.count("Rows dropped because they have no adjusted close (data.adjust=false keeps them)", lacking, first)
    return rows[known]


def empty_values(series: Series, names: tuple[str, ...]) -> list[EmptyValues]:
    """The empty values that `fill_features` fills, and those for which it drops the first bars."""
    empty = ~np.isfinite(series.features)
    starts = empty.argmin(axis=0)
    start = starts.max(initial=0)
    empty[:start, starts < start] = False
    by_name = zip(names, empty.T, strict=True)
    return [EmptyValues(name, series.symbol, series.time[rows]) for name, rows in by_name if rows.any()]


def fill_features(series: Series, names: tuple[str, ...], source: str, zoned: bool, notes: Notes) -> Series:
    """Drop the bars before every feature has begun; later holes repeat the last known value."""
    known = np.isfinite(series.features)
    if known.all():
        return series
    for name, begins in zip(names, np.count_nonzero(known, axis=0), strict=True):
        if not begins:
            raise FoxrlError(
                f"{source}: the feature {name!r} has no value for {series.symbol}. Take it out of data.features=, "
                "or choose other symbols with data.symbols=."
            )
    starts = known.argmax(axis=0)
    start = int(starts.max())
    slowest = f"{series.symbol}, until {names[int(starts.argmax())]} begins"
    notes.count("Bars dropped at the start while features warm up", start, slowest, "cut")
    features = series.features.copy()
    for index, name in enumerate(names):
        holes = ~known[start:, index]
        if not holes.any():
            continue
        latest = np.maximum.accumulate(np.where(known[:, index], np.arange(len(series)), 0))
        features[:, index] = features[latest, index]
        first = f"{series.symbol} at {iso_time(series.time[start + holes.argmax()], zoned)}"
        notes.count(f"Empty or infinite values of {name} that repeat its last known value", int(holes.sum()), first)
    return replace(series, features=features)[start:]


def finish(series: Series, source: str, settings: Settings, feature_roles: dict[int, str], notes: Notes) -> Series:
    if not series.venue.literal:
        settings = replace(settings, zone=settings.zone or series.venue.zone)
    if settings.resample is not None:
        series = resample(series, settings.resample, settings, source, notes)
    if not series.venue.literal:
        # A resampled bar is named by its start.
        day_start, past_end = day_rules(nanoseconds(series.time), settings)
        venue = series.venue._replace(zone=settings.zone, day_start_ns=day_start + past_end * (not settings.resample))
        series = replace(series, venue=venue)
    for index, role in feature_roles.items():
        # A feature that is a price or the volume is adjusted and resampled as that is.
        series.features[:, index] = getattr(series, role.removeprefix("adj_"))
    return series
