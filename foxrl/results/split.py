"""A policy's result on one split, beside its baselines."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from foxrl.data.calendar import iso_time
from foxrl.data.splits import Window, bar_count
from foxrl.envs.ledger import Accounts, Actions, Ledger
from foxrl.envs.options import TradingOptions
from foxrl.results.baselines import random_agent
from foxrl.stats.bootstrap import sharpe_interval
from foxrl.stats.metrics import t_statistic

COST_MULTIPLES = (0, 1, 2, 4)
_FEW_TRADES = 20


@dataclass(eq=False)
class SplitResult:
    name: str
    ledger: Ledger
    window: Window
    actions: Actions
    trading: TradingOptions
    seed: int
    baselines: dict[str, Accounts] = field(default_factory=dict)  # the caller may add "ridge" and "informed_rule"

    def __post_init__(self) -> None:
        self.agent = self.ledger.trade(self.window, self.actions, self.trading)
        self.baselines["buy_and_hold"] = self.ledger.buy_and_hold(self.window, self.trading)
        self.baselines["random"] = random_agent(self.ledger, self.window, self.agent, self.trading, self.seed)

    @cached_property
    def t(self) -> float:
        """The mean return, in standard errors."""
        return t_statistic(self.agent.returns)

    @cached_property
    def timing_t(self) -> float:
        """`t`, once the policy's mean exposure to buy-and-hold is hedged away. Drift alone scores about 0."""
        own, held = self.agent.returns, self.baselines["buy_and_hold"].returns
        if not held.std():
            return self.t
        hedged = own - np.cov(own, held)[0, 1] / held.var(ddof=1) * held
        # What is left of a policy that is buy-and-hold is rounding error.
        return t_statistic(hedged) if hedged.std() > 1e-6 * own.std() else 0.0

    @cached_property
    def sharpe_interval(self) -> tuple[float, float] | None:
        returns = self.agent.returns
        # Resampling a handful of short trades gives an interval that is far too sure of itself.
        if self.agent.figures["trades"] < _FEW_TRADES and np.mean(returns != 0) < 0.5:
            return None
        return sharpe_interval(returns, self.agent.bars_per_year, self.seed)

    @cached_property
    def by_costs(self) -> dict[int, dict[str, Any]]:
        """The same actions, at multiples of the costs."""
        return {
            multiple: self.ledger.trade(self.window, self.actions, self.trading.with_costs(multiple)).figures
            for multiple in COST_MULTIPLES
        }

    def summary(self) -> dict[str, Any]:
        zoned, held = self.ledger.bars.zoned, self.baselines["buy_and_hold"]
        return {
            "start": iso_time(self.agent.times[0], zoned),
            "end": iso_time(self.agent.times[-1], zoned),
            "bars": bar_count(self.window),
            **self.agent.figures,
            "sharpe_interval": self.sharpe_interval,
            **{name: accounts.figures for name, accounts in self.baselines.items()},
            "symbols": {
                part.symbol: {"bars": len(part), **self.agent.symbol_figures(i), "buy_and_hold": held.symbol_figures(i)}
                for i, part in enumerate(self.agent.parts)
            },
        }
