"""The verdict's statistic: the profit beyond costs, cash and the drift, in standard errors (docs/verdict.md)."""

from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.sim.accounts import Accounts
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.totals import Totals, totals_of

# In standard errors. A study's profit counts from the first, since it has to beat its nulls too, and any other from
# the second. A gap or a baseline's score is one of several looked at, and so counts only from the third.
PROFITABLE, BEYOND_CHANCE, CLEAR = 1.645, 2.0, 3.0
# The statistic has no scale, so the crumbs that the hedge leaves of buy-and-hold would count like any result. Their
# variance is taken to be at least this share of the account's.
_LEAST_VARIANCE = 0.1


class TimingScore(NamedTuple):
    returns: Floats  # by time, after the first
    z: float
    totals: Totals

    def less(self, part: Floats) -> float:
        """Give z without a part of the returns."""
        return _z(self.totals._replace(timed=self.totals.timed - np.append(0, part)))


def gain_over_cash(accounts: Accounts) -> float:
    """Give the total return, less that of staying in cash."""
    own, idle = ((one and one.metrics["total_return"]) or 0.0 for one in (accounts, accounts.idle))
    return own - idle


def timing_of(accounts: Accounts, market: MarketData, window: Window, trading: TradingOptions) -> TimingScore:
    """Score accounts as they were traded."""
    return timing_from(totals_of(accounts, market, window, trading))


def timing_from(totals: Totals) -> TimingScore:
    # The weights of buy-and-hold wander with the prices, which is nobody's timing.
    totals = totals._replace(timed=np.zeros_like(totals.timed)) if totals.only_holds else totals
    return TimingScore(totals.timed[1:], _z(totals), totals)


def timing_scale(timed: Floats, earned: Floats) -> float:
    """Give the standard deviation by which one time's timing is measured."""
    return float(np.sqrt(max(timed.var(), _LEAST_VARIANCE * earned.var())))


def _z(totals: Totals) -> float:
    error = timing_scale(totals.timed, totals.earned) * np.sqrt(len(totals.timed))
    z = float(totals.timed.sum() / error) if error > 0 else 0.0
    # The sum of the returns says nothing of an account that lost everything.
    return min(z, 0.0) if totals.equity.min() <= 0 else z
