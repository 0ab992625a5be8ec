"""What an agent is compared with, besides buy-and-hold. All of them trade by the same rules, at the same costs."""

from dataclasses import dataclass

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.splits import Fold, Window
from foxrl.data.synthetic import SyntheticMarket
from foxrl.gpu_kernels.records import FLOATS, MARKET_FEATURES
from foxrl.sim.accounts import Accounts
from foxrl.sim.costs import usual_rate
from foxrl.sim.market import Market
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import FLAT, LONG, SHORT, encode_action
from foxrl.sim.simulator import Actions, Ledger
from foxrl.stats.ridge import Sample, fit_ridge

_MOST_FITTED_ROWS = 500_000


def _holding(ledger: Ledger, window: Window, positions: list[Floats], plain: TradingOptions) -> Accounts:
    """The accounts that ask for a signed size on every bar."""
    actions = []
    for wanted in positions:
        direction = np.select([wanted > 0, wanted < 0], [LONG, SHORT], FLAT)
        actions.append(encode_action(plain, direction, (np.abs(wanted)[:, None] == plain.sizes).argmax(axis=1)))
    return ledger.trade(window, actions, plain)


def random_agent(ledger: Ledger, window: Window, agent: Accounts, trading: TradingOptions, seed: int) -> Accounts:
    """The agent's own positions, moved in time as one ring: the same turnover and exposure, and no timing.

    Positions, not orders: a stop would fall on other bars, and leave the account flat until the agent's next order.
    """
    generator = np.random.default_rng(seed)
    moved = [np.roll(one.position, int(generator.uniform(0.1, 0.9) * len(one.position))) for one in agent.each]
    return _holding(ledger, window, moved, trading.plain(trading.sizes, trading.surest_order))


def random_weights(agent: Accounts, orders: Actions, seed: int) -> Actions:
    """A shared account's orders, moved in time as one ring: all by one share of their bars, so that a hedge stays one.

    Orders, not the weights that were held: asking for those on every bar would trade where the account did not.
    """
    share, moved = np.random.default_rng(seed).uniform(0.1, 0.9), []
    for own, account in zip(orders, agent.each, strict=True):
        ring, shift = own.copy(), int(share * len(own))
        # With no order where the ring is joined or cut, the position that was held there has to be asked for.
        for bar in (0, -shift):
            ring[bar] = account.position[bar] if np.isnan(ring[bar]) else ring[bar]
        moved.append(np.roll(ring, shift))
    return moved


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Trades a forecast for each of the ledger's rows, through a band that is fitted on the training bars."""

    ledger: Ledger
    signal: Floats
    train: Window

    def trade(self, window: Window, trading: TradingOptions) -> Accounts:
        prices, size = self.ledger.prices, max(trading.sizes)
        rows, close = prices.decision_rows(self.train)[-_MOST_FITTED_ROWS:], prices.bars.read()["close"]
        cost = usual_rate(trading, prices.series, prices.contents.columns)
        band = fit_band(self.signal[rows], close[rows + 1] / close[rows] - 1, cost)
        positions = [size * banded_positions(self.signal[prices.first_row(one) :][: one.bars], *band) for one in window]
        return _holding(self.ledger, window, positions, trading.plain([size]))


def ridge_forecaster(ledger: Ledger, market: Market, splits: Fold) -> Forecaster:
    """A ridge regression of the return to the next close on the features that the agent sees of the market."""
    width, bars, limit = MARKET_FEATURES + market.user_features, ledger.prices.bars.read(), FLOATS["SCALED_LIMIT"]
    scaling = market.fit_scaling(splits.train)[:width]
    inputs = market.features.read()[:, :width] - scaling["centre"]
    np.clip(np.multiply(inputs, scaling["factor"], out=inputs), -limit, limit, out=inputs)

    def sample(window: Window) -> Sample:
        rows = market.decision_rows(window)
        return inputs[rows], (bars["close"][rows + 1] / bars["close"][rows] - 1) / bars["sigma"][rows]

    return Forecaster(ledger, fit_ridge(*map(sample, splits[:2])).forecast(inputs), splits.train)


def informed_forecaster(ledger: Ledger, truth: SyntheticMarket, train: Window) -> Forecaster:
    return Forecaster(ledger, truth.expected_return / truth.volatility, train)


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
