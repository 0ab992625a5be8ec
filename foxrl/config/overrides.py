"""Hydra overrides, or a dict of the same, to a checked Config."""

import copy
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from foxrl.config.bounds import Budget, plain
from foxrl.config.experiments import flat_settings
from foxrl.config.grammar import (
    BY_NAME,
    DEFAULTS,
    GROUPS,
    PATH_KEYS,
    check_key,
    escaped,
    in_grammar,
    is_hydras,
    is_key,
    key_of,
)
from foxrl.config.loader import NAMING_BARS, PRIMARY, Loader, in_one_line, unresolved
from foxrl.config.schema import FROM_FILE, Config, Warn
from foxrl.config.strategies import check_strategy
from foxrl.config.trust import IMPORTING, check_trusted
from foxrl.errors import FoxrlError
from foxrl.wording import by_name


@dataclass
class Composed:
    """What Hydra has composed: the values, the keys that the caller `typed`, and the `files` by the keys they set."""

    config: Config
    typed: list[str]
    files: dict[str, str]
    warnings: list[str]

    @staticmethod
    def of(job: DictConfig, hydra: Any) -> "Composed":
        config = Config()
        with in_one_line():
            for key in vars(config):
                config.set(key, OmegaConf.to_object(job[key]) if OmegaConf.is_config(job[key]) else job[key])
        cwd = unresolved(hydra.runtime)["cwd"]
        for key in PATH_KEYS:
            if (path := config.get(key)) == "":
                raise FoxrlError(f"{key} is empty. Give it a value, or leave it out.")
            if path:
                config.set(key, os.path.normpath(os.path.join(cwd, os.path.expanduser(path))))
        for key in BY_NAME:
            config.set(key, by_name(config.get(key)))
        config.env = replace(config.env)  # which makes numbers of the costs
        typed = [*map(key_of, unresolved(hydra.overrides.task))]
        files = {key: file for key, file in hydra.runtime.foxrl.files.items() if is_key(key)}
        typed = [key for key in typed if is_key(key) and key != "experiment"]
        return Composed(config, typed, files, [*hydra.runtime.foxrl.warnings])


# As a caller gives them: a list of `key=value`, a dict, or a job of the command line.
Given = Sequence[str] | Mapping[str, Any] | Composed


def compose(given: Given, arguments: Mapping[str, Any] | None = None, replaced: Sequence[str] = ()) -> Composed:
    """Compose the config of a call in Python. Hydra's global instance, which may be the caller's own, is left alone.

    The `arguments` are further values by key. The caller has objects for the `replaced` keys.
    """
    if isinstance(given, Composed):
        return given
    if not isinstance(given, Mapping) and (
        isinstance(given, str) or not isinstance(given, Collection) or not all(isinstance(x, str) for x in given)
    ):
        raise FoxrlError(
            f'The overrides are {given!r:.200}. Give a list of strings or a dict, as in ["train.epochs=5"] or '
            '{"train.epochs": 5}.'
        )
    budget, overrides = Budget("The dict of overrides"), [] if isinstance(given, Mapping) else [*given]
    values = flat_settings(plain(given, budget)) if isinstance(given, Mapping) else {}
    keys, arguments = [*map(key_of, overrides), *map(key_of, values)], plain(arguments or {}, budget)
    if {*arguments, *replaced} & {*NAMING_BARS} and {*keys} & {*NAMING_BARS}:
        raise FoxrlError("The bars are given twice, as data= and in the overrides. Give them once.")
    if twice := {*keys} & {*arguments, *replaced}:
        raise FoxrlError(f"{min(twice)} is given twice, as an argument and in the overrides. Give it once.")
    if of_hydra := [*filter(is_hydras, keys)]:
        raise FoxrlError(f"{of_hydra[0]} is a setting of the command line. For the output folder, use run_dir=DIR.")
    values = {key_of(key): value for key, value in (values | arguments).items()}
    overrides += [f"{key}={values.pop(key) or 'null'}" for key in (*GROUPS, "experiment") if key in values]
    setup_globals()
    with in_one_line():
        job = Loader(replaced=[*values, *replaced]).load_configuration(PRIMARY, in_grammar(overrides), RunMode.RUN)
        for key, value in values.items():
            check_key(key)
            OmegaConf.update(job, key, escaped(value), force_add=key.startswith("study.grid."))
    composed = Composed.of(job, job.hydra)
    composed.typed += values
    return composed


class Overrides:
    """Checks a composed `config`.

    `typed` are the keys that the caller gave, and `keys` those with the files'. A key that `uses` turns down keeps its
    default, and is listed in `unused`.
    """

    def __init__(
        self, given: Given, uses: Callable[[str], bool] = lambda key: True, warn: Warn = warnings.warn
    ) -> None:
        composed = compose(given)
        self.config = config = copy.deepcopy(composed.config)
        self.unused = [key for key in (*composed.typed, *composed.files) if not uses(key)]
        self.typed = [*filter(uses, composed.typed)]
        self.files = {key: file for key, file in composed.files.items() if uses(key) and key not in self.typed}
        self.keys = [*self.files, *self.typed]
        for warning in composed.warnings:
            warn(warning)
        for key, default in Config().flat().items():
            if not uses(key):
                config.set(key, default)
        if config.data.path is not None:
            if config.data.name != DEFAULTS["data.name"] and self.files.get("data") == self.files.get("data.path"):
                raise FoxrlError(f"data={config.data.name} and data.path name two different markets. Give one of them.")
            config.data.name = FROM_FILE
        plain(config.flat(), Budget("The config"))  # or a run's config.yaml could not be read again
        config.check()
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
            elif key.startswith("study.grid."):
                config.study.grid = given.study.grid
            elif key == "portfolio":
                config.portfolio.name = given.portfolio.name
            else:
                config.set(key, given.get(key))
        config.check()
        return config


def configure(given: Given) -> Config:
    return Overrides(given).config
