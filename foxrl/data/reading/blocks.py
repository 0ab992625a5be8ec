"""Tables that are stacked in one file or sheet, each under its own title and a copy of the header."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from foxrl.data.reading.header import is_data_row
from foxrl.data.reading.notes import Notes, listing
from foxrl.data.reading.symbols import without_period
from foxrl.data.reading.table import Table, as_mask, as_text


def split_blocks(table: Table, notes: Notes) -> list[Table]:
    """A table for each block, with its title as its symbol. Titles that are alike, as on pages, part nothing."""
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
    subject = without_period(title)
    return re.sub(r"[\W\d]", "", subject) if " " in title else subject


def _lines_above(table: Table, header: int, most: int) -> list[str]:
    rows = (table.cells(row) for row in range(header - 1, -1, -1))
    filled = filter(any, itertools.takewhile(lambda row: not is_data_row(row), rows))
    return [" ".join(filter(None, row)) for row in itertools.islice(filled, most)][::-1]
