"""The env's reward components and account features, recomputed in float64 from the ledger."""

import gymnasium
import numpy as np
import pytest

from foxrl.gpu_kernels.expression import VARIABLES
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, COST_FEATURE, WARMUP
from foxrl.sim.rewards import REWARDS
from tests.sim.cases import SEEDS, as_numpy, assert_close, bars_of, flat_bars, random_case, sigma_of

# The kernels work in float32.
RTOL, ATOL = 1e-5, 1e-6
# All different, so that a weight in the wrong place shows.
WEIGHTS = {
    "opp_cost": 0.7, "opp_rate": 0.02, "popart": 0.3, "shaping_scale": 0.6, "hold_target": 4.0, "hold_penalty": 2.0,
    "hold_softness": 5.0, "drawdown": 0.4, "risk": 0.05, "cap_profit": 0.8, "cap_loss": 1.1,
}  # fmt: skip
REFERENCE = {
    "opp_cost": 1, "opp_rate": 0.001, "popart": 1, "shaping_scale": 1, "hold_target": 30, "hold_penalty": 3,
    "hold_softness": 10, "drawdown": 0, "risk": 0, "cap_profit": 5, "cap_loss": 10,
}  # fmt: skip
PNL = REFERENCE | {"opp_cost": 0, "popart": 0}


def traded_bars(case):
    return [t for t in range(WARMUP + 1, len(case.series)) if not case.ledger.rows[t - 1].ruined]


def play(case, device, reward):
    """The observations, rewards and components of a case's episode."""
    envs = gymnasium.make_vec("foxrl/Trading-v0", 1, data=case.bars, device=device, reward=reward, **case.options)
    envs.reset(seed=0)
    steps = [envs.step([case.actions[t - 1]]) for t in traded_bars(case)]
    outputs = zip(*((step[0], step[1], step[4]["reward_components"]) for step in steps), strict=True)
    return [np.concatenate([as_numpy(row) for row in rows]) for rows in outputs]


def in_entry_sigmas(trade, profit):
    return profit / (trade.entry_equity * trade.entry_sigma)


def drawdown_at(case, t):
    return 1 - case.ledger.rows[t].equity / max(row.equity for row in case.ledger.rows[: t + 1])


def variables_at(case, t):
    before, row = case.ledger.rows[t - 1 : t + 1]
    sigma, close = case.sigma[t - 1], case.series.close
    return {
        "position": row.size,
        "previous_position": before.size,
        "turnover": row.traded_value / before.equity,
        "profit": (row.equity - before.equity + row.costs) / (before.equity * sigma),
        "cost": row.costs / (before.equity * sigma),
        "bar_return": (close[t] / close[t - 1] - 1) / sigma,
        "sigma": sigma,
        "drawdown": drawdown_at(case, t),
        "bars_held": row.bars_held,
        "open_profit": in_entry_sigmas(row.trade, row.open_profit) if row.trade else 0,
        "closed": len(row.closed),
        "trade_profit": sum(in_entry_sigmas(trade, trade.profit) for trade in row.closed),
    }


def components_at(case, t, weights):
    known, opp_cost, popart = variables_at(case, t), 0, 0
    for trade in case.ledger.rows[t].closed:
        deficit = max(weights["hold_target"] - trade.bars_held, 0)
        penalty = weights["hold_penalty"] * deficit / (deficit + weights["hold_softness"])
        capped = min(max(in_entry_sigmas(trade, trade.profit), -weights["cap_loss"]), weights["cap_profit"])
        opp_cost -= weights["opp_cost"] * weights["opp_rate"] * abs(trade.last_size) * trade.bars_held
        popart += weights["popart"] * (capped - weights["shaping_scale"] * penalty)
    deepening = max(known["drawdown"] - drawdown_at(case, t - 1), 0) / known["sigma"]
    risk = weights["drawdown"] * deepening + weights["risk"] * known["position"] ** 2
    return [known["profit"], opp_cost, popart, -known["cost"], -risk, 0]


