"""Null markets: the user's bars, changed at random so that direction cannot be predicted."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Series
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.records import DTYPES, record
from foxrl.sim.panel import Schedule
from foxrl.sim.surrogates import Surrogate, SurrogateSampler
from foxrl.sim.table import Table


class NullMarkets(Protocol):
    # Completes "A null market is ...", for the report.
    description: str

    def __init__(self, series: Sequence[Series]) -> None: ...

    def draw(self, seed: int) -> Sequence[Series]:
        """Draw a market. Each series keeps its times, since folds are row numbers; volumes and features may move."""


class SignFlipNull(SurrogateSampler):
    """Flips each bar's sign or not about its series' drift, by sign_flip.cu. Volumes and features stay.

    Each total return is then pinned, since flips alone turn luck into a true drift that a slow rule can trade.
    """

    description = "this one with its bars mirrored at random, and each symbol then given exactly its real total return"

    def __init__(self, series: Sequence[Series]) -> None:
        super().__init__(series)
        schedule = Schedule(series, [0] * len(series))
        self._times, self._places = len(schedule), schedule.by_row
        self._moves, self._series = (
            np.zeros(self.starts[-1], DTYPES["Move"]),
            np.zeros(len(series), DTYPES["FlippedSeries"]),
        )
        for index, (one, start) in enumerate(zip(series, self.starts, strict=False)):
            gaps, bodies = np.log(one.open[1:] / one.close[:-1]), np.log(one.close[1:] / one.open[1:])
            moves = self._moves[start + 1 : start + len(one)]
            moves["gap"], moves["body"] = gaps, bodies
            self._series[index] = (gaps.sum(), bodies.sum()), start, len(one)

    def draw(self, seed: int) -> Surrogate:
        """Toss one coin a time for all symbols, which keeps their correlations."""
        return Surrogate(self, np.random.default_rng(seed).integers(0, 2, self._times, np.bool_))

    def write(self, backend: Backend, real: Table, out: Table, markets: dict[int, NDArray[Any]]) -> None:
        arrays = {"moves": self._moves, "places": self._places, "series": self._series}
        arrays |= {"coins": np.array([*markets.values()], np.uint8), "first_rows": np.array([*markets], np.int32)}
        buffers = {name: backend.upload(array) for name, array in arrays.items()}
        tables = {"real": record("Table", **real), "out": record("Table", **out)}
        job = record("SignFlipJob", symbols=len(self.real), times=self._times, **tables, **buffers)
        backend.module("trading/sign_flip.cu").launch("draw_sign_flips", job, len(markets) * len(self.real))
        backend.synchronize()


# What `study.null` may name.
NULLS: dict[str, type[NullMarkets]] = {"pinned": SignFlipNull}
