"""Probes of a profit: the ways in which it may be real in the simulation and not in the market (docs/verdict.md)."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from foxrl.envs.ledger import are_weights
from foxrl.gpu_kernels.records import CONSTANTS
from foxrl.results.ranking import SIGNIFICANCE
from foxrl.results.split import SplitResult
from foxrl.results.timing import timing
from foxrl.wording import counted, decimal, percent

# A yearly Sharpe ratio that next to no strategy keeps up on bars that anybody can buy.
_IMPLAUSIBLE_SHARPE = 3.0
_BEST_SHARE = 0.01
# Bounce is doubted if it is this clear, in standard errors, and explains this share of the profit.
_CLEAR_REVERSAL, _BOUNCE_SHARE = 2.0, 0.5


class Doubt(NamedTuple):
    code: str
    text: str


def probe(test: SplitResult, tries: int) -> list[Doubt]:
    """`tries` counts this one."""
    found = {
        "bounce": _bounce(test),
        "fragile": _fragile(test),
        "implausible": _implausible(test),
        "tries": _tries(test, tries),
    }
    return [Doubt(code, text) for code, text in found.items() if text]


def _bounce(test: SplitResult) -> str | None:
    """A close that printed at the bid is followed by a rise. An order gains that only if it may fill at that very print."""
    at_close, sums = test.trading.fill == "close", np.zeros(6)
    for index, part in enumerate(test.agent.parts):
        if len(part) < 4:
            continue
        returns, (_, held) = np.diff(np.log(part.close)), test.agent.stakes(index)
        stale = at_close | (np.abs(part.open[2:] / part.close[1:-1] - 1) < 1e-9)
        last, following = (returns[:-1] - returns.mean()) * stale, returns[1:] - returns.mean()
        products = last * following
        sums += [len(last), stale.sum(), last @ last, products.sum(), products @ products, np.diff(held)[1:] @ last]
    bars, stale_bars, square, product, noise, leaning = sums
    if not square or product > -_CLEAR_REVERSAL * np.sqrt(noise):
        return None
    share = product / square * leaning / test.timing.returns.sum()
    if share < _BOUNCE_SHARE:
        return None
    fills = "Orders fill at the close" if at_close else f"{stale_bars / bars:.0%} of the opens repeat the last close"
    return (
        f"The profit looks like bid-ask bounce. {fills}, each return reverses {-product / square:.0%} of the one before, "
        f"and fading that explains {'all' if share >= 1 else f'{share:.0%}'} of the profit. A half-spread of "
        f"{np.sqrt(-product / stale_bars):.3%} would cause it, and no order fills on the good side of that. Use real "
        "opens or mid prices, or set env.delay=1."
    )


def _fragile(test: SplitResult) -> str | None:
    said = list(_losses(test))
    return f"The profit is gone {'; '.join(said)}." if said else None


def _losses(test: SplitResult) -> Iterator[str]:
    trading, returns = test.trading, test.agent.returns
    harder = {"at twice the costs": trading.with_costs(2)}
    if trading.delay < CONSTANTS["MAX_DELAY"]:
        harder["if orders come one bar later"] = replace(trading, delay=trading.delay + 1)
    if not are_weights(test.actions[0]) and any(trading.stops) and trading.stop_fill != "worst":
        harder["if stops fill at the bar's worst price"] = replace(trading, stop_fill="worst")
    for words, rules in harder.items():
        accounts = test.under(rules)
        if not (earned := accounts.figures["total_return"] or 0) > 0:
            yield f"{words} ({percent(earned)})"
        elif timing(test.ledger, test.window, test.actions, rules, accounts).z <= 0:
            yield f"{words} (the {percent(earned)} that is left is the drift's)"
    best = int(len(returns) * _BEST_SHARE)
    if best and (rest := np.sort(returns)[:-best]).sum() <= 0:
        yield f"without its best {counted(best, 'bar')}, 1% of all ({percent(np.prod(1 + rest) - 1)})"


def _implausible(test: SplitResult) -> str | None:
    sharpe = test.agent.figures["sharpe"] or 0
    if sharpe - 2 / np.sqrt(test.years) <= _IMPLAUSIBLE_SHARPE:
        return None
    return (
        f"A Sharpe ratio of {decimal(sharpe)} is far beyond what real markets give, where 1 is good and "
        f"{_IMPLAUSIBLE_SHARPE:g} is rare. Look for a leak, for prices that could not be traded, or for missing costs."
    )


def _tries(test: SplitResult, tries: int) -> str | None:
    chance = 1 - NormalDist().cdf(test.timing.z) ** tries
    if tries < 2 or chance <= SIGNIFICANCE:
        return None
    return (
        f"These prices have had {tries:,} tries. If none had an edge, the best would reach {test.timing.z:.1f} standard "
        f"errors up to {chance:.0%} of the time. Confirm it on bars that no try has seen."
    )
