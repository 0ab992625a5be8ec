"""What earlier releases stored, brought to today's format as it is read. No other module knows an older one.

Each function takes a file's content, and gives it as format 4 has it. Formats 1 and 2 stored structs as bare bytes or
numbers: format_2_structs.json has their layouts, which are never edited.
"""

import ast
import json
import math
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import append_fields, unstructured_to_structured
from numpy.typing import NDArray

from foxrl.files import from_bytes, to_fields

Content = dict[str, Any]

# Keys whose methods no longer exist, each with the value that asks for today's.
RETIRED = {"data.corrections": True, "study.statistic": "timing", "train.min_validation_t": None}
_RETIRED_VALUES = RETIRED | {"study.null": "pinned"}
# Before format 4, these were the defaults, and bars were taken as data.literal takes them.
_TRADING_3 = {"lot": 0.0, "margin_rate": 0.0, "funding": 0.0}
_SERIES_3 = {"delays": [], "stated": {}, "venue": {"zone": None, "literal": True}}
_GROUPS = ("drift", "slow", "fast", "relative", "network")
# Places among the market's features.
_RANGE, _VOLUME = 10, 11
_MAX_DELAY, _MEMORY_FLOATS, _COLUMN_FLOATS = 32, 15, 5


def config(content: Content, warn: Callable[[str], None]) -> Content:
    """Upgrade a config.yaml, without its version. `warn` is told of each retired setting that it asked for."""
    upgraded: Content = {key: dict(value) if isinstance(value, dict) else value for key, value in content.items()}
    if (version := upgraded.pop("format_version", 2)) < 4:
        upgraded["data"] = upgraded.get("data", {}) | {"literal": True}
        upgraded["env"] = _TRADING_3 | upgraded.get("env", {})
        upgraded["reward"], agent = upgraded.get("reward", {}) | {"risk": 0.0}, upgraded.get("agent", {})
        follows = agent.get("trust") is None and upgraded["reward"].get("custom")
        upgraded["agent"] = agent | {"trader": False} | ({"trust": 1.0} if follows else {})
    if version >= 3:
        return upgraded
    if "portfolio" not in content:  # format 1
        upgraded.setdefault("agent", {})["forecast"] = False
    for key, usual in _RETIRED_VALUES.items():
        group, _, name = key.partition(".")
        if (value := upgraded.get(group, {}).pop(name, usual)) != usual:
            warn(f"{key}={str(value).lower()} no longer exists, so it is left out. See CHANGELOG.md.")
    return upgraded


def record(content: Content) -> Content:
    """Upgrade a run.json. Format 1 knew neither its symbols' last times nor a sample of its prices."""
    if content["format_version"] >= 2 or not isinstance(content.get("data"), dict):
        return content
    return content | {"data": {"ends": {}, "prices": "", **content["data"]}}


def policy(content: Content) -> Content:
    if (version := content["format_version"]) >= 4:
        return content
    content = content if version == 3 else _policy_3(content)
    return dict(_with_literal_bars(_policy_4(content)), trading=_TRADING_3 | content["trading"])


def _policy_4(content: Content) -> Content:
    """No reward reached the weights of a shared account."""
    return content | {"weight_reward": None}


def _with_literal_bars(content: Any) -> Any:
    """Upgrade each series, wherever in the content it is."""
    if isinstance(content, list):
        return [*map(_with_literal_bars, content)]
    if not isinstance(content, dict):
        return content
    return _SERIES_3 | content if "times_ns" in content else {key: _with_literal_bars(x) for key, x in content.items()}


def _policy_3(content: Content) -> Content:
    old, columns = _with_structs(content), len(content["feature_names"])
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
    memories = old.get("memories", [_memory(len(one["bars"]) - 1, columns) for one in lead_ins])
    return _policy_of(old, old["abstains"]) | {
        **{name: old[name] for name in ("trading", "feature_names", "zoned", "seen")},
        "code": {"agent.network": old["factory"]} if old["factory"] else {},
        "features": None,
        # A feature that was constant in training was scaled to zero.
        "has_ranges": bool(old["scaling"]["factor"][_RANGE]),
        "has_volume": bool(old["scaling"]["factor"][_VOLUME]),
        "lead_ins": lead_ins,
        "feature_states": _feature_states(memories, columns),
        "ranges": old.get("ranges", np.full((len(lead_ins), 2 + columns, 2), np.nan)),
        "hours": old.get("sessions", {"bar_ns": round(old["bar_seconds"] * 1e9)}),
        "events": old.get("precedents", np.zeros(0, _struct("precedents"))),
        # Format 1 does not know its own bars' crashes, so it refuses only a price that about halves or doubles.
        "least_jump": math.log(1.2 if "precedents" in old else 1.8),
        "predecessors": old.get("predecessors", []),
    }


