"""What an agent is compared with, besides buy-and-hold. All of them trade by the same rules, at the same costs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bands import banded_positions, fit_band
from foxrl.data.splits import Window
from foxrl.data.synthetic import SyntheticMarket
from foxrl.envs.options import TradingOptions
from foxrl.gpu_kernels.records import MARKET_FEATURES
from foxrl.stats.ridge import ridge_forecast
from foxrl.training.outcome import Books, Outcome

Floats = NDArray[np.float64]

_MOST_FITTED_ROWS = 500_000


def with_costs(trading: TradingOptions, multiple: float) -> TradingOptions:
    costs = {"fee": trading.fee, "maker_fee": trading.limit_fee, "slippage": trading.slippage}
    scaled = {name: min(multiple * cost, 0.999) for name, cost in costs.items()}
    return replace(trading, borrow_rate=multiple * trading.borrow_rate, **scaled)  # type: ignore[arg-type]


def random_agent(books: Books, window: Window, agent: Outcome, trading: TradingOptions, seed: int) -> Outcome:
    """The agent's own positions, moved in time as one ring: the same turnover and exposure, and no timing.

    Positions, not orders: a stop would fall on other bars, and leave the account flat until the agent's next order.
    """
    generator = np.random.default_rng(seed)
    plain = replace(trading, orders=["market" if "market" in trading.orders else "limit"], stops=[0.0], take_profit=0.0)
    sizes, moved = np.array(trading.sizes), []
    for account in agent.accounts:
        wanted = np.roll(account.position, int(generator.uniform(0.1, 0.9) * len(account.position)))
        direction = np.select([wanted > 0, wanted < 0], [1, 2], 3)
        moved.append((direction * len(sizes) + (np.abs(wanted)[:, None] == sizes).argmax(axis=1)).astype(np.int32))
    return books.trade(window, moved, plain)


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Trades a forecast for each of the market's rows, through a band that is fitted on the training bars."""

    books: Books
    signal: Floats
    train: Window

    def trade(self, window: Window, trading: TradingOptions) -> Outcome:
        market, fitted = self.books.market, _row_mask(self.books, self.train)
        rows = np.flatnonzero(fitted)[-_MOST_FITTED_ROWS:]
        close = market.bars.read()["close"]
        band = fit_band(self.signal[rows], close[rows + 1] / close[rows] - 1, trading.fee + trading.slippage)
        signals = [self.signal[market.first_row(part) :][: part.bars] for part in window]
        actions = [np.array([3, 1, 2], np.int32)[banded_positions(one, *band).astype(int)] for one in signals]
        plain = replace(trading, sizes=[max(trading.sizes)], orders=["market"], stops=[0.0], take_profit=0.0)
        return self.books.trade(window, actions, plain)


def ridge_forecaster(books: Books, splits: dict[str, Window]) -> Forecaster:
    """A ridge regression of the next bar's return, in sigmas, on the features that the agent sees of the market."""
    market, table = books.market, books.market.bars.read()
    train, validation = (_row_mask(books, splits[name]) for name in ("train", "validation"))
    scaling, width = market.fit_scaling(splits["train"]), MARKET_FEATURES + len(books.bars.feature_names)
    features = market.features.read()[:, :width] - scaling["centre"][:width]
    features *= scaling["factor"][:width]
    np.clip(features, -5, 5, out=features)
    targets = np.append(table["close"][1:] / table["close"][:-1] - 1, 0) / table["sigma"]
    return Forecaster(books, ridge_forecast(features, targets, train, validation).astype(np.float64), splits["train"])


def informed_forecaster(books: Books, truth: SyntheticMarket, train: Window) -> Forecaster:
    return Forecaster(books, truth.expected_return / truth.volatility, train)


def _row_mask(books: Books, window: Window) -> NDArray[np.bool_]:
    mask = np.zeros(books.market.starts[-1], np.bool_)
    for first, last in books.market.spans(window).tolist():
        mask[first:last] = True
    return mask
