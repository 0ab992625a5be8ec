"""`foxrl/Portfolio-v0` and `foxrl/Trading-v1` as Gymnasium's tools use them."""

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


def with_universe(bars):
    """C is left out from its 35th bar to its 140th."""
    frame = bars.to_frame()
    outside = (frame["symbol"] == "C") & frame.groupby("symbol").cumcount().between(34, 139)
    return foxrl.load_bars(frame.assign(member=~outside), universe="member")


def test_a_symbol_outside_the_universe_is_shown_so_and_takes_no_part_in_the_reward():
    env = make(with_universe(BARS))
    env.reset(seed=0)
    steps = [env.step([0.5, 0, 0.5]) for _ in range(4)]
    assert [step[0].reshape(3, -1)[2, 1] for step in steps] == [1, 0, 0, 0]
    assert [step[4]["weights"][2] > 0 for step in steps] == [True, True, False, False]
    assert steps[3][1] == pytest.approx((steps[3][4]["equity"] / steps[2][4]["equity"] - 1) / sigma_of(A)[35])


def test_an_env_agent_is_shown_what_its_vector_env_gave(tmp_path):
    given, shown = [], []

    def fit(train_env, validation_env, seed):
        envs = gymnasium.make_vec(validation_env.spec, 2)
        step = envs.reset(seed=0)[0], 0, False, [False]
        while not step[3][0]:
            given.append(step[0][1].tobytes())
            step = envs.step(np.full((2, 3), 0.3))
        return lambda observation: shown.append(observation.tobytes()) or np.full(3, 0.3)

    settings = {"portfolio": "shared", "env.fee": 0.002, "device": "cpu", "run_dir": str(tmp_path / "run")}
    bars = Bars(tuple(bars_of(random_ohlc(200, seed), symbol=name).series[0] for seed, name in enumerate("ABC")))
    foxrl.train(with_universe(bars), settings, foxrl.EnvAgent(fit), quiet=True)
    assert len(given) > 20
    assert set(given) <= set(shown)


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


def make_vec(count, mode=None, data=BARS, **options):
    return gymnasium.make_vec("foxrl/Portfolio-v0", count, mode, data=data, **options)


def numbers(step):
    *arrays, info = step
    return [as_numpy(values) for values in (*arrays, info["equity"], info["weights"])]


@pytest.mark.parametrize("options", [{"symbols": list("CDAB")}, {"delay": 2, "fill": "close", "max_drawdown": 0.9}])
def test_the_vector_env_equals_single_envs_through_ruin_and_autoreset(device, options):
    native, singles = make_vec(5, device=device, **options), make_vec(5, "sync", **options)
    assert (native.observation_space, native.action_space) == (singles.observation_space, singles.action_space)
    np.testing.assert_array_equal(as_numpy(native.reset(seed=0)[0]), singles.reset(seed=0)[0])
    rng, endings = np.random.default_rng(0), np.zeros(2)
    for _ in range(200):
        actions = rng.uniform(-1, 1, native.action_space.shape) * [[1], [40], [0.1], [1], [20]]
        actions[rng.random(actions.shape) < 0.3] = np.nan
        expected = numbers(singles.step(actions))
        for actual, wanted in zip(numbers(native.step(actions)), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
        endings += expected[2].sum(), expected[3].sum()
    assert endings.min() > 0


def test_each_of_many_envs_is_a_backtest_of_its_own_weights(device):
    """With more symbols than a warp has threads, which start and end at different times."""
    series = [bars_of(random_ohlc(70, seed), symbol=f"S{seed}").series[0] for seed in range(40)]
    bars = Bars(tuple(one[place % 3 * 20 : 70 - place % 2 * 9] for place, one in enumerate(series)))
    options, times = {"delay": 1, "lot": 0.1}, pd.DatetimeIndex(series[0].time[WARMUP:-1])
    actions = np.random.default_rng(0).uniform(-0.1, 0.1, (len(times), 3, 40))
    envs = make_vec(3, data=bars, device=device, **options)
    envs.reset(seed=0)
    equity = np.array([as_numpy(envs.step(row)[4]["equity"]) for row in actions])
    for env in range(3):
        result = foxrl.backtest_portfolio(bars, pd.DataFrame(actions[:, env], times, bars.symbols), **options)
        assert equity[:, env].tolist() == result.equity[WARMUP + 1 :].tolist()


def test_a_copy_of_the_vector_env_has_accounts_of_its_own(device):
    envs, actions = make_vec(4, device=device, episode_bars=6, delay=1), ACTIONS[:80].reshape(20, 4, 3)
    envs.reset(seed=0)
    envs.step(actions[0])
    twin = copy.deepcopy(envs)
    for expected, row in zip([numbers(envs.step(row)) for row in actions], actions, strict=True):
        assert all(map(np.array_equal, numbers(twin.step(row)), expected))


def test_the_vector_env_takes_tensors_and_refuses_bad_ones(device):
    import torch

    envs, plain = make_vec(2, device=device), make_vec(2)
    envs.reset(seed=0), plain.reset(seed=0)
    actions = torch.tensor(ACTIONS[:2], dtype=torch.float32, device=device, requires_grad=True)
    for wrong in (actions.cpu() / 0, actions[0], actions.T):
        with pytest.raises(FoxrlError, match="3 symbols, in a row for each of 2 envs"):
            envs.step(wrong)
    step = envs.step(actions)
    assert {torch.as_tensor(values).device.type for values in (*step[:4], *step[4].values())} == {device}
    assert all(map(np.array_equal, numbers(step), numbers(plain.step(np.float32(ACTIONS[:2])))))
    if device == "cuda":
        assert all(map(np.array_equal, numbers(envs.step(actions / 0)), numbers(plain.step(np.full((2, 3), np.nan)))))
        with pytest.raises(FoxrlError, match="An earlier step"):
            envs.step(actions)
