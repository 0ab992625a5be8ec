"""Hydra overrides, or a dict of the same, to a checked Config."""

import copy
import dataclasses
import difflib
import itertools
import numbers
import os
import re
import shlex
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from foxrl.conf_folder import CONF
from foxrl.config.schema import FROM_FILE, Config
from foxrl.config.strategies import check_strategy
from foxrl.errors import FoxrlError
from foxrl.limits import keys_with

# As a caller gives them: a list of `key=value`, or a dict.
Given = Sequence[str] | Mapping[str, Any]

PATH_KEYS, TEXT_KEYS = keys_with(Config, "path"), keys_with(Config, "path", "text")
GROUPS = ("data", "portfolio", "reward", "experiment")
NAMING_BARS = ("data", "data.path")
_SET_BY_GROUP = ("data.name", "portfolio.name", "reward.name")
_IN_GRID = "study.grid."
# How Hydra's grammar escapes a character outside quotes.
_ESCAPED = re.compile(r"\\([ ()\[\]{}:=,])")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


class Overrides:
    """Composed once. `config` is the defaults with them applied."""

    def __init__(self, given: Given) -> None:
        overrides = as_list(given)
        for override in overrides:
            _check_key(override)
        self.keys = [key_of(override) for override in overrides]
        self.config = config = _compose([override for override in overrides if key_of(override) not in TEXT_KEYS])
        for key, override in zip(self.keys, overrides, strict=True):
            if key in TEXT_KEYS:
                config.set(key, _as_text(key, override.partition("=")[2]))
        if config.data.path is not None:
            if config.data.name != "synthetic":
                raise FoxrlError(f"data={config.data.name} and data.path name two different markets. Give one of them.")
            config.data.name = FROM_FILE
        config.check()
        check_strategy(config.strategy)

    def over(self, base: Config) -> Config:
        """`base` with them applied."""
        given, config, keys = self.config, copy.deepcopy(base), self.keys
        if "experiment" in keys:
            defaults = Config().flat()
            keys = [*keys, *(key for key, value in given.flat().items() if value != defaults[key])]
        for key in keys:
            if key in NAMING_BARS:
                config.data.name, config.data.path = given.data.name, given.data.path
            elif key.startswith(_IN_GRID):
                config.study.grid = given.study.grid
            elif key == "portfolio":
                config.portfolio.name = given.portfolio.name
            elif key != "experiment":
                config.set(key, given.get(key))
        config.check()
        return config


def configure(given: Given) -> Config:
    return Overrides(given).config


def as_list(given: Given) -> list[str]:
    """A dict's values are taken as they are. It may hold a dict for a group, as in {"env": {"fee": 0}}."""
    if not isinstance(given, Mapping):
        if isinstance(given, str) or not isinstance(given, Collection) or not all(isinstance(x, str) for x in given):
            raise FoxrlError(
                f'The overrides are {given!r}. Give a list of strings or a dict, as in ["train.epochs=5"] or '
                '{"train.epochs": 5}.'
            )
        return list(given)
    found = []
    for key, value in given.items():
        if isinstance(value, Mapping) and dataclasses.is_dataclass(getattr(Config(), str(key), None)):
            found += as_list({f"{key}.{name}": item for name, item in value.items()})
        elif key in TEXT_KEYS and value is not None:
            text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
            found.append(f"{key}='" + text.replace("'", "\\'") + "'")  # as `_as_text` undoes it
        else:
            found.append(f"{key}={_in_grammar(value)}")
    return found


