"""`foxrl.backtest_portfolio` on cases that are worked by hand, and on mistakes."""

import json
import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError
from foxrl.data.bars import Bars
from tests.sim.cases import assert_close, bars_of, random_ohlc

NAN = np.nan
FREE = {"cash": 1000, "fee": 0, "slippage": 0, "borrow_rate": 0, "margin_rate": 0}
DAYS = pd.date_range("2020-01-06", periods=10)
# Each symbol's closes by day, which are its opens too; the weights by day; options; the equity.
CASES = {
    "a pair holds its units": ({"A": [10, 10, 12], "B": [20, 20, 18]}, {"A": [1], "B": [-1]}, {}, [1000, 1000, 1300]),
    "a repeated weight rebalances": (
        {"A": [10, 10, 20, 20, 10]}, {"A": [0.5, NAN, 0.5]}, {}, [1000, 1000, 1500, 1500, 1125],
    ),
    "an order waits for its symbol's next bar": (
        {"A": [10, NAN, 20, 22], "B": [1, 1, 1, 1]}, {"A": [1]}, {}, [1000, 1000, 1000, 1200],
    ),
    "an order that is dated on a holiday replaces it": (
        {"A": [10, NAN, 20, 22], "B": [1, 1, 1, 1]}, {"A": [1, 0]}, {}, [1000, 1000, 1000, 1000],
    ),
    "an exit on a holiday fills at the next open": (
        {"A": [10, 10, NAN, 12, 6], "B": [1] * 5}, {"A": [1, NAN, 0]}, {}, [1000, 1000, 1000, 1200, 1200],
    ),
    "or at the next close": (
        {"A": [10, 10, NAN, 12, 6], "B": [1] * 5}, {"A": [1, NAN, 0]}, {"fill": "close"}, [1000] * 3 + [1200] * 2,
    ),
    "cash earns its rate": ({"A": [10] * 4}, {"A": [0.5]}, {"cash_rate": 0.365}, [1000, 1001, 1001.501, 1002.002501]),
    "a future takes no cash": (
        {"A": [10] * 3}, {"A": [3]}, {"cash_rate": 0.365, "margin_rate": 0.5, "kind": "future"}, [1000, 1001, 1002.001],
    ),
    "an early end is sold, with costs": (
        {"A": [10, 10, 11, NAN], "B": [1, 1, 1, 1]}, {"A": [1, NAN, 1]}, {"commission": 0.1}, [1000, 990, 1080, 1080],
    ),
    "lots are cut toward zero": ({"A": [300, 300, 310]}, {"A": [-1]}, {"lot": 1}, [1000, 1000, 970]),
    "a loan pays interest": ({"A": [10, 10, 10, 10]}, {"A": [2]}, {"margin_rate": 3.65}, [1000, 1000, 990, 979.9]),
    "shorts earn the funding that longs pay": (
        {"A": [10, 10], "B": [10, 10]}, {"A": [1], "B": [-0.5]}, {"funding": 0.01}, [1000, 995],
    ),
    "a fee by symbol": (
        {"A": [10, 10], "B": [10, 10]}, {"A": [0.5], "B": [0.5]}, {"fee": {"A": 0.01, "B": 0.02}}, [1000, 985],
    ),
    "a delayed weight is sized at the later close": (
        {"A": [10, 20, 20, 22]}, {"A": [1]}, {"delay": 1}, [1000, 1000, 1000, 1100],
    ),
    "a fill at the close": ({"A": [10, 11]}, {"A": [1]}, {"fill": "close", "slippage": 0.01}, [990, 1090]),
    "ruin is final": ({"A": [10, 10, 4, 10, 20]}, {"A": [2, NAN, 1, 1]}, {}, [1000, 1000, -200, -200, -200]),
    "no equity at all is ruin": ({"A": [10, 10, 5, 10]}, {"A": [2]}, {}, [1000, 1000, 0, 0]),
}  # fmt: skip
PAIR = pd.DataFrame({"time": DAYS[:3].repeat(2), "symbol": ["A", "B"] * 3, "close": [10.0, 20, 10, 20, 12, 18]})


@pytest.mark.parametrize("name", CASES)
def test_worked_cases(name):
    closes, weights, options, equity = CASES[name]
    frame = pd.DataFrame(closes, DAYS[: len(equity)]).rename_axis("time").reset_index()
    frame = frame.melt("time", var_name="symbol", value_name="close").dropna()
    table = pd.DataFrame(weights)
    result = foxrl.backtest_portfolio(frame, table.set_axis(DAYS[: len(table)]), **FREE | options)
    assert_close(result.equity, equity, 0, 1e-9)


def test_the_shared_worked_cases(shared):
    cases = json.loads((shared / "cases" / "portfolio.json").read_text("utf-8"))
    assert cases
    for case in cases:
        bars = pd.DataFrame(case["day_symbol_open_close"], columns=["time", "symbol", "open", "close"])
        table = pd.DataFrame(case["day_symbol_weight"], columns=["time", "symbol", "weight"])
        for frame in (bars, table):
            frame["time"] = DAYS[0] + pd.to_timedelta(frame["time"], unit="D")
        bars["high"], bars["low"] = bars[["open", "close"]].max(axis=1), bars[["open", "close"]].min(axis=1)
        result = foxrl.backtest_portfolio(bars, table.pivot_table("weight", "time", "symbol"), **case["options"])
        assert_close(result.equity, case["equity"], 1e-9, 0, case["name"])


