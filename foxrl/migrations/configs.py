"""A run's config.yaml and run.json."""

from collections.abc import Callable

from foxrl.migrations.structs import Content

# Keys whose methods no longer exist, each with the value that asks for today's.
RETIRED = {"data.corrections": True, "study.statistic": "timing", "train.min_validation_t": None}
RETIRED_VALUES = RETIRED | {"study.null": "pinned"}
# The defaults before format 4.
TRADING_3 = {"lot": 0.0, "margin_rate": 0.0, "funding": 0.0}


def config(content: Content, warn: Callable[[str], None]) -> Content:
    """Upgrade a config.yaml, without its version. `warn` is told of each retired setting that it asked for."""
    upgraded: Content = {key: dict(value) if isinstance(value, dict) else value for key, value in content.items()}
    if (version := upgraded.pop("format_version", 2)) < 4:
        upgraded["data"] = upgraded.get("data", {}) | {"literal": True}
        upgraded["env"] = TRADING_3 | upgraded.get("env", {})
        upgraded["reward"], agent = upgraded.get("reward", {}) | {"risk": 0.0}, upgraded.get("agent", {})
        follows = agent.get("trust") is None and upgraded["reward"].get("custom")
        upgraded["agent"] = agent | {"trader": False} | ({"trust": 1.0} if follows else {})
    if version >= 3:
        return upgraded
    if "portfolio" not in content:  # format 1
        upgraded.setdefault("agent", {})["forecast"] = False
    for key, usual in RETIRED_VALUES.items():
        group, _, name = key.partition(".")
        if (value := upgraded.get(group, {}).pop(name, usual)) != usual:
            warn(f"{key}={str(value).lower()} no longer exists, so it is left out. See CHANGELOG.md.")
    return upgraded


def record(content: Content) -> Content:
    """Upgrade a run.json. Format 1 knew neither its symbols' last times nor a sample of its prices."""
    if content["format_version"] >= 2 or not isinstance(content.get("data"), dict):
        return content
    return content | {"data": {"ends": {}, "prices": "", **content["data"]}}
