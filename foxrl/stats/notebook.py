"""What runs and backtests show alike in Python: their statistics, their returns, a plot and a view in Jupyter."""

import base64
import html
import io
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from foxrl.stats.metrics import bar_returns, drawdown
from foxrl.wording import decimal, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The keys of `.stats`, each with its label and its format.
STATS = {
    "total_return": ("Return after costs", percent),
    "cagr": ("Growth a year", percent),
    "volatility": ("Volatility a year", lambda share: percent(share).lstrip("+")),
    "sharpe": ("Sharpe ratio", decimal),
    "sortino": ("Sortino ratio", decimal),
    "max_drawdown": ("Max drawdown", lambda share: percent(share).lstrip("+")),
    "turnover": ("Turnover a year", decimal),
    "trades": ("Trades", "{:,}".format),
}
_SIZE, _COLOUR = (9, 4.5), "#0072b2"


class Performance(ABC):
    """An account's record."""

    @property
    @abstractmethod
    def _curve(self) -> "pd.Series[float]":
        """Give its equity by time, from the opening cash on."""

    @property
    @abstractmethod
    def _metrics(self) -> Mapping[str, Any]:
        """Give at least the STATS."""

    @property
    def _headline(self) -> str:
        return "Backtest"

    @property
    def stats(self) -> "pd.Series[Any]":
        """The figures of a split in summary.json, by name. One that is undefined is None."""
        return pd.Series({name: self._metrics[name] for name in STATS}, dtype=object, name="stats")

    @property
    def returns(self) -> "pd.Series[float]":
        """The simple return after costs that ended at each time, as quantstats takes it. The first time has none."""
        return pd.Series(bar_returns(self._curve), self._curve.index[1:], name="returns")

    def plot(self) -> "Figure":
        """Draw the equity above its drawdown, on a new figure of pyplot's."""
        from matplotlib import get_backend, pyplot

        figure = self._drawn(pyplot.figure(figsize=_SIZE))
        if "inline" in get_backend():  # a notebook would show it twice: as it is returned, and as it is open
            pyplot.close(figure)
        return figure

    def _drawn(self, figure: "Figure") -> "Figure":
        from matplotlib.ticker import PercentFormatter

        curve = self._curve
        upper, lower = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        upper.plot(curve.index, curve.to_numpy(), color=_COLOUR)
        upper.set(ylabel="Equity", yscale="log" if curve.max() > 10 * curve.min() > 0 else "linear")
        lower.plot(curve.index, -drawdown(curve), color=_COLOUR, linewidth=0.8)
        lower.set_ylabel("Drawdown")
        lower.yaxis.set_major_formatter(PercentFormatter(1))
        figure.set_layout_engine("tight")
        return figure

    def _repr_html_(self) -> str:
        from matplotlib.figure import Figure

        self._drawn(Figure(figsize=_SIZE)).savefig(image := io.BytesIO(), format="png")
        figures = ((label, shown(self._metrics[name])) for name, (label, shown) in STATS.items())
        rows = "".join(f"<tr><th>{label}</th><td>{figure}</td></tr>" for label, figure in figures)
        source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
        return (
            f"<p><b>{html.escape(self._headline)}</b></p><table>{rows}</table>"
            f'<img alt="Equity and drawdown" src="{source}">'
        )
