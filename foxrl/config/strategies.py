"""What `strategy=` and `features=` may name, and the kinds of policy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from foxrl.agents.dqn.strategy import DQN
from foxrl.agents.linear import Linear
from foxrl.agents.policy import Policy
from foxrl.agents.sizing.actions import ActionPolicy
from foxrl.agents.sizing.trader import TraderPolicy
from foxrl.agents.sizing.weights import WeightPolicy
from foxrl.agents.strategy import Strategy
from foxrl.agents.user.blend import BlendPolicy
from foxrl.agents.user.calling import users_code
from foxrl.agents.user.env_agent import PortfolioEnvPolicy, SymbolEnvPolicy
from foxrl.agents.user.given import BracketPolicy, RulePolicy
from foxrl.agents.user.model import ModelPolicy
from foxrl.agents.user.own import OwnStrategy
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.importing import imported_for_workers
from foxrl.limits import is_among

# The keys that only some strategies read. The exceptions are read by the study itself.
_OF_STRATEGIES, _OF_THE_STUDY = DQN.keys, ("portfolio", "train.memory_gb")
_KINDS = "a foxrl.Rule, Model, Blend, EnvAgent or Weights"


STRATEGIES: dict[str, Callable[[Config], Strategy]] = {
    "dqn": lambda config: DQN(config.env, config.reward, config.agent, config.train, config.portfolio),
    "linear": lambda config: Linear(config.env, config.portfolio, config.agent.window),
}
_BUILT_IN = TraderPolicy, ActionPolicy, WeightPolicy
_OWN = RulePolicy, BracketPolicy, ModelPolicy, BlendPolicy, SymbolEnvPolicy, PortfolioEnvPolicy
POLICIES: dict[str, type[Policy]] = {one.kind: one for one in (*_BUILT_IN, *_OWN)}


def check_strategy(name: str) -> None:
    """Refuse a name that is neither a built-in strategy's nor `module:name`."""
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


def own_strategy(given: object) -> OwnStrategy:
    """Give the user's strategy, from the object itself or from its `module:name`."""
    if not isinstance(found := _imported("strategy", given), OwnStrategy):
        raise FoxrlError(
            f"The strategy is {found!r:.80}. Give a name, or {_KINDS}: wrap a function of the frame as foxrl.Rule(f). "
            "Settings go in overrides=, and quiet= is given by name."
        )
    return found


def own_features(given: object) -> Any:
    return _imported("features", given)


def _imported(key: str, given: object) -> object:
    """Import what a name stands for. This is the one place that imports a strategy or a function of features."""
    if not isinstance(given, str):
        return given
    if ":" not in given:
        raise FoxrlError(
            f"{key}={given} names no code to import, and what is handed over in Python is not stored. Give it again: "
            f"as {key}=module:name, or in Python as {key}=."
        )
    with users_code(f"{key}={given}", "as it was imported"):
        return imported_for_workers(given)


def ignores(strategy: Strategy | Config, key: str) -> bool:
    """Say whether a strategy, or the one that a config names, leaves the key unread. Nothing is imported."""
    if isinstance(strategy, Config):
        # A config only names the user's strategy, and of those an EnvAgent reads the most.
        read = STRATEGIES[strategy.strategy](strategy).keys if strategy.strategy in STRATEGIES else ("reward",)
    else:
        read = strategy.keys
    return is_among(key, _OF_STRATEGIES) and not is_among(key, (*_OF_THE_STUDY, *read))
