"""One account for many symbols, traded to target weights (docs/portfolios.md). ledger.cu does the arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Floats, Series
from foxrl.data.splits import Window, parts_of
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARP, Record, fields_of, names_of, record
from foxrl.sim.accounts import Accounts, from_cash
from foxrl.sim.backtest import BacktestResult
from foxrl.sim.instruments import UNFUNDED, kind_of, quoting
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import Panel, places_in
from foxrl.sim.rules import simulation
from foxrl.stats.metrics import bar_returns, performance

CHARGES = names_of("Charge")
# The columns of an order with levels.
BRACKET = ("weight", *fields_of("Levels"))


def weights_of(orders: Floats) -> Floats:
    """Give the weights among a shared account's orders, which have a row of BRACKET if they have levels."""
    return orders if orders.ndim == 1 else orders[:, 0]


def check_same_closes(series: Sequence[Series], trading: TradingOptions) -> None:
    """Refuse to fill all symbols at one close if they do not share it, as daily bars of several exchanges do not."""
    early, late = (pick(series, key=lambda one: one.day_offset_ns) for pick in (min, max))
    if trading.fill == "close" and not trading.delay and early.day_offset_ns < late.day_offset_ns:
        raise FoxrlError(
            f"{early.symbol} closes earlier in the day than {late.symbol}, so with env.fill=close it would be traded "
            "on a close that is yet to come. Set env.fill=open or env.delay=1, or trade one time zone at a time."
        )


def share_of(values: Floats, equity: Floats) -> Floats:
    """Divide by the equity, or give zero once the account is ruined."""
    return np.asarray(values / np.where(equity > 0, equity, np.inf) + 0.0)


def portfolio_run(market: MarketData, panel: Panel, trading: TradingOptions, **fields: Any) -> Record:
    times = {"panel": panel.record(market.backend), "days": panel.schedule.buffer(market.backend, "days")}
    wicks_ruin = not market.source.series[0].venue.literal
    return record("PortfolioRun", wicks_ruin=wicks_ruin, **simulation(market, trading), **times, **fields)


class SharedAccount:
    """A flat account on a panel from the time `first` on, and the buffers of its kernel.

    It marks each bar and lists its trades, or with `fills` its fills. Without `by_bar` it keeps none of the three.
    With `has_levels`, each of its orders is a row of BRACKET.
    """

    def __init__(
        self,
        market: MarketData,
        panel: Panel,
        trading: TradingOptions,
        first: int,
        stop: int,
        fills: bool,
        by_bar: bool = True,
        has_levels: bool = False,
    ) -> None:
        backend, self._market, self._cash, self._first_row = market.backend, market, trading.cash, panel.first_row
        self.buffers = {
            "weights": backend.zeros((panel.bars, len(BRACKET)) if has_levels else panel.bars, np.float64),
            "positions": backend.zeros(panel.symbols, "Position"),
            "snapshot": backend.zeros((), "AccountSnapshot"),
            "snapshots_out": backend.zeros(stop - first, "AccountSnapshot"),
        }
        if by_bar:
            self.buffers["marks_out"] = backend.zeros(panel.bars, "Mark")
        if by_bar and fills:
            self.buffers["fills_out"] = backend.zeros((panel.bars, 2 + has_levels), "Fill")
            self.buffers["ruin_fills_out"] = backend.zeros(panel.symbols, "Fill")
        elif by_bar:
            self.buffers["trades_out"] = backend.zeros(panel.bars, "Trade")
        self.arguments = portfolio_run(market, panel, trading, first_time=first, has_levels=has_levels, **self.buffers)
        self.module = backend.module("portfolio/ledger.cu")
        self.reset()

    def reset(self) -> None:
        self.buffers["positions"].write(record("Position", row=-1))
        self.buffers["snapshot"].write(record("AccountSnapshot", equity=self._cash, peak=self._cash))

    def book(self, fills: Record, kernel: str = "book_reported") -> None:
        """Book Reported fills in place of the orders that wait. `pass_reported` also lets their time pass."""
        buffer = self._market.backend.upload(fills)
        self.arguments["reported"], self.arguments["reports"] = buffer.address, len(fills)
        self.module.launch(kernel, self.arguments, 1, WARP)

    @property
    def equity(self) -> float:
        return float(self.buffers["snapshot"].read()["equity"])

    @property
    def is_closed_out(self) -> bool:
        return bool(self.buffers["snapshot"].read()["is_closed_out"])

    def held_weights(self) -> Floats:
        """Give each symbol's weight at its latest close."""
        positions = self.buffers["positions"].read()
        closes = self._market.bars.read()["close"][self._first_row :]
        return share_of(positions["account"]["units"] * closes[positions["row"]], np.array(self.equity))

    def run(self, first_half: int, stop_half: int, finishes: bool = False) -> None:
        """Run some half-steps: time t's bars pass in half 2 t, and its orders are placed in the next."""
        arguments = self.arguments
        arguments["first_half"], arguments["stop_half"], arguments["finishes"] = first_half, stop_half, finishes
        self.module.launch("trade_portfolio", arguments, 1, WARP)


