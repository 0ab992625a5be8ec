"""Given actions over given bars."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from foxrl.data.bars import Series
from foxrl.data.load import load_bars
from foxrl.data.splits import Rows
from foxrl.envs.market import Market, Prices
from foxrl.envs.options import TradingOptions, trading_options
from foxrl.envs.rules import costs_record, new_account, rules_record
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import DTYPES, Record, names_of, record

EXIT_REASONS = names_of("ExitReason")


@dataclass(frozen=True, eq=False)
class BacktestResult:
    equity: NDArray[np.float64]  # at each bar's close
    position: NDArray[np.float64]  # the signed size at each bar's close
    _series: Series
    _zoned: bool
    _trades: Record
    account: Record  # at the last close

    @property
    def trade_count(self) -> int:
        return len(self._trades)

    @cached_property
    def trades(self) -> pd.DataFrame:
        """A row a trade, from leaving flat to being flat again or reversed (docs/trading-rules.md)."""
        trades = self._trades

        def times(bars: NDArray[np.int32]) -> pd.DatetimeIndex:
            return pd.DatetimeIndex(self._series.time[bars], tz="UTC" if self._zoned else None)

        reasons = np.array(EXIT_REASONS)[trades["exit_reason"]]
        # These two last until the close of their last bar; any other exit comes before it.
        saw_last_close = np.isin(reasons, ("open", "ruin"))
        return pd.DataFrame(
            {
                "side": np.where(trades["side"] > 0, "long", "short"),
                "entry_time": times(trades["entry_bar"]),
                "exit_time": times(trades["exit_bar"]),
                "bars_held": trades["exit_bar"] - trades["entry_bar"] + saw_last_close,
                **{name: trades[name] for name in ("units", "entry_price", "exit_price", "fees", "borrow", "profit")},
                "exit_reason": reasons,
                "open": reasons == "open",
            }
        )


def backtest(bars: Any, actions: ArrayLike, **options: Any) -> BacktestResult:
    """Trades one symbol's bars (Bars, a path or a DataFrame). `actions[t]` is decided at the close of bar t."""
    trading, bars = trading_options(**options), load_bars(bars)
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
    market = Market(bars.series, cpu_backend(), with_features=False)
    return run_account(market, Rows(0, 0, len(bars)), chosen, trading, bars.zoned)


def checked_actions(actions: ArrayLike, count: int) -> NDArray[np.int32]:
    try:
        array = np.asarray(actions)
    except ValueError:
        raise FoxrlError(f"The actions are lists of uneven length. Give whole numbers from 0 to {count - 1}.") from None
    if array.dtype.kind not in "iuf":
        raise FoxrlError(f"Actions must be whole numbers from 0 to {count - 1}, not values of type {array.dtype}.")
    valid = (array >= 0) & (array < count)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if not valid.all():
        raise FoxrlError(f"{array[~valid].flat[0]} is not an action. Use whole numbers from 0 to {count - 1}.")
    return array.astype(np.int32)


def run_account(
    market: Prices, rows: Rows, actions: NDArray[np.integer], options: TradingOptions, zoned: bool = False
) -> BacktestResult:
    """A fresh account over some rows of a market, whose earlier bars still count toward sigma."""
    backend, count = market.backend, rows.bars
    buffers = {
        "actions": backend.upload(actions.astype(np.int32, copy=False)),
        "account": backend.upload(new_account(options.cash).reshape(1)),
        "equity_out": backend.zeros(count, np.float64),
        "position_out": backend.zeros(count, np.float64),
        "trades_out": backend.zeros(count, "Trade"),
        "trade_count_out": backend.zeros(1, np.int32),
    }
    run = record(
        "Backtest",
        rules=rules_record(options),
        costs=costs_record(options),
        bars=market.bars.address + market.first_row(rows) * DTYPES["Bar"].itemsize,
        count=count,
        **buffers,
    )
    backend.module("trading/backtest.cu").launch("backtest", run, 1, threads=32)
    trades = buffers["trades_out"].read()[: buffers["trade_count_out"].read()[0]].copy()
    series = market.series[rows.series][rows.start : rows.stop]
    equity, position, account = (buffers[name].read() for name in ("equity_out", "position_out", "account"))
    return BacktestResult(equity, position, series, zoned, trades, account.reshape(()))
