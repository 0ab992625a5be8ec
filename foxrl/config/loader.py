"""Hydra's config loader, which reads users' files as data and notes the keys that they set."""

import copy
import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import MissingConfigException, OverrideParseException
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from foxrl.conf_folder import CONF
from foxrl.config.bounds import check_interpolations, leaves
from foxrl.config.experiments import read_settings
from foxrl.config.grammar import DEFAULTS, FOLDER_KEYS, GROUPS, check_key, escaped, is_hydras, is_key, key_of
from foxrl.config.schema import FROM_PYTHON, Config
from foxrl.errors import FoxrlError
from foxrl.limits import is_among

PRIMARY = "config"
NAMING_BARS = ("data", "data.path")
_MOST_FILES = 50
# Hydra asks for a file's header, its defaults list and its content.
_LOADS_A_FILE = 3
# A file's keys that a typed key replaces, besides the same one.
_REPLACES = {"data": ["data.path"], **dict.fromkeys(FOLDER_KEYS, ("run_dir",))}
_EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm", "optuna": "optuna"}

ConfigStore.instance().store("foxrl_schema", Config)


class Loader(ConfigLoaderImpl):
    """Composes the schema, its groups, the file of `--config-name`, the experiments and then the overrides.

    `hydra.runtime.foxrl` gains the `files` by the keys that they set, and their `warnings`. The caller has values of
    its own for the `replaced` keys.
    """

    def __init__(self, folders: Sequence[str] = (), first: Path | None = None, replaced: Collection[str] = ()) -> None:
        path = create_config_search_path(str(CONF))
        for folder in folders:
            path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        super().__init__(path)
        self.first, self.replaced = first, replaced
        self.next: DictConfig | None = None  # a config that is composed already, for Hydra's next call

    def load_configuration(self, *arguments: Any, **options: Any) -> DictConfig:
        config, self.next = self.next, None
        if config is None:
            config = super().load_configuration(*arguments, **options)
            with open_dict(config.hydra.runtime):
                config.hydra.runtime.foxrl = escaped(self._origins)
        return config

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> tuple[list[Override], CachingConfigRepository]:
        parsed = OverridesParser.create(self).parse_overrides(overrides)
        repository = _Repository(self, parsed)
        self._process_config_searchpath(config_name, parsed, repository)
        for key in (override.key_or_group for override in parsed):
            if not is_hydras(key) and not repository.group_exists(key):
                check_key(key)
        self.parsed, self._origins = parsed, {"files": repository.files, "warnings": repository.warnings}
        return parsed, repository


