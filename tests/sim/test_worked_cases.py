"""Small cases whose results can be checked on paper. Bars are daily; one number stands for a bar that does not move."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.splits import Rows
from foxrl.sim.backtest import run_accounts
from foxrl.sim.market import MarketData
from foxrl.sim.options import trading_options
from tests.sim.cases import FREE, ONE_CHOICE, assert_close, bars_of, run_ledger
from tests.sim.ledger import FLAT, HOLD, LONG, SHORT

# name: (bars, actions, options, equity)
CASES = {
    "a round trip at a flat price loses both fees": (
        [100, 100, 100],
        [LONG, FLAT, HOLD],
        {"fee": 0.005},
        [1000, 995.0248756219, 990.0497512438],
    ),
    "fees never overdraw cash": ([100, 100, 110], [LONG, HOLD, HOLD], {"fee": 0.001, "lot": 1}, [1000, 999.1, 1089.1]),
    "a short gains when the price falls": ([100, 100, 90], [SHORT, FLAT, HOLD], {}, [1000, 1000, 1100]),
    "without shorts, Short only closes": (
        [100, 100, 100, 50],
        [LONG, SHORT, HOLD, HOLD],
        {"allow_short": False},
        [1000, 1000, 1000, 1000],
    ),
    "the close that was seen cannot be traded": ([100, 110, 110], [LONG, HOLD, HOLD], {}, [1000, 1000, 1000]),
    "a gap belongs to the old position": ([100, 100, 80, 80], [LONG, SHORT, HOLD, HOLD], {}, [1000, 1000, 800, 800]),
    "repeating the position trades nothing": (
        [100, 100, 120, 120],
        [LONG, LONG, LONG, HOLD],
        {"fee": 0.01, "sizes": [0.5]},
        [1000, 995.0248756219, 1094.5273631841, 1094.5273631841],
    ),
    "slippage hurts both ways": (
        [100, 100, 100],
        [LONG, FLAT, HOLD],
        {"slippage": 0.01},
        [1000, 990.099009901, 980.198019802],
    ),
    "a reversal pays for both legs": (
        [100, 100, 100],
        [LONG, SHORT, HOLD],
        {"fee": 0.01},
        [1000, 990.099009901, 970.4930889129],
    ),
    "a stop works on the entry bar": ([100, (100, 101, 94, 99)], [LONG, HOLD], {"stops": [0.05]}, [1000, 950]),
    "a gapped stop fills at the open and beats the target": (
        [100, 100, (90, 111, 89, 105)],
        [LONG, HOLD, HOLD],
        {"stops": [0.05], "take_profit": 0.1},
        [1000, 1000, 900],
    ),
    "the stop wins when one bar touches both": (
        [100, 100, (100, 112, 94, 105)],
        [LONG, HOLD, HOLD],
        {"stops": [0.05], "take_profit": 0.1},
        [1000, 1000, 950],
    ),
    "a target that is traded through fills at its level": (
        [100, 100, (100, 112, 99, 101)],
        [LONG, HOLD, HOLD],
        {"take_profit": 0.1},
        [1000, 1000, 1100],
    ),
    "a limit order fills at a better open": (
        [100, (90, 99, 90, 99)],
        [LONG, HOLD],
        {"orders": ["limit"], "limit_offset": 0.05},
        [1000, 1100],
    ),
    "a limit that is only touched does not fill, and expires": (
        [100, (100, 100, 75, 100), (100, 100, 50, 100)],
        [LONG, HOLD, HOLD],
        {"orders": ["limit"], "limit_offset": 0.25},
        [1000, 1000, 1000],
    ),
    "a limit that is traded through fills at its level": (
        [100, (100, 100, 74, 90)],
        [LONG, HOLD],
        {"orders": ["limit"], "limit_offset": 0.25},
        [1000, 1200],
    ),
    "borrow cost accumulates": (
        [100, 100, 100, 100, 100, 100, 100, 100, 100, 100, 100],
        [SHORT, HOLD, HOLD, HOLD, HOLD, HOLD, HOLD, HOLD, HOLD, HOLD, HOLD],
        {"borrow_rate": 0.365},
        [1000, 999, 998, 997, 996, 995, 994, 993, 992, 991, 990],
    ),
    "ruin ends the account and keeps its loss": (
        [100, 100, 250, 100],
        [SHORT, HOLD, LONG, HOLD],
        {},
        [1000, 1000, -500, -500],
    ),
    "an open trade counts at the last close": (
        [100, 100, 99, 100, 105],
        [LONG, FLAT, LONG, HOLD, HOLD],
        {},
        [1000, 1000, 990, 990, 1039.5],
    ),
    "an account that the open has ruined can only close": (
        [100, 100, (250, 250, 50, 50)],
        [SHORT, LONG, HOLD],
        {},
        [1000, 1000, -500],
    ),
    "a lot is not lost to rounding": (
        [1000, 1000, 2000],
        [LONG, HOLD, HOLD],
        {"cash": 300, "lot": 0.1},
        [300, 300, 600],
    ),
}
ROUNDING = "a lot is not lost to rounding"


def prices_of(bars):
    return [bar if isinstance(bar, tuple) else (bar,) * 4 for bar in bars]


def frame_of(bars):
    frame = pd.DataFrame(prices_of(bars), columns=["open", "high", "low", "close"])
    return frame.assign(time=pd.date_range("2020-01-06", periods=len(bars), tz="UTC"))


@pytest.mark.parametrize("name", CASES)
def test_backtest(name):
    bars, actions, options, equity = CASES[name]
    result = foxrl.backtest(frame_of(bars), actions, **(FREE | ONE_CHOICE | options))
    assert_close(result.equity, equity, 0, 1e-9)
    assert result.trades["profit"].sum() == pytest.approx(equity[-1] - equity[0], rel=0, abs=1e-9)


def test_the_kernel(backend):
    for name, (bars, actions, options, equity) in CASES.items():
        market = MarketData(bars_of(prices_of(bars)), backend=backend)
        trading = trading_options(**(FREE | ONE_CHOICE | options))
        (result,) = run_accounts(market, (Rows(0, 0, len(bars)),), [np.array(actions)], trading)
        assert_close(result.equity, equity, 0, 1e-9, name)


# The ledger cuts to lots with no allowance for rounding.
@pytest.mark.parametrize("name", [name for name in CASES if name != ROUNDING])
def test_the_ledger(name):
    bars, actions, options, equity = CASES[name]
    ledger = run_ledger(bars_of(prices_of(bars)).series[0], [0] * len(bars), actions, FREE | ONE_CHOICE | options)
    assert_close(ledger.column("equity"), equity, 0, 1e-9)


def test_the_table_of_trades():
    frame = frame_of([100, 100, 110, 110, 100])
    trades = foxrl.backtest(frame, [LONG, HOLD, SHORT, HOLD, FLAT], **FREE, **ONE_CHOICE).trades
    assert trades.to_dict("list") == {
        "side": ["long", "short"],
        "entry_time": [frame.time[1], frame.time[3]],
        "exit_time": [frame.time[3], frame.time[4]],
        "bars_held": [2, 2],
        "units": [10, 10],
        "entry_price": [100, 110],
        "exit_price": [110, 100],
        "fees": [0, 0],
        "borrow": [0, 0],
        "profit": [100, 100],
        "exit_reason": ["order", "open"],
        "open": [False, True],
    }


def test_a_backtest_with_no_trades_has_the_same_columns():
    frame = frame_of([100, 101, 102])
    idle, busy = (foxrl.backtest(frame, [action] * 3, **ONE_CHOICE).trades for action in (HOLD, LONG))
    assert idle.empty
    assert list(idle) == list(busy)


def test_a_backtest_reads_a_file(tmp_path):
    frame_of([100, 100, 110]).to_csv(tmp_path / "bars.csv", index=False)
    result = foxrl.backtest(tmp_path / "bars.csv", [LONG, HOLD, HOLD], **FREE, **ONE_CHOICE)
    assert result.equity.tolist() == [1000, 1000, 1100]


def test_trading_costs_something_by_default():
    result = foxrl.backtest(frame_of([100] * 3), [SHORT, FLAT, HOLD], **ONE_CHOICE)
    trade = result.trades.iloc[0]
    assert min(trade.fees, trade.borrow, trade.exit_price - trade.entry_price) > 0
