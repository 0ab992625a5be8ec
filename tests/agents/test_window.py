"""`agent.window`: what a row holds of the past bars, what is found there, and that a live policy sees the same."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import foxrl
from foxrl import FoxrlError
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import forecasts_for
from foxrl.agents.qnet.trunk import Trunk
from foxrl.cli import main
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec, observation_names
from foxrl.sim.options import TradingOptions
from tests.commands.running import assert_same_run, resume, train
from tests.live.runs import BARS, replayed, trained
from tests.live.test_replay import assert_as_evaluated

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than")

NETWORKS = "tests.agents.sequence_networks"
ECHOES = ("agent.window=16", "data.features=[signal]")


def echoes(name, symbols=("AAA",)):
    frames = [make_market(name, BARS, seed, strength=3).bars.to_frame() for seed in range(len(symbols))]
    frame = pd.concat([one.assign(symbol=symbol) for one, symbol in zip(frames, symbols, strict=True)])
    # Far from zero, so that its past is of no use unless it is standardised.
    return frame.assign(signal=1e4 + frame.get("signal", np.random.default_rng(0).normal(size=len(frame))))


@pytest.mark.parametrize("level", [Inputs.V0, Inputs.CROSS_SECTION])
def test_the_window_holds_a_symbols_own_past_and_moves_no_other_input(level, backend):
    frame = echoes("column_echo", ("AAA", "BBB")).groupby("symbol").head(300)
    bars = foxrl.load_bars(frame, features=["signal", "decoy"])
    plain, market = (MarketData(bars, level.with_window(window), backend) for window in (0, 9))
    spec, names = market.spec, observation_names(bars.feature_names, 9)[ACCOUNT_FEATURES:]
    rows = market.features.read()[:, : spec.size - ACCOUNT_FEATURES]
    others = np.delete(rows, np.array(spec.window_places) - ACCOUNT_FEATURES, axis=1)
    np.testing.assert_array_equal(others, plain.features.read()[:, : others.shape[1]])

    second, own, sigma = bars.series[1], rows[300:], market.bars.read()["sigma"][300:]
    change = pd.Series(np.r_[0, 2 * np.diff(second.close) / (second.close[1:] + second.close[:-1])])
    decoy = pd.Series(second.features[:, 1])
    past = decoy.shift(8).fillna(decoy[0])
    if level >= Inputs.V1:
        past = ((past - decoy.expanding().mean()) / decoy.expanding().std(ddof=0)).fillna(0).clip(-4, 4)
    np.testing.assert_allclose(own[:, names.index("return_lag_8")], change.shift(8).fillna(0) / sigma, rtol=1e-5)
    np.testing.assert_allclose(own[:, names.index("decoy_lag_8")], past, atol=1e-4)


@pytest.mark.parametrize(("name", "found"), [("echo", "return_lag_6"), ("column_echo", "signal_lag_6")])
def test_the_default_agent_trades_an_echo_and_so_do_its_live_policy_and_its_export(name, found, device, tmp_path):
    run = trained(tmp_path, echoes(name), *ECHOES, "train.epochs=2", f"device={device}")
    first, test = run.summary["inputs"][0], run.summary["splits"]["test"]
    assert (first["name"], first["direction"]) == (found, 1)
    assert min(test["sharpe"], test["linear"]["sharpe"]) > 1.5  # the informed rule's is about 3.5
    decisions = replayed(run.folder, run.rows()[:200])
    assert_as_evaluated(decisions, run.evaluated()[:200])

    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", f"run={run.folder}"]) == 0
    observed = np.array([one.observation for one in decisions])
    (actions,) = onnxruntime.InferenceSession(run.folder / "policy.onnx").run(["action"], {"observation": observed})
    assert actions.tolist() == [one.action for one in decisions]
    (described,) = json.loads((run.folder / "policy.json").read_text())["inputs"]
    assert described["columns"] == observation_names(["signal"], 16)


def test_a_columns_running_sum_is_found_as_one_effect():
    """No lag alone is three standard errors. Each fit is scored by what it takes off the true forecast's square."""
    found = []
    for seed in range(6):
        market = make_market("column_sum", 5000, seed)
        context = ForecastContext(MarketData(market.bars, Inputs.V1.with_window(16)), TradingOptions())
        window, true = context.market.panels[0].window, market.expected_return / market.volatility
        (forecast,) = forecasts_for(context, [window])
        found.append(1 - np.var(forecast.signals(context, window).buffer.read()["total"] - true) / np.var(true))
    assert np.mean(found) > 0.6


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    settings = ("data=column_echo", "agent.window=8", "agent.trust=1")
    longer, run = train(tmp_path / "longer", *settings), train(tmp_path / "run", *settings, "train.epochs=1")
    assert_same_run(resume(run.path, "train.epochs=4"), longer)