class _Repository(CachingConfigRepository):
    """The configs of one composition."""

    def __init__(self, loader: Loader, overrides: list[Override]) -> None:
        # The base class makes a deep copy, of every schema in Hydra's store too.
        self.delegate, self.cache = copy.copy(loader.repository), {}
        self.files: dict[str, str] = {}
        self.warnings: list[str] = []
        self._first, self._loads = loader.first, 0
        self._typed = [*(override.key_or_group for override in overrides), *loader.replaced]
        self._leaves = [leaf for one in overrides for leaf in leaves(one.value(), one.key_or_group)]
        check_interpolations(self._leaves)

    def group_exists(self, config_path: str) -> bool:
        # A folder such as runs/ in the search path, or a group of the caller's own Hydra app, takes over no key.
        return config_path not in DEFAULTS and super().group_exists(config_path)

    def load_config(self, config_path: str) -> ConfigResult | None:
        name = config_path.removeprefix("experiment/")
        if config_path == "flag/config-name":
            file = self._first
        elif name != config_path and name.startswith(("/", "./")):
            file = Path(os.path.abspath(unquote(name, errors="surrogateescape")))
        elif re.search(r"^/|(^|/)\.\.(/|$)", config_path):  # Hydra's own sources would follow it to any file
            return None
        else:
            source = self.delegate._find_object_source(config_path, ObjectType.CONFIG)  # type: ignore[attr-defined]
            # The keys of a built-in experiment count as given, as those of the user's do.
            if source is None or source.scheme() != "file" or (source.provider == "main" and name == config_path):
                return super().load_config(config_path)
            file = Path(source.path, source._normalize_file_name(config_path))
        if file is None:
            return None
        self._loads += 1
        if self._loads > _LOADS_A_FILE * _MOST_FILES:
            raise FoxrlError(
                f"{file} includes itself, or the defaults lists include files over {_MOST_FILES} times. Shorten them."
            )
        if config_path not in self.cache:
            group = config_path.rpartition("/")[0] if name == config_path and file != self._first else ""
            self.cache[config_path] = self._read(file, config_path, group)
        return self.cache[config_path]

    def _read(self, file: Path, config_path: str, group: str) -> ConfigResult:
        if not file.is_file():
            raise FoxrlError(f"There is no file {file}. Name a YAML file of settings, such as a run's config.yaml.")
        with file.open(errors="replace") as text:
            header = re.search(r"^#\s*@package\s+(?:_global_\.?)?([\w.]*)", text.read(512), re.MULTILINE)
        package = header[1] if header else group.replace("/", ".")
        settings, defaults = read_settings(file, package, self.warnings.append)
        if (CONF / f"data/{settings.get('data')}.yaml").is_file():  # in place of an earlier file's bars
            settings.setdefault("data.path", None)
        content = OmegaConf.create()
        for key, value in settings.items():
            if not package and self._is_replaced(key):
                continue
            if key == "data" and value == FROM_PYTHON:
                raise FoxrlError(
                    f"The bars of {file} were handed over in Python, and are not stored. Add data.path=FILE."
                )
            if key in GROUPS:
                defaults.append({f"override /{key}": escaped(value)})
            else:
                OmegaConf.update(content, key.removeprefix(f"{package}."), value, force_add=True)
            self._leaves += (found := [*leaves(value, key)])
            for name in [key] if is_key(key) else dict(found):
                self.files.setdefault(name, str(file))  # Hydra loads the last file first
        check_interpolations(self._leaves)
        defaults.sort(key=lambda entry: "'override " in str(entry))  # which Hydra wants last
        entries = self.delegate._create_defaults_list(config_path, OmegaConf.create(defaults))  # type: ignore[attr-defined]
        return ConfigResult("file", str(file), content, {"package": package or "_global_"}, entries)

    def _is_replaced(self, key: str) -> bool:
        return any(
            key in (typed, *_REPLACES.get(typed, ()))
            or (typed == "reward" and is_among(key, [typed]))
            or (typed, key) == ("data.path", "data")
            for typed in self._typed
        )


def unresolved(node: Any) -> Any:
    """Give a part of a config as plain values, in which `${` is left as it stands, as a folder's name needs."""
    return OmegaConf.to_container(node)


def is_given(config: DictConfig, key: str) -> bool:
    """Say whether an override or a file has set one of Hydra's own keys."""
    typed = map(key_of, unresolved(config.hydra.overrides.hydra))
    return any(is_among(name, [key]) for name in (*typed, *config.hydra.runtime.foxrl.files))


@contextmanager
def in_one_line() -> Iterator[None]:
    """Turn the errors of composing a config into foxrl's."""
    try:
        yield
    except FoxrlError:
        raise
    except OverrideParseException as error:
        raise FoxrlError(
            f"{error.override:.200} cannot be parsed. Put quotes around a name with spaces, brackets, accents or =, "
            "inside the shell's own, as in \"data.features=['RSI (14)']\"."
        ) from None
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise FoxrlError(f"There is no file {unquote(name)}.yaml for a defaults list to include.") from None
        remedy = {"data": " For a file, use data.path=FILE.", "experiment": " Or name a file, as in mine.yaml."}
        extra = f" It needs: pip install {shlex.quote(f'foxrl[{_EXTRAS[name]}]')}" if name in _EXTRAS else ""
        known = f"Use one of {', '.join(error.options)}.{remedy.get(group, extra)}"
        raise FoxrlError(f"{group}={name} is not known. {known}") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # on bad input, Hydra and OmegaConf raise Python's own types too
        causes = error, error.__cause__, error.__context__
        named = next((one for one in causes if getattr(one, "full_key", None)), None)
        if not isinstance(named, OmegaConfBaseException):
            text = " ".join((str(error) or str(error.__cause__)).split()).rstrip(".")
            raise FoxrlError(f"{text:.500}.") from None
        key, text = str(named.full_key), str(named).splitlines()[0].rstrip(".")
        wanted = "a list, in brackets" if isinstance(DEFAULTS.get(key), list) else "a value of its type (see --help)"
        raise FoxrlError(f"{key}: {text:.200}. Give {wanted}.") from None
