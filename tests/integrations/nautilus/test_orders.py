"""Stops, limits, rejections, part fills and restarts, on bars and actions that are written out."""

import json
import shutil
from collections import deque

import pandas as pd
import pytest
from nautilus_trader.backtest.models import LatencyModel
from nautilus_trader.model import Quantity
from nautilus_trader.model.enums import AccountType, OrderStatus, TradingState

import foxrl
from foxrl import FoxrlError
from tests.integrations.nautilus.exchange import CASH, HOUR, PRICES, Exchange, bars, market, share

SCRIPT = deque()
AGENT = foxrl.EnvAgent(lambda *_: lambda observation: SCRIPT.popleft() if SCRIPT else 0)
RULE = foxrl.Rule(lambda frame: (frame["volume"] / 10_000 - 1).where(frame["volume"] < 20_000))
SETTINGS = {"sizes": [1], "orders": ["market", "limit"], "stops": [0.02], "distance_unit": "fraction"}
SETTINGS |= {"take_profit": 0.05, "limit_offset": 0.01}
HOLD, LONG, LONG_AT_LIMIT, SHORT, SHORT_AT_LIMIT, FLAT = 0, 2, 3, 4, 5, 6
PAST = market("AB", 200)
PAST[PRICES] = PAST[PRICES].div(PAST.groupby("symbol")["close"].transform("last") / 100, axis=0)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    PAST.to_csv(path := tmp_path_factory.mktemp("history") / "bars.csv", index=False)
    return str(path)


@pytest.fixture(scope="module")
def agent(train, history):
    run = train(market(count=200), AGENT, **{f"env.{name}": value for name, value in SETTINGS.items()})
    return {"run": run, "code": AGENT, "history": history}


@pytest.fixture(scope="module")
def rule(train, history):
    """A portfolio that is told a weight through a bar's volume: 15,000 for a half, and 20,000 or more for no order."""
    return {"run": train(PAST, RULE), "code": RULE, "history": history}


class Day(Exchange):
    """The hours after the history, whose last close is 100."""

    time, close = PAST["time"].max(), 100

    def __init__(self, policy, symbols="A", terms=(), venue=(), **settings):
        super().__init__([share(name, **dict(terms)) for name in symbols], **dict(venue))
        SCRIPT.clear()
        self.start(**policy, **settings)

    def bar(self, action=HOLD, close=None, low=None, high=None, **volumes):
        """Run a bar that opens at the last close, and give the fills that it brought."""
        opened, self.close, self.time, self.fills = self.close, close or self.close, self.time + HOUR, []
        ends = opened, self.close
        prices = {"open": opened, "high": high or max(ends), "low": low or min(ends), "close": self.close}
        rows = [{"symbol": name, "volume": volume} for name, volume in (volumes or {"A": 1e6}).items()]
        SCRIPT.append(action)
        self.run(pd.DataFrame(rows).assign(time=self.time, **prices))
        SCRIPT.clear()
        return [fill[1:] if len(self.instruments) == 1 else fill for fill in self.fills]

    @property
    def told(self):
        return self.strategy.decisions[-1].units, self.strategy.decisions[-1].equity


@pytest.mark.parametrize(("bar", "price"), [({"low": 97}, 98), ({"high": 106}, 105)])
def test_the_stop_and_the_target_rest_and_one_takes_the_other_with_it(agent, bar, price):
    day = Day(agent)
    assert day.bar(LONG) == [(1000, 100)]
    assert day.bar(close=101) == []
    assert day.resting() == {"stop": (-1000, 98), "target": (-1000, 105)}
    assert day.bar(**bar) == [(-1000, price)]
    assert (day.resting(), day.told) == ({}, (0, CASH + 1000 * (price - 100)))


def test_a_limit_lasts_one_bar(agent):
    day = Day(agent)
    day.bar(LONG_AT_LIMIT)
    assert day.resting() == {"entry": (1010, 99)}
    assert (day.bar(low=99.5), day.resting(), day.bar(low=98.5)) == ([], {}, [])


def test_a_part_fill_is_protected_and_shown_to_the_policy(agent):
    day = Day(agent)
    day.bar(LONG_AT_LIMIT)
    assert day.bar(close=99.5, low=99, A=1200) == [(300, 99)]
    assert day.resting() == {"stop": (-300, 97.02), "target": (-300, 103.95)}
    assert day.told == (300, CASH + 150)
    assert day.bar(LONG, close=100) == [(703, 100)]
    assert day.resting() == {"stop": (-1003, 98), "target": (-1003, 105)}


