"""A picture of an episode so far."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray

from foxrl.data.bars import FACTOR
from foxrl.data.splits import Rows
from foxrl.sim.backtest import run_accounts
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions

_BARS_SHOWN = 200


def draw_episode(
    market: MarketData, index: int, first_bar: int, actions: Sequence[int], options: TradingOptions
) -> NDArray[np.uint8]:
    """Draw the latest prices with the trades on them, above the equity, as an RGB array."""
    series, stop = market.series[index], first_bar + len(actions) + 1
    result = run_accounts(market, [Rows(index, first_bar, stop)], [np.array([*actions, 0])], options)[0]
    shown = np.arange(max(stop - _BARS_SHOWN, 0), stop)

    figure = Figure(figsize=(8, 4.8), dpi=100, layout="constrained")
    prices, equity = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    prices.vlines(shown, series.low[shown], series.high[shown], color="#c8ccd2", linewidth=1)
    prices.plot(shown, series.close[shown], color="#333a45", linewidth=1)
    trades = result.trades
    marks = (
        ("long", "entry", trades[trades["side"] == "long"], "^", "#0072b2"),
        ("short", "entry", trades[trades["side"] == "short"], "v", "#d55e00"),
        ("exit", "exit", trades[~trades["open"]], "x", "#333a45"),
    )
    for label, end, some, marker, colour in marks:
        bars = np.searchsorted(series.time, some[f"{end}_time"].to_numpy())
        recent = bars >= shown[0]
        adjusted = some[f"{end}_price"] * series.column(FACTOR)[bars]
        prices.scatter(bars[recent], adjusted[recent], marker=marker, color=colour, label=label, zorder=3)
    # Above the axes, where its markers cannot be taken for trades.
    prices.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)
    prices.set_title(series.symbol, loc="left", parse_math=False)
    traded = shown[shown >= first_bar]
    equity.plot(traded, result.equity[traded - first_bar], color="#0072b2")
    equity.set(xlabel="bar", ylabel="equity")

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
