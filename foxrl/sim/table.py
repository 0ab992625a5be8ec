"""From series to a table of Bars, and to what their features are computed from."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import PRICES, Series
from foxrl.data.calendar import DAY_NS, nanoseconds
from foxrl.data.clock import wall_clock
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.cpu import cores
from foxrl.gpu_kernels.records import WARMUP, Record
from foxrl.sim.tape import halts, repeats

# What a FeatureJob reads beside the bars.
FEATURE_INPUTS = {
    "changes": np.float32,
    "volumes": np.float32,
    "seconds": np.int64,
    "repeats": np.int32,
    "ages": np.int32,
}
_ROWS_A_THREAD = 2**21

# "bars", and the FEATURE_INPUTS.
Table = dict[str, Buffer]


def write_rows(one: Series, start: int, table: Record, inputs: dict[str, NDArray]) -> None:
    """Put a series into a table of Bars, from row `start` on, and into the FEATURE_INPUTS if `inputs` has them."""
    stop = start + len(one)
    rows = table[start:stop]
    for name in PRICES:
        rows[name] = getattr(one, name)
    stamps, wall = nanoseconds(one.time), wall_clock(one.time, one.venue)
    rows["elapsed_days"][1:] = np.diff(stamps) / DAY_NS
    rows["ends_day"][:-1] = np.diff((wall - one.venue.day_start_ns) // DAY_NS) != 0
    rows["is_warm"] = (np.arange(len(one)) >= WARMUP) & one.members
    rows["halted"] = halts(one)
    if "changes" in inputs:
        inputs["changes"][start + 1 : stop] = 2 * np.diff(one.close) / (one.close[1:] + one.close[:-1])
        inputs["volumes"][start:stop] = np.clip(one.volume, 0, 1e30)
        inputs["seconds"][start:stop] = wall // 10**9
        inputs["repeats"][start:stop] = repeats(one)
        inputs["ages"][start:stop] = np.arange(stop - start)


def blank_table(rows: int, backend: Backend) -> Table:
    inputs = {name: backend.zeros(rows, kind) for name, kind in FEATURE_INPUTS.items()}
    return {"bars": backend.zeros(rows, "Bar"), **inputs}


def filled_table(markets: Sequence[Sequence[Series]], backend: Backend, bars_only: bool = False) -> Table:
    """Make the Table of some markets, complete but for the bars' `sigma`. With `bars_only` that is much quicker."""
    series = [one for market in markets for one in market]
    starts = np.cumsum([0, *map(len, series)])
    table = {"bars": backend.zeros(starts[-1], "Bar")} if bars_only else blank_table(starts[-1], backend)
    ends = [np.array([one.time[-1] for one in market]) for market in markets]
    workers = 1 if bars_only else min(cores(), starts[-1] // _ROWS_A_THREAD + 1)
    with ExitStack() as stack:
        arrays = {name: stack.enter_context(buffer.filling()) for name, buffer in table.items()}
        with ThreadPoolExecutor(workers) as threads:
            each = threads.map if workers > 1 else map
            list(each(lambda one, start: write_rows(one, start, arrays["bars"], arrays), series, starts))
        arrays["bars"]["ends_early"][starts[1:] - 1] = np.concatenate([own < own.max() for own in ends])
    return table
