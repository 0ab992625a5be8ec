"""What a portfolio's policy wants done after one time's bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Floats
from foxrl.files import strict
from foxrl.gpu_kernels.records import WARMUP, Record
from foxrl.policy.stored import StoredPolicy
from foxrl.wording import table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PortfolioDecision:
    """docs/portfolios.md describes each field. The dicts are by symbol."""

    time: pd.Timestamp
    weights: dict[str, float]  # wanted, of the symbols that had a bar
    orders: dict[str, float]  # units to buy, or below zero to sell; only those that are not zero
    units: dict[str, float]  # held before the orders
    equity: float
    warming_up: tuple[str, ...]
    short_history: tuple[str, ...]
    abstains: bool
    flat_at_close: bool

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for strict JSON."""
        return dict(strict(vars(self) | {"time": self.time.isoformat()}))

    def __str__(self) -> str:
        head = f"{self.time.isoformat()}: equity {self.equity:,.2f}"
        head += " (the policy abstains: it found too little to trade on)" if self.abstains else ""
        head += ", and all positions are to be closed now" * self.flat_at_close
        rows = [
            [symbol, f"{'buy' if units > 0 else 'sell'} {abs(units):.6g}", f"{self.units[symbol]:.6g}", weight]
            for symbol, units in self.orders.items()
            for weight in [f"{self.weights[symbol]:+.1%}" if symbol in self.weights else "waiting"]
        ]
        return "\n".join(
            [head, table([["symbol", "order", "held", "weight wanted"], *rows], left=2) if rows else "No orders."]
        )

    def __repr__(self) -> str:
        return f"PortfolioDecision({self.time.isoformat()}: {len(self.orders)} orders, equity {self.equity:,.2f})"


def decision_of(
    stored: StoredPolicy,
    time: np.datetime64,
    symbols: Sequence[str],
    weights: Floats,
    held: Floats,
    holdings: Record,
    equity: float,
    seen: Sequence[int],
    flat_at_close: bool = False,
) -> PortfolioDecision:
    """All are by symbol. `held` are the units before the orders, and `holdings` those after they were placed."""
    orders = np.where(holdings["waits"], holdings["wanted"], holdings["account"]["units"]) - held
    return PortfolioDecision(
        time=pd.Timestamp(time, tz="UTC" if stored.zoned else None),
        weights={name: weight for name, weight in zip(symbols, weights.tolist(), strict=True) if not np.isnan(weight)},
        orders={name: units for name, units in zip(symbols, orders.tolist(), strict=True) if units},
        units=dict(zip(symbols, held.tolist(), strict=True)),
        equity=equity,
        warming_up=tuple(name for name, bars in zip(symbols, seen, strict=True) if bars <= WARMUP),
        short_history=tuple(name for name, bars in zip(symbols, seen, strict=True) if bars < stored.history_bars),
        abstains=stored.abstains,
        flat_at_close=flat_at_close,
    )
