"""What a user's function gave for a frame, put in the frame's order."""

from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars, Floats
from foxrl.errors import FoxrlError

Table = pd.Series | pd.DataFrame


def by_row(given: Any, bars: Bars, who: object, is_cut: bool = False) -> Floats:
    """Lay values out as [rows of the frame, columns]: pandas objects by their labels, and others by their order.

    Bars that are cut short may lack a symbol or a time that the whole has.
    """
    labelled = _in_order(given, bars, who, is_cut) if isinstance(given, Table) else None
    try:
        values = np.array(given if labelled is None else labelled.to_numpy(np.float64, na_value=np.nan), np.float64)
    except (TypeError, ValueError) as error:
        raise FoxrlError(f"{who} gave something other than numbers ({error}). Give numbers, or NaN.") from None
    if values.ndim not in (1, 2) or len(values) != len(bars):
        gave = "nothing" if given is None else f"the shape {values.shape}"
        raise FoxrlError(f"{who} gave {gave} for a frame of {len(bars):,} rows. Give a value for each row, or NaN.")
    return values.reshape(len(bars), -1)


def is_pivot(given: pd.DataFrame, bars: Bars) -> bool:
    return isinstance(given.index, pd.DatetimeIndex) and not {*given.columns}.isdisjoint(bars.symbols)


def _in_order(given: Table, bars: Bars, who: object, is_cut: bool) -> Table:
    if isinstance(given, pd.DataFrame) and is_pivot(given, bars):
        given = given.rename_axis(index="time", columns="symbol").stack(future_stack=True)
    if {*given.index.names} == {"symbol", "time"}:
        if not given.index.is_unique:
            raise FoxrlError(f"{who} gave some symbol and time twice. Give one value for each.")
        rows = bars.to_frame()
        if not is_cut:
            _check_labels(given, rows, who)
        return given.reindex(pd.MultiIndex.from_frame(rows[[*given.index.names]]))
    if len(given) != len(bars):
        return given
    labels = given.index.get_level_values(-1)
    if isinstance(labels, pd.DatetimeIndex) and not np.array_equal(labels, pd.Index(bars.to_frame()["time"])):
        raise FoxrlError(f"{who} gave values by time, in another order than the frame's. Keep the frame's index.")
    # groupby puts its own levels before the frame's.
    if pd.api.types.is_integer_dtype(labels) and np.array_equal(np.sort(labels), np.arange(len(bars))):
        return given.iloc[np.argsort(labels)]
    return given


def _check_labels(given: Table, rows: pd.DataFrame, who: object) -> None:
    """Refuse a value whose label matches no row, which would be lost without a word."""
    valued = given.dropna(how="all").index
    if len(unknown := valued.unique("symbol").difference(rows["symbol"].unique())):
        raise FoxrlError(f"{who} gave values for {unknown[0]!r}, which is not a symbol of the bars. Rename or drop it.")
    times, known = given.index.unique("time"), pd.DatetimeIndex(rows["time"].unique())
    if len(times) and (not isinstance(times, pd.DatetimeIndex) or (times.tz is None) != (known.tz is None)):
        raise FoxrlError(
            f"{who} gave times of the type {times.dtype}, and the frame's are {known.dtype}. Keep the frame's times."
        )
    # Other times do no harm beside all the bars' own, or beyond them.
    stray = valued.unique("time").difference(known)
    if not known.isin(times).all() and len(stray := stray[(stray > known.min()) & (stray < known.max())]):
        raise FoxrlError(
            f"{who} gave values for {stray[0]}, when no symbol has a bar ({len(stray):,} such times). Put each on the "
            "time of a bar at whose close it is known, as .reindex(times, method='ffill') does."
        )
