"""Mistakes in calls to backtest, make and make_vec are refused by name."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import foxrl
from foxrl import FoxrlError
from foxrl.gpu_kernels.cpu import CpuBackend
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.options import trading_options
from tests.sim.cases import random_bars

BARS = random_bars(40)


def backtest(data=BARS, **options):
    return foxrl.backtest(data, [0] * 40, **options)


def make(data=BARS, **options):
    return gymnasium.make("foxrl/Trading-v0", data=data, **options)


def make_vec(data=BARS, num_envs=3, **options):
    return gymnasium.make_vec("foxrl/Trading-v0", num_envs, data=data, **options)


@pytest.mark.parametrize("call", [backtest, make, make_vec])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fee", -1e-4), ("fee", 1), ("fee", np.nan), ("fee", "1.5"), ("fee", None), ("maker_fee", -1), ("slippage", 2),
        ("borrow_rate", np.inf), ("cash", 0), ("cash", True), ("lot", -1), ("take_profit", -1), ("limit_offset", -1),
        ("sizes", []), ("sizes", 1.0), ("sizes", [0]), ("sizes", [-1]), ("sizes", [1] * 9), ("stops", [-1]),
        ("orders", "market"), ("orders", ["stop"]), ("distance_unit", "ticks"), ("allow_short", "no"), ("fees", 0.1),
        ("fee", True), ("fee", ""), ("fee", {}), ("fee", {"TEST": "own0"}), ("commission", -1), ("funding", 1),
        ("margin_rate", -0.1), ("impact", np.inf), ("delay", 1.5), ("delay", 33), ("fill", "vwap"), ("stop_fill", 1),
    ],
)  # fmt: skip
def test_a_bad_option(call, name, value):
    with pytest.raises(FoxrlError, match=f"^{name}"):
        call(**{name: value})


@pytest.mark.parametrize("call", [backtest, make, make_vec])
@pytest.mark.parametrize(
    ("bars", "options", "message"),
    [
        (BARS, {"fee": {"OTHER": 0.1}}, "no cost for the symbol 'TEST'"),
        (BARS, {"slippage": "spread"}, "env.slippage=spread is not a number, so it names a column"),
        (random_bars(40, features=np.full((40, 1), 2.0)), {"fee": "own0"}, "'own0' is 2 for TEST at 2020"),
        (random_bars(40, volume=np.zeros(40)), {"impact": 1}, "TEST has none in the 40 bars"),
        (random_bars(200, volume=1.0 * (np.arange(200) < 9)), {"impact": 1}, "TEST has none in the 128 bars"),
        (BARS, {"maker_fee": -0.02, "sizes": [50]}, "would pay for itself"),
    ],
)
def test_costs_that_the_bars_cannot_supply(call, bars, options, message):
    with pytest.raises(FoxrlError, match=message):
        call(bars, **options)


@pytest.mark.parametrize(
    ("given", "kept"), [(0, 0.0), ("5e-05", 5e-5), ({7203: "1e-3"}, {"7203": 1e-3}), ("own", "own")]
)
def test_a_cost_is_kept_in_one_form(given, kept):
    assert repr(trading_options(fee=given).fee) == repr(kept)


@pytest.mark.parametrize("call", [backtest, make, make_vec])
def test_stops_in_sigmas_are_not_taken_for_fractions(call):
    with pytest.raises(FoxrlError, match="300% from the price"):
        call(distance_unit="fraction", stops=[0, 3])


@pytest.mark.parametrize("call", [backtest, make, make_vec])
def test_a_missing_file(call, tmp_path):
    with pytest.raises(FoxrlError, match=r"absent\.csv"):
        call(tmp_path / "absent.csv")


@pytest.mark.parametrize("call", [make, make_vec])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "sharpe"}, "reward='sharpe' is not known"),
        ({"reward": ["pnl"]}, "is not known"),
        ({"reward": None}, "is not known"),
        ({"reward": {"drawdwn": 1}}, "drawdwn is not a reward option"),
        ({"reward": {"drawdown": -1}}, "reward.drawdown=-1 is out of range"),
        ({"reward": {"custom": "open('x')"}}, "reward.custom is refused"),
        ({"reward": {"custom": 0.5}}, "reward.custom is refused"),
        ({"episode_bars": 0}, "episode_bars=0"),
        ({"episode_bars": 2.5}, "episode_bars=2.5"),
        ({"data": random_bars(WARMUP + 1)}, f"at least {WARMUP + 2}"),
    ],
)
def test_a_bad_env_setting(call, options, message):
    with pytest.raises(FoxrlError, match=message):
        call(**options)


def test_the_shortest_data_makes_one_step():
    env = make(random_bars(WARMUP + 2))
    env.reset()
    assert env.step(0)[2:4] == (False, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_envs": 0}, "num_envs=0"), ({"device": "tpu"}, "device=tpu"), ({"render_mode": "rgb_array"}, "not render")],
)
def test_a_bad_vector_setting(options, message):
    with pytest.raises(FoxrlError, match=message):
        make_vec(**options)


def test_more_envs_than_fit_in_memory(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda self: 10**6)
    with pytest.raises(FoxrlError, match="Use fewer envs"):
        make_vec(num_envs=100_000)


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_an_unknown_render_mode():
    with pytest.raises(FoxrlError, match="rgb_array"):
        make(render_mode="ansi")


@pytest.mark.parametrize("action", [-1, 16, 1.5, np.nan, np.inf, 2**32, 2**70, "long", None])
def test_a_bad_action(action):
    env, envs = make().unwrapped, make_vec()
    env.reset(), envs.reset()
    with pytest.raises(FoxrlError, match="from 0 to 15"):
        foxrl.backtest(BARS, [0] * 39 + [action])
    with pytest.raises(FoxrlError, match="from 0 to 15"):
        envs.step([0, action, 0])
    with pytest.raises(FoxrlError, match="from 0 to 15"):
        env.step(action)
    assert env.step(0)[4]["bar"] == WARMUP + 1


@pytest.mark.parametrize("actions", [0, [], [0] * 39, [0] * 41, [[0]] * 40, [[0], [0, 1]]])
def test_actions_of_the_wrong_shape(actions):
    env, envs = make().unwrapped, make_vec()
    env.reset(), envs.reset()
    with pytest.raises(FoxrlError, match=r"shape|uneven"):
        foxrl.backtest(BARS, actions)
    with pytest.raises(FoxrlError, match=r"shape|uneven"):
        envs.step(actions)
    with pytest.raises(FoxrlError, match="one action a step"):
        env.step([0, 1])


def test_backtest_takes_one_symbol():
    two = replace(BARS, series=(*BARS.series, replace(BARS.series[0], symbol="OTHER")))
    with pytest.raises(FoxrlError, match="one symbol"):
        backtest(two)


def test_stepping_outside_an_episode():
    env = make(episode_bars=1).unwrapped
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        make_vec().step([0, 0, 0])
    env.reset()
    env.step(0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
