"""`foxrl predict`: the action to take after a file's last bar."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from foxrl.commands.policy_inputs import open_policy, read_for_policy
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.records import record
from foxrl.live import guards
from foxrl.live.decision import Decision, PortfolioDecision, describe_size
from foxrl.live.portfolio_step import portfolio_decision
from foxrl.live.symbol_account import SymbolAccount
from foxrl.sim.accounts import Accounts
from foxrl.sim.market import MarketData
from foxrl.sim.portfolio import Portfolio
from foxrl.sim.simulator import Orders
from foxrl.store.policy import StoredPolicy
from foxrl.wording import Lines, as_lines

_ASSUMED = (
    "The position is the policy's own, simulated by replaying the file from a flat account. To decide from a real "
    "position, use foxrl.load_policy."
)
_UNFINISHED = (
    "The last resampled bar holds fewer bars than usual, and may be incomplete. The policy decides on finished bars: "
    "wait for its period to end, or leave it out with data.end."
)


def predict(overrides: Given) -> None:
    request = Request("predict", overrides)
    stored, config = open_policy(request)
    read, market, window, warnings = read_for_policy(stored, config, request, backend=None)
    bars, policy = market.source, stored.policy
    if (longest := max(map(len, bars.series))) <= policy.warm_up:
        raise FoxrlError(
            f"{bars.source} has too few bars ({longest}): the policy first decides at bar {policy.warm_up + 1}. Give "
            f"it {stored.history_bars:,} or more, which is what its inputs look back on."
        )
    # No later bar shows whether the last one ends its day.
    market.bars.read()["ends_day"][market.starts[1:] - 1] = [guards.closes_day(stored, one) for one in bars.series]
    orders = policy.decide(market, window, stored.trading).orders
    traded = policy.simulator.run(market, window, orders, stored.trading)
    warnings += _warnings(stored, market, traded) + guards.adjusted_warnings(read.series)

    if isinstance(traded, Portfolio):
        decision = _last_of_portfolio(stored, market, orders, traded)
        content, lines = decision.to_dict(), [str(decision), _ASSUMED]
    else:
        decisions = _last_of_symbols(stored, market, traded)
        content = decisions[0].to_dict() if len(decisions) == 1 else {}
        content["symbols"] = {one.symbol: one.to_dict() for one in decisions}
        lines = [*map(_with_position, decisions), _ASSUMED]
        if any(one.order for one in decisions):
            lines.append("Units, stops and targets depend on the fill, and are estimated from the last close.")
    print_answer(request, content | {"assumed": _ASSUMED, "warnings": warnings, "notes": bars.notes}, lines)


def print_answer(request: Request, content: dict[str, Any], lines: list[str]) -> None:
    """Print `content` as JSON, or else its notes and warnings and then the lines."""
    console = request.console
    if request.config.format == "json":
        console.say(Lines(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False)))
        return
    for note in content["notes"]:
        console.say(f"note: {note}")
    for warning in content["warnings"]:
        console.warn(warning)
    console.say(as_lines(lines))


def _last_of_symbols(stored: StoredPolicy, market: MarketData, traded: Accounts) -> list[Decision]:
    account, found = SymbolAccount(stored), []
    for index, (series, own) in enumerate(zip(market.series, traded.each, strict=True)):
        decision = account.decide(market, index, series, record("LiveAccount", account=own.account, orders=own.orders))
        found.append(replace(decision, equity=float(own.equity[-1])))  # after any fill at the close
    return found


def _last_of_portfolio(
    stored: StoredPolicy, market: MarketData, orders: Orders, traded: Portfolio
) -> PortfolioDecision:
    present = np.array([one.time[-1] == traded.times[-1] for one in market.series])
    weights = np.where(present, [own[-1] for own in orders], np.nan)
    reached = present & ~market.bars.read()["ends_day"][market.starts[1:] - 1].astype(bool)
    held = np.where(reached, [own.held[-1] for own in traded.each], traded.positions["account"]["units"])
    return portfolio_decision(stored, market, weights, held, traded.positions, traded.snapshots[-1, ...])


def _with_position(decision: Decision) -> str:
    return (
        f"{decision}\n  action {decision.action}; assumed position: {describe_size(decision.position)} "
        f"({decision.units:.6g} units, equity {decision.equity:,.2f})"
    )


def _warnings(stored: StoredPolicy, market: MarketData, traded: Accounts) -> list[str]:
    """Warn of a short or broken history, and of symbols and accounts that did not last until the last bar."""
    bars, latest = market.source, traded.times[-1]
    seen = dict(zip(bars.symbols, market.state["symbol"]["bars"].astype(int).tolist(), strict=True))
    # A portfolio decides nothing for a symbol that has ended.
    decided = [one for one in bars.series if one.time[-1] == latest or not stored.shared]
    short = guards.too_short(stored, {one.symbol: seen[one.symbol] for one in decided})
    found = [*filter(None, (short, guards.hole_warning(stored, decided)))]
    if stale := [one.symbol for one in bars.series if one.time[-1] < latest]:
        fate = "they were closed at their last bars" if stored.shared else "their decisions are old"
        found.append(f"Some symbols end before the file's last time, so {fate}: {', '.join(stale)}.")
    if traded.closed_out:
        closed = [one.symbol for one, own in zip(traded.parts, traded.each, strict=True) if own.closed_out]
        whose = "the portfolio" if stored.shared else ", ".join(closed)
        fate = "was ruined" if traded.ruined else "reached env.max_drawdown"
        found.append(
            f"The simulated account {fate} earlier in the file ({whose}), so it holds whatever the bars. Replay "
            "only later bars with data.start."
        )
    return [*found, _UNFINISHED] if any(note.kind == "unfinished" for note in bars.remarks) else found
