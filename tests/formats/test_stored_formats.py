"""What an earlier release stored opens in this one. A format's folder is never edited, only added.

Each holds made-up bars, a run and a study of them (without their reports), and a live policy's state after bar 599.
From format 2 on there is also a portfolio's run, with a live state and a paper journal after its time 359.
From format 3 on there are also runs of a user's own code, and one of them has a paper journal after bar 599.
From format 5 on there are also a blend with a journal, a rule with stops and its live state, a ranked model on a
universe, and an agent with a window, quantiles and a loss of its own.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import foxrl
from foxrl import migrations
from foxrl.cli import main
from foxrl.files import FORMAT_VERSION, read_arrays

FIRST_TEST_BAR, FIRST_TEST_TIME, BARS_IN_STATE = 560, 320, 40
with_portfolio = pytest.mark.parametrize("stored", range(2, FORMAT_VERSION + 1), indirect=True)
with_own_code = pytest.mark.parametrize("stored", range(3, FORMAT_VERSION + 1), indirect=True)
with_research = pytest.mark.parametrize("stored", range(5, FORMAT_VERSION + 1), indirect=True)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / str(request.param), tmp_path / "stored")
    monkeypatch.chdir(tmp_path / "stored")
    sys.modules.pop("stored_code", None)  # each format has its own


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def rows_of(folder, split="test"):
    return pd.read_csv(Path(folder, "equity.csv")).query("split == @split")


def replayed(policy, first):
    bars = foxrl.load_bars("bars.csv", features=["signal"]).to_frame()
    return [policy.step(bar) for bar in bars.iloc[first:].itertuples()]


def test_the_policy_makes_its_decisions_again(stored):
    decisions, expected = replayed(foxrl.load_policy("run"), FIRST_TEST_BAR), rows_of("run")
    assert expected["action"].nunique() > 2
    assert [decision.action for decision in decisions] == expected["action"].tolist()
    np.testing.assert_allclose([decision.equity for decision in decisions], expected["equity"], rtol=1e-12)


def test_a_live_state_goes_on(stored):
    policy = foxrl.load_policy("run")
    policy.load_state("live_state.json")
    decisions = replayed(policy, FIRST_TEST_BAR + BARS_IN_STATE)
    np.testing.assert_allclose([one.equity for one in decisions], rows_of("run")["equity"][BARS_IN_STATE:], rtol=1e-12)


@pytest.mark.parametrize(("command", "folder"), [("train", "run"), ("study", "study")])
def test_resuming_gives_the_stored_results_with_no_training(stored, command, folder, capsys):
    before, rows = summary_of(folder), rows_of(folder)
    Path(folder, "summary.json").unlink()
    assert main([command, f"resume={folder}", "data.path=bars.csv"]) == 0
    assert "Resuming" in capsys.readouterr().out
    assert summary_of(folder)["weights_sha256"] == before["weights_sha256"]
    pd.testing.assert_frame_equal(rows_of(folder), rows)


def test_the_run_can_be_extended(stored, capsys):
    transitions = summary_of("run")["transitions"]
    assert main(["train", "resume=run", "data.path=bars.csv", "train.epochs=4"]) == 0
    assert "epoch 3:" not in capsys.readouterr().out
    assert summary_of("run")["transitions"] == transitions * 4 // 3


@pytest.mark.parametrize("folder", ["run", "study"])
def test_the_other_commands_open_it(stored, folder):
    pytest.importorskip("onnx")
    assert main(["evaluate", f"run={folder}", "data.path=bars.csv", "run_dir=out"]) == 0
    assert summary_of("out")["weights_sha256"] == summary_of(folder)["weights_sha256"]
    assert main(["predict", f"run={folder}", "data.path=bars.csv"]) == 0
    assert main(["export", f"run={folder}"]) == 0


@with_portfolio
@pytest.mark.parametrize("skipped", [0, BARS_IN_STATE])
def test_a_portfolio_and_its_live_state_trade_as_they_did(stored, skipped):
    policy, times = foxrl.load_policy("portfolio"), [*foxrl.load_bars("panel.csv").to_frame().groupby("time")]
    if skipped:
        policy.load_state("portfolio_state.json")
    equity = [policy.step(bars).equity for _, bars in times[FIRST_TEST_TIME + skipped :]]
    expected = pd.read_csv("portfolio/portfolio.csv").query("split == 'test'")["equity"]
    assert expected.nunique() > BARS_IN_STATE
    np.testing.assert_allclose(equity, expected[skipped:], rtol=1e-12)


@with_portfolio
def test_a_paper_journal_goes_on(stored):
    journal = Path("portfolio/paper/journal.csv")
    before = journal.read_bytes()
    assert main(["paper", "run=portfolio", "data.path=panel.csv"]) == 0
    assert journal.read_bytes().startswith(before)
    expected = pd.read_csv("portfolio/portfolio.csv").query("split == 'test'")["equity"]
    np.testing.assert_allclose(pd.read_csv(journal).query("event == 'equity'")["equity"], expected, rtol=1e-9)


@with_portfolio
def test_a_portfolios_run_resumes_to_its_stored_weights(stored):
    before = pd.read_csv("portfolio/weights.csv")
    Path("portfolio/summary.json").unlink()
    assert main(["train", "resume=portfolio", "data.path=panel.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("portfolio/weights.csv"), before)


@with_own_code
@pytest.mark.parametrize(
    ("folder", "file", "first", "table"),
    [
        ("rule", "panel.csv", FIRST_TEST_TIME, "portfolio.csv"),
        ("model", "bars.csv", FIRST_TEST_BAR, "portfolio.csv"),
        ("agent", "bars.csv", FIRST_TEST_BAR, "equity.csv"),
    ],
)
def test_a_users_own_policy_trades_as_it_did(stored, folder, file, first, table):
    features, columns = ("stored_code:momentum", []) if folder == "rule" else (None, ["signal"])
    policy = foxrl.load_policy(folder, f"stored_code:{folder}", features)
    times = [*foxrl.load_bars(file, features=columns).to_frame().groupby("time")]
    expected = pd.read_csv(Path(folder, table)).query("split == 'test'")["equity"]
    assert expected.nunique() > BARS_IN_STATE
    np.testing.assert_allclose([policy.step(bars).equity for _, bars in times[first:]], expected, rtol=1e-9)


@with_own_code
def test_a_policy_in_a_studys_shard_is_upgraded_as_one_in_its_own_file(stored):
    def upgraded(folder):
        content = read_arrays(Path(folder, "policy.safetensors"))
        shard = migrations.shard({"format_version": content["format_version"], "details": [{"policy": content}]})
        return shard["details"][0]["policy"]

    assert upgraded("rule")["setting"] == {}
    assert upgraded("model")["model"]["settings"]["horizon"] == "1"


@with_own_code
def test_a_paper_journal_of_a_users_own_policy_goes_on(stored):
    journal = Path("agent/paper/journal.csv")
    before = journal.read_bytes()
    assert main(["paper", "run=agent", "data.path=bars.csv", "strategy=stored_code:agent"]) == 0
    assert journal.read_bytes().startswith(before)
    equity = pd.read_csv(journal).query("event == 'equity'")["equity"]
    np.testing.assert_allclose(equity, rows_of("agent")["equity"], rtol=1e-9)


@pytest.mark.parametrize("stored", [1, 2, 3], indirect=True)
def test_a_run_from_before_format_4_takes_bars_at_face_value_and_borrows_for_nothing(stored):
    frame = pd.read_csv("bars.csv")
    frame.assign(dividend=(frame.index % 50 == 9) * 0.01, funding=0.01, multiplier=500).to_csv("more.csv", index=False)
    for name in ("bars", "more"):
        assert main(["evaluate", "run=run", f"data.path={name}.csv", f"run_dir={name}"]) == 0
    pd.testing.assert_frame_equal(rows_of("more"), rows_of("bars"))
    config = yaml.safe_load(Path("more/config.yaml").read_text())
    assert (config["data"]["literal"], config["env"]["margin_rate"]) == (True, 0)
    policy, rows = foxrl.load_policy("run"), foxrl.load_bars("bars.csv", features=["signal"]).to_frame()
    equity = [policy.step(bar).equity for bar in rows.assign(funding=0.01)[FIRST_TEST_BAR:].itertuples()]
    np.testing.assert_allclose(equity, rows_of("run")["equity"], rtol=1e-12)


@with_research
@pytest.mark.parametrize("folder", ["blend", "ranked"])
def test_a_policy_on_a_universe_trades_as_it_did(stored, folder):
    policy, frame = foxrl.load_policy(folder, f"stored_code:{folder}"), pd.read_csv("members.csv", parse_dates=["time"])
    equity = [policy.step(bars).equity for _, bars in [*frame.groupby("time")][FIRST_TEST_TIME:]]
    expected = pd.read_csv(Path(folder, "portfolio.csv")).query("split == 'test'")["equity"]
    assert expected.nunique() > BARS_IN_STATE
    np.testing.assert_allclose(equity, expected, rtol=1e-9)


@with_research
def test_a_blends_journal_and_the_state_of_a_rule_with_stops_go_on(stored):
    assert main(["paper", "run=blend", "data.path=members.csv", "strategy=stored_code:blend"]) == 0
    blend, bracket = (pd.read_csv(f"{name}/portfolio.csv").query("split == 'test'") for name in ("blend", "bracket"))
    journal = pd.read_csv("blend/paper/journal.csv").query("event == 'equity'")
    np.testing.assert_allclose(journal["equity"], blend["equity"], rtol=1e-9)
    policy, bars = foxrl.load_policy("bracket", "stored_code:bracket"), foxrl.load_bars("bars.csv").to_frame()
    policy.load_state("bracket_state.json")
    equity = [policy.step(bar).equity for bar in bars.assign(signal=0)[FIRST_TEST_BAR + BARS_IN_STATE :].itertuples()]
    np.testing.assert_allclose(equity, bracket["equity"][BARS_IN_STATE:], rtol=1e-9)


@with_research
def test_an_agent_with_a_window_and_quantiles_decides_as_it_did_and_trains_on(stored):
    expected = rows_of("ideas")["action"]
    assert expected.nunique() > 2
    assert [one.action for one in replayed(foxrl.load_policy("ideas"), FIRST_TEST_BAR)] == expected.tolist()
    loss = "agent.loss=torch.nn.functional:smooth_l1_loss"
    assert main(["train", "resume=ideas", "data.path=bars.csv", loss, "train.epochs=4"]) == 0
    assert summary_of("ideas")["epochs"] == 4


@with_research
def test_a_state_remembers_that_positions_were_reported(stored):
    policy = foxrl.load_policy("run")
    policy.load_state("reported_state.json")
    with pytest.raises(foxrl.FoxrlError, match="units"):
        replayed(policy, FIRST_TEST_BAR + 2)
