"""Reinforcement-learning trading agents on price bars. The public names are those in `__all__` (docs/python.md)."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from foxrl.errors import FoxrlError as FoxrlError
from foxrl.errors import FoxrlWarning as FoxrlWarning
from foxrl.store.interrupts import exit_on_ctrl_c_until_started
from foxrl.version import __version__ as __version__

if TYPE_CHECKING:
    from foxrl.agents.user.blend import Blend as Blend
    from foxrl.agents.user.env_agent import EnvAgent as EnvAgent
    from foxrl.agents.user.model import Model as Model
    from foxrl.agents.user.rule import Rule as Rule
    from foxrl.agents.user.table import Weights as Weights
    from foxrl.commands.evaluate import evaluate as evaluate
    from foxrl.commands.study import study as study
    from foxrl.commands.train import train as train
    from foxrl.data.joining import join_bars as join_bars
    from foxrl.data.load import load_bars as load_bars
    from foxrl.live.loading import load_policy as load_policy
    from foxrl.results.run import load_run as load_run
    from foxrl.sim.single import backtest as backtest
    from foxrl.sim.weights import backtest_portfolio as backtest_portfolio

# Imported on first use, so that `import foxrl` and `foxrl --help` do not wait for pandas.
_HOMES = {
    **{name: f"foxrl.commands.{name}" for name in ("train", "study", "evaluate")},
    "Blend": "foxrl.agents.user.blend",
    "EnvAgent": "foxrl.agents.user.env_agent",
    "Model": "foxrl.agents.user.model",
    "Rule": "foxrl.agents.user.rule",
    "Weights": "foxrl.agents.user.table",
    "join_bars": "foxrl.data.joining",
    "backtest": "foxrl.sim.single",
    "backtest_portfolio": "foxrl.sim.weights",
    "load_bars": "foxrl.data.load",
    "load_policy": "foxrl.live.loading",
    "load_run": "foxrl.results.run",
}
__all__ = sorted(["FoxrlError", "FoxrlWarning", *_HOMES])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foxrl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


exit_on_ctrl_c_until_started()

import gymnasium  # noqa: E402  (the first slow import)

# Gymnasium takes a lower version to be retired, and this one is not.
warnings.filterwarnings("ignore", ".*foxrl/Trading-v0 is out of date")
gymnasium.register(
    "foxrl/Trading-v0",
    entry_point="foxrl.envs.env:TradingEnv",
    vector_entry_point="foxrl.envs.vector:TradingVectorEnv",
)
gymnasium.register(
    "foxrl/Trading-v1",
    entry_point="foxrl.envs.env:TradingEnvV1",
    vector_entry_point="foxrl.envs.vector:TradingVectorEnvV1",
)
gymnasium.register(
    "foxrl/Portfolio-v0",
    entry_point="foxrl.envs.portfolio_env:PortfolioEnv",
    vector_entry_point="foxrl.envs.vector:PortfolioVectorEnv",
)
