"""A table's cells parsed, checked and shared out among its symbols."""

import datetime
import unicodedata
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath

import numpy as np

from foxrl.data.bars import Floats, Integers, Mask
from foxrl.data.calendar import DAY_NS
from foxrl.data.labels import text_number
from foxrl.data.reading.columns import Group, Layout, find_layout
from foxrl.data.reading.labels import read_labels
from foxrl.data.reading.notes import Notes, quoted
from foxrl.data.reading.numbers import MARK_NAMES, parse_numbers, settle_decimal
from foxrl.data.reading.parts import join_parts
from foxrl.data.reading.periods import in_period
from foxrl.data.reading.prices import check_are_prices, check_prices, undo_vendor_codes
from foxrl.data.reading.screen import RowFilter, screen_times
from foxrl.data.reading.settings import Settings, is_wanted
from foxrl.data.reading.stated import prices_are_traded_ones, read_stated, undo_back_adjustment, use_quotes
from foxrl.data.reading.table import Table, as_text, distinct, is_text, rows_by_symbol, sample_texts
from foxrl.data.reading.times import Offsets, Times, own_clock, parse_times
from foxrl.data.reading.zones import NO_TIME, day_starts_to_utc, to_wall_clock, zone_of_offsets
from foxrl.errors import FoxrlError

_PAYMENTS = ("dividend", "split", "funding", "multiplier")  # which an unreadable cell must not lose


@dataclass
class Piece:
    """One symbol's rows from one table, in the table's order."""

    symbol: str  # empty until the file's name gives one
    path: PurePath | None
    origin: Table  # these rows of it without their cells, to name places in messages
    time: Integers
    zoned: bool
    values: dict[str, Floats]  # the prices, the volume, and the adjusted close if there is one
    features: Floats
    # What else the rows say, where they say it: the vocabulary's hints, with a number for each contract; label (a
    # number for each of the names that were joined); offset (of traded prices from back-adjusted ones); and widened
    # (by what share of the price the range was).
    hints: dict[str, Floats]
    dates: Integers | None  # of daily bars with a zone: the start of each one's own date, where days are counted
    off_date: bool  # whether some of them fall on another date there
    has_volume: bool
    zone: datetime.tzinfo | None  # that the source names
    offsets: Offsets
    delisting_return: float | None
    groups: dict[float, str]  # of data.group, by their numbers among the hints
    day_offset_ns: int = 0


@dataclass
class Findings:
    """What the tables of one source have shown so far."""

    date_orders: set[str] = field(default_factory=set)
    decimals: set[str] = field(default_factory=set)
    columns: dict[str, str] = field(default_factory=dict)
    feature_roles: dict[int, str] = field(default_factory=dict)  # features that are also a price or the volume
    symbols: set[str] = field(default_factory=set)  # unwanted ones too
    span: list[int] = field(default_factory=list)  # first and last times, before data.start and data.end
    prices_are_traded: bool | None = None  # rather than adjusted for the dividends beside them, by the columns' names


