"""The shared account agrees with the independent ledger, on seeded random cases."""

from collections import Counter
from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np
import pandas as pd

import foxrl
from foxrl.data.splits import whole_window
from foxrl.sim.market import MarketData
from foxrl.sim.options import trading_options
from foxrl.sim.portfolio import trade_portfolio, trade_window
from tests.sim.cases import assert_close
from tests.sim.portfolio_cases import SEEDS, random_portfolio
from tests.sim.portfolio_ledger import KINDS

BRANCHES = {
    *KINDS, "late start", "early end", "missing bar", "order waits in a halt", "flat overnight", "short barred",
    "reversal", "ruin", "ruin with no bar", "drawdown", "drawdown with no bar", "interest on cash",
    "order waits at a price limit", "same contracts in other units", "ruin by a wick",
}  # fmt: skip
MOMENTS = ["open", "close", "ruin", "drawdown"]


@cache
def cases():
    return [(case, case.ledger()) for case in map(random_portfolio, SEEDS)]


def assert_money(actual, expected, case):
    assert_close(actual, expected, 1e-9, 1e-9 * case.options["cash"], f"seed {case.seed}")


def test_the_cases_reach_every_branch_of_the_rules():
    events = sum((ledger.events for _, ledger in cases()), Counter())
    assert set(events) == BRANCHES
    assert {name: count for name, count in events.items() if count < 3} == {}


def test_backtest_portfolio():
    for case, ledger in cases():
        result = foxrl.backtest_portfolio(case.bars, case.on_own_bars, **case.options)
        assert result.times.equals(case.table.index)
        assert_money(result.equity, ledger.equity, case)
        assert_close(result.weights, ledger.weights, 1e-8, 1e-9, case.seed)
        assert_money(result.profits, list(ledger.profits.values()), case)
        assert_money(result.profits.sum() + ledger.interest, result.equity[-1] - case.options["cash"], case)
        assert_money(result.costs[list(KINDS)], [list(own.values()) for own in ledger.costs.values()], case)

        fills, expected = (
            result.fills,
            sorted(ledger.fills, key=lambda fill: (fill[0], MOMENTS.index(fill[1]), int(fill[2][1:]))),
        )
        labels = [(result.times[place], moment, symbol) for place, moment, symbol, *_ in expected]
        assert list(zip(fills["time"], fills["at"], fills["symbol"], strict=True)) == labels, case.seed
        assert_close(
            fills[["units", "price", "fees"]], np.reshape([fill[3:] for fill in expected], (-1, 3)), 1e-8, 1e-8
        )


def test_the_kernel_and_what_the_reports_read_of_it(backend):
    for case, ledger in cases():
        market = MarketData(case.bars, backend=backend)
        given = market, whole_window(case.bars.series), case.weights, trading_options(**case.options)
        account = trade_portfolio(*given)
        assert_money(account.equity, ledger.equity, case)
        profits = [one["profit"] for one in account.by_symbol]
        assert_money(profits, list(ledger.profits.values()), case)
        assert_money([one.trade_records["profit"].sum() for one in account.each], profits, case)
        breakdown = account.breakdown()["portfolio"]
        assert_money(
            sum(breakdown["profit_by_side"].values()), ledger.equity[-1] - case.options["cash"] - ledger.interest, case
        )
        assert_money(breakdown["cash_interest"], ledger.interest, case)
        paid = breakdown["costs"]
        assert_money(
            [paid[kind] for kind in KINDS], [sum(own[kind] for own in ledger.costs.values()) for kind in KINDS], case
        )
        for one, places, weights in zip(account.each, account.places, np.transpose(ledger.weights), strict=True):
            assert_close(one.position, weights[places], 1e-8, 1e-9, case.seed)
        assert_close(list(account.last_weights().values()), ledger.weights[-1], 1e-8, 1e-9, case.seed)
        assert_close(account.exposures()["gross"], np.abs(ledger.weights).sum(axis=1), 1e-8, 1e-9, case.seed)
        assert_close(account.exposures()["net"], np.sum(ledger.weights, axis=1), 1e-8, 1e-8, case.seed)
        assert account.ruined == (min(ledger.equity) <= 0)
        out = trade_window(*given, fills=True)
        fees = out["fills_out"]["fees"].sum() + out["ruin_fills_out"]["fees"].sum()
        assert_money(fees, sum(fill[-1] for fill in ledger.fills), case)


def test_the_env():
    endings = Counter()
    for case in (random_portfolio(seed, 60) for seed in SEEDS[:30]):
        env = gymnasium.make("foxrl/Portfolio-v0", data=case.bars, disable_env_checker=True, **case.options)
        _, info = env.reset(seed=0)
        first = case.table.index.get_loc(pd.Timestamp(info["time"]))
        table = case.table.copy()
        table.iloc[:first] = np.nan
        equity, ruined, ended = [info["equity"]], False, False
        while not (ruined or ended):
            observation, _, ruined, ended, info = env.step(table.loc[info["time"]].to_numpy())
            assert observation in env.observation_space, case.seed
            equity.append(info["equity"])
        ledger = replace(case, table=table).ledger()
        assert_money(equity, ledger.before_orders[first:][: len(equity)], case)
        assert (ruined, ended) == (ledger.closed_before_orders, not ledger.closed_before_orders), case.seed
        endings[ruined] += 1
    assert min(endings[True], endings[False]) >= 3


def test_later_bars_change_no_earlier_equity():
    for case, _ in cases()[:30]:
        kept = len(case.table) // 2
        cut, series = case.table.index[kept - 1].to_datetime64(), []
        for one in case.bars.series:
            factor = np.where(one.time > cut, 1.5, 1)
            series.append(
                replace(
                    one, **{name: getattr(one, name) * factor for name in ("open", "high", "low", "close", "volume")}
                )
            )
        real, changed = (
            foxrl.backtest_portfolio(bars, case.on_own_bars, **case.options).equity
            for bars in (case.bars, replace(case.bars, series=tuple(series)))
        )
        np.testing.assert_array_equal(real[:kept], changed[:kept])