@dataclass(frozen=True, eq=False)
class Portfolio(Accounts):
    """Each symbol's `equity` is the opening cash plus its own profit, and its `position` the weight that is held."""

    places: Sequence[NDArray[np.intp]]  # of each symbol's bars among the times
    snapshots: Record  # by time
    positions: Record  # by symbol, at the end
    _funded: Sequence[bool]  # by symbol

    @cached_property
    def equity(self) -> Floats:
        return np.ascontiguousarray(self.snapshots["equity"])

    @cached_property
    def curve(self) -> Floats:
        return from_cash(self.equity, self.cash)

    @property
    def ruined(self) -> int:
        return int(self.equity.min() <= 0)

    @property
    def closed_out(self) -> int:
        return int(self.snapshots["is_closed_out"][-1])

    def exposures(self) -> dict[str, Floats]:
        """Give the gross and net exposure by time, as shares of the equity."""
        equity, longs, shorts = (self.snapshots[name] for name in ("equity", "longs", "shorts"))
        return {"gross": share_of(longs + shorts, equity), "net": share_of(longs - shorts, equity)}

    def _equity_years(self) -> float:
        return float(self.curve[:-1].sum() / self.bars_per_year)

    def _equity_before(self, index: int) -> Floats:
        return self.equity[np.maximum(self.places[index] - 1, 0)]

    def symbol_metrics(self, index: int) -> dict[str, Any]:
        """Measure what a symbol added to the returns. Its `total_return` is its profit over the opening cash."""
        profit = float(self.positions["account"]["equity"][index])
        earned, held = self.stakes(index)
        if self.idle:  # a position forgoes the interest of the cash that it takes
            earned = earned - held * self._funded[index] * np.r_[0, bar_returns(self.idle.curve[self.places[index]])]
        metrics = performance(np.cumprod(1 + earned), self._own_bars_per_year(index))
        return metrics | {"total_return": profit / self.cash, "profit": profit, "trades": self.each[index].trade_count}

    def breakdown(self) -> dict[str, Any]:
        trades = np.concatenate([one.trade_records for one in self.each])
        sides = {"long": 1, "short": -1}
        metrics = {
            "volatility": self.metrics["volatility"],
            **{f"mean_{name}": values.mean() for name, values in self.exposures().items()},
            "profit_by_side": {name: trades["profit"][trades["side"] == side].sum() for name, side in sides.items()},
            "cash_interest": self.snapshots["interest"][-1],
            "costs": dict(zip(CHARGES, self.positions["paid"].sum(axis=0).tolist(), strict=True)),
        }
        return {"portfolio": metrics}

    def last_weights(self) -> dict[str, float]:
        values = self.positions["account"]["units"] * [part.close[-1] for part in self.parts]
        return dict(zip((part.symbol for part in self.parts), share_of(values, self.equity[-1]).tolist(), strict=True))


def trade_window(
    market: MarketData, window: Window, weights: Sequence[Floats], trading: TradingOptions, **kept: bool
) -> dict[str, Record]:
    """Trade a fresh SharedAccount, and read its buffers. `weights` has an array for each part of the window."""
    panel = market.panel(window)
    first, stop = panel.times_of(window)
    account = SharedAccount(market, panel, trading, first, stop, has_levels=weights[0].ndim > 1, **kept)
    with account.buffers["weights"].filling() as table:
        for rows, given in zip(window, weights, strict=True):
            table[panel.rows_of(*rows)] = given
    account.run(2 * first, 2 * stop, finishes=True)
    return {name: buffer.read() for name, buffer in account.buffers.items() if name != "weights"}


def trade_portfolio(
    market: MarketData, window: Window, weights: Sequence[Floats], trading: TradingOptions
) -> Portfolio:
    bars, panel, parts = market.source, market.panel(window), parts_of(market.series, window)
    out = trade_window(market, window, weights, trading, fills=False)
    positions = out["positions"][[one.series - panel.first_series for one in window]]
    snapshots = out["snapshots_out"]
    times = panel.schedule.times[slice(*panel.times_of(window))]
    places = [places_in(times, part.time) for part in parts]
    each = []
    for part, rows, own, position in zip(parts, window, places, positions, strict=True):
        marks, trades = (out[name][panel.rows_of(*rows)] for name in ("marks_out", "trades_out"))
        equity = trading.cash + marks["profit"]
        weight = share_of(marks["units"] * part.close, snapshots["equity"][own])
        quoted = partial(quoting, trading, part, bars.feature_names)
        listed = trades[: position["trades"]].copy()
        each.append(
            BacktestResult(
                equity, weight, marks["held"], part, bars.zoned, listed, position["account"], _quoting=quoted
            )
        )
    funded = [kind_of(trading, part) not in UNFUNDED for part in parts]
    return Portfolio(parts, each, bars.bars_per_year, trading.cash, places, snapshots, positions, funded)