def read_rows(table: Table, path: PurePath | None, settings: Settings, findings: Findings, notes: Notes) -> list[Piece]:
    width = len(table.columns)
    table, settings = join_parts(table, settings, notes)
    layout = find_layout(table, settings, notes)
    symbols, codes = ([], None) if layout.symbol is None else distinct(as_text(table.columns[layout.symbol]))
    symbols = [unicodedata.normalize("NFC", symbol) for symbol in symbols]
    if codes is not None and not settings.literal:  # a spreadsheet's no-break space makes no other symbol
        places = {symbol: place for place, symbol in reversed(list(enumerate(" ".join(x.split()) for x in symbols)))}
        symbols = [" ".join(symbol.split()) for symbol in symbols]
        codes = np.array([*map(places.__getitem__, symbols), -1])[codes] if len(places) < len(symbols) else codes
    times = parse_times(table, layout.time, layout.clock, codes, settings, findings.date_orders, notes)
    decimal = settings.decimal or _decimal(table, layout, findings, notes)

    screen = RowFilter(table, np.ones(len(table), dtype=bool), settings.drop_bad_rows, notes)
    screen_times(screen, layout, times, decimal, settings)
    if screen.kept.any():
        findings.span += [int(times.values[screen.kept].min()), int(times.values[screen.kept].max())]
    dates, off_date = _own_dates(times, settings)
    clock = partial(own_clock, table, [index for index in (layout.time, layout.clock) if index is not None], times)
    local = settings
    if (settings.start or settings.end) and not (settings.zone or settings.literal):
        zone, offsets = clock(np.flatnonzero(screen.kept))
        local = replace(settings, zone=zone or zone_of_offsets(offsets))
    outside = ~in_period(dates if dates is not None and off_date else times.values, times.zoned, local)
    screen.drop(outside, "Rows left out by data.start and data.end", kind="cut")
    if codes is not None:
        findings.symbols.update(symbols[code] for code in np.unique(codes[screen.kept]) if code >= 0)
        screen.kept &= np.array([is_wanted(symbol, settings) for symbol in symbols] + [True])[codes]
    screen.reject(
        np.isin(table.lines, table.overfull),
        "having too many fields",
        lambda _: f"the row has more than the {width} fields of the others",
        "A number or a date with a comma needs quotes.",
    )

    pieces = []
    for group in layout.groups:
        stated = None if settings.columns.get("symbol") is False else group.ticker or table.symbol
        if group.ticker:
            findings.symbols.add(group.ticker)
            if not is_wanted(group.ticker, settings):
                continue
        own = replace(screen, kept=screen.kept.copy(), ticker=group.ticker if len(layout.groups) > 1 else None)
        hints = _read_hints(own, group, decimal)
        if "finished" in hints:
            _drop_unfinished(own, hints.pop("finished"), times.values)
        # The row of a delisting return need not have a price.
        delistings = hints.pop("delisting", np.zeros(0))
        delisted = np.flatnonzero((delistings >= -1) & own.kept[: len(delistings)])
        values, features = _read_values(own, layout, group, decimal, settings, hints, codes)
        labels, groups = read_labels(own, group.labels)
        hints |= labels
        if table.symbol and not stated:
            hints.setdefault("label", np.broadcast_to(contract_number(table.symbol), len(table)))
        if codes is not None and symbols:
            own.reject(
                codes < 0,
                "having no symbol",
                lambda _: "the row has no symbol",
                "If all rows are of one symbol, set data.columns={symbol:false}.",
            )
        for code, rows in rows_by_symbol(own.kept, codes):
            ends = delisted if codes is None else delisted[codes[delisted] == code]
            piece = Piece(
                symbols[code] if code >= 0 else stated or "",
                path,
                Table(table.label, [], [], table.lines[rows], table.unit),
                times.values[rows],
                times.zoned,
                {role: column[rows] for role, column in values.items()},
                features[rows],
                {hint: column[rows] for hint, column in hints.items()},
                None if dates is None else dates[rows],
                off_date,
                "volume" in group.roles,
                *clock(np.arange(len(table))[rows] if isinstance(rows, slice) else rows),
                _delisting_return(delistings[ends], times.values[ends] >= times.values[rows].max()),
                groups,
            )
            pieces.append(piece)
        roles = {index: role for role, index in group.roles.items()}
        findings.feature_roles |= {at: roles[index] for at, index in enumerate(group.features) if index in roles}
    findings.prices_are_traded = prices_are_traded_ones(table.names)
    findings.columns = layout.describe(table) | findings.columns
    return pieces


def _delisting_return(returns: Floats, is_last: Mask) -> float | None:
    """The return on or after a symbol's last bar. A column that is 0 throughout states none."""
    last = returns[is_last]
    return float(last[-1]) if len(last) and (last[-1] or len(returns) == 1) else None


