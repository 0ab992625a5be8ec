import numpy as np
import pytest

from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.results.baselines import banded_positions
from foxrl.results.split import SplitResult
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SEPARATE, SHARED


@pytest.mark.parametrize("seed", range(3))
def test_the_random_agent_keeps_the_exposure_and_turnover_of_one_that_uses_stops(seed):
    bars, trading = make_market("noise", 5000, seed).bars, TradingOptions()
    market, window = MarketData(bars), whole_window(bars.series)
    # Long with a stop on every bar, so it is back in at once when stopped; now and then short for a while.
    wanted = np.where(np.arange(5000) // 250 % 4 == 0, 9, 7).astype(np.int32)
    (always,) = SEPARATE.run(market, window, [wanted], trading).each
    once = np.where(np.diff(always.position, append=0) != 0, wanted, 0)
    agent = SEPARATE.run(market, window, [once], trading)
    moved = SEPARATE.run_shifted(market, window, [once], agent, trading, seed)
    for side in (1, -1):
        assert moved.share(side) == pytest.approx(agent.share(side), abs=0.001)
    assert moved.metrics["trades"] == pytest.approx(agent.metrics["trades"], rel=0.05)
    assert agent.metrics["trades"] > 20
    assert not np.array_equal(moved.each[0].position, agent.each[0].position)


@pytest.mark.parametrize("seed", range(3))
def test_a_shared_account_at_other_times_trades_as_seldom(seed):
    bars, weights = make_market("noise", 5000, seed).bars, np.full(5000, np.nan)
    weights[100::100] = np.resize([0.5, -0.5], 49)
    result = SplitResult("test", MarketData(bars), SHARED, whole_window(bars.series), [weights], TradingOptions(), seed)
    agent, moved = result.agent, result.baselines["random"]
    assert np.count_nonzero(np.diff(moved.each[0].held)) <= 49 + 2
    for side in (1, -1):
        assert moved.share(side) == pytest.approx(agent.share(side), abs=0.001)
    assert not np.array_equal(np.sign(moved.each[0].position), np.sign(agent.each[0].position))


def test_a_band_keeps_a_position_until_its_signal_fades():
    signal = np.array([0.5, 1.5, 0.3, 0.1, -0.9, -1.1, -0.3, 2.0])
    assert banded_positions(signal, 1.0, 0.2).tolist() == [0, 1, 1, 0, 0, -1, -1, 1]
    assert banded_positions(signal, 1.0, -1.0).tolist() == [0, 1, 1, 1, 1, -1, -1, 1]
