"""The backtests of many windows at once, kept on the market's device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.data.splits import Window, bars_by_part, table_of
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import BLOCK, DTYPES, WARP, record, records
from foxrl.sim.backtest import parts_record, run_backtests
from foxrl.sim.copying import Integers, copy, gathered, starts_of
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import portfolio_run
from foxrl.sim.rules import closing_action
from foxrl.sim.totals import Traded, backtests_record


class Segment(NamedTuple):
    """The part of one backtest's window that one policy trades."""

    backtest: int
    window: Window
    follows: bool = False  # another segment ends where it begins


class BatchBacktest(ABC):
    """Orders for each window, which at first ask for nothing, and their results."""

    _orders: Buffer
    _places: Integers  # of each part's first order

    def __init__(self, market: MarketData, windows: Sequence[Window], trading: TradingOptions) -> None:
        self.market, self.trading, self._windows, self._backend = market, trading, windows, market.backend
        self._parts = parts_record(market, windows)
        self._firsts = np.cumsum([0, *map(len, windows)])

    def write(self, segments: Sequence[Segment], orders: Buffer | NDArray[Any]) -> None:
        """Take the segments' orders, which lie part after part."""
        counts = np.concatenate([bars_by_part(one.window) for one in segments])
        if orders.shape != (counts.sum(),):
            raise ValueError("A policy must give each part an order for each of its bars.")
        source = orders if isinstance(orders, Buffer) else self._backend.upload(orders.astype(self._orders.dtype))
        targets = np.concatenate([*map(self._addresses, segments)])
        copy(self._backend, _at(source, starts_of(counts)), targets, source.dtype.itemsize * counts)

    def orders(self, backtest: int) -> NDArray[Any]:
        """Read one backtest's orders, part after part."""
        own = slice(*self._firsts[backtest : backtest + 2])
        counts = self._parts["count"][own].astype(np.int64)
        return gathered(self._backend, _at(self._orders, self._places[own]), counts, self._orders.dtype)

    def join(self, traded: Sequence[Segment], idle: Sequence[Segment]) -> None:  # noqa: B027
        """Lead from each segment into the next, once all are written. The `idle` ones were left as they were."""

    @abstractmethod
    def trade(self, trading: TradingOptions) -> Traded: ...

    def _addresses(self, segment: Segment) -> Integers:
        """Locate the first order of each of a segment's parts."""
        whole = table_of(self._windows[segment.backtest])
        series, start, _ = table_of(segment.window).T
        order = np.argsort(whole[:, 0], kind="stable")
        own = order[np.searchsorted(whole[order, 0], series)]
        return _at(self._orders, self._places[self._firsts[segment.backtest] + own] + start - whole[own, 1])


class ActionBatch(BatchBacktest):
    """Actions on an account for each symbol. They lie part after part."""

    def __init__(self, market: MarketData, windows: Sequence[Window], trading: TradingOptions) -> None:
        super().__init__(market, windows, trading)
        self._places = self._parts["output"]
        self._orders = self._backend.zeros(int(self._parts["count"].sum(dtype=np.int64)), np.int32)

    def join(self, traded: Sequence[Segment], idle: Sequence[Segment]) -> None:
        """Close each segment's position at the usual costs, since the next one's actions start from a flat account."""
        closing, targets, counts = np.array(closing_action(self.trading), np.int32), [], []
        for segment in traded:
            whole = Segment(segment.backtest, self._windows[segment.backtest])
            stops, ends = (
                self._addresses(one) + closing.itemsize * bars_by_part(one.window) for one in (segment, whole)
            )
            targets.append(stops[~np.isin(stops, ends)] - closing.itemsize)
            counts.append(np.ones_like(targets[-1]))
        # A limit order may go unfilled, so a segment that stays flat repeats it.
        for segment in idle:
            if segment.follows and self.trading.surest_order == "limit":
                targets.append(self._addresses(segment))
                counts.append(bars_by_part(segment.window))
        if counts and len(sizes := np.concatenate(counts)):
            source = self._backend.upload(np.full(sizes.max(), closing))
            copy(self._backend, source.address, np.concatenate(targets), closing.itemsize * sizes)

    def trade(self, trading: TradingOptions) -> Traded:
        out = run_backtests(self.market, self._backend.upload(self._parts), self._orders, trading, in_detail=False)
        trades = np.add.reduceat(out["trade_counts_out"].read(), self._firsts[:-1])
        by_bar = {"equity": out["equity_out"], "held": out["held_out"]}
        return Traded(self.market, trading, backtests_record(self.market, self._windows), self._parts, trades, by_bar)


