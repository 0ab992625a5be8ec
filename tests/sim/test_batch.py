"""BatchBacktest, which trades many windows on a backend, against the plain accounts of one window on the host."""

from dataclasses import replace

import numpy as np
import pytest

from foxrl.data.bars import Bars
from foxrl.data.splits import bars_by_part, shifted, window_between
from foxrl.data.synthetic import make_market
from foxrl.sim.batch import Segment
from foxrl.sim.copying import gathered
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SEPARATE, SHARED
from foxrl.sim.totals import totals_of
from foxrl.stats.metrics import performance, performance_from_sums

SYMBOLS = 70  # more than two warps
RULES = [{}, {"delay": 1, "funding": 1e-4, "margin_rate": 0.05, "impact": 0.1}, {"fill": "close", "sizes": [60.0]}]


def ragged(seed):
    """Symbols that start late, end early and miss bars."""
    found, generator = [], np.random.default_rng(0)
    for symbol in range(SYMBOLS):
        one = make_market("noise", 420, seed * SYMBOLS + symbol).bars.series[0]
        kept = np.flatnonzero(generator.random(420) > 0.2 * (symbol % 2))[symbol * 2 : 420 - symbol * (symbol % 3)]
        columns = {name: values[kept] for name, values in vars(one).items() if isinstance(values, np.ndarray)}
        found.append(replace(one, symbol=f"S{symbol}", **columns))
    return found


@pytest.fixture(scope="module")
def series():
    return ragged(0) + ragged(1)


@pytest.mark.parametrize("simulator", [SEPARATE, SHARED], ids=["separate", "shared"])
@pytest.mark.parametrize("rules", RULES, ids=str)
def test_many_windows_on_a_backend_give_the_bits_of_each_on_the_host(series, rules, simulator, backend, monkeypatch):
    monkeypatch.setattr("foxrl.sim.backtest._BLOCKS", 12)  # so that accounts share a block
    trading, generator, times = TradingOptions(**rules), np.random.default_rng(1), series[0].time
    markets, shared = [series[:SYMBOLS], series[SYMBOLS:]], simulator.shared
    host, market = (MarketData(Bars(tuple(markets[0])), backend=one, markets=markets) for one in (None, backend))
    long, short = (window_between(series[:SYMBOLS], times[first], times[-1]) for first in (40, 300))
    windows = [shifted(long, SYMBOLS), short, long] + [long[1:4:2], long[1:2]] * (not shared)
    batch, orders = simulator.batch(market, windows, trading), []
    for index, window in enumerate(windows):
        counts = bars_by_part(window)
        weights = generator.normal(0, max(trading.sizes) / 20, counts.sum())
        orders.append(weights if shared else generator.integers(0, trading.action_count, counts.sum(), np.int32))
        batch.write([Segment(index, window)], orders[-1])
    for index, (window, own, found) in enumerate(zip(windows, orders, batch.trade(trading).totals(), strict=True)):
        np.testing.assert_array_equal(batch.orders(index), own)
        plain = simulator.run(host, window, np.split(own, np.cumsum(bars_by_part(window))[:-1]), trading)
        np.testing.assert_array_equal(found.equity, plain.equity)
        assert found.trades == plain.trade_count > 0
        np.testing.assert_equal(
            tuple(found), tuple(totals_of(plain, host, window, trading)._replace(timed_by_bar=None))
        )
        earned = np.zeros(len(plain.times))
        for symbol, part in enumerate(plain.parts):
            earned[np.searchsorted(plain.times, part.time)] += plain.stakes(symbol)[0]
        np.testing.assert_array_equal(found.earned, earned)


@pytest.mark.parametrize("simulator", [SEPARATE, SHARED], ids=["separate", "shared"])
@pytest.mark.parametrize("rules", [*RULES, {"cash_rate": 0.04}], ids=str)
def test_the_sums_of_a_curve_give_the_figures_of_the_curve(series, rules, simulator, backend):
    trading, generator, symbols = TradingOptions(**rules), np.random.default_rng(2), series[:SYMBOLS]
    market, times = MarketData(Bars(tuple(symbols)), backend=backend), symbols[0].time
    long, listed, brief = (window_between(symbols, times[first], times[-1]) for first in (40, 300, -2))
    windows = [long, listed, brief] + [long[1:4:2], long[1:2], long[:1], long[50:60]] * (not simulator.shared)
    batch = simulator.batch(market, [*windows, long], trading)
    for index, window in enumerate(windows):
        weights = generator.normal(0, max(trading.sizes) / 20, count := bars_by_part(window).sum())
        actions = generator.integers(0, trading.action_count, count, np.int32)
        batch.write([Segment(index, window)], weights if simulator.shared else actions)
    traded = batch.trade(trading)
    for sums, totals in zip(traded.curve_sums(), traded.totals(), strict=True):
        wanted = performance(totals.equity, 252, np.cumprod(1 + totals.riskless) if totals.trades else totals.equity)
        found = performance_from_sums(sums, 252)
        assert list(found) == list(wanted)
        np.testing.assert_allclose(*(np.array([*one.values()], float) for one in (found, wanted)), 1e-8, 1e-9)
    assert traded.trades[0] > 0 == traded.trades[-1]


def test_stretches_longer_than_a_block_and_empty_ones_are_copied(backend):
    values = np.arange(50_000.0)
    source, starts, counts = backend.upload(values), np.array([30_000, 7, 1]), np.array([20_000, 0, 8193])
    found = gathered(backend, source.address + 8 * starts, counts, np.float64)
    np.testing.assert_array_equal(found, np.r_[values[30_000:], values[1:8194]])
