"""The stops, targets and limits that a rule may give beside its weights."""

from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.user.aligning import by_row, is_pivot
from foxrl.data.bars import Bars, Floats
from foxrl.errors import FoxrlError
from foxrl.sim.portfolio import BRACKET

# A level that is usually this many times from the close is a distance, and no price.
_FAR = 3.0


def has_levels(given: Any, bars: Bars) -> bool:
    return isinstance(given, pd.DataFrame) and not is_pivot(given, bars) and not {*given}.isdisjoint(BRACKET[1:])


def brackets(given: pd.DataFrame, bars: Bars, who: object, is_cut: bool) -> Floats:
    """Give a row of BRACKET for each row of the frame."""
    if "weight" not in given or not {*given} <= {*BRACKET} or given.columns.has_duplicates:
        raise FoxrlError(
            f"{who} gave the columns {', '.join(map(str, given))}. Give weight, and any of {', '.join(BRACKET[1:])}."
        )
    return by_row(given.reindex(columns=list(BRACKET)), bars, who, is_cut)


def check_prices(orders: Floats, bars: Bars, who: object) -> None:
    """Refuse levels that are distances or shares. A long's stop of 0.02 would never be reached, without a word."""
    close = np.concatenate([one.close for one in bars.series])
    for name, levels in zip(BRACKET[1:], orders[:, 1:].T, strict=True):
        if (is_given := np.abs(levels) > 0).any() and not 1 / _FAR < np.median((levels / close)[is_given]) < _FAR:
            raise FoxrlError(
                f"{who} gives a {name} of about {np.median(levels[is_given]):.4g}, where the close is about "
                f"{np.median(close[is_given]):.4g}. Give it as a price, such as frame.close * 0.98, or NaN."
            )
