"""A user's table of weights, checked and laid against the bars, and `foxrl.backtest_portfolio`."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars, Floats, Series, timeline
from foxrl.data.calendar import iso_time
from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import Record, fields_of
from foxrl.sim.accounts import from_cash
from foxrl.sim.backtest import warned_bars
from foxrl.sim.instruments import quoting, traded_units
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions, trading_options
from foxrl.sim.panel import places_in
from foxrl.sim.portfolio import CHARGES, check_same_closes, share_of, trade_window
from foxrl.sim.simulator import SHARED
from foxrl.stats.notebook import Performance
from foxrl.wording import some_of

_SHAPE = "Give a DataFrame with the times as its index and a column for each symbol."
_MOMENTS = pd.Index(["open", "close", "ruin", "drawdown"])
# The options that only an account of its own has a use for, each with a value that asks for nothing.
SEPARATE_OPTIONS = {"sizes": None, "orders": ["market"], "stops": [0], "take_profit": 0, "limit_offset": 0}


def weights_by_symbol(bars: Bars, table: Any, trading: TradingOptions, times: np.ndarray | None = None) -> list[Floats]:
    """Give each series a weight a bar. Times and symbols that the table leaves out are NaN, which gives no order.

    `times` is the bars' timeline, if it is at hand.
    """
    times = timeline(bars.series) if times is None else times
    frame = _as_frame(bars, table, len(times))
    places = _places(bars, frame, times) if isinstance(table, pd.DataFrame | pd.Series) else np.arange(len(times))
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise FoxrlError(f"The weights have two columns for {names[names.duplicated()][0]}. Keep one for each symbol.")
    if len(unknown := names.difference(pd.Index(bars.symbols), sort=False)):
        raise FoxrlError(
            f"The weights have a column {unknown[0]!r}, which is not a symbol of the bars ({some_of(bars.symbols)}). "
            "Rename or drop it."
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
        if len(one) < len(times):
            by_time = waiting_for_bars(one, by_time[places_in(times, one.time)], times, by_time, trading.fill == "open")
        found.append(by_time)
    return found


def waiting_for_bars(series: Series, own: Floats, times: np.ndarray, dated: Floats, fills_at_open: bool) -> Floats:
    """Add to the weights of a symbol's bars those that are `dated` at `times` between two of them, as on a holiday.

    For a fill at the next open, the last such weight replaces the earlier bar's. Otherwise it goes to the later bar,
    unless that has one.
    """
    later = np.searchsorted(series.time, times)
    waits = (later > 0) & (later < len(series)) & ~np.isnan(dated) & (series.time.take(later, mode="clip") != times)
    moved = np.full(len(series), np.nan)
    moved[later[waits] - fills_at_open] = dated[waits]
    first, second = (moved, own) if fills_at_open else (own, moved)
    return np.where(np.isnan(first), second, first)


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
    if index.tz is None and bars.zoned and (zone := bars.timing.zone):
        index = index.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if (index.tz is not None) != bars.zoned:
        raise FoxrlError(
            f"The bars' times have {'a' if bars.zoned else 'no'} zone, unlike the weights'. Give both alike, as "
            "bars.to_frame() has them."
        )
    given = (index.tz_convert(None) if bars.zoned else index).to_numpy("M8[ns]")
    if bars.zoned and (index == index.normalize()).all() and not np.isin(given, times).all():
        # The reader puts daily bars that are stamped at their own midnights on their dates.
        dates = index.tz_localize(None).tz_localize(bars.timing.zone or "UTC", nonexistent="shift_forward")
        given = dates.tz_convert(None).to_numpy("M8[ns]")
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
    """Check the keywords of `backtest_portfolio` or of the portfolio's env."""
    trading = trading_options(**options)
    for name, idle in SEPARATE_OPTIONS.items():
        if name in options and not np.array_equal(options[name], np.asarray(idle)):
            raise FoxrlError(
                f"A portfolio trades its weights by market orders, so it has no use for {name}. Leave it out, or use "
                "foxrl.backtest on one symbol."
            )
    return trading


