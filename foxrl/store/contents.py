"""What run.json holds, and the check of a stored file's keys and types."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, TypedDict, get_args, get_origin, get_type_hints, is_typeddict

from foxrl.files import DamagedFile

_Change = TypedDict("_Change", {"from": str, "to": str, "at": str})


class _Versions(TypedDict):
    foxrl: str


class _Data(TypedDict):
    source: str
    bars: int
    symbols: list[str]
    sha256: str
    order_sha256: str | None
    ends: dict[str, int]  # each symbol's last time, in nanoseconds
    prices: str


class RunRecord(TypedDict):
    format_version: int
    command: str
    started: str
    device: str
    device_name: str
    platform: str
    versions: _Versions
    device_changes: list[_Change]
    data: _Data


def check_contents(path: Path, content: dict[str, Any], layout: type) -> None:
    """`layout` is a TypedDict or a dataclass. Keys that it does not name are let through."""
    if fault := next(_faults(content, layout, ""), None):
        raise DamagedFile(f"{path} is damaged: {fault}. Restore it from a copy, or train again.")


def _faults(value: Any, kind: Any, key: str) -> Iterator[str]:
    if (is_typeddict(kind) or is_dataclass(kind)) and isinstance(value, dict):
        for name, inner in get_type_hints(kind).items():
            place = f"{key}.{name}".lstrip(".")
            yield from _faults(value[name], inner, place) if name in value else [f"it has no {place}"]
    elif get_origin(kind) is list and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults(item, get_args(kind)[0], f"{key}[{index}]")
    elif get_origin(kind) is dict and isinstance(value, dict):
        for name, item in value.items():
            yield from _faults(item, get_args(kind)[1], f"{key}.{name}")
    elif not _fits(value, kind, key):
        yield f"{key} cannot be {value!r:.40}"


def _fits(value: Any, kind: Any, key: str) -> bool:
    if isinstance(kind, UnionType):
        return any(not any(_faults(value, one, key)) for one in get_args(kind))
    return kind is Any or type(value) is (get_origin(kind) or kind) or (kind is float and type(value) is int)
