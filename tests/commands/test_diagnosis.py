"""Each collapse and each diagnosis, caused by a real run."""

import re

import pytest

from foxrl.agents.dqn.collapse import EPOCHS_IN_A_ROW
from tests.commands.running import assert_same_run, bars_frame, command, finished, resume, saved, small

SEEDS = (0, 1)
# The forecast would make up for most of these faults of the network.
NETWORK_ALONE = "agent.forecast=false"
RUNAWAY = "agent.learning_rate=100 agent.weight_decay=0 agent.input_penalty=0 agent.popart_rate=1e-9 agent.discount=0.5"


def run(path, overrides, seed=0):
    """The defaults, as a user has them, on fewer bars and epochs."""
    base = ("device=cpu", "data.bars=20000", "train.epochs=8", "train.patience=0", f"seed={seed}", f"data.seed={seed}")
    return finished(path, command("train", *small(*overrides.split(), f"run_dir={path}", base=base)))


def announced(folder):
    return {name: int(epoch) for epoch, name in re.findall(r"^COLLAPSE\[(\d+)\]: (\w+): ", folder.out, re.MULTILINE)}


CAUSES = {
    "shaping": ("reward=reference", "shaping_punishes_trades", None, "reward=pnl"),
    "custom_penalty": ("reward.custom=-turnover", "shaping_punishes_trades", "never_in_market", "reward.custom=null"),
    "tiny_edge": ("data=small_edge data.bars=100000 train.epochs=4", "costs_exceed_edge", None, "env.fee"),
    "huge_fee": ("env.fee=0.02", "costs_exceed_edge", "only_hold", "env.fee"),
    "memorising": (
        "data=noise data.bars=3000 agent.input_penalty=0 reward=pnl",
        "memorised",
        None,
        "agent.input_penalty",
    ),
    "not_learning": (
        "data=trend data.bars=50000 agent.learning_rate=1e-9 train.epochs=1",
        "missed_edge",
        None,
        "epochs",
    ),
    "paid_to_trade": ("data=noise reward.custom=turnover", "shaping_pays", "churning", "reward.custom=null"),
    "paid_to_be_long": ("data=noise reward.custom=position", "shaping_pays", "one_side", "reward.custom=null"),
    "runaway": (f"data=noise {RUNAWAY}", "diverged", "diverging", "agent.learning_rate=10"),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_named_with_an_override_to_try(tmp_path, cause, seed):
    overrides, code, collapse, advice = CAUSES[cause]
    folder = run(tmp_path / "run", f"{NETWORK_ALONE} {overrides}", seed)
    diagnosis = folder.summary["diagnosis"]
    assert diagnosis["code"] == code
    assert advice in diagnosis["sentences"][-1]
    assert all(text in folder.out for text in (diagnosis["headline"], *diagnosis["sentences"]))
    if code == "costs_exceed_edge":
        left = float(re.search(r"\) it is (-?\d+\.\d)", folder.out)[1])
        assert ("within luck" in diagnosis["headline"]) == (left > 0) or left == 0
    if collapse:
        assert collapse in diagnosis["collapses"]
        assert announced(folder)[collapse] >= EPOCHS_IN_A_ROW


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("market", ["data=noise data.bars=2000", "data=noise", "data=rough_noise env.fee=0.003"])
def test_noise_is_blamed_on_nothing(tmp_path, market, seed):
    code = run(tmp_path / "run", market, seed).summary["diagnosis"]["code"]
    assert code in ("nothing_found", "not_confirmed", "one_side")


def test_staying_flat_is_not_called_proof_that_there_is_nothing(tmp_path):
    folder = run(tmp_path / "run", "data=noise")
    assert folder.summary["diagnosis"]["code"] == "nothing_found"
    assert "This does not show that there is no edge" in folder.out
    assert "a signal of your own" in folder.out


def test_somebody_who_gave_signals_is_not_told_to_try_one(tmp_path):
    bars = saved(bars_frame(3000, "column", strength=0), tmp_path / "bars.parquet")
    folder = run(tmp_path / "run", f"{bars} data.features=[signal,decoy] train.epochs=1")
    assert "Try other columns in data.features" in folder.summary["diagnosis"]["sentences"][-1]


def test_the_advice_names_the_cost_that_is_paid(tmp_path, strong_edge):
    diagnosis = run(
        tmp_path / "run", f"{strong_edge} env.commission=2 env.fee=0 env.slippage=0 train.epochs=1"
    ).summary["diagnosis"]
    assert diagnosis["code"] == "costs_exceed_edge"
    assert "lower env.commission. Otherwise" in diagnosis["sentences"][-1]


def test_a_fortune_on_the_training_bars_alone_is_memorised(tmp_path):
    """Daily bars, on which a gap of two in the Sharpe ratio is only three or four standard errors."""
    bars, after = bars_frame(5000, "weak_reversal", strength=2.5), bars_frame(5000, "daily_noise")
    prices = ["open", "high", "low", "close"]
    bars.loc[3000:, prices] = after[prices] * bars.close[2999] / after.close[2999]
    summary = run(tmp_path / "run", f"{saved(bars, tmp_path / 'bars.parquet')} train.epochs=1").summary
    assert summary["diagnosis"]["code"] == "memorised"
    assert "on the training bars (Sharpe ratio" in " ".join(summary["diagnosis"]["sentences"])
    assert summary["policy"]["trust"] == 0
    assert "input_penalty" not in summary["diagnosis"]["sentences"][-1]


def test_a_strong_edge_stands_out_and_is_no_collapse(tmp_path, strong_edge):
    folder = run(tmp_path / "run", f"{strong_edge} train.stop_on_collapse=true")
    assert (folder.summary["diagnosis"]["code"], folder.summary["epochs"]) == ("doubtful", 8)
    assert announced(folder) == {}


def test_a_rising_market_is_not_called_an_edge(tmp_path):
    rising = saved(bars_frame(6000, "rough_noise", strength=100), tmp_path / "rising.parquet")
    summary = run(tmp_path / "run", f"{rising} {NETWORK_ALONE}").summary
    assert summary["splits"]["test"]["total_return"] > 1
    assert summary["diagnosis"]["code"] == "one_side"
    test = summary["splits"]["test"]
    # The random agent keeps the policy's exposure, and so shares in the drift.
    assert test["random"]["sharpe"] == pytest.approx(test["sharpe"], rel=0.2)


def test_an_edge_that_ends_before_the_test_bars_is_not_confirmed(tmp_path):
    bars, after = bars_frame(6000, strength=4), bars_frame(6000, "noise")
    prices = ["open", "high", "low", "close"]
    bars.loc[4800:, prices] = after[prices] * bars.close[4799] / after.close[4799]
    diagnosis = run(tmp_path / "run", saved(bars, tmp_path / "ends.parquet")).summary["diagnosis"]
    assert diagnosis["code"] == "not_confirmed"
    assert "nothing to find" not in " ".join(diagnosis["sentences"])


def test_a_collapse_can_stop_the_run_and_the_run_can_go_on(tmp_path):
    churning = "data=noise data.bars=3000 reward.custom=turnover"
    whole, stopped = run(tmp_path / "whole", churning), run(tmp_path / "run", f"{churning} train.stop_on_collapse=true")
    assert whole.out.count("COLLAPSE") == 1
    assert stopped.summary["epochs"] == announced(stopped)["churning"] == announced(whole)["churning"] < 8
    assert resume(stopped.path).summary["epochs"] == announced(stopped)["churning"]
    assert_same_run(resume(stopped.path, "train.stop_on_collapse=false"), whole)


def test_without_diagnostics_the_diagnosis_says_what_it_could_not_see(tmp_path):
    folder = run(tmp_path / "run", "data=noise reward=reference train.diagnostics=false train.epochs=2")
    assert "shaping and the values were not examined" in folder.out
