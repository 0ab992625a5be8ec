"""Decides which rows of a table are kept, and which are dropped or refused."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foxrl.data.bars import Kind, Mask
from foxrl.data.reading.columns import Layout
from foxrl.data.reading.notes import Notes, quoted
from foxrl.data.reading.numbers import parse_numbers
from foxrl.data.reading.settings import Settings
from foxrl.data.reading.table import Table, as_mask, as_text, matches
from foxrl.data.reading.times import Times
from foxrl.data.reading.vocabulary import key
from foxrl.data.reading.zones import NO_TIME
from foxrl.errors import FoxrlError
from foxrl.wording import counted

_MOST_FOOTER_ROWS = 3  # that begin with a digit, as data does
_MOST_HEADERS = 1000


@dataclass
class RowFilter:
    """A mask of the rows of a table that are still wanted, and the one place where a bad row is refused or dropped."""

    table: Table
    kept: Mask
    drop_bad_rows: bool
    notes: Notes
    ticker: str | None = None  # of a wide table, whose symbols are screened apart

    def where(self, row: int) -> str:
        return self.table.where(row) + (f", {self.ticker}" if self.ticker else "")

    def report(self, rows: Mask, what: str, detail: Callable[[int], str] | None = None, kind: Kind = "plain") -> None:
        """Count the kept rows among these in the notes."""
        rows = rows & self.kept
        if rows.any():
            first = int(rows.argmax())
            self.notes.count(what, int(rows.sum()), self.where(first) + (f", {detail(first)}" if detail else ""), kind)

    def drop(self, rows: Mask, what: str, detail: Callable[[int], str] | None = None, kind: Kind = "plain") -> None:
        self.report(rows, what, detail, kind)
        self.kept &= ~rows

    def reject(
        self, rows: Mask, fault: str, cause: Callable[[int], str], remedy: str, error: type[FoxrlError] = FoxrlError
    ) -> None:
        """Refuse the table for these rows, unless the user has asked to drop such rows and others remain."""
        rows = rows & self.kept
        if not rows.any():
            return
        count, first = int(rows.sum()), int(rows.argmax())
        all_bad = count == np.count_nonzero(self.kept)
        if self.drop_bad_rows and not all_bad:
            self.drop(rows, f"Rows dropped for {fault} (data.bad_rows=drop)")
            return
        others = f" ({counted(count, 'row')} are like this)" if count > 1 else ""
        advice = remedy if all_bad else f"{remedy} data.bad_rows=drop leaves such rows out."
        raise error(f"{self.where(first)}: {cause(first)}{others}. {advice}")


def screen_times(screen: RowFilter, layout: Layout, times: Times, decimal: str, settings: Settings) -> None:
    """Drop or refuse the rows without a time: empty lines, remarks such as a footer, or bars whose time is at fault."""
    table = screen.table

    def written(row: int) -> str:
        return " ".join(table.cell(index, row) for index in (layout.time, layout.clock) if index is not None).strip()

    if times.off_the_clock is not None:
        screen.reject(
            times.off_the_clock,
            "a time that is skipped or repeated when the clocks change",
            lambda row: f"the time {quoted(written(row))} is skipped or repeated when the clocks of its zone change",
            "If the file's clock has no summer time, give a fixed offset, as in data.timezone=UTC-5.",
        )
    timeless = (times.values == NO_TIME) & screen.kept
    if not timeless.any():
        return
    rows = np.flatnonzero(timeless)

    def among_all(flags: Mask) -> Mask:
        mask = np.zeros(len(table), dtype=bool)
        mask[rows[flags]] = True
        return mask

    cells = [column.filter(timeless) for column in table.columns]
    empty = np.logical_and.reduce([as_mask(as_text(column).is_null()) for column in cells])
    screen.kept &= ~among_all(empty)
    priced = np.logical_or.reduce(
        [np.isfinite(parse_numbers(cells[group.roles["close"]], decimal).values) for group in layout.groups]
    )
    # Under a header whose names have changed places, each column would be read as another.
    used = {layout.time, *(index for group in layout.groups for index in group.roles.values())}
    names = {key(name): index for index, name in enumerate(table.names) if name}
    for row in rows[~priced & ~empty][:_MOST_HEADERS].tolist() if not table.tickers else ():
        places = {index: names.get(key(table.cell(index, row))) for index in used}
        if sum(place in used and place != index for index, place in places.items()) > 1:
            raise FoxrlError(
                f"{table.where(row)}: the header is repeated here with its columns in another order. Give all the "
                "rows one order, or keep the parts as files of their own in one folder."
            )
    numeric = matches(as_text(cells[layout.time]), r"^\d")
    has_digit = matches(as_text(cells[layout.time]), r"\d")
    dated = np.flatnonzero(times.values != NO_TIME)
    below = rows > (dated[-1] if len(dated) else len(table))
    footer = below & (~priced if (below & numeric).sum() <= _MOST_FOOTER_ROWS else ~priced & ~numeric)
    totals = below & ~has_digit & ((below & priced).sum() <= 2 * _MOST_FOOTER_ROWS)
    screen.drop(
        among_all(footer | totals | (~priced & ~numeric)),
        "Lines skipped that are not bars, such as footers and repeated headers",
        lambda row: quoted(" ".join(filter(None, table.cells(row)))),
    )

    def cause(row: int) -> str:
        text, name = written(row), table.name(layout.time)
        if re.fullmatch(r"\d[.,]\d+E\+\d\d", text):
            return f"the time {quoted(text)} has been rounded by a spreadsheet; export the file again"
        if settings.time_format and text:
            return f"{quoted(text)} in {name} does not fit data.time_format={settings.time_format}"
        return f"{quoted(text)} in {name} is not a date or time" if text else f"the row has no time in {name}"

    remedy = "Give its form, as in data.time_format=%d/%m/%Y, or another column, as in data.columns={time:NAME}."
    screen.reject(timeless, "an unreadable time", cause, remedy)
