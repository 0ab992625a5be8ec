"""`strategy=linear`."""

import numpy as np
import pytest

import foxrl
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.qnet.ensemble import upload
from foxrl.agents.qnet.evaluation import Evaluation, Task
from foxrl.cli import main
from foxrl.data.synthetic import make_market
from foxrl.results.baselines import InformedRule
from foxrl.sim.batch import Segment
from foxrl.sim.market import MarketData
from tests.agents.panels import fit


def fitted_on(bars, backend, **rules):
    return fit(
        bars,
        backend,
        "strategy=linear",
        "data.split=[0.6,0.2,0.2]",
        *(f"env.{key}={value}" for key, value in rules.items()),
    )


@pytest.mark.parametrize("name", ["reversal", "trend", "column", "time_of_day"])
def test_it_finds_most_of_a_linear_edge(backend, name):
    market = make_market(name)
    fitted = fitted_on(market.bars, backend)
    informed = InformedRule(MarketData(market.bars), market, fitted.splits.train, fitted.trading).trade(
        fitted.splits.test
    )
    assert fitted.traded().metrics["sharpe"] > 0.8 * informed.metrics["sharpe"]


@pytest.mark.parametrize(
    ("rules", "useful"),
    [({"fill": "close"}, "in_1"), ({}, "in_2"), ({"delay": 1}, "in_3"), ({"fill": "close", "delay": 1}, "in_2")],
)
def test_it_forecasts_the_return_that_an_order_can_earn(backend, rules, useful):
    """With closes alone an order fills at the next close, so a hint of the bar after that one is the useful one."""
    frame = make_market("noise", 3000).bars.to_frame()[["time", "close"]]
    hints = {f"in_{bars}": frame["close"].pct_change().shift(-bars) for bars in (1, 2, 3)}
    bars = foxrl.load_bars(frame.assign(**hints).dropna(), features=list(hints))
    first, *_ = fitted_on(bars, backend, **rules).policy.inputs_used(bars.feature_names)
    assert (first["name"], first["direction"]) == (useful, 1)
    assert first["importance"] > 0.8


@pytest.mark.parametrize("allow_short", [True, False])
def test_it_keeps_to_the_action_space_and_the_kernels_equity_is_the_ledgers(backend, allow_short):
    bars = make_market("reversal", 5000, strength=3).bars
    fitted = fitted_on(bars, backend, sizes=[2, 0.5], allow_short=allow_short)
    (policy, market, (_, _, test), trading), (account,) = fitted, fitted.traded().each
    assert set(account.position) == ({-2, -0.5, 0, 0.5, 2} if allow_short else {0, 0.5, 2})
    batch = policy.simulator.batch(market, [test], trading)
    policy.decide_batch(batch, [policy], [Segment(0, test)])
    np.testing.assert_array_equal(batch.trade(trading).totals()[0].equity, account.equity)
    networks, (members,) = upload(backend, [policy.ensemble])
    signals = policy.signals(ForecastContext(market, trading), test)
    task = Task(members, test, signals.address, policy.sizing)
    evaluation = Evaluation(market, trading, policy.ensemble.network, networks, [task], keep_bars=True)
    evaluation.run()
    np.testing.assert_array_equal(evaluation.buffers["equity_out"].read(), account.equity)


@pytest.mark.slow
def test_a_study_finds_a_planted_edge_and_none_in_noise(device, tmp_path):
    for name, verdict in (("weak_reversal", "edge"), ("daily_noise", "no_evidence")):
        settings = {"device": device, "study.nulls": 19, "run_dir": tmp_path / name}
        run = foxrl.study(make_market(name, 20_000).bars, "linear", settings, quiet=True)
        assert run.summary["study"]["verdict"] == verdict
        assert len(run.summary["study"]["null_scores"]) == 19
        assert "against 19 null markets" in (run.run_dir / "report.html").read_text(encoding="utf-8")


def test_its_policy_decides_alike_in_evaluate_live_and_in_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frame, folder = make_market("reversal", 4000, strength=3).bars.to_frame(), tmp_path / "study"
    foxrl.study(frame[:3500], "linear", {"device": "cpu", "study.nulls": 0, "run_dir": folder}, quiet=True)
    evaluated = foxrl.evaluate(folder, frame[3500:], {"run_dir": tmp_path / "later"}, quiet=True)
    assert evaluated.summary["diagnosis"]["code"] == "doubtful"  # it stands out, and is too good to be true
    policy = foxrl.load_policy(folder)
    decisions = [policy.step(row) for row in frame[3500:].to_dict("records")]
    assert [one.action for one in decisions] == evaluated.equity["action"].tolist()

    assert main(["export", f"run={folder}"]) == 0
    decided = [one for one in decisions if not one.warming_up]
    model = onnxruntime.InferenceSession(folder / "policy.onnx")
    actions, values = model.run(None, {"observation": np.stack([one.observation for one in decided])})
    assert actions.tolist() == [one.action for one in decided]
    np.testing.assert_allclose(values, [one.q_values for one in decided], atol=1e-4)
