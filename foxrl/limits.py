"""Allowed values of settings, declared beside their defaults and checked by name."""

import copy
import dataclasses
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

from foxrl.errors import FoxrlError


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


def setting(default: Any, limit: Number | OneOf | ListOf) -> Any:
    """A dataclass field with a limit. None is allowed too, if its type says so."""
    metadata = {"limit": limit}
    if isinstance(default, list):
        return dataclasses.field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def check_limits(options: Any, prefix: str = "") -> None:
    """Refuses the first field that is outside its limit."""
    for field in dataclasses.fields(options):
        value, limit = getattr(options, field.name), field.metadata.get("limit")
        optional = field.default is None or type(None) in get_args(field.type)
        if limit is not None and not limit.allows(value) and not (value is None and optional):
            raise FoxrlError(f"{prefix}{field.name}={value} is out of range. Set it to {limit}.")
