"""A YAML file of settings as Hydra is handed it: the user's own, or a run's config.yaml.

The file may be somebody else's. So it is read as data, and whatever would make Hydra run code is refused.
"""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foxrl.config.bounds import leaves
from foxrl.config.grammar import (
    A_KEY,
    CLUSTER,
    GROUPS,
    NAME_KEYS,
    SUFFIXES,
    TEXT_KEYS,
    by_path,
    check_key,
    escaped,
    key_of,
)
from foxrl.config.schema import FROM_FILE, Config, Warn
from foxrl.config.trust import IMPORTING, check_trusted
from foxrl.config.yaml_file import read_yaml
from foxrl.errors import FoxrlError
from foxrl.sim.rewards import REWARDS

# Only a config that foxrl wrote has all of these. They were that command's, and are not the next one's.
_OF_ONE_COMMAND = {"run_dir", "resume", "run", "format"}
# Hydra's other settings import, run shell commands, set the environment or connect.
_HARMLESS = re.compile(
    r"hydra(?!.*\._)\.(mode|run\.dir|sweep\.(sub)?dir|job\.(name|chdir|config\..*)"
    r"|launcher\.(?!setup|additional_parameters).*"
    r"|sweeper\.(n_trials|n_jobs|direction|study_name|max_failure_rate|max_batch_size|(sampler|params)\..*))"
)
_PARAMS = "hydra.sweeper.params."


def read_settings(path: Path, package: str, warn: Warn) -> tuple[dict[str, Any], list[Any]]:
    """Give the settings of a file that stands at `package`, by the keys of overrides, and its defaults list."""
    content = read_yaml(path, [*TEXT_KEYS, *NAME_KEYS], package)
    # Hydra's own copy of a config has no version either, but it has keys that the formats without one lack.
    if content.keys() >= _OF_ONE_COMMAND and ("format_version" in content or "'literal'" not in str(content)):
        return escaped(_of_a_run(path, content, warn)), []
    defaults = content.pop("defaults", [])
    if not isinstance(defaults, list) or re.search(r"[@$]", str(defaults)):
        raise FoxrlError(f"{path}: defaults is not a plain list. Write an entry a line, as in `- data: sp500`.")
    settings = {f"{package}.{key}": value for key, value in content.items()} if package else flat_settings(content)
    settings = {key: escaped(value, A_KEY) if key in TEXT_KEYS else value for key, value in settings.items()}
    try:
        for key, value in (settings or ({package: None} if package.startswith("hydra") else {})).items():
            _check(key, value)
    except FoxrlError as error:
        raise FoxrlError(f"{path}: {error}") from None
    if package:
        return settings, defaults
    for entry in [*defaults]:
        if isinstance(entry, dict) and len(entry) == 1 and (group := _group(*entry)) in GROUPS:
            settings = {group: entry[next(iter(entry))]} | settings
            defaults.remove(entry)
    return settings, [found for entry in defaults if (found := _from_the_top(entry, path))]


def flat_settings(content: Mapping[str, Any]) -> dict[str, Any]:
    """Key the settings as overrides are. A group's `name` is its choice."""
    found = {}
    for key, value in content.items():
        if isinstance(value, Mapping) and dataclasses.is_dataclass(getattr(Config(), key, None)):
            inner = dict(value)
            if key in GROUPS and (choice := inner.pop("name", FROM_FILE)) != FROM_FILE:
                found[key] = choice
            found |= {f"{key}.{name}": item for name, item in inner.items()}
        else:
            found[key] = value
    return found


def _check(key: str, value: Any) -> None:
    if key == "experiment":
        raise FoxrlError("it sets experiment. To include one, put it in the file's defaults list.")
    if key.partition(".")[0] != "hydra":
        check_key(key)
    for name, item in leaves(value, key):
        if name.startswith("hydra") and not _HARMLESS.fullmatch(name):
            raise FoxrlError(f"{name} is a setting of Hydra that no file may make. Give it on the command line.")
        # Hydra's folders are named by the time anyway.
        text = re.sub(r"\$\{now:[\w%.:/ -]*}", "", str(item)) if name.startswith("hydra.") else str(item)
        if key not in TEXT_KEYS and re.search(r"\$\{(?![\w.\[\]-]+})", text):
            raise FoxrlError(
                f"{name} calls a resolver, and a file may only refer to keys. Give it on the command line."
            )
        if name.startswith(_PARAMS):  # which become overrides, as if they were typed
            check_key(swept := key_of(name.removeprefix(_PARAMS)))
            if "$" in text or not text.isprintable() or swept in ("experiment", CLUSTER):
                raise FoxrlError(f"{name} cannot be swept from a file. Give it on the command line.")
            if swept in IMPORTING:
                check_trusted(swept, text, None, "it", "sweep it on the command line")


def _group(name: str) -> str:
    return name.rpartition(" ")[2].lstrip("/")


def _from_the_top(entry: Any, path: Path) -> Any:
    """Rewrite an entry of a defaults list, which Hydra would take as relative to the group `experiment`."""

    def beside(name: str) -> str | None:
        file = path.parent / (name if name.endswith(SUFFIXES) else f"{name}.yaml")
        return f"/experiment/{by_path(file)}" if file.is_file() else None

    if isinstance(entry, str):
        return None if entry in ("config", "foxrl_schema") else beside(entry) or entry
    if not isinstance(entry, dict) or len(entry) != 1:
        return entry  # which Hydra refuses
    ((written, name),) = entry.items()
    if (group := _group(written)) == "experiment":
        return name and (beside(f"experiment/{name}") or f"/experiment/{name}")
    keywords = "override" if group.startswith("hydra/") else written.rpartition(" ")[0]
    return {f"{keywords} /{group}".strip(): name}


def _of_a_run(path: Path, content: dict[Any, Any], warn: Warn) -> dict[str, Any]:
    """Take what differs from today's defaults, so that the keys which its command left alone raise no warning."""
    config, defaults = Config.from_dict(content, path, warn), Config()
    names = {group: config.get(group).name for group in GROUPS}
    found = {group: name for group, name in names.items() if name not in (defaults.get(group).name, FROM_FILE)}
    defaults.reward = REWARDS.get(config.reward.name, defaults.reward)
    usual, left_out = defaults.flat(), {*_OF_ONE_COMMAND, "unseal", *(f"{group}.name" for group in GROUPS)}
    return found | {key: value for key, value in config.flat().items() if value != usual[key] and key not in left_out}
