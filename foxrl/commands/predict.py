"""`foxrl predict`: the action to take after a file's last bar."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from foxrl.commands.policy_inputs import open_policy, read_for_policy
from foxrl.commands.request import Request
from foxrl.compiling import compile_to_trade
from foxrl.config.overrides import Given
from foxrl.config.schema import PaperOptions
from foxrl.data.bars import Bars, Floats, Series
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.records import record
from foxrl.live import guards
from foxrl.live.decision import Decision, PortfolioDecision, describe_size
from foxrl.live.paper.declared import Declared
from foxrl.live.portfolio_step import portfolio_decision
from foxrl.live.symbol_account import SymbolAccount
from foxrl.sim.accounts import Accounts
from foxrl.sim.costs import cost_rows
from foxrl.sim.market import MarketData
from foxrl.sim.portfolio import Portfolio, weights_of
from foxrl.sim.simulator import Orders
from foxrl.store.known_events import known_event
from foxrl.store.policy import StoredPolicy
from foxrl.wording import Lines, as_lines, override

_ASSUMED = (
    "The position is the policy's own, simulated by replaying the file from a flat account, and sized for an equity of "
    "{cash:,.2f} (env.cash). To decide from a real position, use foxrl.load_policy."
)


def predict(overrides: Given) -> None:
    request = Request("predict", overrides)
    stored, config = open_policy(request)
    compile_to_trade(stored.policy)
    stored, assumed = replace(stored, trading=config.env), _ASSUMED.format(cash=config.env.cash)
    read, market, window, warnings = read_for_policy(stored, config, request, backend=None)
    bars, policy = market.source, stored.policy
    if (longest := max(map(len, bars.series))) <= policy.warm_up:
        raise FoxrlError(
            f"{bars.source} has too few bars ({longest}): the policy first decides at bar {policy.warm_up + 1}. Give "
            f"it {stored.history_bars:,} or more, which is what its inputs look back on."
        )
    _check_for_splits(stored, bars, request.config.paper)
    # No later bar shows whether the last one ends its day.
    market.bars.read()["ends_day"][market.starts[1:] - 1] = [guards.closes_day(stored, one) for one in bars.series]
    orders = policy.decide(market, window, stored.trading).orders
    traded = policy.simulator.run(market, window, orders, stored.trading)
    warnings += _warnings(stored, market, traded) + guards.adjusted_warnings(read.series)

    if isinstance(traded, Portfolio):
        decision = _last_of_portfolio(stored, market, orders, traded)
        content, lines = decision.to_dict(), [*str(decision).split("\n"), assumed]
    else:
        decisions = _last_of_symbols(stored, market, traded)
        content = decisions[0].to_dict() if len(decisions) == 1 else {}
        content["symbols"] = {one.symbol: one.to_dict() for one in decisions}
        lines = [*map(_with_position, decisions), assumed]
        if any(one.order for one in decisions):
            lines.append("Units, stops and targets depend on the fill, and are estimated from the last close.")
    print_answer(request, content | {"assumed": assumed, "warnings": warnings, "notes": bars.notes}, lines)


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
        held, lot = own.account.copy(), _lot(stored, series)
        if (equity := float(held["equity"])) > 0:
            scale = stored.trading.cash / equity
            for name in ("equity", "peak", "entry_equity"):
                held[name] *= scale
            held["units"] = _resized(held["units"], scale, lot)
            held["cash"] = held["equity"] - held["units"] * series.close[-1]
            held["size"] *= bool(held["units"])
        decision = account.decide(market, index, series, record("LiveAccount", account=held, orders=own.orders))
        found.append(replace(decision, equity=stored.trading.cash) if equity > 0 else decision)
    return found


def _last_of_portfolio(
    stored: StoredPolicy, market: MarketData, orders: Orders, traded: Portfolio
) -> PortfolioDecision:
    present = np.array([one.time[-1] == traded.times[-1] for one in market.series])
    weights = np.where(present, [weights_of(own)[-1] for own in orders], np.nan)
    reached = present & ~market.bars.read()["ends_day"][market.starts[1:] - 1].astype(bool)
    held = np.where(reached, [own.held[-1] for own in traded.each], traded.positions["account"]["units"])
    positions, snapshot = traded.positions.copy(), traded.snapshots[-1, ...].copy()
    if snapshot["equity"] > 0:
        scale, lots = stored.trading.cash / snapshot["equity"], [_lot(stored, one) for one in market.series]
        units = _resized([held, positions["wanted"], positions["account"]["units"]], scale, lots)
        (held, positions["wanted"], positions["account"]["units"]), snapshot["equity"] = units, stored.trading.cash
    return portfolio_decision(stored, market, weights, held, positions, snapshot)


def _lot(stored: StoredPolicy, series: Series) -> float:
    return float(cost_rows(stored.trading, series[-1:], stored.feature_names)["lot"][0])


def _resized(units: ArrayLike, scale: float, lot: ArrayLike) -> Floats:
    """Give the units for an account of another size, in whole lots. The replay's profit is not the user's money."""
    scaled, whole = np.multiply(units, scale), np.greater(lot, 0)
    return np.where(whole, np.trunc(scaled / np.where(whole, lot, 1) * (1 + 1e-9)) * lot, scaled)


def _check_for_splits(stored: StoredPolicy, bars: Bars, options: PaperOptions) -> None:
    """Refuse a last bar with the gap of a split. Only later bars would let the reader take it out."""
    accepted = Declared.of(PaperOptions(options.accept), bars.symbols, bars.source).accept
    last = [one for one in bars.series if len(one) > 1 and known_event(stored.events, one) is None]
    found = {one.symbol: guards.split_in_gap(stored, one[:-1], one[-1:]) for one in last}
    ratios = {name: ratio for name, (ratio, is_split) in found.items() if is_split}
    if name := min(ratios.keys() - accepted, default=None):
        raise FoxrlError(
            f"The last bar of {name} has the gap of a split of {ratios[name]:g} for 1. Give adjusted prices, or a "
            f"column of splits; or, if the move is real, add {override('paper.accept', sorted(ratios))}"
        )


def _with_position(decision: Decision) -> str:
    held = f"{describe_size(decision.position)} ({decision.units:.6g} units, equity {decision.equity:,.2f})"
    return as_lines([str(decision), f"  action {decision.action}; assumed position: {held}"])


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
    return found
