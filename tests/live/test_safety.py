"""Wrong bars, splits, holes and short histories, for both kinds of policy."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError
from foxrl.data.bars import Series
from foxrl.data.calendar import SECOND_NS, bar_length_ns
from foxrl.live.guards import other_bar_length
from foxrl.store.policy import StoredPolicy
from foxrl.store.trading_hours import TradingHours, trading_hours_of
from tests.live.runs import FORMAT_1, PRICES


def scaled(bar, factor):
    return bar | {name: bar[name] * factor for name in PRICES} | {"volume": bar["volume"] / factor}


def later(bar, **pause):
    return bar | {"time": bar["time"] + pd.Timedelta(**pause)}


@pytest.fixture(params=["format 1", "today's"])
def single(request, plain):
    """A policy with a full history, and the bars that follow."""
    if request.param == "today's":
        policy, rows = foxrl.load_policy(plain.folder), plain.rows()
    else:
        policy = foxrl.load_policy(FORMAT_1 / "run")
        policy.load_state(FORMAT_1 / "live_state.json")
        policy.reset()
        rows = pd.read_csv(FORMAT_1 / "bars.csv", parse_dates=["time"]).to_dict("records")[600:]
    policy.step(rows[0], units=0)
    return policy, rows[1:]


@pytest.mark.parametrize("factor", [2.5, 0.5, 0.01])
def test_a_jump_is_refused_and_the_real_position_stays(single, factor):
    policy, rows = single
    units = -round(9_500 / rows[0]["open"])
    policy.step(rows[0], units=units, fill_price=rows[0]["open"])
    untouched = copy.deepcopy(policy)
    spike = rows[1] | {"high" if factor > 1 else "low": rows[1]["close"] * factor}
    for bar, split in ((scaled(rows[1], factor), f"split={1 / factor:g}"), (spike, "is real")):
        with pytest.raises(FoxrlError, match=rf"a jump of .* accept_jump=True .*{split}\.$"):
            policy.step(bar, units=units)
    assert policy.step(rows[1], units=units).to_dict() == untouched.step(rows[1], units=units).to_dict()


def test_a_bar_with_a_mistyped_year_is_refused_so_that_true_ones_can_follow(single):
    policy, rows = single
    untouched = copy.deepcopy(policy)
    for time in (rows[0]["time"].replace(year=2202), pd.Timestamp.now("UTC") + pd.Timedelta(days=14)):
        with pytest.raises(FoxrlError, match="dated in the future"):
            policy.step(rows[0] | {"time": time}, units=0)
    assert policy.step(rows[0], units=0).to_dict() == untouched.step(rows[0], units=0).to_dict()


def test_a_reported_position_has_to_be_reported_until_a_reset(single, tmp_path):
    policy, rows = single
    policy.save_state(tmp_path / "state.json")
    restored = copy.deepcopy(policy)
    restored.reset()
    restored.load_state(tmp_path / "state.json")
    for one in (copy.deepcopy(policy), restored, policy):
        with pytest.raises(FoxrlError, match="Give units= with every bar"):
            one.step(rows[0])
    policy.reset()
    assert policy.step(rows[0]).time == rows[0]["time"]


@pytest.mark.filterwarnings("ignore:With fewer than")
@pytest.mark.parametrize(("factor", "split"), [(0.8, "1.25"), (0.755, "1.33333"), (1.25, "0.8"), (0.775, None)])
def test_a_gap_within_the_limit_needs_a_word_if_it_is_at_a_splits_ratio(plain, factor, split):
    moves = np.random.default_rng(0).normal(0, 0.02, 300)
    close = 100 * np.exp(moves.cumsum())
    opens = close / np.exp(0.9 * moves)
    bars = plain.bars(stop=2700).assign(
        open=opens, high=np.maximum(opens, close), low=np.minimum(opens, close), close=close
    )
    policy, bar = foxrl.load_policy(plain.folder), plain.rows()[300] | dict.fromkeys(PRICES, factor * close[-1])
    policy.warm_up(bars)
    if split:
        with pytest.raises(FoxrlError, match=rf"the gap of a split.* split={split}\.$"):
            policy.step(bar)
    assert policy.step(bar, split=split and float(split)).time == bar["time"]


def test_an_accepted_jump_that_ruins_the_account_orders_the_real_position_closed(single):
    policy, rows = single
    units = -round(9_500 / rows[0]["open"])
    policy.step(rows[0], units=units, fill_price=rows[0]["open"])
    for row, accept in ((rows[1], True), (rows[2], False)):
        decision = policy.step(scaled(row, 2.5), units=units, accept_jump=accept)
        assert (decision.units, decision.direction, decision.order_units) == (units, "flat", -units)
        assert "ruined" in str(decision)
    closed = policy.step(scaled(rows[3], 2.5), units=0, fill_price=2.5 * rows[3]["open"])
    assert (closed.units, closed.order) == (0, None)


def test_a_crash_of_a_sixth_is_taken_as_real(single):
    policy, rows = single
    assert policy.step(scaled(rows[0], 0.85), units=0).time == rows[0]["time"]


def test_a_declared_split_changes_only_the_units_and_prices(plain):
    policy, rows = foxrl.load_policy(plain.folder), iter(plain.rows())
    next(decision for decision in map(policy.step, rows) if decision.units)
    unsplit = copy.deepcopy(policy)
    for number, row in zip(range(60), rows, strict=False):
        if not number:
            with pytest.raises(FoxrlError, match="a jump"):
                policy.step(row, split=4)
        decision, expected = policy.step(scaled(row, 0.25), split=None if number else 4), unsplit.step(row)
        assert (decision.action, decision.equity, decision.units) == (
            expected.action,
            expected.equity,
            4 * expected.units,
        )
        assert decision.stop_price == (expected.stop_price and expected.stop_price / 4)


def test_a_hole_is_warned_of_once_and_flagged_while_it_is_remembered(single):
    policy, rows = single
    with pytest.warns(UserWarning, match="has a hole: a gap of 75 days") as caught:
        flags = [policy.step(rows[0] | {"time": later(row, days=75)["time"]}, units=0).after_hole for row in rows[:140]]
    assert len(caught) == 1
    assert flags == [number < 128 for number in range(len(flags))]


def test_nights_weekends_holidays_and_early_closes_are_not_holes(separate):
    policy = foxrl.load_policy(separate.folder)
    with warnings.catch_warnings(action="error"):
        assert not any(policy.step(row).after_hole for row in separate.of("AAA"))


def test_warm_up_warns_of_a_hole_and_of_a_short_history(separate, shared):
    bars = separate.bars("AAA", 0, 200)
    for run in (separate, shared):
        with pytest.warns(UserWarning, match="has a hole|fewer than") as caught:
            foxrl.load_policy(run.folder).warm_up(pd.concat([bars.iloc[:50], bars.iloc[140:]]))
        assert len(caught) == 2


def test_a_day_that_ends_early_unannounced_is_warned_of(separate):
    policy, rows = foxrl.load_policy(separate.folder), iter(separate.of("AAA"))
    row = next(row for row in rows if policy.step(row).units and row["time"].hour < 17)
    told, following = copy.deepcopy(policy), next(rows)
    assert not told.step(following, ends_day=True).units
    real = copy.deepcopy(policy).step(following, units=7, fill_price=row["close"], ends_day=True)
    assert (real.units, real.flat_at_close, "close the 7 units now" in str(real)) == (7, True, True)
    with pytest.warns(UserWarning, match="held overnight"):
        policy.step(later(following, days=1))


def test_a_portfolio_refuses_a_jump_and_takes_a_split_or_the_users_word(shared, tmp_path):
    policy, bars = foxrl.load_policy(shared.copied(tmp_path, lot=0, flat_overnight=False).folder), shared.by_time()
    with pytest.warns(UserWarning, match="BBB has a hole: a gap of 3h"):
        [*map(policy.step, bars[:10])]
    unsplit, real, simulated = (copy.deepcopy(policy) for _ in range(3))
    halved = [[scaled(rows[0], 0.5), *rows[1:]] for rows in bars[10:20]]
    for keywords in ({}, {"accept_jump": ["BBB"]}):
        with pytest.raises(FoxrlError, match=r"bar of AAA .* a jump of -50%"):
            policy.step(halved[0], **keywords)
    for number, (rows, original) in enumerate(zip(halved, bars[10:20], strict=True)):
        decision, expected = policy.step(rows, split=None if number else {"AAA": 2}), unsplit.step(original)
        assert (decision.equity, decision.weights) == (expected.equity, expected.weights)
        assert decision.units["AAA"] == 2 * expected.units["AAA"] != 0

    real.reset(cash=100_000)
    real.step(bars[10], units={"AAA": -1000, "BBB": 5}, equity=100_000)
    ruined = real.step([scaled(bars[11][0], 3), *bars[11][1:]], units={"AAA": -1000, "BBB": 5}, accept_jump=True)
    assert (ruined.units["AAA"], ruined.orders, ruined.equity < 0) == (-1000, {"AAA": 1000, "BBB": -5}, True)

    held = simulated.step(bars[10]).units
    short = min(held, key=held.get)
    rows = [scaled(row, 1000) if row["symbol"] == short else row for row in bars[11]]
    assert not any(simulated.step(rows, accept_jump=short).units.values())
    for symbol, units in held.items():
        assert sum(fill.units for fill in simulated.fills if fill.symbol == symbol) == pytest.approx(-units)


def test_a_portfolio_names_the_symbols_with_a_hole_or_a_short_history(shared):
    policy, bars = foxrl.load_policy(shared.folder), shared.by_time()
    with pytest.warns(UserWarning, match=r"\(DDD: 33\)|BBB has a hole"):
        *_, decision = map(policy.step, bars[:80])
    assert (decision.short_history, decision.warming_up, decision.after_hole) == (("DDD",), (), ("BBB",))
    with pytest.warns(UserWarning, match="AAA has a hole: a gap of 7. days .* Other symbols with holes: 2"):
        decision = policy.step([later(row, days=75) for row in bars[80] if row["symbol"] != "BBB"], ends_day=True)
    assert decision.after_hole == ("AAA", "CCC", "DDD")


def stock_hours(start, days):
    dates = pd.bdate_range(start, periods=days)
    local = (dates.repeat(7) + pd.to_timedelta(np.tile(np.arange(7) + 9.5, days), "h")).tz_localize("America/New_York")
    return local.tz_convert(None)


@pytest.mark.parametrize(
    ("times", "usual", "missing"),
    [
        (stock_hours("2021-01-04", 400), [0, 7, 17], [3, 30]),  # a holiday, and two after an early close
        (pd.bdate_range("2021-01-04", periods=400), [0, 1, 2], [5]),
        (pd.date_range("2021-01-04", periods=4000, freq="h"), [0], [1, 48]),
        (pd.date_range("2001-01-05", periods=400, freq="W-FRI"), [0], [1]),
        (pd.date_range("1981-01-01", periods=400, freq="ME"), [0], [1]),
    ],
)
def test_a_hole_is_judged_by_the_training_bars_calendar(times, usual, missing):
    times = times.to_numpy("datetime64[ns]")
    training = times[: len(times) // 2]
    sessions = trading_hours_of([Series("", training, *np.ones((6, len(training))))], bar_length_ns(training))
    stop = 7 * (len(times) // 9)  # for the stock, a day's first bar
    for bars in (*usual, *missing):
        last = stop - 2 if bars == 3 else stop  # those three are within a day
        assert sessions.holes(np.delete(times, range(last - bars, last))).sum() == (bars in missing)


@pytest.mark.parametrize("first", [0, 1])
def test_two_bars_a_day_have_their_length_whichever_the_file_begins_with(plain, first):
    stored, bars = StoredPolicy.load(plain.folder), foxrl.load_bars(plain.frame[:40]).series[0]
    times = [day + pd.Timedelta(hours=hour) for day in pd.bdate_range("2021-01-04", periods=21) for hour in (8, 12)]
    series = replace(bars, time=np.array(times[first : first + 40], "datetime64[ns]"))
    hour = 3600 * SECOND_NS
    assert other_bar_length(replace(stored, hours=TradingHours(4 * hour)), series) is None
    assert "trained on 1h bars" in other_bar_length(replace(stored, hours=TradingHours(hour)), series)
