"""The observation space and `info`, as Gymnasium's wrappers use them."""

import sys
from functools import singledispatch
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from foxrl.gpu_kernels.records import OBSERVATION_NAMES
from tests.sim.cases import as_numpy, random_bars, wild_markets

ID, COUNT = "foxrl/Trading-v0", 400


@pytest.mark.parametrize("allow_short", [True, False])
def test_wild_markets_stay_within_the_bounds_and_come_near_them(device, allow_short):
    options = {"sizes": [0.3, 20], "stops": [0, 0.01], "take_profit": 0.5, "orders": ["market", "limit"]}
    seen = []
    for bars in wild_markets(COUNT):
        envs = gymnasium.make_vec(ID, 32, data=bars, device=device, allow_short=allow_short, **options)
        seen.append(as_numpy(envs.reset(seed=0)[0]))
        # The first eight mostly hold, so that their trades last.
        actions = np.random.default_rng(1).integers(32, size=(COUNT, 32))
        actions[0, :8], actions[1:, :8] = 8, 0
        seen += [as_numpy(envs.step(row)[0]) for row in actions]
    space, least, most = envs.single_observation_space, np.min(seen, axis=(0, 1)), np.max(seen, axis=(0, 1))
    assert least in space
    assert most in space
    filled = (most - least) / (space.high - space.low)
    loose = {name for name, share in zip(OBSERVATION_NAMES, filled, strict=True) if share < 0.6}
    assert loose <= {"trend_4", "trend_8"}  # their bound is the clip, and their own returns raise sigma first


def test_rescaling_keeps_what_is_observed():
    plain = gymnasium.make(ID, data=random_bars(100))
    scaled = wrappers.RescaleObservation(gymnasium.make(ID, data=random_bars(100)), np.float32(0), np.float32(1))
    low, high = plain.observation_space.low, plain.observation_space.high
    plain.reset(seed=0), scaled.reset(seed=0)
    for action in np.random.default_rng(0).integers(16, size=50):
        np.testing.assert_allclose(low + scaled.step(action)[0] * (high - low), plain.step(action)[0], atol=1e-5)


def test_the_users_columns_are_unbounded_so_that_the_space_tells_nothing_of_the_bars():
    first, second = (
        gymnasium.make(ID, data=random_bars(100, seed, features=np.full((100, 1), 1e30 * seed))) for seed in (0, 1)
    )
    assert first.observation_space == second.observation_space
    assert np.isinf(second.observation_space.high).tolist() == [False] * 32 + [True]
    assert second.reset(seed=0)[0] in second.observation_space


def test_the_vector_env_has_the_masks_that_gymnasium_gives_single_envs(device):
    native, singles = gymnasium.make_vec(ID, 2, device=device), gymnasium.make_vec(ID, 2, "sync")
    found, wanted = ([envs.reset(seed=0)[1], envs.step([6, 10])[4]] for envs in (native, singles))
    for info, expected in zip(found, wanted, strict=True):
        assert set(info) == {
            f"{mask}{key}" for key in ("equity", "position", "reward_components") for mask in ("", "_")
        }
        for key, values in info.items():
            np.testing.assert_array_equal(as_numpy(values), expected[key], strict=True)


def test_numpy_to_torch_converts_the_numbers_and_keeps_the_time_and_the_symbol():
    import torch

    try:
        to_torch = wrappers.NumpyToTorch
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        pytest.skip(f"Gymnasium's NumpyToTorch does not load: {error}")
    bars = random_bars(100)
    env = to_torch(gymnasium.make(ID, data=bars))
    env.reset(seed=0)
    observation, *_, info = env.step(torch.tensor(6))
    assert all(map(torch.is_tensor, (observation, info["equity"], info["reward_components"])))
    assert (info["symbol"], info["time"], info["position"]) == ("TEST", bars.series[0].time[33], 1)
    assert type(info["time"]) is np.datetime64


@pytest.mark.parametrize("name", ["array_conversion", "numpy_to_torch"])
def test_a_converter_that_is_loaded_in_mid_episode_learns_of_the_labels(name, monkeypatch):
    """With an imitation, since each release of Gymnasium has only one of the two, and may lack a package for it."""
    env, convert = gymnasium.make(ID, data=random_bars(100)), singledispatch(lambda value, device: "converted")
    env.reset(seed=0)
    monkeypatch.setitem(sys.modules, f"gymnasium.wrappers.{name}", SimpleNamespace(**{name: convert}))
    info = env.step(0)[4]
    assert [key for key, value in info.items() if convert(value, None) is value] == ["symbol", "time"]
