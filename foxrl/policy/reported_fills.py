"""What a real broker reports, held against the policy's account. live.cu does the booking."""

import math

from foxrl.envs.options import TradingOptions
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import Record

# A position this close to a size counts as that size. The network has no value for holding any other, so it would
# answer each rounded or slipped fill with another order.
NEAR = 0.1
# Beyond these, the broker is describing another account than the policy's.
_MOST_LEVERAGE, _MOST_EQUITY_GAP = 2.0, 0.2
_OTHER_ACCOUNT = "Tell the policy the equity that it trades with first: reset(cash=...)."


def with_fill(booked: Record, held: float, trading: TradingOptions) -> Record:
    """The account of the LiveAccount that `book_fill` left, with a size that the network knows. It had `held` units."""
    after = booked["account"].copy()
    units, price, closed, ordered = (float(booked[key]) for key in ("units", "price", "closed_equity", "ordered_size"))
    if not units:
        return after
    grows = units * (units - held) > 0
    if closed <= 0 or (grows and abs(units) * price > _MOST_LEVERAGE * max(*trading.sizes, 1.0) * closed):
        raise FoxrlError(
            f"units={units:g} at {price:g} is worth {abs(units) * price:,.2f}, and the policy's account has "
            f"{closed:,.2f}. {_OTHER_ACCOUNT}"
        )
    after["size"] = _size_of(units * price / closed, ordered, trading.lot * price / closed, trading.sizes)
    return after


def _size_of(share: float, wanted: float, lot_share: float, sizes: list[float]) -> float:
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
