"""`foxrl predict`: the action to take after a file's last bar."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foxrl.commands.policy_inputs import PolicyBars, adjusted_warnings, open_policy, read_for_policy
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import WARMUP
from foxrl.live.decider import Decider
from foxrl.live.decision import Decision, describe_size
from foxrl.live.guards import closes_day, hole_warnings
from foxrl.live.history import HISTORY, lead_in, remembered, too_short
from foxrl.live.portfolio_decision import Outcome, PortfolioDecision, decision_of
from foxrl.sim.accounts import Accounts
from foxrl.sim.observation import WideMarket
from foxrl.sim.portfolio import Portfolio
from foxrl.sim.simulator import Actions, Ledger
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
    if (longest := max(map(len, given.bars.series))) <= WARMUP:
        raise FoxrlError(
            f"{given.bars.source} has too few bars ({longest}): the policy first decides at bar {WARMUP + 1}. Give it "
            f"{stored.history_bars:,} or more, which is what its inputs look back on."
        )
    market = given.market(stored, cpu_backend())
    # No later bar shows whether the last one ends its day.
    market.bars.read()["ends_day"][market.starts[1:] - 1] = [closes_day(stored, one) for one in given.bars.series]
    (actions,) = stored.networks(market).actions([stored.task(given.window)])
    traded = Ledger(given.bars, market).trade(given.window, actions, stored.trading)
    seen = {one.symbol: len(one) for one in given.bars.series}
    if isinstance(market, WideMarket):
        seen = dict(zip(seen, market.memories().symbols["bars"].astype(int).tolist(), strict=True))
    warnings = given.warnings + _history_warnings(stored, given, seen) + _ends(given, traded)
    warnings += [_UNFINISHED] * given.unfinished + adjusted_warnings(given.read.series)
    if isinstance(traded, Portfolio):
        whole = _portfolio_decision(stored, given, traded, actions, list(seen.values()))
        content, lines, orders = whole.to_dict(), [str(whole)], False
    else:
        decisions = _last_decisions(stored, given, traded, seen)
        content = decisions[0].to_dict() if len(decisions) == 1 else {}
        content["symbols"] = {decision.symbol: decision.to_dict() for decision in decisions}
        lines, orders = [line for one in decisions for line in _lines(one)], any(one.order for one in decisions)

    if config.format == "json":
        said = {"assumed": _ASSUMED, "warnings": warnings, "notes": given.bars.notes}
        console.say(json.dumps({"format_version": FORMAT_VERSION, **content, **said}, indent=2, allow_nan=False))
        return
    for note in given.bars.notes:
        console.say(f"note: {note}")
    for warning in warnings:
        console.warn(warning)
    console.say("\n".join([*lines, _ASSUMED]))
    if orders:
        console.say("Units, stops and targets depend on the fill, and are estimated from the last close.")


def _lines(decision: Decision) -> tuple[str, str]:
    return str(decision), (
        f"  action {decision.action}; assumed position: {describe_size(decision.position)} "
        f"({decision.units:.6g} units, equity {decision.equity:,.2f})"
    )


def _last_decisions(
    stored: StoredPolicy, given: PolicyBars, traded: Accounts, seen: Mapping[str, int]
) -> list[Decision]:
    decider, found = Decider(stored), []
    for series, read, own in zip(given.bars.series, given.read.series, traded.each, strict=True):
        # The memory from before its last bar.
        memory = remembered(stored, [read[:-1]])[1][0] if len(read) > 1 else lead_in(stored, read)[1]
        shown = decider.show(series, closes_day(stored, series))
        decider.describe(series.time[-1:], memory)
        assert own.orders is not None
        short = bool(too_short(stored, {series.symbol: seen[series.symbol]}))
        decision = decider.decide(series, shown, own.account, own.orders, short)
        found.append(replace(decision, equity=float(own.equity[-1])))  # after any fill at the close
    return found


def _portfolio_decision(
    stored: StoredPolicy, given: PolicyBars, traded: Portfolio, weights: Actions, seen: Sequence[int]
) -> PortfolioDecision:
    time, series = traded.times[-1], given.bars.series
    present = np.array([one.time[-1] == time for one in series])
    wanted = np.where(present, [own[-1] for own in weights], np.nan)
    goes_flat = present & [closes_day(stored, one) for one in series]
    held = np.where(present & ~goes_flat, [own.held[-1] for own in traded.each], traded.positions["account"]["units"])
    outcome = Outcome(series, seen, wanted, held, traded.positions, goes_flat)
    return decision_of(stored, time, float(traded.equity[-1]), outcome)


def _history_warnings(stored: StoredPolicy, given: PolicyBars, seen: Mapping[str, int]) -> list[str]:
    latest = max(one.time[-1] for one in given.bars.series)
    # A portfolio decides nothing for a symbol that has ended.
    decided = [one for one in given.bars.series if one.time[-1] == latest or not stored.shared]
    short = too_short(stored, {one.symbol: seen[one.symbol] for one in decided})
    return [warning for warning in (short, hole_warnings(stored, [one[-HISTORY:] for one in decided])) if warning]


def _ends(given: PolicyBars, traded: Accounts) -> list[str]:
    """Warnings of symbols and accounts that did not last until the last bar."""
    series, found = given.bars.series, []
    latest, shared = max(one.time[-1] for one in series), isinstance(traded, Portfolio)
    if stale := [one.symbol for one in series if one.time[-1] < latest]:
        fate = "they were closed at their last bars" if shared else "their decisions are old"
        found.append(f"Some symbols end before the file's last time, so {fate}: {', '.join(stale)}.")
    if traded.ruined:
        ruined = [one.symbol for one, own in zip(traded.parts, traded.each, strict=True) if own.equity[-1] <= 0]
        found.append(
            f"The simulated account was ruined earlier in the file ({'the portfolio' if shared else ', '.join(ruined)}"
            "), so it holds whatever the bars. Replay only later bars with data.start."
        )
    return found
