"""Contracts, lots, cash and fills, in cases that can be worked by hand."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.splits import Rows, whole_window
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SEPARATE, buy_and_hold
from tests.audit.walks import PRICES, scaled, walk
from tests.sim.cases import FREE, ONE_CHOICE

LONG, SHORT, FLAT = 1, 2, 3


def days(closes, **columns):
    return pd.DataFrame({"time": pd.date_range("2021-01-04", periods=len(closes)), "close": closes, **columns})


def traded(frame, actions, **options):
    return foxrl.backtest(frame, actions + [0] * (len(frame) - len(actions)), **FREE | ONE_CHOICE | options)


def test_costs_and_lots_are_those_of_the_shares_that_were_traded():
    true = walk(bars=200)
    raw = scaled(true, 6, 0, 120).assign(volume=true["volume"] / np.where(true.index < 120, 6, 1))
    options, actions = {"cash": 1e5, "commission": 0.05, "impact": 0.5, "lot": 10}, [LONG, FLAT, SHORT] * 30
    expected, found = (
        traded(raw[:120], actions, **options),
        traded(raw.assign(adj_close=true["close"]), actions, **options),
    )
    np.testing.assert_allclose(found.equity[:120], expected.equity, rtol=1e-8)
    assert found.trades["units"].tolist() == expected.trades["units"].tolist()
    np.testing.assert_allclose(found.trades["entry_price"], expected.trades["entry_price"], rtol=1e-8)


def test_whole_shares_stay_whole_and_a_dividend_is_cash():
    frame = days([100, 100, 95, 47.5, 57], divCash=[0, 0, 5, 0, 0], splitFactor=[1, 1, 1, 2, 1])
    assert traded(frame, [LONG], lot=1).equity == pytest.approx([1000, 1000, 1000, 1000, 50 + 20 * 57])
    assert traded(frame, [SHORT], lot=1).equity[-1] == pytest.approx(2000 - 50 - 20 * 57)
    fills = foxrl.backtest_portfolio(frame, [1, np.nan, np.nan, 0, np.nan], **FREE, lot=1).fills
    assert fills["units"].tolist() == [10, -20]
    assert fills["price"].tolist() == pytest.approx([100, 57])


def test_a_future_comes_in_whole_contracts_that_last_through_a_roll():
    frame = days([100, 100, 104, 120, 123], contract=list("HHHMM"), multiplier=50)
    result = traded(
        foxrl.load_bars(frame, columns={"contract": "contract"}).to_frame(), [SHORT], cash=12_000, borrow_rate=0.5
    )
    assert result.trades["units"].tolist() == [2]
    assert result.equity[-1] == pytest.approx(12_000 - 2 * 50 * (4 + 3))


def test_a_multiplier_may_carry_an_exchange_rate():
    frame = days([100.0, 100, 110, 110, 105], rate=[10, 10, 12, 9, 8])
    result = traded(frame, [LONG], cash=3500, kind="future", multiplier="rate")
    assert np.diff(result.equity) == pytest.approx([0, 3 * 12 * 10, 0, 3 * 8 * -5])


@pytest.mark.parametrize(
    ("columns", "options", "pays"),
    [
        ({"symbol": "KO"}, {}, True),
        ({"symbol": "GC=F"}, {}, False),
        ({"symbol": "JPY=X"}, {}, False),
        ({"funding_rate": 0.0}, {}, False),
        ({"funding_rate": 0.0}, {"kind": "coin"}, True),
        ({"symbol": "NQ"}, {"kind": {"NQ": "future"}}, False),
    ],
)
def test_the_kind_says_whether_borrow_and_margin_interest_are_paid(columns, options, pays):
    frame, actions = days([50.0] * 3, **columns), {"sizes": [2.0], "orders": ["market"], "stops": [0]}
    short, long = (
        foxrl.backtest(frame, [side, 0, 0], fee=0, slippage=0, **actions, **options) for side in (SHORT, LONG)
    )
    assert short.equity[-1] == pytest.approx(10_000 - pays * 2 * 20_000 * 0.02 / 365, rel=1e-12)
    assert long.equity[-1] == pytest.approx(10_000 - pays * 10_000 * 0.05 / 365, rel=1e-12)


def test_a_sharpe_ratio_is_in_excess_of_cash():
    bars = foxrl.load_bars(walk(bars=500))
    market, window, rate = MarketData(bars), whole_window(bars.series), TradingOptions(cash_rate=0.2)
    flat = SEPARATE.run(market, window, [np.zeros(500, np.int32)], rate)
    interest = 0.2 * np.diff(bars.series[0].time) / np.timedelta64(365, "D")
    np.testing.assert_allclose(flat.returns, interest, rtol=1e-9)
    assert flat.metrics["sharpe"] is None
    held = buy_and_hold(market, window, rate)
    excess = held.returns - interest
    assert held.metrics["sharpe"] == pytest.approx(excess.mean() / excess.std(ddof=1) * held.bars_per_year**0.5)


def test_interest_does_not_reopen_an_account_that_was_closed():
    result = traded(days([100, 100, 89, *[120] * 50]), [LONG, 0, 0, *[LONG] * 50], max_drawdown=0.1, cash_rate=0.9)
    assert result.trades["exit_reason"].tolist() == ["drawdown"]
    assert result.equity[-1] > result.equity[1]


def test_a_round_trip_pays_the_quoted_spread_and_a_limit_must_reach_the_other_side():
    frame = days([100.0] * 4, bid=99.0, ask=101.0)
    assert traded(frame, [LONG, FLAT]).equity[-1] == pytest.approx(1000 * 99 / 101)
    assert traded(frame, [LONG, LONG], orders=["limit"]).trades.empty


@pytest.mark.parametrize(("step", "barred", "allowed"), [(1.05, LONG, SHORT), (0.95, SHORT, LONG)])
def test_an_order_against_a_price_limit_waits(step, barred, allowed):
    frame = scaled(scaled(walk(bars=30), step, 20), step, 21)
    frame.loc[20:21, PRICES] = frame["close"][19] * np.array([[step] * 4, [step**2] * 4])
    entries = [traded(frame, [0] * 19 + [side]).trades["entry_time"].item() for side in (barred, allowed)]
    assert entries == [frame["time"][22], frame["time"][20]]


def test_nothing_fills_on_a_day_without_a_trade():
    frame = days([10, 10, 10, 10, 10, 7, 7], volume=[5, 5, 5, 5, 0, 5, 5])
    assert traded(frame, [LONG, 0, 0, FLAT]).equity[-1] == 700


def test_a_stop_fills_at_the_close_of_bars_that_have_no_true_range():
    closes = 100 + np.r_[np.arange(20) % 2, -10]
    frame = days(closes, open=np.r_[100, closes[:-1]])
    assert traded(frame, [0] * 19 + [LONG], stops=[0.02]).trades["exit_price"].item() == 90


def test_without_opens_a_range_stops_the_position_before_and_not_the_one_after():
    frame = walk(bars=30).drop(columns="open")
    frame.loc[20, "low"] = 0.8 * frame["close"][19]
    assert traded(frame[:21], [0] * 19 + [LONG], stops=[0.1]).trades["exit_reason"].tolist() == ["open"]
    assert traded(frame, [0] * 18 + [LONG, FLAT], stops=[0.1]).trades["exit_reason"].tolist() == ["stop"]


@pytest.mark.parametrize(("weights", "is_ruined"), [({"A": 5}, True), ({"A": 3}, False), ({"B": 5, "C": -5}, False)])
def test_a_wick_ruins_a_portfolio_unless_another_symbol_may_have_hedged_it(weights, is_ruined):
    opens = {"A": 100, "B": 75, "C": 75}
    frame = pd.concat(
        days([100] * 4, symbol=x, open=[100, 100, opens[x], 100], high=100, low=[100, 100, 75, 100]) for x in opens
    )
    result = foxrl.backtest_portfolio(frame, pd.DataFrame(weights, frame["time"][:1]), **FREE)
    assert result.equity[-1] == pytest.approx(0 if is_ruined else 1000, abs=1e-6)
    assert (result.fills["at"] == "ruin").sum() == is_ruined
    literal = foxrl.backtest_portfolio(
        foxrl.load_bars(frame, literal=True), pd.DataFrame(weights, frame["time"][:1]), **FREE
    )
    assert literal.equity[-1] == 1000


def test_a_carried_price_keeps_its_risk():
    frame = walk(bars=600)[["time", "close"]]
    frame.loc[300:499, "close"] = frame["close"][299]
    market = MarketData(foxrl.load_bars(frame), Inputs.V1)
    sigma = market.bars.read()["sigma"]
    assert sigma[300:].min() > 0.5 * sigma[299]
    assert MarketData(foxrl.load_bars(frame, literal=True)).bars.read()["sigma"][300:].min() < 0.1 * sigma[299]


def test_a_symbol_holds_no_cash_before_it_lists():
    early, late = days(np.r_[[10] * 40, [20] * 60], symbol="A"), days(np.r_[[10] * 95, [13] * 5], symbol="B")[50:]
    bars = foxrl.load_bars(pd.concat([early, late]))
    equity = buy_and_hold(MarketData(bars), whole_window(bars.series), TradingOptions(**FREE)).equity
    assert equity[[39, 50, 99]] == pytest.approx([1000, 2000, 2000 * (2000 + 1300) / 3000])


def test_a_window_is_annualised_by_its_own_bars():
    times = pd.date_range("2015", periods=300, freq="D").append(pd.date_range("2015-10-28", periods=240, freq="h"))
    bars = foxrl.load_bars(walk(bars=540).assign(time=times))
    paces = [
        buy_and_hold(MarketData(bars), (Rows(0, *rows),), TradingOptions()).bars_per_year
        for rows in ((0, 300), (300, 540))
    ]
    assert paces == pytest.approx([365.25, 8766])


def test_an_env_warns_of_a_column_that_gives_away_the_future():
    frame = walk(bars=1000)
    bars = foxrl.load_bars(frame.assign(next=frame["close"].pct_change().shift(-1).fillna(0)), features=["next"])
    with pytest.warns(UserWarning, match="may be unreal"):
        gymnasium.make("foxrl/Trading-v0", data=bars)


def test_a_rules_order_on_a_holiday_goes_to_the_next_bar():
    both = pd.concat([days([10.0] * 5, symbol="A").drop(2), days([1.0] * 5, symbol="B")])
    rule = foxrl.Rule(lambda frame: pd.DataFrame({"A": [1.0, 0.0]}, frame["time"].unique()[[0, -1]]))
    np.testing.assert_array_equal(rule.weights(foxrl.load_bars(both), "")[:4], [1, np.nan, 0, np.nan])
