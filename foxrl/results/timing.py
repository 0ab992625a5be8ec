"""The verdict's statistic: the profit after costs and apart from the drift, in standard errors (docs/verdict.md)."""

from dataclasses import dataclass, replace

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.envs.accounts import Accounts
from foxrl.envs.ledger import Actions, Ledger, are_weights
from foxrl.envs.options import TradingOptions
from foxrl.gpu_kernels.records import DTYPES, record

# The statistic has no scale, so the crumbs that the hedge leaves of buy-and-hold would count like any result. This share
# of the account's whole variance is added to theirs.
_LEAST_VARIANCE = 0.02


@dataclass(frozen=True, eq=False)
class Timing:
    returns: Floats  # by time
    z: float


def timing(
    ledger: Ledger, window: Window, actions: Actions, trading: TradingOptions, traded: Accounts | None = None
) -> Timing:
    """`traded` saves trading the actions again, where it may.

    A stop that fills at its level gains from every jump through it, which nobody could. So stops fill at the close here.
    """
    if not are_weights(actions[0]) and trading.stop_fill == "level" and any(trading.stops):
        traded, trading = None, replace(trading, stop_fill="close")
    accounts, prices = traded or ledger.trade(window, actions, trading), ledger.prices
    timed, whole = np.zeros((2, len(accounts.times)))
    module, size = prices.backend.module("trading/timing.cu"), DTYPES["Bar"].itemsize
    job = record("TimingRun", flat_overnight=trading.flat_overnight)
    for index, (rows, part) in enumerate(zip(window, accounts.parts, strict=True)):
        (earned, held), own = accounts.stakes(index), np.zeros(rows.bars)
        job["bars"], job["count"] = prices.bars.address + prices.first_row(rows) * size, rows.bars
        job["earned"], job["held"], job["timed_out"] = (array.ctypes.data for array in (earned, held, own))
        module.launch("find_timing", job, 1)
        places = slice(None) if len(part) == len(timed) else np.searchsorted(accounts.times, part.time)
        timed[places] += own
        whole[places] += earned
    variance = (timed.var() + _LEAST_VARIANCE * whole.var()) * len(timed)
    return Timing(timed[1:], float(timed.sum() / np.sqrt(variance)) if variance > 0 else 0.0)
