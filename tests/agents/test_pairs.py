"""The screen for the inputs that a network starts on."""

import numpy as np
import pytest

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import forecasts_for
from foxrl.agents.forecast.pairs import likely_pairs
from foxrl.agents.qnet.network import make_network
from foxrl.data.splits import split_by_time
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec, observation_names
from foxrl.sim.options import TradingOptions
from tests.agents.panels import changed_from


def screened(bars, backend):
    context = ForecastContext(MarketData(bars, Inputs.V1, backend), TradingOptions())
    train, names = split_by_time(bars.series, [0.6, 0.2, 0.2]).train, observation_names(bars.feature_names)
    signals = forecasts_for(context, [train])[0].signals(context, train)
    (pairs,) = likely_pairs(context, [(train, train, signals.address)])
    return [tuple(names[ACCOUNT_FEATURES + place] for place in pair) for pair in pairs]


@pytest.mark.parametrize(
    ("name", "pair"),
    [
        ("agreement", ("first", "second")),
        ("extremes", ("signal", "signal")),
        ("wave", ("signal", "signal")),
        ("large_moves", ("return_lag_0", "return_lag_0")),
    ],
)
def test_the_planted_inputs_come_first(backend, name, pair):
    for seed in range(3):
        assert screened(make_market(name, 7560, seed, 1.5).bars, backend)[0] == pair


def test_noise_seldom_has_two(backend):
    counts = [len(screened(make_market("daily_noise", 4000, seed).bars, backend)) for seed in range(20)]
    assert counts.count(2) <= 2


def test_later_bars_change_nothing(backend):
    bars = make_market("wave", 5000, strength=2).bars
    assert screened(changed_from(bars, bars.series[0].time[3000]), backend) == screened(bars, backend) != []


@pytest.mark.parametrize("width", [16, 64])
def test_a_single_inputs_units_bend_on_both_sides_and_take_half_the_layer_at_most(width):
    network = make_network([width], None, ObservationSpec(0, Inputs.V1), TradingOptions())
    matrix, bias, shape = network.layers()[0]
    plain, started = (network.started_on(pairs, network.initial_weights(0)) for pairs in ((), ((3, 3), (1, 2), (4, 4))))
    assert np.count_nonzero((started - plain)[matrix].reshape(shape).any(axis=0)) == width // 2
    bends = -started[bias][:8] / started[matrix].reshape(shape)[ACCOUNT_FEATURES + 3, :8]
    assert bends.min() < -1.5 < 1.5 < bends.max()
