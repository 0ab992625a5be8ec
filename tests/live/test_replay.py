"""A live policy decides as the evaluation did."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError
from foxrl.cli import main
from foxrl.sim.observation import observation_names
from tests.live.runs import FIRST_TEST_BAR, FORMAT_1, RICH, observations, replayed, three_symbols, trained

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than")


def assert_as_evaluated(decisions, expected):
    assert expected["action"].nunique() > 2
    assert [decision.action for decision in decisions] == expected["action"].tolist()
    assert [decision.equity for decision in decisions] == expected["equity"].tolist()
    assert [decision.position for decision in decisions] == expected["position"].tolist()


def test_the_test_bars_give_the_evaluations_actions_and_equity(plain):
    assert_as_evaluated(replayed(plain.folder, plain.rows()), plain.evaluated())


@pytest.mark.parametrize("symbol", ["AAA", "BBB", "CCC"])
def test_each_symbol_finds_its_own_history_even_unnamed(rich, symbol):
    rows = rich.bars(symbol).drop(columns="symbol").itertuples()
    assert_as_evaluated(replayed(rich.folder, rows), rich.evaluated(symbol))


def test_a_policy_from_any_device_replays_on_the_cpu(device, tmp_path):
    run = trained(tmp_path, three_symbols(), *RICH, "train.agents=2", f"device={device}")
    assert run.summary["device"] == device
    assert_as_evaluated(replayed(run.folder, run.rows("BBB")), run.evaluated("BBB"))


@pytest.mark.parametrize("symbol", ["AAA", "BBB", "CCC", "DDD"])
def test_a_trusted_network_replays_with_a_cost_column_halts_a_crash_and_early_closes(separate, symbol):
    assert_as_evaluated(replayed(separate.folder, separate.of(symbol)), separate.evaluated(symbol))


@pytest.mark.parametrize(
    "rules",
    [
        {"delay": 2, "flat_overnight": False},
        {"fill": "close"},
        {"fill": "close", "delay": 1, "flat_overnight": False, "impact": 0.1, "commission": 0.01, "funding": 1e-5},
    ],
)
def test_other_rules_replay_and_the_fills_add_up_to_the_position(separate, rules, tmp_path):
    run = separate.copied(tmp_path, **rules)
    (actions, accounts), policy, units = run.batch(), foxrl.load_policy(run.folder), 0
    assert len(set(actions[0])) > 2
    for row, action, equity, size in zip(
        run.of("AAA"), actions[0], accounts.each[0].equity, accounts.each[0].position, strict=True
    ):
        decision = policy.step(row)
        units += sum(fill.units for fill in policy.fills)
        assert (decision.action, decision.equity) == (action, equity)
        assert np.sign(round(units, 6)) == np.sign(size)


def test_the_agent_without_a_forecast_replays(rich, tmp_path):
    run = trained(tmp_path, rich.bars("BBB", 0), *RICH, "train.agents=1", "agent.forecast=false")
    decisions = replayed(run.folder, run.rows("BBB"))
    assert_as_evaluated(decisions, run.evaluated("BBB"))
    assert len(decisions[0].observation) == 33


def test_the_observations_are_the_evaluations_bit_for_bit(rich):
    seen = np.array([decision.observation for decision in replayed(rich.folder, rich.rows("BBB")[:200])])
    assert np.array_equal(seen, observations(rich, "BBB", 200)[:, : seen.shape[1]])


def test_a_cold_policy_holds_through_the_warm_up_and_then_sees_what_the_env_shows(plain):
    with pytest.warns(UserWarning, match="With fewer than .* bars") as caught:
        decisions = replayed(plain.folder, plain.rows(start=100, stop=400))
    needed = foxrl.load_policy(plain.folder).history_bars
    assert [decision.short_history for decision in decisions] == [bars < needed for bars in range(1, 301)]
    assert len(caught) == 1
    assert [decision.warming_up for decision in decisions] == [True] * 32 + [False] * 268
    assert {decision.action for decision in decisions[:32]} == {0}
    assert "warming up" in str(decisions[0])

    env = gymnasium.make("foxrl/Trading-v1", data=plain.bars(start=100, stop=400))
    shown = [env.reset()[0], *(env.step(decision.action)[0] for decision in decisions[32:-1])]
    # Only a portfolio reads the inputs across symbols.
    own = [not name.startswith(("market_", "relative_")) for name in observation_names([])]
    assert np.array_equal(np.array(shown)[:, own], [decision.observation[own] for decision in decisions[32:]])


def test_a_bar_of_the_first_test_time_with_other_prices_starts_cold(plain):
    bar = plain.rows()[0]
    assert not foxrl.load_policy(plain.folder).step(bar | {"close": np.nextafter(bar["close"], 0)}).warming_up
    assert foxrl.load_policy(plain.folder).step(bar | {"high": bar["high"] * 1.0001}).warming_up


@pytest.mark.parametrize("form", ["frame", "bars", "file"])
def test_warm_up_gives_history_without_trading(rich, form, tmp_path):
    earlier = rich.frame[rich.frame["time"] < rich.bars()["time"].iloc[0]]
    earlier.to_parquet(tmp_path / "earlier.parquet")
    given = {
        "frame": earlier,
        "bars": foxrl.load_bars(earlier, features=["signal"]),
        "file": tmp_path / "earlier.parquet",
    }
    policy = foxrl.load_policy(rich.folder, symbol="CCC")
    policy.warm_up(given[form])
    assert_as_evaluated([policy.step(row) for row in rich.rows("CCC")], rich.evaluated("CCC"))


def test_warm_up_refuses_what_it_cannot_use(rich):
    policy = foxrl.load_policy(rich.folder)
    with pytest.raises(FoxrlError, match="has 3 symbols"):
        policy.warm_up(rich.frame)
    with pytest.raises(FoxrlError, match="no zone"):
        policy.warm_up(rich.bars().assign(time=lambda frame: frame["time"].dt.tz_localize(None)))
    with pytest.raises(FoxrlError, match="signal"):
        policy.warm_up(rich.bars().drop(columns="signal"))
    next(decision for decision in map(policy.step, rich.rows()) if decision.units)
    with pytest.raises(FoxrlError, match="position or an order"):
        policy.warm_up(rich.bars())


def test_bars_of_another_length_or_without_volumes_are_warned_of(plain):
    with pytest.warns(UserWarning, match="trained on 5min bars, and these are 1h|gap of 1h") as caught:
        replayed(plain.folder, plain.rows(start=0)[::12][:40])
    assert ["these are 1h" in str(one.message) for one in caught[:2]] == [False, True]
    with pytest.warns(UserWarning, match="trained with volumes"):
        foxrl.load_policy(plain.folder).warm_up(plain.bars().drop(columns="volume"))


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_a_daily_bar_at_its_own_midnight_gets_the_readers_time(plain, zone, tmp_path):
    days = pd.bdate_range("2019-01-01", periods=400, tz="Europe/Berlin")
    frame = plain.bars(start=0, stop=400).assign(time=days)
    run = trained(tmp_path, frame, "train.epochs=1", *[f"data.timezone={zone}"] * bool(zone))
    decisions = replayed(run.folder, run.rows(start=320))
    assert [one.time for one in decisions] == run.evaluated()["time"].tolist()
    assert decisions[0].time == pd.Timestamp(days[320].date(), tz=zone or "UTC")
    warmed = foxrl.load_policy(run.folder)
    warmed.warm_up(run.bars(start=0, stop=320))
    assert [warmed.step(row).to_dict() for row in run.rows(start=320)] == [one.to_dict() for one in decisions]
    assert not decisions[0].warming_up


@pytest.mark.filterwarnings("ignore:The policy was trained on 5min")
def test_a_format_1_policy_keeps_a_daily_bars_time(plain):
    days = pd.bdate_range("2019-01-01", periods=3, tz="Europe/Berlin")
    policy, bars = foxrl.load_policy(FORMAT_1 / "run"), plain.bars(start=0, stop=3).assign(time=days, signal=1.0)
    policy.warm_up(bars.iloc[:2])
    assert "2019-01-02T00:00:00+00:00" in repr(policy)  # the reader puts every file's daily bars on their dates
    assert policy.step(bars.iloc[2]).time == days[2]


def test_reset_goes_flat_and_keeps_the_history(plain):
    policy = foxrl.load_policy(plain.folder)
    policy.warm_up(plain.bars(start=0, stop=FIRST_TEST_BAR - 200))
    traded = [policy.step(row) for row in plain.rows(start=FIRST_TEST_BAR - 200, stop=FIRST_TEST_BAR)]
    assert any(decision.units for decision in traded)
    policy.reset()
    assert_as_evaluated([policy.step(row) for row in plain.rows()], plain.evaluated())
    with pytest.raises(FoxrlError, match="cash"):
        policy.reset(cash=-1)


@pytest.mark.parametrize("name", ["plain", "rich"])
def test_the_action_has_the_largest_value_and_equal_actions_have_equal_values(name, request):
    run = request.getfixturevalue(name)
    for decision in replayed(run.folder, run.rows()):
        values = decision.q_values.reshape(4, 2, -1, 2)  # direction, size, order, stop
        assert decision.q_values[decision.action] == decision.q_values.max()
        assert np.unique(values[0]).size == 1
        assert (values[3] == values[3, :1, :, :1]).all()
        side, size = (1 if decision.position > 0 else 2), int(abs(decision.position) == 1)
        assert ((values[side, size] if decision.position else values[3]) == values[0, 0, 0, 0]).all()


@pytest.mark.parametrize("order", ["market", "limit"])
def test_the_estimates_are_what_a_fill_at_the_estimated_price_gives(plain, order, tmp_path):
    run = trained(tmp_path, plain.frame.assign(signal=1), *RICH, "train.agents=1", f"env.orders=[{order}]")
    rows, checked = run.rows(), set()
    decisions = replayed(run.folder, rows)
    for row, decision, following in zip(rows, decisions, decisions[1:], strict=False):
        # These bars open at the last close, so an order that fills at all does so at the estimate.
        if decision.order and decision.size and following.position == decision.size and not following.order:
            assert following.units == pytest.approx(decision.units + decision.order_units, rel=1e-12)
            assert (following.stop_price, following.target_price) == (decision.stop_price, decision.target_price)
            assert (decision.stop_price - decision.estimated_fill) * decision.size < 0
            side, sigma = np.sign(decision.order_units), float(decision.observation[22]) ** 4
            offset = -0.2 * sigma if decision.order == "limit" else 5e-5
            assert decision.estimated_fill / row["close"] - 1 == pytest.approx(side * offset, rel=1e-5)
            assert decision.limit_price == (decision.estimated_fill if decision.order == "limit" else None)
            checked.add(decision.order)
    assert checked == {order}


def test_a_decision_reads_as_an_order_and_as_strict_json(plain):
    decision = next(one for one in replayed(plain.folder, plain.rows()[:100]) if one.direction == "long")
    assert str(decision).startswith(f"AAA {decision.time.isoformat()}: go long {decision.size:.0%} from ")
    assert "units at market" in str(decision)
    content = json.loads(json.dumps(decision.to_dict(), allow_nan=False))
    assert (content["action"], pd.Timestamp(content["time"])) == (decision.action, decision.time)
    assert content["q_values"] == decision.q_values.tolist()


def test_an_abstaining_policy_stays_flat_and_closes_a_real_position(abstaining):
    policy, rows = foxrl.load_policy(abstaining.folder), abstaining.rows()
    decisions = [policy.step(row) for row in rows[:100]]
    assert {(decision.action, decision.abstains) for decision in decisions} == {(0, True)}
    assert any(decision.q_values.argmax() for decision in decisions)
    closing = policy.step(rows[100], units=30, fill_price=rows[100]["open"])
    assert (closing.direction, closing.order_units) == ("flat", -30)
    assert "abstains" in str(closing)


def test_the_built_in_network_needs_no_torch(plain):
    script = (
        "import sys, foxrl, pandas\n"
        "policy = foxrl.load_policy(sys.argv[1])\n"
        "[policy.step(bar) for bar in pandas.read_csv(sys.argv[2], nrows=40).itertuples()]\n"
        "assert not {'torch', 'cupy', 'hydra'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, plain.folder, plain.file], check=True)


@pytest.mark.usefixtures("one_torch_thread")
def test_a_users_network_is_imported_only_when_named(plain, tmp_path, capsys):
    network = "tests.live.networks:small"
    run = trained(tmp_path, plain.frame, f"agent.network={network}", "train.epochs=2")
    with pytest.raises(FoxrlError, match="If you trust"):
        foxrl.load_policy(run.folder)
    assert_as_evaluated(replayed(run.folder, run.rows(), network=network), run.evaluated())

    command = ["evaluate", f"run={run.folder}", f"run_dir={tmp_path / 'out'}"]
    assert main(command) == 2
    assert main([*command, f"agent.network={network}"]) == 0
    assert pd.read_csv(tmp_path / "out" / "equity.csv")["action"].tolist() == run.evaluated()["action"].tolist()
    assert main(["export", f"run={run.folder}"]) == 2
    assert "only foxrl's built-in network and forecast can be exported" in capsys.readouterr().err
