"""Bars and their features in a backend's memory, series after series."""

import copy
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Floats, Series
from foxrl.data.labels import UNIVERSE
from foxrl.data.splits import Rows, Window, table_of
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import (
    ACCOUNT_FEATURES,
    CONSTANTS,
    DTYPES,
    WARMUP,
    WARP,
    Record,
    blocks_for,
    fields_of,
    record,
)
from foxrl.sim.copying import gathered, in_steps
from foxrl.sim.costs import cost_rows, needs_table
from foxrl.sim.observation import Inputs, ObservationSpec, feature_state_type
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import Panel, panels_of
from foxrl.sim.surrogates import Markets
from foxrl.sim.table import FEATURE_INPUTS, Table, filled_table

TIMES_A_BLOCK = CONSTANTS["TIMES_A_BLOCK"]
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_SUM_ROWS = 2048
_CLOSE_OFFSET = 8 * fields_of("Bar").index("close")  # the prices come first


def market_bytes(bars: int, spec: ObservationSpec) -> int:
    """Estimate what MarketData needs at its peak, while its features are computed."""
    inputs = sum(np.dtype(kind).itemsize for kind in FEATURE_INPUTS.values())
    return bars * (DTYPES["Bar"].itemsize + 4 * spec.stride + inputs)


def user_columns(values: Floats) -> NDArray[np.float32]:
    return np.clip(values, -_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)


