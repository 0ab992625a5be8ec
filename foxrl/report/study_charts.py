"""Charts of a study: the real score among the nulls', and the walk-forward folds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.ticker import MaxNLocator

from foxrl.data.splits import Fold
from foxrl.report import canvas, page_text
from foxrl.report.canvas import COLOURS, WIDE, Chart


def null_chart(real: float, null_scores: Sequence[float], label: str) -> Chart | None:
    """A histogram of the null markets' scores, with the real one as a line. None if there are no nulls."""
    if not len(scores := np.array(null_scores)):
        return None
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
        axes.set(xlim=(low, high), ylim=(0, 1.18 * counts.max()), xlabel=label, ylabel="Null markets")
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
    """A chart of each fold's training, validation and test windows along one time axis."""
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