class WeightBatch(BatchBacktest):
    """Weights on one account for each window. They lie by the panel's row, as its kernels take them."""

    _order: np.dtype[Any] = np.dtype(np.float64)

    def __init__(self, market: MarketData, windows: Sequence[Window], trading: TradingOptions) -> None:
        super().__init__(market, windows, trading)
        self._panels = [*map(market.panel, windows)]
        self._rows = np.cumsum([0, *(panel.bars for panel in self._panels)])
        self._shifts = self._rows[:-1] - [panel.first_row for panel in self._panels]
        self._places = self._shifts[self._parts["backtest"]] + self._parts["first"]
        self._orders = self._backend.zeros(int(self._rows[-1]), self._order)

    def tables(self, segments: Sequence[Segment]) -> Integers:
        """Locate each one's table of weights, for a kernel that writes them in place."""
        return _at(self._orders, self._rows[[one.backtest for one in segments]])

    def trade(self, trading: TradingOptions) -> Traded:
        backend, symbols = self._backend, [panel.symbols for panel in self._panels]
        backtests = backtests_record(self.market, self._windows)
        positions, latest = backend.zeros(sum(symbols), "Position"), backend.zeros(len(backtests), "AccountSnapshot")
        positions.write(record("Position", row=-1))
        latest.write(record("AccountSnapshot", equity=trading.cash, peak=trading.cash))
        marks = backend.zeros(self._orders.shape, "Mark")
        snapshots = backend.zeros(backtests["times"].sum(), "AccountSnapshot")
        runs = records("PortfolioRun", [portfolio_run(self.market, panel, trading) for panel in self._panels])
        runs["weights"] = _at(self._orders, self._rows[:-1])
        runs["marks_out"] = _at(marks, self._rows[:-1])
        runs["positions"] = _at(positions, starts_of(symbols))
        runs["snapshot"] = _at(latest, np.arange(len(runs)))
        runs["snapshots_out"] = backtests["snapshots"] = _at(snapshots, backtests["first_total"])
        runs["first_time"], runs["finishes"], runs["has_levels"] = (
            backtests["first_time"],
            True,
            bool(self._order.names),
        )
        runs["first_half"] = 2 * backtests["first_time"]
        runs["stop_half"] = 2 * (backtests["first_time"] + backtests["times"])
        backtests["marks"], uploaded = _at(marks, self._shifts), backend.upload(runs)
        threads = min(-(-max(symbols) // WARP) * WARP, BLOCK)
        job = record("PortfolioRuns", runs=uploaded)
        backend.module("portfolio/ledger.cu").launch("trade_portfolios", job, len(runs), threads)
        trades = np.add.reduceat(positions.read()["trades"], starts_of(symbols))
        return Traded(self.market, trading, backtests, self._parts, trades, pointed_to=(marks, snapshots))


class BracketBatch(WeightBatch):
    """Weights with their levels, each a row of BRACKET."""

    _order = DTYPES["Bracket"]

    def write(self, segments: Sequence[Segment], orders: Buffer | NDArray[Any]) -> None:
        super().write(segments, np.ascontiguousarray(orders).view(self._order)[:, 0])

    def orders(self, backtest: int) -> NDArray[Any]:
        return super().orders(backtest)[:, None].view(np.float64)


def _at(buffer: Buffer, places: Integers) -> Integers:
    return np.asarray(buffer.address + buffer.dtype.itemsize * places)
