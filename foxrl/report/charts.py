"""Charts of a run's results, its training and its study. Titles and legends are in the page, where they can wrap."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.ticker import FuncFormatter, MaxNLocator

from foxrl.data.bars import FACTOR, Floats, Series
from foxrl.data.splits import Fold
from foxrl.report import canvas, page_text
from foxrl.report.canvas import COLOURS, HALF, THIRD, WIDE, Chart
from foxrl.report.content import Curves, Epochs, Exposures, Times
from foxrl.stats.information import Information
from foxrl.stats.metrics import drawdown
from foxrl.wording import counted

# The curves that are drawn, where a split has them: their names and colours.
LINES = {
    "agent": ("Agent", "blue"),
    "buy_and_hold": ("Buy and hold", "grey"),
    "linear": ("Linear strategy", "green"),
    "random": ("Random, same turnover", "pink"),
}
DIRECTION_STYLES = {"hold": ("grey", "o"), "long": ("blue", "^"), "short": ("red", "v"), "flat": ("green", "s")}
REWARD_COLUMNS = {
    "micro": "Mean micro",
    "opp": "Mean opp_cost",
    "popart": "Mean popart",
    "abs": "Mean |reward|",
    "fire": "Fire rate",
}

_LOG_SCALE_GROWTH = 10.0
_MAX_MARKED_EPOCHS = 30
_MAX_TRADES = 40
_MAX_IC_BARS, _LEAST_IC_TIMES = 36, 10


def equity_chart(name: str, split: Curves, wide: bool) -> Chart:
    """Draw the account's growth above its drawdown, on a scale of the split's own."""
    days, curves = date2num(split.times), []
    for key, (_, colour) in LINES.items():
        if (equity := split.equity.get(key)) is not None:
            growth = np.where(np.isfinite(equity), equity, np.nan) / equity[0]
            curves.append((COLOURS[colour], growth, -drawdown(growth)))

    agent_low = np.nanmin(curves[0][1])
    low = min(np.nanmin(curve[1]) for curve in curves)
    high = max(np.nanmax(curve[1]) for curve in curves)
    logarithmic = high > _LOG_SCALE_GROWTH and agent_low > 0
    # Costs can grind a baseline down through dozens of decades, which would flatten every other curve.
    floor = max(low, min(agent_low, 0.1))
    notes = ["Logarithmic scale, in multiples of the opening cash."] if logarithmic else []
    if logarithmic and low < floor:
        notes.append("A baseline falls below the chart.")
    if not all(np.isfinite(curve[1]).all() for curve in curves):
        notes.append("A curve stops where its equity is no longer a finite number.")
    if agent_low <= 0:
        notes.append("The account was ruined: its equity fell to zero or below.")

    def paint(upper: Axes, lower: Axes) -> None:
        for index, (colour, growth, depth) in enumerate(curves):
            width, layer = (1.7, 4) if index == 0 else (1.0, 3)
            x, y = canvas.thinned(upper, days, growth)
            y = np.log10(y.clip(min=np.finfo(np.float64).tiny)) if logarithmic else y - 1
            upper.plot(x, y, color=colour, linewidth=width, zorder=layer)
            x, y = canvas.thinned(lower, days, depth)
            lower.plot(x, y, color=colour, linewidth=0.7 * width, zorder=layer, alpha=1 if index == 0 else 0.7)
            if index == 0:
                lower.fill_between(x, y, color=colour, alpha=0.15, linewidth=0)
        if logarithmic:
            _decades_axis(upper, np.log10(floor), np.log10(high))
        else:
            canvas.percent_axis(upper)
        canvas.zero_line(upper)
        canvas.percent_axis(lower)
        canvas.time_axis(lower, days[0], days[-1])
        deepest = min(np.nanmin(curve[2]) for curve in curves) or -0.01
        lower.set_ylim(1.08 * deepest, -0.02 * deepest)
        canvas.stack_above(upper, lower, "Drawdown")

    return canvas.draw(name, WIDE if wide else HALF, (260, 90) if wide else (180, 70), paint, " ".join(notes))


def _decades_axis(axes: Axes, low: float, high: float) -> None:
    """Label base-10 logarithms as multiples. matplotlib's own log scale overflows on the gains of a planted edge."""
    margin = 0.04 * (high - low)
    if high - low < 3:
        ticks = (np.arange(np.floor(low), high)[:, None] + np.log10([1, 3])).ravel()
    else:
        ticks = np.asarray(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(low, high))
    ticks = ticks[(ticks >= low - margin) & (ticks <= high)]
    axes.set_yticks(ticks, [canvas.tick_text(10**tick) + "×" for tick in ticks])
    axes.set_ylim(low - margin, high + margin)


