"""Which rows of a table are still wanted, and the one place where a bad row is refused or dropped."""

from collections.abc import Callable

import numpy as np

from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Mask, Table
from foxrl.errors import FoxrlError


class Screen:
    def __init__(self, table: Table, kept: Mask, drop_bad_rows: bool, notes: Notes, ticker: str | None = None) -> None:
        self.table, self.kept, self.notes = table, kept, notes
        self._drop_bad_rows = drop_bad_rows
        self._ticker = ticker

    def for_ticker(self, ticker: str | None) -> "Screen":
        return Screen(self.table, self.kept.copy(), self._drop_bad_rows, self.notes, ticker)

    def where(self, row: int) -> str:
        return self.table.where(row) + (f", {self._ticker}" if self._ticker else "")

    def report(self, rows: Mask, kind: str, detail: Callable[[int], str] | None = None) -> None:
        """Count the kept rows among these in the notes."""
        rows = rows & self.kept
        if rows.any():
            first = int(rows.argmax())
            self.notes.count(kind, int(rows.sum()), self.where(first) + (f", {detail(first)}" if detail else ""))

    def drop(self, rows: Mask, kind: str, detail: Callable[[int], str] | None = None) -> None:
        self.report(rows, kind, detail)
        self.kept &= ~rows

    def reject(self, rows: Mask, fault: str, cause: Callable[[int], str], remedy: str = "") -> None:
        """Refuse the table for these rows, unless the user has asked to drop such rows and others remain."""
        rows = rows & self.kept
        if not rows.any():
            return
        count, first = int(rows.sum()), int(rows.argmax())
        all_bad = count == np.count_nonzero(self.kept)
        if self._drop_bad_rows and not all_bad:
            self.drop(rows, f"Rows dropped for {fault} (data.bad_rows=drop)")
            return
        others = f" ({count:,} rows are like this)" if count > 1 else ""
        remedies = [remedy, "" if all_bad else "data.bad_rows=drop leaves such rows out."]
        raise FoxrlError(f"{self.where(first)}: {cause(first)}{others}. {' '.join(filter(None, remedies))}".strip())
