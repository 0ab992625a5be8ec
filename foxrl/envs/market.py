"""Bars and their features in a backend's memory, series after series."""

from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import PRICES, Bars, Series
from foxrl.data.calendar import DAY_NS, nanoseconds
from foxrl.data.splits import Fold, Rows, Window, split_by_time
from foxrl.envs.costs import cost_rows
from foxrl.envs.options import TradingOptions
from foxrl.envs.panel import Panel, panels_of
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.gpu_kernels.records import (
    ACCOUNT_FEATURES,
    CONSTANTS,
    DTYPES,
    MARKET_FEATURES,
    WARMUP,
    Record,
    blocks_for,
    record,
)

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_SUM_ROWS, _ROWS_A_THREAD = 2048, 2**21
# Fewer bars than these, after the warm-up, can neither train an agent nor judge one.
LEAST_BARS = {"train": 60, "validation": 20, "test": 20}
# What a FeatureJob reads beside the bars.
FEATURE_INPUTS = {"changes": np.float32, "volumes": np.float32, "seconds": np.int64, "ages": np.int32}


def observation_size(user_features: int, wide: bool = False) -> int:
    """Of `foxrl/Trading-v0`, or if wide of `foxrl/Trading-v1`."""
    further = CONSTANTS["INPUTS"] + CONSTANTS["COLUMN_FORMS"] * user_features
    return ACCOUNT_FEATURES + MARKET_FEATURES + user_features + wide * further


def network_inputs(user_features: int, wide: bool = False) -> int:
    """The leading observations that a network reads."""
    return observation_size(user_features) + wide * CONSTANTS["NETWORK_INPUTS"]


def padded_size(user_features: int, wide: bool = False) -> int:
    """Tensor cores take 16 columns at a time; the padding is scaled to zero."""
    size = -(-network_inputs(user_features, wide) // 16) * 16
    if size > CONSTANTS["MAX_WIDTH"]:
        most = CONSTANTS["MAX_WIDTH"] - network_inputs(0, wide)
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
    return sum(max(rows.stop - max(rows.start, WARMUP), 0) for rows in window if rows.bars > 1)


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
        self.series, self.backend, self.bars = tuple(series), backend, bars
        self.contents = replace(
            contents, groups=contents.groups or [len(series)], history=contents.history or [0] * len(series)
        )
        self.starts = np.cumsum([0, *map(len, series)])
        self._cost_tables: dict[str, Buffer] = {}

    @staticmethod
    def without_sigma(series: Sequence[Series], backend: Backend, contents: Contents) -> "Prices":
        """Enough for a portfolio with no impact, and much quicker to make than a Market."""
        prices = Prices(series, backend, backend.zeros(sum(map(len, series)), "Bar"), contents)
        with prices.bars.filling() as table:
            for one, (start, stop) in zip(series, pairwise(prices.starts), strict=True):
                write_bars(one, table[start:stop])
            prices._mark_early_ends(table)
        return prices

    def _mark_early_ends(self, table: Record) -> None:
        for first, stop in pairwise(np.cumsum([0, *self.contents.groups])):
            ends = np.array([one.time[-1] for one in self.series[first:stop]])
            table["ends_early"][self.starts[first + 1 : stop + 1] - 1] = ends < ends.max()

    @cached_property
    def panels(self) -> list[Panel]:
        return panels_of(self.series, self.contents.groups, self.contents.history)

    def panel(self, window: Window) -> Panel:
        return self.panels[bisect_right(self.panels, window[0].series, key=lambda one: one.first_series) - 1]

    def priced(self, trading: TradingOptions) -> Record:
        """The Market of records.cuh, with the table of these costs if they need one."""
        key = repr((trading.costs, trading.cost_multiple))
        if trading.costs_vary and key not in self._cost_tables:
            table = self.backend.zeros(self.bars.shape, "Costs")
            with table.filling() as rows:
                for one, (start, stop) in zip(self.series, pairwise(self.starts), strict=True):
                    rows[start:stop] = cost_rows(trading, one, self.contents.columns)
            self._cost_tables.setdefault(key, table)
        return record("Market", bars=self.bars, costs=self._cost_tables.get(key))

    def first_row(self, rows: Rows) -> int:
        return int(self.starts[rows.series]) + rows.start

    def spans(self, window: Window) -> Record:
        """Where an agent can decide: after each symbol's warm-up, and with the next bar still in the window."""
        series, start, stop = np.fromiter(chain.from_iterable(window), np.intp).reshape(-1, 3).T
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
        count, self.user_features = sum(map(len, series)), series[0].features.shape[1]
        super().__init__(series, backend, backend.zeros(count, "Bar"), contents or Contents())
        self.width = padded_size(self.user_features, self.wide) - ACCOUNT_FEATURES if with_features else 0
        self.stride = row_size(self.user_features, self.wide) if with_features else 0

        self._scalings: dict[Window, Record] = {}

        uploaded = {name: backend.zeros(count, kind) for name, kind in FEATURE_INPUTS.items()}
        with self.bars.filling() as table, ExitStack() as stack:
            inputs = {name: stack.enter_context(buffer.filling()) for name, buffer in uploaded.items()}
            with ThreadPoolExecutor(min(cores(), count // _ROWS_A_THREAD + 1)) as threads:
                list(threads.map(lambda one, start: write_rows(one, start, table, inputs), series, self.starts))
            self._mark_early_ends(table)

        self.features = backend.zeros((count if with_features else 0, self.stride), np.float32)
        if with_features and self.user_features:
            uploaded["columns"] = backend.upload(user_columns(np.concatenate([one.features for one in series])))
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
        if window not in self._scalings:
            self._scalings[window] = self._scaling(window)
        return self._scalings[window]

    def _scaling(self, window: Window) -> Record:
        pieces = [
            (start, min(start + _SUM_ROWS, last))
            for first, last in self.spans(window).tolist()
            for start in range(first, last, _SUM_ROWS)
        ]
        spans = self.backend.upload(np.array(pieces, DTYPES["Span"]))
        sums = self.backend.zeros((len(pieces), 2, self.width), np.float64)
        job = record("FeatureSums", market=self.priced(TradingOptions()), spans=spans, sums_out=sums)
        self._module.launch("sum_features", job, len(pieces), threads=32)
        mean, square = sums.read().sum(axis=0) / sum(stop - start for start, stop in pieces)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        varies = deviation > np.maximum(1e-6 * np.abs(mean), 1e-30)
        varies[network_inputs(self.user_features, self.wide) - ACCOUNT_FEATURES :] = False
        scaling = np.zeros(self.width, DTYPES["Scaling"])
        scaling["centre"], scaling["factor"] = mean, np.divide(1, deviation, out=np.zeros(self.width), where=varies)
        return scaling

    def drift(self, window: Window) -> float:
        """The mean log return of a bar."""
        growth = np.log(
            [self.series[series].close[stop - 1] / self.series[series].close[start] for series, start, stop in window]
        )
        return float(sum(growth) / sum(rows.bars - 1 for rows in window))
