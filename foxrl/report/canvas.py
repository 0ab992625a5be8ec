"""What all charts share: colours, axes, thinning, and the way from a matplotlib figure to inline SVG."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from foxrl.data.bars import Floats

# Okabe and Ito's palette, whose hues stay apart under the common kinds of colour blindness.
COLOURS = {
    "blue": "#0072b2",
    "sky": "#56b4e9",
    "orange": "#e69f00",
    "red": "#d55e00",
    "green": "#009e73",
    "pink": "#cc79a7",
    "grey": "#6b7480",
    "pale": "#c3cad3",
    "ink": "#1c2530",
}

# Widths in CSS pixels of a chart that fills the page, half of it and a third of it.
WIDE, HALF, THIRD = 1000, 484, 312

_LEFT, _RIGHT, _TOP, _BOTTOM, _GAP = 70, 22, 10, 44, 30
_STYLE = {
    "svg.fonttype": "none",  # text stays text, so the browser finds a font for any script
    "text.parse_math": False,
    "font.size": 12,
    "text.color": "#566170",
    "axes.labelcolor": "#566170",
    "axes.edgecolor": COLOURS["pale"],
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "axes.titley": 1.0,  # or each title's place is found by measuring all the labels
    "grid.color": "#e9ecf0",
    "xtick.color": COLOURS["pale"],
    "xtick.labelcolor": "#566170",
    "ytick.labelcolor": "#566170",
    "ytick.left": False,
    "figure.facecolor": "none",
    "path.simplify": False,  # `thin` has done it, with a promise about extremes
}
# By the ticks' step: years, months, days, hours, minutes, seconds.
_DATE_FORMATS: dict[str, Any] = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
    "offset_formats": ["", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"],
}
_STYLE_LOCK = threading.Lock()


@dataclass(frozen=True)
class Chart:
    """Inline SVG (empty if there is nothing to draw), and a sentence on anything that the drawing leaves out."""

    svg: str
    compact_svg: str = ""
    """A wide chart drawn again at half the width, for narrow windows, where shrinking it would shrink its text."""
    note: str = ""


@contextmanager
def report_style() -> Iterator[None]:
    """Style the charts that are drawn inside. matplotlib keeps its options in global settings, which are put back."""
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    settings: Any = defaults | _STYLE
    with _STYLE_LOCK, matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r"Glyph \d+ .*missing from")
        warnings.filterwarnings("ignore", message="Matplotlib currently does not support .* natively")
        yield


def draw(name: str, width: int, heights: Sequence[int], paint: Callable[..., None], note: str = "") -> Chart:
    """Let `paint` draw a chart on a stack of axes of the given heights. `name` must be unique on the page."""
    compact = _svg(f"{name}-compact", HALF, heights, paint) if width == WIDE else ""
    return Chart(_svg(name, width, heights, paint), compact, note)


def _svg(name: str, width: int, heights: Sequence[int], paint: Callable[..., None]) -> str:
    # Fixed margins: an automatic layout would draw everything twice to measure it.
    height = _TOP + sum(heights) + _GAP * (len(heights) - 1) + _BOTTOM
    figure = Figure(figsize=(width / 72, height / 72), dpi=72)
    top, stack = height - _TOP, []
    for part in heights:
        axes = figure.add_axes((_LEFT / width, (top - part) / height, 1 - (_LEFT + _RIGHT) / width, part / height))
        axes.yaxis.set_major_locator(MaxNLocator(max(3, part // 32), steps=[1, 2, 2.5, 5, 10]))
        label_numbers(axes.yaxis)
        stack.append(axes)
        top -= part + _GAP
    paint(*stack)

    text = io.StringIO()
    # Clip paths and markers are found by id across the whole page, and the salt keeps each chart's apart.
    with matplotlib.rc_context({"svg.hashsalt": name}):
        FigureCanvasSVG(figure).print_svg(text, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    body = text.getvalue().partition("<svg")[2].partition(">")[2]
    return f'<svg viewBox="0 0 {width} {height}">' + re.sub(r'<g id="[^"]*"', "<g", body)


def tick_text(value: float) -> str:
    if abs(value) >= 1e6 or 0 < abs(value) < 1e-4:
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.5g}").replace("-", "−")
    return f"{value + 0.0:,.7g}".replace("-", "−")


def label_numbers(axis: Axis, scale: float = 1.0, unit: str = "") -> None:
    def label(value: float, _: int | None) -> str:
        # Ticks are sums of steps, so the one at zero can come out as 1e-17.
        is_zero = abs(value) < 1e-9 * np.ptp(axis.get_view_interval())
        return tick_text(0.0 if is_zero else scale * value) + unit

    axis.set_major_formatter(FuncFormatter(label))


def percent_axis(axes: Axes) -> None:
    label_numbers(axes.yaxis, 100, "%")


def zero_line(axes: Axes) -> None:
    axes.axhline(0, color=COLOURS["pale"], linewidth=1, zorder=1)


def tick_room(axes: Axes, pixels_each: int) -> int:
    """Count the labels of the given width that fit along the axes."""
    return max(2, int(axes.bbox.width // pixels_each))


def time_axis(axes: Axes, first: float, last: float) -> None:
    """Span the x axis between two of matplotlib's date numbers."""
    axes.set_xlim((first, last) if last > first else (first - 1, first + 1))
    locator = AutoDateLocator(minticks=2, maxticks=tick_room(axes, 60))
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, **_DATE_FORMATS))


def stack_above(upper: Axes, lower: Axes, lower_title: str) -> None:
    """Give the upper axes the lower ones' span, which only the lower ones label."""
    upper.set(xlim=lower.get_xlim(), xticks=[])
    upper.spines["bottom"].set_visible(False)
    lower.set_title(lower_title, loc="left", fontsize=12, pad=7, y=1)


def thin(values: Floats, buckets: int) -> NDArray[np.intp]:
    """Choose the indexes to draw: both ends, and the lowest and highest finite value of each of `buckets` runs."""
    if len(values) <= 2 * buckets:
        return np.arange(len(values))
    size = -(-len(values) // buckets)
    rows = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    finite, starts = np.isfinite(rows), np.arange(len(rows)) * size
    lowest = np.where(finite, rows, np.inf).argmin(axis=1)
    highest = np.where(finite, rows, -np.inf).argmax(axis=1)
    return np.unique(np.concatenate([[0, len(values) - 1], starts + lowest, starts + highest]))


def thinned(axes: Axes, x: NDArray[Any], values: Floats) -> tuple[NDArray[Any], Floats]:
    """Thin a curve's x and y to about one point for each pixel of the axes' width."""
    kept = thin(values, int(axes.bbox.width) // 2)
    return x[kept], values[kept]
