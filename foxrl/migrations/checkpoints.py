"""Checkpoints of training, and the shards of a study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.recfunctions import append_fields

from foxrl.files import to_fields
from foxrl.migrations.configs import RETIRED_VALUES
from foxrl.migrations.policies import from_format_3, policy_of
from foxrl.migrations.structs import Content, struct_type, with_structs

_GROUPS = ("drift", "slow", "fast", "relative", "network")


def checkpoint(content: Content) -> Content:
    return {"histograms": {}} | _checkpoint_4(content)


def _checkpoint_4(content: Content) -> Content:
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
    old = with_structs(content)
    finished = {name.removeprefix("finished."): array for name, array in old.items() if name.startswith("finished.")}
    for agents in filter(None, (old, finished)):
        agents.setdefault("evidence", np.zeros((len(agents["weights"]), 2), struct_type("evidence")))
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
    if (version := content["format_version"]) < 4:
        content = content if version == 3 else _shard_3(content)
        content = content | {"retired": {"study.statistic": "timing_3"} | content.get("retired", {})}
    details = [one | {"policy": one["policy"] and from_format_3(one["policy"], version)} for one in content["details"]]
    return content | {"details": details}


def _shard_3(content: Content) -> Content:
    old = with_structs(content)
    settings = dict(old["settings"])
    if content["format_version"] == 1:
        settings = {"agent.forecast": False, "study.null": "mirror", "study.statistic": "sharpe"} | settings
    retired = {key: value for key, usual in RETIRED_VALUES.items() if (value := settings.pop(key, usual)) != usual}
    if not settings["agent.forecast"]:  # its folds and epochs were then laid out otherwise
        retired["agent.forecast"] = False
    details = [_real_market(old, settings)] if "choices" in old else []
    known = {"scores": old["scores"], "stats": old["effort"], "card": old.get("card", "")}
    return known | {"details": details, "settings": settings, "retired": retired}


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
        saved = policy_of(old | members | {"scaling": old["scaling"][0], "hidden": hidden}, choices[-1]["abstains"])
    return {
        **{name: old[name] for name in ("seed_sharpes", "setting_sharpes", "history")},
        "choices": choices,
        "orders": {name: old[f"{name}_actions"] for name in ("train", "validation", "test")},
        "linear_orders": {"test": old["linear_actions"]} if len(old.get("linear_actions", ())) else {},
        "overfitting": float(old["overfitting_probability"][0]),
        "agents": [],
        "policy": saved,
    }
