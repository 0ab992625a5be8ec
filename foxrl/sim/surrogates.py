"""Markets whose prices a kernel draws straight into a backend's memory. The host has them only if it asks."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import PRICES, Series
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.sim.copying import copy
from foxrl.sim.table import Table, blank_table, filled_table


class SurrogateSampler(ABC):
    """It draws markets that differ from `real` in their prices alone."""

    def __init__(self, series: Sequence[Series]) -> None:
        self.real = tuple(series)
        self.starts = np.cumsum([0, *map(len, series)])

    @cached_property
    def rows(self) -> dict[str, NDArray[Any]]:
        """Make the real market's Table, on the host."""
        table = filled_table([self.real], cpu_backend())
        return {name: buffer.read() for name, buffer in table.items()}

    @abstractmethod
    def write(self, backend: Backend, real: Table, out: Table, markets: dict[int, NDArray[Any]]) -> None:
        """Draw markets into `out`, and wait for it. `markets` maps each one's first row to its draws."""


class _Lazy(Sequence[Series]):
    @abstractmethod
    def _one(self, index: int) -> Series: ...

    @overload
    def __getitem__(self, index: int) -> Series: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Series, ...]: ...

    def __getitem__(self, index: int | slice) -> Series | tuple[Series, ...]:
        chosen = range(len(self))[index]
        return tuple(map(self._one, chosen)) if isinstance(chosen, range) else self._one(chosen)


class Surrogate(_Lazy):
    """One market of a sampler."""

    def __init__(self, sampler: SurrogateSampler, draws: NDArray[Any]) -> None:
        self.sampler, self.draws = sampler, draws

    def __len__(self) -> int:
        return len(self.sampler.real)

    def _one(self, index: int) -> Series:
        return self._on_host[index]

    @cached_property
    def _on_host(self) -> list[Series]:
        bars = Markets([self]).table(cpu_backend())["bars"].read()
        opens, high, low, close = (np.split(bars[name].copy(), self.sampler.starts[1:-1]) for name in PRICES)
        return [
            replace(one, open=opens[index], high=high[index], low=low[index], close=close[index], unadjusted_close=None)
            for index, one in enumerate(self.sampler.real)
        ]


class Markets(_Lazy):
    """The series of some markets, one market after another."""

    def __init__(self, markets: Sequence[Sequence[Series]]) -> None:
        self._markets, self._firsts = markets, [0, *accumulate(map(len, markets))]
        # Right in all but their prices, which for a surrogate would have to be drawn again on the host.
        self.by_market = [own.sampler.real if isinstance(own, Surrogate) else own for own in markets]
        self.outlines = tuple(one for own in self.by_market for one in own)

    def __len__(self) -> int:
        return self._firsts[-1]

    def _one(self, index: int) -> Series:
        market = bisect_right(self._firsts, index) - 1
        return self._markets[market][index - self._firsts[market]]

    def table(self, backend: Backend) -> Table:
        starts = np.cumsum([0, *map(len, self.outlines)])[self._firsts].tolist()
        drawn: dict[SurrogateSampler, dict[int, NDArray[Any]]] = {}
        given: dict[int, Sequence[Series]] = {}
        for first, market in zip(starts, self._markets, strict=False):
            if isinstance(market, Surrogate):
                drawn.setdefault(market.sampler, {})[first] = market.draws
            else:
                given[first] = market
        if not drawn:
            return filled_table(self._markets, backend)
        table, uploaded = blank_table(starts[-1], backend), {}
        for sampler, markets in drawn.items():
            uploaded[id(sampler.real)] = real = {name: backend.upload(array) for name, array in sampler.rows.items()}
            sampler.write(backend, real, table, markets)
        for first, market in given.items():
            for name, part in (uploaded.get(id(market)) or filled_table([market], backend)).items():
                copy(backend, part.address, table[name].address + first * part.dtype.itemsize, part.nbytes)
        return table
