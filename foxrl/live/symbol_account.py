"""One symbol's live account, by the evaluation's own rules. live.cu does the arithmetic."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foxrl.agents.policy import AccountState
from foxrl.data.bars import Series
from foxrl.data.splits import Rows
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES, Record, record
from foxrl.live.bar import finite_number
from foxrl.live.decision import Decision, Fill
from foxrl.live.guards import (
    IF_RUINED,
    MOST_LEVERAGE,
    OTHER_ACCOUNT,
    check_equity,
    check_fill_price,
    has_hole,
    is_short,
)
from foxrl.live.session import Report
from foxrl.sim.costs import flat_costs
from foxrl.sim.instruments import quoting, traded_units
from foxrl.sim.market import MarketData
from foxrl.sim.rules import HOLD, closing_action, decode_action, rules_record
from foxrl.store.policy import StoredPolicy

# In one bar: an exit at the open, the two halves of a reversal, and an exit later, with room to spare.
_MOST_FILLS = 7
# A position this close to a size counts as that size. The network has no value for holding any other, so it would
# answer each rounded or slipped fill with another order.
_NEAR = 0.1


class PricedBar(NamedTuple):
    bar: Record
    costs: Record
    # What the kernels' units and prices are multiplied by, to give those that are traded.
    units: float
    price: float

    def traded(self, units: Any) -> float:
        return float(traded_units(units, self.units))


class SymbolAccount:
    """It applies the rules to a position: any struct with an account, its orders and an action, as LiveAccount has."""

    def __init__(self, stored: StoredPolicy) -> None:
        self._stored, self._trading, self._flat_costs = stored, stored.trading, flat_costs(stored.trading)
        self._actions = [decode_action(self._trading, action) for action in range(self._trading.action_count)]
        self._module = cpu_backend().module("trading/live.cu")
        self._step = record("LiveStep", rules=rules_record(self._trading))

    def priced_bar(self, market: MarketData, row: int, history: Series) -> PricedBar:
        """Give a row of the market, which is the last bar of `history`."""
        table, (units, price) = (
            market.cost_table(self._trading),
            quoting(self._trading, history, market.source.feature_names),
        )
        costs = self._flat_costs if table is None else table.read()[row]
        return PricedBar(market.bars.read()[row], costs, float(units[-1]), float(price[-1]))

    def decide(self, market: MarketData, index: int, history: Series, position: Record) -> Decision:
        """Ask the policy at the last bar of one of the market's series, whose bars are `history`."""
        stored, held, (first, stop) = self._stored, position["account"], market.starts[index : index + 2].tolist()
        bar, warming_up = self.priced_bar(market, stop - 1, history), len(history) <= stored.policy.warm_up
        if bar.bar["ends_day"] and held["units"]:  # a real position, which is yet to be closed for the night
            position = self.run("preview_night", position, bar)
        account, orders = position["account"], position["orders"]
        observed = self.run("observe_account", position, bar)
        own, closed_out = observed["features"], bool(observed["is_closed_out"])
        observation = np.concatenate([own, market.features.read()[stop - 1, : market.spec.size - ACCOUNT_FEATURES]])
        window = (Rows(index, stop - first - 1, stop - first),)
        state = AccountState(True, account, orders, observation, symbol=history.symbol)
        decided = stored.policy.decide(market, window, self._trading, state)
        action = HOLD if warming_up and not stored.policy.abstains else int(decided.orders[0][0])
        if closed_out or not history.members[-1]:  # nothing closes a real position by itself
            action = closing_action(self._trading) if account["units"] else HOLD
        return Decision(
            symbol=history.symbol or None,
            time=pd.Timestamp(history.time[-1], tz="UTC" if stored.zoned else None),
            **self._order(action, position, bar),
            position=float(held["size"]),
            units=bar.traded(held["units"]),
            equity=float(held["equity"]),
            closed_out=closed_out,
            warming_up=warming_up,
            abstains=stored.policy.abstains,
            short_history=is_short(stored, int(market.state["symbol"]["bars"][index])),
            after_hole=has_hole(stored, history),
            flat_at_close=bool(bar.bar["ends_day"] and not bar.bar["halted"]),
            q_values=np.full(len(self._actions), np.nan, np.float32) if decided.q_values is None else decided.q_values,
            observation=observation,
        )

    def _order(self, action: int, position: Record, bar: PricedBar) -> dict[str, Any]:
        """Give the fields of a Decision that describe an action's order at this close."""
        account = position["account"]
        chosen, after, fill = self._actions[action], account, None
        if chosen.size is not None:
            preview = self.run("preview_order", position, bar, action=action)
            after, fill = preview["account"], float(preview["price"]) * bar.price
        return {
            "action": action,
            "direction": chosen.direction,
            "size": float(account["size"]) if chosen.size is None else chosen.size,
            "order": None if chosen.size is None else chosen.order,
            "limit_price": fill if chosen.order == "limit" else None,
            "estimated_fill": fill,
            "order_units": bar.traded(after["units"] - account["units"]),
            "stop_price": _level(after["stop"] * bar.price),
            "target_price": _level(after["target"] * bar.price),
        }

    def due(self, decision: Decision, position: Record, bar: PricedBar) -> Decision:
        """Put in place of a decision's order the one that env.delay releases at its close."""
        if not self._trading.delay or decision.closed_out:
            return decision
        if bar.bar["ends_day"] and position["account"]["units"]:
            position = self.run("preview_night", position, bar)
        action = int(self.run("release_order", position, bar, bar)["action"])
        return replace(decision, **self._order(action, position, bar))

    def reported(self, position: Record, before: PricedBar, now: PricedBar, report: Report, may_ruin: bool) -> Record:
        """Give the position by a broker's word. Stops and targets are its to fill, and its units are never changed."""
        ((key, units),) = report.units.items()
        after = self.run("release_order", position, before, now)
        held = now.traded(after["account"]["units"])
        if abs(units - held) > 1e-9 * abs(held):
            if key not in report.prices:
                raise FoxrlError(f"units went from {held:g} to {units:g}. Give the price of that as fill_price=.")
            if (price := finite_number(report.prices[key], "fill_price")) <= 0:
                raise FoxrlError(f"fill_price is {price:g}. Give a price above zero.")
            last, low, high = (float(x) * now.price for x in (before.bar["close"], now.bar["low"], now.bar["high"]))
            check_fill_price(price, last, low, high)
            after = self.run("book_fill", after, before, now, units=units / now.units, price=price / now.price)
            _set_size(after, held / now.units, now, self._trading.sizes)
        # The broker's equity holds what the policy cannot know, such as the real fees.
        equity = math.nan if report.equity is None else finite_number(report.equity, "equity")
        after = self.run("mark_reported", after, before, now, equity=equity)
        account = after["account"]
        check_equity(equity, float(after["equity"]))
        if account["equity"] <= 0 < position["account"]["equity"] and account["units"] and not may_ruin:
            raise FoxrlError(
                f"At this bar's close of {float(now.bar['close']):g}, the reported {units:g} units leave an equity of "
                f"{float(account['equity']):,.2f}. Nothing has changed. {IF_RUINED}"
            )
        return after

    def run(
        self, kernel: str, position: Record, decided: PricedBar, now: PricedBar | None = None, **given: Any
    ) -> Record:
        """Launch one of live.cu's kernels, and give the LiveAccount that it leaves."""
        fields = {name: position[name] for name in ("account", "orders", "action")}
        fields |= (
            {"decision": decided.bar, "decision_costs": decided.costs}
            | ({"bar": now.bar, "costs": now.costs} if now else {})
            | given
        )
        self._live = np.zeros(1 + _MOST_FILLS, DTYPES["LiveAccount"])
        self._step["live"] = self._live.ctypes.data
        for name, value in fields.items():
            self._live[name][0] = value
        self._module.launch(kernel, self._step, 1)
        return self._live[0, ...]

    def fills(self, symbol: str, bar: PricedBar) -> list[Fill]:
        """List the fills that the latest kernel logged."""
        logged = zip(self._live["units"][1:].tolist(), self._live["price"][1:].tolist(), strict=True)
        return [Fill(symbol, bar.traded(units), price * bar.price) for units, price in logged if units]


