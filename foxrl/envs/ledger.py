"""What actions earn over a window: each symbol's own account, and their equal-weight basket."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Floats, Series, timeline
from foxrl.data.splits import Window, parts_of
from foxrl.envs.backtest import BacktestResult, run_account
from foxrl.envs.market import Market, Prices
from foxrl.envs.options import TradingOptions
from foxrl.envs.rules import LONG, encode_action
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.stats.metrics import bar_returns, performance

# For each part of a window, an action a bar.
Actions = Sequence[NDArray[np.int32]]
MORE_CASH = "Raise env.cash, or lower env.lot."


def basket(parts: Sequence[Series], equities: Sequence[Floats]) -> Floats:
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


@dataclass(frozen=True, eq=False)
class Accounts:
    parts: Sequence[Series]
    each: Sequence[BacktestResult]
    bars_per_year: float

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        return timeline(self.parts)

    @cached_property
    def equity(self) -> Floats:
        return basket(self.parts, [account.equity for account in self.each])

    @property
    def returns(self) -> Floats:
        return bar_returns(self.equity)

    @property
    def trade_count(self) -> int:
        return sum(account.trade_count for account in self.each)

    @cached_property
    def figures(self) -> dict[str, Any]:
        return performance(self.equity, self.bars_per_year) | {"trades": self.trade_count}

    def symbol_figures(self, index: int) -> dict[str, Any]:
        account, own = self.each[index], self.parts[index].time
        # A symbol may have bars at only some of the basket's times.
        first, last = np.searchsorted(self.times, own[[0, -1]])
        own_rate = self.bars_per_year * ((len(own) - 1) / max(last - first, 1))
        return performance(account.equity, own_rate) | {"trades": account.trade_count}

    def share(self, side: int) -> float:
        """Of the bars on which the position is long (+1) or short (-1)."""
        return float(np.mean(np.concatenate([np.sign(account.position) == side for account in self.each])))


class Ledger:
    """Keeps accounts on the CPU. `prices` are those of the bars, or of null markets that have their times."""

    def __init__(self, bars: Bars, prices: Prices | None = None) -> None:
        self.bars = bars
        self.prices = prices.on_host() if prices else Market(bars.series, cpu_backend(), with_features=False)

    def trade(self, window: Window, actions: Actions, trading: TradingOptions) -> Accounts:
        pairs = zip(window, actions, strict=True)
        each = [run_account(self.prices, rows, own, trading, self.bars.zoned) for rows, own in pairs]
        return Accounts(parts_of(self.prices.series, window), each, self.bars.bars_per_year)

    def buy_and_hold(self, window: Window, trading: TradingOptions) -> Accounts:
        """All in at the first open after the first close, at the same costs."""
        plain = replace(trading.plain([1.0]), lot=0.0)
        return self.trade(window, [np.full(rows.bars, encode_action(plain, LONG)) for rows in window], plain)


def unaffordable(series: Sequence[Series], trading: TradingOptions) -> tuple[float, str]:
    """The share of the bars at whose close the opening cash buys no whole lot, and that in a sentence."""
    budget, bars = trading.cash * max(trading.sizes), sum(map(len, series))
    counts = {one.symbol: np.count_nonzero(one.close * trading.lot * (1 + trading.fee) > budget) for one in series}
    count, names = int(sum(counts.values())), [name for name, own in counts.items() if own]
    return count / bars, (
        f"On {count:,} of {bars:,} bars ({', '.join(names[:3])}{', ...' * (len(names) > 3)}), one env.lot="
        f"{trading.lot:g} costs more than the {budget:,.2f} that the largest position starts with, so a new account "
        "cannot trade there."
    )
