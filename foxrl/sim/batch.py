"""The backtests of many windows at once, kept on the market's device. Only their totals by time come back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Floats
from foxrl.data.splits import Window, bars_by_part, table_of
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import BLOCK, DTYPES, WARP, Record, blocks_for, record, records
from foxrl.sim.accounts import Accounts, listed_shares, without_unlisted
from foxrl.sim.backtest import parts_record, run_backtests, spread_parts
from foxrl.sim.copying import Integers, copy, gathered, starts_of
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import Portfolio, portfolio_run
from foxrl.sim.rules import closing_action, simulation


class Totals(NamedTuple):
    """A window's accounts together. The arrays are by time."""

    equity: Floats
    earned: Floats  # as a share of the equity before
    timed: Floats  # the part of that which timing.cu finds
    riskless: Floats  # the return of cash
    only_holds: bool  # no symbol's units changed twice
    trades: int
    tilts: Floats  # by part: its weight in its last bar, less the hedge's
    timed_by_bar: Floats | None = None  # part after part, of accounts that were traded already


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
    def trade(self, trading: TradingOptions) -> list[Totals]: ...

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

    def trade(self, trading: TradingOptions) -> list[Totals]:
        backtests, parts = _backtests(self.market, self._windows), self._backend.upload(self._parts)
        out = run_backtests(self.market, parts, self._orders, trading, in_detail=False)
        trades = np.add.reduceat(out["trade_counts_out"].read(), self._firsts[:-1])
        return _totals(self.market, backtests, parts, trading, trades, equity=out["equity_out"], held=out["held_out"])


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

    def trade(self, trading: TradingOptions) -> list[Totals]:
        backend, symbols = self._backend, [panel.symbols for panel in self._panels]
        backtests = _backtests(self.market, self._windows)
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
        return _totals(self.market, backtests, backend.upload(self._parts), trading, trades)


class BracketBatch(WeightBatch):
    """Weights with their levels, each a row of BRACKET."""

    _order = DTYPES["Bracket"]

    def write(self, segments: Sequence[Segment], orders: Buffer | NDArray[Any]) -> None:
        super().write(segments, np.ascontiguousarray(orders).view(self._order)[:, 0])

    def orders(self, backtest: int) -> NDArray[Any]:
        return super().orders(backtest)[:, None].view(np.float64)


def totals_of(accounts: Accounts, market: MarketData, window: Window, trading: TradingOptions) -> Totals:
    """Add up accounts that were traded already."""
    backend, backtests = market.backend, _backtests(market, [window])
    by_bar = {
        name: backend.upload(np.concatenate([getattr(one, name) for one in accounts.each]))
        for name in ("equity", "held")
    }
    if isinstance(accounts, Portfolio):
        snapshots = backend.upload(accounts.snapshots)
        backtests["snapshots"] = snapshots.address
    parts = backend.upload(parts_record(market, [window]))
    timed = by_bar["timed_out"] = backend.zeros(by_bar["held"].shape, np.float64)
    (totals,) = _totals(market, backtests, parts, trading, np.array([accounts.trade_count]), **by_bar)
    return totals._replace(timed_by_bar=timed.read().copy())


def _at(buffer: Buffer, places: Integers) -> Integers:
    return np.asarray(buffer.address + buffer.dtype.itemsize * places)


def _backtests(market: MarketData, windows: Sequence[Window]) -> Record:
    backtests = np.zeros(len(windows), DTYPES["Backtest"])
    for backtest, window in zip(backtests, windows, strict=True):
        panel = market.panel(window)
        first, stop = panel.times_of(window)
        backtest["places"] = (panel.schedule.buffer(market.backend, "by_row").address - 4 * panel.first_row) % 2**64
        backtest["parts"], backtest["first_time"], backtest["times"] = len(window), first, stop - first
    backtests["first_part"], backtests["first_total"] = starts_of(backtests["parts"]), starts_of(backtests["times"])
    return backtests


def _first_times(market: MarketData, backtests: Record, parts: Record) -> Integers:
    """Find each part's first time, counted from that of its backtest."""
    own = backtests[parts["backtest"]]
    places = own["places"].astype(np.int64) + 4 * parts["first"].astype(np.int64)
    return np.asarray(gathered(market.backend, places, np.ones_like(places), np.int32) - own["first_time"])


def _totals(
    market: MarketData, backtests: Record, parts: Buffer, trading: TradingOptions, trades: Integers, **by_bar: Buffer
) -> list[Totals]:
    backend, count = market.backend, parts.shape[0]
    blocks, rows = blocks_for(int(backtests["times"].max())), parts.read()["count"].sum(dtype=np.int64)
    buffers = {
        "backtests": backend.upload(backtests),
        "timed_out": by_bar.pop("timed_out", None) or backend.zeros(rows, np.float64),
        "hedges_out": backend.zeros(rows, np.float64),
        "hedged_out": backend.zeros(count, "Hedged"),
        "totals_out": backend.zeros(backtests["times"].sum(dtype=np.int64), "Total"),
    }
    job = record("TimingJob", parts=parts, blocks_a_backtest=blocks, **simulation(market, trading), **buffers, **by_bar)
    module = backend.module("trading/timing.cu")
    module.launch("find_timing", job, spread_parts(job, count), WARP)
    module.launch("add_up_backtests", job, len(backtests) * blocks)
    by_time = np.split(buffers["totals_out"].read(), backtests["first_total"][1:])
    by_part, found = np.split(buffers["hedged_out"].read(), backtests["first_part"][1:]), []
    firsts = np.split(_first_times(market, backtests, parts.read()), backtests["first_part"][1:])
    for index in np.flatnonzero(backtests["snapshots"] == 0):
        listed = listed_shares(firsts[index], np.arange(len(by_time[index])))
        by_time[index]["equity"] = without_unlisted(by_time[index]["equity"], listed)
    for totals, hedged, traded in zip(by_time, by_part, trades.tolist(), strict=True):
        # A window need not have all the symbols of its panel, nor so all its times.
        own = totals if totals["bars"].all() else totals[totals["bars"] > 0]
        timed, only_holds = own["timed"] + _loans(own) - _hedge_of_the_ended(own), bool(hedged["changes"].max() <= 1)
        found.append(Totals(own["equity"], own["earned"], timed, own["riskless"], only_holds, traded, hedged["tilt"]))
    return found


def _loans(totals: Record) -> Floats:
    """Give what loans add to a shared account's timing: its own forgoes no interest, and its hedge's pays margin."""
    own = np.maximum(totals["funded"] - 1, 0)
    of_hedge = np.clip(totals["hedged"] - 1, 0, np.maximum.accumulate(own))
    return np.asarray(own * totals["riskless"] + of_hedge * totals["loan_cost"])


def _hedge_of_the_ended(totals: Record) -> Floats:
    """Give the profit of what ended symbols' hedges still owed, held evenly over the later times and symbols."""
    weights = np.cumsum(totals["owed"][:-1] / np.arange(len(totals) - 1, 0, -1))
    return np.append(0, weights) * totals["market"] / totals["bars"]
