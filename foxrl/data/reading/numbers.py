"""Numbers as people write them: decimal commas, thousands marks, currency signs and K/M suffixes."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foxrl.data.bars import Floats, Mask
from foxrl.data.reading.notes import Notes, UndecidedError, quoted
from foxrl.data.reading.table import Column, Table, as_floats, as_mask, as_text, is_number, is_text, matches, sample

MISSING = (
    *("null", "none", "nan", "-nan", "nat", "na", "n/a", "n.a.", "n/d", "nd", "nil", "<na>", "\\n", "missing"),
    *(".", "..", "-", "--", "---", "–", "—", "?", "#n/a", "#n/a n/a", "#nv", "#n/d", "#value!", "#div/0!", "#num!"),
)
_SIGNS = "€£¥￥₹₩₽₺₿฿₪₫¢円元원"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\$|[{_SIGNS}]|USDT?|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|BRL|PLN|SEK|Rs\.?|zł|kr\.?)"
_SPACES = "[ \u00a0\u202f\u2009]"
_GROUPING = "[ \u00a0\u202f\u2009'’_]"
_SUFFIXES = {0: "%", 3: "K k", 4: "万 萬", 6: "M Mio Mio.", 8: "亿 億", 9: "B bn Mrd Mrd.", 12: "T"}
_EXPONENTS = {suffix: exponent for exponent, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(_EXPONENTS, key=len, reverse=True))
_LOOSE = re.compile(
    rf"[=\"'(]*[-+−]?{_CURRENCY}?\s*[-+−]?(?:\d[\d.,\s'’_]*|[.,]\d+)(?:[eE][-+]?\d+)?\s*(?:{_SUFFIX}|{_CURRENCY})?[\"')]*"
)
_SAMPLE_CELLS = 2000
_ENOUGH_VOTES = 100
MARK_NAMES = {".": "point", ",": "comma"}


def _pattern(decimal: str) -> str:
    other = r"\." if decimal == "," else ","
    # Groups of two are India's lakhs and crores.
    whole = (
        rf"\d+|[1-9]\d{{0,2}}(?:{other}\d{{3}})+|[1-9]\d?(?:,\d\d)+{other}\d{{3}}|[1-9]\d{{0,2}}(?:{_GROUPING}\d{{3}})+"
    )
    number = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"^(?P<sign>[-+]?)(?P<number>{number})(?:(?P<power>[eE][-+]?\d{{1,3}})|{_SPACES}?(?P<suffix>{_SUFFIX}))?$"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


@dataclass
class Numbers:
    values: Floats  # NaN where missing or unreadable
    unreadable: Mask


def looks_like_number(cell: str) -> bool:
    return _LOOSE.fullmatch(cell.strip()) is not None and not re.fullmatch(r"\s*\d+\.\d+\.(\d\d|\d{4})\s*", cell)


def parse_numbers(column: Column, decimal: str) -> Numbers:
    if is_number(column) and not pa.types.is_decimal(column.type):
        values = as_floats(column)
        return Numbers(values, np.zeros(len(values), dtype=bool))
    if not is_text(column):
        column, decimal = as_text(column), "."
    numbers = Numbers(np.empty(len(column)), np.zeros(len(column), dtype=bool))
    start = 0
    # Chunk by chunk, so that one footer does not send ten million clean cells the slow way.
    for chunk in column.chunks:
        rows = slice(start, start + len(chunk))
        start += len(chunk)
        plain = _parse_plain(chunk, decimal)
        if plain is None:
            plain = _parse_grouped(chunk, decimal)
        if plain is None:
            plain, numbers.unreadable[rows] = _parse_decorated(chunk, decimal)
        numbers.values[rows] = plain
    return numbers


def _parse_plain(cells: pa.Array, decimal: str) -> Floats | None:
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _parse_grouped(cells: pa.Array, decimal: str) -> Floats | None:
    """Parse numbers with padding, a currency sign and thousands marks, at a fraction of the full pattern's cost."""
    mark = "." if decimal == "," else ","
    cells = pc.utf8_trim(cells, " $€£¥")
    pattern = rf"^-?(\d+|[1-9]\d{{0,2}}([{mark}]\d{{3}})+)([{decimal}]\d+)?$"
    if not pc.all(pc.match_substring_regex(cells, pattern)).as_py():
        return None
    return _parse_plain(pc.replace_substring(cells, mark, ""), decimal)


