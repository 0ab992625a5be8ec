"""From a WeightSizing to a shared account's weights. allocation.cu does the arithmetic."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, record, records


class Allocation(NamedTuple):
    period: Period
    sizing: Record
    signals: int  # addresses
    slopes: int


class Allocations:
    """Some allocations on the device, each from a flat account. With `weights` they are no trial.

    `targets` are addresses for each one's weights, by its panel's row, in place of a buffer of their own.
    """

    def __init__(
        self, context: ForecastContext, wanted: Sequence[Allocation], weights: bool, targets: Sequence[int] = ()
    ) -> None:
        backend, self._venue, self._keeps = context.backend, context, weights
        panels = [one.period.panel for one in wanted]
        firsts, self._rows = (np.cumsum([0, *(getattr(one, name) for one in panels)]) for name in ("symbols", "bars"))
        self.legs = backend.zeros(int(firsts[-1]), "Leg")
        self._weights = backend.zeros(int(self._rows[-1]) * (weights and not targets), np.float64)
        table = np.zeros(len(wanted), DTYPES["Allocation"])
        table["period"] = context.period_records([one.period for one in wanted])
        table["sizing"] = records("WeightSizing", [one.sizing for one in wanted])
        table["signals"], table["slopes"] = [one.signals for one in wanted], [one.slopes for one in wanted]
        table["legs"] = self.legs.address + firsts[:-1] * DTYPES["Leg"].itemsize
        table["weights_out"] = targets or (self._weights.address + 8 * self._rows[:-1]) * weights
        self._buffers = {"allocations": backend.upload(table), "sums_out": backend.zeros(len(wanted), "InSampleSums")}

    def run(self) -> "Allocations":
        context = self._venue
        job = record("AllocationJob", context=context.record if self._keeps else context.with_returns, **self._buffers)
        context.backend.module("forecast/allocation.cu").launch("allocate", job, len(self._rows) - 1, WARP)
        context.backend.synchronize()
        return self

    def sums(self) -> Record:
        """Each trial's InSampleSums."""
        return self._buffers["sums_out"].read()

    def weights(self) -> list[Floats]:
        """For each, by the panel's row."""
        return np.split(self._weights.read(), self._rows[1:-1])
