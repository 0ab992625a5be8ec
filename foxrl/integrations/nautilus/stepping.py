"""One time's bars and the real positions go to the policy, and its decision becomes a plan for each instrument."""

from collections.abc import Mapping
from typing import Any

from foxrl.integrations.nautilus.execution import Execution
from foxrl.integrations.nautilus.holding import Plan, Traded
from foxrl.live.decision import Decision, PortfolioDecision
from foxrl.live.portfolio import PortfolioSession
from foxrl.live.symbol import SymbolSession

# One time's bars by symbol, as `step` takes them.
Rows = dict[str, dict[str, Any]]
Executions = Mapping[str, Execution]


def equity_at(rows: Rows, executions: Executions, cash: float) -> float:
    """Value the positions at these bars' closes, or else at their last ones."""
    return cash + sum(one.profit(rows[name]["close"] if name in rows else None) for name, one in executions.items())


def step(
    session: SymbolSession | PortfolioSession, rows: Rows, executions: Executions, cash: float, accept_jump: bool
) -> Decision | PortfolioDecision:
    """Decide at the bars' close. If the policy refuses them, nothing has changed."""
    closes = {name: row["close"] for name, row in rows.items()}
    equity = equity_at(rows, executions, cash)
    told = {name: one for name, one in executions.items() if name in rows or name in session.symbols}
    units = {name: one.units for name, one in told.items()}
    prices = {name: one.holding.fill_price or closes.get(name) for name, one in told.items()}
    decision: Decision | PortfolioDecision
    if isinstance(session, SymbolSession):
        ((name, row),) = rows.items()
        decision = session.step(row, units=units[name], fill_price=prices[name], equity=equity, accept_jump=accept_jump)
        executions[name].follow(_symbol_plan(session.due(decision), executions[name]))
    else:
        known = {name: price for name, price in prices.items() if price}
        decision = session.step(rows, units=units, fill_prices=known, equity=equity, accept_jump=accept_jump)
        for name in told if decision.closed_out else rows:
            _follow_portfolio(decision, name, bool(session.symbols[name].position["waits"]), executions[name])
    for name, one in told.items():
        one.holding.bought, one.holding.sold = Traded(), Traded()
        if name in closes:
            one.mark(closes[name])
    return decision


def _symbol_plan(due: Decision, execution: Execution) -> Plan | None:
    # The order that follows a day's end is for the next open, which no bar announces.
    if due.flat_at_close:
        return Plan(0.0)
    if not due.order_units:
        return None
    units = execution.quantity(due.units + due.order_units) if due.size else 0.0
    return Plan(units, due.limit_price, due.stop_price, due.target_price, due.estimated_fill)


def _follow_portfolio(decision: PortfolioDecision, name: str, is_ordered: bool, execution: Execution) -> None:
    """A weight may be given only once, so an unfilled market order is sent again until another replaces it."""
    holding, is_night = execution.holding, name in decision.flat_at_close
    stop, target = decision.stops.get(name), decision.targets.get(name)
    plan = None if decision.closed_out else holding.morning or holding.plan
    if is_ordered:
        units = decision.orders.get(name, 0.0) + (0.0 if is_night else decision.units[name])
        plan = Plan(execution.quantity(units), decision.limits.get(name), stop, target)
    elif plan and (plan.limit or plan.stop or plan.target):  # the policy has forgotten its levels by now
        plan = None
    if holding.units and (not is_ordered or (plan and plan.units * holding.units > 0)):
        holding.stop, holding.target = stop, target
    holding.morning = plan if is_night else None
    execution.follow(Plan(0.0) if is_night else plan)