def test_the_tables_of_a_result_and_of_its_copy():
    made = foxrl.backtest_portfolio(PAIR, [[1, -1], [NAN, NAN], [NAN, NAN]], **FREE | {"fee": 0.01})
    for result in (pickle.loads(pickle.dumps(made)), made):
        assert result.profits.to_dict() == {"A": 190, "B": 90}
        assert result.costs.sum().to_dict() == dict.fromkeys(result.costs, 0) | {"fee": 20}
        assert result.weights.loc[DAYS[2]].to_dict() == {"A": 1200 / 1280, "B": -900 / 1280}
        assert result.fills.to_numpy().tolist() == [
            [DAYS[1], "A", "open", 100, 10, 10],
            [DAYS[1], "B", "open", -50, 20, 10],
        ]


def test_a_ruin_sells_a_symbol_that_has_no_bar_and_leaves_its_past_alone():
    closes = [10.0, 10, 4, 4, 5, 5, 5]
    frame = pd.DataFrame({"time": DAYS[[0, 1, 2, 3, 0, 1, 3]], "symbol": list("AAAABBB"), "close": closes})
    result = foxrl.backtest_portfolio(frame, pd.DataFrame({"A": [2], "B": [1]}, DAYS[:1]), **FREE)
    assert result.weights["B"].tolist() == [0, 1, 0, 0]
    assert result.fills.iloc[-1].tolist() == [DAYS[2], "B", "ruin", -200, 5, 0]


def test_no_weights_give_no_fills():
    result = foxrl.backtest_portfolio(PAIR, pd.DataFrame(), cash=5)
    assert result.equity.tolist() == [5, 5, 5]
    assert result.fills.empty
    assert list(result.fills) == ["time", "symbol", "at", "units", "price", "fees"]


def test_weights_are_found_by_name_and_by_instant():
    zoned = PAIR.assign(time=(PAIR["time"] + pd.Timedelta(hours=15)).dt.tz_localize("UTC"))
    times = pd.DatetimeIndex(zoned["time"].unique()).tz_convert("Asia/Tokyo")
    table = pd.DataFrame({"B": [NAN, -1], "A": [NAN, 1]}, times[[1, 0]])
    assert foxrl.backtest_portfolio(zoned, table, **FREE).equity.tolist() == [1000, 1000, 1300]


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (pd.DataFrame({"C": [1]}, DAYS[:1]), {}, "column 'C', which is not a symbol"),
        (pd.DataFrame({"A": [1]}, DAYS[5:6]), {}, "row for 2020-01-11.*no symbol has a bar"),
        (pd.DataFrame({"B": [0, -np.inf]}, DAYS[:2]), {}, "weight of B at 2020-01-07.* is infinite"),
        (pd.DataFrame({"A": ["long"]}, DAYS[:1]), {}, "not all numbers"),
        (pd.DataFrame({"A": [1, 1]}, DAYS[[0, 0]]), {}, "two rows for 2020-01-06"),
        (pd.DataFrame([[1, 1]], DAYS[:1], ["A", "A"]), {}, "two columns for A"),
        (pd.DataFrame({"A": [1]}), {}, "index is not one of times"),
        (pd.DataFrame({"A": [1]}, DAYS[:1].tz_localize("UTC")), {}, "have no zone"),
        (np.ones((2, 3)), {}, r"3 times and 2 symbols.*\(2, 3\)"),
        (None, {}, "Give a DataFrame"),
        (np.ones((3, 2)), {"stops": [3]}, "no use for stops"),
        (np.ones((3, 2)), {"fee": {"A": 0}}, "no cost for the symbol 'B'"),
        (np.ones((3, 2)), {"funding": "rate"}, "env.funding=rate is not a number"),
    ],
)
def test_mistakes(weights, options, message):
    with pytest.raises(FoxrlError, match=message):
        foxrl.backtest_portfolio(PAIR, weights, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda bars, **options: foxrl.backtest_portfolio(bars, np.ones((40, 2)), **options),
        lambda bars, **options: gymnasium.make("foxrl/Portfolio-v0", data=bars, **options),
        lambda bars, **options: gymnasium.make("foxrl/Trading-v1", data=bars, **options),
    ],
    ids=["backtest_portfolio", "Portfolio-v0", "Trading-v1"],
)
def test_an_early_close_is_not_traded_on_a_later_one(call):
    east, west = (bars_of(random_ohlc(40), symbol=name).series[0] for name in ("EAST", "WEST"))
    bars = Bars((west, replace(east, day_offset_ns=-9 * 3600 * 10**9)))
    with pytest.raises(FoxrlError, match=r"EAST closes earlier in the day than WEST.*env\.fill=open or env\.delay=1"):
        call(bars, fill="close")
    for allowed, options in [
        (bars, {}),
        (bars, {"fill": "close", "delay": 1}),
        (Bars((east, west)), {"fill": "close"}),
    ]:
        call(allowed, **options)
