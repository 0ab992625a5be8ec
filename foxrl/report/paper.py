"""The report.html of a paper journal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num

from foxrl.data.bars import Floats
from foxrl.report import canvas
from foxrl.report.canvas import COLOURS, WIDE, Chart
from foxrl.report.content import MAX_TRADE_SYMBOLS, Times
from foxrl.report.html import templates
from foxrl.stats.metrics import drawdown

_MOST_ROWS = 200


class Range(NamedTuple):
    """What the test bars gave reason to expect of the equity, at an account's last times."""

    low: Floats
    high: Floats
    drawdown: float  # their deepest


class PaperAccount(NamedTuple):
    name: str  # empty for a portfolio
    times: Times
    equity: Floats
    cash: float
    expected: Range | None

    @property
    def drawdowns(self) -> Floats:
        return drawdown(np.append(self.cash, self.equity))[1:]


class Position(NamedTuple):
    symbol: str
    units: float
    close: float
    time: np.datetime64  # of that close
    value: float
    weight: float | None


@dataclass(frozen=True, kw_only=True)
class PaperPage:
    """Strings are plain text, which the page escapes."""

    command = "paper"
    title: str
    subtitle: str
    accounts: Sequence[PaperAccount]
    standard_errors: float  # the half width of their ranges
    positions: Sequence[Position]
    journal: pd.DataFrame
    warnings: Sequence[tuple[str, str]]  # each after its time, the oldest first
    outside: Sequence[str]  # those of the warnings that say that the results are out of range now
    notes: Sequence[str]
    refusal: str | None


def render_paper(page: PaperPage) -> str:
    """Render the whole page as HTML, to be saved as UTF-8."""
    journal, shown = page.journal, page.accounts[:MAX_TRADE_SYMBOLS]
    with canvas.report_style():
        charts = [(one, _equity_chart(f"equity-{index}", one)) for index, one in enumerate(shown)]
    orders = journal[(journal["event"] == "order") & (journal["time"] == journal["time"].max())]
    booked = journal[journal["event"].isin(["fill", "split", "dividend"])]
    parts = {"page": page, "charts": charts, "orders": [*orders.itertuples()], "booked_count": len(booked)}
    text = templates().get_template("paper.html").render(parts, booked=[*booked[::-1][:_MOST_ROWS].itertuples()])
    return text.encode(errors="replace").decode()


def _equity_chart(name: str, account: PaperAccount) -> Chart:
    """Draw the account's growth within the expected range, above its drawdown and the test bars' deepest."""
    days, expected = date2num(account.times), account.expected
    growth, depth = account.equity / account.cash - 1, -account.drawdowns

    def paint(upper: Axes, lower: Axes) -> None:
        if expected:
            rows = canvas.thin(expected.high, int(upper.bbox.width) // 2)
            low, high = (edge[rows] / account.cash - 1 for edge in (expected.low, expected.high))
            upper.fill_between(days[-len(expected.low) :][rows], low, high, color=COLOURS["pale"], alpha=0.4, lw=0)
            lower.axhline(-expected.drawdown, color=COLOURS["red"], linewidth=1)
        marker = "o" if len(days) == 1 else None
        upper.plot(*canvas.thinned(upper, days, growth), color=COLOURS["blue"], linewidth=1.7, marker=marker)
        x, y = canvas.thinned(lower, days, depth)
        lower.plot(x, y, color=COLOURS["blue"], linewidth=1.2)
        lower.fill_between(x, y, color=COLOURS["blue"], alpha=0.15, linewidth=0)
        canvas.zero_line(upper)
        for axes in (upper, lower):
            canvas.percent_axis(axes)
        canvas.time_axis(lower, days[0], days[-1])
        deepest = min(depth.min(), -expected.drawdown if expected else 0) or -0.01
        lower.set_ylim(1.08 * deepest, -0.02 * deepest)
        canvas.stack_above(upper, lower, "Drawdown")

    note = "" if expected else "The run did not test this symbol, so there is no range to hold it to."
    return canvas.draw(name, WIDE, (260, 90), paint, note)
