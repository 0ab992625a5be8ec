"""Effects that differ by symbol."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.agents.forecast.by_symbol import symbol_effects
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import forecasts_for
from foxrl.agents.forecast.terms import SymbolTerms
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import DTYPES
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from tests.live.runs import replayed, trained

DRIFT = SymbolTerms(np.array([(-1, -1, 0)], DTYPES["Term"]), np.array([0]), np.array([0.25]))


def drifts_found(block_means, bars=100):
    """Fit [blocks, symbols] of mean returns, in standard errors."""
    sums = np.zeros((*block_means.shape, 1), DTYPES["SymbolSums"])
    sums["sum"], sums["square"], sums["with_return"] = bars, bars, block_means[..., None] * np.sqrt(bars)
    ((_, slopes),) = symbol_effects(cpu_backend(), cpu_backend().upload(sums), [range(len(sums))], DRIFT)
    return slopes.sum(axis=1) * np.sqrt(bars)


def test_lasting_differences_are_found_and_shrunk():
    generator = np.random.default_rng(0)
    true = 0.4 * generator.standard_normal(200)
    shown = true + generator.standard_normal((12, 200))
    best = shown.mean(axis=0) * 0.16 / (0.16 + 1 / 12)
    assert np.var(drifts_found(shown) - true) < 1.1 * np.var(best - true)


@pytest.mark.parametrize("kind", ["independent", "in four groups", "trending"])
def test_noise_seldom_counts_as_a_difference(kind):
    found = []
    for seed in range(1000):
        noise = np.random.default_rng(seed).standard_normal((13, 40))
        kinds = {"in four groups": np.repeat(noise[:, :4], 10, axis=1), "trending": 0.95 * noise[1:] + 0.3 * noise[:-1]}
        found.append(drifts_found(kinds.get(kind, noise)).any())
    assert np.mean(found) < 0.05


def test_each_symbol_gets_its_own_slope_by_its_name(backend):
    def context_of(frame):
        bars = foxrl.load_bars(frame, features=["macro"])
        return ForecastContext(MarketData(bars, Inputs.CROSS_SECTION, backend), TradingOptions())

    def slopes_of(context):
        market = context.market
        relative = forecast.signals(context, market.panels[0].window).buffer.read()["relative"]
        parts = zip(market.source.series, np.split(relative, market.starts[1:-1]), strict=True)
        return {one.symbol: np.polyfit(one.features[:, 0], own, 1)[0] for one, own in parts}

    frame = make_market("panel_exposures", 1500, strength=8).bars.to_frame()
    whole = context_of(frame)
    (forecast,) = forecasts_for(whole, [whole.market.panels[0].window])
    slopes = slopes_of(whole)
    assert np.corrcoef([*slopes.values()], np.arange(16))[0, 1] > 0.95
    others = slopes_of(context_of(frame[frame["symbol"] > "S12"].replace({"symbol": {"S16": "NEW"}})))
    assert others["S15"] == pytest.approx(slopes["S15"], rel=0.15)
    assert abs(others["NEW"]) < 0.15 * slopes["S16"]


@pytest.mark.filterwarnings("ignore:With fewer than")
def test_a_stored_policy_names_them_and_replays_them(tmp_path):
    frame = make_market("panel_exposures", 1200, strength=8).bars.to_frame().query("symbol < 'S03' or symbol > 'S14'")
    run = trained(tmp_path, frame, "portfolio=shared", "data.features=[macro]", "train.epochs=1")
    first = run.summary["inputs"][0]
    assert (first["name"], first["direction"]) == ("macro by symbol", 0)
    account = pd.read_csv(run.folder / "portfolio.csv").query("split == 'test'")[:60]
    assert account["equity"].nunique() > 50
    decisions = replayed(run.folder, run.by_time()[:60])
    np.testing.assert_allclose([one.equity for one in decisions], account["equity"], rtol=1e-12)
