"""An account that follows what a broker reports, in place of the simulated fills."""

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
    account: Record, trading: TradingOptions, order: Action, distance_unit: float, units: float, price: float
) -> Record:
    """The account once it has traded to `units` at `price`, with `order` outstanding. It is not yet marked."""
    held, cash = float(account["units"]), float(account["cash"])
    side = np.sign(units)
    was_ordered = order.size is not None and np.sign(order.size - account["size"]) == np.sign(units - held)
    at_target = not was_ordered and not units and account["target"] > 0 and (price - account["target"]) * held >= 0
    fee = trading.limit_fee if (was_ordered and order.order == "limit") or at_target else trading.fee
    cash_if_closed = cash + held * price - fee * abs(held) * price

    after = account.copy()
    after["cash"], after["units"] = cash - (units - held) * price - fee * abs(units - held) * price, units
    if side != np.sign(held):
        after["size"] = after["stop"] = after["target"] = after["bars_held"] = 0
        after["entry_equity"] = cash_if_closed
    if not units:
        return after

    share = units * price / cash_if_closed if cash_if_closed > 0 else np.inf
    if abs(share) > _MOST_LEVERAGE * max(*trading.sizes, 1.0) and abs(units) > side * held:
        raise FoxrlError(
            f"units={units:g} at {price:g} is worth {abs(units) * price:,.2f}, and the policy's account has "
            f"{cash_if_closed:,.2f}. {_OTHER_ACCOUNT}"
        )
    follows = was_ordered and order.size is not None and np.sign(order.size) == side
    # An order is cut to whole lots, and still counts as the size that it asked for.
    lot = trading.lot * price / cash_if_closed if follows and cash_if_closed > 0 else 0.0
    nearest = side * min(trading.sizes, key=lambda size: abs(size - abs(share)))
    if (
        follows
        and order.size
        and -NEAR * abs(order.size) <= side * (order.size - share) <= NEAR * abs(order.size) + lot
    ):
        after["size"] = order.size
    else:
        after["size"] = nearest if abs(share / nearest - 1) <= NEAR or not np.isfinite(share) else share
    if follows:
        after["stop"] = price * (1.0 - side * order.stop * distance_unit) if order.stop else 0.0
        after["target"] = price * (1.0 + side * trading.take_profit * distance_unit) if trading.take_profit else 0.0
    return after


def with_equity(account: Record, peak_before: float, equity: float) -> Record:
    """A marked account with the broker's equity, which holds what the policy cannot know: real fees, dividends."""
    own = float(account["equity"])
    if abs(equity - own) > _MOST_EQUITY_GAP * abs(own):
        raise FoxrlError(f"equity={equity:,.2f} is far from the {own:,.2f} of the policy's account. {_OTHER_ACCOUNT}")
    after = account.copy()
    after["cash"] += equity - own
    after["equity"], after["peak"] = equity, max(peak_before, equity)
    return after
