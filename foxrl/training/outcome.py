"""What a list of actions earns over a window: each symbol's own account, and their equal-weight portfolio."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Series, timeline
from foxrl.data.splits import Window
from foxrl.envs.backtest import BacktestResult, buy_and_hold, replay
from foxrl.envs.market import Market
from foxrl.envs.options import TradingOptions
from foxrl.stats import metrics

Floats = NDArray[np.float64]
Actions = Sequence[NDArray[np.int32]]


def portfolio(parts: Sequence[Series], equities: Sequence[Floats]) -> Floats:
    """The mean of the accounts at each time of `timeline(parts)`. Nothing is moved between them.

    A symbol's account is cash until its first bar, and keeps its last value over a missing one.
    """
    if len(parts) == 1:
        return equities[0]
    times = timeline(parts)
    gains = np.zeros(len(times))
    for part, equity in zip(parts, equities, strict=True):
        gains += equity[np.maximum(np.searchsorted(part.time, times, side="right") - 1, 0)] - equity[0]
    return equities[0][0] + gains / len(parts)


def parts_of(series: Sequence[Series], window: Window) -> list[Series]:
    return [series[index][start:stop] for index, start, stop in window]


def performance(equity: Floats, bars_per_year: float) -> dict[str, Any]:
    return {
        "total_return": metrics.total_return(equity),
        "sharpe": metrics.sharpe(metrics.bar_returns(equity), bars_per_year),
        "max_drawdown": metrics.max_drawdown(equity),
    }


@dataclass(frozen=True, eq=False)
class Outcome:
    parts: Sequence[Series]
    accounts: Sequence[BacktestResult]
    actions: Actions
    bars_per_year: float

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        return timeline(self.parts)

    @cached_property
    def equity(self) -> Floats:
        return portfolio(self.parts, [account.equity for account in self.accounts])

    @cached_property
    def figures(self) -> dict[str, Any]:
        trades = sum(account.trade_count for account in self.accounts)
        return performance(self.equity, self.bars_per_year) | {"trades": trades}

    def symbol_figures(self, index: int) -> dict[str, Any]:
        account, own = self.accounts[index], self.parts[index].time
        # A symbol may have bars at only some of the portfolio's times.
        first, last = np.searchsorted(self.times, own[[0, -1]])
        own_rate = self.bars_per_year * ((len(own) - 1) / max(last - first, 1))
        return performance(account.equity, own_rate) | {"trades": account.trade_count}

    def share(self, side: int) -> float:
        """Of the bars on which the position is long (+1) or short (-1)."""
        return float(np.mean(np.concatenate([np.sign(account.position) == side for account in self.accounts])))


@dataclass(frozen=True, eq=False)
class Books:
    """Keeps the accounts for one set of bars. `market` is on the CPU, where one long account runs fastest."""

    bars: Bars
    market: Market

    def trade(self, window: Window, actions: Actions, trading: TradingOptions) -> Outcome:
        pairs = zip(window, actions, strict=True)
        accounts = [replay(self.market, rows, own, trading, self.bars.zoned) for rows, own in pairs]
        return Outcome(parts_of(self.bars.series, window), accounts, actions, self.bars.bars_per_year)

    def buy_and_hold(self, window: Window, trading: TradingOptions) -> Outcome:
        accounts = [buy_and_hold(self.market, rows, trading) for rows in window]
        return Outcome(parts_of(self.bars.series, window), accounts, (), self.bars.bars_per_year)
