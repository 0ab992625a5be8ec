"""`foxrl predict`: the action to take after a file's last bar."""

import json
from typing import Any

from foxrl.commands.policy_inputs import open_policy, read_for_policy
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION
from foxrl.live import guards
from foxrl.live.decision import Decision, describe_size
from foxrl.live.loading import open_session
from foxrl.sim.accounts import Accounts
from foxrl.sim.market import MarketData
from foxrl.store.policy import StoredPolicy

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
    (stored, config), console = open_policy(request), request.console
    if not request.names_bars:
        raise FoxrlError("`foxrl predict` needs the latest bars. Name their file with data.path=FILE.")
    given = read_for_policy(stored, config, request)
    if (longest := max(map(len, given.bars.series))) <= (warm_up := stored.policy.warm_up):
        raise FoxrlError(
            f"{given.bars.source} has too few bars ({longest}): the policy first decides at bar {warm_up + 1}. Give it "
            f"{stored.history_bars:,} or more, which is what its inputs look back on."
        )
    market, policy, series = given.market(stored), stored.policy, given.bars.series
    # No later bar shows whether the last one ends its day.
    market.bars.read()["ends_day"][market.starts[1:] - 1] = [guards.closes_day(stored, one) for one in series]
    orders = policy.decide(market, given.window, stored.trading).orders
    traded = policy.simulator.run(market, given.window, orders, stored.trading)
    decisions = open_session(stored).last_decisions(market, orders, traded)
    warnings = given.warnings + _warnings(stored, market, traded) + guards.adjusted_warnings(given.read.series)
    by_symbol = [one for one in decisions if isinstance(one, Decision)]

    if config.format == "json":
        content: dict[str, Any] = decisions[0].to_dict() if len(decisions) == 1 else {}
        content |= {"symbols": {one.symbol: one.to_dict() for one in by_symbol}} if by_symbol else {}
        said = {"assumed": _ASSUMED, "warnings": warnings, "notes": given.bars.notes}
        console.say(json.dumps({"format_version": FORMAT_VERSION, **content, **said}, indent=2, allow_nan=False))
        return
    for note in given.bars.notes:
        console.say(f"note: {note}")
    for warning in warnings:
        console.warn(warning)
    console.say("\n".join([*map(_with_position, by_symbol), _ASSUMED] if by_symbol else [str(decisions[0]), _ASSUMED]))
    if any(one.order for one in by_symbol):
        console.say("Units, stops and targets depend on the fill, and are estimated from the last close.")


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
    if traded.ruined:
        ruined = [one.symbol for one, own in zip(traded.parts, traded.each, strict=True) if own.equity[-1] <= 0]
        whose = "the portfolio" if stored.shared else ", ".join(ruined)
        found.append(
            f"The simulated account was ruined earlier in the file ({whose}), so it holds whatever the bars. Replay "
            "only later bars with data.start."
        )
    return [*found, _UNFINISHED] if any(note.kind == "unfinished" for note in bars.remarks) else found
