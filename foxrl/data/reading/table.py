"""A table of cells as its source had them, before any column has a meaning."""

import datetime
import math
import numbers
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foxrl.data.bars import Floats, Integers, Mask

Column: TypeAlias = pa.ChunkedArray

_PADDING = " \t\r\n\u00a0\u202f\u2009\u200b\u200e\u200f\ufeff\"'="


@dataclass
class Table:
    label: str  # the file, as messages name it
    names: list[str]  # empty if there is no header; "" for a column without a name
    columns: list[Column]
    lines: Integers  # each row's number in the source
    unit: str = "line"  # what `lines` counts
    tickers: list[str] = field(default_factory=list)  # a wide table's second header row
    symbol: str | None = None  # stated outside the columns, as in a JSON response
    zone: str | None = None  # likewise
    separator: str | None = None
    parts: list[int] = field(default_factory=list)  # columns that were joined into a later one
    overfull: list[int] = field(default_factory=list)  # lines with too many fields
    titles: list[str] = field(default_factory=list)  # the lines above the header

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Table":
        return replace(self, columns=[column[rows] for column in self.columns], lines=self.lines[rows])

    def where(self, row: int) -> str:
        return f"{self.label}, {self.unit} {self.lines[row]}"

    def name(self, column: int) -> str:
        named = column < len(self.names) and self.names[column]
        return named or f"column {column + 1}"

    def cell(self, column: int, row: int) -> str:
        return as_text(self.columns[column].slice(row, 1))[0].as_py() or ""

    def cells(self, row: int) -> list[str]:
        return [self.cell(column, row) for column in range(len(self.columns))]


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_number(column: Column) -> bool:
    kind = column.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def as_text(column: Column) -> Column:
    """Cells as text without padding or stray quotes; empty ones are null."""
    if not is_text(column):
        column = column.cast(pa.string())
    trimmed = pc.utf8_trim(column, _PADDING)
    return pc.if_else(pc.equal(trimmed, ""), pa.scalar(None, trimmed.type), trimmed)


def as_mask(flags: Column) -> Mask:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def matches(texts: Column, pattern: str) -> Mask:
    return as_mask(pc.match_substring_regex(texts, pattern))


def as_floats(column: Column) -> Floats:
    """The cells as floats, with NaN for null. Always a copy, since the column may be a view of the user's DataFrame."""
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).copy()


def sample(column: Column, size: int = 200) -> Column:
    """Filled cells from all along the column."""
    if len(column) > size:
        step = len(column) // 10
        spread = pa.chunked_array(
            [chunk for start in range(10) for chunk in column.slice(start * step, size // 10).chunks], column.type
        ).drop_null()
        if len(spread):
            return spread
    return column.drop_null().slice(0, size)


def sample_texts(column: Column, size: int = 200) -> list[str]:
    return as_text(sample(column, size)).drop_null().to_pylist()


def distinct(column: Column) -> tuple[list[Any], Integers]:
    """The distinct values in order of appearance, and each row's index among them: -1 for null."""
    values = pc.unique(column).drop_null()
    codes = pc.index_in(column, value_set=values).fill_null(-1)
    return values.to_pylist(), np.asarray(codes, dtype=np.int64)


def rows_by_symbol(kept: Mask, codes: Integers | None) -> Iterator[tuple[int, Integers | slice]]:
    rows = np.flatnonzero(kept)
    if not len(rows):
        return
    if codes is None or np.ptp(codes[rows]) == 0:
        unbroken = rows[-1] - rows[0] + 1 == len(rows)  # A slice shares memory, where indexing would double it.
        yield -1 if codes is None else int(codes[rows[0]]), slice(rows[0], rows[-1] + 1) if unbroken else rows
        return
    rows = rows[np.argsort(codes[rows], kind="stable")]
    for own in np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1):
        yield int(codes[own[0]]), own


def column_of(values: Collection[Any]) -> Column:
    """A column from Python objects: numeric if they all are, else text."""
    try:
        array = pa.array(values, from_pandas=True)
        if pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_string(array.type):
            return pa.chunked_array([array])
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass  # Mixed types, which text can hold.
    return pa.chunked_array([pa.array([text_of(value) for value in values], pa.string())])


def text_of(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if value is None or value is pd.NaT or value is pd.NA:
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return str(pd.Timedelta(value)).removeprefix("0 days ")
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool | numbers.Integral):
        return _without_decimal_mark(float(value))
    return str(value)


def _without_decimal_mark(value: float) -> str | None:
    """The number as text with no decimal mark: 125e-2 is 1.25 whatever mark the text cells beside it use."""
    if not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value.is_integer():
        return str(int(value))
    sign, digits, exponent = Decimal(repr(value)).as_tuple()
    return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"