def _level(price: Record) -> float | None:
    return float(price) if float(price) > 0 else None


def _set_size(booked: Record, held: float, bar: PricedBar, sizes: list[float]) -> None:
    """Give the account that `book_fill` left a size that the network knows. It had `held` units."""
    units, price, closed, ordered = (float(booked[key]) for key in ("units", "price", "closed_equity", "ordered_size"))
    grows = units * (units - held) > 0
    if grows and abs(units) * price > MOST_LEVERAGE * max(*sizes, 1.0) * closed:
        raise FoxrlError(
            f"units={bar.traded(units):g} at {price * bar.price:g} is worth {abs(units) * price:,.2f}, and the "
            f"policy's account has {closed:,.2f}. {OTHER_ACCOUNT}"
        )
    if units and closed > 0:
        share, lot_share = units * price / closed, float(bar.costs["lot"]) * price / closed
        booked["account"]["size"] = _size_of(share, ordered, lot_share, sizes)


def _size_of(share: float, wanted: float, lot_share: float, sizes: list[float]) -> float:
    # An order is cut to whole lots, and still counts as the size that it asked for.
    if wanted and (1 - _NEAR) * abs(wanted) - lot_share <= abs(share) <= (1 + _NEAR) * abs(wanted):
        return wanted
    nearest = math.copysign(min(sizes, key=lambda size: abs(size - abs(share))), share)
    return nearest if abs(share / nearest - 1) <= _NEAR else share
