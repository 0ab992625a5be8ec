"""What report.html shows: a run's summary, and the curves that a summary does not hold.

Strings are plain text, which the page escapes. Give curves whole: the charts thin them, and keep their extremes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.data.bars import Floats, Series

Times = NDArray[np.datetime64]
# An epoch's figures by their TensorBoard tags.
Epochs = Sequence[Mapping[str, float]]

MAX_TRADE_SYMBOLS = 3


class Curves(NamedTuple):
    """One split's equity at each of its times: the "agent"'s, and each baseline's under its key in the summary."""

    times: Times
    equity: Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True)
class Page:
    command: str
    title: str
    subtitle: str
    summary: Mapping[str, Any]  # as in summary.json
    curves: Mapping[str, Curves]  # of the splits to show, in order of time. The rest is of the one named "test"
    trades: Sequence[tuple[Series, pd.DataFrame]]  # the first MAX_TRADE_SYMBOLS symbols, each with a backtest's trades
    costs: Mapping[int, Mapping[str, Any]]  # the figures at each multiple of the costs
    costs_text: str  # what one multiple is
    epochs: Epochs = ()
    null_description: str = ""
    settings: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, str] = field(default_factory=dict)
