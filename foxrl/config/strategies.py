"""What `strategy=` may name."""

from collections.abc import Callable

from foxrl.agents.dqn.strategy import DQN
from foxrl.agents.linear import Linear
from foxrl.agents.strategy import Strategy
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.limits import is_among

# The keys that only some strategies read. The two exceptions are read by the study itself.
_OF_STRATEGIES, _OF_THE_STUDY = DQN.keys, ("train.min_validation_t", "train.memory_gb")


def make_dqn(config: Config) -> DQN:
    return DQN(config.env, config.reward, config.agent, config.train)


STRATEGIES: dict[str, Callable[[Config], Strategy]] = {
    "dqn": make_dqn,
    "linear": lambda config: Linear(config.env),
}


def make_strategy(config: Config) -> Strategy:
    if config.strategy not in STRATEGIES:
        raise FoxrlError(f"strategy={config.strategy} is not known. Use one of {', '.join(STRATEGIES)}.")
    return STRATEGIES[config.strategy](config)


def ignores(config: Config, key: str) -> bool:
    """Whether the key is one that the config's strategy does not read."""
    return is_among(key, _OF_STRATEGIES) and not is_among(key, (*_OF_THE_STUDY, *make_strategy(config).keys))
