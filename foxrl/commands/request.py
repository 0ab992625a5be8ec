"""What a caller asks of a command, held against the keys that the command takes."""

import os
import re
import shlex
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from foxrl.agents.strategy import Strategy
from foxrl.agents.user.calling import callable_or_refuse, name_of
from foxrl.commands.usage import COMMANDS
from foxrl.config.bounds import leaves
from foxrl.config.grammar import CLUSTER, DEFAULTS
from foxrl.config.loader import NAMING_BARS
from foxrl.config.overrides import Composed, Given, Overrides, compose
from foxrl.config.resuming import PLACE_KEYS
from foxrl.config.schema import FROM_PYTHON, Config
from foxrl.config.strategies import STRATEGIES, ignores, own_features, own_strategy
from foxrl.config.trust import IMPORTING, check_trusted
from foxrl.data.synthetic import market_label
from foxrl.errors import FoxrlError
from foxrl.report.console import Console
from foxrl.sim.weights import SEPARATE_OPTIONS
from foxrl.store.folder import check_unused, stored_config
from foxrl.store.seal import openings
from foxrl.wording import as_lines

_OF_SYNTHETIC = ("data.bars", "data.seed")
_OWN_CLUSTER = "local"  # which starts a scheduler of our own


class Request(Overrides):
    """Takes the `data` and `arguments` of a call in Python too. An argument that is not None stands for its key.

    There is one rule for a key that has no effect: it is named in a warning.
    """

    # Once the config is settled, for a command that takes them.
    strategy: Strategy
    features: Any = None

    def __init__(self, command: str, overrides: Given, data: Any = None, quiet: bool = False, **arguments: Any) -> None:
        self.command, self.console, self._usage = command, Console(quiet), COMMANDS[command]
        if isinstance(data, str | os.PathLike):
            data, arguments = None, arguments | {"data.path": data}
        arguments = {key: value for key, value in arguments.items() if value is not None}
        self._objects = {key: arguments.pop(key) for key in IMPORTING if not isinstance(arguments.get(key, ""), str)}
        replaced = [*self._objects] if data is None else [*self._objects, "data"]
        super().__init__(compose(overrides, arguments, replaced), self._usage.uses, self.warn)
        self.data = data  # Bars or a DataFrame, in place of data.path
        self.typed += self._objects
        self.keys += self._objects
        if "strategy" in self._objects:
            self.config.strategy = repr(own_strategy(self._objects["strategy"]))
        if "features" in self._objects:
            callable_or_refuse(self._objects["features"], "features=")
            self.config.features = name_of(self._objects["features"])
        self._name_unused(f"`foxrl {command}`", self.unused)
        if CLUSTER in self.files:
            self._leave_cluster(self.config, self.files[CLUSTER])

    @property
    def names_bars(self) -> bool:
        return self.data is not None or bool(set(self.keys) & set(NAMING_BARS))

    def code(self, key: str) -> Any:
        """Give what the caller named for a key that stands for code: the object, its name, or None."""
        return self._objects.get(key, self.config.get(key) if key in self.typed else None)

    def leave_out(self, who: str, keys: Collection[str]) -> None:
        """Take these keys, which `who` has no use for, as not given."""
        self._name_unused(who, [key for key in self.keys if key in keys])
        self.typed, self.keys = ([key for key in given if key not in keys] for given in (self.typed, self.keys))
        self._objects = {key: code for key, code in self._objects.items() if key not in keys}

    def over(self, base: Config) -> Config:
        """Apply the overrides to the config of `resume` or `run`, whose folder may be somebody else's."""
        folder = str(self.config.resume or self.config.run)
        for key in filter(self._usage.uses, IMPORTING):
            check_trusted(key, base.get(key), self.code(key), folder)
        config = super().over(base)
        config.unseal = self.config.unseal  # a folder cannot ask for it
        if CLUSTER not in self.typed:
            self._leave_cluster(config, folder)
        if base.data.holdout is not None and self.config.run:
            self._keep_seal(config, base.data.holdout, folder)
        elif config.unseal:
            raise FoxrlError(f"{folder} was made without data.holdout, so it has no sealed bars. Leave unseal out.")
        return config

    def _leave_cluster(self, config: Config, source: str | Path) -> None:
        if (address := config.get(CLUSTER)) in (None, _OWN_CLUSTER):
            return
        config.set(CLUSTER, None)
        if self._usage.uses(CLUSTER):
            self.console.warn(
                f"{source} names a cluster, and foxrl connects to one only when asked, so the study goes on on "
                f"this machine. If you trust that cluster, add {shlex.quote(f'{CLUSTER}={address}')}."
            )

    def _keep_seal(self, config: Config, holdout: Any, folder: str) -> None:
        """Refuse to move the seal. Once opened, it binds only the command that records each look at those bars."""
        how = f"foxrl evaluate {shlex.quote(f'run={folder}')} unseal=true"
        if not self._usage.uses("unseal"):
            if openings(Path(folder)):
                config.data.holdout = config.data.holdout if "data.holdout" in self.keys else None
                return
            if self.names_bars and config.data.holdout == holdout:
                self.console.warn(f"Any bars from {holdout} on are sealed, and are left out until `{how}`.", sys.stderr)
        if config.data.holdout != holdout:
            raise FoxrlError(
                f"{folder} has sealed the bars from {holdout} on, so data.holdout cannot be changed. To open them, "
                f"which is recorded, run: {how}"
            )

    def settle(self, config: Config) -> Config:
        """Import the code that the final config names, and warn of the keys that it leaves unused."""
        if market_label(config.data.name) is None:
            self.leave_out("A market that foxrl does not generate", _OF_SYNTHETIC)
        if not self._usage.uses("strategy"):
            return config
        self.features = config.features and own_features(self._objects.get("features", config.features))
        if config.strategy in STRATEGIES:
            self.strategy = STRATEGIES[config.strategy](config)
        else:
            own = own_strategy(self._objects.get("strategy", config.strategy))
            if own.always_shared and not config.portfolio.shared and "portfolio" in self.keys:
                self.warn(f"strategy={config.strategy} always trades one account, so portfolio=none has no effect.")
            config.portfolio.name = "shared" if own.always_shared else config.portfolio.name
            self.strategy = own.under(config.env, config.portfolio, config.reward)
        self._name_unused(f"strategy={config.strategy}", [key for key in self.keys if ignores(self.strategy, key)])
        self._warn_of_account(config)
        return config

    def _warn_of_account(self, config: Config) -> None:
        """Name the keys that this kind of account ignores. Somebody who sets a limit takes it to bound the risk."""
        limits = [key for key in self.keys if key.startswith("portfolio.")]
        if not config.portfolio.shared:
            self._name_unused("portfolio=none", limits)
            return
        if "agent" not in self.strategy.keys:  # the DQN trains on separate accounts
            self.leave_out("A shared account", [f"env.{name}" for name in SEPARATE_OPTIONS])
        if limits and "portfolio" not in self.strategy.keys:
            self.warn(
                f"The weights of strategy={config.strategy} are traded as they are. Only the linear strategy beside "
                f"it follows {', '.join(limits)}."
            )

    def new_or_resumed(self, *may_change: str) -> Config:
        """Give a new run's config, or that of `resume=DIR`, of which overrides may change only some keys."""
        given = self.config
        if given.resume is None:
            check_unused(given.run_dir)
            if self.data is not None:
                given.data.name = FROM_PYTHON
            return self.settle(given)
        stored = stored_config(given.resume, "resume", self.warn)
        stored.run_dir = stored.resume = given.resume
        config, free = self.over(stored), [*filter(self._usage.uses, PLACE_KEYS), *may_change]
        before, after = stored.flat(), config.flat()
        for key in before:
            may_differ = key in (*free, CLUSTER) or (key == "data.name" and given.data.path)
            if before[key] != after[key] and not may_differ:
                raise FoxrlError(
                    f"A resumed run cannot change {key} (from {before[key]} to {after[key]}). It may change "
                    f"{', '.join(free)}. For other settings, start a new run."
                )
        return self.settle(config)

    def _name_unused(self, who: str, unused: list[str]) -> None:
        if unused:
            self.warn(f"{who} does not use {', '.join(dict.fromkeys(unused))}.")

    def warn(self, warning: str) -> None:
        # A run's output is its log. Any other command's is an answer, which a program may read.
        self.console.warn(warning, sys.stdout if self._usage.uses("run_dir") else sys.stderr)


def show_config(command: str, job: DictConfig, resolve: bool) -> None:
    """Print the YAML of `--cfg job`, alone on standard output. It reads no bars, and imports no user's code."""
    with redirect_stdout(sys.stderr):
        request = Request(command, Composed.of(job, job.hydra))
        config = request.config
        if config.resume:
            config = request.over(stored_config(config.resume, "resume"))
        elif config.run:
            config = request.over(replace(stored_config(config.run, "run"), run_dir=None, device=config.device))
    for key, value in () if resolve else leaves(OmegaConf.to_container(job)):
        if key in DEFAULTS and re.search(r"(?<!\\)\$\{", str(value)):
            config.set(key, value)
    request.console.say(as_lines(config.to_yaml().splitlines()))
