"""`foxrl/Portfolio-v0` and `foxrl/Trading-v1` as Gymnasium's tools and Stable-Baselines3 use them."""

import copy
import gc
import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import foxrl
from foxrl import FoxrlError
from foxrl.data.bars import Bars
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, WARMUP
from tests.sim.cases import as_numpy, bars_of, random_bars, random_ohlc, sigma_of, wild_markets

A, B, C = (bars_of(random_ohlc(120, seed), symbol=name).series[0] for seed, name in enumerate("ABC"))
BARS = Bars((A, B[45:], C[:100]))
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (120, 3))


def make(data=BARS, **options):
    return gymnasium.make("foxrl/Portfolio-v0", data=data, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Portfolio-v0", {}),
        ("Portfolio-v0", {"data": BARS, "episode_bars": 20, "allow_short": False, "delay": 1}),
        ("Trading-v1", {"data": BARS, "episode_bars": 20}),
    ],
)
def test_check_env_passes_without_a_warning(name, options):
    check_env(gymnasium.make(f"foxrl/{name}", **options).unwrapped)


def test_ppo_trains_with_no_wrapper():
    baselines = pytest.importorskip("stable_baselines3")
    model = baselines.PPO("MlpPolicy", make(episode_bars=32), n_steps=64, n_epochs=2, seed=0, device="cpu")
    before = model.policy.parameters_to_vector()
    after = model.learn(128).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()
    assert [episode["l"] for episode in model.ep_info_buffer] == [32] * 4


@pytest.mark.parametrize("options", [{}, {"delay": 2, "margin_rate": 0.1, "lot": 1}])
def test_each_episode_has_the_equity_and_the_weights_of_a_backtest(options):
    env = make(episode_bars=50, **options)
    for seed in range(3):
        infos = [env.reset(seed=seed)[1], *(env.step(action)[4] for action in ACTIONS[:50])]
        times = pd.DatetimeIndex([info["time"] for info in infos])
        result = foxrl.backtest_portfolio(BARS, pd.DataFrame(ACTIONS[:50], times[:-1], list("ABC")), **options)
        assert [info["equity"] for info in infos] == result.equity[result.times.get_indexer(times)].tolist()
        np.testing.assert_array_equal([info["weights"] for info in infos], result.weights.loc[times])


def test_what_is_observed_and_rewarded():
    env, alone = make(symbols=["C", "D", "A", "B"]), gymnasium.make("foxrl/Trading-v0", data=Bars((A,)))
    _, before = env.reset(seed=0)
    alone.reset(seed=0)
    observation, reward, _, _, info = env.step([0, 1, 0.5, 1])
    rows, own = observation.reshape(4, -1), alone.step(0)[0][ACCOUNT_FEATURES:]
    assert rows[:, 1].tolist() == [1, 0, 1, 0]
    assert rows[:, 0] == pytest.approx([0, 0, 0.5, 0], abs=0.02)
    assert not rows[[1, 3]].any()
    np.testing.assert_array_equal(rows[2, 2 : 2 + len(own)], own)
    sigma = (sigma_of(A)[WARMUP] + sigma_of(C)[WARMUP]) / 2
    assert reward == pytest.approx((info["equity"] / before["equity"] - 1) / sigma)


def test_no_observation_depends_on_a_later_bar():
    def observed(bars):
        env = make(bars)
        return [env.reset(seed=0)[0], *(env.step(action)[0] for action in ACTIONS[:40])]

    cut = Bars(tuple(one[: np.searchsorted(one.time, A.time[WARMUP + 41])] for one in BARS.series))
    np.testing.assert_array_equal(observed(cut), observed(BARS))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_the_same_state_on_its_own(duplicate):
    env = make(episode_bars=40, delay=2, fee={"A": 0.01, "B": 0, "C": 0.02})
    env.reset(seed=1)
    for action in ACTIONS[:10]:
        env.step(action)
    twin = duplicate(env)
    expected = [*map(env.step, ACTIONS[10:40]), env.reset()]
    del env
    gc.collect()
    assert data_equivalence([*map(twin.step, ACTIONS[10:40]), twin.reset()], expected, exact=True)


def test_wild_markets_stay_within_the_bounds(device):
    markets = [one.series[0] for one in wild_markets()]
    columns = [np.random.default_rng(0).standard_cauchy((len(one), 1)) ** 3 for one in markets]
    named = [
        replace(one, symbol=f"S{index}", features=columns[index], time=bars_of(random_ohlc(len(one))).series[0].time)
        for index, one in enumerate(markets)
    ]
    for series in [named, named[:2], *([one] for one in markets)]:
        bars = Bars(tuple(series), ("own0",) * series[0].features.shape[1])
        envs = gymnasium.make_vec("foxrl/Trading-v1", 32, data=bars, device=device)
        seen = np.array([as_numpy(envs.reset(seed=0)[0]), *(as_numpy(envs.step([0] * 32)[0]) for _ in range(370))])
        space = envs.single_observation_space
        assert np.flatnonzero(~((seen >= space.low) & (seen <= space.high)).all(axis=(0, 1))).tolist() == []


def test_the_wide_env_begins_with_the_plain_one():
    bars = random_bars(100, features=np.random.default_rng(0).normal(size=(100, 2)))
    plain, wide = (gymnasium.make(f"foxrl/Trading-v{version}", data=bars) for version in (0, 1))
    np.testing.assert_array_equal(wide.observation_space.high[:34], plain.observation_space.high)
    np.testing.assert_array_equal(wide.reset(seed=0)[0][:34], plain.reset(seed=0)[0])
    for action in np.random.default_rng(1).integers(16, size=60):
        (observation, *rest), expected = wide.step(action), plain.step(action)
        assert len(observation) > 34
        assert data_equivalence((observation[:34], *rest), expected, exact=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_weight": 0}, "max_weight=0"),
        ({"episode_bars": 0}, "episode_bars=0"),
        ({"start": "soon"}, "start='soon' is not a time"),
        ({"start": 40}, "start=40 is not a time"),
        ({"start": "2030-01-01"}, "too few bars"),
        ({"symbols": ["A", "B"]}, "leaves out C"),
        ({"symbols": ["A", "B", "C", "B"]}, "names B twice"),
        ({"sizes": [1]}, "no use for sizes"),
        ({"data": random_bars(WARMUP + 1)}, f"at least {WARMUP + 2}"),
    ],
)
def test_a_bad_setting(options, message):
    with pytest.raises(FoxrlError, match=message):
        make(**options)


def test_a_bad_action_changes_nothing():
    env, untouched = make(episode_bars=1).unwrapped, make(episode_bars=1)
    env.reset(seed=0)
    untouched.reset(seed=0)
    for action in ([1, 1], [1, np.inf, 1], "abc", None):
        with pytest.raises(FoxrlError, match="for each of 3 symbols"):
            env.step(action)
    assert data_equivalence(env.step(ACTIONS[0]), untouched.step(ACTIONS[0]), exact=True)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(ACTIONS[0])
