"""The default agent on markets with known answers. benchmarks/learning.py has the full table."""

import numpy as np
import pytest

from benchmarks.learning import on_synthetic
from benchmarks.trials import Launch, Trial
from foxrl import train
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from foxrl.data.synthetic import RECIPES, make_market


@pytest.mark.parametrize(
    ("name", "least"), [("reversal", 0.85), ("trend", 0.85), ("column", 0.85), ("time_of_day", 0.7), ("regime", 0.7)]
)
def test_it_finds_most_of_a_planted_edge(backend, name, least):
    found = on_synthetic(name, 5, [Config()], backend)
    assert np.median(found["sharpe"][0] / found["informed"]) >= least


@pytest.mark.parametrize("name", ["noise", "small_edge"])
def test_it_hardly_trades_where_no_edge_pays(backend, name):
    found = on_synthetic(name, 3, [Config()], backend)
    assert found["t"].max() < 3
    assert found["order_rate"].max() < 0.03


def test_the_benchmark_trains_as_the_command_does(backend, tmp_path):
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
