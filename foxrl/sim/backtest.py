"""Given actions over given bars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike, NDArray

from foxrl.data.bars import Bars, Series
from foxrl.data.calendar import iso_time
from foxrl.data.load import load_bars, warn_of
from foxrl.data.splits import Window, parts_of, table_of
from foxrl.errors import FoxrlError, warn
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, names_of, record
from foxrl.sim.copying import starts_of
from foxrl.sim.costs import MORE_CASH, check_costs, unaffordable
from foxrl.sim.instruments import Quoting, quoting, traded_units
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import simulation
from foxrl.wording import counted

EXIT_REASONS = names_of("ExitReason")
_TRADE_NUMBERS = ("bars_held", "units", "entry_price", "exit_price", "fees", "borrow", "profit")
_BLOCKS = 1024


@dataclass(frozen=True, eq=False)
class BacktestResult:
    equity: NDArray[np.float64]  # at each bar's close
    position: NDArray[np.float64]  # the signed size at each bar's close
    held: NDArray[np.float64]  # the units of the adjusted price that reach each bar's close, before any fill there
    _series: Series
    _zoned: bool
    trade_records: Record
    account: Record  # at the last close, before its action
    orders: Record | None = None  # likewise
    closed_out: bool = False  # by ruin or by env.max_drawdown
    _quoting: Callable[[], Quoting] | None = None

    @property
    def trade_count(self) -> int:
        return len(self.trade_records)

    @property
    def traded_value(self) -> float:
        """Add up the value of all its fills. A trade that is still open is listed as if it were closed."""
        trades = self.trade_records
        listed = trades["units"] @ trades["entry_price"] + trades["exit_units"] @ trades["exit_price"]
        return float(listed - abs(self.account["units"]) * self._series.close[-1])

    def _as_traded(self) -> Record:
        """Give the trades in the units and prices that were traded, at their entries and exits."""
        trades = self.trade_records.copy()
        if self._quoting:
            (units, price), entries = self._quoting(), trades["entry_bar"]
            trades["units"] = traded_units(trades["units"], units[entries])
            trades["entry_price"] *= price[entries]
            trades["exit_price"] *= price[trades["exit_bar"]]
        return trades

    @cached_property
    def trades(self) -> pd.DataFrame:
        """List the trades, each from leaving flat to being flat again or reversed (docs/trading-rules.md)."""
        return trade_table([self], "UTC" if self._zoned else None)


def trade_table(accounts: Sequence[BacktestResult], zone: str | None) -> pd.DataFrame:
    """List the trades of one account after those of another."""
    trades = np.concatenate([one._as_traded() for one in accounts])

    def times(name: str) -> pd.DatetimeIndex:
        stamps = [one._series.time[one.trade_records[name]] for one in accounts]
        return pd.DatetimeIndex(np.concatenate(stamps), tz=zone)

    reasons = np.array(EXIT_REASONS)[trades["exit_reason"]]
    return pd.DataFrame(
        {
            "side": np.where(trades["side"] > 0, "long", "short"),
            "entry_time": times("entry_bar"),
            "exit_time": times("exit_bar"),
            **{name: trades[name] for name in _TRADE_NUMBERS},
            "exit_reason": reasons,
            "open": reasons == "open",
        }
    )


def warned_bars(data: Any, trading: TradingOptions) -> Bars:
    """Read the bars of a call in Python, and warn of what a command would."""
    bars = bars_to_trade(data, trading)
    if isinstance(data, Bars):  # otherwise the reader has
        warn_of(bars)
    share, sentence = unaffordable(bars.series, bars.feature_names, trading)
    if share:
        warn(f"{sentence} {MORE_CASH}")
    return bars


def bars_to_trade(data: Any, trading: TradingOptions, **reading: Any) -> Bars:
    """Call `load_bars`, with the columns that the costs name after the other features."""
    columns, given = trading.cost_columns, reading
    named = list(reading.get("features") or getattr(data, "feature_names", ()))
    if isinstance(trading.funding, str) and not isinstance(data, Bars):  # so that an empty cell is no payment
        reading = reading | {"columns": {**reading.get("columns", {}), "funding": trading.funding}}
    if missing := [column for column in columns if column not in named]:
        try:
            bars = load_bars(data, **reading | {"features": named + missing})
        except FoxrlError as error:
            load_bars(data, **given)  # whatever else is wrong comes first
            raise FoxrlError(
                f"env.{columns[missing[0]]}={missing[0]} is not a number, so it names a column, which is read as one "
                f"of data.features. {error}"
            ) from None
    else:
        bars = load_bars(data, **reading)
    _check_cost_columns(bars, trading)
    check_costs(trading, bars.series, bars.feature_names)
    return bars


def _check_cost_columns(bars: Bars, trading: TradingOptions) -> None:
    """Refuse a cost's column that the reader filled or resampled by its last value: either would be a guess."""
    columns = trading.cost_columns
    if empty := next((one for one in bars.empty_values if one.feature in columns), None):
        raise FoxrlError(
            f"env.{columns[empty.feature]} names the column {empty.feature!r}, which is empty in "
            f"{counted(len(empty.times), 'bar')} of {empty.symbol} (first: {iso_time(empty.times[0], bars.zoned)}). "
            "Fill them, with 0 where nothing is paid, or leave them out with data.start= or data.end=."
        )
    if isinstance(trading.funding, str) and bars.timing.resampled:
        raise FoxrlError(
            f"env.funding names the column {trading.funding!r}, but data.resample keeps only its last value in each "
            "bar, where the payments add up. Resample the file yourself, with that column summed, or leave "
            "data.resample out."
        )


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


