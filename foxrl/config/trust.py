"""The keys of a stored run or a config file that would run somebody's code. They count only if named again."""

import shlex
from pathlib import Path

from foxrl.config.schema import Config
from foxrl.config.strategies import STRATEGIES
from foxrl.errors import FoxrlError

# The keys that can name a module to import.
_OF_THE_DQN = ("agent.network", "agent.loss")
IMPORTING = (*_OF_THE_DQN, "strategy", "features")


def code_named_by(config: Config) -> dict[str, str]:
    """Give the keys that name the user's code, whether as a module's or as what was handed over in Python."""
    keys = ["features", *(_OF_THE_DQN if config.strategy == "dqn" else ["strategy"])]
    return {key: config.get(key) for key in keys if config.get(key) not in (None, *STRATEGIES)}


def check_trusted(key: str, stored: str | None, given: object, folder: str | Path, how: str | None = None) -> None:
    """Refuse stored code unless the user has `given` some in its place. `how` is the remedy, if not an override."""
    if stored is not None and given is None and (":" in stored or key in _OF_THE_DQN):
        override = shlex.quote(f"{key}={stored}")
        raise FoxrlError(
            f"{folder} names {override}, whose code foxrl imports only when asked. If you trust it, "
            f"{how or f'add {override}'}."
        )
