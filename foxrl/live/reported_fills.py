"""What a real broker reports, held against the policy's account. live.cu does the booking."""

import math

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import Record
from foxrl.live.bar import finite_number
from foxrl.live.decider import Decider, Shown
from foxrl.live.guards import check_fill_price
from foxrl.live.state import LiveState
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import HOLD

# A position this close to a size counts as that size. The network has no value for holding any other, so it would
# answer each rounded or slipped fill with another order.
NEAR = 0.1
# Beyond these, the broker is describing another account than the policy's.
MOST_LEVERAGE, _MOST_EQUITY_GAP = 2.0, 0.2
OTHER_ACCOUNT = "Tell the policy the equity that it trades with first: reset(cash=...)."
IF_RUINED = "If a price is wrong, give the right one. If not, add accept_jump=True, and the decision is to close."


def reported(
    decider: Decider,
    trading: TradingOptions,
    state: LiveState,
    before: Shown,
    now: Shown,
    units: float,
    fill_price: float | None,
) -> tuple[Record, Record]:
    """The account and its orders. Stops and targets are the broker's to fill, and its position is never changed."""
    due = decider.trade("release_order", state.account, before, state.action, now, orders=state.orders)
    account, held, units = state.account, float(state.account["units"]), finite_number(units, "units")
    if abs(units - held) > 1e-9 * abs(held):
        if fill_price is None:
            raise FoxrlError(f"units went from {held:g} to {units:g}. Give the price of that as fill_price=.")
        if (price := finite_number(fill_price, "fill_price")) <= 0:
            raise FoxrlError(f"fill_price is {price:g}. Give a price above zero.")
        check_fill_price(price, float(before.bar["close"]), float(now.bar["low"]), float(now.bar["high"]))
        booked = decider.trade("book_fill", account, before, int(due["action"]), now, units=units, price=price)
        account = _with_fill(booked, held, trading)
    return decider.trade("mark_reported", account, before, HOLD, now)["account"], due["orders"]


def check_solvent(account: Record, before: Record, close: float) -> None:
    if account["equity"] <= 0 < before["equity"] and account["units"]:
        raise FoxrlError(
            f"At this bar's close of {close:g}, the reported {float(account['units']):g} units leave an equity of "
            f"{float(account['equity']):,.2f}. Nothing has changed. {IF_RUINED}"
        )


def _with_fill(booked: Record, held: float, trading: TradingOptions) -> Record:
    """The account of the LiveAccount that `book_fill` left, with a size that the network knows. It had `held` units."""
    after = booked["account"].copy()
    units, price, closed, ordered = (float(booked[key]) for key in ("units", "price", "closed_equity", "ordered_size"))
    if not units:
        return after
    grows = units * (units - held) > 0
    if grows and abs(units) * price > MOST_LEVERAGE * max(*trading.sizes, 1.0) * closed:
        raise FoxrlError(
            f"units={units:g} at {price:g} is worth {abs(units) * price:,.2f}, and the policy's account has "
            f"{closed:,.2f}. {OTHER_ACCOUNT}"
        )
    if closed > 0:
        after["size"] = _size_of(units * price / closed, ordered, trading.lot * price / closed, trading.sizes)
    return after


def _size_of(share: float, wanted: float, lot_share: float, sizes: list[float]) -> float:
    # An order is cut to whole lots, and still counts as the size that it asked for.
    if wanted and (1 - NEAR) * abs(wanted) - lot_share <= abs(share) <= (1 + NEAR) * abs(wanted):
        return wanted
    nearest = math.copysign(min(sizes, key=lambda size: abs(size - abs(share))), share)
    return nearest if abs(share / nearest - 1) <= NEAR else share


def with_equity(account: Record, before: Record, equity: float | None) -> Record:
    """A marked account with the broker's equity, which holds what the policy cannot know: real fees, dividends."""
    if equity is None:
        return account
    own, equity = float(account["equity"]), finite_number(equity, "equity")
    if abs(equity - own) > _MOST_EQUITY_GAP * abs(own):
        raise FoxrlError(f"equity={equity:,.2f} is far from the {own:,.2f} of the policy's account. {OTHER_ACCOUNT}")
    after = account.copy()
    after["cash"] += equity - own
    after["equity"], after["peak"] = equity, max(float(before["peak"]), equity)
    return after
