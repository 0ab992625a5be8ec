"""The tables inside a JSON document, wherever an API or pandas put them."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from foxrl.data.reading.dates import looks_like_time
from foxrl.data.reading.header import split_labels
from foxrl.data.reading.notes import NoBarsError, quoted
from foxrl.data.reading.table import Table, column_of
from foxrl.data.reading.vocabulary import has_close, key, role_of
from foxrl.errors import FoxrlError

_NAME_LISTS = ("columns", "column_names", "fields", "header", "headers")
_ROW_LISTS = ("data", "items", "rows", "values")
_SYMBOL_KEYS = ("symbol", "ticker", "instrument", "pair", "digitalcurrencycode", "datasetcode")
_MOST_LEVELS = 8
_NOT_SPACE = re.compile(r"\S")

Fields = dict[str, list[Any]]
_Found = tuple[str | None, Table]  # with the key that led to it


def read_json(data: bytes, label: str) -> list[Table]:
    document = _parse(data.decode(), label)
    found = list(_search(document, label, name=None, facts={}, level=0))
    priced = [(name, table) for name, table in found if has_close(table.names)]
    found = priced or [(name, table) for name, table in found if not table.names] or found
    if not found:
        said = quoted(" ".join(data[:400].decode(errors="ignore").split()))
        raise NoBarsError(f"{label}: found no list of bars in this JSON, which begins {said}. Did the request fail?")
    for name, table in found:
        if len(found) == 1:
            table.label = label
        else:
            table.symbol = table.symbol or name or label
    return [table for _, table in found]


def _parse(text: str, label: str) -> Any:
    """The JSON value, or a list of them if there is one a line."""
    if re.match(r"\s*\[\s*\[\s*'", text):  # Naver's header row is in single quotes.
        text = text.replace("'", '"')
    decoder, values, position = json.JSONDecoder(), [], 0
    try:
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise FoxrlError(
            f"{label}, line {error.lineno}: the JSON is broken or cut off at column {error.colno} ({error.msg})."
        ) from None
    except (RecursionError, ValueError):
        raise FoxrlError(f"{label}: this JSON is nested too deeply, or holds a number too long, to be bars.") from None
    return values[0] if len(values) == 1 else values


def _search(node: Any, label: str, name: str | None, facts: dict[str, str], level: int) -> Iterator[_Found]:
    """Yield the tables in a node. `name` is the key that led here; `facts` are the symbol and zone stated above."""
    if level > _MOST_LEVELS or not isinstance(node, dict | list) or not node:
        return
    if isinstance(node, dict):
        facts = facts | _facts(node)
    fields = _fields_of_object(node) if isinstance(node, dict) else _fields_of_list(node)
    if fields and len(fields) > 1:
        place = f"{label}, {name}" if name else label
        names, tickers = split_labels(list(fields), place)
        columns = [column_of(values) for values in fields.values()]
        # Only capitals mark a key as a ticker rather than a word such as "results".
        symbol = name if name and name.isupper() else facts.get("symbol")
        lines = np.arange(1, len(columns[0]) + 1)
        yield name, Table(place, names, columns, lines, "record", tickers, symbol, facts.get("zone"))
    elif isinstance(node, dict):
        for child_name, child in node.items():
            yield from _search(child, label, name if name and name.isupper() else child_name, facts, level + 1)
    else:
        for child in node:
            yield from _search(child, label, name, facts, level + 1)


def _facts(node: dict[str, Any]) -> dict[str, str]:
    stated = dict(node)
    for name, child in node.items():
        if isinstance(child, dict) and key(name).startswith("meta"):
            stated |= child
    texts = {key(name): value for name, value in stated.items() if isinstance(value, str)}
    symbol = next((texts[name] for name in _SYMBOL_KEYS if name in texts), None)
    if "fromsymbol" in texts:
        symbol = texts["fromsymbol"] + texts.get("tosymbol", "")
    found = {"symbol": symbol, "zone": texts.get("exchangetimezonename") or texts.get("timezone")}
    return {fact: value for fact, value in found.items() if value}


def _fields_of_list(items: list[Any]) -> Fields | None:
    filled = [item for item in items if item is not None]
    if filled and all(isinstance(item, dict) for item in filled):
        holds_tables = any(isinstance(value, list) and value for value in filled[0].values())
        priced = "close" in map(role_of, filled[0]) and "when" in map(role_of, filled[0])
        return None if holds_tables and not priced else _from_records([item or {} for item in items])
    if filled and all(isinstance(item, list) for item in filled) and _is_flat(filled[0]):
        first = filled[0]
        if len(filled) > 1 and all(isinstance(cell, str) for cell in first) and any(map(role_of, first)):
            return _from_rows(first, filled[1:])
        return _from_rows([str(index) for index in range(max(map(len, filled)))], filled)
    if filled and all(isinstance(item, str) and item.count(",") >= 4 for item in filled):  # Eastmoney's lines of CSV
        rows = [item.split(",") for item in filled]
        return _fields_of_list(rows) if looks_like_time(rows[0][0]) else None
    return None


def _fields_of_object(node: dict[str, Any]) -> Fields | None:
    names = next((node[name] for name in _NAME_LISTS if isinstance(node.get(name), list)), None)
    rows = next((node[name] for name in _ROW_LISTS if isinstance(node.get(name), list)), None)
    if names and rows and all(isinstance(row, list) for row in rows):
        names = [name.get("name") if isinstance(name, dict) else name for name in names]
        fields = _from_rows([str(tuple(name) if isinstance(name, list) else name) for name in names], rows)
        index = node.get("index")
        dated = isinstance(index, list) and len(index) == len(rows) and looks_like_time(str(index[0]))
        return {"": node["index"], **fields} if dated else fields

    if isinstance(node.get("timestamp"), list) and isinstance(node.get("indicators"), dict):  # Yahoo's chart API
        groups = [group for value in node["indicators"].values() if isinstance(value, list) for group in value]
        node = {"timestamp": node["timestamp"]} | {
            name: values for group in groups if isinstance(group, dict) for name, values in group.items()
        }
    lists = {name: value for name, value in node.items() if isinstance(value, list) and value and _is_flat(value)}
    if "ticks" in lists and "when" not in map(role_of, lists):  # Deribit's name for the times
        lists["time"] = lists.pop("ticks")
    if "when" in map(role_of, lists) and len({len(value) for name, value in lists.items() if role_of(name)}) == 1:
        length = next(len(value) for name, value in lists.items() if role_of(name))
        return {name: value for name, value in lists.items() if len(value) == length}

    if paired := _from_pairs(node):
        return paired
    if not all(isinstance(value, dict) and value for value in node.values()):
        return None
    inner = next(iter(node.values()))
    if _is_row_key(next(iter(node))) and not _is_row_key(next(iter(inner))):  # time -> record
        return _with_keys(list(node), _from_records(list(node.values())))
    if _is_row_key(next(iter(inner))) and _is_flat(list(inner.values())):  # column -> time -> value
        keys = list(dict.fromkeys(row for values in node.values() for row in values))
        return _with_keys(keys, {name: [values.get(row) for row in keys] for name, values in node.items()})
    return None


def _is_flat(values: list[Any]) -> bool:
    return not any(isinstance(value, dict | list) for value in values[:50])


def _is_row_key(name: str) -> bool:
    return name.isdigit() or looks_like_time(name)


def _with_keys(keys: list[str], fields: Fields) -> Fields:
    return {"": list(keys), **fields} if looks_like_time(keys[-1]) else fields


def _from_rows(names: list[str], rows: list[list[Any]]) -> Fields:
    return {name: [row[index] if index < len(row) else None for row in rows] for index, name in enumerate(names)}


def _from_pairs(node: dict[str, Any]) -> Fields | None:
    """The fields of a list of [time, value] for each column, as CoinGecko has. Keys in capitals are tickers instead."""
    paired = {
        name: pairs
        for name, pairs in node.items()
        if isinstance(pairs, list) and pairs and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)
    }
    close = next((name for name in paired if role_of(name) == "close" and not name.isupper()), None)
    if close is None:
        return None
    times = [pair[0] for pair in paired[close]]
    fields = {"time": times, close: [pair[1] for pair in paired.pop(close)]}
    for name, pairs in paired.items():
        by_time = {str(time): value for time, value in pairs}
        fields[name] = [by_time.get(str(time)) for time in times]
    return fields


def _from_records(records: list[dict[str, Any]], level: int = 0) -> Fields:
    """The records as columns. A nested object, such as OANDA's "mid", gives columns named mid.o, mid.h and so on."""
    fields: Fields = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        nested = next((value for value in values if value is not None), None)
        if isinstance(nested, dict) and level < _MOST_LEVELS:
            inner = _from_records([value if isinstance(value, dict) else {} for value in values], level + 1)
            fields |= {f"{name}.{part}": column for part, column in inner.items()}
        else:
            fields[name] = values
    return fields
