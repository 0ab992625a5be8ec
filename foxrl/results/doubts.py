"""Probes of a profit: the ways in which it may be real in the simulation and not in the market (docs/verdict.md)."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Series
from foxrl.data.calendar import DAY_NS, bar_length_ns, duration_text, nanoseconds
from foxrl.gpu_kernels.records import CONSTANTS
from foxrl.results.ranking import SIGNIFICANCE
from foxrl.results.split import SplitResult
from foxrl.sim.options import TradingOptions
from foxrl.wording import counted, decimal, percent

# A yearly Sharpe ratio that next to no strategy keeps up on bars that anybody can buy.
_IMPLAUSIBLE_SHARPE = 3.0
_BEST_SHARE = 0.01
# A profit is gone if less than this share is left, and that is within so many standard errors of zero.
_GONE_SHARE, _WITHIN_LUCK = 0.25, 2.0
# Bounce is doubted from this share of the profit, if this share of the value traded goes against the last move.
_BOUNCE_SHARE, _FADING_SHARE = 0.5, 0.6
_CLEAR_TILT = 3.0  # standard errors
# Of the mean move. Rounding and adjusting leave such gaps where an open repeats the close.
_STALE_GAP = 0.01
_FEW_BARS = 10


class Doubt(NamedTuple):
    code: str
    text: str


def probe(test: SplitResult, tries: int) -> list[Doubt]:
    """List the doubts of a profit. `tries` counts this one."""
    found = {
        "bounce": _bounce(test),
        "fragile": _fragile(test),
        "implausible": _implausible(test),
        "tries": _tries(test, tries),
    }
    return [Doubt(code, text) for code, text in found.items() if text]


def probe_stops(test: SplitResult) -> list[Doubt]:
    """Doubt a return that is no timing, if the fills of its stops may be all that there is to it."""
    text = _gone([*_losses(test, _worst_stops(test))])
    return [Doubt("fragile", text)] if text else []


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
        if part.day_offset_ns < late.day_offset_ns and (stale := _stale_opens(part).mean()) > 0.5:
            text = (
                f"{part.symbol} closes earlier in the day than {late.symbol}, and {stale:.0%} of its opens repeat that "
                f"close. So it can be traded on a close of {late.symbol} that is yet to come. Set env.delay=1, or use "
                "real opens."
            )
            return [Doubt("lookahead", text)]
    return []


def _stale_opens(part: Series) -> NDArray[np.bool_]:
    """Say, for each bar but the first, whether it opens at the last close."""
    moves, gaps = (np.abs(np.log(later[1:] / part.close[:-1])) for later in (part.close, part.open))
    return np.asarray(gaps <= _STALE_GAP * moves.mean())


def _bounce(test: SplitResult) -> str | None:
    """Look for bid-ask bounce: a close at the bid is followed by a rise, which only a fill at that very print gains.

    So the profit is doubted if such orders go against the last move, and earn it in the bar after the print.
    """
    at_close, found = test.trading.fill == "close", []
    for index, part in enumerate(test.agent.parts):
        if len(part) > 2:
            returns = part.close[1:] / part.close[:-1] - 1
            _, held = test.agent.stakes(index)
            repeats = at_close | _stale_opens(part)[1:]
            returns -= returns.mean()
            found.append(
                [repeats, np.diff(held)[1:] * repeats, (held[2:] - held.mean()) * repeats, returns[:-1], returns[1:]]
            )
    stale, traded, tilt, last, following = np.hstack(found) if found else np.zeros((5, 0))
    gained, profit = traded @ following, test.timing.returns.sum()
    if gained < _BOUNCE_SHARE * profit:
        return None
    fading = np.abs(traded) @ (traded * last < 0) / max(np.abs(traded) @ (last != 0), 1e-300)
    # Closing a winner goes against the last move too, so the positions themselves must tilt that way.
    if fading < _FADING_SHARE or tilt @ np.sign(last) > -_CLEAR_TILT * np.linalg.norm(tilt):
        return None
    fills = "Orders fill at the close" if at_close else f"{stale.mean():.0%} of the opens repeat the last close"
    return (
        f"The profit looks like bid-ask bounce. {fills}, {fading:.0%} of what is traded there goes against the last "
        f"move, and the very next bar gives {'all' if gained >= profit else f'{gained / profit:.0%}'} of the profit. "
        f"A half-spread of {gained / np.abs(traded).sum():.3%} would cause that, and no order fills on its good side. "
        "Use real opens or mid prices, or set env.delay=1."
    )


def _fragile(test: SplitResult) -> str | None:
    trading, returns = test.trading, test.agent.returns
    harder = {"at twice the costs": trading.with_costs(2)}
    if trading.delay < CONSTANTS["MAX_DELAY"]:
        harder["if orders come one bar later"] = replace(trading, delay=trading.delay + 1)
    said = [*_losses(test, harder | _worst_stops(test))]
    best = int(len(returns) * _BEST_SHARE)
    if best and np.log1p(np.maximum(rest := np.sort(returns)[:-best], -1 + 1e-12)).sum() <= 0:
        said.append(f"without its best {counted(best, 'bar')}, 1% of all ({percent(np.prod(1 + rest) - 1)})")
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
        if not (earned := accounts.metrics["total_return"] or 0) > 0:
            yield f"{words} ({percent(earned)})"
            continue
        timed = test.timing_under(rules, accounts)
        pairs = ((accounts.returns, test.agent.returns), (timed.returns, test.timing.returns))
        if timed.z < _WITHIN_LUCK and any(left.sum() < _GONE_SHARE * whole.sum() > 0 for left, whole in pairs):
            yield f"{words} (luck or drift can explain the {percent(earned)} that is left)"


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