class PortfolioResult(Performance):
    """docs/portfolios.md describes each member. The weights, fills and stats are made when they are first read."""

    def __init__(self, market: MarketData, weights: Sequence[Floats], trading: TradingOptions) -> None:
        bars, schedule = market.source, market.panels[0].schedule
        self._series, self._places, self._rows = bars.series, schedule.places, schedule.rows
        self._trade = partial(trade_window, market, whole_window(bars.series), weights, trading)
        self._run, self._cash = partial(SHARED.run, market, whole_window(bars.series), weights, trading), trading.cash
        self._quoting = partial(quoting, trading, columns=bars.feature_names)
        totals = self._trade(fills=False, by_bar=False)
        self._symbols = pd.Index(bars.symbols, name="symbol")
        self.equity: Floats = np.ascontiguousarray(totals["snapshots_out"]["equity"])
        self._closed_at = np.count_nonzero(totals["snapshots_out"]["is_closed_out"] == 0)
        self.times = pd.DatetimeIndex(schedule.times, tz="UTC" if bars.zoned else None, name="time")
        self.profits = pd.Series(totals["positions"]["account"]["equity"], self._symbols, name="profit")
        self.costs = pd.DataFrame(totals["positions"]["paid"], self._symbols, list(CHARGES))

    @cached_property
    def _by_bar(self) -> dict[str, Record]:
        """Trade again for the records of each bar, which take more memory than all the rest."""
        return self._trade(fills=True)

    def __getstate__(self) -> dict[str, Any]:
        """Give a copy the records in place of the kernel's buffers."""
        kept = {name: value for name, value in vars(self).items() if name not in ("_trade", "_run")}
        return kept | {"_by_bar": self._by_bar, "_metrics": self._metrics}

    @property
    def _curve(self) -> "pd.Series[float]":
        return pd.Series(from_cash(self.equity, self._cash), self.times)

    @cached_property
    def _metrics(self) -> Mapping[str, Any]:
        return self._run().metrics

    @cached_property
    def weights(self) -> pd.DataFrame:
        units = np.split(self._by_bar["marks_out"]["units"], self._rows[1:-1])
        weights = np.zeros((len(self.times), len(self._symbols)), order="F")
        for column, one, held, places in zip(weights.T, self._series, units, self._places, strict=True):
            # A symbol with no bar is valued at its last one.
            values = np.repeat(held * one.close, np.diff(places, append=len(self.times)))
            column[places[0] :] = share_of(values, self.equity[places[0] :])
        weights[self._closed_at :] = 0
        return pd.DataFrame(weights, self.times, self._symbols)

    @cached_property
    def fills(self) -> pd.DataFrame:
        by_row, forced = self._by_bar["fills_out"], self._by_bar["ruin_fills_out"]
        (rows, at_close), closed = np.nonzero(by_row["units"]), np.flatnonzero(forced["units"])
        symbols = np.r_[np.searchsorted(self._rows, rows, side="right") - 1, closed]
        places = np.r_[np.concatenate(self._places)[rows], np.full(len(closed), self._closed_at)]
        cause = "ruin" if self.equity[-1] <= 0 else "drawdown"
        moments = np.r_[at_close, np.full(len(closed), _MOMENTS.get_loc(cause))]
        order = np.argsort(places * len(_MOMENTS) + moments, kind="stable")
        labels = {
            "time": self.times[places[order]],
            "symbol": self._symbols[symbols[order]],
            "at": _MOMENTS[moments[order]],
        }
        amounts = {name: np.r_[by_row[name][rows, at_close], forced[name][closed]] for name in fields_of("Fill")}
        latest = [self._rows[i] + np.searchsorted(self._places[i], self._closed_at, "right") - 1 for i in closed]
        units, price = (
            np.concatenate(x)[[*rows, *latest]] for x in zip(*map(self._quoting, self._series), strict=True)
        )
        amounts |= {"units": traded_units(amounts["units"], units), "price": amounts["price"] * price}
        return pd.DataFrame(labels | {name: values[order] for name, values in amounts.items()})


def backtest_portfolio(bars: Any, weights: Any, **options: Any) -> PortfolioResult:
    """Trade the symbols of some bars (Bars, a path or a DataFrame) on one account.

    `weights` has a row for each time and a column for each symbol: the share of the equity wanted at that close.
    """
    trading = portfolio_options(**options)
    bars = warned_bars(bars, trading)
    check_same_closes(bars.series, trading)
    market = MarketData(bars, Inputs.SIGMA if trading.impact else Inputs.PRICES)
    return PortfolioResult(market, weights_by_symbol(bars, weights, trading, market.panels[0].schedule.times), trading)
