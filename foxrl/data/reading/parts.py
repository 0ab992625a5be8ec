"""Columns that mean something only together, such as year, month and day, joined into one."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foxrl.data.reading.contents import (
    holds_clocks,
    holds_times,
    is_midnight,
)
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.numbers import parse_numbers
from foxrl.data.reading.settings import Settings
from foxrl.data.reading.table import Column, Table, as_text, column_of, sample_texts
from foxrl.data.reading.vocabulary import PART_OF, key, role_of


def join_parts(table: Table, settings: Settings, notes: Notes) -> tuple[Table, Settings]:
    """The table with the joined columns at its end, and settings that give them their roles."""
    if len(table.names) != len(table.columns) or table.tickers:
        return table, settings
    keys = list(map(key, table.names))
    found = {PART_OF[name]: index for index, name in enumerate(keys) if name in PART_OF}
    if {"year", "month"} <= set(found) and "date" in keys:
        found.setdefault("day", keys.index("date"))

    def run(*parts: str) -> list[int]:
        """The columns of the first two parts, and of the third if there is one."""
        return [found[part] for part in parts if part in found] if set(parts[:2]) <= set(found) else []

    date, clock, sides = run("year", "month", "day"), run("hour", "minute", "second"), run("up", "down")
    if (date or clock) and not {"date", "time"} & set(settings.columns):
        whole = [index for index, name in enumerate(table.names) if role_of(name) == "when" or index == 0]
        stamps = [table.columns[index] for index in whole if holds_times(table.columns[index])]
        timed = any(holds_clocks(table.columns[index], as_numbers=False) for index in whole)
        if date and not stamps:
            days = _joined(table, date, "-", "-1" if len(date) == 2 else "")
            table, settings = _with_column(table, settings, "date", date, days)
            settings = replace(settings, time_format="yearfirst")
        if clock and not timed and all(map(is_midnight, stamps)):
            table, settings = _with_column(table, settings, "time", clock, _joined(table, clock, ":"))
    has_volume = "volume" in settings.columns or "volume" in map(role_of, table.names)
    if sides and not has_volume and all(_holds_counts(table.columns[index]) for index in sides):
        notes.say("The volume is the sum of Up and Down, as in TradeStation; data.columns={volume:false} ignores them.")
        total = np.sum([parse_numbers(table.columns[index], ".").values for index in sides], axis=0)
        table, settings = _with_column(table, settings, "volume", sides, column_of(total))
    return table, settings


def _holds_counts(column: Column) -> bool:
    """Whether a column holds counts. Bands, also called up and down, have decimals; flags have nothing above 1."""
    texts = sample_texts(column)
    return all(text.isdecimal() for text in texts) and any(int(text) > 1 for text in texts)


def _joined(table: Table, indices: list[int], mark: str, ending: str = "") -> Column:
    texts = [as_text(table.columns[index]).cast(pa.string()) for index in indices]
    # A column of whole numbers that has been through floats is saved as 2024.0.
    padded = [pc.utf8_lpad(pc.replace_substring_regex(text, r"\.0$", ""), 2, "0") for text in texts]
    return pc.binary_join_element_wise(pc.binary_join_element_wise(*padded, mark), ending, "")


def _with_column(
    table: Table, settings: Settings, role: str, indices: list[int], column: Column
) -> tuple[Table, Settings]:
    name = " + ".join(table.names[index] for index in indices)
    table = replace(table, names=[*table.names, name], columns=[*table.columns, column], parts=[*table.parts, *indices])
    return table, replace(settings, columns={**settings.columns, role: len(table.columns)})
