"""From a WeightSizing to a shared account's weights. allocation.cu does the arithmetic."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.fitting import Signals
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, record, records
from foxrl.sim.copying import starts_of


class Allocation(NamedTuple):
    period: Period
    sizing: Record
    signals: Signals
    residuals: int  # an address; 0 if no network is trusted


def allocate(
    context: ForecastContext, wanted: Sequence[Allocation], tables: ArrayLike | None = None, legs: Record | None = None
) -> tuple[Record, Record]:
    """Run some allocations in one launch, and return their Legs and their InSampleSums.

    Args:
        tables: The address to which each writes its weights, by its panel's row. Without it, each is backtested.
        legs: Those to go on from. By default each starts from a flat account.
    """
    backend, symbols = context.backend, [one.period.panel.symbols for one in wanted]
    buffer = backend.zeros(sum(symbols), "Leg") if legs is None else backend.upload(legs)
    table = np.zeros(len(wanted), DTYPES["Allocation"])
    table["period"] = context.period_records([one.period for one in wanted])
    table["sizing"] = records("WeightSizing", [one.sizing for one in wanted])
    table["signals"], table["slopes"] = [one.signals.address for one in wanted], [one.residuals for one in wanted]
    table["legs"] = buffer.address + starts_of(symbols) * DTYPES["Leg"].itemsize
    table["weights_out"] = 0 if tables is None else tables
    buffers = {"allocations": backend.upload(table), "sums_out": backend.zeros(len(wanted), "InSampleSums")}
    job = record("AllocationJob", context=context.with_returns if tables is None else context.record, **buffers)
    backend.module("forecast/allocation.cu").launch("allocate", job, len(wanted), WARP)
    return buffer.read(), buffers["sums_out"].read()
