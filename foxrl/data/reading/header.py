"""A table's column names and tickers, and where its data begins among the first rows."""

import ast
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from foxrl.data.reading.dates import looks_like_clock, looks_like_time
from foxrl.data.reading.notes import Notes, quoted
from foxrl.data.reading.numbers import looks_like_number
from foxrl.data.reading.vocabulary import is_known, key, role_of
from foxrl.errors import FoxrlError

HEAD_ROWS = 200
Row = list[str]


@dataclass
class Header:
    start: int  # the index of the first row below the header
    width: int  # fields in a row of data
    names: list[str] = field(default_factory=list)
    tickers: list[str] = field(default_factory=list)
    titles: list[str] = field(default_factory=list)


def is_data_row(row: Row) -> bool:
    """Whether a row holds a time, and a number in another cell."""
    when = next((index for index, cell in enumerate(row) if looks_like_time(cell)), None)
    return when is not None and any(looks_like_number(cell) for index, cell in enumerate(row) if index != when)


def find_header(rows: list[Row], place: str, lines: list[int], notes: Notes) -> Header:
    """The header among the first rows. `place` and `lines` name each in notes: "prices.csv, line" and its number."""
    rows = [[cell.strip(" \t\u00a0\ufeff\u200b") for cell in row] for row in rows]
    at, data_start = _locate(rows)
    header = Header(start=data_start, width=0)
    # Where the times are unusual, a large volume may have passed for the first of them.
    while at is None and 0 < header.start < len(rows) and _shape(rows[header.start - 1]) == _shape(rows[data_start]):
        header.start -= 1
    top = header.start
    if at is not None:
        header.names, header.start, top = list(rows[at]), at + 1, at
        top = _read_tickers(rows, at, header)
    titles = [index for index in range(top) if any(rows[index])]
    header.titles = [" ".join(filter(None, rows[index])) for index in titles]
    if titles:
        first = f"{place} {lines[titles[0]]}, {quoted(header.titles[0])}"
        notes.count("Title lines skipped above the data", len(titles), first)

    below = [row for row in rows[header.start :] if any(row)]
    data = [row for row in below if is_data_row(row)] or below
    header.width = _usual([len(row) for row in data]) or len(header.names)
    if header.names and data:
        _fit_names(header, data, notes)
    return header


def _usual(values: list[int]) -> int:
    return Counter(values).most_common(1)[0][0] if values else 0


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_wordy(row: Row) -> bool:
    return any(row) and not any(looks_like_number(cell) or looks_like_time(cell) for cell in row)


def _shape(row: Row) -> list[bool | None]:
    return [looks_like_number(cell) if cell else None for cell in row]


def _locate(rows: list[Row]) -> tuple[int | None, int]:
    """The index of the row of names, if there is one, and of the first row of data."""
    data = [index for index, row in enumerate(rows) if is_data_row(row)]
    if not data:  # Times in a form that only data.time_format explains.
        data = [index for index, row in enumerate(rows) if _filled(row) > 1 and any(map(looks_like_number, row[1:]))]
    width = _usual([_filled(rows[index]) for index in data])
    start = next((index for index in data if _filled(rows[index]) >= width), len(rows))
    # Of rows with three roles, the one most made of them: a long row of tickers may hold C, O and LOW.
    shares = {
        index: sum(map(is_known, row)) / _filled(row)
        for index, row in enumerate(rows[:start])
        if len({role_of(cell) for cell in row} - {None}) >= 3
    }
    if shares:
        return max(shares, key=lambda index: shares[index]), start

    start = next((index for index in data if 2 * _filled(rows[index]) > width or index + 1 in data), start)
    candidates = [
        index
        for index, row in enumerate(rows[:start])
        if (_filled(row) >= max(2, width - 1) or (len(row) > 1 and not row[0] and _filled(row) >= max(1, width - 1)))
        and (_is_wordy(row) or role_of(row[0]) == "when")
    ]
    if not candidates:
        return None, start
    return max(candidates, key=lambda index: (sum(map(is_known, rows[index][1:])), -index)), start


