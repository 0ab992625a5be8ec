"""`data.lag`: features that are published later than the source dates them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from foxrl.data.bars import Delay, Series
from foxrl.data.calendar import nanoseconds


def lagged(series: Series, lags: Mapping[int, int], history: Series | None = None) -> Series:
    """Give each bar the features' values as they stood `lags` before, by column and in nanoseconds; NaN if unknown.

    `history` is the lagged bars before these. A column that is lagged already is not lagged twice.
    """
    if not lags:
        return series
    times, features = nanoseconds(series.time), series.features.copy()
    delays = {one.column: one for one in series.delays}
    earlier = {one.column: one for one in pending(history)} if history else {}
    for column, lag in lags.items():
        _, _, dated, values = delays.get(column) or Delay(column, lag, times, features[:, column])
        if column in earlier and history:
            new = dated > nanoseconds(history.time)[-1]
            dated, values = np.append(earlier[column].times, dated[new]), np.append(earlier[column].values, values[new])
        changes = np.diff(values, prepend=np.nan) != 0
        delay = delays[column] = Delay(column, lag, dated[changes], values[changes])
        features[:, column] = np.append(np.nan, delay.values)[np.searchsorted(delay.times, times - lag, "right")]
    return replace(series, features=features, delays=tuple(delays.values()))


def pending(series: Series) -> list[Delay]:
    """Keep of each delay what later bars need: the value that is public at the last bar, and those dated up to it."""
    found = []
    for one in series.delays if len(series) else ():
        last = nanoseconds(series.time)[-1]
        published, stop = np.searchsorted(one.times, [last - one.lag_ns, last], "right")
        rows = slice(max(published - 1, 0), stop)
        found.append(one._replace(times=one.times[rows], values=one.values[rows]))
    return found
