"""Bars from whatever the user has: a file, a folder, a glob or a DataFrame. docs/data.md is the reference."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from foxrl.data import audit
from foxrl.data.bars import Bars, Series, Venue, time_span
from foxrl.data.calendar import HOUR_NS, nanoseconds
from foxrl.data.events import with_delisting, with_events
from foxrl.data.lags import lagged
from foxrl.data.reading.files import Budget, read_files
from foxrl.data.reading.formats import read_tables
from foxrl.data.reading.frames import read_frame
from foxrl.data.reading.notes import NoBarsError, Notes, UndecidedError, listing
from foxrl.data.reading.periods import empty_period, in_period, timing_of, with_timing
from foxrl.data.reading.rows import Findings, Piece, read_rows
from foxrl.data.reading.series import assemble, empty_values, fill_features, finish, share_dates
from foxrl.data.reading.settings import Settings, check_options, check_symbols, is_wanted
from foxrl.data.reading.symbols import group_by_symbol, split_blocks
from foxrl.data.reading.table import Table
from foxrl.errors import FoxrlError, MissingFeatureError, warn


def load_bars(source: str | os.PathLike[str] | pd.DataFrame | Bars, **options: Any) -> Bars:
    """Read price bars.

    Args:
        source: A file, a folder, a glob, a DataFrame, or `Bars` to narrow or resample.
        **options: The fields of `foxrl.data.options.ReadOptions`.

    Returns:
        The bars of each symbol, oldest first. Their `notes` say what was assumed, dropped or adjusted.

    Raises:
        FoxrlError: If the data is wrong or ambiguous. The message gives the place, the cause and the remedy.
    """
    settings = check_options(options)
    if isinstance(source, Bars):
        return _narrow(source, settings)
    notes = Notes()
    tables: Iterator[tuple[Table, PurePath | None]]
    if isinstance(source, pd.DataFrame | pd.Series):
        label = "DataFrame"
        frame = source if isinstance(source, pd.DataFrame) else source.to_frame(source.name or "close")
        tables = iter([(read_frame(frame, label), None)])
    elif isinstance(source, str | os.PathLike):
        label = os.fspath(source)
        tables = _tables(label, settings, notes)
    else:
        raise FoxrlError(f"Bars are read from a path or a pandas DataFrame, not from {type(source).__name__}.")

    findings = Findings()
    try:
        pieces = _pieces(tables, settings, findings, notes)
        pa.default_memory_pool().release_unused()
        if not pieces and findings.span and not findings.symbols and (settings.start or settings.end):
            raise empty_period(label, findings.span)
        by_symbol = group_by_symbol(pieces, label, settings, findings, notes)
    except FoxrlError as error:
        error.args = (f"{error} {notes.possible_cause}".rstrip(),)  # in place, to keep its type and attributes
        raise
    zoned = _is_zoned(pieces)
    del pieces
    share_dates(by_symbol, settings, notes)
    series, empty, outliers = [], [], audit.Outliers()
    waiting = [assemble(symbol, by_symbol.pop(symbol), settings, notes) for symbol in sorted(by_symbol)]
    waiting = with_events(waiting, settings, findings.prices_are_traded, notes)[::-1]
    while waiting:
        assembled = waiting.pop()
        audit.check_series(assembled, settings, outliers, notes)
        empty += empty_values(assembled.series, settings.features)
        filled = fill_features(with_delisting(assembled, notes), settings.features, assembled.label, zoned, notes)
        finished = finish(filled, label, settings, findings.feature_roles, notes)
        series.append(_published(finished, settings.features, settings, notes))
    zones = {str(one.venue.zone): one.venue.zone for one in series}
    if len(zones) == 1:
        settings = dataclasses.replace(settings, zone=settings.zone or series[0].venue.zone)
    on_utc = zoned and settings.zone is None and "None" in zones
    if on_utc and settings.resample and settings.resample.length_ns > HOUR_NS:
        notes.say("Resampled periods begin on the UTC clock; data.timezone= makes them begin on the market's.")
    if on_utc and settings.day_start_ns:
        notes.say("data.day_starts is a time on the UTC clock; data.timezone= makes it one on the market's.")
    outliers.report(notes)
    audit.check_together(series, findings.symbols, notes)
    bars = Bars(tuple(series), settings.features, zoned, label, notes.remarks(label), findings.columns)
    warn_of(bars)
    return dataclasses.replace(bars, timing=timing_of(settings), empty_values=tuple(empty))


def warn_of(bars: Bars) -> None:
    """Give a Python caller the bars' doubts as warnings. A command prints them among its notes."""
    for note in bars.remarks:
        if note.kind in ("warning", "lookahead"):
            warn(f"{bars.source}: {note.text.removeprefix('Warning: ')}")


def _published(series: Series, names: tuple[str, ...], settings: Settings, notes: Notes) -> Series:
    """Apply data.lag, and drop the bars before every feature is public."""
    if not settings.lags:
        return series
    if unknown := [name for name in settings.lags if name not in names]:
        raise FoxrlError(
            f"data.lag names {unknown[0]!r}, which is not one of data.features. Add it there, or correct it."
        )
    series = lagged(series, {names.index(name): lag for name, lag in settings.lags.items()})
    early = np.count_nonzero(np.isnan(series.features).any(axis=1))
    if early == len(series):
        raise FoxrlError(
            f"Under data.lag, no value is published by the last bar of {series.symbol}. Give more of its bars, or "
            "choose other symbols with data.symbols=."
        )
    notes.count("Bars dropped at the start, before data.lag publishes a value", int(early), series.symbol, "cut")
    return series[early:]


