"""Every way to trade agrees with the independent ledger, on seeded random cases."""

from collections import Counter
from itertools import pairwise

import gymnasium
import numpy as np
import pytest

import foxrl
from foxrl.agents.qnet.evaluation import Evaluation, Task
from foxrl.agents.qnet.network import make_network
from foxrl.data.bars import FACTOR
from foxrl.data.splits import Rows
from foxrl.gpu_kernels.records import WARMUP, record
from foxrl.sim.backtest import run_accounts
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import trading_options
from foxrl.sim.simulator import buy_and_hold
from tests.sim.cases import ONE_CHOICE, SEEDS, as_numpy, assert_close, oracle_bars, random_case, run_ledger

BRANCHES = {
    "entry", "exit", "resize", "reversal", "repeat", "short acts as flat", "borrow",
    "no units to trade", "against its own side", "order with no budget", "ruin at the open", "ruin within the bar",
    "open at the stop", "gap through the stop", "stop just touched", "stop traded through", "stop on the entry bar",
    "open at the target", "gap through the target", "target only touched", "target traded through",
    "stop beats target", "target barred by a limit fill",
    "open at the limit", "open better than the limit", "limit only touched", "limit missed", "limit traded through",
    "limit cancelled by the stop", "limit cancelled by ruin",
    "rebate", "impact", "margin interest", "funding", "stop filled off its level", "flat overnight",
    "fill at the close", "no fill at this close", "order waits in a halt", "waiting order replaced",
    "closed at the largest drawdown", "interest on cash", "same contracts in other units",
    "order waits at a price limit", "range before the fill", "stop in a bar with no wicks",
}  # fmt: skip


def assert_money(actual, expected, case):
    """To 1e-9 of the amount or of the starting cash: a ruined account is a small difference of large sums."""
    assert_close(actual, expected, 1e-9, 1e-9 * case.options["cash"], f"seed {case.seed}")


@pytest.mark.slow
def test_the_cases_reach_every_branch_of_the_rules():
    events = sum((random_case(seed).ledger.events for seed in SEEDS), Counter())
    assert set(events) == BRANCHES
    assert {name: count for name, count in events.items() if count < 3} == {}


def test_backtest():
    for case in map(random_case, SEEDS):
        result = foxrl.backtest(case.bars, case.actions, **case.options)
        equity, sizes = zip(*case.ledger.after_orders, strict=True)
        assert_money(result.equity, equity, case)
        assert tuple(result.position) == sizes, case.seed
        assert_money(
            result.trades["profit"].sum() + case.ledger.earned_while_flat, result.equity[-1] - result.equity[0], case
        )


@pytest.mark.slow
def test_the_kernel_and_its_trades(backend):
    for case in map(random_case, SEEDS):
        market = MarketData(case.bars, backend=backend)
        window = (Rows(0, 0, len(case.series)),)
        (result,) = run_accounts(market, window, [case.actions], trading_options(**case.options))
        assert_money(result.equity, [equity for equity, _ in case.ledger.after_orders], case)

        trades, expected, time = result.trades, case.ledger.trades, case.series.time
        assert trades["side"].tolist() == ["long" if one.side > 0 else "short" for one in expected], case.seed
        assert trades["exit_reason"].tolist() == [one.exit_reason for one in expected], case.seed
        assert trades["open"].tolist() == [one.exit_reason == "open" for one in expected], case.seed
        assert trades["bars_held"].tolist() == [one.bars_held for one in expected], case.seed
        assert np.array_equal(trades["entry_time"], time[[one.entry_bar for one in expected]]), case.seed
        assert np.array_equal(trades["exit_time"], time[[one.exit_bar for one in expected]]), case.seed
        for name in ("profit", "fees", "borrow"):
            assert_money(trades[name], [getattr(one, name) for one in expected], case)
        for name, bars in (("entry_price", "entry_bar"), ("exit_price", "exit_bar")):
            trades[name] *= case.series.column(FACTOR)[[getattr(one, bars) for one in expected]]
        known = oracle_bars(case.series, case.sigma)
        trades["units"] /= [case.ledger.contracts_a_unit(known[one.entry_bar]) for one in expected]
        entries = [[(abs(units), price) for units, price in one.fills if units * one.side > 0] for one in expected]
        assert_close(trades["units"], [sum(units for units, _ in fills) for fills in entries], 1e-9, 0, case.seed)
        entered = trades["units"] * trades["entry_price"]
        assert_money(entered, [sum(units * price for units, price in fills) for fills in entries], case)
        gross = (trades["units"] * trades["exit_price"] - entered) * [one.side for one in expected]
        whole = np.array([not one.is_restated for one in expected], bool)
        assert_money((gross - trades["fees"] - trades["borrow"])[whole], trades["profit"][whole], case)


