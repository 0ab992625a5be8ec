"""What a policy wants done after a bar, or after one time's bars, in a form for people and for programs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.errors import one_line
from foxrl.files import strict
from foxrl.wording import as_lines, table


class Fill(NamedTuple):
    """A simulated fill."""

    symbol: str
    units: float  # bought, or below zero sold
    price: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decision:
    """The order for the next bar. docs/policy.md describes each field."""

    symbol: str | None
    time: pd.Timestamp  # of the bar at whose close it was made
    action: int
    direction: str  # hold, long, short or flat
    size: float  # the signed share of equity to have after the order
    order: str | None  # market or limit; None for Hold
    limit_price: float | None
    # The next four follow from the fill, which is yet to come. They assume one at `estimated_fill`.
    estimated_fill: float | None
    order_units: float  # to buy, or below zero to sell
    stop_price: float | None  # on Hold, the one that is resting
    target_price: float | None
    # The account at the bar's close, before the order. The equity has paid for a simulated fill at that close.
    position: float  # a signed share of equity, as `size`
    units: float
    equity: float
    warming_up: bool
    abstains: bool
    closed_out: bool = False  # by ruin or by env.max_drawdown: any position is to be closed, and no other opened
    short_history: bool = False  # the policy has seen fewer bars than it needs
    after_hole: bool = False  # bars are missing among those that it remembers
    flat_at_close: bool = False  # with env.flat_overnight, on a day's last bar: any position is to be closed now
    q_values: NDArray[np.float32]  # by action
    observation: NDArray[np.float32]  # before scaling: what the Gymnasium env gives and policy.onnx takes

    def to_dict(self) -> dict[str, Any]:
        """Give plain values, ready for strict JSON."""
        return dict(strict(vars(self) | {"time": self.time.isoformat()}))

    def __str__(self) -> str:
        where = " ".join(filter(None, (self.symbol, self.time.isoformat())))
        closing = f"close the {abs(self.units):.6g} units now, then " * (self.flat_at_close and bool(self.units))
        return f"{one_line(where)}: {closing}{self._order_text()}{self._reason_text()}"

    def __repr__(self) -> str:
        return f"Decision({self})"

    def _order_text(self) -> str:
        about = "about " * (self.order is not None)
        levels = (("stop", self.stop_price), ("target", self.target_price))
        exits = "".join(f", {name} at {about}{price:.8g}" for name, price in levels if price is not None)
        if self.order is None:
            return f"hold, stay {describe_size(self.size)}{exits}"
        change = f"go {describe_size(self.size)} from {describe_size(0 if self.flat_at_close else self.position)}"
        if not self.order_units:
            return f"{change}, which at this price trades no units{exits}"
        units = f"{'buy' if self.order_units > 0 else 'sell'} {'about ' * bool(self.size)}{abs(self.order_units):.6g}"
        price = "at market" if self.limit_price is None else f"at a limit of {self.limit_price:.8g}"
        return f"{change}: {units} units {price}{exits}"

    def _reason_text(self) -> str:
        if self.abstains:
            return " (the policy abstains: it found too little to trade on)"
        if self.warming_up:
            return " (warming up)"
        if self.closed_out:
            return _closing_text(self.equity)
        return " (after a hole in the history)" if self.after_hole else " (on a short history)" * self.short_history


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PortfolioDecision:
    """The orders of a shared account. docs/policy.md describes each field, and the dicts are by symbol."""

    time: pd.Timestamp
    weights: dict[str, float] = field(default_factory=dict)  # wanted, of the symbols that were given one
    orders: dict[str, float] = field(default_factory=dict)  # units to buy, or below zero to sell; never zero
    limits: dict[str, float] = field(default_factory=dict)  # of the orders that are not at market
    # Of the positions, once their orders have filled.
    stops: dict[str, float] = field(default_factory=dict)
    targets: dict[str, float] = field(default_factory=dict)
    units: dict[str, float]  # held before the orders
    equity: float
    closed_out: bool = False
    # The next three name symbols that had a bar.
    warming_up: tuple[str, ...] = ()
    short_history: tuple[str, ...] = ()
    after_hole: tuple[str, ...] = ()
    abstains: bool = False
    flat_at_close: tuple[str, ...] = ()  # with env.flat_overnight: to be closed now, before their orders

    def to_dict(self) -> dict[str, Any]:
        """Give plain values, ready for strict JSON."""
        return dict(strict(vars(self) | {"time": self.time.isoformat()}))

    def __str__(self) -> str:
        head = f"{self.time.isoformat()}: equity {self.equity:,.2f}"
        head += " (the policy abstains: it found too little to trade on)" if self.abstains else ""
        head += _closing_text(self.equity) * self.closed_out
        lines = [head]
        if closing := [symbol for symbol in self.flat_at_close if self.units[symbol]]:
            lines.append(f"First close these now, for the night: {', '.join(closing)}.")
        rows = [self._row(symbol, units) for symbol, units in self.orders.items()]
        lines.append(table([["symbol", "order", "held", "weight wanted"], *rows], left=2) if rows else "No orders.")
        return as_lines([*lines, *(f"{symbol}: {exits}" for symbol, exits in self.exits().items())])

    def exits(self) -> dict[str, str]:
        """Word the stops and targets, by symbol."""
        levels = ("stop", self.stops), ("target", self.targets)
        return {
            symbol: "; ".join(f"{name} {prices[symbol]:.8g}" for name, prices in levels if symbol in prices)
            for symbol in self.stops | self.targets
        }

    def _row(self, symbol: str, units: float) -> list[str]:
        weight = f"{self.weights[symbol]:+.1%}" if symbol in self.weights else "waiting"
        limit = f" at a limit of {self.limits[symbol]:.8g}" if symbol in self.limits else ""
        order = f"{'buy' if units > 0 else 'sell'} {abs(units):.6g}{limit}"
        return [symbol, order, f"{self.units[symbol]:.6g}", weight]

    def __repr__(self) -> str:
        return f"PortfolioDecision({self.time.isoformat()}: {len(self.orders)} orders, equity {self.equity:,.2f})"


def _closing_text(equity: float) -> str:
    return " (the account is ruined)" if equity <= 0 else " (the account has reached env.max_drawdown)"


def describe_size(size: float) -> str:
    return f"{'long' if size > 0 else 'short'} {100 * abs(size):.4g}%" if size else "flat"
