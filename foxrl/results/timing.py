"""The verdict's statistic: the profit after costs and apart from the drift, in standard errors (docs/verdict.md)."""

from dataclasses import dataclass, replace

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.sim.accounts import Accounts
from foxrl.sim.batch import Outcome, outcome_of
from foxrl.sim.market import Prices
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import Actions, Ledger, are_weights

# The statistic has no scale, so the crumbs that the hedge leaves of buy-and-hold would count like any result. Their
# variance is taken to be at least this share of the account's.
_LEAST_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class Timing:
    returns: Floats  # by time
    z: float


def has_ideal_stops(actions: Actions, trading: TradingOptions) -> bool:
    return timed_under(trading, are_weights(actions[0])) is not trading


def timed_under(trading: TradingOptions, shared: bool) -> TradingOptions:
    """A stop that fills at its level gains from every jump through it, which nobody could. These fill at the close."""
    are_ideal = not shared and trading.stop_fill == "level" and any(trading.stops)
    return replace(trading, stop_fill="close") if are_ideal else trading


def timing(
    ledger: Ledger, window: Window, actions: Actions, trading: TradingOptions, traded: Accounts | None = None
) -> Timing:
    """`traded` saves trading the actions again, where it may."""
    if has_ideal_stops(actions, trading):
        traded, trading = None, timed_under(trading, shared=False)
    return timing_of(traded or ledger.trade(window, actions, trading), ledger.prices, window, trading)


def timing_of(accounts: Accounts, prices: Prices, window: Window, trading: TradingOptions) -> Timing:
    """Of accounts as they were traded."""
    return timing_from(outcome_of(accounts, prices, window, trading))


def timing_from(outcome: Outcome) -> Timing:
    timed = outcome.timed
    variance = max(timed.var(), _LEAST_VARIANCE * outcome.earned.var()) * len(timed)
    # The weights of buy-and-hold wander with the prices, which is nobody's timing.
    return Timing(timed[1:], 0.0 if outcome.only_holds or not variance > 0 else float(timed.sum() / np.sqrt(variance)))
