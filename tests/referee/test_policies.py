"""Every kind of strategy leaves a policy, which trades live, on paper and on sealed bars as in its evaluation."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import foxrl
from foxrl.agents.user import skops_format
from foxrl.cli import main
from foxrl.data.synthetic import make_market
from tests.referee import mine

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than")

ONE = make_market("weak_reversal", 900, strength=8).bars
_MANY = make_market("panel_reversal", 600, strength=12).bars
# One symbol starts among the test bars, and one ends among them.
PANEL = replace(_MANY, series=(*_MANY.series[:3], _MANY.series[3][485:], _MANY.series[4][:540]))
QUICK_DQN = {"train.epochs": 2, "train.epoch_steps": 20, "agent.trust": 1}
SHARED = {"portfolio": "shared"}


def kind(bars, strategy, features=None, **settings):
    own = {"strategy": f"tests.referee.mine:{strategy}" if hasattr(mine, strategy) else None}
    own |= {"features": features and f"tests.referee.mine:{features}"}
    code = {key: name for key, name in own.items() if name}
    return bars, code, settings | ({} if "strategy" in code else {"strategy": strategy})


KINDS = {
    "rule": kind(ONE, "rule"),
    "slow rule": kind(PANEL, "trend_rule"),
    "rule across symbols": kind(PANEL, "ranking_rule", **{"env.delay": 1}),
    "rule with features": kind(PANEL, "feature_rule", "momentum"),
    "ridge": kind(PANEL, "ridge"),
    "ridge with features": kind(ONE, "ridge", "momentum"),
    "trees": kind(ONE, "trees"),
    "model that is fitted again": kind(ONE, "least_squares"),
    "agent that is fitted again": kind(ONE, "agent"),
    "agent with save and load": kind(ONE, "saved_agent", "momentum", **{"env.fill": "close"}),
    "agent of a portfolio": kind(PANEL, "saved_agent", **SHARED),
    "linear": kind(ONE, "linear"),
    "linear portfolio with features": kind(PANEL, "linear", "momentum", **SHARED),
    "dqn with features": kind(ONE, "dqn", "momentum", **QUICK_DQN),
}


class Trained:
    def __init__(self, bars, code, settings, command=foxrl.train):
        self.code, self.frame = code, bars.to_frame()
        self.frame.to_parquet("bars.parquet")
        overrides = settings | {"run_dir": "run", "device": "cpu"}
        self.summary = command("bars.parquet", overrides=overrides, quiet=True, **code).summary
        self.first = pd.Timestamp(self.summary["splits"]["test"]["start"])

    def command(self, name, *overrides, run="run"):
        return main([name, f"run={run}", *overrides, *(f"{key}={value}" for key, value in self.code.items())])


@pytest.fixture(params=KINDS)
def case(request):
    return KINDS[request.param]


def equity_of(folder):
    file = Path(folder, "portfolio.csv") if Path(folder, "portfolio.csv").exists() else Path(folder, "equity.csv")
    return pd.read_csv(file).query("split == 'test'")["equity"].to_numpy()


def journal_equity(folder):
    return pd.read_csv(Path(folder, "paper", "journal.csv")).query("event == 'equity'")["equity"].to_numpy()


def test_the_test_bars_give_the_evaluations_equity_live_and_in_each_command(case, capsys):
    run = Trained(*case)
    expected, test = equity_of("run"), run.frame[run.frame.time >= run.first]
    assert len(np.unique(expected)) > len(expected) / 2

    policy, equity = foxrl.load_policy("run", **run.code), []
    for count, (_, bars) in enumerate(test.groupby("time")):
        if count == 50:  # a restart
            policy.save_state("state.json")
            policy = foxrl.load_policy("run", **run.code)
            policy.load_state("state.json")
        equity.append((last := policy.step(bars)).equity)
    np.testing.assert_allclose(equity, expected, rtol=1e-9)

    assert run.command("evaluate", "run_dir=again") == 0
    np.testing.assert_allclose(equity_of("again"), expected, rtol=1e-9)

    test.to_parquet("test.parquet")
    capsys.readouterr()
    assert run.command("predict", "data.path=test.parquet", "format=json") == 0
    predicted = json.loads(capsys.readouterr().out)
    if "action" in predicted:
        assert predicted["action"] == last.action
    else:  # sized for the run's cash
        orders = {name: units * predicted["equity"] / last.equity for name, units in last.orders.items()}
        assert predicted["orders"] == pytest.approx(orders, rel=1e-6)


def test_sealed_bars_paper_and_refit(case):
    bars, code, settings = case
    holdout, refitted = (str(bars.series[0].time[bar])[:10] for bar in (-30, -10))
    run = Trained(bars, code, settings | {"data.holdout": holdout})
    assert run.command("evaluate", "unseal=true", "run_dir=sealed") == 0
    assert len(equity_of("sealed")) == 30

    assert run.command("paper", "data.path=bars.parquet", f"data.end={refitted}") == 0
    before = journal_equity("run")
    assert len(before) == 22
    assert len(np.unique(before)) > 10
    assert run.command("refit", "data.path=bars.parquet", f"data.end={refitted}", "run_dir=new") == 0
    assert run.command("paper", "data.path=bars.parquet", run="new") == 0
    after = journal_equity("new")
    assert (len(after), after[:22].tolist()) == (31, before.tolist())


@pytest.mark.parametrize("name", ["rule with features", "ridge", "agent with save and load", "agent of a portfolio"])
def test_a_study_leaves_a_policy_that_paper_trades_as_it_steps(name):
    bars, code, settings = KINDS[name]
    end = bars.series[0].time[-21]
    study = {"study.folds": 2, "study.nulls": 1, "data.end": str(end)[:10]}
    run = Trained(bars, code, settings | study, foxrl.study)
    assert run.command("paper", "data.path=bars.parquet") == 0

    policy, is_new = foxrl.load_policy("run", **code), run.frame.time >= end
    policy.warm_up(run.frame[~is_new])
    equity = [policy.step(bars).equity for _, bars in run.frame[is_new].groupby("time")]
    assert len(set(equity)) > 10
    np.testing.assert_allclose(journal_equity("run"), equity, rtol=1e-9)


@pytest.mark.parametrize("key", ["strategy", "features"])
def test_a_folder_makes_foxrl_import_nothing(key, capsys, monkeypatch):
    run = Trained(*KINDS["rule with features"])
    monkeypatch.delitem(sys.modules, "tests.referee.mine")
    with pytest.raises(foxrl.FoxrlError, match="name it again"):
        foxrl.load_policy("run", **{other: name for other, name in run.code.items() if other != key})
    for command in ("evaluate", "predict", "paper", "refit"):
        assert main([command, "run=run", "data.path=bars.parquet"]) == 2
        assert "imports only when asked" in capsys.readouterr().err
    assert "tests.referee.mine" not in sys.modules


@pytest.mark.parametrize(
    ("name", "changed", "message"),
    [
        ("rule", {"strategy": foxrl.Rule(lambda frame: mine.fade(frame) * 0.9)}, "now decides otherwise"),
        ("rule", {"strategy": mine.ridge}, "was made by a foxrl.Rule"),
        ("ridge with features", {"features": lambda frame: mine.momentum(frame) * 2}, "now decides otherwise"),
        ("trees", {"strategy": mine.ridge}, "was trained with regressor=HistGradientBoostingRegressor"),
        ("agent with save and load", {"strategy": mine.agent}, "its save= and load= again"),
        (
            "agent that is fitted again",
            {"strategy": foxrl.EnvAgent(lambda *given: mine.Threshold(1.0))},
            "now decides otherwise.*fitted again",
        ),
    ],
)
def test_changed_code_is_refused(name, changed, message):
    run = Trained(*KINDS[name])
    with pytest.raises(foxrl.FoxrlError, match=message):
        foxrl.load_policy("run", **run.code | changed)


def test_code_that_was_handed_over_in_python_is_asked_for_again():
    foxrl.train(ONE, {"run_dir": "run"}, mine.feature_rule, mine.momentum, quiet=True)
    with pytest.raises(foxrl.FoxrlError, match="Give it again"):
        foxrl.load_policy("run")
    # The same decisions under another name are the same policy.
    again = foxrl.evaluate("run", ONE, (), mine.feature_rule, lambda frame: mine.momentum(frame), quiet=True)
    assert again.summary["splits"]["test"]["trades"] > 100


def test_a_stored_model_is_not_fitted_again(monkeypatch):
    run = Trained(*KINDS["ridge"])
    monkeypatch.delattr(Ridge, "fit")
    monkeypatch.setattr(Ridge, "fit", lambda *given: pytest.fail("fitted again"), raising=False)
    assert foxrl.load_policy("run", **run.code).step(run.frame[run.frame.time == run.first]).weights


@pytest.mark.parametrize("foreign", [mine.Threshold(1.0), mine.fade, print])
def test_a_stored_model_may_hold_nothing_foreign_to_the_regressor(foreign):
    from skops import io

    model = Ridge().fit([[0], [1]], [0, 1])
    assert skops_format.loads(io.dumps(model), Ridge()).coef_ == model.coef_
    model.predict = foreign
    with pytest.raises(foxrl.FoxrlError, match="no part of the regressor"):
        skops_format.loads(io.dumps(model), Ridge())


def test_weights_leave_no_policy():
    table = -np.sign(ONE.to_frame().pivot(index="time", columns="symbol", values="close").diff())
    run = foxrl.train(ONE, strategy=foxrl.Weights(table), quiet=True)
    with pytest.raises(foxrl.FoxrlError, match="cannot decide on other bars"):
        foxrl.load_policy(run.run_dir)