def _in_grammar(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_in_grammar(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return f"[{','.join(map(_in_grammar, value))}]"
    if value is None or isinstance(value, numbers.Real):
        return "null" if value is None else str(value)
    return QuotedString(str(value).replace("${", "\\${"), Quote.single).with_quotes()


def sweep(overrides: Sequence[str]) -> list[list[str]]:
    """The jobs of `-m`: every combination of the values that the overrides list."""
    choices = []
    for override in overrides:
        _check_key(override)
        key, value = key_of(override), override.partition("=")[2]
        if key in TEXT_KEYS:
            several = key == "data.path" and all(os.path.exists(part) for part in value.split(","))
            choices.append([f"{key}={part}" for part in value.split(",")] if several else [override])
            continue
        try:
            parsed = OverridesParser.create().parse_override(override)
            values = list(parsed.sweep_string_iterator()) if parsed.is_sweep_override() else [value]
        except HydraException as error:
            raise _refusal(error) from None
        choices.append([f"{key}={one}" for one in values])
    return [list(job) for job in itertools.product(*choices)]


def _as_text(key: str, value: str) -> str | None:
    if value == "null":
        return None
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1].replace("\\" + value[0], value[0])
    elif key in PATH_KEYS and os.sep == "/" and not os.path.exists(value):
        value = _ESCAPED.sub(r"\1", value)
    if not value:
        raise FoxrlError(f"{key} is empty. Give it a value, or leave it out.")
    return os.path.abspath(os.path.expanduser(value)) if key in PATH_KEYS else value


def _check_key(override: str) -> None:
    key, value = key_of(override), override.partition("=")[2]
    if "=" not in override:
        hint = f"data.path={override}" if os.path.exists(override) else "train.epochs=5"
        raise FoxrlError(f"{override!r} is not an override. Write key=value, as in {hint}.")
    if key in GROUPS:
        names = sorted(file.stem for file in (CONF / key).glob("*.yaml"))
        if not {name.strip("'\"") for name in value.split(",")} <= set(names):
            path = " For a file, use data.path=FILE." * (key == "data")
            raise FoxrlError(f"{override} is not known. Use one of {', '.join(names)}.{path}")
        return
    if key.startswith(("hydra.", "hydra/")):
        raise FoxrlError(
            f"{key} is a setting of Hydra itself, and foxrl takes none. For the output folder, use run_dir=DIR."
        )
    defaults = Config().flat()
    if isinstance(defaults.get(key), list) and not value.lstrip().startswith(("[", "${", "choice(")):
        meant = f"{key}=[{'' if value == 'null' else value}]"
        raise FoxrlError(f"{key} takes a list, in brackets. Write {shlex.quote(meant)}.")
    keys = [name for name in defaults if name not in _SET_BY_GROUP]
    if key not in keys and not key.startswith(("data.columns.", _IN_GRID)):
        by_ending = [name for name in keys if name.endswith(f".{key.rpartition('.')[2]}")]
        close = by_ending or difflib.get_close_matches(key, [*keys, *GROUPS], 1)
        raise FoxrlError(f"{key} is not a config key. " + (f"Did you mean {close[0]}?" if close else "See --help."))


def _compose(overrides: list[str]) -> Config:
    ConfigStore.instance().store("foxrl_schema", Config)
    # The caller may be a Hydra application itself, and Hydra keeps its state in a global.
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with warnings.catch_warnings(action="ignore"), initialize_config_dir(str(CONF), version_base="1.3"):
            # `+key=` is a common habit, which Hydra refuses for a key that the schema has already.
            plain = [override.lstrip("+") for override in overrides]
            # The grid has no keys until the user adds them.
            plain = [f"++{one}" if key_of(one).startswith(_IN_GRID) else one for one in plain]
            config = OmegaConf.to_object(compose("config", plain))
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise _refusal(error) from None
    finally:
        GlobalHydra.instance().hydra = outer
    assert isinstance(config, Config)
    return config


def _refusal(error: Exception) -> FoxrlError:
    text = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        return FoxrlError(
            f"{error.override} cannot be parsed. Put quotes around a name with spaces, brackets, accents or =, inside "
            "the shell's own, as in \"data.features=['RSI (14)']\"."
        )
    if "Ambiguous value" in text:
        return FoxrlError(f"{text.rstrip('.')}. Write a list as [a,b], or add -m for a run with each value.")
    cause = f": {str(error.__cause__).strip().splitlines()[0]}" if error.__cause__ else ""
    key = getattr(error, "full_key", None)
    said = f"{f'{key}: ' if key else ''}{text}{cause}".rstrip(".")
    return FoxrlError(f"{said}. Give a value of the key's type (see --help).")
