"""Names the symbols that no column states: by their files, unless only their periods differ, or by their titles."""

import itertools
import os
import re
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pyarrow.compute as pc

from foxrl.data.reading.files import DATA_SUFFIXES
from foxrl.data.reading.header import is_data_row
from foxrl.data.reading.notes import Notes, listing
from foxrl.data.reading.rows import Findings, Piece, contract_number
from foxrl.data.reading.settings import Settings, check_symbols, is_wanted
from foxrl.data.reading.table import Table, as_mask, as_text
from foxrl.errors import FoxrlError, PeriodError

_DEFAULT_SYMBOL = "data"
_MONTH = (
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?"
)
_DATE = re.compile(
    r"(?<![0-9])(?:\d\d[-.]\d\d[-.])?(?P<year>(?:19|20)\d\d)(?:[-_. ]?(?:Q[1-4]|[01]\d(?:[-_. ]?[0-3]\d)?))?"
    r"(?![0-9]|\.[A-Z]{1,2}$)"
)
# Month names in capitals are left alone: MAR and APR are tickers.
_PART = re.compile(
    rf"(?<![A-Za-z])(?:(?![A-Z]{{3}})(?i:{_MONTH})|(?i:part|chunk|page|batch|month|day)[-_ =]?\d+)(?![A-Za-z])"
    r"| ?\(\d+\)$"
)


def group_by_symbol(
    pieces: list[Piece], source: str, settings: Settings, findings: Findings, notes: Notes
) -> dict[str, list[Piece]]:
    _name_pieces(pieces, as_one=settings.columns.get("symbol") is False)
    by_symbol: dict[str, list[Piece]] = {}
    for piece in pieces:
        by_symbol.setdefault(piece.symbol, []).append(piece)
    if by_symbol or findings.symbols:
        check_symbols(findings.symbols | set(by_symbol), settings, source)
    by_symbol = {symbol: own for symbol, own in by_symbol.items() if is_wanted(symbol, settings)}
    if not by_symbol:
        remarks = notes.remarks(source)
        error = PeriodError if any(note.kind == "cut" for note in remarks) else FoxrlError
        raise error(" ".join((f"{source}: no bars are left.", *(note.text for note in remarks))))
    if lost := sorted(symbol for symbol in findings.symbols - set(by_symbol) if is_wanted(symbol, settings)):
        notes.say(f"Symbols left out because they have no bars: {listing(lost)}.")
    if silent := [symbol for symbol, own in by_symbol.items() if not all(piece.has_volume for piece in own)]:
        whose = f" for {listing(silent)}" * (len(silent) < len(by_symbol))
        notes.say(f"There is no volume column{whose}; volumes are 0.")
    for symbol, own in by_symbol.items():
        if len(own) > 1:
            notes.count("Files or sheets joined with others of the same symbol", len(own), symbol)
    return by_symbol


def _name_pieces(pieces: list[Piece], as_one: bool) -> None:
    """Give a symbol to each piece that has none. `as_one` gives them all the same."""
    nameless = [piece for piece in pieces if not piece.symbol]
    paths = {piece.path for piece in nameless if piece.path}
    if len(paths) <= 1:
        for piece in nameless:
            piece.symbol = _stem(piece.path.name) if piece.path else _DEFAULT_SYMBOL
        return
    root = PurePath(os.path.commonpath(list(paths)))
    parts = [_undated_parts(piece, root) for piece in nameless]
    # Folders are named only where they are what tells the files apart.
    stems = {own[-1] for own in parts if own}
    if len(stems) == len(set(parts)):
        parts = [own[-1:] for own in parts]
    elif len(stems) == 1:
        parts = [own[:-1] or own for own in parts]
    if as_one and len(set(parts)) > 1:
        for piece, own in zip(nameless, parts, strict=True):
            piece.hints.setdefault("label", np.broadcast_to(contract_number("/".join(own)), len(piece.time)))
        parts = [()] * len(parts)
    for piece, own in zip(nameless, parts, strict=True):
        piece.symbol = "/".join(own) or _stem(root.name) or _DEFAULT_SYMBOL


def _stem(name: str) -> str:
    # Bytes of a file's name that are not UTF-8 arrive as lone surrogates, which no table can hold.
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    while (suffix := PurePath(name).suffix).lower() in DATA_SUFFIXES:
        name = name.removesuffix(suffix)
    return name


def _undated_parts(piece: Piece, root: PurePath) -> tuple[str, ...]:
    """The path below the root, without whatever names a period or a part."""
    assert piece.path is not None
    first, last = (
        np.array([piece.time.min(), piece.time.max()], "datetime64[ns]").astype("datetime64[Y]").astype(int) + 1970
    )

    def without_date(match: re.Match[str]) -> str:
        # Many Asian tickers look like years or months, but not like the ones that their bars are from.
        only_digits = match[0] == match.string and match[0].isdigit()
        slack = 0 if only_digits else 1
        fits = first - slack <= int(match["year"]) <= last + slack and not (only_digits and last - first > 1)
        return "" if fits else match[0]

    parts: list[str] = []
    after_year = False
    for part in piece.path.relative_to(root).parts:
        name = _PART.sub("", _DATE.sub(without_date, _stem(part)))
        # A folder named symbol=AAPL is a partition, but GC=F is a ticker.
        if part != piece.path.name:
            name = re.sub(r"^\w*[a-z]\w*=", "", name)
        if name != _stem(part):
            name = re.sub(r"([-_. ])[-_. ]+", r"\1", name).strip("-_. ")
        if (after_year or re.fullmatch(r"\d{4}", root.name)) and re.fullmatch(r"\d\d?", name):
            continue
        after_year = after_year or not name
        if name and name not in parts:
            parts.append(name)
    return tuple(parts)


def split_blocks(table: Table, notes: Notes) -> list[Table]:
    """Split tables stacked under their own titles, which become their symbols. Alike titles, as on pages, do not."""
    named = [index for index, name in enumerate(table.names[: len(table.columns)]) if name][:2]
    if not table.titles or table.tickers or not named:
        return [table]
    repeats = np.logical_and.reduce([as_mask(pc.equal(as_text(table.columns[at]), table.names[at])) for at in named])
    headers = np.flatnonzero(repeats).tolist()
    titles = [table.titles, *(_lines_above(table, row, len(table.titles)) for row in headers)]
    # From the header upward, the first line of the titles that tells the blocks apart.
    for names in zip(*map(reversed, titles), strict=False):
        subjects = set(map(_subject, names))
        if len(subjects) > 1 and all(subjects):
            notes.say(f"Blocks under their own titles were read as a symbol each: {listing(names)}.")
            ends = itertools.pairwise([-1, *headers, len(table)])
            return [
                replace(table[above + 1 : stop], symbol=name) for (above, stop), name in zip(ends, names, strict=True)
            ]
    return [table]


def _subject(title: str) -> str:
    """The title without its page or period. Digits may make a ticker, but among words they number one of those."""
    subject = _PART.sub("", _DATE.sub("", title)).strip()
    return re.sub(r"[\W\d]", "", subject) if " " in title else subject


def _lines_above(table: Table, header: int, most: int) -> list[str]:
    rows = (table.cells(row) for row in range(header - 1, -1, -1))
    filled = filter(any, itertools.takewhile(lambda row: not is_data_row(row), rows))
    return [" ".join(filter(None, row)) for row in itertools.islice(filled, most)][::-1]
