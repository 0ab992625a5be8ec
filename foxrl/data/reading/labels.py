"""The columns of `data.universe` and `data.group`, which pass through the reader as numbers among the hints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.labels import GROUP, UNIVERSE, Label, text_number, truth_of
from foxrl.data.reading.notes import quoted
from foxrl.data.reading.screen import RowFilter
from foxrl.data.reading.table import as_text, column_of, distinct
from foxrl.errors import FoxrlError

_IF_EMPTY = {UNIVERSE: "are outside the universe", GROUP: "make a group of their own"}
_REMEDY = "Give true or false, or 1 or 0."


def read_labels(screen: RowFilter, columns: Mapping[str, int]) -> tuple[dict[str, Floats], dict[float, str]]:
    """Give each role's number for each row, and the group that each number stands for."""
    table, hints, groups = screen.table, {}, {}
    for role, index in columns.items():
        texts, codes = distinct(as_text(table.columns[index]))
        texts.append("")  # at the code -1
        if role == GROUP:
            groups = {float(text_number(text)): text for text in texts}
        hints[role] = np.array([*map(text_number if role == GROUP else truth_of, texts)], np.float64)[codes]
        if (unreadable := np.isnan(hints[role]) & screen.kept).any():
            row = int(unreadable.argmax())
            raise FoxrlError(
                f"{screen.where(row)}: data.universe= names {table.name(index)}, which holds "
                f"{quoted(texts[codes[row]])}. {_REMEDY}"
            )
        if (empty := (codes < 0) & screen.kept).any():
            what = f"Rows with no {table.name(index)}, which {_IF_EMPTY[role]}"
            screen.notes.count(what, int(empty.sum()), screen.where(int(empty.argmax())))
    return hints, groups


def labels_of(columns: Mapping[str, str], hints: Mapping[str, Floats], groups: Mapping[float, str]) -> dict[str, Label]:
    """Undo `read_labels` for one series."""
    labels = {}
    for role, column in columns.items():
        numbers, places = np.unique(hints[role], return_inverse=True)
        values = np.array([groups[number] for number in numbers], object) if role == GROUP else numbers > 0
        labels[role] = Label(column, values[places])
    return labels


def label_of(role: str, column: str, cell: Any) -> Label:
    """Read one bar's label as a file's cell would be."""
    text = as_text(column_of([cell]))[0].as_py() or ""
    if role == GROUP:
        return Label(column, np.array([text], object))
    if (truth := truth_of(text)) is None:
        raise FoxrlError(f"The bar's {column}, which is data.universe, is {quoted(text)}. {_REMEDY}")
    return Label(column, np.array([truth]))
