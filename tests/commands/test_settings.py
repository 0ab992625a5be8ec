"""Agents, waves, networks and the length of a run."""

import re

import numpy as np
import pytest
import torch

from tests.commands.running import assert_refused, assert_same_run, command, ensemble_of, resume, train

NETWORK = """
import torch

def make(observations):
    return torch.nn.Sequential(torch.nn.Linear(observations, 12), torch.nn.Tanh())
"""
# A replay that dwarfs the other buffers, so that a limit on memory settles how many agents fit.
THREE = ("train.agents=3", "train.replay=524288", "train.diagnostics=false")
ROOM_FOR_TWO = "train.memory_gb=0.06"


def test_the_seed_settles_the_run(tmp_path, device):
    first, again, other = (
        train(tmp_path / str(index), f"device={device}", f"seed={seed}") for index, seed in enumerate((7, 7, 8))
    )
    assert_same_run(again, first)
    assert other.summary["weights_sha256"] != first.summary["weights_sha256"]


def test_diagnostics_only_observe(tmp_path, device):
    on, off = (train(tmp_path / state, f"device={device}", f"train.diagnostics={state}") for state in ("true", "false"))
    assert off.summary["weights_sha256"] == on.summary["weights_sha256"]
    assert off.curves()["train/loss"] == on.curves()["train/loss"]
    assert "HEALTH_DIAG" not in off.out


def test_several_agents_give_an_ensemble_and_a_spread(tmp_path, unbroken, whole_report):
    run = train(tmp_path / "run", "train.agents=3")
    summary, weights = run.summary, ensemble_of(run).weights
    assert (summary["policy"]["members"], summary["transitions"]) == (3, 3 * unbroken.summary["transitions"])
    np.testing.assert_array_equal(weights[0], ensemble_of(unbroken).weights[0])
    # Each trader learns from the ensemble's forecast, so only without the networks is it the one of a single run.
    one, three = (train(tmp_path / f"{n}", "agent.trust=0", f"train.agents={n}", "env.fee=0").summary for n in (1, 3))
    assert three["agents"][0]["test"]["sharpe"] == pytest.approx(one["splits"]["test"]["sharpe"])
    assert one["splits"]["test"]["trades"]
    low, middle, high = sorted({agent["test"]["sharpe"] for agent in summary["agents"]})
    assert f"from {low:.2f} to {high:.2f}, with a median of {middle:.2f}" in run.out
    assert run.out.count("HEALTH_DIAG[1]") == 4


def test_waves_equal_one_launch(tmp_path, device):
    once = train(tmp_path / "once", *THREE, f"device={device}")
    waves = train(tmp_path / "waves", *THREE, f"device={device}", ROOM_FOR_TWO)
    assert "wave:" not in once.out
    assert re.findall(r"wave: agents (\d) to (\d)", waves.out) == [("1", "2"), ("3", "3")]
    assert waves.results() == once.results()


def test_a_run_in_waves_cannot_be_extended_and_is_left_as_it_was(tmp_path):
    run = train(tmp_path / "run", *THREE, ROOM_FOR_TWO)
    before, results = run.files(), run.results()
    assert_refused(command("train", f"resume={run.path}", "train.epochs=5"), "waves", "train.epochs=4")
    assert run.files() == before
    assert resume(run.path).results() == results


def test_a_users_own_network_trains_and_is_imported_only_when_asked(tmp_path, device):
    (tmp_path / "own_trunk.py").write_text(NETWORK)
    own = ("agent.network=own_trunk:make", f"device={device}", "data.bars=600", "train.epoch_steps=20")
    # With nothing to pay, a barely trained network still trades, so that there are trades to compare.
    own += ("env.fee=0", "env.slippage=0", "reward=pnl")
    longer, run = train(tmp_path / "longer", *own, "train.epochs=3"), train(tmp_path / "run", *own, "train.epochs=2")
    assert "torch" in run.summary["learner"]
    assert_refused(command("train", f"resume={run.path}"), "agent.network=own_trunk:make")
    assert_same_run(resume(run.path, own[0], "train.epochs=3"), longer)


def test_a_users_own_network_is_evaluated_on_one_thread_and_the_callers_number_returns(tmp_path, monkeypatch):
    (tmp_path / "own_trunk.py").write_text(NETWORK)
    counts = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    short = "data.bars=200", "train.epoch_steps=5", "train.epochs=1"
    train(tmp_path / "run", "agent.network=own_trunk:make", "agent.forecast=false", *short)
    assert counts
    assert counts == [1, 7] * (len(counts) // 2)


@pytest.mark.parametrize("hidden", ["[24]", "[33,7,50]", "[128,128]"])
def test_other_hidden_shapes_learn_a_strong_edge(tmp_path, device, hidden, strong_edge):
    run = train(tmp_path / "run", f"device={device}", f"agent.hidden={hidden}", strong_edge, "train.epochs=8")
    assert run.summary["diagnosis"]["code"] == "doubtful"  # it stands out, and is too good to be true


def test_patience_counts_epochs_since_the_best(tmp_path):
    agent = train(tmp_path / "run", "train.epochs=200", "train.patience=3", "agent.trader=false").summary["agents"][0]
    assert agent["epochs"] == agent["best_epoch"] + 3


def test_a_traders_patience_is_renewed_only_by_a_gain_that_matters(tmp_path, monkeypatch):
    monkeypatch.setattr("foxrl.agents.dqn.trainer._LEAST_GAIN", 1e6)
    assert train(tmp_path / "run", "train.epochs=200", "train.patience=3").summary["epochs"] == 1 + 3


def test_the_budget_in_passes_ends_the_run(tmp_path):
    run = train(tmp_path / "run", "train.epochs=200", "train.max_passes=4")
    *_, before, last = (value for _, value in run.curves()["train/passes"])
    assert before < 4 <= last == pytest.approx(run.summary["passes"])
    assert f"passes={last:.1f}" in run.out


@pytest.mark.gpu
def test_traders_that_the_host_scores_make_the_run_that_the_gpu_would(tmp_path, monkeypatch):
    overrides = "device=cuda", "train.agents=2", "data=panel_trend", "data.bars=1000", "agent.trust=1"
    monkeypatch.setattr("foxrl.agents.dqn.scoring._HOST_BARS", 2**30)
    on_host = train(tmp_path / "host", *overrides)
    monkeypatch.setattr("foxrl.agents.dqn.scoring._HOST_BARS", 0)
    assert_same_run(train(tmp_path / "gpu", *overrides), on_host)
    assert on_host.summary["splits"]["validation"]["trades"] > 0
