"""Reinforcement-learning trading agents on price bars. The public names are those in `__all__` (docs/python.md)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from foxrl.errors import FoxrlError
from foxrl.version import __version__ as __version__

if TYPE_CHECKING:
    from foxrl.commands.evaluate import evaluate
    from foxrl.commands.study import study
    from foxrl.commands.train import train
    from foxrl.data.load import load_bars
    from foxrl.envs.backtest import backtest
    from foxrl.policy.live import load_policy
    from foxrl.results.run import load_run

__all__ = ["FoxrlError", "backtest", "evaluate", "load_bars", "load_policy", "load_run", "study", "train"]

# Imported on first use, so that `import foxrl` and `foxrl --help` do not wait for pandas.
_HOMES = {
    **{name: f"foxrl.commands.{name}" for name in ("train", "study", "evaluate")},
    "backtest": "foxrl.envs.backtest",
    "load_bars": "foxrl.data.load",
    "load_policy": "foxrl.policy.live",
    "load_run": "foxrl.results.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foxrl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


gymnasium.register(
    "foxrl/Trading-v0",
    entry_point="foxrl.envs.env:TradingEnv",
    vector_entry_point="foxrl.envs.vector:TradingVectorEnv",
)
