"""One instrument's orders: those that bring its position to the policy's plan, and those that protect it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nautilus_trader.model import ClientOrderId, Money
from nautilus_trader.model.enums import OrderSide, OrderStatus, OrderType, PriceType
from nautilus_trader.model.events import OrderFilled
from nautilus_trader.model.instruments import Instrument
from nautilus_trader.model.orders import Order
from nautilus_trader.trading import Strategy

from foxrl.integrations.nautilus.holding import Holding, Plan, Ticket, Traded


class Request(NamedTuple):
    """An order that is wanted. With no price it is a market order."""

    role: str
    units: float  # to buy, or below zero to sell
    price: float | None = None
    closes: bool = True


class Execution:
    """It compares the working orders with those that are wanted, after each decision and each answer of the venue.

    Nothing is sent while an answer is due, and an order is replaced only once its cancellation is confirmed. So a
    fill that crosses a cancellation is never traded twice.

    `scale` is the policy's units for each of the instrument's.
    """

    def __init__(self, strategy: Strategy, instrument: Instrument, holding: Holding, scale: float) -> None:
        self._strategy, self.instrument, self.holding, self._scale = strategy, instrument, holding, scale
        self._multiplier = float(instrument.multiplier)
        # So that nothing that the venue refuses is asked again before the next bar or fill.
        self._sent, self._cancelled = {"entry"}, set[ClientOrderId]()
        self._has_lost_stop = False

    # ---- The account

    @property
    def units(self) -> float:
        """Give the position in the policy's units."""
        return self.holding.units * self._scale

    def profit(self, close: float | None = None) -> float:
        """Give all that it has earned, at the last close or at another."""
        holding = self.holding
        return holding.cash + (holding.units - holding.unpriced) * (close or holding.close) * self._multiplier

    def mark(self, close: float) -> None:
        holding = self.holding
        holding.cash -= holding.unpriced * close * self._multiplier
        holding.close, holding.unpriced = close, 0.0

    def held_by_nautilus(self) -> float:
        return self._rounded(sum(position.signed_qty for position in self._positions()))

    def adopt(self, units: float) -> None:
        """Take over a position that no fill explains."""
        self.holding.unpriced += units - self.holding.units
        self._move_to(units)

    def on_fill(self, fill: OrderFilled) -> None:
        units, price = float(fill.last_qty), float(fill.last_px)
        ticket = self.holding.tickets.setdefault(str(fill.client_order_id), Ticket("other"))
        self._book(ticket, fill.order_side, Traded(units, units * price, self._fees([fill.commission], price)))

    def book_missed_fills(self) -> None:
        """Book what its orders filled while the strategy was not running, and send no plan from before that."""
        for ticket, order in sorted(self._orders(), key=lambda pair: pair[1].ts_last):
            filled, booked = float(order.filled_qty), ticket.booked
            if (units := self._rounded(filled - booked.units)) > 0:
                fees = self._fees(order.commissions(), order.avg_px) - booked.fees
                self._book(ticket, order.side, Traded(units, filled * order.avg_px - booked.value, fees))
        self.withdraw_entry()

    def _book(self, ticket: Ticket, side: OrderSide, fill: Traded) -> None:
        holding, sign = self.holding, 1 if side == OrderSide.BUY else -1
        ticket.booked.add(fill)
        (holding.bought if sign > 0 else holding.sold).add(fill)
        holding.cash -= sign * fill.value * self._multiplier + fill.fees
        self._move_to(self._rounded(holding.units + sign * fill.units))
        self._sent &= {"entry"}
        if (plan := ticket.plan) and plan.units * holding.units > 0:
            moved = ticket.booked.value / ticket.booked.units / plan.assumed_fill if plan.assumed_fill else 1.0
            holding.stop, holding.target = (level and level * moved for level in (plan.stop, plan.target))
        if holding.plan and (ticket.role != "entry" or holding.plan.units == holding.units):
            holding.plan = None

    def _move_to(self, units: float) -> None:
        if units * self.holding.units <= 0:
            self.holding.stop = self.holding.target = None
        self.holding.units = units

    def _fees(self, commissions: Sequence[Money], price: float) -> float:
        """Add up commissions in the instrument's quote currency."""
        instrument, cache, total = self.instrument, self._strategy.cache, 0.0
        quote = instrument.quote_currency
        rates = {quote: 1.0, instrument.get_base_currency(): price}
        for fee in filter(float, commissions):
            if rate := rates.get(fee.currency) or cache.get_xrate(
                instrument.id.venue, fee.currency, quote, PriceType.MID
            ):
                total += float(fee) * rate
            else:
                self._strategy.log.warning(
                    f"A fee of {fee} is left out of the equity. Subscribe to quotes of {fee.currency} in {quote}."
                )
        return total

    # ---- The orders

    def quantity(self, units: float) -> float:
        """Turn the policy's units into the instrument's, cut toward zero to its increment."""
        increment = float(self.instrument.size_increment)
        steps = units / self._scale / increment
        return self._rounded(math.trunc(steps + math.copysign(1e-6 + 1e-14 * abs(steps), steps)) * increment)

    def follow(self, plan: Plan | None) -> None:
        """Replace the last decision's plan, whose orders are then to be cancelled."""
        holding = self.holding
        holding.plan = replace(plan) if plan and plan.units != holding.units else None
        holding.tickets = {str(order.client_order_id): ticket for ticket, order in self._working()}
        self._sent, self._cancelled, self._has_lost_stop = set(), set(), False

    def withdraw_entry(self) -> None:
        """Have the plan's orders cancelled, and send no other before the next decision."""
        self.holding.plan = self.holding.plan and replace(self.holding.plan)
        self._sent = {"entry"}

    def cancel_entries(self) -> None:
        self._cancel([order for ticket, order in self._working() if ticket.role == "entry"])

    def next_orders(self) -> list[Order]:
        """Cancel what is no longer wanted, or else make the orders that are missing."""
        working = self._working()
        if any(
            not order.is_open or order.is_inflight or order.client_order_id in self._cancelled for _, order in working
        ):
            return []
        entries, exits = self._entries(), self._exits(working)
        if stale := [order for ticket, order in working if not self._is_wanted(ticket, order, exits)]:
            self._cancel(stale)
            return []
        roles = {ticket.role for ticket, _ in working}
        if any(one.role == "stop" for one in exits) and "stop" in self._sent - roles:
            self._strategy.log.error(f"The venue does not hold the stop of {self.instrument.id}. Closing at market.")
            self.holding.plan, self._has_lost_stop = None, True
            return self.next_orders()
        missing = [one for one in (*exits, *entries) if one.role not in self._sent | roles]
        self._sent |= {one.role for one in missing}
        return [*map(self._order, missing)]

    def _entries(self) -> list[Request]:
        plan, held = self.holding.plan, self.holding.units
        if plan is None or "entry" in self._sent or self._is_dust(plan):
            return []
        limit = plan.limit and self._on_tick(plan.limit)
        if limit and plan.units * held < 0:  # as two orders, so that a stop which fills first makes no overshoot
            return [Request("entry", -held, limit), Request("entry", plan.units, limit, closes=False)]
        return [Request("entry", self._rounded(plan.units - held), limit, closes=not plan.units)]

    def _is_dust(self, plan: Plan) -> bool:
        """Say whether the order would be under the venue's least size. One that closes is always tried."""
        instrument, change = self.instrument, abs(self._rounded(plan.units - self.holding.units))
        value = change * self.holding.close * self._multiplier
        too_small = change < float(instrument.min_quantity or 0) or value < float(instrument.min_notional or 0)
        return not change or (too_small and plan.units != 0)

    def _exits(self, working: Sequence[tuple[Ticket, Order]]) -> list[Request]:
        """List the orders that should protect the position. They give way to a market order, until it has filled."""
        holding = self.holding
        if not holding.units:
            return []
        if self._has_lost_stop:
            return [Request("exit", -holding.units)]
        unfilled = any(order.order_type == OrderType.MARKET and not one.booked.units for one, order in working)
        if unfilled or any(one.price is None for one in self._entries()):
            return []
        levels = {"stop": holding.stop, "target": holding.target}
        return [Request(role, -holding.units, self._on_tick(level)) for role, level in levels.items() if level]

    def _is_wanted(self, ticket: Ticket, order: Order, exits: Sequence[Request]) -> bool:
        if ticket.role in ("entry", "other"):
            return ticket.role == "other" or ticket.plan is self.holding.plan
        if ticket.role in self._sent:  # if the venue has amended it, another would fare no better
            return any(one.role == ticket.role for one in exits)
        price = order.trigger_price if order.has_trigger_price else order.price if order.has_price else None
        left = self._rounded(float(order.leaves_qty) * (1 if order.is_buy else -1))
        return Request(ticket.role, left, price and self._on_tick(float(price))) in exits

    def _order(self, request: Request) -> Order:
        instrument, factory = self.instrument, self._strategy.order_factory
        side = OrderSide.BUY if request.units > 0 else OrderSide.SELL
        terms: dict[str, Any] = {"reduce_only": request.closes, "tags": [request.role]}
        common = instrument.id, side, instrument.make_qty(abs(request.units))
        if request.price is None:
            order = factory.market(*common, **terms)
        else:
            make = factory.stop_market if request.role == "stop" else factory.limit
            order = make(*common, instrument.make_price(request.price), **terms)
        plan = self.holding.plan if request.role == "entry" else None
        self.holding.tickets[str(order.client_order_id)] = Ticket(request.role, plan)
        return order

    def submit(self, order: Order) -> None:
        """Tie an order that closes to its position, so that nautilus drops it with that."""
        positions = self._positions() if order.is_reduce_only else []
        self._strategy.submit_order(order, positions[0].id if len(positions) == 1 else None)

    def _cancel(self, orders: Sequence[Order]) -> None:
        for order in orders:
            if order.is_open and order.status != OrderStatus.PENDING_CANCEL:
                self._cancelled.add(order.client_order_id)
                self._strategy.cancel_order(order)

    def _orders(self) -> list[tuple[Ticket, Order]]:
        pairs = [(one, self._strategy.cache.order(ClientOrderId(name))) for name, one in self.holding.tickets.items()]
        return [(ticket, order) for ticket, order in pairs if order is not None]

    def _working(self) -> list[tuple[Ticket, Order]]:
        return [(ticket, order) for ticket, order in self._orders() if not order.is_closed]

    def _positions(self) -> list[Any]:
        return list(
            self._strategy.cache.positions_open(instrument_id=self.instrument.id, strategy_id=self._strategy.id)
        )

    def _rounded(self, units: float) -> float:
        return round(units, self.instrument.size_precision) + 0.0

    def _on_tick(self, price: float) -> float:
        tick = float(self.instrument.price_increment)
        return round(max(round(price / tick), 1) * tick, self.instrument.price_precision)
