"""A YAML file of settings: a built-in experiment, the user's own, or a run's config.yaml.

The file is read as data. Hydra is not handed it, since a `hydra.searchpath` in it would import modules.
"""

import dataclasses
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from foxrl.conf_folder import CONF
from foxrl.config.schema import FROM_FILE, Config, Warn
from foxrl.errors import FoxrlError
from foxrl.limits import keys_with
from foxrl.sim.rewards import REWARDS

GROUPS = ("data", "portfolio", "reward")
SUFFIXES = (".yaml", ".yml")
# Only a config that foxrl wrote has all of these. They were that command's, and are not the next one's.
_OF_ONE_COMMAND = {"run_dir", "resume", "run", "format"}
_AS_TYPED = keys_with(Config, "path", "text", "names")
_IMPLIED = ("_self_", "config", "foxrl_schema")


class Experiment(NamedTuple):
    path: Path
    settings: dict[str, Any]  # by the keys of overrides
    literal: bool  # whether `${...}` is plain text


def choices(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def read_experiments(name: str, warn: Warn) -> list[Experiment]:
    """Read the file that `experiment=` names, after those that its defaults list includes."""
    if name in choices("experiment"):
        return _read(CONF / "experiment" / f"{name}.yaml", (), warn)
    if not name.endswith(SUFFIXES):
        raise FoxrlError(
            f"experiment={name} is not known. Use one of {', '.join(choices('experiment'))}, or a file of your own, "
            "as in experiment=mine.yaml."
        )
    return _read(Path(name).expanduser().absolute(), (), warn)


def _read(path: Path, including: tuple[Path, ...], warn: Warn) -> list[Experiment]:
    if path.resolve() in including:
        raise FoxrlError(f"{path} includes itself. Take it out of the defaults list of {including[-1]}.")
    content = _load(path)
    if content.keys() >= _OF_ONE_COMMAND:
        return [_of_a_run(path, content, warn)]
    defaults, found = content.pop("defaults", []), []
    if not isinstance(defaults, list):
        raise FoxrlError(f"{path}: defaults is not a list. Write an entry a line, as in `- data: sp500`.")
    for entry in defaults:
        if entry not in _IMPLIED:
            found += _included(path, entry, including, warn)
    return [*found, Experiment(path, flat_settings(content), literal=False)]


def _included(path: Path, entry: Any, including: tuple[Path, ...], warn: Warn) -> list[Experiment]:
    def beside(name: str) -> list[Experiment]:
        file = name if name.endswith(SUFFIXES) else f"{name}.yaml"
        return _read(path.parent / file, (*including, path.resolve()), warn)

    if isinstance(entry, str):
        return beside(entry)
    if isinstance(entry, dict) and len(entry) == 1:
        ((group, name),) = entry.items()
        group = str(group).removeprefix("override ").lstrip("/")
        if group in GROUPS:
            return [Experiment(path, {group: name}, literal=True)]
        if group == "experiment" and name is None:
            return []
        if group == "experiment":
            return read_experiments(name, warn) if name in choices(group) else beside(f"experiment/{name}")
    raise FoxrlError(
        f"{path}: the defaults list has {entry}. An entry may choose one of {', '.join(GROUPS)} or experiment, or name "
        "a file beside this one."
    )


def _load(path: Path) -> dict[Any, Any]:
    if not path.is_file():
        raise FoxrlError(f"There is no file {path}. Name a YAML file of settings, such as a run's config.yaml.")
    try:
        content = OmegaConf.to_container(
            OmegaConf.load(io.StringIO(_with_text_quoted(path.read_text(encoding="utf-8")))), resolve=False
        )
    except (OSError, UnicodeError, RecursionError, AssertionError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise FoxrlError(f"{path} cannot be read as YAML ({' '.join(str(error).split())}). Mend it.") from None
    if not isinstance(content, dict):
        raise FoxrlError(f"{path} does not map keys to values. Write settings such as `train: {{epochs: 5}}`.")
    return content


def _with_text_quoted(text: str) -> str:
    """Quote every key, and the values that are text. YAML would read ON as true, 0700 as 448 and -5:00 as -300."""

    def quote(node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":merge"):
            node.tag, node.style = "tag:yaml.org,2002:str", '"'

    def visit(node: yaml.Node, key: str) -> None:
        if isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                quote(name)
                visit(value, key if name.value == "<<" else f"{key}.{name.value}".lstrip("."))
        elif key in _AS_TYPED and not node.tag.endswith(":null"):
            for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
                quote(item)

    if (document := yaml.compose(text, yaml.SafeLoader)) is None:
        return text
    visit(document, "")
    return str(yaml.serialize(document))


def flat_settings(content: Mapping[Any, Any]) -> dict[str, Any]:
    """Key the settings as overrides are, with a group's choice before the values that it would replace."""
    found = {}
    for key, value in content.items():
        if isinstance(value, Mapping) and dataclasses.is_dataclass(getattr(Config(), str(key), None)):
            inner = dict(value)
            if key in GROUPS and (choice := inner.pop("name", FROM_FILE)) != FROM_FILE:
                found[key] = choice
            found |= {f"{key}.{name}": item for name, item in inner.items()}
        else:
            found[str(key)] = value
    return found


def _of_a_run(path: Path, content: dict[Any, Any], warn: Warn) -> Experiment:
    """Take what differs from today's defaults, so that the keys which its command left alone raise no warning."""
    try:
        config = Config.from_dict(content, path, warn)
    except (TypeError, AttributeError, FoxrlError) as error:
        raise FoxrlError(f"{path} cannot be read as a foxrl config ({str(error).rstrip('.')}). Mend it.") from None
    defaults = Config()
    names = {group: config.get(group).name for group in GROUPS}
    found = {group: name for group, name in names.items() if name not in (defaults.get(group).name, FROM_FILE)}
    defaults.reward = REWARDS.get(config.reward.name, defaults.reward)
    usual, left_out = defaults.flat(), {*_OF_ONE_COMMAND, "unseal", *(f"{group}.name" for group in GROUPS)}
    found |= {key: value for key, value in config.flat().items() if value != usual[key] and key not in left_out}
    return Experiment(path, found, literal=True)
