"""Settings as plain values, within limits that keep absurd ones from hanging or crashing the program."""

import numbers
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from foxrl.errors import FoxrlError

MOST_CHARACTERS, MOST_VALUES, DEEPEST = 1_000_000, 20_000, 32
# The key that an interpolation begins with. A resolver such as oc.select takes one too.
_REFERENCE = re.compile(r"\$\{\s*(?:[\w.]+\s*:\s*['\"]?)?(\.*)([^\s$:,'\"{}]*)")


class Budget:
    """Counts the values of one `source` as they are written out, and refuses it at the first limit."""

    def __init__(self, source: object) -> None:
        self._source, self._values, self._characters = source, 0, 0

    def spend(self, text: str = "", depth: int = 0, values: int = 1) -> None:
        self._values += values
        self._characters += len(text)
        if depth > DEEPEST:
            raise FoxrlError(f"{self._source} is nested more than {DEEPEST} deep, or holds itself. Simplify it.")
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise FoxrlError(
                f"{self._source} comes to more than {MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters when it "
                "is written out. Make it smaller."
            )


def check_overrides(overrides: Sequence[str]) -> None:
    """Refuse what would take Hydra's parser too long, or too deep."""
    for override in overrides:
        depth = deepest = override.partition("=")[0].count(".")
        for bracket in re.findall(r"[][(){}]", override):
            depth = depth + 1 if bracket in "[({" else max(depth - 1, 0)
            deepest = max(deepest, depth)
        Budget(f"{override:.40}...").spend(depth=deepest)
    Budget("The list of overrides").spend(text := ",".join(overrides), values=text.count(","))


def plain(value: Any, budget: Budget, depth: int = 0) -> Any:
    """Copy a value as dicts, lists, numbers and text."""
    budget.spend(value if isinstance(value, str) else "", depth)
    if isinstance(value, Mapping):
        return {str(key): plain(item, budget, depth + 1) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [plain(item, budget, depth + 1) for item in value]
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value if value is None or isinstance(value, bool) else str(value)


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Give each value that holds no other, by its dotted key."""
    if not value or not isinstance(value, dict | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(item, f"{key}.{name}".lstrip("."))


def check_interpolations(settings: Sequence[tuple[str, Any]]) -> None:
    """Refuse leaves that refer to each other too often. OmegaConf keeps no result, so its time can double with each."""
    at, under = defaultdict(list), defaultdict(list)
    for key, value in settings:
        at[key].append((key, value))
        for group in _groups(key):
            under[group].append((key, value))

    def follow(key: str, value: Any, depth: int) -> None:
        budget.spend(str(value), depth)
        for dots, name in _REFERENCE.findall(str(value)):
            start = key.split(".")[: -len(dots)] if dots else []
            target = ".".join([*start, *re.findall(r"[^][.]+", name)])
            for leaf in (*under[target], *(one for group in (*_groups(target), target) for one in at[group])):
                follow(*leaf, depth + 1)

    budget = Budget("An interpolation")
    for key, value in settings:
        if "${" in str(value):
            follow(key, value, 0)


def _groups(key: str) -> list[str]:
    return [key[: dot.start()] for dot in re.finditer(r"\.", key)]
