"""What followed each bar over some horizon: the labels of a model, and what a forecast is scored against."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext
from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.gpu_kernels.records import DTYPES
from foxrl.sim.copying import gathered
from foxrl.sim.observation import INPUTS
from foxrl.stats.information import ranks_within

TARGETS = ("return", "rank")
_MOST_SIGMAS = 6  # as for one bar, in regression.cu


class Outcomes(NamedTuple):
    """Of the bars that could be traded, in order of time. Each return runs from one order's fill to a later one's."""

    rows: NDArray[np.intp]  # of the market
    times: NDArray[np.intp]  # places among the panel's
    returns: Floats  # as a share of the price
    sigmas: Floats  # the same, in the volatility of that many bars

    def labels(self, target: str) -> Floats:
        """Give the return in sigmas, or its rank from -1 to 1 among those of its time."""
        if target == "return":
            return self.sigmas
        ranks, counts = ranks_within(self.times, self.returns), np.bincount(self.times)[self.times]
        return np.asarray((2 * ranks - counts - 1) / np.maximum(counts - 1, 1))


def outcomes(context: ForecastContext, window: Window, horizon: int) -> Outcomes:
    """Give those of the times whose returns all end within the window. A symbol that ends is cash from then on."""
    panel, first, stop = context.period(window)
    schedule, reach = panel.schedule, context.trading.delay + horizon + 1
    address = context.forward_returns.address + panel.first_row * DTYPES["ForwardReturn"].itemsize
    forward = gathered(context.backend, np.array([address]), np.array([panel.bars]), DTYPES["ForwardReturn"])
    entries = schedule.entries[schedule.starts[first] : schedule.starts[stop]]
    times = np.repeat(np.arange(first, stop), np.diff(schedule.starts)[first:stop])
    is_known = (schedule.settled(reach)[times] < stop) & np.isfinite(forward["own"][entries["row"]])
    if horizon > 1:
        is_known &= times + reach < stop
    entries, times = entries[is_known], times[is_known]
    rows = entries["row"].astype(np.intp)
    if horizon == 1:
        returns, sigmas = (forward[name][rows].astype(np.float64) for name in ("earned", "own"))
        return Outcomes(panel.first_row + rows, times, returns, sigmas)
    # A symbol's last bar has no return.
    each, lasts = 1 + np.nan_to_num(forward["earned"].astype(np.float64)), schedule.stops[entries["symbol"]] - 1
    growth = np.ones(len(rows))
    for bar in range(horizon):
        growth *= each[np.minimum(rows + bar, lasts)]
    market = context.market
    risks = market.features.read()[panel.first_row + rows, market.spec.first_input + INPUTS.index("risk")]
    sigmas = np.clip((growth - 1) / risks / np.sqrt(horizon), -_MOST_SIGMAS, _MOST_SIGMAS)
    return Outcomes(panel.first_row + rows, times, growth - 1, sigmas)
