"""The choice among a grid's settings, which is made on validation bars."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.agents.policy import Policy
from foxrl.data.splits import Window
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.stats.metrics import bar_returns, t_statistic
from foxrl.validation.paths import WalkForwardPath, trade_paths


class Choice(NamedTuple):
    setting: int = 0  # the best policy's place
    validation_t: float = 0.0
    validation_sharpe: float = 0.0  # of one bar


def choose(
    market: MarketData, contests: Sequence[tuple[Sequence[Policy], Window]], trading: TradingOptions
) -> list[Choice]:
    """Pick each contest's policy with the highest t-statistic on its window. One that abstains scores 0."""
    paths = [WalkForwardPath.of(one, window) for policies, window in contests for one in policies if not one.abstains]
    results, choices = iter(trade_paths(market, paths, trading)), []
    for policies, _ in contests:
        returns = [np.zeros(1) if one.abstains else bar_returns(next(results).equity) for one in policies]
        statistics = [*map(t_statistic, returns)]
        best = int(np.argmax(statistics))
        choices.append(Choice(best, statistics[best], statistics[best] / np.sqrt(len(returns[best]))))
    return choices
