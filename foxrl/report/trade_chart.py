"""Entries and exits on the price."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from foxrl.report import canvas, page_text
from foxrl.report.canvas import COLOURS, WIDE, Chart
from foxrl.report.content import SymbolTrades

MAX_TRADES = 40


@dataclass(frozen=True)
class _Marks:
    """Trades as bar indexes and prices."""

    entry_bar: NDArray[np.intp]
    exit_bar: NDArray[np.intp]
    entry_price: NDArray[np.float64]
    exit_price: NDArray[np.float64]
    is_long: NDArray[np.bool_]
    is_open: NDArray[np.bool_]


def trade_chart(name: str, market: SymbolTrades) -> Chart | None:
    """The close, with the latest `MAX_TRADES` trades: more would hide the price. None for a symbol with no bars."""
    times, close = canvas.as_times(market.times), np.asarray(market.close, dtype=np.float64)
    if len(times) == 0:
        return None
    total = len(market.trades)
    marks = _marks(market.trades.tail(MAX_TRADES), times, close) if total else None
    first, last = 0, len(times) - 1
    note = f"{page_text.counted(total, 'trade')}." if total else "No trades."
    if marks is not None and total > MAX_TRADES:
        first = int(marks.entry_bar.min())
        end = int(marks.exit_bar.max())
        last = min(last, end + 1 + (end - first) // 30)
        span = f"{page_text.moment(times[first])} to {page_text.moment(times[last])}"
        note = f"The last {MAX_TRADES} of {total:,} trades, {span}. They are the latest, not a selection of the best."

    def paint(axes: Axes) -> None:
        # Bars are evenly spaced, so that nights and weekends take no room from the trades.
        bars = np.arange(first, last + 1)
        axes.plot(*canvas.thinned(axes, bars, close[bars]), color=COLOURS["grey"], linewidth=0.9, alpha=0.8)
        if marks is not None:
            _paint_trades(axes, marks)
        ticks = np.unique(np.linspace(first, last, 2 * canvas.tick_room(axes, 150) + 1)[1::2].round().astype(int))
        axes.set_xticks(ticks, [page_text.moment(time) for time in times[ticks]])

    return canvas.draw(name, WIDE, (230,), paint, note)


def _marks(trades: pd.DataFrame, times: NDArray[Any], close: NDArray[np.float64]) -> _Marks:
    def bars_of(column: pd.Series) -> NDArray[np.intp]:
        return np.searchsorted(times, canvas.as_times(column)).clip(max=len(times) - 1)

    side = trades["side"]
    is_long = side > 0 if pd.api.types.is_numeric_dtype(side) else side.astype(str).str.lower() == "long"
    is_open = trades["exit_time"].isna() | trades.get("is_open", False)
    return _Marks(
        entry_bar=bars_of(trades["entry_time"]),
        exit_bar=np.where(is_open, len(times) - 1, bars_of(trades["exit_time"].fillna(trades["entry_time"]))),
        entry_price=trades["entry_price"].to_numpy(np.float64),
        exit_price=np.where(is_open, close[-1], trades["exit_price"].to_numpy(np.float64)),
        is_long=is_long.to_numpy(bool),
        is_open=is_open.to_numpy(bool),
    )


def _paint_trades(axes: Axes, marks: _Marks) -> None:
    for side, colour, marker in ((marks.is_long, COLOURS["blue"], "^"), (~marks.is_long, COLOURS["red"], "v")):
        gaps = np.full(np.count_nonzero(side), np.nan)
        x = np.column_stack([marks.entry_bar[side], marks.exit_bar[side], gaps])
        y = np.column_stack([marks.entry_price[side], marks.exit_price[side], gaps])
        axes.plot(x.ravel(), y.ravel(), color=colour, linewidth=1.3)
        axes.plot(x[:, 0], y[:, 0], marker, color=colour, markersize=10, markeredgecolor="white", zorder=4)
        closed = ~marks.is_open[side]
        axes.plot(x[closed, 1], y[closed, 1], "o", color=colour, markerfacecolor="white", markersize=6, zorder=3)
