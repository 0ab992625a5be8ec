"""Entries and exits on the price."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from foxrl.data.bars import Series
from foxrl.report import canvas, page_text
from foxrl.report.canvas import COLOURS, WIDE, Chart
from foxrl.wording import counted

MAX_TRADES = 40


def trade_chart(name: str, series: Series, trades: pd.DataFrame) -> Chart:
    """A chart of the close, with the latest `MAX_TRADES` of a backtest's trades: more would hide the price."""
    times, close, total, marks = series.time, series.close, len(trades), trades.tail(MAX_TRADES)
    marks = marks.assign(
        **{end: np.searchsorted(times, marks[f"{end}_time"].dt.tz_localize(None)) for end in ("entry", "exit")}
    )
    first, last = 0, len(times) - 1
    note = f"{counted(total, 'trade')}." if total else "No trades."
    if total > MAX_TRADES:
        first, end = int(marks["entry"].min()), int(marks["exit"].max())
        last = min(last, end + 1 + (end - first) // 30)
        span = f"{page_text.moment(times[first])} to {page_text.moment(times[last])}"
        note = f"The last {MAX_TRADES} of {total:,} trades, {span}. They are the latest, not a selection of the best."

    def paint(axes: Axes) -> None:
        # Bars are evenly spaced, so that nights and weekends take no room from the trades.
        bars = np.arange(first, last + 1)
        axes.plot(*canvas.thinned(axes, bars, close[bars]), color=COLOURS["grey"], linewidth=0.9, alpha=0.8)
        _paint_trades(axes, marks, close[-1])
        ticks = np.unique(np.linspace(first, last, 2 * canvas.tick_room(axes, 150) + 1)[1::2].round().astype(int))
        axes.set_xticks(ticks, [page_text.moment(time) for time in times[ticks]])

    return canvas.draw(name, WIDE, (230,), paint, note)


def _paint_trades(axes: Axes, marks: pd.DataFrame, last_close: float) -> None:
    for side, colour, marker in (("long", COLOURS["blue"], "^"), ("short", COLOURS["red"], "v")):
        own = marks[marks["side"] == side].assign(gap=np.nan)
        x, y = np.array(own[["entry", "exit", "gap"]]), np.array(own[["entry_price", "exit_price", "gap"]])
        closed = ~own["open"].to_numpy()
        y[~closed, 1] = last_close
        axes.plot(x.ravel(), y.ravel(), color=colour, linewidth=1.3)
        axes.plot(x[:, 0], y[:, 0], marker, color=colour, markersize=10, markeredgecolor="white", zorder=4)
        axes.plot(x[closed, 1], y[closed, 1], "o", color=colour, markerfacecolor="white", markersize=6, zorder=3)
