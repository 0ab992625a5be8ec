"""What was earned over a window: by an account for each symbol, or by one that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Floats, Series, timeline
from foxrl.sim.backtest import BacktestResult
from foxrl.stats.metrics import bar_returns, performance


def basket(parts: Sequence[Series], equities: Sequence[Floats]) -> Floats:
    """The mean of the accounts at each time of `timeline(parts)`. Nothing is moved between them.

    A symbol's account is cash until its first bar, and keeps its last value over a missing one.
    """
    if len(parts) == 1:
        return equities[0]
    times = timeline(parts)
    gains = np.zeros(len(times))
    for part, equity in zip(parts, equities, strict=True):
        is_whole = len(part) == len(times)
        latest = slice(None) if is_whole else np.maximum(np.searchsorted(part.time, times, side="right") - 1, 0)
        gains += equity[latest] - equity[0]
    return equities[0][0] + gains / len(parts)


@dataclass(frozen=True, eq=False)
class Accounts:
    parts: Sequence[Series]
    each: Sequence[BacktestResult]
    bars_per_year: float
    cash: float  # each account's, at the start

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        return timeline(self.parts)

    @cached_property
    def equity(self) -> Floats:
        return basket(self.parts, [account.equity for account in self.each])

    @cached_property
    def curve(self) -> Floats:
        """The equity that the figures are of."""
        return basket(self.parts, [self._from_cash(account.equity) for account in self.each])

    def _from_cash(self, equity: Floats) -> Floats:
        """With `fill=close` the first equity has paid for a fill already. That cost counts with the next bar."""
        return equity if equity[0] == self.cash else np.append(self.cash, equity[1:])

    @property
    def returns(self) -> Floats:
        return bar_returns(self.curve)

    @property
    def trade_count(self) -> int:
        return sum(account.trade_count for account in self.each)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return performance(self.curve, self.bars_per_year) | {"trades": self.trade_count}

    @cached_property
    def by_symbol(self) -> list[dict[str, Any]]:
        return [*map(self.symbol_metrics, range(len(self.parts)))]

    def symbol_metrics(self, index: int) -> dict[str, Any]:
        account, own = self.each[index], self.parts[index].time
        # A symbol may have bars at only some of the basket's times.
        first, last = np.searchsorted(self.times, own[[0, -1]])
        own_rate = self.bars_per_year * ((len(own) - 1) / max(last - first, 1))
        return performance(self._from_cash(account.equity), own_rate) | {"trades": account.trade_count}

    @property
    def ruined(self) -> int:
        """How many accounts were."""
        return sum(bool(account.equity.min() <= 0) for account in self.each)

    def stakes(self, index: int) -> tuple[Floats, Floats]:
        """In each of a symbol's bars: what it earned and what it held, as shares of the whole equity before."""
        account, close, before = self.each[index], self.parts[index].close, self._equity_before(index)
        share = np.divide(1, before, out=np.zeros(len(before)), where=before > 0)
        earned = np.diff(self._from_cash(account.equity), prepend=self.cash)
        return earned * share, account.held * np.r_[0, close[:-1]] * share

    def _equity_before(self, index: int) -> Floats:
        """As if the basket were rebalanced, so that one lucky account does not drown the others."""
        return np.r_[0, self.each[index].equity[:-1]] * len(self.each)

    def breakdown(self) -> dict[str, Any]:
        """Give the keys of a split's summary that only this kind of account has."""
        return {}

    def share(self, side: int) -> float:
        """Of the bars on which the position is long (+1) or short (-1)."""
        return float(np.mean(np.concatenate([np.sign(account.position) == side for account in self.each])))
