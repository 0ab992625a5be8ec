"""A file or a DataFrame as tables, by the reader that its content calls for."""

import codecs
import io
import re
import warnings
import zipfile
from typing import Any

import chardet
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from foxrl.data.reading.delimited import read_text
from foxrl.data.reading.documents import read_json
from foxrl.data.reading.files import FORMATS, Budget, File
from foxrl.data.reading.header import HEAD_ROWS, find_header, is_data_row, split_labels
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Column, Table, column_of, text_of
from foxrl.data.reading.vocabulary import has_close, role_of
from foxrl.errors import FoxrlError

_NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Excel workbook. Save it as xlsx or CSV.",
    rb"\x80[\x02-\x05]": "is a pickle, which can run code when opened. Save it as Parquet, or pass the DataFrame.",
    rb"\x89HDF|SQLite format": "is a database. Save its bars as Parquet, or pass a DataFrame.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or XML, not a table. The download may have failed.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run git lfs pull.",
}
_NOT_TEXT = f"is not {FORMATS}. Check data.path=; if it is text, name its encoding, as in data.encoding=utf-16-le."
# Parsed JSON is Python objects, which take several times the memory of text in columns.
_JSON_WEIGHT = 4
# A table has few words to go by, so chardet chooses only among the encodings that exports come in.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Big5 is left out, because chardet takes many Western headers for it.
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1254", "gb18030", "cp932", "cp949", "mac_roman", "cp850")
# chardet is shown the text around the first character that is not plain ASCII: rows of digits would drown its words.
_NOT_ASCII = re.compile(rb"[\x80-\xff]|\x00[ -~]")
_SHOWN_BEFORE, _SHOWN_BYTES = 16, 64
_BLOCK = 1 << 22
_CELL_BYTES = 8


def read_tables(file: File, encoding: str | None, budget: Budget, notes: Notes) -> list[Table]:
    # Taken from the file, so that the bytes are freed once they are parsed.
    data, file.data = file.data, b""
    if data.startswith((b"PAR1", b"ARROW1", b"FEA1")):
        return [_read_arrow(data, file.label, budget)]
    if data.startswith(b"PK\x03\x04"):
        return _read_workbook(data, file.label, budget, notes)
    for start, reason in _NOT_READ.items():
        if re.match(start, data):
            raise FoxrlError(f"{file.label}: {reason}")
    data = _to_utf8(data, encoding or _detect_encoding(data, file.label, notes), file.label)
    if re.match(rb'\s*(\{\s*["}]|\[\s*[\[\]{"\d])', data):
        budget.spend((_JSON_WEIGHT - 1) * len(data), file.label)
        return read_json(data, file.label)
    return [read_text(data, file.label, notes)]


def _detect_encoding(data: bytes, label: str, notes: Notes) -> str:
    # Most files are plain throughout, and this test is 200 times faster than the search.
    first = None if data.isascii() and b"\x00" not in data else _NOT_ASCII.search(data, 0, _BLOCK)
    start = max(first.start() - _SHOWN_BEFORE, 0) if first else 0
    shown = data[start : start + 2 * _SHOWN_BYTES]  # more than it reads, so it knows that a character may be cut
    found = chardet.detect(shown, max_bytes=_SHOWN_BYTES, include_encodings=_UNICODE + _CODE_PAGES, compat_names=False)
    if (encoding := found["encoding"]) is None:
        raise FoxrlError(f"{label}: {_NOT_TEXT}")
    if encoding in ("ascii", "utf-8", "utf-8-sig"):
        return "utf-8"
    sentence = f"The text is not UTF-8, and was read as {encoding}. If names look garbled, data.encoding= sets another."
    notes.say(sentence)
    if encoding not in _UNICODE:
        notes.possible_cause = sentence
    return encoding


