"""A rule's grid, and several strategies in one account."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.agents.policy import AccountState
from foxrl.agents.user.blend import equal_risk
from foxrl.data.splits import Rows
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.store.policy import StoredPolicy
from tests.research.panels import COLUMNS, blend, by_value, changed_after, panel, ragged, searched, trend, wide

FRAME = panel(symbols=6)
FREE = {f"env.{name}": 0 for name in ("fee", "slippage", "borrow_rate", "margin_rate")}
SIGNED = foxrl.Rule(lambda frame, side: side * by_value(frame), grid={"side": [-1, 1]})


def study(strategy, frame=FRAME, **settings):
    overrides = COLUMNS | {"study.folds": 3, "study.nulls": 0, "device": "cpu"} | settings
    return foxrl.study(frame, strategy, overrides, quiet=True)


def train(strategy, frame=FRAME, **settings):
    return foxrl.train(frame, COLUMNS | {"device": "cpu"} | settings, strategy, quiet=True)


def test_each_fold_chooses_by_its_past_and_the_report_says_what(with_report):
    turned = FRAME.assign(value=FRAME.value.where(FRAME.time < FRAME.time[290], -FRAME.value))
    run = study(SIGNED, turned, **{"study.window": "rolling", "study.folds": 6})
    sides = [setting["side"] for setting in run.folds.setting]
    assert (sides[0], sides[-1], sorted(sides, reverse=True)) == (1, -1, sides)
    for fold in run.folds.itertuples():
        rows = turned[turned.time.between(fold.test_start, fold.test_end)]
        expected = wide(rows.assign(weight=fold.setting["side"] * by_value(rows) * rows.member), "weight")
        np.testing.assert_array_equal(run.weights[fold.test_start : fold.test_end], expected)
    page = (run.run_dir / "report.html").read_text(encoding="utf-8")
    assert [page.count(f"<td>side={side}</td>") for side in (1, -1)] == [sides.count(1), sides.count(-1)]
    assert run.summary["study"]["trials"] == 2
    assert study(SIGNED, turned).summary["study"]["trials"] == 4


def test_each_null_market_chooses_for_itself():
    scores = {
        len(sides) * sides[0]: study(foxrl.Rule(trend, {"side": sides}), **{"study.nulls": 6, "study.folds": 1})
        for sides in ([1], [-1], [1, -1])
    }
    up, down, both = (np.array(scores[key].summary["study"]["null_scores"]) for key in (1, -1, 2))
    assert ((both == up) ^ (both == down)).all()
    assert 0 < (both == up).sum() < 6


def test_a_new_setting_starts_with_its_own_standing_order():
    def once(frame, side):
        return (side * 0.5 * (frame.symbol == "S01")).where(frame.time.dt.year < 2016).where(frame.time.dt.day < 3)

    drift = np.exp(
        0.004 * np.minimum(FRAME.groupby("symbol").cumcount(), 1100 - 3 * FRAME.groupby("symbol").cumcount())
    )
    frame = FRAME.assign(**{name: FRAME[name] * drift for name in ("open", "high", "low", "close")})
    rule = foxrl.Rule(once, {"side": [1, -1]})
    run = study(rule, frame, **{"study.window": "rolling", "study.folds": 6})
    held = wide(run.equity.query("split == 'test'"), "position").S01
    sides = [setting["side"] for setting in run.folds.setting]
    assert {*sides} == {1, -1}
    assert np.sign(held[run.folds.test_end]).tolist() == sides

    # So does a refitted policy, whose account has begun under another.
    policy = StoredPolicy.load(run.run_dir, rule).policy
    market, last = MarketData(foxrl.load_bars(frame)), [Rows(1, 499, 500)]
    first = policy.decide(market, last, TradingOptions(), AccountState(True, memory=np.zeros(6, policy.memory_type(0))))
    second = policy.decide(market, last, TradingOptions(), AccountState(True, memory=first.memory))
    np.testing.assert_array_equal([*first.orders, *second.orders], [[0.5 * policy.setting["side"]], [np.nan]])


def test_no_choice_scale_or_weight_changes_with_later_bars():
    strategy, frame, time = blend, ragged(FRAME), FRAME.time[440]
    first, second = (study(strategy, rows, **{"study.folds": 2}) for rows in (frame, changed_after(frame, time)))
    assert first.folds.setting.tolist() == second.folds.setting.tolist()
    assert first.weights[:time].abs().sum(axis=None) > 1
    pd.testing.assert_frame_equal(first.weights[:time], second.weights[:time], check_exact=True)
    assert not first.weights.equals(second.weights)
    resumed = foxrl.study(frame, strategy, {"resume": first.run_dir}, quiet=True).summary
    assert (resumed["splits"], resumed.get("parts")) == (first.summary["splits"], first.summary.get("parts"))


def test_a_setting_that_looks_ahead_is_refused_by_name():
    rule = foxrl.Rule(lambda frame, lag: frame.groupby("symbol").noise.shift(lag), {"lag": [1, -1]})
    with pytest.raises(foxrl.FoxrlError, match=r"lag=-1\) looks ahead"):
        train(rule)


def test_a_rule_gets_its_values_as_they_were_given_also_once_it_is_stored():
    def weigh(frame, spans, kind, scale):
        assert (type(spans), type(spans[0]), kind, scale) == (tuple, int, "fast", None)
        return by_value(frame) * spans[0]

    rule = foxrl.Rule(weigh, {"spans": np.array([[1, 2], [-1, 2]]), "kind": ["fast"], "scale": [None]})
    run = train(rule)
    assert run.summary["policy"]["setting"] == {"spans": [1, 2], "kind": "fast", "scale": None}
    foxrl.load_policy(run.run_dir, rule)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"barz": [1]}, "unexpected keyword argument 'barz'. After the frame it takes bars, side"),
        ({"frame": [1]}, "does not fit its function"),
        ({"bars": []}, "gives bars no list of values"),
        ({"bars": 20}, "gives bars no list of values"),
        ({"bars": [5, 5]}, "repeats a value"),
        ({"bars": [np.mean]}, "cannot store"),
        ({"bars": range(10**9)}, "too many values"),
        ({"bars": range(40), "side": range(40)}, "1,600 combinations"),
        ([20, 60], "Give a list of values for each argument"),
    ],
)
def test_a_wrong_grid_is_refused_at_once(grid, message):
    with pytest.raises(foxrl.FoxrlError, match=message):
        foxrl.Rule(trend, grid=grid)


def test_a_blend_is_the_sum_of_its_parts_at_equal_risk_and_says_what_each_adds(with_report):
    weights = {"edge": by_value, "<b>noise": lambda frame: frame.noise * 5}
    run = train(foxrl.Blend({name: foxrl.Rule(rule) for name, rule in weights.items()}), **FREE)
    scales, parts = run.summary["policy"]["scales"], run.summary["parts"]
    tables = {
        name: wide(FRAME.assign(w=rule(FRAME) * scales[name] * FRAME.member), "w") for name, rule in weights.items()
    }
    np.testing.assert_allclose(run.weights, sum(tables.values()).loc[run.weights.index], atol=1e-12)

    past = [(one.shift() * wide(FRAME, "close").pct_change()).sum(axis=1)[1:300] for one in tables.values()]
    assert past[0].std() == pytest.approx(past[1].std())
    assert sum(past).std() * np.sqrt(261) == pytest.approx(0.1, rel=0.01)

    test = foxrl.load_bars(FRAME[FRAME.time >= run.weights.index[0]])
    free = {key.removeprefix("env."): 0 for key in FREE}
    edge, noise = (foxrl.backtest_portfolio(test, one.loc[run.weights.index], **free) for one in tables.values())
    alone = edge.returns.mean() / edge.returns.std() * run.summary["data"]["bars_per_year"] ** 0.5
    assert parts["edge"]["sharpe"] == pytest.approx(alone)
    assert parts["<b>noise"]["adds"] == pytest.approx(run.stats["sharpe"] - alone)
    assert parts["<b>noise"]["adds"] < 0 < parts["edge"]["adds"]
    assert parts["edge"]["correlations"] == pytest.approx({"edge": 1, "<b>noise": edge.returns.corr(noise.returns)})
    page = (run.run_dir / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;noise" in page
    assert "<b>noise" not in page


def test_a_blend_keeps_the_limits_and_gives_an_idle_part_no_share():
    parts = {"edge": foxrl.Rule(by_value), "idle": foxrl.Rule(lambda frame: frame.value * 0)}
    run = train(foxrl.Blend(parts), **{"portfolio.max_gross": 0.8, "portfolio.max_weight": 0.3})
    assert run.weights.abs().sum(axis=1).max() == pytest.approx(0.8)
    assert run.weights.abs().max(axis=None) == pytest.approx(0.3)
    assert (run.summary["parts"]["idle"]["sharpe"], run.summary["parts"]["idle"]["adds"]) == (None, 0)


def test_parts_that_cancel_are_not_levered_without_bound():
    returns = np.random.default_rng(0).normal(size=500)
    assert equal_risk(np.array([returns, -returns * 1.0001])) * returns.std() == pytest.approx([2**0.5] * 2, rel=1e-3)


def test_a_blend_with_a_table_carries_its_caveat_and_leaves_no_policy():
    run = train(foxrl.Blend({"made": foxrl.Weights(wide(FRAME, "noise")), "inner": foxrl.Blend({"edge": SIGNED})}))
    assert any(text.startswith("Of made: These weights") for text in run.summary["diagnosis"]["sentences"])
    assert run.summary["parts"]["inner"]["sharpe"] > 2
    assert not (run.run_dir / "policy.safetensors").exists()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({}, "was given no strategy"),
        ([searched], "Give a dict"),
        ({"a": trend}, "part 'a' is"),
        ({"a": "dqn"}, "linear"),
    ],
)
def test_a_wrong_blend_is_refused_at_once(parts, message):
    with pytest.raises(foxrl.FoxrlError, match=message):
        foxrl.Blend(parts)


def test_another_blend_does_not_open_the_policy():
    run = train(foxrl.Blend({"a": SIGNED, "b": searched}))
    for other, message in (
        (SIGNED, "made by a foxrl.Blend of a, b"),
        (foxrl.Blend({"a": SIGNED, "b": "linear"}), "made by a foxrl.Blend of a, b"),
        (foxrl.Blend({"a": foxrl.Rule(lambda frame, side: frame.noise), "b": searched}), "now decides otherwise"),
    ):
        with pytest.raises(foxrl.FoxrlError, match=message):
            foxrl.load_policy(run.run_dir, other)
