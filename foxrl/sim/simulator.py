"""The two kinds of account behind one interface: one for each symbol, or one that all symbols share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Floats
from foxrl.data.splits import Window, parts_of
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.accounts import Accounts
from foxrl.sim.backtest import run_accounts
from foxrl.sim.batch import ActionBatch, BatchBacktest, BracketBatch, WeightBatch
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import BRACKET, trade_portfolio
from foxrl.sim.rules import FLAT, HOLD, LONG, SHORT, closing_action, encode_action

# For each part of a window, an order a bar: actions on separate accounts, or weights on a shared one, which may
# have levels.
Orders = Sequence[NDArray[Any]]


class Simulator(ABC):
    shared: bool
    order_shape: tuple[int, ...] = ()
    batch: type[BatchBacktest]

    def run(self, market: MarketData, window: Window, orders: Orders, trading: TradingOptions) -> Accounts:
        """Trade the orders from a flat account."""
        traded = self._run(market, window, orders, trading)
        if not trading.cash_rate:
            return traded
        nothing = [np.full(own.shape, self.flat_order(trading, in_market=False)) for own in orders]
        return replace(traded, idle=self._run(market, window, nothing, replace(trading, max_drawdown=None)))

    @abstractmethod
    def _run(self, market: MarketData, window: Window, orders: Orders, trading: TradingOptions) -> Accounts: ...

    @abstractmethod
    def flat_order(self, trading: TradingOptions, in_market: bool) -> float:
        """Give the order that closes any position and opens none."""

    @abstractmethod
    def has_stops(self, trading: TradingOptions) -> bool: ...

    @abstractmethod
    def run_shifted(
        self, market: MarketData, window: Window, orders: Orders, traded: Accounts, trading: TradingOptions, seed: int
    ) -> Accounts:
        """Trade what `traded` did after a random circular shift in time: the same turnover and exposure, no timing."""

    def plain_orders(self, orders: Orders, traded: Accounts) -> Orders:
        """Give orders with no levels that hold what these held."""
        return orders

    def without_ideal_stops(self, trading: TradingOptions) -> TradingOptions:
        """Fill stops at the close. One that fills at its level gains from every jump through it, which nobody could."""
        are_ideal = self.has_stops(trading) and trading.stop_fill == "level"
        return replace(trading, stop_fill="close") if are_ideal else trading


class SeparateSimulator(Simulator):
    shared, batch = False, ActionBatch

    def _run(self, market: MarketData, window: Window, orders: Orders, trading: TradingOptions) -> Accounts:
        each = run_accounts(market, window, orders, trading)
        return Accounts(parts_of(market.series, window), each, market.source.bars_per_year, trading.cash)

    def flat_order(self, trading: TradingOptions, in_market: bool) -> float:
        return closing_action(trading) if in_market else HOLD

    def has_stops(self, trading: TradingOptions) -> bool:
        return any(trading.stops)

    def run_shifted(
        self, market: MarketData, window: Window, orders: Orders, traded: Accounts, trading: TradingOptions, seed: int
    ) -> Accounts:
        # Positions, not orders: a stop would fall on other bars, and leave the account flat until the next order.
        generator = np.random.default_rng(seed)
        moved = [np.roll(one.position, int(generator.uniform(0.1, 0.9) * len(one.position))) for one in traded.each]
        return hold_positions(market, window, moved, trading.plain(trading.sizes, trading.surest_order))


class SharedSimulator(Simulator):
    shared, batch = True, WeightBatch

    def _run(self, market: MarketData, window: Window, orders: Orders, trading: TradingOptions) -> Accounts:
        return trade_portfolio(market, window, orders, trading)

    def flat_order(self, trading: TradingOptions, in_market: bool) -> float:
        return 0.0

    def has_stops(self, trading: TradingOptions) -> bool:
        return False

    def run_shifted(
        self, market: MarketData, window: Window, orders: Orders, traded: Accounts, trading: TradingOptions, seed: int
    ) -> Accounts:
        # Orders, not the weights that were held: asking for those on every bar would trade where the account did not.
        # All move by one share of their bars, so that a hedge stays one.
        share, moved = np.random.default_rng(seed).uniform(0.1, 0.9), []
        for own, account in zip(self.plain_orders(orders, traded), traded.each, strict=True):
            ring, shift = own.copy(), int(share * len(own))
            # With no order where the ring is joined or cut, the position that was held there has to be asked for.
            for bar in (0, -shift):
                ring[bar] = account.position[bar] if np.isnan(ring[bar]) else ring[bar]
            moved.append(np.roll(ring, shift))
        return self.run(market, window, moved, replace(trading, max_drawdown=None))


class BracketSimulator(SharedSimulator):
    """A shared account whose orders have stops, targets and limits."""

    batch, order_shape = BracketBatch, (len(BRACKET),)

    def has_stops(self, trading: TradingOptions) -> bool:
        return True

    def plain_orders(self, orders: Orders, traded: Accounts) -> Orders:
        """Order the weight that was held at each close where the units had changed."""
        return [np.where(np.diff(one.held, prepend=0), one.position, np.nan) for one in traded.each]


SEPARATE, SHARED, BRACKETS = SeparateSimulator(), SharedSimulator(), BracketSimulator()


def hold_positions(market: MarketData, window: Window, sizes: Sequence[Floats], plain: TradingOptions) -> Accounts:
    """Trade separate accounts that ask for a signed size on every bar."""
    actions = []
    for wanted in sizes:
        direction = np.select([wanted > 0, wanted < 0], [LONG, SHORT], FLAT)
        actions.append(encode_action(plain, direction, (np.abs(wanted)[:, None] == plain.sizes).argmax(axis=1)))
    return SEPARATE.run(market, window, actions, plain)


def buy_and_hold(market: MarketData, window: Window, trading: TradingOptions) -> Accounts:
    """Hold an equal sum in each symbol, from the first fill that a policy could get, at the same costs."""
    plain = replace(trading.plain([1.0]), lot=0.0, flat_overnight=False)
    actions = [np.where(np.arange(start, stop) < WARMUP, HOLD, encode_action(plain, LONG)) for _, start, stop in window]
    return SEPARATE.run(market, window, actions, plain)
