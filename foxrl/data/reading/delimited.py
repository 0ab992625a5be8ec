"""Delimited text as a table of text cells, each row with its line number."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from foxrl.data.bars import Integers
from foxrl.data.reading.dates import looks_like_time
from foxrl.data.reading.files import Budget
from foxrl.data.reading.header import HEAD_ROWS, Header, Row, find_header, is_data_row
from foxrl.data.reading.notes import NoBarsError, Notes, quoted
from foxrl.data.reading.numbers import looks_like_number
from foxrl.data.reading.table import Table, as_mask
from foxrl.data.reading.vocabulary import has_close
from foxrl.errors import FoxrlError

_SEPARATORS = ("\t", ";", "|", ",", " ")  # the first wins a tie: a comma or a space may be part of a number
_HEAD_BYTES = 1 << 21
_MOST_RAGGED_ROWS = 100_000
_BATCH_ROWS = 50_000
_WIDE_MARGIN = 64  # empty columns


class _Body:
    """Rows below the header, gathered in any order."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.names = [str(index) for index in range(width)]
        self.parts: list[pa.Table] = []
        self.lines: list[Integers] = []
        self.short: list[int] = []
        self.overfull: list[int] = []

    def add(self, numbered_rows: Iterable[tuple[int, Row]]) -> None:
        source = iter(numbered_rows)
        while batch := list(itertools.islice(source, _BATCH_ROWS)):
            for line, row in batch:
                if any(cell.strip() for cell in row[self.width :]):
                    self.overfull.append(line)
                elif len(row) < self.width and is_data_row(row):
                    self.short.append(line)
            cells = [
                pa.array([(row[index] or None) if index < len(row) else None for _, row in batch], pa.string())
                for index in range(self.width)
            ]
            self.parts.append(pa.table(cells, names=self.names))
            self.lines.append(np.array([line for line, _ in batch], dtype=np.int64))


