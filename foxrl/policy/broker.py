"""An account that follows what a broker reports, in place of the simulated fills."""

import math

import numpy as np

from foxrl.envs.options import TradingOptions
from foxrl.envs.rules import Action
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import Record

# A position this close to a size counts as that size. The network has no value for holding any other, so it would
# answer each rounded or slipped fill with another order.
NEAR = 0.1
# Beyond these, the broker is describing another account than the policy's.
_MOST_LEVERAGE, _MOST_EQUITY_GAP = 2.0, 0.2
_OTHER_ACCOUNT = "Tell the policy the equity that it trades with first: reset(cash=...)."


def book_fill(
    account: Record, trading: TradingOptions, order: Action, decided_at: Record, units: float, price: float
) -> Record:
    """The account once it has traded to `units` at `price`, with `order` outstanding. It is not yet marked."""
    held, side = float(account["units"]), np.sign(units)
    ordered = order.size is not None and np.sign(order.size - float(account["size"])) == np.sign(units - held)
    target = float(account["target"])
    at_target = not ordered and not units and target > 0 and (price - target) * held >= 0
    fee = trading.limit_fee if (ordered and order.order == "limit") or at_target else trading.fee

    after = account.copy()
    closed = _cash_after(account, 0.0, price, fee)
    if side != np.sign(held):
        after["cash"] = after["entry_equity"] = closed
        after["units"] = after["size"] = after["stop"] = after["target"] = after["bars_held"] = 0
        after["entry_sigma"] = decided_at["sigma"]
    if not units:
        return after
    after["cash"], after["units"] = _cash_after(after, units, price, fee), units

    grows = abs(units) > side * held
    if closed <= 0 or (grows and abs(units) * price > _MOST_LEVERAGE * max(*trading.sizes, 1.0) * closed):
        raise FoxrlError(
            f"units={units:g} at {price:g} is worth {abs(units) * price:,.2f}, and the policy's account has "
            f"{closed:,.2f}. {_OTHER_ACCOUNT}"
        )
    wanted = order.size if ordered and order.size and np.sign(order.size) == side else None
    after["size"] = _size_of(units * price / closed, wanted, trading.lot * price / closed, trading.sizes)
    if wanted:
        unit = distance_unit(trading, decided_at)
        after["stop"] = price * (1.0 - side * order.stop * unit) if order.stop else 0.0
        after["target"] = price * (1.0 + side * trading.take_profit * unit) if trading.take_profit else 0.0
    return after


def distance_unit(trading: TradingOptions, decided_at: Record) -> float:
    """The share of the price that a stop, target or limit distance of 1 stands for."""
    return float(decided_at["sigma"]) if trading.distance_unit == "sigma" else 1.0


def _cash_after(account: Record, units: float, price: float, fee: float) -> float:
    traded = units - float(account["units"])
    return float(account["cash"]) - (traded * price + fee * abs(traded) * price)


def _size_of(share: float, wanted: float | None, lot_share: float, sizes: list[float]) -> float:
    # An order is cut to whole lots, and still counts as the size that it asked for.
    if wanted and (1 - NEAR) * abs(wanted) - lot_share <= abs(share) <= (1 + NEAR) * abs(wanted):
        return wanted
    nearest = math.copysign(min(sizes, key=lambda size: abs(size - abs(share))), share)
    return nearest if abs(share / nearest - 1) <= NEAR else share


def with_equity(account: Record, peak_before: float, equity: float) -> Record:
    """A marked account with the broker's equity, which holds what the policy cannot know: real fees, dividends."""
    own = float(account["equity"])
    if abs(equity - own) > _MOST_EQUITY_GAP * abs(own):
        raise FoxrlError(f"equity={equity:,.2f} is far from the {own:,.2f} of the policy's account. {_OTHER_ACCOUNT}")
    after = account.copy()
    after["cash"] += equity - own
    after["equity"], after["peak"] = equity, max(peak_before, equity)
    return after