def _to_utf8(data: bytes, encoding: str, label: str) -> bytes:
    """With plain line ends, and without the half character at which a download may be cut off."""
    try:
        if encoding != "utf-8" or not data.isascii():  # which spares most large files two copies
            data = codecs.getincrementaldecoder(encoding)().decode(data).encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise FoxrlError(
            f"{label}, line {line}: the text is not valid {encoding}. Name the file's encoding, as in "
            "data.encoding=cp1252, or save it as UTF-8."
        ) from None
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\x00\x1a")
    if b"\x00" in data[:4096]:
        raise FoxrlError(f"{label}: {_NOT_TEXT}")
    # Python's csv module writes the first on Windows; the second is the old Mac line end.
    if b"\r\r\n" in data[:_BLOCK]:
        return data.replace(b"\r\r\n", b"\n")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _read_arrow(data: bytes, label: str, budget: Budget) -> Table:
    """Parquet or Feather, counted at the size that it states before any of it is unpacked."""
    is_parquet = data.startswith(b"PAR1")
    try:
        if is_parquet:
            file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
            about = file.metadata
            stated = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
            budget.spend(max(len(data), stated, about.num_rows * about.num_columns * _CELL_BYTES) - len(data), label)
        elif data.startswith(b"ARROW1"):  # Feather's older format has no compression.
            fragment = pyarrow.dataset.IpcFileFormat().make_fragment(pa.py_buffer(data))
            budget.spend(max(0, fragment.count_rows() * len(fragment.physical_schema) * _CELL_BYTES - len(data)), label)
        frame = (file.read() if is_parquet else pyarrow.feather.read_table(pa.BufferReader(data))).to_pandas()
    except FoxrlError:
        raise
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        name = "Parquet" if is_parquet else "Feather"
        raise FoxrlError(f"{label}: this {name} file is damaged or cut off ({error}). Save it again.") from None
    return read_frame(frame, label)


def read_frame(frame: pd.DataFrame, label: str) -> Table:
    """The index comes first, unless it only numbers the rows."""
    if frame.empty:
        raise FoxrlError(f"{label}: has no rows with a time and a price.")
    names, tickers = split_labels(list(frame.columns), label)
    columns = [_column(frame.iloc[:, index]) for index in range(frame.shape[1])]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if not _only_counts(level) and level.name not in names]
    index_names = ["" if level.name is None else str(level.name) for level in levels]
    names, tickers = names and index_names + names, tickers and [""] * len(levels) + tickers
    return Table(label, names, [*map(_column, levels), *columns], np.arange(1, len(frame) + 1), "row", tickers)


def _only_counts(level: pd.Index) -> bool:
    return level.name is None and pd.api.types.is_integer_dtype(level) and level.max() < 10**7


def _column(values: "pd.Series[Any] | pd.Index[Any]") -> Column:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = pd.PeriodIndex(values).to_timestamp()
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object or values.dtype.kind in "mc":
        return column_of(values.tolist())
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError):
        return column_of(values.tolist())
    if pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
        return column_of(values.tolist())
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _read_workbook(data: bytes, label: str, budget: Budget, notes: Notes) -> list[Table]:
    """One table for each sheet of prices. If there are several, each sheet's name is its symbol."""
    sheets = _sheets(data, label, budget)
    tables = {
        name: table for name, rows in sheets.items() if (table := _sheet_table(rows, f"{label}, sheet {name}", notes))
    }
    named = {name: table for name, table in tables.items() if has_close(table.names)}
    tables = named or tables
    if not tables:
        raise FoxrlError(f"{label}: no sheet has rows with a time and a price.")
    for name, rows in sheets.items():
        if name not in tables and rows:
            notes.count("Sheets skipped because they hold no prices", 1, f"{label}, sheet {name}")
        elif name in tables and len(tables) > 1:
            tables[name].symbol = name
    return list(tables.values())


def _sheets(data: bytes, label: str, budget: Budget) -> dict[str, list[tuple[Any, ...]]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        budget.spend(sum(entry.file_size for entry in archive.infolist()), label)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never values
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some writers state a size that would hide rows.
            return {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in book.worksheets}
    except Exception as error:  # openpyxl passes on whatever its XML parser and its own classes raise.
        raise FoxrlError(f"{label}: is not a readable xlsx workbook ({error}). Save it again, or as CSV.") from None


def _sheet_table(rows: list[tuple[Any, ...]], label: str, notes: Notes) -> Table | None:
    used = sorted({index for row in rows for index, value in enumerate(row) if value is not None})
    if not used:
        return None
    grid = [[row[index] if index < len(row) else None for index in range(used[0], used[-1] + 1)] for row in rows]
    head = [[text_of(value) or "" for value in row] for row in grid[:HEAD_ROWS]]
    if len(used) == 1:  # A CSV file opened with the wrong separator.
        if not any(is_data_row(row[0].split(separator)) for row in head for separator in ",;\t"):
            return None
        return read_text("".join(f"{row[0] or ''}\n" for row in grid).encode(), label, notes)
    sheet_notes = Notes()
    header = find_header(head, f"{label}, row", list(range(1, len(head) + 1)), sheet_notes)
    if header.start >= len(grid) or not (any(map(is_data_row, head)) or "when" in map(role_of, header.names)):
        return None
    notes.extend(sheet_notes)
    columns = [column_of(values) for values in zip(*grid[header.start :], strict=True)]
    lines = np.arange(header.start + 1, len(grid) + 1)
    return Table(label, header.names[: len(columns)], columns, lines, unit="row", tickers=header.tickers)
