"""The sheets of an xlsx workbook as tables."""

import io
import warnings
import zipfile
from typing import Any

import numpy as np
import openpyxl

from foxrl.data.reading.files import Budget
from foxrl.data.reading.header import HEAD_ROWS, find_header, is_data_row
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Table, column_of, text_of
from foxrl.data.reading.text import read_text
from foxrl.data.reading.vocabulary import role_of
from foxrl.errors import FoxrlError


def read_workbook(data: bytes, label: str, budget: Budget, notes: Notes) -> list[Table]:
    """One table for each sheet of prices. If there are several, each sheet's name is its symbol."""
    sheets = _sheets(data, label, budget)
    tables = {name: table for name, rows in sheets.items() if (table := _table(rows, f"{label}, sheet {name}", notes))}
    named = {name: table for name, table in tables.items() if {"close", "adj_close"} & set(map(role_of, table.names))}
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


def _table(rows: list[tuple[Any, ...]], label: str, notes: Notes) -> Table | None:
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
