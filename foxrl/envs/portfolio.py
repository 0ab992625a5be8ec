"""One account for many symbols, traded to target weights (docs/portfolios.md). ledger.cu does the arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.data.bars import Floats
from foxrl.data.splits import Window, parts_of
from foxrl.envs.accounts import Accounts
from foxrl.envs.backtest import BacktestResult
from foxrl.envs.costs import flat_costs
from foxrl.envs.market import Prices
from foxrl.envs.options import TradingOptions
from foxrl.envs.panel import Panel
from foxrl.envs.rules import rules_record
from foxrl.gpu_kernels.records import WARP, Record, names_of, record
from foxrl.stats.metrics import performance

CHARGES = names_of("Charge")


class SharedAccount:
    """A flat account on a panel from the time `first` on, and the buffers of its kernel."""

    def __init__(
        self, prices: Prices, panel: Panel, trading: TradingOptions, first: int, stop: int, fills: bool
    ) -> None:
        backend, self._prices, self._cash = prices.backend, prices, trading.cash
        self.buffers = {
            "weights": backend.zeros(panel.bars, np.float64),
            "holdings": backend.zeros(panel.symbols, "Holding"),
            "standing": backend.zeros((), "Standing"),
            "standings_out": backend.zeros(stop - first, "Standing"),
            "marks_out": backend.zeros(panel.bars, "Mark"),
            "trades_out": backend.zeros(panel.bars, "Trade"),
            **({"fills_out": backend.zeros((panel.bars, 2), "Fill")} if fills else {}),
        }
        self.arguments = record(
            "PortfolioRun",
            rules=rules_record(trading),
            costs=flat_costs(trading),
            market=prices.priced(trading),
            panel=panel.record(backend),
            days=panel.schedule.buffer(backend, "days"),
            first_time=first,
            **self.buffers,
        )
        self.module = backend.module("portfolio/ledger.cu")
        self.reset()

    def reset(self) -> None:
        self.buffers["holdings"].write(record("Holding", row=-1))
        self.buffers["standing"].write(record("Standing", equity=self._cash))

    def book(self, fills: Record) -> None:
        """Reported ones, in place of the orders that wait."""
        buffer = self._prices.backend.upload(fills)
        self.arguments["reported"], self.arguments["reports"] = buffer.address, len(fills)
        self.module.launch("book_reported", self.arguments, 1, WARP)

    def run(self, first_half: int, stop_half: int, finishes: bool = False) -> None:
        """Time t's bars pass in half 2 t, and its orders are placed in the next."""
        arguments = self.arguments
        arguments["first_half"], arguments["stop_half"], arguments["finishes"] = first_half, stop_half, finishes
        self.module.launch("trade_portfolio", arguments, 1, WARP)


@dataclass(frozen=True, eq=False)
class Portfolio(Accounts):
    """Each symbol's `equity` is the opening cash plus its own profit, and its `position` the weight that is held."""

    places: Sequence[NDArray[np.intp]]  # of each symbol's bars among the times
    standings: Record  # by time
    cash: float  # at the start
    profits: Floats  # by symbol
    units: Sequence[Floats]  # by symbol, at each of its closes
    holdings: Record  # by symbol, at the end
    fills: Sequence[Record]  # by symbol, as [bars, 2]; empty unless they were asked for

    @cached_property
    def equity(self) -> Floats:
        return np.ascontiguousarray(self.standings["equity"])

    @property
    def ruined(self) -> int:
        return int(self.equity.min() <= 0)

    def exposures(self) -> dict[str, Floats]:
        """By time, as shares of the equity."""
        equity, longs, shorts = (self.standings[name] for name in ("equity", "longs", "shorts"))
        alive = np.where(equity > 0, equity, np.inf)
        return {"gross": (longs + shorts) / alive, "net": (longs - shorts) / alive}

    def _equity_before(self, index: int) -> Floats:
        return self.equity[np.maximum(self.places[index] - 1, 0)]

    def symbol_figures(self, index: int) -> dict[str, Any]:
        """Of what it added to the account's returns. Its `total_return` is its profit over the opening cash."""
        own, places = self.each[index], self.places[index]
        rate = self.bars_per_year * ((len(places) - 1) / max(places[-1] - places[0], 1))
        profit = float(self.profits[index])
        figures = performance(np.cumprod(1 + self.stakes(index)[0]), rate)
        return figures | {"total_return": profit / self.cash, "profit": profit, "trades": own.trade_count}

    def by_side(self) -> dict[str, float]:
        """The profits of the long trades and of the short ones."""
        trades = np.concatenate([one.trade_records for one in self.each])
        return {
            name: float(trades["profit"][trades["side"] == side].sum()) for name, side in (("long", 1), ("short", -1))
        }

    def by_kind(self) -> dict[str, float]:
        return dict(zip(CHARGES, self.holdings["paid"].sum(axis=0).tolist(), strict=True))

    def weights(self) -> Floats:
        """[times, symbols]: the weights at each close. A symbol with no bar is valued at its last one."""
        values = np.full((len(self.equity), len(self.each)), np.nan, order="F")
        for index, (part, units, places) in enumerate(zip(self.parts, self.units, self.places, strict=True)):
            values[places, index] = units * part.close
        alive = np.where(self.equity > 0, self.equity, np.inf)
        return np.asarray(pd.DataFrame(values).ffill().fillna(0).to_numpy() / alive[:, None] + 0.0)


def trade_portfolio(
    prices: Prices,
    window: Window,
    weights: Sequence[Floats],
    trading: TradingOptions,
    bars_per_year: float,
    zoned: bool,
    fills: bool = False,
) -> Portfolio:
    """A fresh account over a stretch of time. `weights` has an array for each part of the window."""
    panel, parts = prices.panel(window), parts_of(prices.series, window)
    (first, stop), rows = panel.times_of(window), [panel.rows_of(*one) for one in window]
    account = SharedAccount(prices, panel, trading, first, stop, fills)
    with account.buffers["weights"].filling() as table:
        for own, given in zip(rows, weights, strict=True):
            table[own] = given
    account.run(2 * first, 2 * stop, finishes=True)

    out = {name: buffer.read() for name, buffer in account.buffers.items() if name != "weights"}
    holdings, standings = out["holdings"][[one.series - panel.first_series for one in window]], out["standings_out"]
    alive, each, places = np.where(standings["equity"] > 0, standings["equity"], np.inf), [], []
    for part, own, holding in zip(parts, rows, holdings, strict=True):
        marks, trades = out["marks_out"][own], out["trades_out"][own][: holding["trades"]].copy()
        places.append(np.searchsorted(panel.schedule.times, part.time) - first)
        weight = marks["units"] * part.close / alive[places[-1]] + 0.0
        each.append(
            BacktestResult(
                trading.cash + marks["profit"], weight, marks["held"], part, zoned, trades, holding["account"]
            )
        )
    profits = np.array([out["marks_out"]["profit"][own.stop - 1] for own in rows])
    units = [out["marks_out"]["units"][own] for own in rows]
    filled = [out["fills_out"][own] for own in rows] if fills else []
    return Portfolio(parts, each, bars_per_year, places, standings, trading.cash, profits, units, holdings, filled)
