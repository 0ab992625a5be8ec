"""A file or a DataFrame as tables, by the reader that its content calls for."""

import codecs
import io
import re
import warnings
import zipfile
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from foxrl.data.reading.delimited import read_text
from foxrl.data.reading.documents import read_json
from foxrl.data.reading.files import Budget, File
from foxrl.data.reading.header import HEAD_ROWS, find_header, is_data_row, split_labels
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Column, Table, column_of, text_of
from foxrl.data.reading.vocabulary import has_close, is_known, key, role_of
from foxrl.errors import FoxrlError

_NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Excel workbook. Save it as xlsx or CSV.",
    rb"\x80[\x02-\x05]": "is a pickle, which can run code when opened. Save it as Parquet, or pass the DataFrame.",
    rb"\x89HDF|SQLite format": "is a database. Save its bars as Parquet, or pass a DataFrame.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or XML, not a table. The download may have failed.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run git lfs pull.",
}
# Parsed JSON is Python objects, which take several times the memory of text in columns.
_JSON_WEIGHT = 4

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1254", "gb18030", "cp932", "cp949", "cp950", "mac_roman", "cp850")
_BLOCK = 1 << 22

_CELL_BYTES = 8


def read_tables(file: File, budget: Budget, notes: Notes) -> list[Table]:
    # Taken from the file, so that the bytes are freed once they are parsed.
    data, file.data = file.data, b""
    if data.startswith((b"PAR1", b"ARROW1", b"FEA1")):
        return [_read_arrow(data, file.label, budget)]
    if data.startswith(b"PK\x03\x04"):
        return _read_workbook(data, file.label, budget, notes)
    for start, reason in _NOT_READ.items():
        if re.match(start, data):
            raise FoxrlError(f"{file.label}: {reason}")
    data = _to_utf8(data, file.label, notes)
    if re.match(rb'\s*(\{\s*["}]|\[\s*[\[\]{"\d])', data):
        budget.spend((_JSON_WEIGHT - 1) * len(data), file.label)
        return read_json(data, file.label)
    return [read_text(data, file.label, notes)]


def _to_utf8(data: bytes, label: str, notes: Notes) -> bytes:
    if wide := _wide_encoding(data):
        data = data.decode(wide, errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\x00\x1a")
    if b"\x00" in data[:4096]:
        raise FoxrlError(f"{label}: is not CSV, text, JSON, Parquet, Feather or xlsx. Check data.path=.")
    if not _is_utf8(data):
        page = max(_CODE_PAGES, key=lambda page: _known_names(data[:4096].decode(page, errors="replace")))
        notes.say(f"The text is not UTF-8, and was read as {page}.")
        data = data.decode(page, errors="replace").encode()
    # Python's csv module writes the first on Windows; the second is the old Mac line end.
    if b"\r\r\n" in data[:_BLOCK]:
        return data.replace(b"\r\r\n", b"\n")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:400:2].count(0), data[1:400:2].count(0)
    if max(even, odd) > len(data[:400]) / 4 > 10 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _BLOCK):
            decoder.decode(data[start : start + _BLOCK])
    except UnicodeDecodeError:
        return False
    return True


def _known_names(head: str) -> int:
    """The right code page is the one that makes column names of the header."""
    words = {word for word in re.split(r"[,;\t|\r\n]", head) if not word.isascii() and "\ufffd" not in word}
    # In the wrong page, a company's name can come down to an accented C or O.
    return sum(is_known(word) and not re.fullmatch("[a-z]", key(word)) for word in words)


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
    return Table(
        label,
        index_names + names if names else [],
        [_column(level) for level in levels] + columns,
        np.arange(1, len(frame) + 1),
        unit="row",
        tickers=[""] * len(levels) + tickers if tickers else [],
    )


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
