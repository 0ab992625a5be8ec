"""What a portfolio's policy wants done after one time's bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from foxrl.data.bars import Floats, Series
from foxrl.files import strict
from foxrl.gpu_kernels.records import WARMUP, Record
from foxrl.live.guards import has_hole
from foxrl.live.history import HISTORY
from foxrl.store.policy import StoredPolicy
from foxrl.wording import table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PortfolioDecision:
    """docs/policy.md describes each field. The dicts are by symbol."""

    time: pd.Timestamp
    weights: dict[str, float]  # wanted, of the symbols that had a bar
    orders: dict[str, float]  # units to buy, or below zero to sell; only those that are not zero
    units: dict[str, float]  # held before the orders
    equity: float
    # The next three name symbols that had a bar.
    warming_up: tuple[str, ...]
    short_history: tuple[str, ...]
    after_hole: tuple[str, ...]
    abstains: bool
    flat_at_close: tuple[str, ...]  # with env.flat_overnight: these are to be closed now, and their orders follow that

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for strict JSON."""
        return dict(strict(vars(self) | {"time": self.time.isoformat()}))

    def __str__(self) -> str:
        head = f"{self.time.isoformat()}: equity {self.equity:,.2f}"
        head += " (the policy abstains: it found too little to trade on)" if self.abstains else ""
        head += " (the account is ruined)" * (self.equity <= 0)
        lines = [head]
        if closing := [symbol for symbol in self.flat_at_close if self.units[symbol]]:
            lines.append(f"First close these now, for the night: {', '.join(closing)}.")
        rows = [self._row(symbol, units) for symbol, units in self.orders.items()]
        lines.append(table([["symbol", "order", "held", "weight wanted"], *rows], left=2) if rows else "No orders.")
        return "\n".join(lines)

    def _row(self, symbol: str, units: float) -> list[str]:
        weight = f"{self.weights[symbol]:+.1%}" if symbol in self.weights else "waiting"
        return [symbol, f"{'buy' if units > 0 else 'sell'} {abs(units):.6g}", f"{self.units[symbol]:.6g}", weight]

    def __repr__(self) -> str:
        return f"PortfolioDecision({self.time.isoformat()}: {len(self.orders)} orders, equity {self.equity:,.2f})"


class Outcome(NamedTuple):
    """Of one time, by symbol."""

    histories: Sequence[Series]
    seen: Sequence[int]  # bars, in all
    weights: Floats  # NaN with no bar
    held: Floats  # the units before the orders
    positions: Record  # after they were placed
    goes_flat: NDArray[np.bool_]


def decision_of(stored: StoredPolicy, time: np.datetime64, equity: float, outcome: Outcome) -> PortfolioDecision:
    histories, seen, weights, held, positions, goes_flat = outcome
    symbols, present = [one.symbol for one in histories], ~np.isnan(weights)
    # An order that does not wait has filled at the close.
    filled = positions["account"]["units"] - held
    orders = np.where(positions["waits"], positions["wanted"] - np.where(goes_flat, 0, held), filled)

    def named(chosen: ArrayLike) -> tuple[str, ...]:
        return tuple(compress(symbols, present & np.asarray(chosen)))

    return PortfolioDecision(
        time=pd.Timestamp(time, tz="UTC" if stored.zoned else None),
        weights=dict(compress(zip(symbols, weights.tolist(), strict=True), present)),
        orders=dict(compress(zip(symbols, orders.tolist(), strict=True), orders)),
        units=dict(zip(symbols, held.tolist(), strict=True)),
        equity=equity,
        warming_up=named(np.less_equal(seen, WARMUP)),
        short_history=named(np.less(seen, stored.history_bars) & (not stored.abstains)),
        after_hole=named([has_hole(stored, one[-HISTORY:]) for one in histories]),
        abstains=stored.abstains,
        flat_at_close=named(goes_flat),
    )
