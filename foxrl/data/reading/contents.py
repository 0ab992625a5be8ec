"""Judges what a column holds by its cells, for tables whose names do not say."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from foxrl.data.bars import Floats
from foxrl.data.reading.dates import looks_like_clock, looks_like_time
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.numbers import MISSING, looks_like_number, parse_numbers, settle_decimal
from foxrl.data.reading.table import Column, Table, as_text, is_number, is_text, sample_texts
from foxrl.errors import FoxrlError

_ROWS_JUDGED = 5000
_PACKED_CLOCK = r"([01]?\d|2[0-3])?[0-5]?\d([0-5]\d)?"
_ASK = "Give each position, counted from 1, as in 'data.columns={time:1,open:2,high:3,low:4,close:5,volume:6}'."


def _texts(column: Column) -> list[str]:
    return [text for text in sample_texts(column, 100) if text.lower() not in MISSING]


def _mostly(column: Column, test: Callable[[str], object]) -> bool:
    texts = _texts(column)
    return 2 * sum(bool(test(text)) for text in texts) >= len(texts) > 0


def _all_match(column: Column, pattern: str) -> bool:
    texts = _texts(column)
    return bool(texts) and all(re.fullmatch(pattern, text) for text in texts)


def holds_numbers(column: Column) -> bool:
    return is_number(column) or _mostly(column, looks_like_number)


def holds_times(column: Column) -> bool:
    return _mostly(column, looks_like_time) and not holds_clocks(column, as_numbers=False)


def holds_tickers(column: Column) -> bool:
    texts = _texts(column) if is_text(column) else []
    weekdays = all(re.fullmatch(r"(?i)mon|tue|wed|thu|fri|sat|sun|\w+day", text) for text in texts)
    lettered = all(re.search("[A-Za-z]", text) for text in texts)
    return lettered and not weekdays and not holds_numbers(column) and not holds_times(column)


def holds_clocks(column: Column, as_numbers: bool) -> bool:
    """Whether a column holds times of day. `as_numbers` also admits 930, 093000 and a spreadsheet's day fraction."""
    if pa.types.is_time(column.type):
        return True
    pattern = r"(1899-12-3\d|1900-01-01)[T ].*" + (r"|\d{1,6}|0[.,]\d+|\d\d?[.h]\d\d(\.\d\d)?" if as_numbers else "")
    texts = _texts(column)
    on_one_day = len({text[:10] for text in texts}) == 1
    return _mostly(
        column, lambda text: looks_like_clock(text) or (re.fullmatch(pattern, text) and (on_one_day or len(text) < 19))
    )


def holds_packed_clocks(table: Table, index: int) -> bool:
    """Whether a column with no name holds clocks such as 093000, rather than the first of four whole prices."""
    if table.names or len(table.columns) <= index + 4:
        return False
    return _all_match(table.columns[index], _PACKED_CLOCK) and not stays_near(table, index, index + 1)


def holds_packed_dates(table: Table, index: int) -> bool:
    """Whether a column with no name holds dates such as 240131, rather than a ticker or a price of six digits."""
    column = table.columns[index]
    if index + 1 == len(table.columns) or not _all_match(column, r"\d{5,6}") or stays_near(table, index, index + 1):
        return False
    if holds_times(table.columns[index + 1]):
        return False
    return all(looks_like_time("/".join(re.findall("..", text.zfill(6)))) for text in _texts(column))


def marks_newest_row(table: Table, index: int) -> bool:
    """Whether a column is 1 in every row but the newest, where it is 0, as a flag of finished bars is."""
    newest_first = _newest_first(table)
    if newest_first is None or not _all_match(table.columns[index], "[01]"):
        return False
    flags = parse_numbers(table.columns[index], ".").values[:: 1 if newest_first else -1]
    return bool(flags[0] == 0 and (flags[1:] == 1).all())


def stays_near(table: Table, one: int, other: int) -> bool:
    """Whether two columns hold numbers within a fifth of each other, as two prices of a bar do."""
    for decimal in ".,":
        first, second = (parse_numbers(table.columns[index].slice(0, 200), decimal).values for index in (one, other))
        if 2 * np.count_nonzero(np.abs(first - second) < 0.2 * second) > np.count_nonzero(second > 0) > 0:
            return True
    return False


def is_midnight(column: Column) -> bool:
    """Whether the column has dates with no time of day."""
    return not any(
        re.search(r"(?<![\d:+-])(?!00?:00(:00)?(?![\d:]))\d\d?:\d\d|^\d{9,}|\d{8}[ T]\d", text)
        for text in _texts(column)
    )


