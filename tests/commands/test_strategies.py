"""The built-in strategies as users have them, from training through a resume to an evaluation."""

import pytest

import foxrl
from tests.commands.running import assert_same_run, command, ensemble_of, finished, resume, train


def assert_evaluates_as_it_tested(run):
    test = run.summary["splits"]["test"]
    again = foxrl.evaluate(run.path, overrides=["device=cpu"], quiet=True).summary
    assert test["trades"] > 0
    assert again["weights_sha256"] == run.summary["weights_sha256"]
    for key in ("start", "end", "trades", "total_return"):
        assert again["splits"]["test"][key] == test[key]


def test_the_default_agent_is_trained_extended_and_evaluated(tmp_path, strong_edge):
    longer, run = (
        finished(tmp_path / name, command("train", strong_edge, "device=cpu", epochs, f"run_dir={name}"))
        for name, epochs in (("longer", "train.epochs=3"), ("run", "train.epochs=1"))
    )
    assert_same_run(resume(run.path, "train.epochs=3"), longer)
    assert (run.summary["strategy"], run.summary["diagnosis"]["code"]) == ("dqn", "doubtful")
    assert_evaluates_as_it_tested(run)


@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_the_linear_strategy_is_trained_and_leaves_a_policy(tmp_path, strong_panel, portfolio, whole_report):
    arguments = ("strategy=linear", strong_panel, f"portfolio={portfolio}", "device=cpu", "run_dir=run")
    run = finished(tmp_path / "run", command("train", *arguments))
    summary = run.summary
    assert (summary["strategy"], summary["diagnosis"]["code"]) == ("linear", "doubtful")
    assert (summary["epochs"], summary["transitions"]) == (0, 0)
    assert "warning" not in run.out
    assert "epoch" not in run.out
    assert not list(run.path.glob("checkpoint*"))
    assert len(ensemble_of(run)) == 0
    assert_evaluates_as_it_tested(run)
    assert command("predict", "run=run", strong_panel).status == 0

    results = run.results()
    assert resume(run.path).results() == results


def test_the_linear_strategy_is_the_agents_baseline_and_ignores_its_keys(tmp_path, strong_edge):
    agent, linear = (train(tmp_path / name, strong_edge, f"strategy={name}") for name in ("dqn", "linear"))
    assert "warning: strategy=linear does not use agent.hidden, " in linear.out
    for name, split in linear.summary["splits"].items():
        assert agent.summary["splits"][name]["linear"]["total_return"] == split["total_return"] > 0
