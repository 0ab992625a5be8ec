"""The tables in an xlsx workbook."""

import io
import itertools
import operator
import warnings
import zipfile
from typing import Any

import numpy as np

from foxrl.data.reading.delimited import read_text
from foxrl.data.reading.files import Budget
from foxrl.data.reading.header import HEAD_ROWS, find_header, is_data_row
from foxrl.data.reading.notes import NoBarsError, Notes
from foxrl.data.reading.table import Table, column_of, text_of
from foxrl.data.reading.vocabulary import has_close, role_of
from foxrl.errors import FoxrlError

_Sheet = dict[int, dict[int, Any]]  # the filled cells, by row from 1 and by column
_MOST_EMPTY_COLUMNS = 32  # that are kept side by side, so that positions count as they do on the screen


def read_workbook(data: bytes, label: str, budget: Budget, notes: Notes) -> list[Table]:
    """One table for each sheet of prices. If there are several, each sheet's name is its symbol."""
    sheets = _sheets(data, label, budget)
    tables = {
        name: table
        for name, rows in sheets.items()
        if (table := _sheet_table(rows, f"{label}, sheet {name}", budget, notes))
    }
    named = {name: table for name, table in tables.items() if has_close(table.names)}
    tables = named or tables
    if not tables:
        raise NoBarsError(f"{label}: no sheet has rows with a time and a price.")
    for name, rows in sheets.items():
        if name not in tables and rows:
            notes.count("Sheets skipped because they hold no prices", 1, f"{label}, sheet {name}")
        elif name in tables and len(tables) > 1:
            tables[name].symbol = name
    return list(tables.values())


def _sheets(data: bytes, label: str, budget: Budget) -> dict[str, _Sheet]:
    import openpyxl  # slow to import, and few files need it

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        budget.spend(sum(entry.file_size for entry in archive.infolist()), label)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never values
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            return {sheet.title: _filled_cells(sheet, label, budget) for sheet in book.worksheets}
    except FoxrlError:
        raise
    except Exception as error:  # openpyxl passes on whatever its XML parser and its own classes raise.
        raise FoxrlError(f"{label}: is not a readable xlsx workbook ({error}). Save it again, or as CSV.") from None


def _filled_cells(sheet: Any, label: str, budget: Budget) -> _Sheet:
    sheet.reset_dimensions()  # Some writers state a size that would hide rows.
    cells: _Sheet = {}
    for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
        if not row:
            budget.spend_on_empty_cells(1, label)
            continue
        filled = itertools.compress(itertools.count(), map(operator.is_not, row, itertools.repeat(None)))
        if own := {index: row[index] for index in filled}:
            cells[number] = own
        budget.spend_on_empty_cells(len(row) - len(own) - _MOST_EMPTY_COLUMNS, label)
    return cells


def _sheet_table(cells: _Sheet, label: str, budget: Budget, notes: Notes) -> Table | None:
    used = sorted(set().union(*cells.values()))
    if not used:
        return None
    indices = [
        index for one, following in itertools.pairwise(used) for index in range(one, following)[:_MOST_EMPTY_COLUMNS]
    ]
    indices.append(used[-1])
    lines = sorted({*range(1, min(HEAD_ROWS, max(cells))), *cells})
    budget.spend_on_empty_cells(
        len(lines) * (len(indices) - _MOST_EMPTY_COLUMNS) - sum(map(len, cells.values())), label
    )
    rows = [cells.get(line, {}) for line in lines]
    head = [[text_of(row.get(index)) or "" for index in indices] for row in rows[:HEAD_ROWS]]
    if len(used) == 1:  # A CSV file opened with the wrong separator.
        if not any(is_data_row(row[0].split(separator)) for row in head for separator in ",;\t"):
            return None
        text = "".join(f"{cells.get(line, {}).get(used[0]) or ''}\n" for line in range(1, lines[-1] + 1))
        return read_text(text.encode(), label, budget, notes)
    sheet_notes = Notes()
    header = find_header(head, f"{label}, row", lines, sheet_notes)
    if header.start >= len(rows) or not (any(map(is_data_row, head)) or "when" in map(role_of, header.names)):
        return None
    notes.extend(sheet_notes)
    columns = [column_of([row.get(index) for row in rows[header.start :]]) for index in indices]
    names, numbers = header.names[: len(columns)], np.array(lines[header.start :])
    return Table(label, names, columns, numbers, "row", header.tickers, titles=header.titles)
