"""The trading rules as a plain float64 ledger. It is the oracle for the kernels, so it imports nothing from foxrl."""

import math
from collections import Counter
from dataclasses import dataclass, field

HOLD, LONG, SHORT, FLAT = range(4)


@dataclass
class Rules:
    cash: float
    sizes: list
    orders: list
    stops: list
    distance_unit: str
    fee: float
    slippage: float
    borrow_rate: float
    maker_fee: float | None = None
    take_profit: float = 0.0
    limit_offset: float = 0.0
    lot: float = 0.0
    allow_short: bool = True


@dataclass
class Trade:
    side: int
    entry_bar: int
    entry_equity: float
    exit_bar: int | None = None
    exit_reason: str = "open"
    profit: float = 0.0  # the net cash flow, with the units marked at the last close while it is open
    fees: float = 0.0
    borrow: float = 0.0
    last_size: float = 0.0
    bars_held: int = 0  # closes that it lived to see
    fills: list = field(default_factory=list)  # (signed units, price)


@dataclass
class Row:
    """The account at one bar's close."""

    equity: float
    size: float = 0.0
    units: float = 0.0
    stop: float | None = None
    target: float | None = None
    costs: float = 0.0  # the bar's fees, slippage and borrow
    traded_value: float = 0.0
    trade: Trade | None = None
    bars_held: int = 0
    open_profit: float = 0.0
    closed: tuple = ()
    ruined: bool = False


def sign(value):
    return int(value > 0) - int(value < 0)