def _tables(source: str, settings: Settings, notes: Notes) -> Iterator[tuple[Table, PurePath]]:
    budget = Budget(settings.max_gb)
    without_bars: dict[str, NoBarsError] = {}
    any_table = False
    for file in read_files(source, budget, notes):
        own_notes = Notes()
        try:
            tables = read_tables(file, settings.encoding, budget, own_notes)
        except NoBarsError as error:
            without_bars[file.path.name] = error
            continue
        finally:
            notes.possible_cause = own_notes.possible_cause or notes.possible_cause
        notes.extend(own_notes)
        any_table = True
        tables = [block for table in tables for block in split_blocks(table, notes)]
        while tables:
            yield tables.pop(0), file.path
    if not any_table:
        raise next(iter(without_bars.values()))
    if without_bars:
        notes.say(f"Files skipped because they hold no bars: {listing(list(without_bars))}.")


def _pieces(
    tables: Iterator[tuple[Table, PurePath | None]], settings: Settings, findings: Findings, notes: Notes
) -> list[Piece]:
    """The pieces of every table. One that is ambiguous alone is read again last, as the others may settle it."""

    def read(table: Table, path: PurePath | None) -> list[Piece]:
        own_notes = Notes()
        found = read_rows(table, path, settings, findings, own_notes)
        notes.extend(own_notes)
        return found

    results: list[list[Piece]] = []
    waiting = {}
    for table, path in tables:
        try:
            results.append(read(table, path))
        except UndecidedError:
            waiting[len(results)] = table, path
            results.append([])
    for position, (table, path) in waiting.items():
        results[position] = read(table, path)
    return list(itertools.chain.from_iterable(results))


def _is_zoned(pieces: list[Piece]) -> bool:
    files = {piece.zoned: piece.origin.label for piece in pieces}
    if len(files) > 1:
        raise FoxrlError(
            f"{files[False]}: the times have no zone, but those of {files[True]} have one. "
            "Give the missing zone, as in data.timezone=UTC."
        )
    return True in files


def _narrow(bars: Bars, settings: Settings) -> Bars:
    """Choose among bars that are already read. Their features stay unless others are asked for."""
    if settings == check_options({}):
        return bars
    asked = {
        "columns": settings.columns,
        "encoding": settings.encoding,
        "time_format": settings.time_format,
        "decimal": settings.decimal,
        "adjust": not settings.adjust and any(one.unadjusted_close is not None for one in bars.series),
        "order": settings.order,
        "timezone": settings.zone is not None and not bars.zoned,
    }
    if refused := next((name for name, value in asked.items() if value), None):
        raise FoxrlError(f"data.{refused}= applies while a file is read, and these bars are already read.")
    check_symbols(bars.symbols, settings, bars.source)
    settings = with_timing(settings, bars.timing)
    names = settings.features or bars.feature_names
    if missing := [name for name in names if name not in bars.feature_names]:
        raise MissingFeatureError(
            f"{bars.source}: data.features= names {missing[0]!r}, but the bars were read without it."
        )
    for role, name in settings.labels.items():
        if bars.labels.get(role) != name:
            raise FoxrlError(
                f"{bars.source}: data.{role}= names {name!r}, but the bars were read without it. Read them with "
                f"load_bars(..., {role}={name!r})."
            )
    positions = [bars.feature_names.index(name) for name in names]

    notes, series = Notes(), []
    for one in bars.series:
        rows = np.flatnonzero(in_period(nanoseconds(one.time), bars.zoned, settings))
        if is_wanted(one.symbol, settings):
            notes.count("Bars left out by data.start and data.end", len(one) - len(rows), one.symbol, "cut")
            if len(rows):
                one = one[rows[0] : rows[-1] + 1]
                if settings.literal:
                    one = dataclasses.replace(one, stated={}, venue=Venue(literal=True))
                delays = [
                    own._replace(column=positions.index(own.column)) for own in one.delays if own.column in positions
                ]
                one = dataclasses.replace(one, features=one.features[:, positions], delays=tuple(delays))
                roles = {index: name for index, name in enumerate(names) if name == "volume"}
                series.append(_published(finish(one, bars.source, settings, roles, notes), names, settings, notes))
    if not series:
        raise empty_period(bars.source, time_span(bars.series))
    symbols = {one.symbol for one in series}
    empty = [
        one._replace(times=one.times[inside])
        for one in bars.empty_values
        if one.feature in names and one.symbol in symbols
        if (inside := in_period(nanoseconds(one.times), bars.zoned, settings)).any()
    ]
    timing = timing_of(settings, bars.timing.resampled)
    bars = dataclasses.replace(bars, series=tuple(series), feature_names=names, empty_values=tuple(empty))
    return dataclasses.replace(bars, timing=timing).noting(*notes.remarks(bars.source))
