"""The forecast's two heavy kernels, whose GPU and CPU code differ in their tiling, against NumPy and each other."""

import numpy as np
import pytest

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.fitting import fit_forecasts
from foxrl.agents.forecast.residual import Residual, ResidualForecasts
from foxrl.agents.qnet.network import make_network
from foxrl.data.splits import whole_window
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import rules_record
from tests.validation.builders import two_symbols

# A flat account that pays nothing observes only zeros of itself.
FREE = TradingOptions(fee=0, slippage=0)


def context_on(backend, bars):
    return ForecastContext(MarketData(two_symbols(bars), Inputs.CROSS_SECTION, backend), FREE)


@pytest.mark.parametrize("hidden", [[64, 64], [512, 30], [130], [128, 12], [512], [20, 80], []], ids=str)
def test_slopes_are_those_of_the_networks_outputs(hidden, backend):
    network, found = make_network(hidden, None, ObservationSpec(0, Inputs.CROSS_SECTION), FREE), []
    weights = np.random.default_rng(0).normal(0, 0.2, (2, network.parameters)).astype(np.float32)
    for context in (context_on(backend, 400), context_on(cpu_backend(), 400)):
        market, period = context.market, Period(context.market.panels[0], 3, 390)
        scaling = market.fit_scalings([whole_window(market.series)] * 2)
        buffers = [*map(context.backend.upload, (weights, np.ones(2, DTYPES["PopArt"]), scaling))]
        slopes = ResidualForecasts(
            context, network, buffers, [Residual((1,), period._replace(stop=9), 0), Residual((0, 1), period, 0)]
        )
        slopes.run()
        found.append(slopes.buffers["slopes"].read())
    np.testing.assert_array_equal(*found)

    schedule, rules = period.panel.schedule, rules_record(FREE)
    rows = schedule.entries["row"][schedule.starts[period.first] : schedule.starts[period.stop]]
    scaled = (market.features.read()[rows, : scaling.shape[1]] - scaling[0]["centre"]) * scaling[0]["factor"]
    x = np.pad(scaled.clip(-5, 5), ((0, 0), (ACCOUNT_FEATURES, 0))).astype(np.float64)
    for layer, (matrix, bias, shape) in enumerate(network.layers()):
        if layer:
            x = np.maximum((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5), 0)
        x = x @ weights[:, matrix].reshape(2, *shape) + weights[:, None, bias]
    heads = int(rules["heads"])
    expected = np.polyfit(rules["head_size"][:heads].astype(np.float64), x.mean(0)[:, :heads].T, 1)[0]
    np.testing.assert_allclose(found[0][-len(rows) :], expected, atol=2e-5)


@pytest.mark.gpu
def test_forecasts_have_the_same_bits_on_the_gpu():
    found = []
    for context in (context_on(choose_backend("cuda")[0], 20_000), context_on(cpu_backend(), 20_000)):
        pasts = [Period(context.market.panels[0], *times) for times in ((0, 20_000), (41, 9003))]
        found.append([(one.effects, one.drift, one.diversified) for one in fit_forecasts(context, pasts)])
    assert len(found[0][0][0])
    np.testing.assert_equal(*found)
