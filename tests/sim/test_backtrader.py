"""A cross-check against a third-party backtester, which fills the orders and keeps the account in its own way."""

import numpy as np
import pytest

import foxrl
from tests.sim.cases import assert_close, bars_of, random_ohlc

CASH, FEE, SIZES = 100_000.0, 0.001, [0.3, 0.6]


def backtrader_equity(frame, wanted_sizes):
    backtrader = pytest.importorskip("backtrader")
    equity, closed = [], []

    class Follow(backtrader.Strategy):
        size = 0.0

        def next(self):
            equity.append(self.broker.getvalue())

        # Called once the open is known and before orders fill at it, which is when foxrl sizes an order.
        def next_open(self):
            wanted, units, price = wanted_sizes[len(equity) - 1], self.position.size, self.data.open[0]
            if wanted is None or wanted == self.size:
                return
            budget = self.broker.getcash() + units * price - FEE * abs(units) * price
            goal = int(wanted * budget / (price * (1 + FEE * abs(wanted))))
            self.size = wanted
            (self.buy if goal > units else self.sell)(size=abs(goal - units))

        def notify_trade(self, trade):
            if trade.isclosed:
                closed.append(trade.pnlcomm)

    engine = backtrader.Cerebro(cheat_on_open=True, stdstats=False)
    engine.adddata(backtrader.feeds.PandasData(dataname=frame.set_index("time")))
    engine.addstrategy(Follow)
    engine.broker.setcash(CASH)
    engine.broker.setcommission(commission=FEE)
    engine.broker.set_checksubmit(False)
    engine.run()
    return equity, closed


def test_market_orders_with_fees_and_whole_lots():
    bars = bars_of(random_ohlc(400))
    actions = np.random.default_rng(0).integers(8, size=400)
    actions[0] = 0  # backtrader calls next_open from the third bar on
    wanted = [[None, None, *SIZES, -SIZES[0], -SIZES[1], 0.0, 0.0][action] for action in actions]
    equity, profits = backtrader_equity(bars.to_frame().drop(columns="symbol"), wanted)

    result = foxrl.backtest(bars, actions, cash=CASH, fee=FEE, slippage=0, borrow_rate=0, lot=1, sizes=SIZES, stops=[0])
    assert len(profits) > 100
    assert_close(result.equity, equity, 1e-9, 0)
    assert_close(result.trades.query("not open")["profit"], profits, 0, 1e-9 * CASH)
