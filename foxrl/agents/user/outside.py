"""Leaks in what a user's function looks up outside its frame, which cutting the frame short cannot show."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foxrl.agents.user.fingerprint import Compute
from foxrl.data.bars import Bars, Floats, Note, timeline
from foxrl.data.leaks import Leak, find_leaks
from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.sim.series import between, by_symbol

# After 28 years each date falls on the same weekday again.
_SAME_CALENDAR = np.timedelta64(28 * 365 + 7, "D")
_LEAST_LIKENESS = 0.5


def leaks_in(values: Floats, bars: Bars, names: tuple[str, ...]) -> list[Leak]:
    """`values` are [rows of the frame, names]. A hole repeats the last value."""
    own = by_symbol(np.where(np.isfinite(values), values, np.nan), bars)
    filled = (pd.DataFrame(table).ffill().fillna(0).to_numpy() for table in own)
    series = tuple(replace(one, features=table) for one, table in zip(bars.series, filled, strict=True))
    return find_leaks(replace(bars, series=series, feature_names=names), whole_window(series))


def outside_leaks(compute: Compute, values: Floats, bars: Bars, who: object, names: tuple[str, ...]) -> list[Note]:
    """`compute` gave `values`, and passed the check on cut bars. So what it makes of the frame alone is no leak."""
    if not (leaks := leaks_in(values, bars, names)):
        return []
    # The same bars in other years and other rows: only a function of the frame gives the same for them.
    times = timeline(bars.series)
    first = times[len(times) // 8]
    parts = between(bars, first).series
    moved = replace(bars, series=tuple(replace(one, time=one.time + _SAME_CALENDAR) for one in parts))
    kept = pd.DataFrame(values[np.concatenate([one.time >= first for one in bars.series])], columns=names)
    try:
        with np.errstate(invalid="ignore", divide="ignore"):
            likeness = kept.rank().corrwith(pd.DataFrame(compute(moved), columns=names).rank())
        leaks = [leak for leak in leaks if not likeness[leak.feature] > _LEAST_LIKENESS]
    except FoxrlError:  # it has nothing for those times
        pass
    return [
        Note(f"{leak} {who} seems to read it from outside its frame, so the results may be unreal.", "lookahead")
        for leak in leaks
    ]
