"""Hydra overrides, or a dict of the same, to a checked Config."""

import copy
import difflib
import itertools
import json
import numbers
import os
import re
import shlex
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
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
from foxrl.config.experiments import GROUPS, Experiment, choices, flat_settings, read_experiments
from foxrl.config.schema import FROM_FILE, FROM_PYTHON, Config, Warn
from foxrl.config.strategies import check_strategy
from foxrl.config.trust import IMPORTING, check_trusted
from foxrl.errors import FoxrlError
from foxrl.files import strict
from foxrl.limits import keys_with
from foxrl.migrations import RETIRED

# As a caller gives them: a list of `key=value`, or a dict.
Given = Sequence[str] | Mapping[str, Any]
Uses = Callable[[str], bool]

PATH_KEYS, TEXT_KEYS = keys_with(Config, "path"), [*keys_with(Config, "path", "text"), "experiment"]
# Hydra's grammar has no way to write every symbol as a dict's key, so these may also be JSON in quotes.
_COSTS = [f"env.{name}" for name in Config().env.terms]
_NAME_LISTS = keys_with(Config, "names")
NAMING_BARS = ("data", "data.path")
_SET_BY_GROUP = ("data.name", "portfolio.name", "reward.name")
_IN_GRID = "study.grid."
# How Hydra's grammar escapes a character outside quotes.
_ESCAPED = re.compile(r"\\([ ()\[\]{}:=,])")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


class Overrides:
    """Composes `config` once: the defaults, then each `experiment=` file, then the other overrides.

    `typed` are the keys that the caller gave, and `keys` those with the files'. A key that `uses` turns down is left
    out, and listed in `unused`. The caller has objects for the `replaced` keys, in place of what a file names.
    """

    def __init__(
        self, given: Given, uses: Uses = lambda key: True, replaced: Sequence[str] = (), warn: Warn = warnings.warn
    ) -> None:
        typed = as_list(given)
        for override in typed:
            _check_key(override)
        names = [_as_text(override) for override in typed if key_of(override) == "experiment"]
        files = [file for name in filter(None, names) for file in read_experiments(name, warn)]
        typed = [override for override in typed if key_of(override) != "experiment"]
        self.unused = [key for key in map(key_of, typed) if not uses(key)]
        typed = [override for override in typed if uses(key_of(override))]
        self.typed = [*map(key_of, typed)]
        inherited = _inherited(files, [*self.typed, *replaced])
        for override, path in inherited.values():
            _check_in_file(override, path)
        self.unused += [key for key in inherited if not uses(key)]
        self.files = {key: path for key, (_, path) in inherited.items() if uses(key)}
        overrides = [*(inherited[key][0] for key in self.files), *typed]
        self.keys = [*map(key_of, overrides)]
        self.config = config = _config_of(overrides)
        for key in IMPORTING:  # by its final value, which an interpolation may have given
            if key in self.files:
                check_trusted(key, config.get(key), None, self.files[key])
        check_strategy(config.strategy)

    def over(self, base: Config) -> Config:
        """Give a copy of `base` with the overrides applied."""
        given, config = self.config, copy.deepcopy(base)
        for key in self.keys:
            if key in NAMING_BARS:
                config.data.name, config.data.path = given.data.name, given.data.path
            elif key.startswith(_IN_GRID):
                config.study.grid = given.study.grid
            elif key == "portfolio":
                config.portfolio.name = given.portfolio.name
            else:
                config.set(key, given.get(key))
        config.check()
        return config


def _inherited(files: Sequence[Experiment], typed: Sequence[str]) -> dict[str, tuple[str, Path]]:
    """Give, by key, the override and the file of each setting that no later file and no typed key replaces."""
    found: dict[str, tuple[str, Path]] = {}

    def forget(key: str) -> None:
        replaced = [name for name in found if name.startswith("reward.")] if key == "reward" else []
        for name in (key, *replaced, *(NAMING_BARS if key in NAMING_BARS else ())):
            found.pop(name, None)

    for path, settings, literal in files:
        own: dict[str, tuple[str, Path]] = {}
        for key, value in settings.items():
            refers = not literal and key not in TEXT_KEYS and isinstance(value, str) and "${" in value
            own |= {key_of(one): (one, path) for one in ([f"{key}={value}"] if refers else as_list({key: value}))}
        for key in own:
            forget(key)
        found |= own
    for key in typed:
        forget(key)
    return found


def _check_in_file(override: str, path: Path) -> None:
    if override == f"data='{FROM_PYTHON}'":
        raise FoxrlError(f"The bars of {path} were handed over in Python, and are not stored. Add data.path=FILE.")
    if key_of(override) == "experiment":
        raise FoxrlError(f"{path} sets experiment. To include one, put it in the file's defaults list.")
    try:
        _check_key(override)
    except FoxrlError as error:
        raise FoxrlError(f"{path}: {error}") from None