def exposure_chart(times: Times, exposures: Exposures) -> Chart:
    """Draw a shared account's gross and net exposure, or with one symbol its weight under its price."""
    days = date2num(times)

    def paint(*stack: Axes) -> None:
        axes = stack[-1]
        x, net = canvas.thinned(axes, days, exposures.shares["net"])
        axes.plot(x, net, color=COLOURS["blue"], linewidth=0.9, zorder=3)
        canvas.zero_line(axes)
        canvas.percent_axis(axes)
        canvas.time_axis(axes, days[0], days[-1])
        if exposures.close is None:
            axes.plot(*canvas.thinned(axes, days, exposures.shares["gross"]), color=COLOURS["orange"], linewidth=1.3)
        else:
            stack[0].plot(*canvas.thinned(axes, days, exposures.close), color=COLOURS["grey"], linewidth=0.9)
            canvas.stack_above(stack[0], axes, "Weight")

    return canvas.draw("exposure", WIDE, (180,) if exposures.close is None else (140, 100), paint)


def ic_chart(found: Information) -> Chart:
    """Draw the mean information coefficient of equal stretches of time, and that of all."""
    count = int(np.clip(len(found.times) // _LEAST_IC_TIMES, 1, _MAX_IC_BARS))
    days = date2num(found.times.view("M8[ns]"))
    starts = np.linspace(0, len(days), count, endpoint=False).astype(int)
    means = np.add.reduceat(found.by_time, starts) / np.diff(starts, append=len(days))

    def paint(axes: Axes) -> None:
        colours = [COLOURS["blue" if mean >= 0 else "red"] for mean in means]
        axes.bar(days[starts], means, 0.9 * np.diff(days[starts], append=days[-1]), align="edge", color=colours)
        axes.axhline(found.ic, color=COLOURS["ink"], linewidth=1.3)
        canvas.zero_line(axes)
        canvas.time_axis(axes, days[0], days[-1])

    return canvas.draw(
        "ic", WIDE, (170,), paint, f"Each bar is the mean of about {counted(len(days) // count, 'time')}."
    )


def trade_chart(name: str, series: Series, trades: pd.DataFrame) -> Chart:
    """Draw the close, with only the latest of a backtest's trades: more would hide the price."""
    times, close, total, marks = series.time, series.close, len(trades), trades.tail(_MAX_TRADES)
    marks = marks.assign(
        **{end: np.searchsorted(times, marks[f"{end}_time"].dt.tz_localize(None)) for end in ("entry", "exit")}
    )
    for fill in ("entry", "exit"):  # the close is adjusted, and they are as traded
        marks[f"{fill}_price"] *= series.column(FACTOR)[marks[fill]]
    first, last = 0, len(times) - 1
    note = f"{counted(total, 'trade')}." if total else "No trades."
    if total > _MAX_TRADES:
        first, end = int(marks["entry"].min()), int(marks["exit"].max())
        last = min(last, end + 1 + (end - first) // 30)
        span = f"{page_text.moment(times[first])} to {page_text.moment(times[last])}"
        note = f"The last {_MAX_TRADES} of {total:,} trades, {span}. They are the latest, not a selection of the best."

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
        x = np.array(own[["entry", "exit", "gap"]])
        y = np.array(own[["entry_price", "exit_price", "gap"]])
        closed = ~own["open"].to_numpy()
        y[~closed, 1] = last_close
        axes.plot(x.ravel(), y.ravel(), color=colour, linewidth=1.3)
        axes.plot(x[:, 0], y[:, 0], marker, color=colour, markersize=10, markeredgecolor="white", zorder=4)
        axes.plot(x[closed, 1], y[closed, 1], "o", color=colour, markerfacecolor="white", markersize=6, zorder=3)


def learning_chart(epochs: Epochs, chosen: int | None) -> Chart:
    """Draw the training against the validation Sharpe ratio, by epoch."""
    styles = {"sharpe/train": ("grey", "s"), "sharpe/validation": ("blue", "o")}
    return canvas.draw("learning", WIDE, (200,), lambda axes: _paint_epochs(axes, epochs, chosen, styles))


def reward_chart(epochs: Epochs, chosen: int | None, column: str) -> Chart:
    """Draw one column of the reward decomposition by epoch, with a line for each direction."""
    styles = {f"reward_decomp/{direction}/{column}": style for direction, style in DIRECTION_STYLES.items()}
    return canvas.draw(f"reward-{column}", THIRD, (130,), lambda axes: _paint_epochs(axes, epochs, chosen, styles))


def _paint_epochs(axes: Axes, epochs: Epochs, chosen: int | None, styles: Mapping[str, tuple[str, str]]) -> None:
    for tag, (colour, marker) in styles.items():
        x, y = canvas.thinned(axes, np.arange(len(epochs)) + 1, np.array([metrics[tag] for metrics in epochs]))
        shown = marker if len(y) <= _MAX_MARKED_EPOCHS else None
        axes.plot(x, y, color=COLOURS[colour], linewidth=1.3, marker=shown, markersize=4)
    margin = max(0.5, 0.01 * (len(epochs) - 1))
    axes.set(xlim=(1 - margin, len(epochs) + margin), xlabel="Epoch")
    locator = MaxNLocator(canvas.tick_room(axes, 55), integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    canvas.zero_line(axes)
    if chosen is not None:
        axes.axvline(chosen, color=COLOURS["ink"], linewidth=1, linestyle=(0, (4, 3)))


def seed_chart(sharpes: Floats, ensemble: float | None) -> Chart:
    """Draw a dot for each seed's Sharpe ratio on the test bars."""
    if not np.isfinite(sharpes).any():
        return Chart("", note="No seed has a Sharpe ratio to draw.")

    def paint(axes: Axes) -> None:
        # Side by side in seed order, so that equal scores do not hide one another.
        x = np.linspace(-0.25, 0.25, len(sharpes) + 2)[1:-1]
        size = 7 if len(sharpes) <= 32 else 3
        axes.plot(x, sharpes, "o", color=COLOURS["blue"], alpha=0.7, markersize=size, markeredgewidth=0)
        if ensemble is not None:
            axes.plot([-0.32, 0.32], [ensemble] * 2, color=COLOURS["ink"], linewidth=1.7)
        axes.set_xticks([0], ["test"])
        axes.set_xlim(-0.5, 0.5)
        axes.margins(y=0.1)
        canvas.zero_line(axes)

    return canvas.draw("seeds", HALF, (190,), paint)


def null_chart(real: float, null_scores: Sequence[float]) -> Chart:
    """Draw a histogram of the null markets' scores, with the real one as a line."""
    scores = np.array(null_scores)
    drawn = np.append(scores, real)
    span = float(np.ptp(drawn)) or 1.0
    width = max(np.ptp(scores) / np.clip(2 * np.sqrt(len(scores)), 6, 40), span / 60)

    # One bin starts exactly at the real score, so that no bar mixes nulls that reach it with nulls that do not.
    bins, counts = np.unique(np.floor((scores - real) / width), return_counts=True)
    centres, note = real + (bins + 0.5) * width, ""
    if np.ptp(scores) == 0:
        centres, note = scores[:1], f"Every null drawn scored {page_text.number(scores[0])}."
    colours = [COLOURS["orange" if index >= 0 else "pale"] for index in bins]

    def paint(axes: Axes) -> None:
        axes.bar(centres, counts, width=0.92 * width, color=colours)
        low, high = drawn.min() - width - 0.04 * span, drawn.max() + width + 0.04 * span
        if np.ptp(drawn) == 0:
            low, high = low - 0.5, high + 0.5
        axes.set(xlim=(low, high), ylim=(0, 1.18 * counts.max()))
        axes.set(xlabel="Sharpe ratio of the timing part", ylabel="Null markets")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        canvas.label_numbers(axes.xaxis)
        axes.axvline(real, color=COLOURS["blue"], linewidth=2.2)
        on_left = real > (low + high) / 2
        axes.annotate(
            f"Real market: {page_text.number(real)}",
            (real, 1),
            xycoords=("data", "axes fraction"),
            xytext=(-8 if on_left else 8, -3),
            textcoords="offset points",
            horizontalalignment="right" if on_left else "left",
            verticalalignment="top",
            color=COLOURS["blue"],
            fontweight="bold",
        )

    return canvas.draw("nulls", WIDE, (220,), paint, note)


def fold_chart(folds: Sequence[Mapping[str, Any]]) -> Chart:
    """Draw each fold's training, validation and test windows along one time axis."""
    ends = [fold[window][end] for fold in folds for window in Fold._fields for end in ("start", "end")]
    windows = date2num(pd.to_datetime(ends, format="ISO8601")).reshape(len(folds), 3, 2)

    def paint(axes: Axes) -> None:
        for part, colour in enumerate(("pale", "orange", "blue")):
            start, end = windows[:, part].T
            axes.barh(range(len(folds)), end - start, left=start, height=0.62, color=COLOURS[colour])
        rows = range(0, len(folds), -(-len(folds) // 16))
        axes.set_yticks(rows, [f"Fold {row + 1}" for row in rows])
        axes.set_ylim(len(folds) - 0.4, -0.5)
        axes.grid(False)
        canvas.time_axis(axes, windows.min(), windows.max())

    return canvas.draw("folds", WIDE, (28 * min(len(folds), 16),), paint)
