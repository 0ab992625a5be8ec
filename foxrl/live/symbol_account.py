"""One symbol's live account, by the evaluation's own rules. live.cu does the arithmetic."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foxrl.agents.policy import AccountState
from foxrl.data.bars import Series
from foxrl.data.splits import Rows
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, Record, record
from foxrl.live.bar import finite_number
from foxrl.live.decision import Decision
from foxrl.live.guards import IF_RUINED, MOST_LEVERAGE, OTHER_ACCOUNT, check_fill_price, has_hole, is_short
from foxrl.sim.costs import flat_costs
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import HOLD, closing_action, decode_action, rules_record
from foxrl.store.policy import StoredPolicy

# In one bar: an exit at the open, the two halves of a reversal, and an exit later, with room to spare.
_MOST_FILLS = 7
# A position this close to a size counts as that size. The network has no value for holding any other, so it would
# answer each rounded or slipped fill with another order.
_NEAR = 0.1
# Beyond this, the broker is describing another account than the policy's.
_MOST_EQUITY_GAP = 0.2

Fills = list[tuple[float, float]]  # units and prices


class PricedBar(NamedTuple):
    bar: Record
    costs: Record


def priced_bar(market: MarketData, trading: TradingOptions, row: int) -> PricedBar:
    table = market.cost_table(trading)
    return PricedBar(market.bars.read()[row], flat_costs(trading) if table is None else table.read()[row])


class SymbolAccount:
    """It keeps nothing between calls. A position is the session's struct of an account, its orders and an action."""

    def __init__(self, stored: StoredPolicy) -> None:
        self._stored, self._trading, backend = stored, stored.trading, cpu_backend()
        self._actions = [decode_action(self._trading, action) for action in range(self._trading.action_count)]
        self._live, self._module = backend.zeros(1 + _MOST_FILLS, "LiveAccount"), backend.module("trading/live.cu")
        self._step = record("LiveStep", rules=rules_record(self._trading), live=self._live)

    def decide(self, market: MarketData, index: int, history: Series, account: Record, orders: Record) -> Decision:
        """Ask the policy at the last bar of one of the market's series, whose bars are `history`."""
        stored, held, (first, stop) = self._stored, account, market.starts[index : index + 2].tolist()
        bar, warming_up = priced_bar(market, self._trading, stop - 1), len(history) <= stored.policy.warm_up
        if bar.bar["ends_day"] and held["units"]:  # a real position, which is yet to be closed for the night
            account = self._run("preview_night", held, bar)["account"]
        own = self._run("observe_account", account, bar, orders=orders)["features"]
        observation = np.concatenate([own, market.features.read()[stop - 1, : market.spec.size - ACCOUNT_FEATURES]])
        window = (Rows(index, stop - first - 1, stop - first),)
        decided = stored.policy.decide(market, window, self._trading, AccountState(True, account, orders, observation))
        action = HOLD if warming_up and not stored.policy.abstains else int(decided.orders[0][0])
        if account["equity"] <= 0:  # no ruin closes a real position by itself
            action = closing_action(self._trading) if account["units"] else HOLD
        chosen, after, fill = self._actions[action], account, None
        if chosen.size is not None:
            preview = self._run("preview_order", account, bar, action=action)
            after, fill = preview["account"], float(preview["price"])
        return Decision(
            symbol=history.symbol or None,
            time=pd.Timestamp(history.time[-1], tz="UTC" if stored.zoned else None),
            action=action,
            direction=chosen.direction,
            size=float(account["size"]) if chosen.size is None else chosen.size,
            order=None if chosen.size is None else chosen.order,
            limit_price=fill if chosen.order == "limit" else None,
            estimated_fill=fill,
            order_units=float(after["units"] - account["units"]),
            stop_price=_level(after["stop"]),
            target_price=_level(after["target"]),
            position=float(held["size"]),
            units=float(held["units"]),
            equity=float(held["equity"]),
            warming_up=warming_up,
            abstains=stored.policy.abstains,
            short_history=is_short(stored, int(market.state["symbol"]["bars"][index])),
            after_hole=has_hole(stored, history),
            flat_at_close=bool(bar.bar["ends_day"] and not bar.bar["halted"]),
            q_values=np.full(len(self._actions), np.nan, np.float32) if decided.q_values is None else decided.q_values,
            observation=observation,
        )

    def simulated(self, position: Record, before: PricedBar, now: PricedBar) -> tuple[Record, Fills]:
        """Give the position at the new close, and the fills on the way."""
        after = self._run("advance_account", position["account"], before, now, **_waiting(position))
        return np.array((after["account"], after["orders"], HOLD), position.dtype), self._fills()

    def filled_at_close(self, position: Record, bar: PricedBar) -> tuple[float, Fills]:
        """With env.fill=close, give the equity once the order that is due has filled, and its fills."""
        filled = self._run("preview_close", position["account"], bar, **_waiting(position))
        return float(filled["account"]["equity"]), self._fills()

    def reported(
        self,
        position: Record,
        before: PricedBar,
        now: PricedBar,
        units: float,
        fill_price: float | None,
        equity: float | None,
        may_ruin: bool,
    ) -> Record:
        """Give the position by a broker's word. Stops and targets are its to fill, and its units are never changed."""
        due = self._run("release_order", position["account"], before, now, **_waiting(position))
        account, held = position["account"], float(position["account"]["units"])
        if abs(units - held) > 1e-9 * abs(held):
            if fill_price is None:
                raise FoxrlError(f"units went from {held:g} to {units:g}. Give the price of that as fill_price=.")
            if (price := finite_number(fill_price, "fill_price")) <= 0:
                raise FoxrlError(f"fill_price is {price:g}. Give a price above zero.")
            check_fill_price(price, float(before.bar["close"]), float(now.bar["low"]), float(now.bar["high"]))
            booked = self._run("book_fill", account, before, now, action=due["action"], units=units, price=price)
            account = _with_fill(booked, held, self._trading)
        account = self._run("mark_reported", account, before, now)["account"]
        if equity is not None:
            _set_equity(account, finite_number(equity, "equity"), float(position["account"]["peak"]))
        if account["equity"] <= 0 < position["account"]["equity"] and account["units"] and not may_ruin:
            raise FoxrlError(
                f"At this bar's close of {float(now.bar['close']):g}, the reported {units:g} units leave an equity of "
                f"{float(account['equity']):,.2f}. Nothing has changed. {IF_RUINED}"
            )
        return np.array((account, due["orders"], HOLD), position.dtype)

    def _run(
        self, kernel: str, account: Record, decided_at: PricedBar, now: PricedBar | None = None, **given: Any
    ) -> Record:
        """Launch one of live.cu's kernels, and give the LiveAccount that it leaves."""
        given |= {"decision": decided_at.bar, "decision_costs": decided_at.costs} | (now._asdict() if now else {})
        live = self._live.read()
        live[0], live["units"][1:] = record("LiveAccount", account=account, **given), 0
        self._module.launch(kernel, self._step, 1)
        return live[:1].copy().reshape(())

    def _fills(self) -> Fills:
        """List those that the latest kernel logged."""
        return [fill for fill in self._live.read()[["units", "price"]][1:].tolist() if fill[0]]


def _waiting(position: Record) -> dict[str, Any]:
    return {"action": position["action"], "orders": position["orders"]}


def _level(price: Record) -> float | None:
    return float(price) if float(price) > 0 else None


def _with_fill(booked: Record, held: float, trading: TradingOptions) -> Record:
    """Give the account that `book_fill` left a size that the network knows. It had `held` units."""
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
    if wanted and (1 - _NEAR) * abs(wanted) - lot_share <= abs(share) <= (1 + _NEAR) * abs(wanted):
        return wanted
    nearest = math.copysign(min(sizes, key=lambda size: abs(size - abs(share))), share)
    return nearest if abs(share / nearest - 1) <= _NEAR else share


def _set_equity(account: Record, equity: float, earlier_peak: float) -> None:
    """Take the broker's equity, which holds what the policy cannot know: real fees and dividends."""
    own = float(account["equity"])
    if abs(equity - own) > _MOST_EQUITY_GAP * abs(own):
        raise FoxrlError(f"equity={equity:,.2f} is far from the {own:,.2f} of the policy's account. {OTHER_ACCOUNT}")
    account["cash"] += equity - own
    account["equity"], account["peak"] = equity, max(earlier_peak, equity)