def roles_by_contents(table: Table, columns: list[int], decimal: str | None, notes: Notes) -> dict[str, int]:
    """Roles for a table with no header. The high and the low are the columns that bound the others."""
    columns = [index for index in columns if holds_numbers(table.columns[index]) or not _texts(table.columns[index])]
    while columns and _counts_rows(table.columns[columns[0]]):
        columns = columns[1:]
    while len(columns) > 4 and _labels_bars(table, columns[0], columns[1]):
        columns = columns[1:]
    if len(columns) == 1:
        notes.say("There is no header; the only column of numbers was read as the close.")
        return {"close": columns[0]}
    if len(columns) < 4:
        raise FoxrlError(f"{table.where(0)}: there is no header, and too few numbers to tell which is which. {_ASK}")
    decimal = decimal or settle_decimal(table, columns[:4], columns[4:], set(), Notes())
    values = np.array(
        [parse_numbers(table.columns[index].slice(0, _ROWS_JUDGED), decimal).values for index in columns[:6]]
    )
    values = values[:, np.isfinite(values[:4]).all(axis=0)]
    order = _price_order(values[:4], _newest_first(table)) if values.size else None
    if order is None:
        raise FoxrlError(
            f"{table.where(0)}: there is no header, and the first four numbers are not an open, high, low and close "
            f"in any order. {_ASK}"
        )
    roles = {role: columns[position] for role, position in order.items()}
    rest = columns[4:]
    if len(rest) > 1 and _is_a_price(values[4], values[order["close"]]):
        inside = (values[4] >= values[order["low"]]) & (values[4] <= values[order["high"]])
        # Yahoo has an adjusted close here; Kraken's API has an average price, and more columns after it.
        if len(rest) == 2 and (not inside.all() or (values[4] == values[order["close"]]).mean() > 0.5):
            roles["adj_close"] = rest[0]
        rest = rest[1:]
    if rest:
        roles["volume"] = rest[0]
    spelled = ",".join(f"{role}:{index + 1}" for role, index in sorted(roles.items(), key=lambda item: item[1]))
    notes.say(f"There is no header; by their values, the columns were read as 'data.columns={{{spelled}}}'.")
    return roles


def _counts_rows(column: Column) -> bool:
    texts = as_text(column.slice(0, 50)).to_pylist()
    return len(texts) > 1 and any(texts == [str(row + first) for row in range(len(texts))] for first in (0, 1))


def _labels_bars(table: Table, index: int, following: int) -> bool:
    """Whether a column holds the bar's length, as before MetaStock's date, or a day of the month, as in Barchart's."""
    if not _all_match(table.columns[index], r"\d{1,4}"):
        return False
    if index == 1 and (holds_times(table.columns[2]) or holds_packed_dates(table, 2)):
        return True
    return max(map(int, _texts(table.columns[index]))) <= 31 and not stays_near(table, index, following)


def _newest_first(table: Table) -> bool | None:
    """Whether the rows run newest first. None where the times would have to be parsed to tell."""
    for column in table.columns[:3]:
        texts = [text for text in as_text(column.slice(0, 50)).to_pylist() if text]
        if len(texts) > 1 and all(re.match(r"\d{4}", text) and looks_like_time(text) for text in texts):
            return texts[0] > texts[-1] if texts[0] != texts[-1] else None
    return None


def _price_order(prices: Floats, newest_first: bool | None) -> dict[str, int] | None:
    highest, lowest = prices.max(axis=0), prices.min(axis=0)
    pairs = [(1, 2), (2, 3), (1, 0), *((high, low) for high in range(4) for low in range(4) if high != low)]
    fits = {(high, low): ((prices[high] == highest) & (prices[low] == lowest)).mean() for high, low in pairs}
    high, low = max(fits, key=lambda pair: fits[pair])
    if fits[high, low] < 0.6 or np.median(highest) > 3 * abs(np.median(lowest)):
        return None
    first, second = (position for position in range(4) if position not in (high, low))
    if newest_first is not None and prices.shape[1] >= 10:
        # An open is near the close before it. yfinance puts the close first, with the same high and low.
        ordered = prices[:, ::-1] if newest_first else prices
        as_is = np.abs(ordered[first, 1:] - ordered[second, :-1]).mean()
        swapped = np.abs(ordered[second, 1:] - ordered[first, :-1]).mean()
        if swapped < 0.6 * as_is:
            first, second = second, first
    return {"open": first, "high": high, "low": low, "close": second}


def _is_a_price(values: Floats, close: Floats) -> bool:
    """Whether the values keep their ratio to the close from bar to bar, as a price does and a volume does not."""
    usable = (values > 0) & (close > 0)
    ratios = np.log(values[usable] / close[usable])
    if len(ratios) < 2 or np.ptp(values[usable]) == 0:
        return False
    return bool(np.median(np.abs(np.diff(ratios))) < 0.02 and abs(ratios[-1]) < 5)
