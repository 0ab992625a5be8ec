"""Charts of a study: the real score among the nulls', and the walk-forward folds."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from foxrl.report import canvas, page_text
from foxrl.report.canvas import COLOURS, WIDE, Chart
from foxrl.report.content import Fold, Study


def null_chart(study: Study) -> Chart | None:
    """A histogram of the null markets' scores, with the real one as a line. None if no null has a score."""
    scores = np.asarray(study.null_scores, dtype=np.float64)
    known = scores[np.isfinite(scores)]
    if len(known) == 0:
        return None
    real = study.real_score if study.real_score is not None and np.isfinite(study.real_score) else None
    drawn = known if real is None else np.append(known, real)
    span = float(np.ptp(drawn)) or 1.0
    width = max(np.ptp(known) / np.clip(2 * np.sqrt(len(known)), 6, 40), span / 60)
    notes = [] if real is not None else ["The real market has no score to draw."]
    if len(known) < len(scores):
        notes.append(f"Not drawn: {page_text.counted(len(scores) - len(known), 'null market')} with no score.")

    # One bin starts exactly at the real score, so that no bar mixes nulls that reach it with nulls that do not.
    anchor = known.min() if real is None else real
    bins, counts = np.unique(np.floor((known - anchor) / width), return_counts=True)
    if np.ptp(known) == 0:
        centres = known[:1]
        notes.append(f"Every null drawn scored {page_text.number(known[0])}.")
    else:
        centres = anchor + (bins + 0.5) * width
    colours = [COLOURS["orange" if real is not None and index >= 0 else "pale"] for index in bins]

    def paint(axes: Axes) -> None:
        axes.bar(centres, counts, width=0.92 * width, color=colours)
        low, high = drawn.min() - width - 0.04 * span, drawn.max() + width + 0.04 * span
        if np.ptp(drawn) == 0:
            low, high = low - 0.5, high + 0.5
        axes.set(xlim=(low, high), ylim=(0, 1.18 * counts.max()), xlabel=study.score_name, ylabel="Null markets")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        canvas.label_numbers(axes.xaxis)
        if real is not None:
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

    return canvas.draw("nulls", WIDE, (220,), paint, " ".join(notes))


def fold_chart(folds: Sequence[Fold]) -> Chart:
    """Each fold's training, validation and test windows along one time axis."""
    times = canvas.as_times([time for fold in folds for time in (*fold.train, *fold.validation, *fold.test)])
    windows = canvas.positions(times).reshape(len(folds), 3, 2)

    def paint(axes: Axes) -> None:
        for part, colour in enumerate(("pale", "orange", "blue")):
            start, end = windows[:, part].T
            axes.barh(range(len(folds)), end - start, left=start, height=0.62, color=COLOURS[colour])
        rows = range(0, len(folds), -(-len(folds) // 16))
        axes.set_yticks(rows, [f"Fold {row + 1}" for row in rows])
        axes.set_ylim(len(folds) - 0.4, -0.5)
        axes.grid(False)
        canvas.time_axis(axes, np.sort(times))

    return canvas.draw("folds", WIDE, (28 * min(len(folds), 16),), paint)
