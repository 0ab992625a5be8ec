"""Each of these strategies leaves a policy, which trades live, on paper and after a refit as in its evaluation."""

import json

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.cli import main
from tests.research import panels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAME = panels.ragged(panels.panel(symbols=6))
LATEST = str(FRAME.time[494].date())
CASES = {
    "ranker": {"portfolio.top_k": 2, "portfolio.neutral_groups": True},
    "searched": {"env.delay": 1},
    "stopped": {"env.delay": 1},
    "blend": {"portfolio.max_gross": 1.5},
}


def account_of(run):
    return run.portfolio.query("split == 'test'").equity.to_numpy()


@pytest.mark.parametrize("name", CASES)
def test_live_and_each_command_trade_as_the_run_did(name, capsys):
    strategy, code = getattr(panels, name), f"strategy=tests.research.panels:{name}"
    FRAME.to_parquet("bars.parquet")
    settings = panels.COLUMNS | CASES[name] | {"run_dir": "run", "device": "cpu", "data.end": LATEST}
    run = foxrl.train("bars.parquet", settings, code.partition("=")[2], quiet=True)
    expected, test = account_of(run), FRAME[FRAME.time.between(run.weights.index[0], LATEST)]
    assert len(np.unique(expected)) > len(expected) / 2

    policy, decisions, gone = foxrl.load_policy("run", strategy), [], test[test.symbol == "S05"].time.max()
    for count, (time, bars) in enumerate(test.groupby("time")):
        if count % 30 == 29:  # a restart
            policy.save_state("state.json")
            policy = foxrl.load_policy("run", strategy)
            policy.load_state("state.json")
        decisions.append(policy.step(bars, ended=["S05"] * (time == gone)))
    np.testing.assert_allclose([one.equity for one in decisions], expected, rtol=1e-9)

    again = foxrl.evaluate("run", strategy=strategy, quiet=True)
    np.testing.assert_allclose(account_of(again), expected, rtol=1e-9)
    assert again.summary["splits"]["test"]["ic"] == pytest.approx(run.summary["splits"]["test"]["ic"])
    for part, figures in run.summary.get("parts", {}).items():
        assert again.summary["parts"][part]["adds"] == pytest.approx(figures["adds"])

    last = [one for one in decisions if (one.limits and one.stops if name == "stopped" else one.orders)][-1]
    test[test.time <= last.time].to_parquet("test.parquet")
    assert main(["predict", "run=run", "data.path=test.parquet", "format=json", code]) == 0
    predicted = json.loads(capsys.readouterr().out)
    for key in ("weights", "limits", "stops", "targets"):
        assert predicted[key] == pytest.approx(last.to_dict()[key], rel=1e-6)

    assert main(["paper", "run=run", "data.path=bars.parquet", f"data.end={FRAME.time[497].date()}", code]) == 0
    assert (
        main(["refit", "run=run", "data.path=bars.parquet", f"data.end={FRAME.time[497].date()}", "run_dir=new", code])
        == 0
    )
    assert main(["paper", "run=new", "data.path=bars.parquet", code]) == 0
    events = pd.read_csv("new/paper/journal.csv").event.value_counts()
    assert (events["equity"], events["order"] > 0, "levels" in events) == (6, True, name == "stopped")


def test_a_separate_account_is_told_to_leave_with_the_universe():
    own = panels.panel(symbols=1, strength=1)
    run = foxrl.train(own, panels.COLUMNS | {"device": "cpu", "data.allow_lookahead": True}, "linear", quiet=True)
    policy, test = foxrl.load_policy(run.run_dir), own.tail(len(run.weights))
    decisions = [policy.step(bar) for bar in test.to_dict("records")]
    assert [one.equity for one in decisions] == run.equity.equity.tail(len(test)).tolist()
    assert any(one.size for one in decisions)
    assert not any(one.size for one, member in zip(decisions, test.member, strict=True) if not member)
    policy = foxrl.load_policy(run.run_dir)
    policy.warm_up(own[:-1])
    with pytest.raises(foxrl.FoxrlError, match=r"no 'member' \(data.universe\)"):
        policy.step(own.drop(columns="member").iloc[-1])
    assert policy.step(own.assign(member="yes").iloc[-1]).size != 0


def test_a_real_fill_takes_its_orders_stop_which_is_then_the_brokers_to_fill():
    def enter(frame):
        first = frame.time == FRAME.time[400]
        return pd.DataFrame({"weight": np.where(first, 0.5, np.nan), "stop": (frame.close * 1.2).where(first)})

    own, rule = FRAME[FRAME.symbol == "S01"], foxrl.Rule(enter)
    policy = foxrl.load_policy(foxrl.train(own, strategy=rule, quiet=True).run_dir, rule)
    ordered = policy.step(own.iloc[400], units={})
    filled = policy.step(own.iloc[401], units=ordered.orders, fill_prices={"S01": own.open.iloc[401]})
    assert ordered.stops == filled.stops == {"S01": own.close.iloc[400] * 1.2}
    assert filled.units == ordered.orders
    halved = own.iloc[402].to_dict() | (own.iloc[402][["open", "high", "low", "close"]] / 2).to_dict()
    split = policy.step(halved, units={"S01": 2 * filled.units["S01"]}, split={"S01": 2})
    assert split.stops == pytest.approx({"S01": filled.stops["S01"] / 2})
