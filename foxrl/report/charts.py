"""Charts of a strategy's results and of its training. Titles and legends are in the page, where they can wrap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from foxrl.report import canvas, page_text
from foxrl.report.canvas import COLOURS, HALF, THIRD, WIDE, Chart
from foxrl.report.content import CostSweep, Floats, History, Performance, SeedSpread, Split
from foxrl.stats.metrics import drawdown

DIRECTIONS = (("Hold", "grey", "o"), ("Long", "blue", "^"), ("Short", "red", "v"), ("Flat", "green", "s"))
REWARD_COLUMNS = ("Mean micro", "Mean opp_cost", "Mean popart", "Mean |reward|", "Fire rate")

_LOG_SCALE_GROWTH = 10.0
_MAX_MARKED_EPOCHS = 30


class Strategy(NamedTuple):
    name: str
    colour: str
    result: Performance


def strategies(split: Split) -> list[Strategy]:
    """The agent, then the baselines that the split has."""
    rows = (
        ("Agent", "blue", split.agent),
        ("Buy and hold", "grey", split.buy_and_hold),
        ("Ridge regression", "orange", split.ridge),
        ("Random, same turnover", "pink", split.random),
    )
    return [Strategy(name, colour, result) for name, colour, result in rows if result is not None]


def equity_chart(name: str, split: Split, wide: bool) -> Chart | None:
    """Growth of the account above its drawdown, on a scale of the split's own. None for a split with no bars."""
    times = canvas.as_times(split.times)
    if len(times) == 0:
        return None
    curves = []
    for strategy in strategies(split):
        equity = np.asarray(strategy.result.equity, dtype=np.float64)
        if equity.shape != times.shape:
            raise ValueError(f"{split.name}: {strategy.name} has {len(equity)} equity values for {len(times)} times")
        growth = np.where(np.isfinite(equity), equity, np.nan) / equity[0]
        curves.append((COLOURS[strategy.colour], growth, -drawdown(growth)))

    agent_low = np.nanmin(curves[0][1])
    low, high = min(np.nanmin(curve[1]) for curve in curves), max(np.nanmax(curve[1]) for curve in curves)
    logarithmic = high > _LOG_SCALE_GROWTH and agent_low > 0
    # Costs can grind a baseline down through dozens of decades, which would flatten every other curve.
    floor = max(low, min(agent_low, 0.1))
    notes = ["Logarithmic scale, in multiples of the opening cash."] if logarithmic else []
    if logarithmic and low < floor:
        notes.append("A baseline falls below the chart.")
    if not all(np.isfinite(curve[1]).all() for curve in curves):
        notes.append("A curve stops where its equity is no longer a finite number.")
    if agent_low <= 0:
        notes.append("The agent's account was ruined: its equity fell to zero or below.")

    def paint(upper: Axes, lower: Axes) -> None:
        for index, (colour, growth, depth) in enumerate(curves):
            width, layer = (1.7, 4) if index == 0 else (1.0, 3)
            x, y = canvas.thinned(upper, times, growth)
            y = np.log10(y.clip(min=np.finfo(np.float64).tiny)) if logarithmic else y - 1
            upper.plot(x, y, color=colour, linewidth=width, zorder=layer)
            x, y = canvas.thinned(lower, times, depth)
            lower.plot(x, y, color=colour, linewidth=0.7 * width, zorder=layer, alpha=1 if index == 0 else 0.7)
            if index == 0:
                lower.fill_between(x, y, color=colour, alpha=0.15, linewidth=0)
        if logarithmic:
            _decades_axis(upper, np.log10(floor), np.log10(high))
        else:
            canvas.percent_axis(upper)
        canvas.zero_line(upper)
        canvas.percent_axis(lower)
        canvas.time_axis(lower, times)
        deepest = min(np.nanmin(curve[2]) for curve in curves) or -0.01
        lower.set_ylim(1.08 * deepest, -0.02 * deepest)
        upper.set(xlim=lower.get_xlim(), xticks=[])
        upper.spines["bottom"].set_visible(False)
        lower.set_title("Drawdown", loc="left", fontsize=12, pad=7, y=1)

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


def epoch_numbers(history: History) -> NDArray[np.integer]:
    return np.arange(1, len(history.train_sharpe) + 1) if history.epochs is None else np.asarray(history.epochs)