def test_a_market_order_that_fills_in_parts_gets_one_stop_for_all(agent):
    day = Day(agent)
    assert [units for units, _ in day.bar(SHORT, A=1200)] == [-300, -700]
    assert day.resting() == {"stop": (1000, 102), "target": (1000, 95)}


@pytest.mark.parametrize("high_first", [True, False])
def test_a_limit_that_reverses_beside_a_stop_never_overshoots(agent, high_first):
    day = Day(agent, venue={"bar_adaptive_high_low_ordering": True})
    day.bar(LONG)
    day.bar(SHORT_AT_LIMIT)
    fills = day.bar(high=101.5 if high_first else 102.9, low=97.5)
    assert fills == [(-1000, 101 if high_first else 98), (-1000, 101)]
    assert day.resting() == {"stop": (1000, 103.02), "target": (1000, 95.95)}


def test_a_position_whose_stop_is_rejected_is_closed(agent):
    day = Day(agent)
    day.bar(LONG_AT_LIMIT)
    assert day.bar(close=96) == [(1010, 99), (-1010, 96)]
    assert OrderStatus.REJECTED in [one.status for one in day.cache.orders() if one.tags == ["stop"]]
    assert (day.bar(), day.resting(), day.told) == ([], {}, (0, CASH - 3030))


def test_a_refused_reversal_is_not_repeated_and_the_stop_comes_back(agent):
    day = Day(agent, terms={"max_quantity": Quantity.from_int(1500)})
    day.bar(LONG)
    assert day.bar(SHORT) == []
    assert day.resting() == {"stop": (-1000, 98), "target": (-1000, 105)}
    assert (day.bar(), day.told) == ([], (1000, CASH))
    assert [one.status for one in day.cache.orders()].count(OrderStatus.DENIED) == 1


def test_a_short_that_the_venue_rejects_leaves_the_policy_flat(agent):
    day = Day(agent, venue={"account_type": AccountType.CASH})
    assert (day.bar(SHORT), day.bar(), day.told) == ([], [], (0, CASH))
    assert [one.status for one in day.cache.orders()] == [OrderStatus.REJECTED]


def test_with_latency_the_levels_follow_the_real_fill_and_a_crossing_stop_is_not_traded_twice(agent):
    day = Day(agent, venue={"latency_model": LatencyModel(10**6)})
    assert (day.bar(LONG), day.bar(close=101), day.bar()) == ([], [(1000, 101)], [])
    assert day.resting() == {"stop": (-1000, 98.98), "target": (-1000, 106.05)}
    assert (day.bar(FLAT), day.bar(low=98), day.bar(), day.bar()) == ([], [(-1000, 98.98)], [], [])
    assert (day.resting(), day.told) == ({}, (0, pytest.approx(CASH - 2020)))


def test_an_engine_that_answers_within_the_call(agent):
    day = Day(agent, venue={"use_message_queue": False})
    assert (day.bar(LONG), day.bar(SHORT)) == ([(1000, 100)], [(-2000, 100)])
    assert day.resting() == {"stop": (1000, 102), "target": (1000, 95)}


def test_a_portfolio_sends_a_refused_order_again_until_a_weight_replaces_it_also_after_a_restart(rule, tmp_path):
    day = Day(rule, "AB", state_path=str(tmp_path / "state.json"))
    day.engine.kernel.risk_engine.set_trading_state(TradingState.HALTED)
    assert day.bar(A=15_000, B=12_000) == []
    day.stop()
    day.engine.kernel.risk_engine.set_trading_state(TradingState.ACTIVE)
    day.start(**rule, state_path=str(tmp_path / "state.json"))
    assert day.bar(A=1e6, B=10_000) == [("A", 500, 100)]
    assert (day.bar(A=1e6, B=1e6), day.told) == ([], ({"A": 500, "B": 0}, CASH))


def test_a_bar_that_comes_too_late_is_left_out(rule):
    day = Day(rule, "AB")
    assert day.bar(A=15_000) == []  # it waits for B
    assert day.bar(A=1e6, B=1e6) == [("A", 500, 100)]
    (late,) = bars(PAST.tail(1).assign(time=day.time - HOUR, volume=15_000))
    day.strategy.handle_bar(late)
    assert (day.bar(A=1e6, B=1e6), len(day.strategy.decisions)) == ([], 3)


