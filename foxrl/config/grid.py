"""`study.grid`: the settings that a study tries side by side, as members of one population."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

from foxrl.agents.dqn.options import AgentOptions
from foxrl.agents.strategy import MOST_SETTINGS, Setting
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.limits import check_limits
from foxrl.sim.rewards import RewardOptions

_EXAMPLE = '"study.grid={agent.learning_rate:[1e-3,3e-4],agent.discount:[0.9,0.95]}"'
# Members of a population share their shape and their kernels. Costs could differ too, but validation would then
# merely pick the cheapest.
KEYS = tuple(
    f"{group}.{field.name}"
    for group, options in (("reward", RewardOptions), ("agent", AgentOptions))
    for field in fields(options)
    if field.type in (float, float | None) and field.name not in ("trust", "cvar")
)


def grid_settings(config: Config, uses: Callable[[str], bool] = lambda key: True) -> list[Setting]:
    """List every combination of the keys in use, however they were ordered. With no grid, that is one empty one."""
    grid, axes = config.study.grid, {}
    if grid is not None and not isinstance(grid, dict):
        raise FoxrlError(f"study.grid={grid} does not map keys to lists of values. Write it as {_EXAMPLE}.")
    for key, values in _leaves(grid or {}):
        if key in axes:
            raise FoxrlError(f"study.grid names {key} twice. Give all its values in one list.")
        axes[key] = _checked(config, key, values)
    if (count := math.prod(map(len, axes.values()))) > MOST_SETTINGS:
        raise FoxrlError(f"study.grid has {count:,} combinations. Keep at most {MOST_SETTINGS:,}.")
    keys = sorted(filter(uses, axes))
    return [dict(zip(keys, values, strict=True)) for values in itertools.product(*(axes[key] for key in keys))]


def _leaves(grid: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in grid.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _checked(config: Config, key: str, values: Any) -> list[float]:
    if key not in KEYS:
        if key in config.flat() or key in ("data", "reward"):
            raise FoxrlError(
                f"study.grid cannot vary {key}: one population's agents share it. Run a study for each value with "
                f"`foxrl study -m {key}=A,B`, or vary some of {', '.join(KEYS)}."
            )
        close = [name for name in KEYS if name.endswith(f".{key.rpartition('.')[2]}")]
        remedy = f"Did you mean {close[0]}?" if close else f"Use some of {', '.join(KEYS)}."
        raise FoxrlError(f"study.grid names {key}, which is not a config key. {remedy}")
    if not isinstance(values, list) or not values:
        raise FoxrlError(f"study.grid gives {key} no list of values. Write it as {_EXAMPLE}.")
    group, _, name = key.partition(".")
    for value in values:
        check_limits(replace(config.get(group), **{name: value}), f"In study.grid, {group}.")
    if len(set(values)) < len(values):
        raise FoxrlError(f"study.grid repeats a value of {key}. List each once; study.seeds sets the repeats.")
    return [float(value) for value in values]
