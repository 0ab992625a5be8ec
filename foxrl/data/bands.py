"""Positions from a forecast, for the baselines: the informed rule of a synthetic market, and the ridge regression."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def banded_positions(signal: Floats, enter: float, leave: float) -> Floats:
    """Long above `enter` and short below -`enter`. A position is kept until the signal for it is under `leave`."""

    def side(strength: Floats) -> Floats:
        latest = np.maximum.accumulate(np.where((strength > enter) | (strength < leave), np.arange(len(signal)), -1))
        return ((latest >= 0) & (strength[latest] > enter)).astype(np.float64)

    return side(signal) - side(-signal)


def fit_band(signal: Floats, next_returns: Floats, cost: float) -> tuple[float, float]:
    """The band with the best Sharpe ratio on these bars after `cost` for each unit traded; infinite if none gains."""
    best, band = 0.0, (np.inf, np.inf)
    unit = float(np.sqrt(np.mean(signal**2)))
    for enter in unit * np.array([0.1, 0.3, 0.5, 0.75, 1.0, 1.5]):
        for leave in enter * np.array([-1.0, -0.5, 0.0, 0.5]):
            positions = banded_positions(signal, enter, leave)
            net = positions * next_returns - cost * np.abs(np.diff(positions, prepend=0))
            if net.std() > 0 and (score := net.mean() / net.std()) > best:
                best, band = score, (enter, leave)
    return band