def _bare(cells: Column) -> Column:
    """The cells without currency signs, and with any minus in front."""
    cells = pc.replace_substring_regex(as_text(cells), f"{_SPACES}*{_CURRENCY}{_SPACES}*", "")
    cells = pc.replace_substring(cells, "−", "-")
    return pc.replace_substring_regex(cells, r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2")


def _parse_decorated(cells: pa.Array, decimal: str) -> tuple[Floats, Mask]:
    cells = _bare(cells)
    parts = pc.extract_regex(cells, _PATTERNS[decimal])
    sign, number, power, suffix = (pc.struct_field(parts, name) for name in ("sign", "number", "power", "suffix"))
    number = pc.replace_substring(pc.replace_substring_regex(number, rf"[^\d{decimal}]", ""), ",", ".")
    # A suffix becomes an exponent, because 65.59e3 is parsed exactly and 65.59 * 1000 is not.
    exponents = pa.array([f"e{exponent}" for exponent in _EXPONENTS.values()], cells.type)
    power = pc.coalesce(exponents.take(pc.index_in(suffix, value_set=pa.array(list(_EXPONENTS), cells.type))), power)
    joined = pc.binary_join_element_wise(sign, number, power, pa.scalar("", cells.type))
    values = as_floats(joined)
    words = pc.utf8_lower(cells)
    for word, value in (("true", 1.0), ("false", 0.0), ("inf", np.inf), ("-inf", -np.inf)):
        values[as_mask(pc.equal(words, word))] = value
    missing = as_mask(pc.or_(pc.is_null(words), pc.is_in(words, value_set=pa.array(MISSING, cells.type))))
    return values, np.isnan(values) & ~missing


def settle_decimal(table: Table, prices: list[int], others: list[int], in_other_files: set[str], notes: Notes) -> str:
    """The decimal mark, from cells that can be read only one way: the prices' if they tell, else other columns'."""
    prices = [index for index in prices if is_text(table.columns[index])]
    others = [index for index in others if is_text(table.columns[index])]
    doubtful: tuple[int, str] | None = None
    for group in (prices, others):
        votes = {".": 0, ",": 0}
        for index in group:
            cells = _bare(sample(table.columns[index], _SAMPLE_CELLS))
            # No one groups the thousands before an exponent, so a mark there is the decimal one.
            cells = pc.replace_substring_regex(cells, r"^(-?\d[.,]\d+)[eE][-+]?\d+$", r"\1" + "0000")
            fits = {mark: matches(cells, _PATTERNS[mark]) for mark in votes}
            votes["."] += int((fits["."] & ~fits[","]).sum())
            votes[","] += int((fits[","] & ~fits["."]).sum())
            either = fits["."] & fits[","] & matches(cells, "[.,]")
            if either.any() and doubtful is None:
                doubtful = index, cells[int(either.argmax())].as_py()
            if min(votes.values()) == 0 and max(votes.values()) >= _ENOUGH_VOTES:
                break
        if any(votes.values()):
            mark = max(votes, key=lambda mark: votes[mark])
            in_other_files.add(mark)
            if mark == ",":
                notes.say("Numbers were read with a decimal comma (data.decimal=comma).")
            return mark
    if doubtful is None:
        return "."
    return _settle_ambiguous(table, *doubtful, prices + others, in_other_files, notes)


def _settle_ambiguous(
    table: Table, column: int, cell: str, columns: list[int], in_other_files: set[str], notes: Notes
) -> str:
    """The decimal mark where three digits follow every mark, as in the yen's 110.125 and the Bovespa's 114.984."""
    if len(in_other_files) == 1:
        (mark,) = in_other_files
        notes.say(f"Some files leave the decimal mark open; the others have a decimal {MARK_NAMES[mark]}.")
        return mark
    ungrouped = any(matches(as_text(sample(table.columns[index])), r"^\d{4,}$").any() for index in columns)
    foreign = table.separator == ";" or not "".join(table.names).isascii()
    if "." in cell and (ungrouped or not foreign):
        notes.say(
            "Numbers such as 1.234 were read with a decimal point; if it marks thousands, set data.decimal=comma."
        )
        return "."
    row = int(as_mask(pc.match_substring(table.columns[column], cell)).argmax())
    as_point, as_comma = cell.replace(",", ""), cell.replace(".", "").replace(",", ".")
    raise UndecidedError(
        f"{table.where(row)}: the separator in {table.name(column)} {quoted(cell)} is ambiguous: it may be a decimal "
        f"mark or a thousands mark, and no other cell tells. Set data.decimal=point to read {as_point}, or "
        f"data.decimal=comma to read {as_comma}."
    )
