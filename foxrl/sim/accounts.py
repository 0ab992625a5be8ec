"""What was earned over a window: by an account for each symbol, or by one that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foxrl.data.bars import Floats, Series, Times, timeline, union_of
from foxrl.data.calendar import bars_per_year
from foxrl.sim.backtest import BacktestResult
from foxrl.stats.metrics import bar_returns, excess_returns, finite_or_none, performance

# A window's own bars a year count if they differ from all the bars' by this share, which its holidays do not explain.
_OTHER_PACE = 0.05
_ENOUGH_TIMES = 20


def basket(times_by_part: Sequence[Times], equities: Sequence[Floats]) -> Floats:
    """Average the accounts at each time at which any has a bar. Nothing is moved between those that have begun.

    A symbol's account counts from its first bar, and keeps its last value over a missing one.
    """
    if len(equities) == 1:
        return equities[0]
    times = union_of(times_by_part)
    gains = np.zeros(len(times))
    for own, equity in zip(times_by_part, equities, strict=True):
        is_whole = len(own) == len(times)
        latest = slice(None) if is_whole else np.maximum(np.searchsorted(own, times, side="right") - 1, 0)
        gains += equity[latest] - equity[0]
    listed = listed_shares([own[0] for own in times_by_part], times)
    return without_unlisted(equities[0][0] + gains / len(equities), listed)


def from_cash(equity: Floats, cash: float) -> Floats:
    """Start a curve from the opening cash, so that with `fill=close` a first fill costs in the next bar."""
    return equity if equity[0] == cash else np.append(cash, equity[1:])


def listed_shares(firsts: ArrayLike, times: ArrayLike) -> Floats:
    """Give the share of the symbols whose first bar comes before each time, or at the first, with it."""
    firsts, times = np.sort(firsts), np.asarray(times)
    return np.asarray(np.maximum(np.searchsorted(firsts, times), np.count_nonzero(firsts == firsts[0])) / len(firsts))


def without_unlisted(mean: Floats, listed: Floats) -> Floats:
    """Take the cash of the accounts that have yet to begin out of the accounts' mean equity, and chain the returns."""
    if listed[0] == 1:
        return mean
    invested = mean[:-1] - (1 - listed[1:]) * mean[0]
    returns = np.divide(np.diff(mean), invested, out=np.zeros(len(invested)), where=invested > 0)
    return np.asarray(mean[0] * np.cumprod(np.r_[1, 1 + returns]))


@dataclass(frozen=True, eq=False)
class Accounts:
    parts: Sequence[Series]
    each: Sequence[BacktestResult]
    usual_bars_per_year: float  # of all the source's bars
    cash: float  # each account's, at the start
    idle: "Accounts | None" = field(default=None, kw_only=True)  # the same, left in cash; None if that earns nothing

    @cached_property
    def bars_per_year(self) -> float:
        own = bars_per_year(self.times) if len(self.times) >= _ENOUGH_TIMES else self.usual_bars_per_year
        return own if abs(own / self.usual_bars_per_year - 1) > _OTHER_PACE else self.usual_bars_per_year

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        return timeline(self.parts)

    @cached_property
    def equity(self) -> Floats:
        return basket([part.time for part in self.parts], [account.equity for account in self.each])

    @cached_property
    def curve(self) -> Floats:
        """Give the equity curve that the metrics describe."""
        return basket(
            [part.time for part in self.parts], [from_cash(account.equity, self.cash) for account in self.each]
        )

    @property
    def returns(self) -> Floats:
        return bar_returns(self.curve)

    @property
    def excess_returns(self) -> Floats:
        """Give the returns beyond those of cash."""
        return excess_returns(self.curve, self.idle.curve if self.idle else None)

    @property
    def trade_count(self) -> int:
        return sum(account.trade_count for account in self.each)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """Give the figures of a split in the summary and the report, and of `.stats`."""
        traded, held = sum(one.traded_value for one in self.each), self._equity_years()
        counts = {"turnover": finite_or_none(traded / held) if held > 0 else None, "trades": self.trade_count}
        return performance(self.curve, self.bars_per_year, self.idle.curve if self.idle else None) | counts

    def _equity_years(self) -> float:
        """Give the mean equity times the years for which it was at hand."""
        moved = [index for index, part in enumerate(self.parts) if len(part) > 1]
        sums = (
            from_cash(self.each[index].equity, self.cash)[:-1].sum() / self._own_bars_per_year(index) for index in moved
        )
        return float(sum(sums))

    @cached_property
    def by_symbol(self) -> list[dict[str, Any]]:
        return [*map(self.symbol_metrics, range(len(self.parts)))]

    def symbol_metrics(self, index: int) -> dict[str, Any]:
        account, riskless = self.each[index], self.idle.each[index].equity if self.idle else None
        metrics = performance(from_cash(account.equity, self.cash), self._own_bars_per_year(index), riskless)
        return metrics | {"trades": account.trade_count}

    def _own_bars_per_year(self, index: int) -> float:
        """Count a symbol's bars a year. It may have bars at only some of the basket's times."""
        own = self.parts[index].time
        first, last = np.searchsorted(self.times, own[[0, -1]])
        return self.bars_per_year * ((len(own) - 1) / max(last - first, 1))

    @property
    def ruined(self) -> int:
        """Count the accounts that were ruined."""
        return sum(bool(account.equity.min() <= 0) for account in self.each)

    @property
    def closed_out(self) -> int:
        """Count the accounts that were ruined, or closed by env.max_drawdown."""
        return sum(account.closed_out for account in self.each)

    def stakes(self, index: int) -> tuple[Floats, Floats]:
        """Give what a symbol earned and what it held in each of its bars, as shares of the whole equity before."""
        account, close, before = self.each[index], self.parts[index].close, self._equity_before(index)
        share = np.divide(1, before, out=np.zeros(len(before)), where=before > 0)
        earned = np.diff(from_cash(account.equity, self.cash), prepend=self.cash)
        return earned * share, account.held * np.r_[0, close[:-1]] * share

    def _equity_before(self, index: int) -> Floats:
        """Scale up one account's equity, as if the basket were rebalanced, so that a lucky one drowns no other."""
        return np.r_[0, self.each[index].equity[:-1]] * len(self.each)

    def breakdown(self) -> dict[str, Any]:
        """Give the keys of a split's summary that only this kind of account has."""
        return {}

    def share(self, side: int) -> float:
        """Give the share of the bars on which the position is long (+1) or short (-1)."""
        return float(np.mean(np.concatenate([np.sign(account.position) == side for account in self.each])))
