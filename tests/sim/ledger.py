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
    commission: float = 0.0
    margin_rate: float = 0.05
    cash_rate: float = 0.0
    funding: float | None = None
    kind: str = "share"
    multiplier: float | str = 1.0
    impact: float = 0.0
    delay: int = 0
    fill: str = "open"
    stop_fill: str = "level"
    flat_overnight: bool = False
    max_drawdown: float | None = None


@dataclass
class Bar:
    """A cost of the Rules that is text names one of the `columns`."""

    open: float
    high: float
    low: float
    close: float
    day: float  # its time, in days since some midnight
    sigma: float
    mean_volume: float = 0.0
    halted: bool = False
    ends_day: bool = False
    columns: dict = field(default_factory=dict)
    factor: float = 1.0  # its prices over those that were traded
    spread: float = 0.0
    funding: float = 0.0
    locked: int = 0  # the side that cannot fill
    has_open: bool = True
    has_wicks: bool = True


@dataclass
class Trade:
    side: int
    entry_bar: int
    entry_equity: float
    entry_sigma: float
    exit_bar: int | None = None
    exit_reason: str = "open"
    profit: float = 0.0  # the net cash flow, with the units marked at the last close while it is open
    fees: float = 0.0
    borrow: float = 0.0  # with margin interest and funding
    last_size: float = 0.0
    is_restated: bool = False
    bars_held: int = 0  # closes that it lived to see
    fills: list = field(default_factory=list)  # (signed units, price)


@dataclass
class Row:
    """The account at one bar's close, before any order that is decided there."""

    equity: float
    size: float = 0.0
    units: float = 0.0
    stop: float | None = None
    target: float | None = None
    costs: float = 0.0  # all that was paid since the row before
    traded_value: float = 0.0
    trade: Trade | None = None
    bars_held: int = 0
    open_profit: float = 0.0
    closed: tuple = ()
    ruined: bool = False  # or closed at the largest drawdown


def sign(value):
    return int(value > 0) - int(value < 0)


def takes_cash(kind):
    return kind in ("share", "coin")


def same_holding(units, before, now, multipliers, lot, kind):
    """The units of the adjusted price that a position has in the next bar. It is counted in contracts."""
    contracts, ratio = units * before.factor / multipliers[0], now.factor / before.factor
    if not lot or (takes_cash(kind) and not 1 / 1.19 <= ratio <= 1.19):
        contracts *= ratio  # a split, or fractions that are reinvested
    return (round(contracts / lot) * lot if lot else contracts) * multipliers[1] / now.factor


