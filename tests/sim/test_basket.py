import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.splits import whole_window
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import buy_and_hold


def held(*frames):
    bars = foxrl.load_bars(pd.concat(frames))
    return buy_and_hold(MarketData(bars), whole_window(bars.series), TradingOptions())


def daily(symbol, hour, seed):
    close = 100 * np.exp(np.cumsum(np.random.default_rng(seed).normal(0.0005, 0.01, 2000)))
    times = pd.date_range(f"2015-01-01 {hour}:00", periods=2000, freq="D")
    return pd.DataFrame({"symbol": symbol, "time": times, "close": close})


def test_sharpe_ratios_do_not_depend_on_whether_the_symbols_close_at_the_same_hour():
    together, apart = (held(daily("A", 9, 0), daily("B", hour, 1)) for hour in (9, 21))
    assert (together.bars_per_year, apart.bars_per_year) == pytest.approx((365.25, 730.5))
    assert apart.metrics["sharpe"] == pytest.approx(together.metrics["sharpe"], rel=0.03)
    assert apart.symbol_metrics(0)["sharpe"] == pytest.approx(together.symbol_metrics(0)["sharpe"])