def checkpoint(content: Content) -> Content:
    if (version := content["format_version"]) >= 4:
        return content
    content = content if version == 3 else _checkpoint_3(content)
    old, settings = content["progress"], dict(content["settings"])
    further = [old["best_score"], old["epochs"] - old["best_epoch"]]
    progress = append_fields(old, ["lead_score", "idle_epochs"], further, usemask=False)
    if settings.get("reward.custom") and settings.get("agent.trust") is None:
        settings["agent.trust"] = 1.0
    return content | {"progress": progress, "steering": np.zeros(len(old), [("weight", "f4")]), "settings": settings}


def _checkpoint_3(content: Content) -> Content:
    old = _with_structs(content)
    finished = {name.removeprefix("finished."): array for name, array in old.items() if name.startswith("finished.")}
    for agents in filter(None, (old, finished)):
        agents.setdefault("evidence", np.zeros((len(agents["weights"]), 2), _struct("evidence")))
    forecasts = []
    if "forecast.0.effects" in old:
        drift, diversified, *sizes = old["forecast.0.figures"].tolist()
        known = {"drift": drift, "diversified": diversified, "sizes": dict(zip(_GROUPS, sizes, strict=True))}
        forecasts.append({"effects": old["forecast.0.effects"], **known})
    # An agent with no forecast had longer epochs than it would be given today.
    first = dict(zip(old["tags"], old["history"][0].tolist(), strict=True))
    steps = round(first["train/transitions"] / first["train/agents"] / old["settings"]["train.envs"])
    return old | {"finished": finished, "forecasts": forecasts, "epoch_steps": steps}


def shard(content: Content) -> Content:
    """Upgrade a study's shard. Before format 4 its scores were against another hedge."""
    if (version := content["format_version"]) >= 4:
        return content
    content = _with_literal_bars(content if version == 3 else _shard_3(content))
    details = [one | {"policy": one["policy"] and _policy_4(one["policy"])} for one in content["details"]]
    return content | {"details": details, "retired": {"study.statistic": "timing_3"} | content.get("retired", {})}


def _shard_3(content: Content) -> Content:
    old = _with_structs(content)
    settings = dict(old["settings"])
    if content["format_version"] == 1:
        settings = {"agent.forecast": False, "study.null": "mirror", "study.statistic": "sharpe"} | settings
    retired = {key: value for key, usual in _RETIRED_VALUES.items() if (value := settings.pop(key, usual)) != usual}
    if not settings["agent.forecast"]:  # its folds and epochs were then laid out otherwise
        retired["agent.forecast"] = False
    details = [_real_market(old, settings)] if "choices" in old else []
    known = {"scores": old["scores"], "stats": old["effort"], "card": old.get("card", "")}
    return known | {"details": details, "settings": settings, "retired": retired}


def live_state(content: Content, version: int, columns: int, delay: int) -> Content:
    """Upgrade one session's state: a file of `save_state`, or one of the accounts in a paper journal's state."""
    if version < 3:
        content = _live_state_3(content, columns, delay)
    if version >= 4:
        return content
    content = content | {"symbols": [x | {"position": {"started": True} | x["position"]} for x in content["symbols"]]}
    if snapshot := content["totals"].get("snapshot"):
        snapshot = snapshot | {"peak": snapshot["equity"], "interest": 0.0, "is_closed_out": snapshot["equity"] <= 0}
        content = content | {"totals": content["totals"] | {"snapshot": snapshot}}
    return dict(_with_literal_bars(content))


def _live_state_3(content: Content, columns: int, delay: int) -> Content:
    if "symbols" not in content:
        *delayed, due = content.get("orders", [0])
        orders = {"delayed": delayed + [0] * (_MAX_DELAY - len(delayed)), "due": due}
        position = {"account": content["account"], "orders": orders, "action": content["action"]}
        return {"symbols": [_symbol(content["symbol"], content, columns, position)], "totals": {}}
    symbols = []
    for name, own in content["symbols"].items():
        holding, weights = _fields(own["holding"], "holding"), [None] * (delay - len(own["weights"])) + own["weights"]
        position = {key: holding[key] for key in ("account", "wanted", "waits")}
        position |= {"started": holding["row"] >= 0, "weights": weights, "memory": _fields(own["leg"], "leg")}
        symbols.append(_symbol(name, own | {"ends_day": True}, columns, position))
    return {
        "symbols": symbols,
        "totals": {"cash": content["cash"], "snapshot": _fields(content["standing"], "standing")},
    }


