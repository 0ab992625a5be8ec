"""One account for many symbols as a plain float64 ledger: an oracle that imports nothing from foxrl.

Unlike the kernel, it has one sum of cash, and takes the steps of docs/portfolios.md one after another.
"""

import math
from collections import Counter

from tests.sim.ledger import same_holding, sign, takes_cash

KINDS = ("fee", "commission", "slippage", "impact", "borrow", "margin", "funding")
DEFAULTS = {
    "fee": 0, "slippage": 0, "borrow_rate": 0, "commission": 0, "margin_rate": 0.05, "funding": None, "impact": 0,
    "lot": 0, "cash_rate": 0, "kind": "share", "multiplier": 1,
    "delay": 0, "fill": "open", "flat_overnight": False, "allow_short": True, "max_drawdown": None,
}  # fmt: skip


class PortfolioLedger:
    """`bars` and `weights` map each symbol to a list: its Bars, on one clock, and its weight at each of them."""

    def __init__(self, bars, weights, cash, **options):
        self.bars, self.wanted, self.cash, self.options = bars, weights, cash, DEFAULTS | options
        self.units, self.flows = dict.fromkeys(bars, 0.0), dict.fromkeys(bars, 0.0)
        self.costs = {symbol: dict.fromkeys(KINDS, 0.0) for symbol in bars}
        self.seen, self.waiting, self.events = dict.fromkeys(bars, 0), {}, Counter()
        self.equity, self.before_orders, self.weights, self.fills = [], [], [], []
        self.peak, self.closed = cash, False
        self.interest, self.rode_range = 0.0, {}
        self.times = sorted({bar.day for own in bars.values() for bar in own})
        for place, time in enumerate(self.times):
            self.place = place
            self.step(time)
        self.profits = {symbol: self.flows[symbol] + self.value(symbol) for symbol in bars}

    def step(self, time):
        present = [name for name, own in self.bars.items() if own[min(self.seen[name], len(own) - 1)].day == time]
        if self.place:
            self.settle_interest(time - self.times[self.place - 1], present[0])
        self.events["missing bar"] += any(self.units[symbol] for symbol in self.bars if symbol not in present)
        for symbol in present:
            self.seen[symbol] += 1
            self.pass_bar(symbol)
        self.follow_wicks(present)
        for symbol in present if self.worth() > 0 else ():
            self.end_day(symbol)
        equity = self.settle(present)
        self.before_orders.append(equity)
        self.closed_before_orders = self.closed
        if not self.closed:
            for symbol in present:
                self.order(symbol, equity)
            equity = self.settle(present)
        self.equity.append(equity)
        self.weights.append([self.value(symbol) / equity if equity > 0 else 0.0 for symbol in self.bars])

    def settle_interest(self, days, first):
        """Each long carries a loan in proportion to its value, at its own rate. A future has taken no cash."""
        funded = [symbol for symbol in self.bars if takes_cash(self.kind(symbol))]
        loan = -self.cash - sum(self.value(symbol) for symbol in self.bars if symbol not in funded)
        earned = self.cost("cash_rate", first, -1) * max(-loan, 0) * days / 365
        self.events["interest on cash"] += earned != 0
        self.cash, self.interest = self.cash + earned, self.interest + earned
        longs = {symbol: self.value(symbol) for symbol in funded if self.units[symbol] > 0 and loan > 0}
        for symbol, value in longs.items():
            rate = self.cost("margin_rate", symbol)
            self.charge(symbol, "margin", rate * loan * value / sum(longs.values()) * days / 365)

    def pass_bar(self, symbol):
        bar = self.bar(symbol)
        if self.seen[symbol] > 1:
            self.restate(symbol)
        before = self.units[symbol]
        if symbol in self.waiting and not self.can_trade(symbol, self.waiting[symbol]):
            self.events["order waits in a halt" if bar.halted else "order waits at a price limit"] += 1
        elif symbol in self.waiting:
            self.trade(symbol, self.waiting.pop(symbol), "open")
        self.rode_range[symbol] = not bar.halted and (bar.has_open or before == self.units[symbol])
        if self.units[symbol] < 0 and takes_cash(self.kind(symbol)):
            days = bar.day - self.bar(symbol, 1).day
            self.charge(symbol, "borrow", self.cost("borrow_rate", symbol) * -self.value(symbol) * days / 365)
        self.charge(symbol, "funding", self.cost("funding", symbol) * self.value(symbol))

    def kind(self, symbol):
        return self.options["kind"][symbol] if isinstance(self.options["kind"], dict) else self.options["kind"]

    def can_trade(self, symbol, units):
        change, bar = units - self.units[symbol], self.bar(symbol)
        return not bar.halted and (math.isclose(units, self.units[symbol]) or bar.locked != sign(change))

    def restate(self, symbol):
        before, bar = self.bar(symbol, 1), self.bar(symbol)
        multipliers = self.cost("multiplier", symbol, 1), self.cost("multiplier", symbol)
        if (before.factor, multipliers[0]) == (bar.factor, multipliers[1]):
            return
        terms = before, bar, multipliers, self.options["lot"], self.kind(symbol)
        if symbol in self.waiting:
            self.waiting[symbol] = same_holding(self.waiting[symbol], *terms)
        units = same_holding(self.units[symbol], *terms)
        self.events["same contracts in other units"] += not math.isclose(units, self.units[symbol])
        self.cash -= (units - self.units[symbol]) * before.close
        self.flows[symbol] -= (units - self.units[symbol]) * before.close
        self.units[symbol] = units

    def follow_wicks(self, present):
        def worth(symbol, others):
            bar, units = self.bar(symbol), self.units[symbol]
            rest = [self.units[x] * (getattr(self.bar(x), others) - self.bar(x).close) for x in present if x != symbol]
            return self.worth() + sum(rest) + units * ((bar.low if units > 0 else bar.high) - bar.close)

        equity = self.worth()
        ruinous = [x for x in present if self.rode_range[x] and max(worth(x, "open"), worth(x, "close")) <= 0 < equity]
        for symbol in ruinous:
            self.events["ruin by a wick"] += 1
            loss = (equity + 1e-12 * self.peak) / len(ruinous)
            self.trade(symbol, 0.0, "ruin", self.bar(symbol).close - loss / self.units[symbol])

    def end_day(self, symbol):
        if self.has_ended(symbol) or (self.goes_flat(symbol) and self.can_trade(symbol, 0)):
            self.events["early end" if self.has_ended(symbol) else "flat overnight"] += self.units[symbol] != 0
            self.waiting.pop(symbol, None)
            self.trade(symbol, 0.0, "close")

    def order(self, symbol, equity):
        options, bar, decided = self.options, self.bar(symbol), self.seen[symbol] - 1 - self.options["delay"]
        if decided < 0 or self.has_ended(symbol) or math.isnan(weight := self.wanted[symbol][decided]):
            return
        self.events["late start"] += decided == 0 and self.bars[symbol][0].day > self.times[0]
        self.events["short barred"] += weight < 0 and not options["allow_short"]
        units = (weight if options["allow_short"] else max(weight, 0)) * equity / bar.close
        if options["lot"]:
            lot = options["lot"] * self.cost("multiplier", symbol) / bar.factor
            units = math.trunc(units / lot) * lot
        self.waiting[symbol] = units
        if options["fill"] == "close" and self.can_trade(symbol, units) and not self.goes_flat(symbol):
            self.trade(symbol, self.waiting.pop(symbol), "close")

    def settle(self, present):
        self.peak, limit = max(self.peak, self.worth()), self.options["max_drawdown"] or 1
        if 1 - self.worth() / self.peak >= limit:
            self.closed, cause = True, "ruin" if self.worth() <= 0 else "drawdown"
            self.waiting.clear()
            for symbol in [symbol for symbol, units in self.units.items() if units]:
                self.events[cause if symbol in present else f"{cause} with no bar"] += 1
                self.trade(symbol, 0.0, cause)
        return self.worth()

    def trade(self, symbol, units, moment, level=None):
        change = units - self.units[symbol]
        if math.isclose(units, self.units[symbol], rel_tol=1e-13):
            return
        back = int(moment == "open")  # an open is traded on what the close before knew
        known, quote = self.bar(symbol, back), self.bar(symbol).open if back else self.bar(symbol).close
        slippage, impact = self.cost("slippage", symbol), self.cost("impact", symbol, back)
        quote, bar = quote if level is None else level, self.bar(symbol)
        slippage += 0 if isinstance(self.options["slippage"], str) else bar.spread
        contracts = change * bar.factor / self.cost("multiplier", symbol)
        if impact:
            volume = known.mean_volume * self.cost("multiplier", symbol, back)
            impact = min(impact * known.sigma * math.sqrt(abs(change) / volume), 0.999 - slippage)
        price = quote * (1 + sign(change) * (slippage + impact))
        fee, commission = (
            self.cost("fee", symbol) * abs(change) * price,
            self.cost("commission", symbol) * abs(contracts),
        )
        self.cash -= change * quote
        self.flows[symbol] -= change * quote
        self.charge(symbol, "slippage", abs(change) * quote * slippage)
        self.charge(symbol, "impact", abs(change) * quote * impact)
        self.charge(symbol, "fee", fee)
        self.charge(symbol, "commission", commission)
        self.events["reversal"] += units * self.units[symbol] < 0
        self.units[symbol] = units
        self.fills.append((self.place, moment, symbol, contracts, price / bar.factor, fee + commission))

    def charge(self, symbol, kind, amount):
        self.events[kind] += amount != 0
        self.cash -= amount
        self.flows[symbol] -= amount
        self.costs[symbol][kind] += amount

    def cost(self, name, symbol, back=0):
        given = self.options[name]
        if given is None:
            return self.bar(symbol, back).funding
        if isinstance(given, str):
            return self.bar(symbol, back).columns[given]
        return given[symbol] if isinstance(given, dict) else given

    def bar(self, symbol, back=0):
        return self.bars[symbol][self.seen[symbol] - 1 - back]

    def value(self, symbol):
        return self.units[symbol] * self.bar(symbol).close

    def worth(self):
        return self.cash + sum(map(self.value, self.bars))

    def has_ended(self, symbol):
        return self.seen[symbol] == len(self.bars[symbol]) and self.bar(symbol).day < self.times[-1]

    def goes_flat(self, symbol):
        return self.options["flat_overnight"] and self.bar(symbol).ends_day
