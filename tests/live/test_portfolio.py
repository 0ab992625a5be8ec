"""A portfolio's live policy decides as the evaluation did."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than", "ignore:The history of BBB has a hole")


def as_dicts(decisions):
    return [decision.to_dict() for decision in decisions]


def of_test(run, file):
    return pd.read_csv(run.folder / file).query("split == 'test'")


def test_the_test_bars_give_the_evaluations_weights_and_equity(shared):
    decisions = [*map(foxrl.load_policy(shared.folder).step, shared.by_time())]
    account, weights = of_test(shared, "portfolio.csv"), of_test(shared, "weights.csv")
    assert account["net"].max() > 1  # so it paid interest
    np.testing.assert_allclose([one.equity for one in decisions], account["equity"], rtol=1e-12)
    for symbol, own in weights.groupby("symbol"):
        assert own["weight"].any()
        live = [one.weights[symbol] for one in decisions if symbol in one.weights]
        np.testing.assert_allclose(live, own["weight"], rtol=1e-12, atol=1e-15)
    assert decisions[-1].units["CCC"] == 0
    assert json.loads(json.dumps(decisions[-1].to_dict(), allow_nan=False))["weights"] == decisions[-1].weights


@pytest.mark.parametrize(
    "rules",
    [
        {"delay": 2, "flat_overnight": False, "lot": 0},
        {"fill": "close", "delay": 1, "impact": 0.1, "commission": 0.01},
    ],
)
def test_other_rules_replay_and_the_fills_add_up_to_the_positions(shared, rules, tmp_path):
    run = shared.copied(tmp_path, **rules)
    (_, account), policy, units = run.batch(), foxrl.load_policy(run.folder), {}
    for bars, equity in zip(run.by_time(), account.equity, strict=True):
        assert policy.step(bars).equity == pytest.approx(equity, rel=1e-12)
        for fill in policy.fills:
            units[fill.symbol] = units.get(fill.symbol, 0) + fill.units
    assert units == pytest.approx(
        dict(zip(("AAA", "BBB", "CCC", "DDD"), account.positions["account"]["units"], strict=True)), abs=1e-6
    )


@pytest.mark.parametrize("delay", [0, 1])
def test_reporting_the_simulated_fills_gives_the_simulated_account(shared, delay, tmp_path):
    run = shared.copied(tmp_path, flat_overnight=False, delay=delay)
    simulated, told = foxrl.load_policy(run.folder), foxrl.load_policy(run.folder)
    for bars in run.by_time()[:70]:
        expected = simulated.step(bars)
        decision = told.step(bars, units=expected.units, fill_prices={one.symbol: one.price for one in simulated.fills})
        assert decision.equity == pytest.approx(expected.equity, rel=1e-12)
        assert (decision.units, decision.orders, told.fills) == (expected.units, expected.orders, [])


def test_real_positions_are_traded_to_the_weights_and_closed_when_their_symbol_ends(shared, tmp_path):
    policy, (first, second, *_) = (
        foxrl.load_policy(shared.copied(tmp_path, flat_overnight=False).folder),
        shared.by_time(),
    )
    units = pd.Series({"AAA": 30, "CCC": -7})
    policy.reset(cash=48_000)
    decision = policy.step(first, units=units, equity=50_000)
    assert (decision.equity, decision.units) == (50_000, {"AAA": 30, "BBB": 0, "CCC": -7})
    wanted = np.trunc(decision.weights["AAA"] * 50_000 / first[0]["close"])
    assert decision.orders["AAA"] == wanted - 30
    assert policy.step(second, units=units, ended=["CCC"]).orders["CCC"] == 7


def test_a_real_position_is_closed_for_the_night_and_its_order_starts_from_flat(shared):
    policy = foxrl.load_policy(shared.folder)
    for bars in shared.by_time():
        decision = policy.step(bars, units={"AAA": 30}, equity=1e6, ends_day=True)
        if decision.weights["AAA"]:
            break
    assert (decision.units["AAA"], decision.flat_at_close) == (30, tuple(bar["symbol"] for bar in bars))
    assert decision.orders["AAA"] == np.trunc(decision.weights["AAA"] * 1e6 / bars[0]["close"])
    assert "First close these now, for the night: AAA." in str(decision)


@pytest.mark.filterwarnings("ignore:A position in AAA was held overnight")
def test_a_symbol_that_proves_later_to_have_ended_is_closed_at_its_last_close(shared):
    policy, (first, second, third, fourth, *_) = foxrl.load_policy(shared.folder), shared.by_time()
    policy.step(first, ends_day=False)
    held = policy.step(second, ends_day=False).units["CCC"]
    decision = policy.step(third[:-1], ended=["CCC"], ends_day=False)
    assert ("CCC", -held, second[-1]["close"]) in policy.fills
    assert decision.units["CCC"] == 0
    assert "CCC" not in policy.step(fourth[:-1], ends_day=False).orders


FORMS = {
    "frame": pd.DataFrame,
    "frame by symbol": lambda rows: pd.DataFrame(rows).set_index("symbol"),
    "frame by time": lambda rows: pd.DataFrame(rows).set_index("time"),
    "frame by both": lambda rows: pd.DataFrame(rows).set_index(["time", "symbol"]),
    "frame of tickers, with any index": lambda rows: pd.DataFrame(rows, [7, 3, 5][: len(rows)]).rename(
        columns={"symbol": "Ticker"}
    ),
    "dict": lambda rows: {row["symbol"]: {key: row[key] for key in row if key != "symbol"} for row in rows},
    "named tuples, reversed": lambda rows: list(pd.DataFrame(rows[::-1]).itertuples()),
}


def test_every_form_of_the_bars_gives_the_same_decision(shared):
    bars = shared.by_time()[:3]
    expected = as_dicts(map(foxrl.load_policy(shared.folder).step, bars))
    for name, form in FORMS.items():
        assert as_dicts(map(foxrl.load_policy(shared.folder).step, map(form, bars))) == expected, name


def test_bad_input_is_refused_and_changes_nothing(shared):
    policy, (first, bars, third, *_) = foxrl.load_policy(shared.folder), shared.by_time()
    policy.step(first)
    untouched = copy.deepcopy(policy)
    for given, keywords, message in [
        (first, {}, "not later"),
        ([], {}, "of 0 times"),
        ([bars[0], third[1]], {}, "of 2 times"),
        ([bars[0], bars[0]], {}, "two bars of AAA"),
        (pd.DataFrame(bars).drop(columns="symbol"), {}, "no symbol"),
        ({"BBB": bars[0]}, {}, "has the symbol AAA"),
        (bars, {"ended": ["DDD"]}, "no bar here"),
        (bars, {"split": 2}, "dict by symbol"),
        (bars, {"split": {"AAA": 0}}, "new shares for each old one"),
        (bars, {"equity": 5}, "as units="),
        (bars, {"units": {}, "equity": 1e8}, r"is far from the .* reset\(cash="),
        (bars, {"units": {"AAA": 5}}, "in fill_prices="),
        (bars, {"units": {"AAA": 5}, "fill_prices": {"AAA": 100 * bars[0]["close"]}}, "in the unit of its bars"),
        (bars, {"units": {"AAA": np.nan}}, "is nan"),
        (bars, {"units": {"ZZZ": 5}, "equity": 1e6}, "has had no bar"),
        (bars, {"units": {"AAA": 1e6}, "fill_prices": {"AAA": bars[0]["close"]}}, r"reset\(cash="),
    ]:
        with pytest.raises(FoxrlError, match=message):
            policy.step(given, **keywords)
    assert policy.step(bars).to_dict() == untouched.step(bars).to_dict()
    with pytest.raises(FoxrlError, match="Leave symbol= out"):
        foxrl.load_policy(shared.folder, symbol="AAA")


def test_a_restored_policy_goes_on_as_an_unbroken_one(shared, tmp_path):
    run, path = shared.copied(tmp_path, delay=2), tmp_path / "state.json"
    first, second, bars = foxrl.load_policy(run.folder), foxrl.load_policy(run.folder), run.by_time()
    for rows in bars[:51]:
        first.step(rows)
    first.save_state(path)
    second.load_state(path)
    policies = (second, pickle.loads(pickle.dumps(first)), first)
    restored, unpickled, unbroken = (as_dicts(map(policy.step, bars[51:75])) for policy in policies)
    assert restored == unpickled == unbroken

    saved = json.loads(path.read_text())
    totals, symbol = saved["totals"], saved["symbols"][0]
    for change in (
        {"totals": totals | {"cash": None}},
        {"totals": totals | {"snapshot": [1]}},
        {"symbols": [symbol | {"position": symbol["position"] | {"memory": []}}]},
    ):
        path.write_text(json.dumps(saved | change))
        with pytest.raises(FoxrlError, match="cannot be read as a policy's state"):
            second.load_state(path)


def test_warm_up_gives_the_history_that_the_run_stored(shared):
    policy, bars = foxrl.load_policy(shared.folder), shared.by_time()[:20]
    earlier = shared.frame[shared.frame["time"] < bars[0][0]["time"]]
    policy.warm_up(earlier)
    for rows, expected in zip(bars, map(foxrl.load_policy(shared.folder).step, bars), strict=True):
        decision = policy.step(rows)
        assert (decision.weights, decision.orders) == (expected.weights, expected.orders)
    with pytest.raises(FoxrlError, match="position or an order"):
        policy.warm_up(earlier)
    policy.reset(cash=500)
    assert policy.step(shared.by_time()[20]).equity == 500
