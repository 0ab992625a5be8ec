"""The default agent on markets with known answers. benchmarks/learning.py and edges.py have the full tables."""

import numpy as np
import pytest

from benchmarks import edges
from benchmarks.learning import on_synthetic
from benchmarks.trials import Launch, Trial
from foxrl import train
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from foxrl.data.synthetic import RECIPES, make_market
from foxrl.data.weak_markets import WEAK_RECIPES


@pytest.mark.parametrize(
    ("name", "least"), [("reversal", 0.85), ("trend", 0.85), ("column", 0.85), ("time_of_day", 0.7), ("regime", 0.7)]
)
@pytest.mark.slow
def test_it_finds_most_of_a_planted_edge(backend, name, least):
    found = on_synthetic(name, 5, [Config()], backend)
    assert np.median(found["sharpe"][0] / found["informed"]) >= least


@pytest.mark.parametrize("name", ["noise", "small_edge"])
@pytest.mark.slow
def test_it_hardly_trades_where_no_edge_pays(backend, name):
    found = on_synthetic(name, 3, [Config()], backend)
    assert found["t"].max() < 3
    assert found["order_rate"].max() < 0.03


@pytest.mark.slow
def test_the_forecast_finds_most_of_a_weak_edge(backend):
    shares = []
    for name in ("weak_reversal", "weak_trend", "weak_column", "weak_calendar", "weak_volume"):
        markets = [edges.own_market(name, seed) for seed in range(4)]
        found = edges.sharpes([one.bars for one in markets], [*markets[0].overrides, *edges.LINEAR], backend)
        shares.append(found.mean() / np.mean([one.informed for one in markets]))
    assert np.mean(shares) > 0.65


@pytest.mark.parametrize("name", ["agreement", "switch", "wave"])
@pytest.mark.slow
def test_the_network_learns_what_the_forecast_cannot(backend, name):
    market = edges.own_market(name, 0, strength=1.5)
    small = [*market.overrides, "study.folds=2", "study.seeds=2"]
    found, linear = (edges.sharpes([market.bars], [*small, *own], backend)[0] for own in (edges.SHARED, edges.LINEAR))
    assert found > 0.6 * market.informed
    assert found - linear > 0.3 * market.informed


@pytest.mark.slow
def test_the_inputs_name_what_the_network_uses(device, tmp_path):
    overrides = {"device": device, "run_dir": tmp_path, "portfolio": "shared"}
    summary = train(make_market("agreement", 8000, strength=2).bars, overrides, quiet=True).summary
    assert summary["policy"]["trust"] > 0.5
    assert {(one["name"], one["direction"]) for one in summary["inputs"][:2]} == {("first", 0), ("second", 0)}


@pytest.mark.parametrize("name", WEAK_RECIPES)
def test_a_weak_market_is_what_it_says(name):
    market = make_market(name, 6000 if "panel" in name else 50_000)
    shape = len(market.bars.series), -1
    closes = np.stack([one.close for one in market.bars.series])
    expected, sigma = (one.reshape(shape)[:, :-1] for one in (market.expected_return, market.volatility))
    surprise = (closes[:, 1:] / closes[:, :-1] - 1 - expected) / sigma
    assert surprise.std() == pytest.approx(1, abs=0.03)
    for known in (np.ones(sigma.shape), expected / sigma, np.roll(surprise, 1, axis=1)):
        by_time = (known * surprise).sum(axis=0)
        assert abs(by_time.sum()) <= 4 * np.linalg.norm(by_time)
    assert (expected.std() > 1e-9) == ("no edge" not in WEAK_RECIPES[name].label)


def test_the_benchmark_trains_as_the_command_does(backend, tmp_path, monkeypatch):
    # The benchmark's many agents get a GPU's block each, which rounds otherwise than a lone agent's many blocks.
    monkeypatch.setattr("foxrl.agents.dqn.strategy._MOST_SPREAD", 0)
    overrides = ["data.bars=20000", "train.epochs=4", "seed=3", f"device={backend.kind}"]
    (found,) = Launch([Trial(make_market("synthetic", 20000).bars, configure(overrides))], backend).run()
    summary = train(overrides=[*overrides, f"run_dir={tmp_path}"]).summary
    assert found["sharpe"] == summary["splits"]["test"]["sharpe"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_market_is_what_it_says(name):
    """What is left of a return after the informed expectation has mean 0, and that expectation cannot predict it."""
    market = make_market(name, 400_000)
    series = market.bars.series[0]
    surprise = ((series.close[1:] / series.close[:-1] - 1 - market.expected_return[:-1]) / market.volatility[:-1])[1:]
    error = 1 / np.sqrt(len(surprise))
    assert abs(surprise.mean()) < 4 * error
    for known in ((market.expected_return / market.volatility)[1:-1], np.diff(np.log(series.close))[:-1]):
        assert known.std() < 1e-9 or abs(np.corrcoef(known, surprise)[0, 1]) < 4 * error
    assert (np.mean(surprise**4) > 5) == RECIPES[name].rough
    assert (series.low <= np.minimum(series.open, series.close)).all()
    assert (series.high >= np.maximum(series.open, series.close)).all()