def learning_chart(history: History) -> Chart:
    """Training against validation Sharpe ratio, by epoch."""

    def paint(axes: Axes) -> None:
        _plot_by_epoch(axes, history, history.train_sharpe, "grey", "s")
        _plot_by_epoch(axes, history, history.validation_sharpe, "blue", "o")
        _epoch_axis(axes, history)

    scores = np.array([history.train_sharpe, history.validation_sharpe], dtype=np.float64)
    if not np.isfinite(scores).any():
        return Chart("", note="No epoch has a Sharpe ratio, as when nothing is traded.")
    note = "" if np.isfinite(scores).all() else "An epoch with no point has no Sharpe ratio, as when nothing is traded."
    return canvas.draw("learning", WIDE, (200,), paint, note)


def reward_chart(history: History, column: int) -> Chart:
    """One column of the reward decomposition by epoch, with a line for each direction."""
    values = np.asarray(history.reward_decomposition)[:, :, column]

    def paint(axes: Axes) -> None:
        for row, (_, colour, marker) in enumerate(DIRECTIONS):
            _plot_by_epoch(axes, history, values[:, row], colour, marker)
        _epoch_axis(axes, history)

    return canvas.draw(f"reward-{column}", THIRD, (130,), paint)


def _plot_by_epoch(axes: Axes, history: History, values: Floats, colour: str, marker: str) -> None:
    x, y = canvas.thinned(axes, epoch_numbers(history), np.asarray(values, dtype=np.float64))
    # A point between two gaps has no line to show it, so it always gets a marker.
    known = np.pad(np.isfinite(y), 1)
    marked = known[1:-1] & ((len(y) <= _MAX_MARKED_EPOCHS) | ~(known[:-2] | known[2:]))
    axes.plot(x, y, color=COLOURS[colour], linewidth=1.3, marker=marker, markersize=4, markevery=marked.tolist())


def _epoch_axis(axes: Axes, history: History) -> None:
    epochs = epoch_numbers(history)
    margin = max(0.5, 0.01 * (epochs[-1] - epochs[0]))
    axes.set_xlim(epochs[0] - margin, epochs[-1] + margin)
    canvas.whole_number_axis(axes, "Epoch")
    canvas.zero_line(axes)
    if history.chosen_epoch is not None:
        axes.axvline(history.chosen_epoch, color=COLOURS["ink"], linewidth=1, linestyle=(0, (4, 3)))


def cost_chart(sweep: CostSweep) -> Chart:
    """Total return at each multiple of the costs."""
    returns = np.array([result.total_return for result in sweep.results], dtype=np.float64)

    def paint(axes: Axes) -> None:
        colours = [COLOURS["blue" if result.multiple == 1 else "pale"] for result in sweep.results]
        bars = axes.bar(range(len(returns)), np.where(np.isfinite(returns), returns, 0), width=0.55, color=colours)
        axes.bar_label(bars, [page_text.gain(value) for value in returns], padding=4)
        axes.set_xticks(range(len(returns)), [f"{result.multiple:g}×" for result in sweep.results])
        axes.set_xlabel("Multiple of the costs")
        axes.use_sticky_edges = False
        axes.margins(0.06, 0.2)
        canvas.percent_axis(axes)
        canvas.zero_line(axes)

    return canvas.draw("costs", HALF, (170,), paint)


def seed_chart(spreads: Sequence[SeedSpread]) -> Chart:
    """A dot for each agent's Sharpe ratio, in a column for each split or fold."""
    if not any(np.isfinite(np.asarray(spread.sharpes, dtype=np.float64)).any() for spread in spreads):
        return Chart("", note="No agent has a Sharpe ratio to draw.")

    def paint(axes: Axes) -> None:
        for column, spread in enumerate(spreads):
            sharpes = np.asarray(spread.sharpes, dtype=np.float64)
            # Side by side in seed order, so that equal scores do not hide one another.
            x = column + np.linspace(-0.25, 0.25, len(sharpes) + 2)[1:-1]
            size = 7 if len(sharpes) <= 32 else 3
            axes.plot(x, sharpes, "o", color=COLOURS["blue"], alpha=0.7, markersize=size, markeredgewidth=0)
            if spread.ensemble is not None:
                axes.plot([column - 0.32, column + 0.32], [spread.ensemble] * 2, color=COLOURS["ink"], linewidth=1.7)
        step = -(-len(spreads) // canvas.tick_room(axes, 65))
        axes.set_xticks(range(0, len(spreads), step), [spread.split for spread in spreads[::step]])
        axes.set_xlim(-0.5, len(spreads) - 0.5)
        axes.margins(y=0.1)
        canvas.zero_line(axes)

    return canvas.draw("seeds", HALF, (190,), paint)