def _symbol(name: str, old: Content, columns: int, position: Content) -> Content:
    (state,) = _feature_states([old.get("memory") or _memory(len(old["times_ns"]), columns)], columns)
    history = {"symbol": name, "times_ns": old["times_ns"], "bars": old["bars"], "ends_day": old.get("ends_day", False)}
    return history | {"features": to_fields(state), "position": position}


def _real_market(old: Content, settings: Mapping[str, Any]) -> Content:
    expectations = old.get("expectations", np.full((len(old["choices"]), 2), np.nan)).tolist()
    choices = [
        to_fields(choice) | {"expected_sharpe": expected, "trust": trust}
        for choice, (expected, trust) in zip(old["choices"], expectations, strict=True)
    ]
    saved = None
    if "weights" in old:  # a study of the user's own strategy saved none
        best = np.sort(np.argsort(-old["progress"]["best_score"], kind="stable")[:16])
        hidden = [] if settings.get("strategy") == "linear" else settings["agent.hidden"]
        members = {"weights": old["weights"][best], "poparts": old["progress"]["best_popart"][best]}
        saved = _policy_of(old | members | {"scaling": old["scaling"][0], "hidden": hidden}, choices[-1]["abstains"])
    return {
        **{name: old[name] for name in ("seed_sharpes", "setting_sharpes", "history")},
        "choices": choices,
        "orders": {name: old[f"{name}_actions"] for name in ("train", "validation", "test")},
        "linear_orders": {"test": old["linear_actions"]} if len(old.get("linear_actions", ())) else {},
        "overfitting": float(old["overfitting_probability"][0]),
        "agents": [],
        "policy": saved,
    }


def _policy_of(old: Content, abstains: bool) -> Content:
    """Give a built-in policy's own content. One with no plan gets an empty forecast, and its networks are followed."""
    plan = np.zeros((), _struct("plan"))
    plan["trust"], plan["trusted_size"], plan["trust_probability"], plan["prior"] = 1, 1, np.nan, (0, 1, 1, 0, 1)
    plan = old["plan"].reshape(()) if "plan" in old else plan
    terms = to_fields(plan)
    return {
        **{name: old[name] for name in ("hidden", "weights", "poparts", "scaling")},
        "kind": "weights" if terms["shared"] else "actions",
        "inputs": "CROSS_SECTION" if terms["shared"] else "V1" if "plan" in old else "V0",
        "abstains": bool(abstains),
        "effects": old.get("effects", np.zeros(0, _struct("effects"))),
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


def _memory(bars: int, columns: int) -> list[float]:
    """Make the feature state of a policy that kept none, which holds only the count of its bars."""
    return [float(bars)] + [0.0] * (_MEMORY_FLOATS - 1 + _COLUMN_FLOATS * columns)


def _feature_states(rows: Any, columns: int) -> NDArray[np.void]:
    kind = np.dtype([("symbol", _struct("symbol_memory")), ("columns", _struct("column_memory"), (columns,))])
    return np.array(rows, np.float64, order="C").reshape(len(rows), kind.itemsize // 8).view(kind)[:, 0]


def _with_structs(content: Content) -> Content:
    """View the arrays that hold structs by their fields."""
    return {
        name: from_bytes(value, _layouts()[key]) if (key := name.rpartition(".")[2]) in _layouts() else value
        for name, value in content.items()
    }


def _fields(numbers: list[float], struct: str) -> Any:
    if not np.isfinite(row := np.array([numbers], np.float64)).all():
        raise ValueError("it holds impossible values")
    return to_fields(unstructured_to_structured(row, _struct(struct))[0])


def _struct(name: str) -> np.dtype[Any]:
    return np.lib.format.descr_to_dtype(ast.literal_eval(_layouts()[name]))


@cache
def _layouts() -> dict[str, str]:
    return dict(json.loads(Path(__file__).with_name("format_2_structs.json").read_text(encoding="utf-8")))
