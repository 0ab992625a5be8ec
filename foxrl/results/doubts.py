"""Probes of a profit: the ways in which it may be real in the simulation and not in the market (docs/verdict.md)."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from foxrl.data.calendar import DAY_NS, bar_length_ns, duration_text, nanoseconds
from foxrl.data.staleness import repeating_opens
from foxrl.gpu_kernels.records import CONSTANTS
from foxrl.results.enough import time_unit
from foxrl.results.price_doubts import Profit, bounce, delisting, no_prices, other_opens, stale
from foxrl.results.ranking import SIGNIFICANCE
from foxrl.results.split import SplitResult
from foxrl.results.timing import PROFITABLE, gain_over_cash
from foxrl.sim.instruments import multiplier_of
from foxrl.sim.options import TradingOptions
from foxrl.wording import counted, decimal, percent

# A yearly Sharpe ratio that next to no strategy keeps up on bars that anybody can buy.
_IMPLAUSIBLE_SHARPE = 3.0
_BEST_SHARE = 0.01
# A profit is gone if less than this share is left, and that is within so many standard errors of zero.
_GONE_SHARE, _WITHIN_LUCK = 0.25, 2.0
# Capacity is doubted if orders above this share of their bar's volume make this share of the value traded.
_LARGE_ORDER, _MANY_ORDERS = 0.1, 0.1
_FEW_BARS = 10


class Doubt(NamedTuple):
    code: str
    text: str


def probe(profit: Profit, tries: int) -> list[Doubt]:
    """List the doubts of a profit. `tries` counts this one."""
    test = profit.test
    found = {
        "stale": no_prices(test) or stale(profit),
        "bounce": bounce(profit),
        "delisting": delisting(profit),
        "fragile": _fragile(test),
        "capacity": _capacity(test),
        "implausible": _implausible(test),
        "tries": _tries(test, tries),
    }
    return [Doubt(code, text) for code, text in found.items() if text]


def probe_no_profit(test: SplitResult) -> list[Doubt]:
    """Doubt bars that are no prices, and a return that is no timing if the fills of its stops may be all of it."""
    stops = _worst_stops(test) if test.t >= PROFITABLE else {}
    found = {"stale": no_prices(test), "fragile": _gone([*_losses(test, stops)])}
    return [Doubt(code, text) for code, text in found.items() if text]


def probe_clocks(test: SplitResult) -> list[Doubt]:
    """Doubt a shared account that decides on all the bars of a time, if some close only after its orders fill."""
    bars, parts = test.bars, [part for part in test.agent.parts if len(part) > _FEW_BARS]
    if not test.simulator.shared or len(parts) < 2:
        return []
    # By its least step, since a symbol that merely misses many bars has no longer ones.
    least = {part.symbol: int(np.diff(nanoseconds(part.time)).min()) for part in parts}
    usual = {part.symbol: bar_length_ns(part.time) for part in parts}
    long, short = max(least, key=least.__getitem__), min(usual, key=usual.__getitem__)
    if least[long] > 1.5 * usual[short] and not (bars.timing.labelled_by_end and usual[long] < DAY_NS):
        text = (
            f"{long} has bars of {duration_text(usual[long])} and {short} of {duration_text(usual[short])}, so {short} "
            f"can be traded on a close of {long} that is yet to come. Make them alike with data.resample, or add the "
            "longer ones as columns with foxrl.join_bars."
        )
        return [Doubt("lookahead", text)]
    late = max(parts, key=lambda part: part.day_offset_ns)
    for part in () if test.trading.delay else parts:
        if part.day_offset_ns < late.day_offset_ns and (share := repeating_opens(part).mean()) > 0.5:
            text = (
                f"{part.symbol} closes earlier in the day than {late.symbol}, and {share:.0%} of its opens repeat that "
                f"close. So it can be traded on a close of {late.symbol} that is yet to come. Use {other_opens([part])}"
                "env.delay=1."
            )
            return [Doubt("lookahead", text)]
    return []


def _fragile(test: SplitResult) -> str | None:
    trading, returns = test.trading, test.agent.excess_returns
    harder = {"at twice the costs": trading.with_costs(2)}
    if trading.delay < CONSTANTS["MAX_DELAY"]:
        harder["if orders come one bar later"] = replace(trading, delay=trading.delay + 1)
    said = [*_losses(test, harder | _worst_stops(test))]
    best = int(len(returns) * _BEST_SHARE)
    if best and np.log1p(np.maximum(rest := np.sort(returns)[:-best], -1 + 1e-12)).sum() <= 0:
        unit = time_unit(test.agent.parts)
        said.append(f"without its best {counted(best, unit)}, 1% of all ({percent(np.prod(1 + rest) - 1)})")
    return _gone(said)


def _gone(said: list[str]) -> str | None:
    return f"The profit is gone {'; '.join(said)}." if said else None


def _worst_stops(test: SplitResult) -> dict[str, TradingOptions]:
    if not test.simulator.has_stops(test.trading) or test.trading.stop_fill == "worst":
        return {}
    return {"if stops fill at the bar's worst price": replace(test.trading, stop_fill="worst")}


def _losses(test: SplitResult, harder: dict[str, TradingOptions]) -> Iterator[str]:
    for words, rules in harder.items():
        accounts = test.under(rules)
        if not (earned := gain_over_cash(accounts)) > 0:
            yield f"{words} ({percent(earned)})"
            continue
        timed = test.timing_under(rules, accounts)
        pairs = ((accounts.excess_returns, test.agent.excess_returns), (timed.returns, test.timing.returns))
        if timed.z < _WITHIN_LUCK and any(left.sum() < _GONE_SHARE * whole.sum() > 0 for left, whole in pairs):
            yield f"{words} (luck or drift can explain the {percent(earned)} that is left)"


def _capacity(test: SplitResult) -> str | None:
    orders = []
    for part, account in zip(test.agent.parts, test.agent.each, strict=True):
        units, is_known = np.abs(np.diff(account.held, prepend=0)), part.volume > 0
        # An order at the close shows in the units of the next bar.
        units = np.append(units[1:], 0) if test.trading.fill == "close" else units
        volume = part.volume * multiplier_of(test.trading, part, test.bars.feature_names)
        orders.append([units * part.close, np.divide(units, volume, out=np.zeros(len(part)), where=is_known)])
    values, shares = np.hstack(orders)
    if (large := values @ (shares > _LARGE_ORDER)) <= _MANY_ORDERS * values.sum():
        return None
    return (
        f"Orders above {_LARGE_ORDER:.0%} of their bar's volume make {large / values.sum():.0%} of the value traded, "
        f"and the largest is {shares.max():,.2f} times it. If the volume counts units, they would move the price or "
        "go unfilled. Lower env.cash, or charge env.impact."
    )


def _implausible(test: SplitResult) -> str | None:
    sharpe = test.agent.metrics["sharpe"] or 0
    if sharpe - 2 / np.sqrt(test.years) <= _IMPLAUSIBLE_SHARPE:
        return None
    return (
        f"A Sharpe ratio of {decimal(sharpe)} is far beyond what real markets give, where 1 is good and "
        f"{_IMPLAUSIBLE_SHARPE:g} is rare. Look for a leak, for prices that could not be traded, or for missing costs."
    )


def _tries(test: SplitResult, tries: int) -> str | None:
    probability = 1 - NormalDist().cdf(test.timing.z) ** tries
    if tries < 2 or probability <= SIGNIFICANCE:
        return None
    return (
        f"These prices have had {tries:,} tries. If none had an edge, the best would reach {test.timing.z:.1f} "
        f"standard errors up to {probability:.0%} of the time. Confirm it on bars that no try has seen."
    )