@pytest.mark.parametrize(
    ("reward", "weights", "live"),
    [(WEIGHTS, WEIGHTS, [0, 1, 2, 3, 4]), ("reference", REFERENCE, [0, 1, 2, 3]), ("pnl", PNL, [0, 3])],
    ids=["own weights", "reference", "pnl"],
)
def test_the_components_and_their_sum(device, reward, weights, live):
    fired = np.zeros(6, bool)
    for case in map(random_case, [*SEEDS[:20], *SEEDS[-20:]]):
        _, rewards, components = play(case, device, reward)
        assert_close(components, [components_at(case, t, weights) for t in traded_bars(case)], RTOL, ATOL, case.seed)
        assert components.dtype == np.float32
        np.testing.assert_array_equal(rewards, sum(components.T))
        fired |= components.any(axis=0)
    assert np.flatnonzero(fired).tolist() == live


def test_the_shaped_reward_has_five_live_components():
    case = random_case(0)
    shaped = REWARDS["shaped"].on(case.bars)
    expected = [components_at(case, t, vars(shaped)) for t in traded_bars(case)]
    assert_close(play(case, "cpu", "shaped")[2], expected, RTOL, ATOL)
    assert min(getattr(shaped, name) for name in ("opp_cost", "opp_rate", "popart", "risk")) > 0


def test_what_each_variable_of_a_custom_reward_means(device):
    """One expression, to build one kernel. Each term is bounded and has its own weight, so that none hides another."""
    weights = {name: 1 + index / 4 for index, name in enumerate(VARIABLES)}
    custom = " + ".join(f"{weight} * {name} / (1 + abs({name}))" for name, weight in weights.items())
    for case in map(random_case, SEEDS[:30]):
        _, rewards, components = play(case, device, {"name": "pnl", "custom": custom})
        known = [variables_at(case, t) for t in traded_bars(case)]
        expected = [sum(weights[name] * value / (1 + abs(value)) for name, value in row.items()) for row in known]
        assert_close(components[:, 5], expected, RTOL, ATOL * len(VARIABLES), case.seed)
        np.testing.assert_array_equal(rewards, sum(components.T))


def account_features_at(case, t):
    row, known, sigma, close = case.ledger.rows[t], variables_at(case, t), case.sigma[t], case.series.close[t]

    def nearness(level):
        return 1 / (1 + abs(close - level) / (close * sigma)) if level and level > 0 else 0

    return [
        row.size,
        abs(row.size),
        row.bars_held / (row.bars_held + 30),
        np.clip(known["open_profit"], -10, 10) / 5,
        nearness(row.stop),
        nearness(row.target),
        known["drawdown"] / (known["drawdown"] + 10 * sigma),
        min((case.options["fee"] + case.options["slippage"]) / sigma, 8),
    ]


def test_the_account_features(device):
    for case in map(random_case, SEEDS[:30]):
        observed = play(case, device, "pnl")[0][:, :ACCOUNT_FEATURES]
        assert_close(observed, [account_features_at(case, t) for t in traded_bars(case)], RTOL, ATOL, case.seed)


def test_the_agent_sees_what_an_order_for_its_whole_equity_costs():
    bars = bars_of(flat_bars([50.0, 51.0] * 20), volume=np.full(40, 800.0), features=np.full((40, 1), 1e-3))
    options = {"cash": 10_000, "fee": 2e-4, "slippage": "own0", "commission": 0.05, "impact": 0.1}
    observation, _ = gymnasium.make("foxrl/Trading-v0", data=bars, **options).reset(seed=0)
    sigma = sigma_of(bars.series[0])[WARMUP]
    # 200 units at 50 are a quarter of the mean volume.
    assert observation[COST_FEATURE] == pytest.approx((2e-4 + 1e-3 + 0.05 / 50 + 0.1 * sigma * 0.5) / sigma, rel=RTOL)