def test_a_ruined_account_is_closed_for_good(rule):
    day = Day(rule, "AB")
    day.bar(A=19_000, B=19_000)
    fills = [day.bar(close=close, A=1e6, B=1e6) for close in (85, 72, 61, 52, 44)]
    assert fills == [[], [], [], [], [("A", -900, 44), ("B", -900, 44)]]
    assert day.strategy.decisions[-1].closed_out


def test_one_wrong_price_is_left_out_and_a_second_stops_the_strategy(agent, tmp_path):
    state = {"state_path": str(tmp_path / "state.json")}
    day = Day(agent, **state)
    assert (day.bar(LONG, high=1000), day.bar(), len(day.strategy.decisions)) == ([], [], 1)
    day.bar(close=50)
    with pytest.raises(FoxrlError, match='accept_jumps_until="2021-01-19"'):
        day.bar()
    day.engine.clear_data()
    day.stop()
    day.start(**agent, **state, accept_jumps_until="2021-01-19")
    assert day.bar(LONG) == [(2000, 50)]


@pytest.mark.parametrize("kept_by", ["the file", "nautilus"])
def test_a_restart_changes_nothing(agent, tmp_path, kept_by):
    script = [(LONG, 100), (HOLD, 101), (HOLD, 102), (SHORT, 101), (HOLD, 104), (LONG, 103), (HOLD, 103)]
    state = {"state_path": str(tmp_path / "state.json")} if kept_by == "the file" else {}
    day = Day(agent, terms={"fee": 0.001})
    unbroken = [(day.bar(*bar), day.resting(), day.strategy.decisions[-1].to_dict()) for bar in script]
    day = Day(agent, terms={"fee": 0.001}, **state)
    for bar, expected in zip(script, unbroken, strict=True):
        assert (day.bar(*bar), day.resting(), day.strategy.decisions[-1].to_dict()) == expected
        saved = None if state else day.strategy.save()
        day.stop()
        day.start(agent["run"], AGENT, saved=saved, **state)


def test_after_a_crash_it_books_the_stop_that_filled_meanwhile(agent, tmp_path):
    path = tmp_path / "state.json"
    day = Day(agent, terms={"fee": 0.001}, state_path=str(path))
    day.bar(LONG)
    shutil.copy(path, tmp_path / "at the crash.json")
    day.stop()
    assert day.bar(close=97) == [(-1000, 98)]
    day.start(**agent, state_path=str(tmp_path / "at the crash.json"))
    assert (day.bar(), day.resting(), day.told) == ([], {}, (0, CASH - 2000 - 198))


def test_stopping_cancels_an_entry_and_leaves_the_protection(agent):
    day = Day(agent)
    day.bar(LONG)
    day.bar(SHORT_AT_LIMIT)
    day.engine.end()
    assert day.resting() == {"stop": (-1000, 98), "target": (-1000, 105)}


def test_a_position_that_the_state_and_nautilus_disagree_on_needs_the_users_word(agent, tmp_path):
    state = {"state_path": str(tmp_path / "state.json")}
    day = Day(agent, **state)
    day.bar(LONG)
    day.stop()
    with pytest.raises(FoxrlError, match=r"holds 0 of A\.SIM, and nautilus shows 1000"):
        day.start(**agent)

    forgetful = Day(agent, **state)
    forgetful.time -= HOUR
    with pytest.raises(FoxrlError, match="yet to come"):
        forgetful.bar()
    for trusted, units in (("state", 1000), ("nautilus", 0)):
        copy = shutil.copy(tmp_path / "state.json", tmp_path / trusted)
        forgetful = Day(agent, state_path=str(copy), trust_positions=trusted)
        forgetful.time += HOUR
        forgetful.bar()
        assert forgetful.strategy.decisions[-1].units == units


@pytest.mark.parametrize("damage", [{"cash": None}, {"holdings": {"A": {}}}, {"weights_sha256": "0"}])
def test_a_damaged_state_is_refused_and_left_as_it_is(agent, tmp_path, damage):
    path = tmp_path / "state.json"
    Day(agent, state_path=str(path)).bar()
    path.write_text(text := json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(FoxrlError, match="state"):
        Day(agent, state_path=str(path)).bar()
    assert path.read_text() == text
