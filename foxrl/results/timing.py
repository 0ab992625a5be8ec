"""The verdict's statistic: the profit after costs and apart from the drift, in standard errors (docs/verdict.md)."""

from dataclasses import dataclass, replace

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.envs.accounts import Accounts
from foxrl.envs.costs import cost_rows
from foxrl.envs.ledger import Actions, Ledger, are_weights
from foxrl.envs.market import Prices
from foxrl.envs.options import TradingOptions
from foxrl.gpu_kernels.records import DTYPES, record

# The statistic has no scale, so the crumbs that the hedge leaves of buy-and-hold would count like any result. Their
# variance is taken to be at least this share of the account's.
_LEAST_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class Timing:
    returns: Floats  # by time
    z: float


def has_ideal_stops(actions: Actions, trading: TradingOptions) -> bool:
    return not are_weights(actions[0]) and trading.stop_fill == "level" and any(trading.stops)


def timing(
    ledger: Ledger, window: Window, actions: Actions, trading: TradingOptions, traded: Accounts | None = None
) -> Timing:
    """`traded` saves trading the actions again, where it may.

    A stop that fills at its level gains from every jump through it, which nobody could. Here stops fill at the close.
    """
    if has_ideal_stops(actions, trading):
        traded, trading = None, replace(trading, stop_fill="close")
    return timing_of(traded or ledger.trade(window, actions, trading), ledger.prices, window, trading)


def timing_of(accounts: Accounts, prices: Prices, window: Window, trading: TradingOptions) -> Timing:
    """Of accounts as they were traded."""
    timed, whole = np.zeros((2, len(accounts.times)))
    module, size = prices.backend.module("trading/timing.cu"), DTYPES["Bar"].itemsize
    job = record("TimingRun", flat_overnight=trading.flat_overnight)
    for index, (rows, part) in enumerate(zip(window, accounts.parts, strict=True)):
        (earned, held), own = accounts.stakes(index), np.zeros(rows.bars)
        funding = np.zeros(rows.bars)
        if trading.funding:
            funding[:] = cost_rows(trading, part, prices.contents.columns)["funding"]
        job["bars"], job["count"] = prices.bars.address + prices.first_row(rows) * size, rows.bars
        for name, array in (("earned", earned), ("held", held), ("funding", funding), ("timed_out", own)):
            job[name] = array.ctypes.data
        module.launch("find_timing", job, 1)
        places = slice(None) if len(part) == len(timed) else np.searchsorted(accounts.times, part.time)
        timed[places] += own
        whole[places] += earned
    variance = max(timed.var(), _LEAST_VARIANCE * whole.var()) * len(timed)
    # The weights of buy-and-hold wander with the prices, which is nobody's timing.
    only_holds = all(np.count_nonzero(np.diff(account.held)) <= 1 for account in accounts.each)
    return Timing(timed[1:], 0.0 if only_holds or not variance > 0 else float(timed.sum() / np.sqrt(variance)))
