"""From series to a table of Bars, and to what their features are computed from."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import PRICES, Series
from foxrl.data.calendar import DAY_NS, nanoseconds
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.cpu import cores
from foxrl.gpu_kernels.records import WARMUP, Record

# What a FeatureJob reads beside the bars.
FEATURE_INPUTS = {"changes": np.float32, "volumes": np.float32, "seconds": np.int64, "ages": np.int32}
_ROWS_A_THREAD = 2**21

# "bars", and the FEATURE_INPUTS.
Table = dict[str, Buffer]


def halts(one: Series) -> NDArray[np.bool_]:
    """Fillers: bars with no volume and no range, in a series that has had both.

    One counts if it repeats the last close or follows a real bar. So a stretch of closes alone still trades.
    """
    empty = (one.volume == 0) & (one.high == one.low)
    if not empty.any():
        return empty
    real = (one.volume > 0) & (one.high > one.low)
    return empty & np.logical_or.accumulate(real) & np.r_[False, real[:-1] | (one.close[1:] == one.close[:-1])]


def write_bars(one: Series, rows: Record) -> None:
    """Puts a series into as many Bars, all but their `sigma` and `ends_early`."""
    for name in PRICES:
        rows[name] = getattr(one, name)
    stamps = nanoseconds(one.time)
    rows["elapsed_days"][1:] = np.diff(stamps) / DAY_NS
    rows["ends_day"][:-1] = np.diff(stamps // DAY_NS) != 0
    rows["is_warm"] = np.arange(len(one)) >= WARMUP
    rows["halted"] = halts(one)


def write_rows(one: Series, start: int, table: Record, inputs: dict[str, NDArray]) -> None:
    """Puts a series into a table of Bars and into the FEATURE_INPUTS, from row `start` on."""
    stop = start + len(one)
    write_bars(one, table[start:stop])
    inputs["changes"][start + 1 : stop] = 2 * np.diff(one.close) / (one.close[1:] + one.close[:-1])
    inputs["volumes"][start:stop] = np.clip(one.volume, 0, 1e30)
    inputs["seconds"][start:stop] = nanoseconds(one.time) // 10**9
    inputs["ages"][start:stop] = np.arange(stop - start)


def mark_early_ends(series: Sequence[Series], groups: Sequence[int], table: Record) -> None:
    """`groups` gives each market's number of symbols."""
    stops = np.cumsum([*map(len, series)])
    for first, stop in pairwise(np.cumsum([0, *groups])):
        ends = np.array([one.time[-1] for one in series[first:stop]])
        table["ends_early"][stops[first:stop] - 1] = ends < ends.max()


def price_table(series: Sequence[Series], backend: Backend) -> Buffer:
    """Make one market's Bars with no `sigma`, which is much quicker than a whole Table."""
    starts = np.cumsum([0, *map(len, series)])
    bars = backend.zeros(starts[-1], "Bar")
    with bars.filling() as rows:
        for one, (start, stop) in zip(series, pairwise(starts), strict=True):
            write_bars(one, rows[start:stop])
        mark_early_ends(series, [len(series)], rows)
    return bars


def blank_table(rows: int, backend: Backend) -> Table:
    inputs = {name: backend.zeros(rows, kind) for name, kind in FEATURE_INPUTS.items()}
    return {"bars": backend.zeros(rows, "Bar"), **inputs}


def filled_table(series: Sequence[Series], groups: Sequence[int], backend: Backend) -> Table:
    """All but the bars' `sigma`."""
    starts = np.cumsum([0, *map(len, series)]).tolist()
    table = blank_table(starts[-1], backend)
    with ExitStack() as stack:
        arrays = {name: stack.enter_context(buffer.filling()) for name, buffer in table.items()}
        with ThreadPoolExecutor(min(cores(), starts[-1] // _ROWS_A_THREAD + 1)) as threads:
            list(threads.map(lambda one, start: write_rows(one, start, arrays["bars"], arrays), series, starts))
        mark_early_ends(series, groups, arrays["bars"])
    return table