def read_text(data: bytes, label: str, budget: Budget, notes: Notes) -> Table:
    head = _head(data)
    if not head.strip():
        raise NoBarsError(f"{label}: the file is empty.")
    if all(re.fullmatch(r'"([^"]|"")*[,;\t]([^"]|"")*"[,;]*', line) for line in head.splitlines() if line):
        # A spreadsheet that did not know the separator has saved each line as one cell.
        data = re.sub(rb'(?m)^"(.*)"[,;]*\r?$', rb"\1", data).replace(b'""', b'"')
        head = _head(data)
    separator = max(_SEPARATORS, key=lambda separator: _score(head, separator))
    numbered = _head_rows(head, separator)
    if _has_empty_margin([row for _, row in numbered]):
        mark = re.escape(separator.encode())
        data = re.sub(rb"%b(?<!%b%b)%b{%d,}+(?![^\r\n])" % (mark, mark, mark, mark, _WIDE_MARGIN // 2), b"", data)
        head = _head(data)
        numbered = _head_rows(head, separator)
    lines = [line for line, _ in numbered]
    header = find_header([row for _, row in numbered], f"{label}, line", lines, notes)
    below = [row for _, row in numbered[header.start :] if any(row)]
    if header.width < 2 or not below or (not has_close(header.names) and _is_prose(below, separator)):
        raise NoBarsError(
            f"{label}: found no rows with a time and a price. The file begins {quoted(head.strip().splitlines()[0])}."
        )
    # Every cell takes a byte, unless its row is short.
    budget.spend_on_empty_cells(data.count(b"\n") * header.width - len(data), label)
    first_line = lines[header.start]
    padded = separator == " " or f'{separator} "' in head
    body = None if padded else _read_with_arrow(data, separator, first_line, header.width)
    if body is None:
        body = _Body(header.width)
        body.add(_rows(data, separator, first_line, label))
    table = _table(body, header, label, separator)
    _drop_cut_off_line(table, body.short, ends_cleanly=data.endswith((b"\n", b"\r")), notes=notes)
    if body.short:
        first = f"{label}, line {body.short[0]}"
        notes.count("Rows with too few fields, whose last columns were taken as empty", len(body.short), first)
    _drop_empty_rows(table)
    return table


def _drop_empty_rows(table: Table) -> None:
    """Drop empty rows if they are most, since later stages would spend memory on them. A few are not worth the copy."""
    if all(2 * column.null_count > len(table) for column in table.columns):
        filled = np.logical_or.reduce([as_mask(column.is_valid()) for column in table.columns])
        table.columns, table.lines = [column.filter(filled) for column in table.columns], table.lines[filled]


def _has_empty_margin(rows: list[Row]) -> bool:
    """Whether many empty columns end the rows. A spreadsheet saves each that was ever formatted, up to all 16,384."""
    widest = max(map(len, rows), default=0)
    return widest > _WIDE_MARGIN and not any(any(row[widest - _WIDE_MARGIN :]) for row in rows)


def _is_prose(rows: list[Row], separator: str) -> bool:
    """Whether these are lines of words, in which a number is the exception."""
    cells = [cell for row in rows for cell in row if cell]
    figures = sum(looks_like_number(cell) or looks_like_time(cell) for cell in cells)
    return 2 * figures < len(cells) if separator == " " else not any(re.search(r"\d", cell) for cell in cells)


def _head(data: bytes) -> str:
    lines = io.StringIO(data[:_HEAD_BYTES].decode(errors="ignore"), newline=None)  # may end in half a character
    return "".join(itertools.islice(lines, HEAD_ROWS))


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (re.sub(r"(?i)\b(adj\.?) (close)", r"\1\2", line.replace("\t", " ").strip()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _head_rows(head: str, separator: str) -> list[tuple[int, Row]]:
    reader, rows, line = _reader(io.StringIO(head), separator), [], 1
    try:
        for row in reader:
            rows.append((line, row))
            line = reader.line_num + 1
    except csv.Error:
        pass  # A field of absurd length: the wrong separator, or an open quote that `_rows` reports.
    return rows


def _score(head: str, separator: str) -> tuple[int, int]:
    if separator not in head:
        return -1, -1
    rows = [row for _, row in _head_rows(head, separator) if len(row) > 1]
    widths = Counter(map(len, rows))
    return sum(is_data_row(row[:12]) for row in rows), 0 if separator == " " else max(widths.values(), default=0)


def _read_with_arrow(data: bytes, separator: str, first_line: int, width: int) -> _Body | None:
    """The rows, read quickly by pyarrow. None unless the file has one row a line and few ragged ones."""
    offset = 0
    for _ in range(first_line - 1):
        offset = data.find(b"\n", offset) + 1
    if data.count(b"\r", 0, offset) != data.count(b"\r\n", 0, offset):
        return None
    line_count = data.count(b"\n", offset) + (not data.endswith(b"\n"))
    body = _Body(width)
    ragged: list[tuple[int, str]] = []

    def set_aside(row: Any) -> str:
        ragged.append((first_line + row.number - 1, row.text))
        return "skip" if len(ragged) < _MOST_RAGGED_ROWS else "error"

    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[offset:]),
            # Ragged rows have numbers only when one thread reads.
            pyarrow.csv.ReadOptions(column_names=body.names, use_threads=False, block_size=1 << 22),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(body.names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        ragged_rows: list[tuple[int, Row]] = [(line, next(_reader([text], separator), [])) for line, text in ragged]
    except (pa.ArrowInvalid, csv.Error):
        return None
    if cells.num_rows + len(ragged) != line_count:
        return None
    body.parts.append(cells)
    body.lines.append(np.delete(np.arange(first_line, first_line + line_count), [at - first_line for at, _ in ragged]))
    body.add(ragged_rows)
    return body


def _rows(data: bytes, separator: str, first_line: int, label: str) -> Iterator[tuple[int, Row]]:
    with io.TextIOWrapper(io.BytesIO(data), encoding="utf-8") as stream:
        reader, line = _reader(itertools.islice(stream, first_line - 1, None), separator), first_line
        try:
            for row in reader:
                next_line = first_line + reader.line_num
                if next_line > line + 1 and _swallows_rows(row, separator):
                    raise csv.Error
                yield line, row
                line = next_line
        except csv.Error:
            raise FoxrlError(
                f"{label}, line {line}: a quote opens here and runs on over the rows below. Close or remove it."
            ) from None


def _swallows_rows(row: Row, separator: str) -> bool:
    return any(is_data_row(line.split(separator)) for cell in row for line in cell.split("\n")[1:])


def _table(body: _Body, header: Header, label: str, separator: str) -> Table:
    cells, lines = pa.concat_tables(body.parts), np.concatenate(body.lines)
    if (np.diff(lines) < 0).any():
        order = np.argsort(lines, kind="stable")
        cells, lines = cells.take(order), lines[order]
    table = Table(label, header.names, cells.columns, lines, tickers=header.tickers, titles=header.titles)
    table.separator, table.overfull = separator, body.overfull
    return table


def _drop_cut_off_line(table: Table, short: list[int], ends_cleanly: bool, notes: Notes) -> None:
    """Drop the last row of a download that stopped early: it lacks fields, or ends within its last number."""
    last = len(table) - 1
    if last < 1:
        return
    if short and short[-1] == table.lines[last] and table.lines[last - 1] not in short[-2:]:
        short.pop()
    elif ends_cleanly or not _last_cell_is_cut(table, notes):
        return
    is_truncated = not ends_cleanly and is_data_row(table.cells(last))  # a footer is short too
    notes.count(
        "Last lines dropped because they are cut off", 1, table.where(last), "truncated" if is_truncated else "plain"
    )
    table.columns = [column.slice(0, last) for column in table.columns]
    table.lines = table.lines[:last]


def _last_cell_is_cut(table: Table, notes: Notes) -> bool:
    *earlier, cell = (cell or "" for cell in table.columns[-1].slice(max(0, len(table) - 200)).to_pylist())
    if len(earlier) < 3 or len(cell) >= min(map(len, earlier)) or not is_data_row(table.cells(len(table) - 1)):
        return False
    decimals = {len(match[1]) if (match := re.search(r"[.,](\d*)$", text)) else 0 for text in earlier}
    whole_digits = min(len(re.split(r"[.,]", text)[0]) for text in earlier)
    # A short whole number may be the volume of an unfinished day; lost decimals of a fixed format cannot be.
    fixed_format = len(decimals) == 1 and any(text.endswith("0") for text in earlier)
    if not cell or (decimals != {0} and (fixed_format or len(cell) < whole_digits)):
        return True
    what = "Last lines kept that may be cut off, having no line end and an unusually short last value"
    notes.count(what, 1, f"{table.where(len(table) - 1)}, {quoted(cell)}", "truncated")
    return False
