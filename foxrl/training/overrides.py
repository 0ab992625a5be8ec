"""Hydra overrides to a checked Config."""

import copy
import difflib
import itertools
import os
import re
import shlex
import warnings
from collections.abc import Sequence
from typing import cast

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from foxrl.conf_folder import CONF
from foxrl.errors import FoxrlError
from foxrl.training.config import FROM_FILE, Config

PATH_KEYS = ("run_dir", "resume", "run", "data.path")
# Taken as typed. Hydra's grammar would refuse or reinterpret their brackets, commas, spaces, accents and `${`.
TEXT_KEYS = (*PATH_KEYS, "reward.custom", "data.time_format", "agent.network", "study.cluster")
GROUPS = ("data", "reward", "experiment")
_SET_BY_GROUP = ("data.name", "reward.name")
_IN_GRID = "study.grid."
# How Hydra's grammar escapes a character outside quotes.
_ESCAPED = re.compile(r"\\([ ()\[\]{}:=,])")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def refuse_keys(command: str, overrides: Sequence[str], unused: Sequence[str]) -> None:
    """An override of a key, or of a group of keys, that the command does not read would be ignored in silence."""
    if isinstance(overrides, str) or not all(isinstance(override, str) for override in overrides):
        raise FoxrlError(f'The overrides are {overrides!r}. Give a list of strings, as in ["train.epochs=5"].')
    for key in map(key_of, overrides):
        if key in unused or key.partition(".")[0] in unused:
            raise FoxrlError(f"`foxrl {command}` does not use {key}. Leave it out, or see `foxrl {command} --help`.")


def configure(overrides: Sequence[str], base: Config | None = None) -> Config:
    """The defaults, or `base`, with the overrides applied."""
    for override in overrides:
        _check_key(override)
    config = _compose([override for override in overrides if key_of(override) not in TEXT_KEYS])
    for override in overrides:
        if (key := key_of(override)) in TEXT_KEYS:
            config.set(key, _as_text(key, override.partition("=")[2]))
    keys = [key_of(override) for override in overrides]
    if config.data.path is not None:
        if config.data.name != "synthetic":
            raise FoxrlError(f"data={config.data.name} and data.path name two different markets. Give one of them.")
        config.data.name = FROM_FILE
    if base is not None:
        given, config = config, copy.deepcopy(base)
        for key in keys:
            if key in ("data", "data.path"):
                config.data.name, config.data.path = given.data.name, given.data.path
            elif key.startswith(_IN_GRID):
                config.study.grid = given.study.grid
            elif key != "experiment":
                config.set(key, given.get(key))
    config.check()
    return config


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
            return cast(Config, OmegaConf.to_object(compose("config", plain)))
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise _refusal(error) from None
    finally:
        GlobalHydra.instance().hydra = outer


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
