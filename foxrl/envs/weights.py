"""A user's table of weights, checked and laid against the bars, and `foxrl.backtest_portfolio`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars, Floats, timeline
from foxrl.data.calendar import iso_time
from foxrl.data.splits import whole_window
from foxrl.envs.backtest import bars_to_trade
from foxrl.envs.ledger import Ledger
from foxrl.envs.options import TradingOptions, trading_options
from foxrl.envs.portfolio import CHARGES, Portfolio, trade_portfolio
from foxrl.errors import FoxrlError

_SHAPE = "Give a DataFrame with the times as its index and a column for each symbol."
# The options that only an account of its own has a use for, each with a value that asks for nothing.
SEPARATE_OPTIONS = {"sizes": None, "orders": ["market"], "stops": [0], "take_profit": 0, "limit_offset": 0}


def weights_by_symbol(bars: Bars, table: Any) -> list[Floats]:
    """For each series, a weight a bar. Times and symbols that the table leaves out are NaN, which gives no order."""
    times = timeline(bars.series)
    frame = _as_frame(bars, table, len(times))
    places = _places(bars, frame, times) if isinstance(table, pd.DataFrame | pd.Series) else np.arange(len(times))
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise FoxrlError(f"The weights have two columns for {names[names.duplicated()][0]}. Keep one for each symbol.")
    if len(unknown := names.difference(pd.Index(bars.symbols), sort=False)):
        some = ", ".join(bars.symbols[:5]) + ", ..." * (len(bars.symbols) > 5)
        raise FoxrlError(
            f"The weights have a column {unknown[0]!r}, which is not a symbol of the bars ({some}). Rename or drop it."
        )
    try:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise FoxrlError(f"The weights are not all numbers ({error}). Give shares of equity, or NaN.") from None
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise FoxrlError(
            f"The weight of {names[column]} at {iso_time(times[places[row]], bars.zoned)} is infinite. Give a finite "
            "share of equity, or NaN for no order."
        )
    found = []
    for one, column in zip(bars.series, names.get_indexer(pd.Index(bars.symbols)), strict=True):
        by_time = np.full(len(times), np.nan)
        if column >= 0:
            by_time[places] = values[:, column]
        found.append(by_time if len(one) == len(times) else by_time[np.searchsorted(times, one.time)])
    return found


def _as_frame(bars: Bars, table: Any, times: int) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, pd.Series) and len(bars.series) == 1:
        return table.to_frame(bars.symbols[0])
    array = np.asarray(table, object) if isinstance(table, list | tuple) else np.asarray(table)
    if array.shape not in ((times, len(bars.series)), *[(times,)] * (len(bars.series) == 1)):
        raise FoxrlError(
            f"The bars have {times:,} times and {len(bars.series):,} symbols, and the weights have the shape "
            f"{array.shape}. {_SHAPE}"
        )
    return pd.DataFrame(array.reshape(times, -1), columns=list(bars.symbols))


def _places(bars: Bars, frame: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    if not len(frame):
        return np.zeros(0, np.intp)
    try:
        if pd.api.types.is_numeric_dtype(frame.index):
            raise TypeError("it holds numbers")
        index = pd.DatetimeIndex(pd.to_datetime(frame.index, format="ISO8601"))
    except (TypeError, ValueError) as error:
        raise FoxrlError(f"The weights' index is not one of times ({str(error).splitlines()[0]}). {_SHAPE}") from None
    if (index.tz is not None) != bars.zoned:
        raise FoxrlError(
            f"The bars' times have {'a' if bars.zoned else 'no'} zone, unlike the weights'. Give both alike, as "
            "bars.to_frame() has them."
        )
    given = (index.tz_convert(None) if bars.zoned else index).to_numpy("M8[ns]")
    places = np.minimum(np.searchsorted(times, given), len(times) - 1)
    if (unknown := times[places] != given).any():
        raise FoxrlError(
            f"The weights have a row for {index[unknown][0]}, when no symbol has a bar ({unknown.sum():,} such rows). "
            "Put each weight on the time of the bar at whose close it is decided."
        )
    if index.has_duplicates:
        raise FoxrlError(f"The weights have two rows for {index[index.duplicated()][0]}. Keep one for each time.")
    return np.asarray(places)


def portfolio_options(**options: Any) -> TradingOptions:
    """From the keywords of `backtest_portfolio` or of the portfolio's env."""
    trading = trading_options(**options)
    for name, idle in SEPARATE_OPTIONS.items():
        if name in options and not np.array_equal(options[name], np.asarray(idle)):
            raise FoxrlError(
                f"A portfolio trades its weights by market orders, so it has no use for {name}. Leave it out, or use "
                "foxrl.backtest on one symbol."
            )
    return trading


@dataclass(frozen=True, eq=False)
class PortfolioResult:
    """docs/portfolios.md describes each member."""

    _account: Portfolio
    _zoned: bool

    @property
    def equity(self) -> Floats:
        return self._account.equity

    @cached_property
    def times(self) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(self._account.times, tz="UTC" if self._zoned else None, name="time")

    @cached_property
    def weights(self) -> pd.DataFrame:
        return pd.DataFrame(self._account.weights(), self.times, self._symbols)

    @cached_property
    def profits(self) -> "pd.Series[float]":
        return pd.Series(self._account.profits, self._symbols, name="profit")

    @cached_property
    def costs(self) -> pd.DataFrame:
        return pd.DataFrame(self._account.holdings["paid"], self._symbols, list(CHARGES))

    @cached_property
    def fills(self) -> pd.DataFrame:
        account = self._account
        filled = [np.nonzero(own["units"]) for own in account.fills]
        records = np.concatenate([own[where] for own, where in zip(account.fills, filled, strict=True)])
        places = np.concatenate([own[bars] for own, (bars, _) in zip(account.places, filled, strict=True)])
        at_close = np.concatenate([phase for _, phase in filled])
        symbols = np.repeat(np.arange(len(filled)), [len(bars) for bars, _ in filled])
        order = np.argsort(2 * places + at_close, kind="stable")
        return pd.DataFrame(
            {
                "time": self.times[places[order]],
                "symbol": self._symbols[symbols[order]],
                "at": pd.Index(["open", "close"])[at_close[order]],
                **{name: records[name][order] for name in ("units", "price", "fees")},
            }
        )

    @property
    def _symbols(self) -> pd.Index:
        return pd.Index([part.symbol for part in self._account.parts], name="symbol")


def backtest_portfolio(bars: Any, weights: Any, **options: Any) -> PortfolioResult:
    """Trades the symbols of some bars (Bars, a path or a DataFrame) on one account.

    `weights` has a row for each time and a column for each symbol: the share of the equity that is wanted at that close.
    """
    trading = portfolio_options(**options)
    bars = bars_to_trade(bars, trading)
    wanted, window = weights_by_symbol(bars, weights), whole_window(bars.series)
    return PortfolioResult(
        trade_portfolio(Ledger(bars).prices, window, wanted, trading, 1.0, bars.zoned, True), bars.zoned
    )
