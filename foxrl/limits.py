"""What a setting may be, declared beside its default, and the checks of settings and of stored values."""

import copy
import dataclasses
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, get_args, get_origin

from foxrl.errors import FoxrlError

Fact = Literal[
    "path",  # made absolute, and taken as typed
    "text",  # taken as typed: Hydra's grammar would refuse or reinterpret brackets, commas, spaces, accents and `${`
    "names",  # text, or a list of it, however much it looks like a number or a truth value
    "place",  # says where things are or run, so a resumed run may change it
    "length",  # says how long training goes on, so a resumed run may extend it
    "of_one_file",  # a run's value does not carry over to another file
    "period",  # nor does this, even to the same file
    "of_actions",  # says what a policy's actions mean
]


class Limit(Protocol):
    """A limit's text completes "Set it to ..."."""

    def allows(self, value: Any) -> bool: ...


@dataclass(frozen=True)
class Number:
    at_least: float = -math.inf
    above: float = -math.inf
    at_most: float = math.inf
    below: float = math.inf
    whole: bool = False

    def allows(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral if self.whole else numbers.Real):
            return False
        number: Any = value
        return bool(self.at_least <= number <= self.at_most and self.above < number < self.below)

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "above": self.above, "at most": self.at_most, "below": self.below}
        said = " and ".join(f"{word} {bound:.12g}" for word, bound in bounds.items() if math.isfinite(bound))
        return f"a {'whole' if self.whole else 'finite'} number {said}".rstrip()


class OneOf:
    def __init__(self, *choices: Any) -> None:
        self.choices = choices

    def allows(self, value: Any) -> bool:
        return isinstance(value, str | numbers.Integral) and value in self.choices

    def __str__(self) -> str:
        return "one of " + ", ".join(str(choice).lower() for choice in self.choices)


@dataclass(frozen=True)
class ListOf:
    item: Number | OneOf
    longest: int
    shortest: int = 1

    def allows(self, value: Any) -> bool:
        if isinstance(value, str) or not isinstance(value, Iterable):
            return False
        items = list(value)
        return self.shortest <= len(items) <= self.longest and all(map(self.item.allows, items))

    def __str__(self) -> str:
        count = self.longest if self.shortest == self.longest else f"{self.shortest} to {self.longest}"
        return f"a list of {count} values, each {self.item}"


def whole(at_least: int, at_most: float = 2**31 - 1) -> Number:
    return Number(at_least=at_least, at_most=at_most, whole=True)


def setting(default: Any, limit: Limit | None, *facts: Fact) -> Any:
    """Declare a dataclass field with a limit. None is allowed too, if its type says so."""
    metadata = {"limit": limit, "facts": facts}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def keys_with(options: Any, *facts: Fact) -> list[str]:
    """List the keys that have any of these facts, in a dataclass of settings and in its groups."""
    found = []
    for field in dataclasses.fields(options):
        if dataclasses.is_dataclass(field.type):
            found += [f"{field.name}.{key}" for key in keys_with(field.type, *facts)]
        elif set(facts) & set(field.metadata.get("facts", ())):
            found.append(field.name)
    return found


def is_among(key: str, names: Iterable[str]) -> bool:
    """Say whether one of the names is the key, or a group that holds it."""
    return any(key == name or key.startswith(f"{name}.") for name in names)


def check_limit(name: str, value: Any, limit: Limit) -> None:
    if not limit.allows(value):
        raise FoxrlError(f"{name}={value} is out of range. Set it to {limit}.")


def check_limits(options: Any, prefix: str = "") -> None:
    """Refuse the first field that is outside its limit."""
    for field in dataclasses.fields(options):
        value, limit = getattr(options, field.name), field.metadata.get("limit")
        optional = field.default is None or NoneType in get_args(field.type)
        if limit is not None and not (value is None and optional):
            check_limit(f"{prefix}{field.name}", value, limit)


def check_types(value: Any, kind: Any, key: str = "") -> None:
    """Raise a TypeError for the first missing or mistyped part. `kind` is a type, or a dict or list that holds some."""
    if isinstance(kind, UnionType):
        kind = NoneType if value is None else get_args(kind)[0]
    if dataclasses.is_dataclass(kind) and dataclasses.is_dataclass(value):
        value, kind = vars(value), {field.name: field.type for field in dataclasses.fields(kind)}
    outer = type(kind) if isinstance(kind, dict | list) else get_origin(kind) or kind
    if kind is not Any and type(value) is not outer and not (kind is float and type(value) is int):
        raise TypeError(f"{key} cannot be {value!r:.40}")
    if outer is list:
        for index, item in enumerate(value):
            check_types(item, (get_args(kind) or kind)[0], f"{key}[{index}]")
    elif outer is dict:
        for name, inner in (kind if isinstance(kind, dict) else dict.fromkeys(value, get_args(kind)[1])).items():
            place = f"{key}.{name}".lstrip(".")
            if name not in value:
                raise TypeError(f"it has no {place}")
            check_types(value[name], inner, place)
