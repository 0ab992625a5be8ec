"""Trades orders over a window: actions on an account for each symbol, or weights on one that they share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Series
from foxrl.data.splits import Window, parts_of
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.accounts import Accounts
from foxrl.sim.backtest import run_accounts
from foxrl.sim.costs import cost_rows
from foxrl.sim.market import Contents, Market, Prices
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import trade_portfolio
from foxrl.sim.rules import HOLD, LONG, encode_action

# For each part of a window, an order a bar: whole numbers are actions, and floats are weights.
Actions = Sequence[NDArray[Any]]
MORE_CASH = "Raise env.cash, or lower env.lot."


def are_weights(orders: NDArray[Any]) -> bool:
    return orders.dtype.kind == "f"


def trade(
    prices: Prices,
    window: Window,
    actions: Actions,
    trading: TradingOptions,
    bars_per_year: float = 1.0,
    zoned: bool = False,
) -> Accounts:
    if are_weights(actions[0]):
        return trade_portfolio(prices, window, actions, trading, bars_per_year, zoned)
    each = run_accounts(prices, window, actions, trading, zoned)
    return Accounts(parts_of(prices.series, window), each, bars_per_year, trading.cash)


class Ledger:
    """Keeps accounts on the CPU. `prices` are those of the bars, or of null markets that have their times."""

    def __init__(self, bars: Bars, prices: Prices | None = None) -> None:
        self.bars = bars
        self.prices = (prices or Market(bars.series, cpu_backend(), False, Contents(bars.feature_names))).on_host()

    def trade(self, window: Window, actions: Actions, trading: TradingOptions) -> Accounts:
        return trade(self.prices, window, actions, trading, self.bars.bars_per_year, self.bars.zoned)

    def buy_and_hold(self, window: Window, trading: TradingOptions) -> Accounts:
        """An equal sum in each symbol, from the first fill that a policy could get, at the same costs."""
        plain = replace(trading.plain([1.0]), lot=0.0, flat_overnight=False)
        long = encode_action(plain, LONG)
        return self.trade(window, [np.where(np.arange(a, b) < WARMUP, HOLD, long) for _, a, b in window], plain)


def unaffordable(series: Sequence[Series], columns: Sequence[str], trading: TradingOptions) -> tuple[float, str]:
    """The share of the bars at whose close the opening cash buys no whole lot, and that in a sentence."""
    budget, bars = trading.cash * max(trading.sizes), sum(map(len, series))
    counts = {
        one.symbol: np.count_nonzero(one.close * trading.lot * (1 + cost_rows(trading, one, columns)["fee"]) > budget)
        for one in (series if trading.lot else ())
    }
    count, names = int(sum(counts.values())), [name for name, own in counts.items() if own]
    return count / bars, (
        f"On {count:,} of {bars:,} bars ({', '.join(names[:3])}{', ...' * (len(names) > 3)}), one env.lot="
        f"{trading.lot:g} costs more than the {budget:,.2f} that the largest position starts with, so a new account "
        "cannot trade there."
    )