def _config_of(overrides: Sequence[str]) -> Config:
    config = _compose([_with_names_quoted(override) for override in overrides if key_of(override) not in TEXT_KEYS])
    for override in overrides:
        if (key := key_of(override)) in TEXT_KEYS:
            config.set(key, _as_text(override))
    for key in _COSTS:
        if isinstance(cost := config.get(key), str) and cost.startswith("{"):
            config.set(key, _by_symbol(key, cost))
    if config.data.path is not None:
        if config.data.name != "synthetic":
            raise FoxrlError(f"data={config.data.name} and data.path name two different markets. Give one of them.")
        config.data.name = FROM_FILE
    config.check()
    return config


def _with_names_quoted(override: str) -> str:
    """Quote the words of a list of names, of which Hydra would read TRUE, NAN or 1E3 as other than text."""
    key, _, value = override.partition("=")
    if key_of(override) not in _NAME_LISTS or re.search(r"['\"$]", value):
        return override
    return f"{key}=" + re.sub(r"(?<=[\[,])\s*([\w.+-]+)\s*(?=[\],])", r"'\1'", value, flags=re.ASCII)


def _by_symbol(key: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise FoxrlError(f'{key}={text} is in quotes, and is not JSON. Write it as {{"^GSPC":0.001}}.') from None


def configure(given: Given) -> Config:
    return Overrides(given).config


def as_list(given: Given) -> list[str]:
    """Write a dict as overrides that keep its values. It may hold a dict for a group, as in {"env": {"fee": 0}}."""
    if not isinstance(given, Mapping):
        if isinstance(given, str) or not isinstance(given, Collection) or not all(isinstance(x, str) for x in given):
            raise FoxrlError(
                f'The overrides are {given!r}. Give a list of strings or a dict, as in ["train.epochs=5"] or '
                '{"train.epochs": 5}.'
            )
        return list(given)
    found = []
    for key, value in flat_settings(given).items():
        if key in TEXT_KEYS and value is not None:
            text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
            found.append(f"{key}='" + text.replace("'", "\\'") + "'")  # as `_as_text` undoes it
        elif key in _COSTS and isinstance(value, Mapping):
            by_symbol = {str(symbol): strict(cost) for symbol, cost in value.items()}
            found.append(f"{key}={_in_grammar(json.dumps(by_symbol, default=str))}")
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
    """List the jobs of `-m`: every combination of the values that the overrides list."""
    axes = []
    for override in overrides:
        _check_key(override)
        key, value = key_of(override), override.partition("=")[2]
        if key in TEXT_KEYS:
            parts, names = value.split(","), choices(key) if key == "experiment" else ()
            several = key in ("data.path", "experiment") and all(one in names or os.path.exists(one) for one in parts)
            axes.append([f"{key}={part}" for part in parts] if several else [override])
            continue
        try:
            parsed = OverridesParser.create().parse_override(override)
            values = list(parsed.sweep_string_iterator()) if parsed.is_sweep_override() else [value]
        except HydraException as error:
            raise _refusal(error) from None
        axes.append([f"{key}={one}" for one in values])
    return [list(job) for job in itertools.product(*axes)]


def _as_text(override: str) -> str | None:
    key, value = key_of(override), override.partition("=")[2]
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
        names = choices(key)
        if not {name.strip("'\"") for name in value.split(",")} <= set(names):
            path = " For a file, use data.path=FILE." * (key == "data")
            raise FoxrlError(f"{override} is not known. Use one of {', '.join(names)}.{path}")
        return
    if key == "hydra" or key.startswith(("hydra.", "hydra/")):
        raise FoxrlError(
            f"{key} is a setting of Hydra itself, and foxrl takes none. For the output folder, use run_dir=DIR."
        )
    if key in RETIRED:
        raise FoxrlError(f"{key} no longer exists. Leave it out; CHANGELOG.md says what has taken its place.")
    defaults = Config().flat()
    if isinstance(defaults.get(key), list) and not value.lstrip().startswith(("[", "${", "choice(")):
        meant = f"{key}=[{'' if value == 'null' else value}]"
        raise FoxrlError(f"{key} takes a list, in brackets. Write {shlex.quote(meant)}.")
    keys = ["experiment", *(name for name in defaults if name not in _SET_BY_GROUP)]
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
            _check_no_sweep(plain)
            config = OmegaConf.to_object(compose("config", plain))
    except FoxrlError:
        raise
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise _refusal(error) from None
    finally:
        GlobalHydra.instance().hydra = outer
    assert isinstance(config, Config)
    return config


def _check_no_sweep(overrides: list[str]) -> None:
    for parsed in OverridesParser.create().parse_overrides(overrides):
        if parsed.is_sweep_override():
            raise FoxrlError(
                f"{parsed.input_line} gives several values. Write a list as [a,b], or add -m for a run with each value."
            )


def _refusal(error: Exception) -> FoxrlError:
    text = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        return FoxrlError(
            f"{error.override} cannot be parsed. Put quotes around a name with spaces, brackets, accents or =, inside "
            "the shell's own, as in \"data.features=['RSI (14)']\"."
        )
    cause = f": {str(error.__cause__).strip().splitlines()[0]}" if error.__cause__ else ""
    key = getattr(error, "full_key", None)
    said = f"{f'{key}: ' if key else ''}{text}{cause}".rstrip(".")
    return FoxrlError(f"{said}. Give a value of the key's type (see --help).")
