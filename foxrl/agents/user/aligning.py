"""What a user's function gave for a frame, put in the frame's order."""

from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars, Floats
from foxrl.errors import FoxrlError

Table = pd.Series | pd.DataFrame


def by_row(given: Any, bars: Bars, who: object) -> Floats:
    """[rows of the frame, columns]. pandas objects are matched by their labels, and anything else by its order."""
    labelled = _in_order(given, bars, who) if isinstance(given, Table) else None
    try:
        values = np.array(given if labelled is None else labelled.to_numpy(np.float64, na_value=np.nan), np.float64)
    except (TypeError, ValueError) as error:
        raise FoxrlError(f"{who} gave something other than numbers ({error}). Give numbers, or NaN.") from None
    if values.ndim not in (1, 2) or len(values) != len(bars):
        gave = "nothing" if given is None else f"the shape {values.shape}"
        raise FoxrlError(f"{who} gave {gave} for a frame of {len(bars):,} rows. Give a value for each row, or NaN.")
    return values.reshape(len(bars), -1)


def _in_order(given: Table, bars: Bars, who: object) -> Table:
    is_by_time = isinstance(given.index, pd.DatetimeIndex)
    if isinstance(given, pd.DataFrame) and is_by_time and {*given.columns} <= {*bars.symbols}:  # a pivot
        given = given.rename_axis(index="time", columns="symbol").stack(future_stack=True)
    if {*given.index.names} == {"symbol", "time"}:
        if not given.index.is_unique:
            raise FoxrlError(f"{who} gave some symbol and time twice. Give one value for each.")
        return given.reindex(pd.MultiIndex.from_frame(bars.to_frame()[[*given.index.names]]))
    if len(given) != len(bars):
        return given
    labels = given.index.get_level_values(-1)
    if isinstance(labels, pd.DatetimeIndex) and not np.array_equal(labels, pd.Index(bars.to_frame()["time"])):
        raise FoxrlError(f"{who} gave values by time, in another order than the frame's. Keep the frame's index.")
    # groupby puts its own levels before the frame's.
    if pd.api.types.is_integer_dtype(labels) and np.array_equal(np.sort(labels), np.arange(len(bars))):
        return given.iloc[np.argsort(labels)]
    return given
