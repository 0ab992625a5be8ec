"""Traded accounts added up on their device: by time, or into the sums that a curve's figures follow from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, blocks_for, record
from foxrl.sim.accounts import Accounts, listed_shares, without_unlisted
from foxrl.sim.backtest import parts_record, spread_parts
from foxrl.sim.copying import Integers, gathered, starts_of
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import Portfolio
from foxrl.sim.rules import simulation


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


@dataclass(frozen=True, eq=False)
class Traded:
    """Some windows' accounts, bar by bar on the market's device."""

    market: MarketData
    trading: TradingOptions
    backtests: Record
    parts: Record
    trades: Integers  # by backtest
    by_bar: dict[str, Buffer] = field(default_factory=dict)  # fields of the TimingJob
    pointed_to: Sequence[Buffer] = ()  # by the backtests

    def totals(self) -> list[Totals]:
        backend, backtests, count = self.market.backend, self.backtests, len(self.parts)
        blocks, rows = blocks_for(int(backtests["times"].max())), self.parts["count"].sum(dtype=np.int64)
        buffers = {name: backend.zeros(rows, np.float64) for name in {"timed_out", "hedges_out"} - {*self.by_bar}}
        buffers["hedged_out"] = backend.zeros(count, "Hedged")
        buffers["totals_out"] = backend.zeros(backtests["times"].sum(dtype=np.int64), "Total")
        job, module = self._job(buffers, blocks_a_backtest=blocks), backend.module("trading/timing.cu")
        module.launch("find_timing", job, spread_parts(job, count), WARP)
        module.launch("add_up_backtests", job, len(backtests) * blocks)
        by_time = np.split(buffers["totals_out"].read(), backtests["first_total"][1:])
        by_part, found = np.split(buffers["hedged_out"].read(), backtests["first_part"][1:]), []
        firsts = np.split(_first_times(self.market, backtests, self.parts), backtests["first_part"][1:])
        for index in np.flatnonzero(backtests["snapshots"] == 0):
            listed = listed_shares(firsts[index], np.arange(len(by_time[index])))
            by_time[index]["equity"] = without_unlisted(by_time[index]["equity"], listed)
        for totals, hedged, traded in zip(by_time, by_part, self.trades.tolist(), strict=True):
            # A window need not have all the symbols of its panel, nor so all its times.
            own = totals if totals["bars"].all() else totals[totals["bars"] > 0]
            timed, only_holds = (
                own["timed"] + _loans(own) - _hedge_of_the_ended(own),
                bool(hedged["changes"].max() <= 1),
            )
            found.append(
                Totals(own["equity"], own["earned"], timed, own["riskless"], only_holds, traded, hedged["tilt"])
            )
        return found

    def curve_sums(self) -> Record:
        """Give each backtest's CurveSums. One that never traded has no return beyond cash, whatever the rounding."""
        backend = self.market.backend
        buffers = {"curves_out": backend.zeros(len(self.backtests), "CurveSums")}
        backend.module("trading/curve_sums.cu").launch("sum_curves", self._job(buffers), len(self.backtests))
        sums = buffers["curves_out"].read().copy()
        for name in ("excess", "excess_square", "loss_square"):
            sums[name] *= self.trades > 0
        return sums

    def _job(self, buffers: dict[str, Buffer], **sizes: Any) -> Record:
        """Make a TimingJob. What it uploads joins `buffers`, which must outlast the launches."""
        buffers["backtests"], buffers["parts"] = map(self.market.backend.upload, (self.backtests, self.parts))
        return record("TimingJob", **simulation(self.market, self.trading), **buffers, **self.by_bar, **sizes)


def totals_of(accounts: Accounts, market: MarketData, window: Window, trading: TradingOptions) -> Totals:
    """Add up accounts that were traded already."""
    backend, backtests = market.backend, backtests_record(market, [window])
    by_bar = {
        name: backend.upload(np.concatenate([getattr(one, name) for one in accounts.each]))
        for name in ("equity", "held")
    }
    if isinstance(accounts, Portfolio):
        snapshots = backend.upload(accounts.snapshots)
        backtests["snapshots"] = snapshots.address
    parts, trades = parts_record(market, [window]), np.array([accounts.trade_count])
    timed = by_bar["timed_out"] = backend.zeros(by_bar["held"].shape, np.float64)
    (totals,) = Traded(market, trading, backtests, parts, trades, by_bar).totals()
    return totals._replace(timed_by_bar=timed.read().copy())


def backtests_record(market: MarketData, windows: Sequence[Window]) -> Record:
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


def _loans(totals: Record) -> Floats:
    """Give what loans add to a shared account's timing: its own forgoes no interest, and its hedge's pays margin."""
    own = np.maximum(totals["funded"] - 1, 0)
    of_hedge = np.clip(totals["hedged"] - 1, 0, np.maximum.accumulate(own))
    return np.asarray(own * totals["riskless"] + of_hedge * totals["loan_cost"])


def _hedge_of_the_ended(totals: Record) -> Floats:
    """Give the profit of what ended symbols' hedges still owed, held evenly over the later times and symbols."""
    weights = np.cumsum(totals["owed"][:-1] / np.arange(len(totals) - 1, 0, -1))
    return np.append(0, weights) * totals["market"] / totals["bars"]
