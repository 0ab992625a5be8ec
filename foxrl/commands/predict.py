"""`foxrl predict`: the action to take after a file's last bar."""

import json
import math
from collections.abc import Sequence

from foxrl.commands.policy_inputs import PolicyBars, open_policy, read_for_policy
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.envs.ledger import Ledger
from foxrl.envs.market import Market
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import WARMUP
from foxrl.policy.decider import Decider
from foxrl.policy.decision import Decision, describe_size
from foxrl.policy.history import HISTORY
from foxrl.policy.stored import StoredPolicy

_ASSUMED = (
    "The position is the policy's own, simulated by replaying the file from a flat account. To decide from a real "
    "position, use foxrl.load_policy."
)


def predict(overrides: Given) -> None:
    request = Request("predict", overrides)
    (stored, config), console = open_policy(request), request.console
    if not request.names_bars:
        raise FoxrlError("`foxrl predict` needs the latest bars. Name their file with data.path=FILE.")
    given = read_for_policy(stored, config)
    if (longest := max(map(len, given.bars.series))) <= WARMUP:
        raise FoxrlError(
            f"{given.bars.source} has too few bars ({longest}): the policy first decides at bar {WARMUP + 1}. Give it "
            f"{HISTORY} or more, which is all that its features look back on."
        )
    decisions = _last_decisions(stored, given)
    warnings = given.warnings + _cautions(given, decisions)

    if config.format == "json":
        symbols = {decision.symbol: decision.to_dict() for decision in decisions}
        content = {"format_version": FORMAT_VERSION, **(decisions[0].to_dict() if len(decisions) == 1 else {})}
        content |= {"symbols": symbols, "assumed": _ASSUMED, "warnings": warnings, "notes": given.bars.notes}
        console.say(json.dumps(content, indent=2, allow_nan=False))
        return
    for note in given.bars.notes:
        console.say(f"note: {note}")
    for warning in warnings:
        console.warn(warning)
    for decision in decisions:
        console.say(str(decision))
        console.say(
            f"  action {decision.action}; assumed position: {describe_size(decision.position)} "
            f"({decision.units:.6g} units, equity {decision.equity:,.2f})"
        )
    console.say(_ASSUMED)
    if any(decision.order for decision in decisions):
        console.say("Units, stops and targets depend on the fill, and are estimated from the last close.")


def _last_decisions(stored: StoredPolicy, given: PolicyBars) -> list[Decision]:
    market, decider = Market(given.bars.series, cpu_backend()), Decider(stored)
    (actions,) = stored.networks(market).actions([stored.task(given.window)])
    pairs = zip(
        given.bars.series, Ledger(given.bars, market).trade(given.window, actions, stored.trading).each, strict=True
    )
    return [decider.decide(series, decider.show(series), traded.account) for series, traded in pairs]


def _cautions(given: PolicyBars, decisions: Sequence[Decision]) -> list[str]:
    """What makes the last bar in particular a poor one to decide on."""
    series, found = given.bars.series, []
    if any(note.kind == "unfinished" for note in given.bars.remarks):
        found.append(
            "The last resampled bar holds fewer bars than usual, and may be incomplete. The policy decides on "
            "finished bars: wait for its period to end, or leave it out with data.end."
        )
    if short := [one.symbol for one in series if len(one) < HISTORY]:
        found.append(
            f"With fewer than {HISTORY} bars ({', '.join(short)}), the features use a shorter history than in most of "
            "training. Give more bars."
        )
    latest = max(one.time[-1] for one in series)
    if stale := [one.symbol for one in series if one.time[-1] < latest]:
        found.append(f"Some symbols end before the file's last time, so their decisions are old: {', '.join(stale)}.")
    if ruined := [one.symbol for one, decision in zip(series, decisions, strict=True) if decision.equity <= 0]:
        found.append(
            f"The simulated account was ruined earlier in the file ({', '.join(ruined)}), so it holds whatever the "
            "bars. Replay only later bars with data.start."
        )
    for one in given.read.series:
        if one.unadjusted_close is not None and not math.isclose(quoted := one.unadjusted_close[-1], one.close[-1]):
            found.append(
                f"{one.symbol}'s prices and units are adjusted ones: its last close is {one.close[-1]:.8g}, where the "
                f"file quotes {quoted:.8g}. For an order, multiply prices and divide units by "
                f"{quoted / one.close[-1]:.6g}."
            )
    return found
