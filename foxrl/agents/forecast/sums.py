"""The sums that forecasts are fitted from. Kernels make them by block of time, which the folds of a market share."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.regression import Sums
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import CONSTANTS, Record, record
from foxrl.sim.panel import Panel, Schedule

_BLOCKS = CONSTANTS["TIME_BLOCKS"]


class Blocks:
    """Some pasts, cut into blocks of time. `members` lists each past's blocks."""

    def __init__(self, context: ForecastContext, pasts: Sequence[Period]) -> None:
        places: dict[tuple[Panel, tuple[int, int, int]], int] = {}
        cut = cache(partial(_cut, context))  # a market's nulls have the same
        self.members = [
            [places.setdefault((panel, block), len(places)) for block in cut(panel.schedule, first, stop)]
            for panel, first, stop in pasts
        ]
        periods = context.period_records([Period(panel, first, stop) for panel, (first, stop, _) in places])
        periods["limit"] = [limit for _, (_, _, limit) in places]
        self._context, self._periods = context, context.backend.upload(periods)
        self._count, self._symbols = len(places), max(one.panel.symbols for one in pasts)

    def sum_terms(self, terms: Record, relative: bool) -> tuple[NDArray[np.float32], Record]:
        """Compute each block's Gram matrix and TermSums."""
        grams = self._context.backend.zeros((self._count, len(terms), len(terms)), np.float32)
        sums = self._context.backend.zeros((self._count, len(terms)), "TermSums")
        self._run("sum_terms", "GramJob", terms, sums, grams_out=grams, relative=relative)
        return grams.read(), sums.read()

    def sum_by_symbol(self, terms: Record) -> Buffer:
        """Compute SymbolSums, as [blocks, symbols, terms]."""
        sums = self._context.backend.zeros((self._count, self._symbols, len(terms)), "SymbolSums")
        self._run("sum_by_symbol", "SymbolSumsJob", terms, sums, symbols=self._symbols)
        return sums

    def _run(self, kernel: str, struct: str, terms: Record, sums: Buffer, **more: Buffer | int) -> None:
        backend = self._context.backend
        buffers = {"periods": self._periods, "terms": backend.upload(terms), "sums_out": sums}
        job = record(struct, context=self._context.with_returns, term_count=len(terms), **buffers, **more)
        backend.module("forecast/regression.cu").launch(kernel, job, self._count)
        backend.synchronize()


def _cut(context: ForecastContext, schedule: Schedule, first: int, stop: int) -> list[tuple[int, int, int]]:
    """Cut some times into blocks. Give each one's first, its stop, and the time before which its returns are known."""
    length, settled = -(-len(schedule) // _BLOCKS), context.settled(schedule)[0]
    ends = pairwise([first, *range((first // length + 1) * length, stop, length), stop])
    return [(start, end, min(int(settled[start:end].max()) + 1, stop)) for start, end in ends]


def gathered_sums(grams: NDArray[np.float32], sums: Record, members: Sequence[list[int]]) -> Sums:
    """Put together the blocks of each of some pasts."""
    blocks, counts = np.zeros((_BLOCKS, len(members), sums.shape[1]), sums.dtype), np.zeros((_BLOCKS, len(members)))
    for row, own in enumerate(members):
        blocks[: len(own), row], counts[: len(own), row] = sums[own], grams[own, 0, 0]
    return Sums(np.stack([grams[own].sum(axis=0, dtype=np.float64) for own in members]), blocks, counts)
