"""One symbol's pieces as a series: in order, each time once, adjusted, with its features filled, and resampled."""

import datetime
from dataclasses import replace

import numpy as np

from foxrl.data.bars import PRICES, Floats, Series
from foxrl.data.calendar import DAY_NS, HOUR_NS, bar_length_ns, duration_text, iso_time, nanoseconds
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.rows import Piece
from foxrl.data.reading.settings import WEEK_NS, Rule, Settings
from foxrl.data.reading.table import Integers, Mask
from foxrl.data.reading.zones import day_starts_to_utc, to_wall_clock
from foxrl.errors import FoxrlError
from foxrl.wording import counted

# Shares after to shares before, and how far the day's own move may take the price from that ratio.
_SPLITS = {1.5: 0.03} | {float(ratio): 0.12 for ratio in (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100)}
_LEAST_JUMP = 1.45
_SUSPECT_JUMP = 1.9
_FIRST_MONDAY_NS = 4 * DAY_NS


def assemble(symbol: str, pieces: list[Piece], settings: Settings, notes: Notes) -> Series:
    for piece in pieces:
        steps = np.diff(piece.time)
        if (back := steps < 0).any():
            if (steps <= 0).all():
                notes.say("The rows run newest first, and were reversed.")
            else:
                first = piece.where(int(back.argmax()) + 1)
                notes.count("Rows that were earlier than the row before, and were sorted", int(back.sum()), first)
    time = _join([piece.time for piece in pieces])
    features = _join([piece.features for piece in pieces])
    values = {
        role: _join([piece.values.get(role, np.broadcast_to(np.nan, len(piece.time))) for piece in pieces])
        for role in dict.fromkeys(role for piece in pieces for role in piece.values)
    }
    rows: Integers | None = None  # None for all of them as they are, which needs no copy
    if (np.diff(time) <= 0).any():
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
        values = {role: column[rows] for role, column in values.items()}

    open_, high, low, close = (values[role] for role in PRICES)
    series = Series(symbol, time.view("datetime64[ns]"), open_, high, low, close, values["volume"], features)
    if adjusted:
        series = _adjust_prices(series, values["adj_close"], notes)
    _warn_of_jumps(series, pieces[0].zoned, adjusted, notes)
    return _fill_features(series, settings.features, pieces[0].label, pieces[0].zoned, notes)


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _locate(pieces: list[Piece], row: int) -> tuple[Piece, int]:
    """The piece that a row of the joined pieces came from, and its row there."""
    for piece in pieces:
        if row < len(piece.time):
            break
        row -= len(piece.time)
    return piece, row


def _where(pieces: list[Piece], row: int) -> str:
    return Piece.where(*_locate(pieces, row))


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
            (piece, row), (twin, twin_row) = _locate(pieces, later[at]), _locate(pieces, earlier[at])
            there = f"{twin.unit} {twin.lines[twin_row]}" if twin.label == piece.label else twin.where(twin_row)
            raise FoxrlError(
                f"{piece.where(row)}: {symbol} at {when} is repeated, with other values than at {there} "
                f"(conflicting rows of this symbol: {differs.sum():,}). "
                "data.duplicates=first or data.duplicates=last keeps one of "
                "each. If a column tells the rows apart, name it, as in data.columns={symbol:NAME} or "
                "data.columns={date:NAME,time:NAME}; if the clocks went back, set data.timezone=."
            )
        what = f"Rows dropped because they conflict with another for their time (data.duplicates={settings.duplicates})"
        notes.count(what, int(differs.sum()), _where(pieces, (earlier if settings.duplicates == "last" else later)[at]))
    return np.delete(order, repeats if settings.duplicates == "last" else repeats + 1)


def _adjustable_rows(
    symbol: str, pieces: list[Piece], rows: Integers, known: Mask, settings: Settings, notes: Notes
) -> Integers:
    """Those of the rows whose adjusted close is known."""
    lacking, first = int((~known).sum()), _where(pieces, rows[known.argmin()])
    if known.mean() < 0.9 and not settings.drop_bad_rows:
        raise FoxrlError(
            f"{first}: {symbol} has no adjusted close in {lacking:,} of its {counted(len(rows), 'row')}, and adjusted "
            "prices cannot be mixed with others. data.adjust=false reads the prices as they are; data.bad_rows=drop "
            "leaves such rows out."
        )
    notes.count("Rows dropped because they have no adjusted close (data.adjust=false keeps them)", lacking, first)
    return rows[known]


def _adjust_prices(series: Series, adjusted: Floats, notes: Notes) -> Series:
    """Scale each bar by its adjusted close over its close."""
    close = series.close
    factor = adjusted / close
    changed = int(np.count_nonzero(factor != 1))
    what = "Bars whose four prices were scaled to the adjusted close (data.adjust=false turns this off)"
    notes.count(what, changed, series.symbol)

    def scaled(price: Floats) -> Floats:
        # Rounding must not move a price that equals the close off it, or across it.
        result = price * factor
        return np.where(
            price > close, np.maximum(result, adjusted), np.where(price < close, np.minimum(result, adjusted), adjusted)
        )

    open_, high, low = scaled(series.open), scaled(series.high), scaled(series.low)
    return replace(series, open=open_, high=high, low=low, close=adjusted, unadjusted_close=close if changed else None)


def _warn_of_jumps(series: Series, zoned: bool, splits_removed: bool, notes: Notes) -> None:
    moves = np.log(series.close[1:] / series.close[:-1])
    for row in np.flatnonzero(np.abs(moves) > np.log(_LEAST_JUMP))[:1000] + 1:
        move, gap = moves[row - 1], np.log(series.open[row] / series.close[row - 1])
        when = iso_time(series.time[row], zoned).removesuffix("T00:00:00")
        place = f"{series.symbol} {np.expm1(move):+.0%} on {when}"
        ratio = min(_SPLITS, key=lambda ratio: abs(abs(gap) - np.log(ratio)))
        if not splits_removed and abs(abs(gap) - np.log(ratio)) < _SPLITS[ratio]:
            terms = f"{ratio:g}-for-1" if gap < 0 else f"1-for-{ratio:g}"
            what = "likely splits, which no adjusted close removes, so the agent will trade them as real moves"
            notes.count(what, 1, f"{place}, like a {terms} split", "warning")
        elif abs(move) > np.log(_SUSPECT_JUMP):
            what = "closes that about halve or double, or more, in one bar; check that they are real"
            notes.count(what, 1, place, "warning")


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
            doubt = f"the feature {name} is empty only at its end, as a column computed from later bars is."
            notes.say(doubt, "warning")
    return replace(series, features=features)[start:]


def finish(series: Series, source: str, settings: Settings, feature_roles: dict[int, str], notes: Notes) -> Series:
    if settings.resample is not None:
        series = _resample(series, settings.resample, settings.zone, source, notes)
    for index, role in feature_roles.items():
        # A feature that is a price or the volume is adjusted and resampled as that is.
        series.features[:, index] = getattr(series, role.removeprefix("adj_"))
    return series


def _resample(series: Series, rule: Rule, zone: datetime.tzinfo | None, source: str, notes: Notes) -> Series:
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
        what = "Last resampled bars that hold fewer bars than usual, and may be unfinished"
        notes.count(what, 1, series.symbol, "unfinished")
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
