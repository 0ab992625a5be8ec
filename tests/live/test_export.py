"""policy.onnx, run by onnxruntime."""

import json
import shutil
import sys

import gymnasium
import numpy as np
import pytest

import foxrl
from foxrl.cli import main
from foxrl.data.synthetic import make_market
from tests.live.runs import BARS, replayed, trained


@pytest.fixture
def exported(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")

    def export(run):
        folder = shutil.copytree(run.folder, tmp_path / "copy")
        assert main(["export", f"run={folder}"]) == 0
        # From bytes, so that a model that needs a second file fails.
        model = onnxruntime.InferenceSession((folder / "policy.onnx").read_bytes(), providers=["CPUExecutionProvider"])
        return model, json.loads((folder / "policy.json").read_text())

    return export


@pytest.fixture(scope="module")
def long_only(tmp_path_factory, plain):
    settings = ("env.allow_short=false", "env.sizes=[0.3,0.7,1.1]", "env.orders=[limit,market]", "agent.hidden=[24]")
    return trained(tmp_path_factory.mktemp("long_only"), plain.frame, *settings)


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """The evidence is for its networks."""
    frame = make_market("switch", BARS, 0, strength=4).bars.to_frame().assign(symbol="AAA")
    run = trained(tmp_path_factory.mktemp("planned"), frame, "data.features=[state]", "train.agents=2")
    assert run.summary["policy"]["trust"] > 0.5
    return run


def answers(model, decisions):
    return model.run(["action", "q_values"], {"observation": np.array([one.observation for one in decisions])})


@pytest.mark.parametrize("name", ["plain", "rich", "long_only", "planned"])
def test_onnxruntime_gives_the_evaluations_actions(name, request, exported):
    run = request.getfixturevalue(name)
    (model, description), decisions = exported(run), replayed(run.folder, run.rows())
    actions, values = answers(model, decisions)
    assert len(set(actions)) > 2
    assert actions.tolist() == run.evaluated()["action"].tolist()
    # A plan's values count up to 64 bars. At that size, 1e-5 is under three steps of a float32.
    atol = 1e-6 * np.abs(values).max() if name == "planned" else 1e-5
    np.testing.assert_allclose(values, [one.q_values for one in decisions], atol=atol)

    for described, real in zip(
        description["inputs"] + description["outputs"], model.get_inputs() + model.get_outputs(), strict=True
    ):
        assert (described["name"], described["shape"]) == (real.name, real.shape)
    assert len(set(description["inputs"][0]["columns"])) == len(decisions[0].observation)
    assert description["weights_sha256"] == run.summary["weights_sha256"]
    for decision in decisions:
        meaning = description["actions"][decision.action]
        assert (meaning["direction"], meaning["size"]) == (
            decision.direction,
            decision.size if decision.order else None,
        )


@pytest.mark.parametrize("name", ["plain", "abstaining"])
def test_it_follows_the_policy_from_real_positions(name, request, exported):
    run = request.getfixturevalue(name)
    policy = foxrl.load_policy(run.folder)
    decisions = [
        policy.step(row, units=share * 10_000 / row["open"], fill_price=row["open"])
        for row, share in zip(run.rows(), [0, 0.25, -1, 0.5, 0] * 20, strict=False)
    ]
    actions, values = answers(exported(run)[0], decisions)
    assert actions.tolist() == [one.action for one in decisions]
    assert (set(actions) == {0, 12}) == (name == "abstaining")
    np.testing.assert_allclose(values, [one.q_values for one in decisions], atol=1e-5)


def test_a_trusted_network_and_its_forecast_trade_the_env_as_the_live_policy_does(separate, exported, tmp_path):
    run = separate.copied(tmp_path / "rules", flat_overnight=False, slippage=5e-5)
    (model, description), bars = exported(run), run.bars("CCC", 0, 300)
    with pytest.warns(UserWarning, match="With fewer than"):
        decisions = replayed(run.folder, bars.to_dict("records"))[32:-1]
    env = gymnasium.make(description["inputs"][0]["env"], data=foxrl.load_bars(bars, features=["spread"]))
    observation, _ = env.reset()
    for decision in decisions:
        (action,), (values,) = model.run(["action", "q_values"], {"observation": observation[None]})
        assert action == decision.action
        np.testing.assert_allclose(values, decision.q_values, atol=1e-5)
        observation, *_ = env.step(action)
    assert len({one.action for one in decisions}) > 2


def test_without_the_extra_it_says_what_to_install(plain, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "foxrl.live.onnx_graph", raising=False)
    assert main(["export", f"run={plain.folder}"]) == 2
    assert "pip install onnx" in capsys.readouterr().err