def _own_dates(times: Times, settings: Settings) -> tuple[Integers | None, bool]:
    if times.dates is None:
        return None, False
    zone, known = settings.zone, times.values != NO_TIME
    wall = times.values if zone is None else to_wall_clock(times.values, zone)
    off_date = bool((wall // DAY_NS != times.dates // DAY_NS)[known].any())
    return times.dates if zone is None else day_starts_to_utc(times.dates, zone), off_date


def _decimal(table: Table, layout: Layout, findings: Findings, notes: Notes) -> str:
    groups = layout.groups[:20]
    used = [index for group in groups for index in (*group.roles.values(), *group.features)]
    if not any(is_text(table.columns[index]) for index in used):
        return "."
    prices = [index for group in groups for role, index in group.roles.items() if role != "volume"]
    others = [
        index for index in range(len(table.columns)) if index not in (*prices, layout.time, layout.clock, layout.symbol)
    ]
    return settle_decimal(table, prices, others[:100], findings.decimals, notes)


def _read_hints(screen: RowFilter, group: Group, decimal: str) -> dict[str, Floats]:
    """The values of the group's hint columns. One of text means something else, and is as if it were empty."""
    hints = {}
    for hint, index in group.hints.items():
        column = screen.table.columns[index]
        if hint in ("contract", "label"):
            names, codes = distinct(as_text(column))
            hints[hint] = np.array([*map(contract_number, names), np.nan])[codes]
        else:
            numbers = read_stated(column, hint, decimal)
            hints[hint], faulty = numbers.values, numbers.unreadable & screen.kept
            if hint in _PAYMENTS and faulty.any() and faulty.sum() <= np.isfinite(numbers.values).sum():
                row = int(faulty.argmax())
                raise FoxrlError(
                    f"{screen.where(row)}: {quoted(screen.table.cell(index, row))} in {screen.table.name(index)} is "
                    f"not a number. Correct it, or ignore the column with data.columns={{{hint}:false}}."
                )
    return hints


def _drop_unfinished(screen: RowFilter, flags: Floats, times: Integers) -> None:
    """Drop bars flagged as unfinished, if nearly every time has a finished one. Otherwise the flag may be a signal."""
    finished, unfinished = times[screen.kept & (flags == 1)], times[screen.kept & (flags == 0)]
    if len(finished) and len(np.setdiff1d(unfinished, finished)) <= max(1, 0.05 * len(finished)):
        screen.drop(flags == 0, "Bars dropped because the file marks them as unfinished")


def contract_number(name: str) -> float:
    return float(text_number(name))


def _read_values(
    screen: RowFilter,
    layout: Layout,
    group: Group,
    decimal: str,
    settings: Settings,
    hints: dict[str, Floats],
    codes: Integers | None,
) -> tuple[dict[str, Floats], Floats]:
    table = screen.table

    def numbers_in(index: int, finite: bool, remedy: str) -> Floats:
        numbers = parse_numbers(table.columns[index], decimal)
        screen.reject(
            numbers.unreadable | np.isinf(numbers.values) if finite else numbers.unreadable,
            "an unreadable number",
            lambda row: f"{quoted(table.cell(index, row))} in {table.name(index)} is not a number",
            f"The decimal mark was taken to be a {MARK_NAMES[decimal]}; data.decimal= sets it. {remedy}",
        )
        return numbers.values

    values = {}
    for role in sorted(group.roles, key=lambda role: role != "close"):
        if role == "adj_close" and not settings.adjust:
            screen.notes.say("The adjusted close was not used (data.adjust=false).")
            continue
        values[role] = numbers_in(group.roles[role], True, f"data.columns={{{role}:NAME}} chooses another column.")
        if role == "close":
            screen.drop(np.isnan(values[role]), "Rows dropped because they have no close")
    undo_vendor_codes(values, screen, table.name(layout.time), table.name(group.roles["close"]))
    use_quotes(values, hints, group.hints.get("bid") == group.roles["close"], screen.notes)
    if not settings.literal:
        undo_back_adjustment(values, hints, screen.kept, codes)
        screen.drop(np.isnan(values["close"]), "Rows dropped because they have no unadjusted close")
        check_are_prices(values["close"], values.get("low", values["close"]), screen, codes)
    check_prices(values, hints, screen)
    if "adj_close" in values:
        adjusted = values["adj_close"]
        screen.reject(
            adjusted <= 0,
            "an adjusted close of zero or less",
            lambda row: f"the adjusted close is {adjusted[row]:.10g}, but prices must be above zero",
            "data.adjust=false reads the prices as they are.",
        )

    features = np.empty((len(table), len(group.features)))
    for position, index in enumerate(group.features):
        features[:, position] = numbers_in(index, False, "data.features= takes only columns of numbers.")
        if index == group.hints.get("funding") and "funding" in settings.columns:
            features[:, position] = np.nan_to_num(hints["funding"])
        elif any(text.endswith("%") for text in sample_texts(table.columns[index])):
            screen.notes.say(f"The feature {table.name(index)} is in percent: 1.5% was read as 1.5.")
    return values, features