def test_the_env():
    for case in map(random_case, SEEDS[::2]):
        env = gymnasium.make("foxrl/Trading-v0", data=case.bars, disable_env_checker=True, **case.options)
        equity, last = [env.reset(seed=0)[1]["equity"]], len(case.series) - 1
        for t in range(WARMUP + 1, last + 1):
            _, _, terminated, truncated, info = env.step(case.actions[t - 1])
            row = case.ledger.rows[t]
            equity.append(info["equity"])
            assert (terminated, truncated) == (row.ruined, t == last and not row.ruined), case.seed
            assert (info["position"], info["bar"], info["time"]) == (row.size, t, case.series.time[t]), case.seed
            if terminated:
                break
        assert_money(equity, case.ledger.column("equity")[WARMUP : t + 1], case)


def test_the_vector_env(device):
    for case in map(random_case, SEEDS[::5]):
        envs = gymnasium.make_vec("foxrl/Trading-v0", 1, data=case.bars, device=device, **case.options)
        envs.reset(seed=0)
        rows = [row for before, row in pairwise(case.ledger.rows[WARMUP:]) if not before.ruined]
        equity = [as_numpy(envs.step([action])[4]["equity"])[0] for action in case.actions[WARMUP:][: len(rows)]]
        assert_money(equity, [row.equity for row in rows], case)


def test_evaluation(backend):
    """An ensemble with random weights chooses the actions, and the ledger replays them."""
    events = Counter()
    for case in map(random_case, SEEDS[::5]):
        trading, count = trading_options(**case.options), len(case.series)
        market = MarketData(case.bars, Inputs.V0, backend)
        network = make_network([16, 16], None, market.spec, trading)
        window = (Rows(0, 0, count), Rows(0, 50, count - 5))
        weights = np.random.default_rng(case.seed).standard_normal((2, network.parameters), np.float32)
        poparts = np.stack([record("PopArt", square=1, scale=1)] * 2)
        scaling = market.fit_scalings([window[:1]] * 2)
        tasks = [Task((0,), window), Task((0, 1), window[1:])]
        networks = [*map(backend.upload, (weights, poparts, scaling))]
        evaluation = Evaluation(market, trading, network, networks, tasks, keep_bars=True)
        evaluation.run()
        parts, actions = [rows for task in tasks for rows in task.window], evaluation.actions()
        equities = np.split(evaluation.buffers["equity_out"].read(), np.cumsum([*map(len, actions)])[:-1])
        for (_, start, stop), equity, chosen in zip(parts, equities, actions, strict=True):
            ledger = run_ledger(case.series, case.sigma, chosen, case.options, slice(start, stop))
            assert_money(equity, [equity for equity, _ in ledger.after_orders], case)
            events += ledger.events
    assert {"reversal", "resize", "stop traded through", "limit traded through", "ruin within the bar"} <= set(events)


@pytest.mark.parametrize("seed", [*SEEDS[:3], *SEEDS[-5:]])
@pytest.mark.parametrize("start", [10, 40])
def test_buy_and_hold_pays_the_same_costs_from_the_first_possible_fill_and_ignores_the_other_rules(seed, start):
    case = random_case(seed)
    result = buy_and_hold(MarketData(case.bars), (Rows(0, start, 70),), trading_options(**case.options))
    plain = case.options | ONE_CHOICE | {"take_profit": 0, "lot": 0, "flat_overnight": False, "max_drawdown": None}
    actions = np.arange(start, 70) == max(start, WARMUP)
    expected = run_ledger(case.series, case.sigma, actions, plain, slice(start, 70))
    assert_money(result.equity, [equity for equity, _ in expected.after_orders], case)
    assert result.trade_count == 1