class Ledger:
    def __init__(self, **rules):
        self.rules = Rules(**rules)
        self.cash, self.units, self.size = float(self.rules.cash), 0.0, 0.0
        self.stop = self.target = self.trade = self.waiting = None
        self.rows, self.trades, self.events = [Row(self.cash)], [], Counter()
        self.delayed = [0] * self.rules.delay
        self.after_orders = []  # the equity and the size at each close, after any fill there
        self.costs, self.traded_value, self.closed, self.ruined = 0.0, 0.0, [], False
        self.peak, self.earned_while_flat = self.cash, 0.0

    def run(self, bars, actions):
        for t in range(len(bars) - 1):
            self.step(int(actions[t]), bars[t], bars[t + 1])
        self.decide(int(actions[len(bars) - 1]), bars[-1])
        if self.trade:
            self.trade.profit += self.units * bars[-1].close
            self.trade.exit_bar = len(bars) - 1
        return self

    def column(self, name):
        return [getattr(row, name) for row in self.rows]

    def cost(self, name, bar):
        given = getattr(self.rules, name)
        if given is None:
            return bar.funding if name == "funding" else self.cost("fee", bar)
        if name in ("borrow_rate", "margin_rate") and not takes_cash(self.rules.kind):
            return 0.0
        return bar.columns[given] if isinstance(given, str) else given

    def step(self, action, before, bar):
        self.decide(action, before)
        self.known, self.bar, self.time = before, bar, len(self.rows)
        days = bar.day - before.day
        if self.worth(before.close) > 0:
            balance = self.cash if takes_cash(self.rules.kind) else self.worth(before.close)
            name, rate = ("margin interest", "margin_rate") if balance < 0 else ("interest on cash", "cash_rate")
            self.charge(name, self.cost(rate, bar) * -balance * days / 365)
        if not self.ruined:
            self.restate(before, bar)
            if bar.halted:
                self.events["order waits in a halt"] += self.waiting is not None
            else:
                self.trade_bar()
            self.known = bar
            self.pass_close(days)
        self.rows.append(
            Row(
                equity=self.cash + self.units * bar.close,
                size=self.size,
                units=self.units,
                stop=self.stop,
                target=self.target,
                costs=self.costs,
                traded_value=self.traded_value,
                trade=self.trade,
                bars_held=self.trade.bars_held if self.trade else 0,
                open_profit=self.trade.profit + self.units * bar.close if self.trade else 0.0,
                closed=tuple(self.closed),
                ruined=self.ruined,
            )
        )
        self.costs, self.traded_value, self.closed = 0.0, 0.0, []

    def contracts_a_unit(self, bar):
        return bar.factor / self.cost("multiplier", bar)

    def spread(self):
        return 0.0 if isinstance(self.rules.slippage, str) else self.bar.spread

    def restate(self, before, bar):
        multipliers = [self.cost("multiplier", one) for one in (before, bar)]
        if not self.units or (before.factor, multipliers[0]) == (bar.factor, multipliers[1]):
            return
        units = same_holding(self.units, before, bar, multipliers, self.rules.lot, self.rules.kind)
        self.events["same contracts in other units"] += not math.isclose(units, self.units)
        self.cash -= (units - self.units) * before.close
        self.trade.profit -= (units - self.units) * before.close
        self.trade.is_restated, self.units = True, units
        if not units:
            self.end_trade("order")

    def decide(self, action, bar):
        """At the bar's close."""
        rules, self.known, self.bar, self.time = self.rules, bar, bar, len(self.rows) - 1
        self.delayed.append(action)
        rest, stop = divmod(self.delayed.pop(0), len(rules.stops))
        rest, order = divmod(rest, len(rules.orders))
        direction, size = divmod(rest, len(rules.sizes))
        if direction != HOLD:
            self.events["waiting order replaced"] += self.waiting is not None and not self.ruined
            self.waiting = direction, rules.sizes[size], rules.orders[order], rules.stops[stop]
        if rules.fill == "close" and self.waiting and self.waiting[2] == "market" and not self.ruined:
            if bar.halted or (rules.flat_overnight and bar.ends_day) or self.meets_a_limit():
                self.events["no fill at this close"] += 1
            else:
                wanted, side, _, stop = self.take_order()
                if side:
                    self.events["fill at the close"] += self.order(wanted, side, bar.close, stop, limit=False)
                self.check_ruin()
        self.after_orders.append((self.cash + self.units * bar.close, self.size))

    def meets_a_limit(self):
        waiting, events = self.waiting, self.events.copy()
        side, self.waiting, self.events = self.take_order()[1], waiting, events
        return side != 0 and side == self.bar.locked

    def take_order(self):
        (direction, share, kind, stop), self.waiting = self.waiting or (HOLD, 0, None, 0), None
        allowed = self.rules.allow_short
        wanted = {HOLD: self.size, LONG: share, SHORT: -share if allowed else 0.0, FLAT: 0.0}[direction]
        side = sign(wanted - self.size)
        self.events["repeat"] += direction in (LONG, SHORT) and side == 0 and self.size != 0
        self.events["short acts as flat"] += direction == SHORT and not allowed and side != 0
        return wanted, side, kind, stop

    def trade_bar(self):
        open_, waits = self.bar.open, self.meets_a_limit()
        self.events["order waits at a price limit"] += waits
        wanted, side, kind, stop = (0, 0, None, 0) if waits else self.take_order()
        exit_price = open_ * (1 - sign(self.units) * self.spread())
        if not self.bar.has_open:
            self.events["range before the fill"] += self.units != 0 and side != 0
            if self.units:
                self.follow_range(False)
            side *= self.worth(open_) > 0
        elif self.stop_touched(open_, open_):
            self.events["open at the stop" if open_ == self.stop else "gap through the stop"] += 1
            self.close_at_market(open_, "stop")
        elif self.target is not None and sign(self.units) * (exit_price - self.target) >= 0:
            self.events["open at the target" if open_ == self.target else "gap through the target"] += 1
            self.move_to(0.0, exit_price, "target", limit=True)

        filled_inside = False
        if side and kind == "market":
            self.order(wanted, side, open_, stop, limit=False)
        elif side:
            filled_inside = self.limit_order(wanted, side, stop)
        if self.units and self.bar.has_open:
            self.follow_range(filled_inside)

    def limit_order(self, wanted, side, stop):
        """Whether it filled later than the open."""
        bar, level = self.bar, self.known.close * (1 - side * self.rules.limit_offset * self.unit())
        first, best = (price * (1 + side * self.spread()) for price in (bar.open, bar.low if side > 0 else bar.high))
        if side * (level - first) >= 0 and (bar.has_open or side * (level - best) <= 0):
            self.events["open at the limit" if bar.open == level else "open better than the limit"] += 1
            self.order(wanted, side, first, stop, limit=True)
        elif side * (level - best) <= 0:
            self.events["limit only touched" if best == level else "limit missed"] += 1
        elif self.stop_touched(bar.high, bar.low):
            self.events["limit cancelled by the stop"] += 1
        elif side * self.units < 0 and self.worth(self.worst()) <= 0:
            self.events["limit cancelled by ruin"] += 1
        else:
            self.events["limit traded through"] += 1
            return self.order(wanted, side, level, stop, limit=True)
        return False

    def follow_range(self, filled_inside):
        bar, stopped = self.bar, self.stop_touched(self.bar.high, self.bar.low)
        best = (bar.high if self.units > 0 else bar.low) * (1 - sign(self.units) * self.spread())
        beyond = -1.0 if self.target is None else sign(self.units) * (best - self.target)
        stop_fill = self.rules.stop_fill if bar.has_wicks else "close"
        if self.worth(self.stop if stopped and stop_fill != "close" else self.worst()) <= 0:
            at_open = bar.has_open and self.worth(bar.open) <= 0
            self.events["ruin at the open" if at_open else "ruin within the bar"] += 1
            self.close_at_market(bar.open if at_open else -self.cash / self.units, "ruin")
            self.cash = min(self.cash, 0.0)
        elif stopped:
            self.events["stop just touched" if self.stop in (bar.high, bar.low) else "stop traded through"] += 1
            self.events["stop on the entry bar"] += self.trade.entry_bar == self.time
            self.events["stop beats target"] += beyond > 0
            self.events["stop filled off its level"] += self.rules.stop_fill != "level"
            self.events["stop in a bar with no wicks"] += not bar.has_wicks
            level = self.stop if bar.has_open else min(max(self.stop, bar.low), bar.high)
            self.close_at_market({"level": level, "close": bar.close, "worst": self.worst()}[stop_fill], "stop")
        elif beyond == 0:
            self.events["target only touched"] += 1
        elif beyond > 0 and filled_inside:
            self.events["target barred by a limit fill"] += 1
        elif beyond > 0:
            self.events["target traded through"] += 1
            self.move_to(0.0, self.target, "target", limit=True)

    def pass_close(self, days):
        bar = self.bar
        if self.units < 0:
            self.charge("borrow", self.cost("borrow_rate", bar) * -self.units * bar.close * days / 365)
        if self.units:
            self.charge("funding", self.cost("funding", bar) * self.units * bar.close)
            self.trade.bars_held += 1
        if (
            self.units
            and self.rules.flat_overnight
            and bar.ends_day
            and not bar.halted
            and bar.locked != -sign(self.units)
        ):
            self.events["flat overnight"] += 1
            self.close_at_market(bar.close, "order")
        self.check_ruin()

    def check_ruin(self):
        worth, limit = self.worth(self.bar.close), self.rules.max_drawdown
        self.peak = max(self.peak, worth)
        self.ruined = worth <= 0 or (limit is not None and 1 - worth / self.peak >= limit)
        if self.ruined and self.units:
            self.events["closed at the largest drawdown"] += worth > 0
            self.close_at_market(self.bar.close, "drawdown" if worth > 0 else "ruin")

    def charge(self, name, amount):
        self.events[name] += amount != 0
        self.cash -= amount
        self.costs += amount
        if self.trade:
            self.trade.borrow += amount
            self.trade.profit -= amount
        else:
            self.earned_while_flat -= amount

    def unit(self):
        return self.known.sigma if self.rules.distance_unit == "sigma" else 1.0

    def worth(self, price):
        return self.cash + self.units * price

    def worst(self):
        return self.bar.low if self.units > 0 else self.bar.high

    def stop_touched(self, high, low):
        can_exit = self.stop is not None and self.bar.locked != -sign(self.units)
        return can_exit and (low <= self.stop if self.units > 0 else high >= self.stop)

    def close_at_market(self, quote, reason):
        self.move_to(0.0, quote, reason, limit=False)

    def fee_rate(self, price, limit):
        commission = self.cost("commission", self.bar) * self.contracts_a_unit(self.bar)
        return self.cost("maker_fee" if limit else "fee", self.bar) + commission / price

    def market_price(self, quote, change):
        worse = self.cost("slippage", self.bar) + self.spread()
        if impact := self.cost("impact", self.known):
            self.events["impact"] += 1
            volume = self.known.mean_volume * self.cost("multiplier", self.known)
            worse = min(worse + impact * self.known.sigma * math.sqrt(abs(change) / volume), 0.999)
        return quote * (1 + sign(change) * worse)

    def order(self, size, side, quote, stop, limit):
        """Whether any units were traded. They are counted before impact."""
        price = quote if limit else quote * (1 + side * (self.cost("slippage", self.bar) + self.spread()))
        fee = self.fee_rate(price, limit)
        budget = self.cash + self.units * price - fee * abs(self.units) * price
        self.events["order with no budget"] += budget <= 0 and size != 0
        # A negative budget would turn a Long into a short, so such an order can only close.
        units = size * max(budget, 0.0) / (price * (1 + fee * abs(size)))
        if self.rules.lot:
            lot = self.rules.lot / self.contracts_a_unit(self.bar)
            units = math.trunc(units / lot) * lot
            units = self.units if math.isclose(units, self.units) else units
        if side * (units - self.units) <= 0:
            self.events["no units to trade" if units == self.units else "against its own side"] += 1
            return False
        kind = (
            "entry" if not self.units else "exit" if not units else "resize" if units * self.units > 0 else "reversal"
        )
        self.events[kind] += 1
        price = self.move_to(units, quote, "order", limit)
        if units:
            stop, target = stop * self.unit(), self.rules.take_profit * self.unit()
            self.size = self.trade.last_size = size
            self.stop = price * (1 - sign(units) * stop) if stop else None
            self.target = price * (1 + sign(units) * target) if target else None
        return True

    def move_to(self, units, quote, reason, limit):
        """Gives the price."""
        change = units - self.units
        price = quote if limit else self.market_price(quote, change)
        fee = self.fee_rate(price, limit)
        self.events["rebate"] += fee < 0
        cash_when_flat = self.cash + self.units * price - fee * abs(self.units) * price
        self.cash -= change * price + fee * abs(change) * price
        self.costs += change * (price - quote) + fee * abs(change) * price
        self.traded_value += abs(change) * price
        if self.units and sign(units) != sign(self.units):
            self.book(-self.units, price, fee)
            self.end_trade(reason)
        if units:
            if not self.trade:
                self.trade = Trade(sign(units), self.time, cash_when_flat, self.known.sigma)
                self.trades.append(self.trade)
            self.book(units - self.units, price, fee)
            self.units = units
        return price

    def end_trade(self, reason):
        self.trade.exit_bar, self.trade.exit_reason = self.time, reason
        self.closed.append(self.trade)
        self.units = self.size = 0.0
        self.stop = self.target = self.trade = None

    def book(self, change, price, fee):
        self.trade.fills.append((change, price))
        self.trade.fees += fee * abs(change) * price
        self.trade.profit -= change * price + fee * abs(change) * price
