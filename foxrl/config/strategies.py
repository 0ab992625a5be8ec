"""What `strategy=` may name."""

from collections.abc import Callable
from pathlib import Path

from foxrl.agents.dqn.strategy import DQN
from foxrl.agents.linear import Linear
from foxrl.agents.strategy import Strategy
from foxrl.agents.user.own import OwnStrategy, users_code
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.importing import imported_for_workers
from foxrl.limits import is_among

# The keys that only some strategies read. The exceptions are read by the study itself.
_OF_STRATEGIES, _OF_THE_STUDY = DQN.keys, ("portfolio", "train.min_validation_t", "train.memory_gb")
_KINDS = "a foxrl.Rule, Model, EnvAgent or Weights"


def make_dqn(config: Config) -> DQN:
    return DQN(config.env, config.reward, config.agent, config.train, config.portfolio)


STRATEGIES: dict[str, Callable[[Config], Strategy]] = {
    "dqn": make_dqn,
    "linear": lambda config: Linear(config.env, config.portfolio),
}


def check_strategy(name: str) -> None:
    """Of one that is given as an override."""
    if name not in STRATEGIES and ":" not in name:
        raise FoxrlError(
            f"strategy={name} is not known. Use one of {', '.join(STRATEGIES)}, or module:name for {_KINDS}."
        )
    file, _, attribute = name.rpartition(":")
    if file.endswith(".py") or "/" in file:
        raise FoxrlError(
            f"strategy={name} names a file. Name its module, as in strategy={Path(file).stem}:{attribute}, and run "
            "foxrl in the file's folder or with that on PYTHONPATH."
        )


def own_strategy(name: str, given: object) -> OwnStrategy | None:
    """`given` is the object that a Python caller handed over, if any. This is the one place that imports a strategy."""
    if given is None and name in STRATEGIES:
        return None
    if given is None and ":" not in name:
        raise FoxrlError(
            f"The strategy {name} was handed over in Python, and is not stored. Give it again, as strategy=."
        )
    if given is None:
        with users_code(f"strategy={name}", "as it was imported"):
            given = imported_for_workers(name)
    if not isinstance(given, OwnStrategy):
        raise FoxrlError(
            f"The strategy is {given!r:.80}. Give a name, or {_KINDS}: wrap a function of the frame as foxrl.Rule(f). "
            "Settings go in overrides=."
        )
    return given


def ignores(config: Config, key: str, own: Strategy | None = None) -> bool:
    """Whether the config's strategy leaves the key unread. `own` is that strategy, if it is the user's."""
    if own is None and config.strategy in STRATEGIES:
        own = STRATEGIES[config.strategy](config)
    # A stored config only names the user's strategy, and of those an EnvAgent reads the most.
    read = own.keys if own else ("reward",)
    return is_among(key, _OF_STRATEGIES) and not is_among(key, (*_OF_THE_STUDY, *read))
