"""`foxrl.backtest`: given actions on one symbol's bars."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.sim.accounts import Accounts
from foxrl.sim.backtest import BacktestResult, checked_actions, warned_bars
from foxrl.sim.market import MarketData
from foxrl.sim.options import trading_options
from foxrl.sim.simulator import SEPARATE
from foxrl.stats.notebook import Performance


@dataclass(frozen=True, eq=False)
class SymbolResult(BacktestResult, Performance):
    """docs/trading-rules.md describes each member."""

    _accounts: Accounts = field(kw_only=True, repr=False)

    @property
    def _curve(self) -> "pd.Series[float]":
        times = pd.DatetimeIndex(self._accounts.times, tz="UTC" if self._zoned else None, name="time")
        return pd.Series(self._accounts.curve, times)

    @property
    def _metrics(self) -> Mapping[str, Any]:
        return self._accounts.metrics


def backtest(bars: Any, actions: ArrayLike, **options: Any) -> SymbolResult:
    """Trade one symbol's bars (Bars, a path or a DataFrame). `actions[t]` is decided at the close of bar t."""
    trading = trading_options(**options)
    bars = warned_bars(bars, trading)
    if len(bars.series) > 1:
        raise FoxrlError(
            f"backtest takes one symbol, and the bars have {len(bars.series)}. "
            f"Choose one with load_bars(..., symbols=[{bars.symbols[0]!r}])."
        )
    chosen = checked_actions(actions, trading.action_count)
    if chosen.shape != (len(bars),):
        raise FoxrlError(
            f"There are {len(bars):,} bars, and actions has the shape {chosen.shape}. "
            "Give one action a bar; the last one is never executed."
        )
    accounts = SEPARATE.run(MarketData(bars), whole_window(bars.series), [chosen], trading)
    return SymbolResult(*(getattr(accounts.each[0], one.name) for one in fields(BacktestResult)), _accounts=accounts)
