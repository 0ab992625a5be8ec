"""A market with the further inputs: long trends, the calendar, and those across symbols (docs/observations.md)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats, Series
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.records import DTYPES, MARKET_FEATURES, OBSERVATION_NAMES, WARP, Record, names_of, record
from foxrl.sim.market import Contents, Market, outlines_of

INPUTS, COLUMN_FORMS = names_of("Input"), names_of("ColumnForm")
TIMES_A_BLOCK = 64


def observation_names(columns: Sequence[str], wide: bool) -> list[str]:
    further = [*INPUTS, *(f"{column}_{form}" for column in columns for form in COLUMN_FORMS)]
    return [*OBSERVATION_NAMES, *columns, *further * wide]


class Memories(NamedTuple):
    """What the further inputs keep of some series' earlier bars."""

    symbols: Record  # SymbolMemory
    columns: Record  # ColumnMemory, as [series, user columns]

    @staticmethod
    def blank(series: int, user_features: int) -> "Memories":
        return Memories(
            np.zeros(series, DTYPES["SymbolMemory"]), np.zeros((series, user_features), DTYPES["ColumnMemory"])
        )

    @staticmethod
    def from_table(table: Floats) -> "Memories":
        split = DTYPES["SymbolMemory"].itemsize // 8
        symbols, columns = np.array(table[:, :split], order="C"), np.array(table[:, split:], order="C")
        kind = DTYPES["ColumnMemory"]
        shape = len(table), columns.shape[1] * 8 // kind.itemsize
        return Memories(symbols.view(DTYPES["SymbolMemory"])[:, 0], columns.ravel().view(kind).reshape(shape))

    def table(self) -> Floats:
        """A row of numbers for each series, as policies and live states store it."""
        count = len(self.symbols)
        return np.hstack([part.ravel().view(np.float64).reshape(count, part.nbytes // 8 // count) for part in self])


class WideMarket(Market):
    """`memories` are those from before each series' first bar that is not history. `across` adds the other symbols."""

    wide = True

    def __init__(
        self,
        series: Sequence[Series],
        backend: Backend,
        contents: Contents,
        across: bool,
        memories: Memories | None = None,
    ) -> None:
        columns = outlines_of(series)[0].features.shape[1]
        self.first_input = MARKET_FEATURES + columns
        self._across, self._before = across, memories or Memories.blank(len(series), columns)
        super().__init__(series, backend, contents=contents)

    @property
    def across(self) -> bool:
        return self._across and max(self.contents.groups) > 1

    def memories(self) -> Memories:
        """After each series' last bar."""
        return Memories(*(buffer.read().copy() for buffer in self._after))

    def describe_again(self, changes: Buffer, memories: Memories, dates: Record) -> None:
        """After the bars of a market of one panel were overwritten."""
        for buffer, values in zip(self._given[1:], memories, strict=True):
            buffer.write(values)
        self.panels[0].schedule.buffer(self.backend, "dates").write(dates)
        self._job["changes"] = changes.address
        self._launch()

    def _describe_further(self, changes: Buffer) -> None:
        backend, spans = self.backend, np.zeros(len(self.series), DTYPES["Span"])
        spans["first"], spans["last"] = self.starts[:-1] + self.contents.history, self.starts[1:]
        self._given = [backend.upload(array) for array in (spans, *self._before)]
        self._after = [backend.zeros(array.shape, array.dtype) for array in self._before]
        self._job = record(
            "InputJob",
            bars=self.bars,
            changes=changes,
            features=self.features,
            stride=self.stride,
            user_columns=self.user_features,
            across=self._across,
            **dict(
                zip(
                    ("spans", "symbols", "columns", "symbols_out", "columns_out"),
                    self._given + self._after,
                    strict=True,
                )
            ),
        )
        self._launch()

    def _launch(self) -> None:
        backend, job, module = self.backend, self._job, self.backend.module("forecast/inputs.cu")
        module.launch("describe_own", job, len(self.series), WARP)
        for panel in self.panels:
            job["panel"], job["times"] = panel.record(backend), len(panel.schedule)
            job["dates"] = panel.schedule.buffer(backend, "dates").address
            module.launch("describe_times", job, -(-len(panel.schedule) // TIMES_A_BLOCK), WARP)
        if self._across:
            module.launch("describe_relative", job, len(self.series), WARP)