def test_a_shared_account_replays_the_longest_window_and_its_trusted_network(tmp_path):
    settings = ("portfolio=shared", "agent.window=128", "data.features=[signal]", "agent.trust=1", "train.epochs=1")
    run = trained(tmp_path, echoes("column_echo", ("AAA", "BBB")), *settings, "agent.hidden=[8]")
    assert "signal_lag_6" in [one["name"] for one in run.summary["inputs"]]
    account = pd.read_csv(run.folder / "portfolio.csv").query("split == 'test'")[:60]
    assert account["equity"].nunique() > 50
    decisions = replayed(run.folder, run.by_time()[:60])
    np.testing.assert_allclose([one.equity for one in decisions], account["equity"], rtol=1e-12)


def test_a_network_gets_the_window_in_its_row_or_as_a_sequence_with_the_oldest_bar_first():
    spec, names = ObservationSpec(1, Inputs.V1.with_window(3)), observation_names(["signal"], 3)
    places = torch.arange(spec.padded_size).float().reshape(1, 1, -1)
    given = [names[int(place)] for place in Trunk(f"{NETWORKS}:Unchanged", spec)(torch.zeros(1, 0), places).ravel()]
    assert given[:-6] == observation_names(["signal"])[: spec.network_size - 6]
    assert given[-6:] == [f"{name}_lag_{lag}" for lag in (2, 1, 0) for name in ("return", "signal")]
    assert Trunk(f"{NETWORKS}:flat", spec).parameters == (spec.network_size + 1) * 8
    assert Trunk(f"{NETWORKS}:Unchanged", ObservationSpec(1, Inputs.V0)).width == 33


@pytest.mark.parametrize("kind", ["agent.trust=1", "agent.forecast=false"])
def test_a_recurrent_network_trains_and_replays(kind, device, tmp_path):
    network = f"{NETWORKS}:Recurrent"
    short = ("train.epochs=1", "train.epoch_steps=80", "train.max_passes=0.1", "train.envs=32", "train.batch=32")
    frame = echoes("column_echo")[:800]
    run = trained(
        tmp_path, frame, "agent.window=8", ECHOES[1], f"agent.network={network}", kind, *short, f"device={device}"
    )
    decisions = replayed(run.folder, run.of("AAA"), network=network)
    assert len({one.action for one in decisions}) > 1
    assert [one.action for one in decisions] == run.evaluated()["action"].tolist()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["agent.window=129"], "agent.window.*128"),
        (["agent.window=128"], "agent.window=128 is too long for the 4 columns.*at most 95"),
        (["agent.window=96", "strategy=linear"], "at most 95"),
        ([f"agent.network={NETWORKS}:Recurrent"], "takes a sequence.*set agent.window"),
    ],
)
def test_a_window_that_cannot_be_is_refused(settings, words, tmp_path):
    with pytest.raises(FoxrlError, match=words):
        foxrl.train(overrides=["data=weak_column", "data.bars=800", "device=cpu", f"run_dir={tmp_path}/a", *settings])
