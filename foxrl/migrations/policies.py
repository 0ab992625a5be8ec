"""Stored policies."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.files import to_fields
from foxrl.migrations.configs import TRADING_3
from foxrl.migrations.structs import Content, struct_type, with_structs

# Before format 4, bars were taken as data.literal takes them.
_SERIES_3 = {"delays": [], "stated": {}, "venue": {"zone": None, "literal": True}}
# Places among the market's features.
_RANGE, _VOLUME = 10, 11
_MEMORY_FLOATS, _COLUMN_FLOATS = 15, 5


def policy(content: Content) -> Content:
    if (version := content["format_version"]) < 4:
        content = content if version == 3 else _policy_3(content)
        content = content | {"trading": TRADING_3 | content["trading"]}
    return from_format_3(content, version)


def from_format_3(content: Content, version: int) -> Content:
    """Take a policy, in its own file or in a shard, through the steps after format 3 that its `version` lacks."""
    if version < 4:
        content = with_literal_bars(_policy_4(content))
    return _policy_5(content) if version < 5 else content


def _policy_5(content: Content) -> Content:
    """A rule had no grid, and a model always forecast the next return from all the inputs."""
    if content["kind"] == "model":
        settings = content["model"]["settings"] | {"horizon": "1", "target": "'return'", "inputs": "'all'"}
        return content | {"model": content["model"] | {"settings": settings}}
    return content | {"setting": {}} if content["kind"] == "rule" else content


def _policy_4(content: Content) -> Content:
    """No reward reached the weights of a shared account."""
    return content | {"weight_reward": None}


def with_literal_bars(content: Any) -> Any:
    """Upgrade each series, wherever in the content it is."""
    if isinstance(content, list):
        return [*map(with_literal_bars, content)]
    if not isinstance(content, dict):
        return content
    return _SERIES_3 | content if "times_ns" in content else {key: with_literal_bars(x) for key, x in content.items()}


def _policy_3(content: Content) -> Content:
    old, columns = with_structs(content), len(content["feature_names"])
    lead_ins = [
        {
            "symbol": symbol,
            "times_ns": old[f"lead_in.{index}.time"],
            "bars": np.column_stack(
                [old[f"lead_in.{index}.{name}"] for name in ("open", "high", "low", "close", "volume", "features")]
            ),
        }
        for index, symbol in enumerate(old["lead_ins"])
    ]
    memories = old.get("memories", [blank_memory(len(one["bars"]) - 1, columns) for one in lead_ins])
    return policy_of(old, old["abstains"]) | {
        **{name: old[name] for name in ("trading", "feature_names", "zoned", "seen")},
        "code": {"agent.network": old["factory"]} if old["factory"] else {},
        "features": None,
        # A feature that was constant in training was scaled to zero.
        "has_ranges": bool(old["scaling"]["factor"][_RANGE]),
        "has_volume": bool(old["scaling"]["factor"][_VOLUME]),
        "lead_ins": lead_ins,
        "feature_states": feature_states(memories, columns),
        "ranges": old.get("ranges", np.full((len(lead_ins), 2 + columns, 2), np.nan)),
        "hours": old.get("sessions", {"bar_ns": round(old["bar_seconds"] * 1e9)}),
        "events": old.get("precedents", np.zeros(0, struct_type("precedents"))),
        # Format 1 does not know its own bars' crashes, so it refuses only a price that about halves or doubles.
        "least_jump": math.log(1.2 if "precedents" in old else 1.8),
        "predecessors": old.get("predecessors", []),
    }


def policy_of(old: Content, abstains: bool) -> Content:
    """Give a built-in policy's own content. One with no plan gets an empty forecast, and its networks are followed."""
    plan = np.zeros((), struct_type("plan"))
    plan["trust"], plan["trusted_size"], plan["trust_probability"], plan["prior"] = 1, 1, np.nan, (0, 1, 1, 0, 1)
    plan = old["plan"].reshape(()) if "plan" in old else plan
    terms = to_fields(plan)
    return {
        **{name: old[name] for name in ("hidden", "weights", "poparts", "scaling")},
        "kind": "weights" if terms["shared"] else "actions",
        "inputs": "CROSS_SECTION" if terms["shared"] else "V1" if "plan" in old else "V0",
        "abstains": bool(abstains),
        "effects": old.get("effects", np.zeros(0, struct_type("effects"))),
        "drift": terms["drift"],
        "sizes": {},
        "diversified": 1.0,
        "sizing": plan["sizing" if terms["shared"] else "prior"],
        "trust": {
            "times": terms["trust"],
            "centre": 0.0,
            "size": terms["trusted_size"],
            "probability": terms["trust_probability"],
        },
        "expected_sharpe": terms["sharpe"],
    }


def blank_memory(bars: int, columns: int) -> list[float]:
    """Make the feature state of a policy that kept none, which holds only the count of its bars."""
    return [float(bars)] + [0.0] * (_MEMORY_FLOATS - 1 + _COLUMN_FLOATS * columns)


def feature_states(rows: Any, columns: int) -> NDArray[np.void]:
    kind = np.dtype([("symbol", struct_type("symbol_memory")), ("columns", struct_type("column_memory"), (columns,))])
    return np.array(rows, np.float64, order="C").reshape(len(rows), kind.itemsize // 8).view(kind)[:, 0]
