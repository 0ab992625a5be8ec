"""Bars and their features in a backend's memory, series after series."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Floats, Series
from foxrl.data.splits import Fold, Rows, Window, split_by_time, table_of
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import (
    ACCOUNT_FEATURES,
    CONSTANTS,
    DTYPES,
    MARKET_FEATURES,
    WARMUP,
    Record,
    blocks_for,
    fields_of,
    record,
)
from foxrl.sim.copying import gathered, in_steps
from foxrl.sim.costs import cost_rows
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import Panel, panels_of
from foxrl.sim.surrogates import Markets
from foxrl.sim.table import FEATURE_INPUTS, filled_table, mark_early_ends, write_bars

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_SUM_ROWS = 2048
_CLOSE_OFFSET = 8 * fields_of("Bar").index("close")  # the prices come first
# Fewer bars than these, after the warm-up, can neither train an agent nor judge one.
LEAST_BARS = {"train": 60, "validation": 20, "test": 20}
# What the fused GPU learners take. Stored policies depend on it, through `network_inputs`.
MOST_FUSED_INPUTS = 64


def observation_size(user_features: int, wide: bool = False) -> int:
    """Of `foxrl/Trading-v0`, or if wide of `foxrl/Trading-v1`."""
    further = CONSTANTS["INPUTS"] + CONSTANTS["COLUMN_FORMS"] * user_features
    return ACCOUNT_FEATURES + MARKET_FEATURES + user_features + wide * further


def network_inputs(user_features: int, wide: bool = False) -> int:
    """The leading observations that a network reads. Further inputs give way, rather than pass a limit."""
    size = observation_size(user_features)
    limit = next((limit for limit in (MOST_FUSED_INPUTS, CONSTANTS["MAX_WIDTH"]) if size <= limit), size)
    return min(size + wide * CONSTANTS["NETWORK_INPUTS"], limit)


def padded_size(user_features: int, wide: bool = False) -> int:
    """Tensor cores take 16 columns at a time; the padding is scaled to zero."""
    size = -(-network_inputs(user_features, wide) // 16) * 16
    if size > CONSTANTS["MAX_WIDTH"]:
        most = CONSTANTS["MAX_WIDTH"] - observation_size(0)
        raise FoxrlError(f"data.features names {user_features} columns. Keep at most {most}.")
    return size


def row_size(user_features: int, wide: bool = False) -> int:
    """The floats in a row of the table of features, which is read four at a time."""
    return max(padded_size(user_features, wide), -(-observation_size(user_features, wide) // 4) * 4) - ACCOUNT_FEATURES


def market_bytes(bars: int, user_features: int, wide: bool = False) -> int:
    """What a Market needs at its peak, while its features are computed."""
    inputs = sum(np.dtype(kind).itemsize for kind in FEATURE_INPUTS.values())
    return bars * (DTYPES["Bar"].itemsize + 4 * row_size(user_features, wide) + inputs)


def usable_bars(window: Window) -> int:
    """Those after each symbol's warm-up."""
    _, start, stop = table_of(window).T
    return int(np.maximum(stop - np.maximum(start, WARMUP), 0)[stop - start > 1].sum())


def has_enough(window: Window, split: str) -> bool:
    """Of one symbol: a few days of many symbols are still a few days of their basket."""
    return any(usable_bars((rows,)) >= LEAST_BARS[split] for rows in window)


def checked_splits(bars: Bars, shares: Sequence[float]) -> Fold:
    splits = split_by_time(bars.series, shares)
    for name, window in splits._asdict().items():
        if not has_enough(window, name):
            longest = max(window, key=lambda rows: usable_bars((rows,)), default=Rows(0, 0, 0))
            enough = max((WARMUP + LEAST_BARS["train"]) / shares[0], LEAST_BARS["test"] / min(shares[1:]))
            raise FoxrlError(
                f"{bars.source} has too few bars: the {name} split gets {longest.bars:,} of one symbol, and needs "
                f"{LEAST_BARS[name] + max(WARMUP - longest.start, 0)} (a symbol's first {WARMUP} bars are its "
                f"warm-up). Give at least {int(enough) + 2:,} bars of a symbol (thousands, to learn anything), or "
                "change data.split."
            )
    return splits


