"""The single env as Gymnasium's tools and Stable-Baselines3 use it."""

import copy
import gc
import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from foxrl.gpu_kernels.records import WARMUP
from tests.sim.cases import random_bars

BARS = random_bars(300)
ACTIONS = np.random.default_rng(0).integers(16, size=60)


def make(data=BARS, **options):
    return gymnasium.make("foxrl/Trading-v0", data=data, **options)


# Gymnasium says this of any env whose name has a later version.
@pytest.mark.filterwarnings("ignore:.*foxrl/Trading-v0 is out of date")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"episode_bars": 20, "render_mode": "rgb_array"}])
def test_check_env_passes_without_a_warning(options):
    check_env(make(**options).unwrapped)


def test_the_default_env_needs_no_arguments():
    env = gymnasium.make("foxrl/Trading-v0")
    assert env.action_space == gymnasium.spaces.Discrete(16)
    assert env.reset(seed=0)[0].shape == (32,)


def test_stable_baselines3_trains_with_no_wrapper():
    baselines = pytest.importorskip("stable_baselines3")
    model = baselines.DQN("MlpPolicy", make(episode_bars=50), buffer_size=1000, seed=0, device="cpu")
    before = model.policy.parameters_to_vector()
    after = model.learn(300).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()
    assert [episode["l"] for episode in model.ep_info_buffer] == [50] * 6


def test_the_seed_settles_where_episodes_start():
    def starts(seed):
        env = make(episode_bars=10)
        return [env.reset(seed=seed)[1]["bar"], *(env.reset()[1]["bar"] for _ in range(5))]

    assert starts(1) == starts(1) != starts(2)
    assert len(set(starts(1))) > 1


def test_episodes_cover_each_symbol_and_never_cross_into_another():
    series = [
        random_bars(WARMUP + extra, extra, symbol=name).series[0] for name, extra in (("A", 7), ("B", 1), ("C", 3))
    ]
    env, seen = make(replace(BARS, series=tuple(series)), episode_bars=4), set()
    env.reset(seed=0)
    for _ in range(100):
        first, truncated = env.reset()[1], False
        while not truncated:
            *_, truncated, last = env.step(0)
        seen.add((first["symbol"], first["bar"] - WARMUP, last["bar"] - WARMUP))
    assert seen == {("A", 0, 4), ("A", 1, 5), ("A", 2, 6), ("C", 0, 2)}


def test_a_reset_forgets_the_account():
    env = make()
    first = env.reset(seed=0)
    for action in ACTIONS:
        env.step(action)
    assert data_equivalence(env.reset(seed=0), first, exact=True)


def test_the_picture_shows_the_trades():
    def coloured(picture, colour):
        return (picture[: len(picture) // 2] == colour).all(axis=2).sum()

    env = make(render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    for action in ACTIONS:
        env.step(action)
    after = env.render()
    assert (after.shape, after.dtype) == ((480, 800, 3), np.uint8)
    for marker in ((0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)):
        assert coloured(after, marker) > coloured(before, marker)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_the_same_state_on_its_own(duplicate):
    def play(env):
        return [*(env.step(action) for action in ACTIONS[20:]), env.reset(), env.step(5)]

    env = make(episode_bars=100, reward="reference", fee=0.002)
    assert data_equivalence(duplicate(env).reset(seed=3), env.reset(seed=3), exact=True)
    for action in ACTIONS[:20]:
        env.step(action)
    twin = duplicate(env)
    expected = play(env)
    del env
    gc.collect()
    assert data_equivalence(play(twin), expected, exact=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_envs_in_other_processes_match_envs_in_this_one():
    results = []
    for mode in ("sync", "async"):
        envs = gymnasium.make_vec("foxrl/Trading-v0", 2, mode, data=BARS, episode_bars=5)
        try:
            results.append([envs.reset(seed=0)[0], *(envs.step(pair)[:4] for pair in ACTIONS.reshape(-1, 2))])
        finally:
            envs.close()
    assert data_equivalence(*results, exact=True)
