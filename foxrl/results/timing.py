"""The verdict's statistic: the profit after costs and apart from the drift, in standard errors (docs/verdict.md)."""

from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.sim.accounts import Accounts
from foxrl.sim.batch import Totals, totals_of
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions

# The statistic has no scale, so the crumbs that the hedge leaves of buy-and-hold would count like any result. Their
# variance is taken to be at least this share of the account's.
_LEAST_VARIANCE = 0.1


class TimingScore(NamedTuple):
    returns: Floats  # by time
    z: float


def timing_of(accounts: Accounts, market: MarketData, window: Window, trading: TradingOptions) -> TimingScore:
    """Score accounts as they were traded."""
    return timing_from(totals_of(accounts, market, window, trading))


def timing_from(totals: Totals) -> TimingScore:
    timed = totals.timed
    variance = max(timed.var(), _LEAST_VARIANCE * totals.earned.var()) * len(timed)
    # The weights of buy-and-hold wander with the prices, which is nobody's timing.
    z = 0.0 if totals.only_holds or not variance > 0 else float(timed.sum() / np.sqrt(variance))
    return TimingScore(timed[1:], z)
