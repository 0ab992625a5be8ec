"""What users type, in Hydra's override grammar, which takes no path, formula or odd symbol without quotes."""

import difflib
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from hydra.core.override_parser.types import Quote, QuotedString

from foxrl.config.bounds import check_overrides
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.limits import is_among, keys_with
from foxrl.migrations import RETIRED

DEFAULTS = Config().flat()
GROUPS = ("data", "portfolio", "reward")
PATH_KEYS, TEXT_KEYS = keys_with(Config, "path"), keys_with(Config, "path", "text")
NAME_KEYS = keys_with(Config, "names")
FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
BY_NAME = (*(f"env.{name}" for name in Config().env.terms), "env.kind", "data.lag", "paper.split")
SUFFIXES = (".yaml", ".yml")
# Dask's client and scheduler unpickle what the other sends.
CLUSTER = "study.cluster"
# Patterns for what follows the `${` of an interpolation.
A_KEY = f"(?:{'|'.join(map(re.escape, DEFAULTS))})}}"
_IN_TEXT = f"{A_KEY}|now:|hydra:"

_KEYS = [*(key for key in DEFAULTS if key.removesuffix(".name") not in GROUPS), *GROUPS, "experiment"]
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_PLAIN = re.compile(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_/][\w/.-]*", re.ASCII)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def is_hydras(key: str) -> bool:
    return re.match(r"~?hydra($|[./])", key) is not None


def is_key(key: str) -> bool:
    return key in _KEYS or is_among(key, ["data.columns", "study.grid"])


def check_key(key: str) -> None:
    if key in RETIRED:
        raise FoxrlError(f"{key} no longer exists. Leave it out; CHANGELOG.md says what has taken its place.")
    if not is_key(key):
        close = [name for name in _KEYS if name.endswith(f".{key.rpartition('.')[2]}")]
        close = close or difflib.get_close_matches(key, _KEYS, 1)
        raise FoxrlError(f"{key} is not a config key. " + (f"Did you mean {close[0]}?" if close else "See --help."))


def escaped(value: Any, but: str = "(?!)") -> Any:
    """Make every `${` in a value plain text to OmegaConf, unless the pattern `but` follows it."""
    if isinstance(value, dict):
        return {key: escaped(item, but) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item, but) for item in value]
    return re.sub(rf"(?<!\\)(\\*)\$\{{(?!{but})", r"\1\1\\${", value) if isinstance(value, str) else value


def quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else QuotedString(text, Quote.single).with_quotes()


def by_path(file: object) -> str:
    """Name a file as a choice of the group `experiment`. Hydra gives @ and $ a meaning there."""
    return quote(os.path.join(".", os.path.expanduser(str(file))), errors="surrogateescape")


def in_grammar(overrides: Sequence[str], sweeps: bool = False) -> list[str]:
    """Quote the values that foxrl takes as typed. With `sweeps`, commas may separate several of them."""
    check_overrides(overrides)
    found, experiments = [], []
    for override in overrides:
        key, (written, is_set, value) = key_of(override), override.partition("=")
        if not is_set and not is_hydras(key):
            hint = f"data.path={override}" if os.path.exists(override) else "train.epochs=5"
            raise FoxrlError(f"{override!r} is not an override. Write key=value, as in {hint}.")
        if key == "experiment":
            experiments += [] if value == "null" else [_experiments(value, sweeps)]
        elif key in FOLDER_KEYS:
            found.append(f"{key}={quoted(_texts(key, value, False)[0])}")
        elif is_key(key):
            # Hydra refuses the common `+key=` where the schema has the key. The grid has none until some are added.
            found.append(f"{'++' if key.startswith('study.grid.') else ''}{key}={_value(key, value, sweeps)}")
        else:
            found.append(override if is_set else written)
    if experiments:
        found.append(f"experiment={experiments[0] if len(experiments) == 1 else '[' + ','.join(experiments) + ']'}")
    return found


def _experiments(value: str, sweeps: bool) -> str:
    if not any(suffix in value for suffix in SUFFIXES):
        return value
    names = value.split(",") if sweeps and not os.path.exists(value) else _texts("experiment", value, False)
    return ",".join(by_path(name) if name.endswith(SUFFIXES) else name for name in names)


def _value(key: str, value: str, sweeps: bool) -> str:
    if key in TEXT_KEYS and value != "null":
        texts = _texts(key, value, sweeps and key != "run_dir")
        return ",".join(quoted(escaped(text) if os.path.exists(text) else escaped(text, _IN_TEXT)) for text in texts)
    if isinstance(DEFAULTS.get(key), list) and not re.match(r"\s*(\[|\$\{|\w+\()", value):
        meant = f"{key}=[{'' if value == 'null' else value}]"
        raise FoxrlError(f"{key} takes a list, in brackets. Write {shlex.quote(meant)}.")
    if key in NAME_KEYS and not re.search(r"""['"\\]|\$\{""", value):  # to Hydra, NAN is a number and ^ an error
        return re.sub(r"\[([^][]+)]", lambda names: f"[{','.join(map(quoted, _split(names[1])))}]", value)
    if key in BY_NAME and re.fullmatch(r"\{[^{'\\]*}", value) and re.search(r'["^=]|:[^,]*:|[^ -~]', value):
        return quoted(value)  # a dict's keys cannot be quoted, so `by_name` reads the whole
    return value


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _texts(key: str, value: str, sweeps: bool) -> list[str]:
    """Give the text that a value stands for, whether it is plain or has Hydra's quotes or escapes; or its choices."""
    if not value.strip("'\""):
        raise FoxrlError(f"{key} is empty. Give it a value, or leave it out.")
    if os.path.exists(value):
        return [value]
    choices = re.sub(r"^choice\((.*)\)$", r"\1", value) if sweeps else value
    if (parts := _QUOTED.findall(choices)) and ",".join(parts) == choices:
        return [part[1:-1].replace("\\" + part[0], part[0]) for part in parts]
    is_path, parts = key in (*PATH_KEYS, *FOLDER_KEYS), choices.split(",")
    if sweeps and (all(map(os.path.exists, parts)) if is_path else not re.search(r"[ ([%]", choices)):
        return parts
    return [re.sub(r"\\([ ()\[\]{}:=,])", r"\1", value) if is_path and os.sep == "/" else value]
