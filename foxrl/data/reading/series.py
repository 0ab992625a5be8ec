"""One symbol's pieces as a series: in order, each time once, adjusted, with its features filled, and resampled."""

import dataclasses
import datetime

import numpy as np

from foxrl.data.bars import PRICES, Floats, Series
from foxrl.data.calendar import DAY_NS, HOUR_NS, bar_length_ns, duration_text, iso_time, nanoseconds
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.rows import Piece
from foxrl.data.reading.settings import WEEK_NS, Rule, Settings
from foxrl.data.reading.table import Integers
from foxrl.data.reading.zones import day_starts_to_utc, to_wall_clock
from foxrl.errors import FoxrlError

# Shares after to shares before, and how far the day's own move may take the price from that ratio.
_SPLITS = {1.5: 0.03} | {float(ratio): 0.12 for ratio in (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100)}
_LEAST_JUMP = 1.45
_SUSPECT_JUMP = 1.9
_FIRST_MONDAY_NS = 4 * DAY_NS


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
        series = _adjust_prices(series, values["adj_close"], notes)
        _warn_of_jumps(series, zoned, splits_removed=True, notes=notes)
    else:
        _warn_of_jumps(series, zoned, splits_removed=False, notes=notes)
    return _fill_features(series, settings.features, pieces[0].place.rpartition(",")[0], zoned, notes)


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


def _adjust_prices(series: Series, adjusted_close: Floats, notes: Notes) -> Series:
    """Scale each bar by its adjusted close over its close. Bars with no adjusted close are left out."""
    known = ~np.isnan(adjusted_close)
    rows = slice(None) if known.all() else known
    close, adjusted = series.close[rows], adjusted_close[rows]
    factor = adjusted / close
    changed = int(np.count_nonzero(factor != 1))
    kind = "Bars whose four prices were scaled to the adjusted close (data.adjust=false turns this off)"
    notes.count(kind, changed, series.symbol)

    def scaled(price: Floats) -> Floats:
        # Rounding must not move a price that equals the close off it, or across it.
        price = price[rows]
        result = price * factor
        return np.where(
            price > close, np.maximum(result, adjusted), np.where(price < close, np.minimum(result, adjusted), adjusted)
        )

    return Series(
        series.symbol,
        series.time[rows],
        scaled(series.open),
        scaled(series.high),
        scaled(series.low),
        adjusted,
        series.volume[rows],
        series.features[rows],
        close if changed else None,
    )


def _warn_of_jumps(series: Series, zoned: bool, splits_removed: bool, notes: Notes) -> None:
    moves = np.log(series.close[1:] / series.close[:-1])
    for row in np.flatnonzero(np.abs(moves) > np.log(_LEAST_JUMP))[:1000] + 1:
        move, gap = moves[row - 1], np.log(series.open[row] / series.close[row - 1])
        when = iso_time(series.time[row], zoned).removesuffix("T00:00:00")
        place = f"{series.symbol} {np.expm1(move):+.0%} on {when}"
        ratio = min(_SPLITS, key=lambda ratio: abs(abs(gap) - np.log(ratio)))
        if not splits_removed and abs(abs(gap) - np.log(ratio)) < _SPLITS[ratio]:
            terms = f"{ratio:g}-for-1" if gap < 0 else f"1-for-{ratio:g}"
            kind = "Warning: likely splits, which no adjusted close removes, so the agent will trade them as real moves"
            notes.count(kind, 1, f"{place}, like a {terms} split")
        elif abs(move) > np.log(_SUSPECT_JUMP):
            notes.count(
                "Warning: closes that about halve or double, or more, in one bar; check that they are real", 1, place
            )


def _fill_features(series: Series, names: tuple[str, ...], source: str, zoned: bool, notes: Notes) -> Series:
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
    notes.count("Bars dropped at the start while features warm up", start, slowest)
    features = series.features.copy()
    for index, name in enumerate(names):
        holes = ~known[start:, index]
        if not holes.any():
            continue
        latest = np.maximum.accumulate(np.where(known[:, index], np.arange(len(series)), 0))
        features[:, index] = features[latest, index]
        first = f"{series.symbol} at {iso_time(series.time[start + holes.argmax()], zoned)}"
        notes.count(f"Empty or infinite values of {name} that repeat its last known value", int(holes.sum()), first)
        if holes[-1] and holes.sum() == len(series) - 1 - latest[-1]:
            notes.say(f"Warning: the feature {name} is empty only at its end, as a column computed from later bars is.")
    return dataclasses.replace(series, features=features)[start:]


def resample(series: Series, rule: Rule, zone: datetime.tzinfo | None, source: str, notes: Notes) -> Series:
    """Each new bar is made of the bars that start in its period, and of no others. Empty periods give no bar."""
    length = bar_length_ns(series.time)
    # An hour of slack lets days that are 25 hours apart at a change of the clocks count as daily.
    if length > rule.length_ns + (HOUR_NS if rule.length_ns >= DAY_NS else 0):
        raise FoxrlError(
            f"{source}: data.resample={rule.text} is shorter than the {duration_text(length)} bars of {series.symbol}. "
            "Bars can only be made longer."
        )
    times = nanoseconds(series.time)
    if 0 < length < DAY_NS - HOUR_NS and rule.length_ns % length:
        notes.say(
            f"data.resample={rule.text} is not a whole number of {duration_text(length)} bars, so the new bars cover "
            "unequal times."
        )
    periods = _period_starts(times, rule, zone)
    first = np.concatenate(([0], np.flatnonzero(np.diff(periods)) + 1))
    last = np.append(first[1:], len(times)) - 1
    sizes = last - first + 1
    notes.count(f"Bars merged into {rule.text} bars, each named by the start of its period", len(times), series.symbol)
    if sizes[-1] < np.median(sizes):
        notes.count("Last resampled bars that hold fewer bars than usual, and may be unfinished", 1, series.symbol)
    return Series(
        series.symbol,
        periods[first].view("datetime64[ns]"),
        series.open[first],
        np.maximum.reduceat(series.high, first),
        np.minimum.reduceat(series.low, first),
        series.close[last],
        np.add.reduceat(series.volume, first),
        series.features[last],
        None if series.unadjusted_close is None else series.unadjusted_close[last],
    )


def _period_starts(times: Integers, rule: Rule, zone: datetime.tzinfo | None) -> Integers:
    wall = times if zone is None else to_wall_clock(times, zone)
    if rule.months:
        months = wall.view("datetime64[ns]").astype("datetime64[M]").view(np.int64)
        starts = nanoseconds((months - months % rule.months).view("datetime64[M]"))
    else:
        origin = _FIRST_MONDAY_NS if rule.length_ns % WEEK_NS == 0 else 0
        starts = wall - (wall - origin) % rule.length_ns
    if zone is None:
        return starts
    if rule.length_ns <= HOUR_NS:
        # Keeps apart the two hours that share a name when the clocks go back.
        return np.maximum.accumulate(times - (wall - starts))
    return np.maximum.accumulate(day_starts_to_utc(starts, zone))
