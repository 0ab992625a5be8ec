"""The schema of every config key, and a config as a YAML file."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from foxrl import migrations
from foxrl.agents.dqn.options import AgentOptions, TrainOptions
from foxrl.agents.options import PortfolioOptions
from foxrl.config.yaml_file import Dumper, read_yaml
from foxrl.data.options import ReadOptions
from foxrl.data.splits import are_dates
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, check_version
from foxrl.gpu_kernels.devices import DEVICES
from foxrl.limits import ListOf, Number, OneOf, check_limits, check_types, setting, whole
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions

# `data.name` of bars that came from `data.path`, and of bars that were handed over in Python.
FROM_FILE, FROM_PYTHON = "file", "python"

# Is told of each retired setting in a stored config.
Warn = Callable[[str], None]


class _Split:
    _SHARES = ListOf(Number(above=0, below=1), 3, 3)

    def allows(self, value: Any) -> bool:
        return self._SHARES.allows(value) or (isinstance(value, list) and are_dates(value))

    def __str__(self) -> str:
        return (
            "three shares, as in [0.6,0.2,0.2], or the first dates of validation and of the test, as in "
            "[2018-01-01,2021-01-01]"
        )


@dataclass
class DataOptions(ReadOptions):
    name: str = "synthetic"
    path: str | None = setting(None, None, "path", "place")
    split: list[Any] = setting([0.6, 0.2, 0.2], _Split())
    holdout: Any = None
    bars: int = setting(100_000, whole(2, 5_000_000))
    seed: int = setting(0, whole(0, 2**63 - 1))
    allow_lookahead: bool = False
    finished: bool = False


@dataclass
class StudyOptions:
    """None means that the study chooses, by its device or its bars."""

    folds: int | None = setting(None, whole(1, 1000))
    seeds: int | None = setting(None, whole(1, 1000))
    nulls: int | None = setting(None, whole(0, 100_000))
    stop_early: bool | None = None
    null: str = "pinned"
    window: str = setting("expanding", OneOf("expanding", "rolling"))
    gap: int | None = setting(None, whole(0))
    grid: Any = None
    cluster: str | None = setting(None, None, "text", "place")


@dataclass
class PaperOptions:
    """What one call of `foxrl paper` is told of some symbols' new bars."""

    accept: list[str] = setting([], None, "names")
    split: Any = None
    missing: list[str] = setting([], None, "names")
    ended: list[str] = setting([], None, "names")


@dataclass
class Config:
    run_dir: str | None = setting(None, None, "path")
    resume: str | None = setting(None, None, "path")
    run: str | None = setting(None, None, "path")
    runs: str | None = setting(None, None, "text")
    unseal: bool = False
    format: str = setting("text", OneOf("text", "json"))
    seed: int = setting(0, whole(0, 2**63 - 1))
    device: str = setting("auto", OneOf(*DEVICES), "place")
    strategy: str = "dqn"
    features: str | None = setting(None, None, "place")
    tries: int = setting(0, whole(0), "place")
    data: DataOptions = field(default_factory=DataOptions)
    env: TradingOptions = field(default_factory=TradingOptions)
    portfolio: PortfolioOptions = field(default_factory=PortfolioOptions)
    reward: RewardOptions = field(default_factory=RewardOptions)
    agent: AgentOptions = field(default_factory=AgentOptions)
    train: TrainOptions = field(default_factory=TrainOptions)
    study: StudyOptions = field(default_factory=StudyOptions)
    paper: PaperOptions = field(default_factory=PaperOptions)

    def check(self) -> None:
        check_limits(self)
        for group in ("data", "portfolio", "agent", "train", "study"):
            check_limits(getattr(self, group), f"{group}.")
        self.env.check("env.")
        self.reward.check("reward.")
        if self.portfolio.shared and self.portfolio.neutral and not self.env.allow_short:
            raise FoxrlError("portfolio.neutral needs shorts, which env.allow_short=false forbids. Leave one out.")
        if self.portfolio.shared and not self.agent.forecast:
            raise FoxrlError("portfolio=shared sizes a forecast, and agent.forecast=false makes none. Leave one out.")
        if not are_dates(self.data.split) and abs(sum(self.data.split) - 1) > 1e-6:
            raise FoxrlError(f"data.split={self.data.split} does not add up to 1. Give shares such as [0.6,0.2,0.2].")

    @property
    def trains_policy(self) -> bool:
        """Say whether the DQN whose epochs are logged is the one that trades."""
        return not self.agent.forecast or (self.agent.trader and not self.portfolio.shared)

    def get(self, key: str) -> Any:
        value: Any = self
        for name in key.split("."):
            value = value[name] if isinstance(value, dict) else getattr(value, name)
        return value

    def set(self, key: str, value: Any) -> None:
        group, _, name = key.rpartition(".")
        owner = self.get(group) if group else self
        if isinstance(owner, dict):
            owner[name] = value
        else:
            setattr(owner, name, value)

    def flat(self) -> dict[str, Any]:
        """Give every key, spelled as an override."""
        found: dict[str, Any] = {}
        for key, value in dataclasses.asdict(self).items():
            is_group = isinstance(value, dict)
            found |= {f"{key}.{name}": item for name, item in value.items()} if is_group else {key: value}
        return found

    def to_yaml(self) -> str:
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        return yaml.dump(content, Dumper=Dumper, sort_keys=False, allow_unicode=True)

    @staticmethod
    def from_dict(content: dict[str, Any], path: Path, warn: Warn) -> "Config":
        """Build one from a config.yaml of any format."""
        config = Config()
        try:
            check_version(content.get("format_version", 0), path)
            for key, value in migrations.config(content, lambda text: warn(f"{path}: {text}")).items():
                if key not in vars(config):  # `get` and `set` would follow a dotted name into any object of the program
                    raise AttributeError(f"{key} is not a config key")
                is_group = isinstance(value, dict) and dataclasses.is_dataclass(config.get(key))
                config.set(key, dataclasses.replace(config.get(key), **value) if is_group else value)
            check_types(config, Config)
            config.check()
        except (TypeError, AttributeError) as error:
            raise FoxrlError(f"{path} cannot be read as a foxrl config ({error}). Restore it from a copy.") from None
        return config

    @staticmethod
    def read(path: Path, warn: Warn = lambda text: None) -> "Config":
        if not (content := read_yaml(path)):
            raise FoxrlError(f"{path} is empty. Restore it from a copy.")
        return Config.from_dict(content, path, warn)
