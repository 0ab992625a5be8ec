"""Numbers, lists, tables and overrides as messages and the console print them."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from foxrl.errors import one_line

# A name that Hydra's grammar takes with no quotes, and as text.
_PLAIN = re.compile(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z][\w.-]*", re.ASCII)


class Lines(str):
    """Text whose line breaks are foxrl's own. The console prints any other text on one line."""


def as_lines(texts: Iterable[str]) -> Lines:
    return Lines("\n".join(text if isinstance(text, Lines) else one_line(text) for text in texts))


def override(key: str, value: os.PathLike[str] | Mapping[str, object] | Sequence[str]) -> str:
    """Write a path, a list of names or values by name as one word, which a POSIX shell and Hydra both pass on."""
    if isinstance(value, os.PathLike):
        return shlex.quote(f"{key}={value}")
    names = [*map(one_line, value)]
    if isinstance(value, Mapping):
        pairs = dict(zip(names, value.values(), strict=True))
        text = "{" + ",".join(f"{name}:{item}" for name, item in pairs.items()) + "}"
        if any(re.search(r"""[,"]|^\s|\s$""", name) for name in names):
            text = json.dumps(pairs, separators=(",", ":"))
        # Hydra's grammar has no quotes for a dict's keys, so the whole is then text, for `by_name` to read.
        text = text if all(map(_PLAIN.fullmatch, names)) else _in_quotes(text)
    else:
        text = f"[{','.join(name if _PLAIN.fullmatch(name) else _in_quotes(name) for name in names)}]"
    word = f"{key}={text}"
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)


def _in_quotes(text: str) -> str:
    """Quote for Hydra, and for OmegaConf. To each, a backslash is special only before what it escapes."""
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return "'" + re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + "\\'" * bool(found[2]), text) + "'"


def by_name(value: Any) -> Any:
    """Read values by name that were given as text: JSON, or as in {^GSPC:2,NSE:TCS:5}. Anything else is left alone."""
    if not isinstance(value, str) or not re.fullmatch(r"\{.+:.+\}", value):
        return value
    try:
        return json.loads(value)
    except ValueError:
        pairs = (pair.rpartition(":") for pair in value[1:-1].split(","))
        return {name.strip(): item.strip() for name, _, item in pairs}


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def some_of(names: Sequence[str], most: int = 5) -> str:
    return one_line(", ".join([*names[:most], "..."] if len(names) > most else names))


def percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return f"{share:+,.2%}" if abs(share) < 1e4 else f"{share + 1:.2e}x"


def decimal(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.2f}"


def assignments(setting: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value:{'g' * isinstance(value, float)}}" for key, value in setting.items())


def named(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={str(value).lower()}" for key, value in settings.items())


def table(rows: Sequence[Sequence[str]], left: int = 1) -> Lines:
    """Align rows in columns. The first `left` are text, and the others numbers."""
    rows = [[*map(one_line, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = [(str.ljust if index < left else str.rjust, width) for index, width in enumerate(widths)]
    lines = ("  ".join(pad(cell, width) for cell, (pad, width) in zip(row, aligned, strict=True)) for row in rows)
    return as_lines(line.rstrip() for line in lines)