def user_columns(own: NDArray[np.float64]) -> NDArray[np.float32]:
    return np.clip(own, -_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Contents:
    """What a list of series does not say of itself."""

    columns: Sequence[str] = ()  # the names of their features, by which a cost finds its column
    groups: Sequence[int] = ()  # each market's number of symbols. By default they are one market
    zoned: bool = False
    history: Sequence[int] = ()  # each one's leading bars that only give the later ones their features


class Prices:
    """All that an account needs: a table of the series' Bars."""

    def __init__(self, series: Sequence[Series], backend: Backend, bars: Buffer, contents: Contents) -> None:
        self.series, self.backend, self.bars = series if isinstance(series, Markets) else tuple(series), backend, bars
        # For what needs no prices: reading a drawn market's from `series` draws it again, on the host.
        self.outlines = outlines_of(self.series)
        self.contents = replace(
            contents, groups=contents.groups or [len(series)], history=contents.history or [0] * len(series)
        )
        self.starts = np.cumsum([0, *map(len, self.outlines)])
        self._cost_tables: dict[str, Buffer] = {}

    @staticmethod
    def without_sigma(series: Sequence[Series], backend: Backend, contents: Contents) -> "Prices":
        """Enough for a portfolio with no impact, and much quicker to make than a Market."""
        prices = Prices(series, backend, backend.zeros(sum(map(len, series)), "Bar"), contents)
        with prices.bars.filling() as table:
            for one, (start, stop) in zip(series, pairwise(prices.starts), strict=True):
                write_bars(one, table[start:stop])
            mark_early_ends(series, prices.contents.groups, table)
        return prices

    @cached_property
    def panels(self) -> list[Panel]:
        return panels_of(self.outlines, self.contents.groups, self.contents.history)

    def panel(self, window: Window) -> Panel:
        return self.panels[bisect_right(self.panels, window[0].series, key=lambda one: one.first_series) - 1]

    def priced(self, trading: TradingOptions) -> Record:
        """The Market of records.cuh, with the table of these costs if they need one."""
        key = repr((trading.costs, trading.cost_multiple))
        if trading.costs_vary and key not in self._cost_tables:
            table = self.backend.zeros(self.bars.shape, "Costs")
            with table.filling() as rows:
                for one, (start, stop) in zip(self.outlines, pairwise(self.starts), strict=True):
                    rows[start:stop] = cost_rows(trading, one, self.contents.columns)
            self._cost_tables.setdefault(key, table)
        return record("Market", bars=self.bars, costs=self._cost_tables.get(key))

    def first_row(self, rows: Rows) -> int:
        return int(self.starts[rows.series]) + rows.start

    def spans(self, window: Window) -> Record:
        """Where an agent can decide: after each symbol's warm-up, and with the next bar still in the window."""
        series, start, stop = table_of(window).T
        spans = np.zeros(len(window), DTYPES["Span"])
        spans["first"], spans["last"] = self.starts[series] + np.maximum(start, WARMUP), self.starts[series] + stop - 1
        return spans[spans["last"] > spans["first"]]

    def decision_rows(self, window: Window) -> NDArray[np.intp]:
        """The rows of `spans`."""
        return np.concatenate([np.arange(first, last) for first, last in self.spans(window).tolist()])

    def on_host(self) -> "Prices":
        """Where one long account runs fastest, with the sigmas that the device has computed already."""
        host = cpu_backend()
        if self.backend is host:
            return self
        prices = Prices(self.series, host, host.upload(self.bars.read()), self.contents)
        if "panels" in vars(self):
            prices.panels = self.panels
        return prices


class Market(Prices):
    """With each bar's features too, which a policy needs."""

    wide = False

    def __init__(
        self, series: Sequence[Series], backend: Backend, with_features: bool = True, contents: Contents | None = None
    ) -> None:
        contents = contents or Contents()
        if isinstance(series, Markets):
            uploaded = series.table(backend)
        else:
            uploaded = filled_table(series, contents.groups or [len(series)], backend)
        super().__init__(series, backend, uploaded.pop("bars"), contents)
        count, self.user_features = int(self.starts[-1]), self.outlines[0].features.shape[1]
        self.width = padded_size(self.user_features, self.wide) - ACCOUNT_FEATURES if with_features else 0
        self.stride = row_size(self.user_features, self.wide) if with_features else 0
        self._scalings: dict[Window, Record] = {}

        self.features = backend.zeros((count if with_features else 0, self.stride), np.float32)
        if with_features and self.user_features:
            columns = np.concatenate([user_columns(one.features) for one in self.outlines])
            uploaded["columns"] = backend.upload(columns)
        job = record(
            "FeatureJob",
            bars=self.bars,
            features_out=self.features if with_features else None,
            count=count,
            stride=self.stride,
            user_columns=self.user_features,
            **uploaded,
        )
        self._module = backend.module("trading/features.cu")
        self._module.launch("compute_features", job, blocks_for(count))
        self._describe_further(uploaded["changes"])
        backend.synchronize()

    def _describe_further(self, changes: Buffer) -> None:
        """For a wide market."""

    def priced(self, trading: TradingOptions) -> Record:
        market = super().priced(trading)
        market["features"], market["width"], market["stride"] = self.features.address, self.width, self.stride
        return market

    def fit_scaling(self, window: Window) -> Record:
        """What gives each feature mean 0 and deviation 1 over the window's bars. A constant feature becomes 0."""
        return np.asarray(self.fit_scalings([window])[0])

    def fit_scalings(self, windows: Sequence[Window]) -> Record:
        """[windows, width]"""
        if new := [window for window in dict.fromkeys(windows) if window not in self._scalings]:
            pieces = [_in_pieces(self.spans(window)) for window in new]
            spans = self.backend.upload(np.concatenate(pieces))
            sums = self.backend.zeros((spans.shape[0], 2, self.width), np.float64)
            job = record("FeatureSums", market=self.priced(TradingOptions()), spans=spans, sums_out=sums)
            self._module.launch("sum_features", job, spans.shape[0], threads=64)
            by_window = np.split(sums.read(), np.cumsum([*map(len, pieces)])[:-1])
            for window, own, found in zip(new, pieces, by_window, strict=True):
                self._scalings[window] = self._scaling(*found.sum(axis=0) / (own["last"] - own["first"]).sum())
        return np.array([self._scalings[window] for window in windows])

    def _scaling(self, mean: Floats, square: Floats) -> Record:
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        varies = deviation > np.maximum(1e-6 * np.abs(mean), 1e-30)
        varies[network_inputs(self.user_features, self.wide) - ACCOUNT_FEATURES :] = False
        scaling = np.zeros(self.width, DTYPES["Scaling"])
        scaling["centre"], scaling["factor"] = mean, np.divide(1, deviation, out=np.zeros(self.width), where=varies)
        return scaling

    def drifts(self, windows: Sequence[Window]) -> list[float]:
        """Each one's mean log return of a bar."""
        series, start, stop = np.concatenate([*map(table_of, windows)]).T
        rows = (self.starts[series] + np.stack([start, stop - 1])).ravel()
        places = self.bars.address + DTYPES["Bar"].itemsize * rows + _CLOSE_OFFSET
        first, last = gathered(self.backend, places, np.ones_like(rows), np.float64).reshape(2, -1)
        cuts = np.cumsum([*map(len, windows)])[:-1]
        pairs = zip(np.split(np.log(last / first), cuts), np.split(stop - start - 1, cuts), strict=True)
        return [float(growth.cumsum()[-1] / returns.sum()) for growth, returns in pairs]


def outlines_of(series: Sequence[Series]) -> Sequence[Series]:
    """Series that are right in all but their prices."""
    return series.outlines if isinstance(series, Markets) else series


def _in_pieces(spans: Record) -> Record:
    owners, offsets, lengths = in_steps(spans["last"] - spans["first"], _SUM_ROWS)
    pieces = spans[owners]
    pieces["first"] += offsets
    pieces["last"] = pieces["first"] + lengths
    return pieces
