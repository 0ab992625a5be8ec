"""A rule's grid: the values of its arguments, among which each fold chooses."""

import inspect
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from foxrl.agents.strategy import MOST_SETTINGS, Setting
from foxrl.errors import FoxrlError

_EXAMPLE = 'grid={"bars": [20, 60, 250]}'


def settings_of(function: Callable[..., Any], grid: Any, who: object) -> list[Setting]:
    """List every combination of the grid's values. Without a grid, that is one empty one."""
    if grid is None:
        return [{}]
    if not isinstance(grid, Mapping) or not grid:
        raise FoxrlError(f"{who} has grid={grid!r:.60}. Give a list of values for each argument, as in {_EXAMPLE}.")
    _check_arguments(function, grid, who)
    axes = [[{name: value} for value in _values(name, values, who)] for name, values in grid.items()]
    return combined(axes, who)


def combined(axes: Sequence[Sequence[Setting]], who: object) -> list[Setting]:
    """Join one setting of each axis, in every way."""
    if (count := math.prod(map(len, axes))) > MOST_SETTINGS:
        raise FoxrlError(f"{who} has {count:,} combinations of settings. Keep at most {MOST_SETTINGS:,}.")
    return [{name: value for one in chosen for name, value in one.items()} for chosen in itertools.product(*axes)]


def plain(value: Any) -> Any:
    """Give a value as the rule gets it, which is the same once it has been stored. A list becomes a tuple."""
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise TypeError(repr(value))


def key_of(setting: Setting) -> str:
    return json.dumps(setting, sort_keys=True)


def _values(name: str, given: Any, who: object) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | set | frozenset)
    try:
        values = [*map(plain, itertools.islice(given, MOST_SETTINGS + 1))] if is_list else []
    except TypeError as error:
        raise FoxrlError(
            f"The grid of {who} gives {name} the value {error!s:.60}, which a policy cannot store. Give finite "
            "numbers, text, True, False, None or tuples of those."
        ) from None
    if not values:
        raise FoxrlError(f"The grid of {who} gives {name} no list of values. Write it as {_EXAMPLE}.")
    if len(values) > MOST_SETTINGS:
        raise FoxrlError(f"The grid of {who} gives {name} too many values. Keep at most {MOST_SETTINGS:,}.")
    if len(set(map(repr, values))) < len(values):
        raise FoxrlError(f"The grid of {who} repeats a value of {name}. List each once.")
    return values


def _check_arguments(function: Callable[..., Any], grid: Mapping[Any, Any], who: object) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:  # some compiled functions have none
        return
    try:
        signature.bind_partial(None, **grid)
        signature.bind(None, **grid)
    except TypeError as error:
        known = ", ".join([*signature.parameters][1:]) or "nothing"
        raise FoxrlError(
            f"The grid of {who} does not fit its function: {error}. After the frame it takes {known}. Make the grid's "
            "names those."
        ) from None