def _read_tickers(rows: list[Row], at: int, header: Header) -> int:
    """Take in the other rows of a pandas header: tickers above or below the names, then the index's name.

    Returns the index of the header's top row.
    """
    names, top = header.names, at
    fields = [name for name in names[1:] if name]
    for index in (at + 1, at - 1):
        row = rows[index] if 0 <= index < len(rows) else []
        if not any(row[1:]) or is_data_row(row) or len(row) != len(names):
            continue
        labelled = key(row[0]) in ("ticker", "tickers", "symbol", "symbols") and (
            index > at or names[0] in ("", "Price")
        )
        repeats = len(set(fields)) < len(fields) or any(
            cell and not name for cell, name in zip(row[1:], names[1:], strict=True)
        )
        merged = index < at and not any(row[2:])
        alone = (
            not row[0]
            and (merged or all(row[1:]))
            and role_of(names[0]) in (None, "when")
            and bool(row[1])
            and len(set(row[1:]) - {""}) == 1
            and row[1].isupper()
        )
        if labelled or (_is_wordy(row) and (repeats or alone)):
            shared = role_of(row[0]) == "when"
            header.names = [row[0] if shared else names[0] if role_of(names[0]) == "when" else "", *_spread(names[1:])]
            # reset_index() puts the time among the columns, with no ticker.
            pairs = zip(header.names, ["", *_spread(row[1:])], strict=True)
            header.tickers = ["" if role_of(name) == "when" else ticker for name, ticker in pairs]
            top, header.start = min(at, index), max(at, index) + 1
            break
    following = rows[header.start] if header.start < len(rows) else []
    if following and role_of(following[0]) == "when" and not any(following[1:]):
        header.names[0] = following[0]
        header.start += 1
    return top


def _spread(cells: Row) -> Row:
    """The cells, forward filled: a merged cell's value belongs to the empty cells on its right."""
    spread: Row = []
    for cell in cells:
        spread.append(cell or (spread[-1] if spread else ""))
    return spread


def _fit_names(header: Header, data: list[Row], notes: Notes) -> None:
    """Line the names up with rows that have more or fewer fields. Names left short are refused with the roles."""
    names = header.names
    used = _usual([max(index for index, cell in enumerate(row) if cell) + 1 for row in data])
    named = max(index for index, name in enumerate(names) if name) + 1
    first = next((row for row in data if len(row) == header.width), data[0])
    if used == named + 1:
        clock = next((index for index, cell in enumerate(first) if looks_like_clock(cell)), 0)
        if 0 < clock < named and role_of(names[clock]) not in (None, "when"):
            names.insert(clock, "")
            notes.say(f"The header has no name for column {clock + 1}, which was read as the time of day.")
        elif used > len(names) and (
            (looks_like_time(first[0]) and role_of(names[0]) != "when" and "when" not in map(role_of, names))
            or (role_of(names[0]) == "when" and not looks_like_time(first[0]) and looks_like_time(first[1]))
        ):
            names.insert(0, "")  # R writes no name above its row names.
    header.width = max(header.width, len(names))
    if used <= len(names):
        names += [""] * (header.width - len(names))


def split_labels(labels: list[Any], source: str) -> tuple[list[str], list[str]]:
    """Column names, and the ticker of each if the labels have two levels. No names if the labels only count."""
    if [str(label) for label in labels] == [str(index) for index in range(len(labels))]:
        return [], []
    labels = [_as_tuple(label) for label in labels]
    if not any(isinstance(label, tuple) for label in labels):
        return [str(label) for label in labels], []
    if any(isinstance(label, tuple) and len(label) != 2 for label in labels):
        raise FoxrlError(f"{source}: the columns have more than two levels. Keep one for fields and one for symbols.")
    pairs = [tuple(map(str, label)) if isinstance(label, tuple) else (str(label), "") for label in labels]
    scores = [
        len({role_of(pair[level]) for pair in pairs if pair[1] and len(pair[level]) > 1} - {None}) for level in (0, 1)
    ]
    if scores[1] > scores[0]:
        pairs = [pair[::-1] if pair[1] else pair for pair in pairs]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _as_tuple(label: Hashable) -> Hashable:
    """The tuple that a label spells, if any. Formats with flat names keep a two-level label as such text."""
    if isinstance(label, str) and label.startswith("('") and label.endswith("')"):
        try:
            return ast.literal_eval(label)
        except (ValueError, SyntaxError):
            pass
    return label
