"""No fill in a halt, ruin within the bar, and the further costs of one account, on cases that are worked by hand."""

import numpy as np
import pytest

import foxrl
from foxrl.data.splits import whole_window
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import buy_and_hold
from tests.sim.cases import FREE, ONE_CHOICE, assert_close, bars_of, flat_bars
from tests.sim.ledger import FLAT, HOLD, LONG, SHORT

TRADED, FILLER, RESUMED = [10, 10.1, 9.9, 10], [10] * 4, [7, 7.1, 6.9, 7]
HALT = [TRADED, TRADED, FILLER, FILLER, RESUMED]
CALM, WICK = [100] * 4, [100, 101, 70, 100]


def trade(ohlc, actions, days=None, volume=None, **options):
    bars = bars_of(ohlc, days, None if volume is None else np.array(volume, float))
    return foxrl.backtest(bars, actions + [HOLD] * (len(ohlc) - len(actions)), **FREE | ONE_CHOICE | options)


@pytest.mark.parametrize("fill", ["open", "close"])
@pytest.mark.parametrize(
    ("ohlc", "volume", "equity"),
    [(HALT, [5, 5, 0, 0, 5], 700), (HALT, [0] * 5, 1000), (flat_bars([10, 10, 10, 10, 7]), [5, 5, 0, 0, 5], 1000)],
    ids=["a halt", "no volumes", "no ranges"],
)
def test_an_order_waits_until_trading_resumes(ohlc, volume, equity, fill):
    result = trade(ohlc, [LONG, HOLD, FLAT], volume=volume, fill=fill)
    assert (result.equity[-1], result.position[-1]) == (equity, 0)
    bars, weights = bars_of(ohlc, volume=np.array(volume, float)), [1, np.nan, 0, np.nan, np.nan]
    assert foxrl.backtest_portfolio(bars, weights, **FREE, fill=fill).equity[-1] == equity


@pytest.mark.parametrize(
    ("actions", "options", "equity", "reason"),
    [
        ([LONG], {}, 0, "ruin"),
        ([LONG], {"sizes": [3]}, 1600, "open"),
        ([LONG], {"stops": [0.05]}, 500, "stop"),
        ([LONG], {"stops": [0.2]}, 0, "ruin"),
        ([LONG], {"stops": [0.05], "stop_fill": "close"}, 0, "ruin"),
        ([LONG], {"stops": [0.05], "stop_fill": "close", "sizes": [1]}, 1000, "stop"),
        ([LONG], {"stops": [0.05], "stop_fill": "worst", "sizes": [1]}, 700, "stop"),
        ([LONG], {"take_profit": 0.005}, 0, "ruin"),
        ([2 * LONG, 2 * FLAT + 1], {"orders": ["market", "limit"], "limit_offset": 0.005}, 0, "ruin"),
    ],
)
def test_a_wick_ruins_unless_a_stop_comes_first(actions, options, equity, reason):
    result = trade([CALM, CALM, WICK, [120] * 4], actions, **{"sizes": [10]} | options)
    assert result.equity[-1] == pytest.approx(equity, abs=1e-9)
    assert result.trades["exit_reason"].tolist() == [reason]


@pytest.mark.parametrize(
    ("closes", "actions", "options", "equity"),
    [
        ([99, 99, 99], [LONG, FLAT], {"commission": 1}, [1000, 990, 980]),
        ([10, 10, 10], [LONG], {"sizes": [2], "margin_rate": 3.65}, [1000, 1000, 990]),
        ([10, 10, 10], [SHORT], {"funding": 0.01}, [1000, 1010, 1020]),
        ([10, 10], [LONG], {"orders": ["limit"], "maker_fee": -0.001, "lot": 1}, [1000, 1001]),
        # Before any return sigma is 1%, and 100 units are a quarter of the volume.
        ([10, 10], [LONG], {"impact": 2, "volume": [400, 1]}, [1000, 990]),
        ([10, 20, 40, 44], [LONG], {"delay": 1}, [1000, 1000, 1000, 1100]),
        ([10, 11], [LONG], {"fill": "close"}, [1000, 1100]),
        ([10, 10, 11, 5], [LONG], {"flat_overnight": True, "days": [0.4, 0.5, 0.6, 1.4]}, [1000, 1000, 1100, 1100]),
    ],
)
def test_the_further_costs_and_rules(closes, actions, options, equity):
    assert_close(trade(flat_bars(closes), actions, **options).equity, equity, 1e-9, 0)


def test_buy_and_hold_misses_a_fall_that_no_policy_could_trade():
    bars = bars_of(flat_bars([100] * 10 + [50] * 30 + [55]))
    held = buy_and_hold(MarketData(bars), whole_window(bars.series), TradingOptions(**FREE))
    assert held.equity[-1] == pytest.approx(1100)
