"""One symbol's pieces as a series: in order, each time once, adjusted, with its features filled."""

import numpy as np

from foxrl.data.bars import PRICES, Series
from foxrl.data.calendar import iso_time
from foxrl.data.reading.adjust import adjust_prices, warn_of_jumps
from foxrl.data.reading.features import fill_features
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.rows import Piece
from foxrl.data.reading.settings import Settings
from foxrl.data.reading.table import Floats, Integers
from foxrl.errors import FoxrlError


def assemble(symbol: str, pieces: list[Piece], settings: Settings, notes: Notes) -> Series:
    for piece in pieces:
        steps = np.diff(piece.time)
        if (steps < 0).any():
            if (steps <= 0).all():
                notes.say("The rows run newest first, and were reversed.")
            else:
                first = f"{piece.place} {piece.lines[int((steps < 0).argmax()) + 1]}"
                notes.count(
                    "Rows that were earlier than the row before, and were sorted", int((steps < 0).sum()), first
                )
    roles = dict.fromkeys(role for piece in pieces for role in piece.values)
    time = _join([piece.time for piece in pieces])
    features = _join([piece.features for piece in pieces])
    values = {
        role: _join(
            [piece.values[role] if role in piece.values else np.full(len(piece.time), np.nan) for piece in pieces]
        )
        for role in roles
    }
    rows: Integers | None = None
    if (np.diff(time) <= 0).any():
        rows = _ordered_rows(symbol, pieces, time, [*values.values(), *features.T], settings, notes)
        time, features = time[rows], features[rows]
        values = {role: column[rows] for role, column in values.items()}

    open_, high, low, close = (values[role] for role in PRICES)
    series = Series(symbol, time.view("datetime64[ns]"), open_, high, low, close, values["volume"], features)
    zoned = pieces[0].zoned
    if "adj_close" in values and not np.isnan(values["adj_close"]).all():
        known = ~np.isnan(values["adj_close"])
        if not known.all():
            first = _where(pieces, int(known.argmin() if rows is None else rows[known.argmin()]))
            if known.mean() < 0.9 and not settings.drop_bad_rows:
                raise FoxrlError(
                    f"{first}: {symbol} has no adjusted close in {(~known).sum():,} of its {len(known):,} rows, and "
                    "adjusted prices cannot be mixed with others. data.adjust=false reads the prices as they are; "
                    "data.bad_rows=drop leaves such rows out."
                )
            notes.count(
                "Rows dropped because they have no adjusted close (data.adjust=false keeps them)",
                int((~known).sum()),
                first,
            )
        series = adjust_prices(series, values["adj_close"], notes)
        warn_of_jumps(series, zoned, splits_removed=True, notes=notes)
    else:
        warn_of_jumps(series, zoned, splits_removed=False, notes=notes)
    return fill_features(series, settings.features, pieces[0].place.rpartition(",")[0], zoned, notes)


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _where(pieces: list[Piece], row: int) -> str:
    for piece in pieces:
        if row < len(piece.time):
            break
        row -= len(piece.time)
    return f"{piece.place} {piece.lines[row]}"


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
    notes.count(
        "Rows dropped because they repeat another exactly",
        int((~differs).sum()),
        _where(pieces, later[differs.argmin()]),
    )
    if differs.any():
        at = int(differs.argmax())
        if settings.duplicates == "refuse":
            when = iso_time(np.datetime64(int(time[later[at]]), "ns"), pieces[0].zoned)
            here, there = _where(pieces, later[at]), _where(pieces, earlier[at])
            there = there.removeprefix(here.rpartition(",")[0] + ", ")
            raise FoxrlError(
                f"{here}: {symbol} at {when} is repeated, with other values than at {there} "
                f"(conflicting rows of this symbol: {differs.sum():,}). "
                "data.duplicates=first or data.duplicates=last keeps one of "
                "each. If a column tells the rows apart, name it, as in data.columns={symbol:NAME} or "
                "data.columns={date:NAME,time:NAME}; if the clocks went back, set data.timezone=."
            )
        kind = f"Rows dropped because they conflict with another for their time (data.duplicates={settings.duplicates})"
        notes.count(kind, int(differs.sum()), _where(pieces, (earlier if settings.duplicates == "last" else later)[at]))
    return np.delete(order, repeats if settings.duplicates == "last" else repeats + 1)
