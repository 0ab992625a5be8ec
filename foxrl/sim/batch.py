"""The accounts of many windows at once, kept on the market's device. Only their totals by time come back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Floats
from foxrl.data.splits import Window, table_of
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import BLOCK, DTYPES, WARP, Record, blocks_for, record, records
from foxrl.sim.accounts import Accounts
from foxrl.sim.backtest import parts_record, run_backtests, spread_parts
from foxrl.sim.copying import Integers, gathered, starts_of
from foxrl.sim.costs import flat_costs
from foxrl.sim.market import Prices
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import Portfolio, portfolio_run
from foxrl.sim.rules import rules_record


class Outcome(NamedTuple):
    """A window's accounts together. The arrays are by time."""

    equity: Floats
    earned: Floats  # as a share of the equity before
    timed: Floats  # the part of that which timing.cu finds
    only_holds: bool  # no symbol's units changed twice
    trades: int


class BatchBacktest:
    """Orders for each window, at first all zero: actions for separate accounts, or weights for a shared one."""

    def __init__(self, prices: Prices, windows: Sequence[Window], shared: bool) -> None:
        self._prices, self._windows, self._shared = prices, windows, shared
        self._backend, self._panels = prices.backend, [*map(prices.panel, windows)]
        self._parts, self._firsts = parts_record(prices, windows), np.cumsum([0, *map(len, windows)])
        # Weights lie by the panel's row, as the kernels of a shared account take them. Actions lie part after part.
        self._rows = np.cumsum([0, *(panel.bars for panel in self._panels)])
        self._shifts = self._rows[:-1] - [panel.first_row for panel in self._panels]
        parts = self._parts
        self._places = self._shifts[parts["backtest"]] + parts["first"] if shared else parts["output"]
        count = self._rows[-1] if shared else parts["count"].sum(dtype=np.int64)
        self._orders = self._backend.zeros(int(count), np.float64 if shared else np.int32)

    def addresses(self, blotter: int, window: Window) -> Integers:
        """Of the first order of each part of a window that lies within a blotter's."""
        whole, (series, start, _) = table_of(self._windows[blotter]), table_of(window).T
        order = np.argsort(whole[:, 0], kind="stable")
        own = order[np.searchsorted(whole[order, 0], series)]
        places = self._places[self._firsts[blotter] + own] + start - whole[own, 1]
        return np.asarray(self._orders.address + self._orders.dtype.itemsize * places)

    def orders(self, blotter: int) -> NDArray[Any]:
        """Part after part."""
        own, orders = slice(*self._firsts[blotter : blotter + 2]), self._orders
        sources = orders.address + orders.dtype.itemsize * self._places[own]
        return gathered(self._backend, sources, self._parts["count"][own].astype(np.int64), orders.dtype)

    def trade(self, trading: TradingOptions) -> list[Outcome]:
        blotters, parts = _blotters(self._prices, self._windows), self._backend.upload(self._parts)
        if self._shared:
            return self._trade_shared(blotters, parts, trading)
        out = run_backtests(self._prices, parts, self._orders, trading, in_detail=False)
        trades = np.add.reduceat(out["trade_counts_out"].read(), self._firsts[:-1])
        return _outcomes(self._prices, blotters, parts, trading, trades, equity=out["equity_out"], held=out["held_out"])

    def _trade_shared(self, blotters: Record, parts: Buffer, trading: TradingOptions) -> list[Outcome]:
        backend, symbols = self._backend, [panel.symbols for panel in self._panels]
        positions, latest = backend.zeros(sum(symbols), "Position"), backend.zeros(len(blotters), "AccountSnapshot")
        positions.write(record("Position", row=-1))
        latest.write(record("AccountSnapshot", equity=trading.cash))
        marks, snapshots = (
            backend.zeros(self._orders.shape, "Mark"),
            backend.zeros(blotters["times"].sum(), "AccountSnapshot"),
        )
        runs = records("PortfolioRun", [portfolio_run(self._prices, panel, trading) for panel in self._panels])
        runs["weights"], runs["marks_out"] = _at(self._orders, self._rows[:-1]), _at(marks, self._rows[:-1])
        runs["positions"], runs["snapshot"] = _at(positions, starts_of(symbols)), _at(latest, np.arange(len(blotters)))
        runs["snapshots_out"] = blotters["snapshots"] = _at(snapshots, blotters["first_total"])
        runs["first_time"], runs["finishes"] = blotters["first_time"], True
        runs["first_half"], runs["stop_half"] = (
            2 * blotters["first_time"],
            2 * (blotters["first_time"] + blotters["times"]),
        )
        blotters["marks"], uploaded = _at(marks, self._shifts), backend.upload(runs)
        threads = min(-(-max(symbols) // WARP) * WARP, BLOCK)
        job = record("PortfolioRuns", runs=uploaded)
        backend.module("portfolio/ledger.cu").launch("trade_portfolios", job, len(runs), threads)
        trades = np.add.reduceat(positions.read()["trades"], starts_of(symbols))
        return _outcomes(self._prices, blotters, parts, trading, trades)


def outcome_of(accounts: Accounts, prices: Prices, window: Window, trading: TradingOptions) -> Outcome:
    """Of accounts that were traded already."""
    backend, blotters = prices.backend, _blotters(prices, [window])
    by_bar = {
        name: backend.upload(np.concatenate([getattr(one, name) for one in accounts.each]))
        for name in ("equity", "held")
    }
    if isinstance(accounts, Portfolio):
        snapshots = backend.upload(accounts.snapshots)
        blotters["snapshots"] = snapshots.address
    parts = backend.upload(parts_record(prices, [window]))
    return _outcomes(prices, blotters, parts, trading, np.array([accounts.trade_count]), **by_bar)[0]


def _at(buffer: Buffer, places: Integers) -> NDArray[np.uint64]:
    return (buffer.address + buffer.dtype.itemsize * places).astype(np.uint64)


def _blotters(prices: Prices, windows: Sequence[Window]) -> Record:
    blotters = np.zeros(len(windows), DTYPES["Backtest"])
    for blotter, window in zip(blotters, windows, strict=True):
        panel = prices.panel(window)
        first, stop = panel.times_of(window)
        blotter["places"] = (panel.schedule.buffer(prices.backend, "by_row").address - 4 * panel.first_row) % 2**64
        blotter["parts"], blotter["first_time"], blotter["times"] = len(window), first, stop - first
    blotters["first_part"], blotters["first_total"] = starts_of(blotters["parts"]), starts_of(blotters["times"])
    return blotters


def _outcomes(
    prices: Prices, blotters: Record, parts: Buffer, trading: TradingOptions, trades: Integers, **by_bar: Buffer
) -> list[Outcome]:
    backend, count, blocks = prices.backend, parts.shape[0], blocks_for(int(blotters["times"].max()))
    buffers = {
        "backtests": backend.upload(blotters),
        "timed_out": backend.zeros(parts.read()["count"].sum(dtype=np.int64), np.float64),
        "changes_out": backend.zeros(count, np.int32),
        "totals_out": backend.zeros(blotters["times"].sum(dtype=np.int64), "Total"),
    }
    priced = {"rules": rules_record(trading), "costs": flat_costs(trading), "market": prices.priced(trading)}
    job = record("TimingJob", parts=parts, blocks_a_backtest=blocks, **priced, **buffers, **by_bar)
    module = backend.module("trading/timing.cu")
    module.launch("find_timing", job, spread_parts(job, count), WARP)
    module.launch("add_up_backtests", job, len(blotters) * blocks)
    changes, found = np.maximum.reduceat(buffers["changes_out"].read(), blotters["first_part"]), []
    for blotter, totals in enumerate(np.split(buffers["totals_out"].read(), blotters["first_total"][1:])):
        # A window need not have all the symbols of its panel, nor so all its times.
        own = slice(None) if totals["bars"].all() else totals["bars"] > 0
        by_time = (totals[name][own] for name in ("equity", "earned", "timed"))
        found.append(Outcome._make((*by_time, bool(changes[blotter] <= 1), int(trades[blotter]))))
    return found