class MarketData:
    """A table of bars on one device, with as many features as `inputs` asks for.

    Args:
        source: The bars.
        backend: By default the CPU's.
        markets: Markets with the source's columns, such as its nulls, to hold in place of its own series.
        history: For each series, how many of its leading bars only give the later ones their features.
        state: Each series' feature state after those bars.
    """

    def __init__(
        self,
        source: Bars,
        inputs: Inputs = Inputs.SIGMA,
        backend: Backend | None = None,
        markets: Sequence[Sequence[Series]] = (),
        history: Sequence[int] = (),
        state: Record | None = None,
    ) -> None:
        self.source, self.backend = source, backend or cpu_backend()
        self.series = Markets(markets or [source.series])
        self.spec = ObservationSpec(0 if inputs.skips_columns else len(source.feature_names), inputs)
        self.starts = np.cumsum([0, *map(len, self.series.outlines)])
        self.history = list(history) or [0] * len(self.series)
        # For what is worth keeping as long as the market, such as a fitted forecast.
        self.cache: dict[Hashable, Any] = {}
        self.features = self.backend.zeros((int(self.starts[-1]), self.spec.stride), np.float32)
        if inputs == Inputs.PRICES:
            self.bars = filled_table([source.series], self.backend, bars_only=True)["bars"]
            return
        table = self.series.table(self.backend)
        self.bars = table["bars"]
        if self.spec.stride and self.spec.columns:
            table["columns"] = self.backend.zeros((int(self.starts[-1]), self.spec.columns), np.float32)
            with table["columns"].filling() as columns:
                for one, start in zip(self.series.outlines, self.starts, strict=False):
                    columns[start : start + len(one)] = user_columns(one.features)
        blank = np.zeros(len(self.series), feature_state_type(len(source.feature_names)))
        # Each series' feature state after its last bar.
        self.state = self._compute(table, blank if state is None else state)

    def _compute(self, table: Table, state: Record) -> Record:
        """Fill in sigma and the features, and return the feature state that follows `state`."""
        # Of the history, an account reads only the last bar.
        first, stride = max(self.history[0] - 1, 0), self.spec.stride
        sizes = {"first": first, "count": self.starts[-1] - first, "stride": stride, "user_columns": self.spec.columns}
        job = record("FeatureJob", features_out=self.features if stride else None, **sizes, **table)
        self.backend.module("trading/features.cu").launch("compute_features", job, blocks_for(int(job["count"])))
        if window := self.spec.inputs.window:
            read = {name: table.get(name) for name in ("bars", "changes", "ages", "columns")}
            job = record("WindowJob", features_out=self.features, window=window, **sizes, **read)
            self.backend.module("forecast/inputs.cu").launch("fill_windows", job, blocks_for(int(job["count"])))
        after = state.copy()
        if self.spec.inputs >= Inputs.V1:
            after["symbol"], after["columns"] = self._compute_further(table, state)
        else:
            after["symbol"]["bars"] += np.diff(self.starts) - self.history
        self.backend.synchronize()
        return after

    def _compute_further(self, table: Table, state: Record) -> tuple[Record, Record]:
        backend, count = self.backend, len(self.series)
        spans = np.zeros(count, DTYPES["Span"])
        spans["first"], spans["last"] = self.starts[:-1] + self.history, self.starts[1:]
        before = {"spans": spans, "symbols": state["symbol"], "columns": state["columns"]}
        if UNIVERSE in self.source.labels:
            before["members"] = np.concatenate([one.members for one in self.series.outlines])
        buffers = {name: backend.upload(np.ascontiguousarray(array)) for name, array in before.items()}
        after = {
            f"{name}_out": backend.zeros(before[name].shape, before[name].dtype) for name in ("symbols", "columns")
        }
        across, module = self.spec.inputs >= Inputs.CROSS_SECTION, backend.module("forecast/inputs.cu")
        sizes = {"stride": self.spec.stride, "user_columns": self.spec.columns, "window": self.spec.inputs.window}
        moves = {name: table[name] for name in ("bars", "changes", "repeats")}
        job = record("InputJob", **moves, features=self.features, across=across, **sizes, **buffers, **after)
        # On the CPU, more blocks would send even a live step of one symbol through the threads.
        job["blocks_a_series"] = each = 1 + self.spec.columns * (backend.kind == "cuda")
        module.launch("describe_own", job, count * each, WARP)
        for panel in self.panels:
            job["panel"], job["times"] = panel.record(backend), len(panel.schedule)
            job["dates"] = panel.schedule.buffer(backend, "dates").address
            module.launch("describe_times", job, -(-len(panel.schedule) // TIMES_A_BLOCK), WARP)
        if across:
            module.launch("describe_relative", job, count, WARP)
        return after["symbols_out"].read(), after["columns_out"].read()

    @cached_property
    def panels(self) -> list[Panel]:
        return panels_of(self.series.by_market, self.history)

    def panel(self, window: Window) -> Panel:
        return self.panels[bisect_right(self.panels, window[0].series, key=lambda one: one.first_series) - 1]

    @cached_property
    def on_host(self) -> "MarketData":
        """Copy a GPU's market to the CPU, where one long account runs faster. Both devices give the same bits."""
        host = copy.copy(self)
        host.backend, host.panels, host.cache = cpu_backend(), self.panels, {}
        host.bars, host.features = (host.backend.upload(buffer.read()) for buffer in (self.bars, self.features))
        return host

    def cost_table(self, trading: TradingOptions) -> Buffer | None:
        """Give each bar's Costs, or None if all bars cost the same."""
        if (key := ("costs", repr((trading.terms, trading.cost_multiple)))) not in self.cache:
            self.cache.setdefault(key, self._filled_costs(trading))
        return self.cache[key]

    def _filled_costs(self, trading: TradingOptions) -> Buffer | None:
        names, firsts = self.source.feature_names, dict[Series, int]()
        if not any(needs_table(trading, one, names) for one in dict.fromkeys(self.series.outlines)):
            return None
        table = self.backend.zeros(self.bars.shape, "Costs")
        with table.filling() as rows:
            for one, (start, stop) in zip(self.series.outlines, pairwise(self.starts), strict=True):
                first = firsts.setdefault(one, start)  # a null market has the real one's
                rows[start:stop] = cost_rows(trading, one, names) if first == start else rows[first:][: len(one)]
        return table

    def record(self, trading: TradingOptions) -> Record:
        """Give the Market of records.cuh, under these costs."""
        return self._record(self.cost_table(trading))

    def _record(self, costs: Buffer | None) -> Record:
        stride = self.spec.stride
        sizes = {"width": self.spec.padded_size - ACCOUNT_FEATURES if stride else 0, "stride": stride}
        return record("Market", bars=self.bars, costs=costs, features=self.features, **sizes)

    def first_row(self, rows: Rows) -> int:
        return int(self.starts[rows.series]) + rows.start

    def rows(self, window: Window) -> NDArray[np.intp]:
        """List a window's rows, part after part."""
        return np.concatenate([self.first_row(part) + np.arange(part.bars) for part in window])

    def spans(self, window: Window) -> Record:
        """Find where an agent can decide: after each symbol's warm-up, and with the next bar still in the window."""
        series, start, stop = table_of(window).T
        spans = np.zeros(len(window), DTYPES["Span"])
        spans["first"] = self.starts[series] + np.maximum(start, WARMUP)
        spans["last"] = self.starts[series] + stop - 1
        return spans[spans["last"] > spans["first"]]

    def fit_scalings(self, windows: Sequence[Window]) -> Record:
        """Standardise a network's inputs over each window, as [windows, inputs]. A constant one becomes 0."""
        if new := [window for window in dict.fromkeys(windows) if ("scaling", window) not in self.cache]:
            found = self.scalings_of(self._record(None), new)
            found["factor"][:, self.spec.network_size - ACCOUNT_FEATURES :] = 0
            self.cache.update(zip((("scaling", window) for window in new), found, strict=True))
        return np.array([self.cache["scaling", window] for window in windows])

    def scalings_of(self, market: Record, windows: Sequence[Window]) -> Record:
        """Standardise the features of a Market that has these rows."""
        pieces = [_in_pieces(self.spans(window)) for window in windows]
        spans = self.backend.upload(np.concatenate(pieces))
        sums = self.backend.zeros((spans.shape[0], 2, int(market["width"])), np.float64)
        job = record("FeatureSums", market=market, spans=spans, sums_out=sums)
        self.backend.module("trading/features.cu").launch("sum_features", job, spans.shape[0], threads=64)
        by_window = zip(np.split(sums.read(), np.cumsum([*map(len, pieces)])[:-1]), pieces, strict=True)
        means = np.array([found.sum(axis=0) / (own["last"] - own["first"]).sum() for found, own in by_window])
        mean, std = means[:, 0], np.sqrt(np.maximum(means[:, 1] - means[:, 0] ** 2, 0))
        scaling = np.zeros(mean.shape, DTYPES["Scaling"])
        scaling["centre"] = mean
        scaling["factor"] = np.divide(1, std, out=np.zeros(mean.shape), where=std > np.maximum(1e-6 * abs(mean), 1e-30))
        return scaling

    def drifts(self, windows: Sequence[Window]) -> list[float]:
        """Give each window's mean log return of a bar."""
        series, start, stop = np.concatenate([*map(table_of, windows)]).T
        rows = (self.starts[series] + np.stack([start, stop - 1])).ravel()
        places = self.bars.address + DTYPES["Bar"].itemsize * rows + _CLOSE_OFFSET
        first, last = gathered(self.backend, places, np.ones_like(rows), np.float64).reshape(2, -1)
        cuts = np.cumsum([*map(len, windows)])[:-1]
        pairs = zip(np.split(np.log(last / first), cuts), np.split(stop - start - 1, cuts), strict=True)
        return [float(growth.cumsum()[-1] / returns.sum()) for growth, returns in pairs]


def usable_bars(window: Window) -> int:
    """Count the bars after each symbol's warm-up."""
    _, start, stop = table_of(window).T
    return int(np.maximum(stop - np.maximum(start, WARMUP), 0)[stop - start > 1].sum())


def _in_pieces(spans: Record) -> Record:
    owners, offsets, lengths = in_steps(spans["last"] - spans["first"], _SUM_ROWS)
    pieces = spans[owners]
    pieces["first"] += offsets
    pieces["last"] = pieces["first"] + lengths
    return pieces
