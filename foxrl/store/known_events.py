"""The run's own bars that a live policy could not judge alone: large moves, symbols' last bars and odd ends of days.

With them, a replay of those bars refuses none, and goes as the evaluation did.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from foxrl.data.bars import PRICES, Floats, Series
from foxrl.data.calendar import DAY_NS, nanoseconds
from foxrl.data.clock import day_clock
from foxrl.data.splits import Window
from foxrl.gpu_kernels.records import Record
from foxrl.store.trading_hours import TradingHours

EVENT = np.dtype([("time", "<i8"), ("prices", "<f8", 4), ("ends_symbol", "<i4"), ("ends_day", "<i4")])
# No smaller move is ever refused. It is a logarithm.
LEAST_JUMP = float(np.log(1.2))
# A number that went through a CSV parser may differ in its last digits.
_SAME_PRICE = 1e-12


def price_table(series: Series) -> Floats:
    return np.column_stack([getattr(series, name) for name in PRICES])


def has_prices(series: Series, prices: Floats) -> bool:
    """Say whether the series' last bar has this open, high, low and close."""
    return np.allclose(prices, price_table(series[-1:])[0], rtol=_SAME_PRICE, atol=0)


def known_events_of(series: Sequence[Series], test: Window, hours: TradingHours, flat_overnight: bool) -> Record:
    """List the events, in the order of their times."""
    latest, found = max(one.time[-1] for one in series), []
    test_starts = {rows.series: rows.start for rows in test if rows.bars > 1}
    for index, one in enumerate(series):
        stamps, by_clock = nanoseconds(one.time), hours.ends_day(one)
        # An evaluation does not end the day at its last bar.
        ends_day = np.append(
            np.diff(day_clock(one.time, one.venue) // DAY_NS) != 0, by_clock[-1] and index not in test_starts
        )
        ends_symbol = (one.time == one.time[-1]) & (one.time[-1] < latest)
        unusual = ends_symbol.copy()
        unusual[1:] |= np.log(np.maximum(one.high[1:] / one.close[:-1], one.close[:-1] / one.low[1:])) >= LEAST_JUMP
        if flat_overnight and index in test_starts:
            unusual[test_starts[index] :] |= (ends_day != by_clock)[test_starts[index] :]
        own = np.zeros(np.count_nonzero(unusual), EVENT)
        for name, values in zip(EVENT.names or (), (stamps, price_table(one), ends_symbol, ends_day), strict=True):
            own[name] = values[unusual]
        found.append(own)
    table = np.concatenate(found)
    return table[np.argsort(table["time"], kind="stable")]


def known_event(events: Record, series: Series) -> Record | None:
    """Find the event of the series' last bar, by its time and prices, since a symbol may be renamed."""
    stamp = nanoseconds(series.time)[-1]
    times = events["time"]
    for place in range(bisect_left(times, stamp), bisect_right(times, stamp)):
        if has_prices(series, events["prices"][place]):
            return events[place, ...]
    return None