class Ledger:
    def __init__(self, **rules):
        self.rules = Rules(**rules)
        self.maker_fee = self.rules.fee if self.rules.maker_fee is None else self.rules.maker_fee
        self.cash, self.units, self.size = float(self.rules.cash), 0.0, 0.0
        self.stop = self.target = self.trade = None
        self.rows, self.trades, self.events = [Row(self.cash)], [], Counter()

    def run(self, ohlc, days, sigma, actions):
        """`days` is each bar's time, and `sigma` its trailing volatility."""
        for t in range(len(ohlc) - 1):
            self.step(int(actions[t]), ohlc[t][3], float(sigma[t]), ohlc[t + 1], days[t + 1] - days[t])
        if self.trade:
            self.trade.profit += self.units * ohlc[-1][3]
            self.trade.exit_bar = len(ohlc) - 1
        return self

    def column(self, name):
        return [getattr(row, name) for row in self.rows]

    def step(self, action, decision_close, sigma, bar, elapsed_days):
        if self.rows[-1].ruined:
            self.rows.append(Row(self.cash, ruined=True))
            return
        rules = self.rules
        open_, high, low, close = bar
        self.costs, self.traded_value, self.closed = 0.0, 0.0, []
        unit = sigma if rules.distance_unit == "sigma" else 1.0

        rest, stop = divmod(action, len(rules.stops))
        rest, order = divmod(rest, len(rules.orders))
        direction, size = divmod(rest, len(rules.sizes))
        share = rules.sizes[size]
        wanted = {HOLD: self.size, LONG: share, SHORT: -share if rules.allow_short else 0.0, FLAT: 0.0}[direction]
        side = sign(wanted - self.size)
        self.events["repeat"] += direction in (LONG, SHORT) and side == 0 and self.size != 0
        self.events["short acts as flat"] += direction == SHORT and not rules.allow_short and side != 0

        if self.stop_touched(open_, open_):
            self.events["open at the stop" if open_ == self.stop else "gap through the stop"] += 1
            self.close_at_market(open_, "stop")
        elif self.target is not None and sign(self.units) * (open_ - self.target) >= 0:
            self.events["open at the target" if open_ == self.target else "gap through the target"] += 1
            self.move_to(0.0, open_, open_, self.maker_fee, "target")

        filled_inside = False
        if side:
            distances = rules.stops[stop] * unit, rules.take_profit * unit
            level = decision_close * (1 - side * rules.limit_offset * unit)
            best = low if side > 0 else high
            if rules.orders[order] == "market":
                self.order(wanted, side, open_ * (1 + side * rules.slippage), open_, rules.fee, *distances)
            elif side * (level - open_) >= 0:
                self.events["open at the limit" if open_ == level else "open better than the limit"] += 1
                self.order(wanted, side, open_, open_, self.maker_fee, *distances)
            elif side * (level - best) <= 0:
                self.events["limit only touched" if best == level else "limit missed"] += 1
            elif self.stop_touched(high, low):
                self.events["limit cancelled by the stop"] += 1
            else:
                self.events["limit traded through"] += 1
                filled_inside = self.order(wanted, side, level, level, self.maker_fee, *distances)

        beyond = -1.0 if self.target is None else high - self.target if self.units > 0 else self.target - low
        if self.stop_touched(high, low):
            self.events["stop just touched" if self.stop in (high, low) else "stop traded through"] += 1
            self.events["stop on the entry bar"] += self.trade.entry_bar == len(self.rows)
            self.events["stop beats target"] += beyond > 0
            self.close_at_market(self.stop, "stop")
        elif beyond == 0:
            self.events["target only touched"] += 1
        elif beyond > 0 and filled_inside:
            self.events["target barred by a limit fill"] += 1
        elif beyond > 0:
            self.events["target traded through"] += 1
            self.move_to(0.0, self.target, self.target, self.maker_fee, "target")

        if self.units < 0:
            borrow = rules.borrow_rate * -self.units * close * elapsed_days / 365
            self.events["borrow"] += borrow > 0
            self.cash -= borrow
            self.costs += borrow
            self.trade.borrow += borrow
            self.trade.profit -= borrow
        if self.trade:
            self.trade.bars_held += 1
        ruined = self.cash + self.units * close <= 0
        if ruined:
            self.events["ruin in a position" if self.units else "ruin when flat"] += 1
            if self.units:
                self.close_at_market(close, "ruin")
        self.rows.append(
            Row(
                equity=self.cash + self.units * close,
                size=self.size,
                units=self.units,
                stop=self.stop,
                target=self.target,
                costs=self.costs,
                traded_value=self.traded_value,
                trade=self.trade,
                bars_held=self.trade.bars_held if self.trade else 0,
                open_profit=self.trade.profit + self.units * close if self.trade else 0.0,
                closed=tuple(self.closed),
                ruined=ruined,
            )
        )

    def stop_touched(self, high, low):
        return self.stop is not None and (low <= self.stop if self.units > 0 else high >= self.stop)

    def close_at_market(self, quote, reason):
        self.move_to(0.0, quote * (1 - sign(self.units) * self.rules.slippage), quote, self.rules.fee, reason)

    def order(self, size, side, price, quote, fee, stop_distance, target_distance):
        """Whether any units were traded."""
        budget = self.cash + self.units * price - fee * abs(self.units) * price
        self.events["order with no budget"] += budget <= 0 and size != 0
        # A negative budget would turn a Long into a short, so such an order can only close.
        units = size * max(budget, 0.0) / (price * (1 + fee * abs(size)))
        if self.rules.lot:
            units = math.trunc(units / self.rules.lot) * self.rules.lot
        if side * (units - self.units) <= 0:
            self.events["no units to trade" if units == self.units else "against its own side"] += 1
            return False
        kind = (
            "entry" if not self.units else "exit" if not units else "resize" if units * self.units > 0 else "reversal"
        )
        self.events[kind] += 1
        self.move_to(units, price, quote, fee, "order")
        if units:
            self.size = self.trade.last_size = size
            self.stop = price * (1 - sign(units) * stop_distance) if stop_distance else None
            self.target = price * (1 + sign(units) * target_distance) if target_distance else None
        return True

    def move_to(self, units, price, quote, fee, reason):
        change = units - self.units
        cash_when_flat = self.cash + self.units * price - fee * abs(self.units) * price
        self.cash -= change * price + fee * abs(change) * price
        self.costs += change * (price - quote) + fee * abs(change) * price
        self.traded_value += abs(change) * price
        if self.units and sign(units) != sign(self.units):
            self.book(-self.units, price, fee)
            self.trade.exit_bar, self.trade.exit_reason = len(self.rows), reason
            self.closed.append(self.trade)
            self.units = self.size = 0.0
            self.stop = self.target = self.trade = None
        if units:
            if not self.trade:
                self.trade = Trade(sign(units), len(self.rows), cash_when_flat)
                self.trades.append(self.trade)
            self.book(units - self.units, price, fee)
            self.units = units

    def book(self, change, price, fee):
        self.trade.fills.append((change, price))
        self.trade.fees += fee * abs(change) * price
        self.trade.profit -= change * price + fee * abs(change) * price
