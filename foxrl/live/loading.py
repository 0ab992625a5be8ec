"""`foxrl.load_policy`: a run's policy in a live session."""

import os
from pathlib import Path
from typing import Any

from foxrl.compiling import compile_to_trade
from foxrl.errors import FoxrlError
from foxrl.live.portfolio import PortfolioSession
from foxrl.live.symbol import SymbolSession
from foxrl.store.policy import StoredPolicy


def load_policy(
    run_dir: str | os.PathLike[str],
    strategy: Any = None,
    features: Any = None,
    *,
    symbol: str | None = None,
    network: str | None = None,
) -> SymbolSession | PortfolioSession:
    """Open the policy of a run or a study, flat and with no history. It runs on the CPU.

    Args:
        run_dir: The folder that `foxrl train`, `study` or `refit` wrote.
        strategy: The run's foxrl.Rule, Model or EnvAgent, if it had one, or its "module:name".
        features: Likewise its function of features.
        symbol: The one symbol that it will trade. By default, the first that a bar names.
        network: The run's `agent.network`, if it had one. Giving it allows that code to be imported.
    """
    stored = StoredPolicy.load(Path(run_dir).expanduser(), strategy, features, network)
    if stored.shared and symbol is not None:
        raise FoxrlError(f"{run_dir} holds a portfolio's policy, which trades all its symbols. Leave symbol= out.")
    return open_session(stored, symbol or "")


def open_session(stored: StoredPolicy, symbol: str = "") -> SymbolSession | PortfolioSession:
    compile_to_trade(stored.policy)
    return PortfolioSession(stored) if stored.shared else SymbolSession(stored, symbol)
