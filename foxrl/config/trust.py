"""The keys of a stored run or a config file that would run somebody's code. They count only if named again."""

import shlex
from collections.abc import Callable
from pathlib import Path

from foxrl.config.schema import Config
from foxrl.config.strategies import STRATEGIES
from foxrl.errors import FoxrlError

# Each key that can name a module to import, and whether a value of it does.
IMPORTING: dict[str, Callable[[str], bool]] = {
    "agent.network": lambda value: True,
    "strategy": lambda value: ":" in value,
    "features": lambda value: ":" in value,
}
# Dask's client and scheduler unpickle what the other sends. `local` starts a scheduler of our own.
CLUSTER, OWN_CLUSTER = "study.cluster", "local"


def code_named_by(config: Config) -> dict[str, str]:
    """Give the keys that name the user's code, whether as a module's or as what was handed over in Python."""
    keys = ["features", "agent.network" if config.strategy == "dqn" else "strategy"]
    return {key: config.get(key) for key in keys if config.get(key) not in (None, *STRATEGIES)}


def check_trusted(key: str, stored: str | None, given: object, folder: str | Path, how: str | None = None) -> None:
    """`given` is what the user named, and is used in place of `stored`. `how` is the remedy, if not an override."""
    if stored is not None and given is None and IMPORTING[key](stored):
        override = shlex.quote(f"{key}={stored}")
        raise FoxrlError(
            f"{folder} names {override}, whose code foxrl imports only when asked. If you trust it, "
            f"{how or f'add {override}'}."
        )
