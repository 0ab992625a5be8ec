"""The baseline of a synthetic market: the rule that knows its generator, at the same costs as the policy."""

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.data.synthetic import SyntheticMarket
from foxrl.sim.accounts import Accounts
from foxrl.sim.costs import usual_rate
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import hold_positions

_MOST_FITTED_ROWS = 500_000


class InformedRule:
    """Trades the true expected return through a no-trade band that is fitted on the training bars."""

    def __init__(self, market: MarketData, truth: SyntheticMarket, train: Window, trading: TradingOptions) -> None:
        self._market, self._trading, self._signal = market, trading, truth.expected_return / truth.volatility
        rows = np.concatenate([np.arange(first, last) for first, last in market.spans(train).tolist()])
        rows, close = rows[-_MOST_FITTED_ROWS:], market.bars.read()["close"]
        cost = usual_rate(trading, market.source.series, market.source.feature_names)
        self._band = fit_band(self._signal[rows], close[rows + 1] / close[rows] - 1, cost)

    def trade(self, window: Window) -> Accounts:
        signals = (self._signal[self._market.first_row(one) :][: one.bars] for one in window)
        size = max(self._trading.sizes)
        positions = [size * banded_positions(signal, *self._band) for signal in signals]
        return hold_positions(self._market, window, positions, self._trading.plain([size]))


def banded_positions(signal: Floats, enter: float, leave: float) -> Floats:
    """Go long above `enter` and short below -`enter`, and keep a position until its signal is under `leave`."""

    def side(strength: Floats) -> Floats:
        latest = np.maximum.accumulate(np.where((strength > enter) | (strength < leave), np.arange(len(signal)), -1))
        return ((latest >= 0) & (strength[latest] > enter)).astype(np.float64)

    return side(signal) - side(-signal)


def fit_band(signal: Floats, next_returns: Floats, cost: float) -> tuple[float, float]:
    """Find the band with the best Sharpe ratio after `cost` for each unit traded. It is infinite if none gains."""
    best, band = 0.0, (np.inf, np.inf)
    unit = float(np.sqrt(np.mean(signal**2)))
    for enter in unit * np.array([0.1, 0.3, 0.5, 0.75, 1.0, 1.5]):
        for leave in enter * np.array([-1.0, -0.5, 0.0, 0.5]):
            positions = banded_positions(signal, enter, leave)
            net = positions * next_returns - cost * np.abs(np.diff(positions, prepend=0))
            if net.std() > 0 and (score := net.mean() / net.std()) > best:
                best, band = score, (enter, leave)
    return band
