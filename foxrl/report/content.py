"""What report.html shows: a run's summary, and the curves that a summary does not hold.

Strings are plain text, which the page escapes. Give curves whole: the charts thin them, and keep their extremes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.data.bars import Floats, Series
from foxrl.stats.information import Information
from foxrl.wording import assignments

Times = NDArray[np.datetime64]
# An epoch's metrics by their TensorBoard tags.
Epochs = Sequence[Mapping[str, float]]

MAX_TRADE_SYMBOLS = 3
# By an input's `direction` in the summary.
DIRECTIONS = {1: "higher is up", -1: "higher is down", 0: "varies"}


class Curves(NamedTuple):
    """One split's equity at each of its times: the "agent"'s, and each baseline's under its key in the summary."""

    times: Times
    equity: Mapping[str, Floats]


class Exposures(NamedTuple):
    """What a shared account held over the test bars, in shares of its equity."""

    shares: Mapping[str, Floats]  # "gross" and "net", at each time
    last_weights: Mapping[str, float]  # by symbol
    close: Floats | None = None  # at each time, if there is just one symbol


@dataclass(frozen=True, kw_only=True)
class Page:
    command: str
    title: str
    subtitle: str
    summary: Mapping[str, Any]  # as in summary.json
    curves: Mapping[str, Curves]  # of the splits to show, in order of time. The rest is of the one named "test"
    # Separate accounts give their first MAX_TRADE_SYMBOLS symbols, each with its trades. A shared one gives exposures.
    trades: Sequence[tuple[Series, pd.DataFrame]] = ()
    exposures: Exposures | None = None
    information: Information | None = None  # of its forecast
    holding_periods: Mapping[str, int] | None = None  # the test's trades, by their length in bars
    costs: Mapping[int, Mapping[str, Any]]  # the metrics at each multiple of the costs
    costs_text: str  # what one multiple is
    epochs: Epochs = ()
    null_description: str = ""
    most_p: float  # what a study's two tests ask for
    least_z: float
    settings: Mapping[str, str]
    provenance: Mapping[str, str]


def strategy_kind(summary: Mapping[str, Any]) -> Literal["dqn", "linear", "own"]:
    name = summary["strategy"]
    return "dqn" if name == "dqn" else "linear" if name == "linear" else "own"


def fold_choice(fold: Mapping[str, Any]) -> str:
    return "stays flat" if fold["abstains"] else assignments(fold["setting"]) or "trades"


def fold_metrics(summary: Mapping[str, Any]) -> list[str]:
    """List the keys of a study's folds that say what was known before their test bars.

    A policy learns from the validation bars too, so its Sharpe ratio on them would flatter it.
    """
    if all(fold["expected_sharpe"] is None for fold in summary["study"]["folds"]):
        return []
    return ["expected_sharpe", "trust"] if strategy_kind(summary) == "dqn" else ["expected_sharpe"]