def parts_record(market: MarketData, windows: Sequence[Window]) -> Record:
    """Make a Part for each of the windows' Rows."""
    series, start, stop = np.concatenate([*map(table_of, windows)]).T
    parts = np.zeros(len(series), DTYPES["Part"])
    parts["first"] = market.starts[series] + start
    parts["count"] = stop - start
    parts["output"] = starts_of(parts["count"])
    parts["backtest"] = np.repeat(np.arange(len(windows)), [*map(len, windows)])
    return parts


def spread_parts(job: Record, count: int) -> int:
    """Count the job's blocks. A warp's accounts wait at each other's branches, so few share one if there is room."""
    job["part_count"], job["parts_a_block"] = count, (each := min(count // _BLOCKS + 1, WARP))
    return -(-count // each)


def run_backtests(
    market: MarketData, parts: Buffer, actions: Buffer, options: TradingOptions, in_detail: bool
) -> dict[str, Buffer]:
    """Run a BacktestJob for its outputs. Each part has a fresh account, and earlier bars still count toward sigma."""
    backend, count = market.backend, parts.shape[0]
    by_bar: dict[str, DTypeLike] = {"equity_out": np.float64, "held_out": np.float64}
    by_part: dict[str, DTypeLike] = {"trade_counts_out": np.int32}
    if in_detail:
        by_bar |= {"position_out": np.float64, "trades_out": "Trade"}
        by_part |= {"accounts_out": "Account", "orders_out": "Orders", "closed_out": np.bool_}
    out = {name: backend.zeros(actions.shape, kind) for name, kind in by_bar.items()}
    out |= {name: backend.zeros(count, kind) for name, kind in by_part.items()}
    job = record("BacktestJob", parts=parts, actions=actions, **simulation(market, options), **out)
    backend.module("trading/backtest.cu").launch("backtest", job, spread_parts(job, count), WARP)
    backend.synchronize()
    return out


def run_accounts(
    market: MarketData, window: Window, actions: Sequence[NDArray[np.integer]], options: TradingOptions
) -> list[BacktestResult]:
    """Trade a fresh account on each part of the window."""
    backend, parts = market.backend, parts_record(market, [window])
    if [*map(len, actions)] != parts["count"].tolist():
        raise ValueError("Each part needs an action for each of its bars.")
    joined = backend.upload(np.concatenate(actions).astype(np.int32, copy=False))
    buffers = run_backtests(market, backend.upload(parts), joined, options, in_detail=True)
    out = {name.removesuffix("_out"): buffer.read() for name, buffer in buffers.items()}
    found = []
    for index, series in enumerate(parts_of(market.series, window)):
        first = int(parts["output"][index])
        equity, position, held = (out[name][first : first + len(series)] for name in ("equity", "position", "held"))
        trades = out["trades"][first : first + out["trade_counts"][index]].copy()
        quoted = partial(quoting, options, series, market.source.feature_names)
        ending = out["accounts"][index, ...], out["orders"][index, ...], bool(out["closed"][index])
        found.append(BacktestResult(equity, position, held, series, market.source.zoned, trades, *ending, quoted))
    return found
