"""The native vector envs behave as Stable-Baselines3's own `DummyVecEnv` of single envs does."""

import gymnasium
import numpy as np
import pytest

import foxrl
from tests.sim.cases import random_bars

pytest.importorskip("stable_baselines3")

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from foxrl.integrations.sb3 import make_vec_env

BARS = random_bars(50, volatility=0.03)


@pytest.mark.parametrize(
    ("name", "options", "scale"),
    [("foxrl/Trading-v0", {"sizes": [1, 30]}, 1), ("foxrl/Portfolio-v0", {}, 30)],
)
def test_it_equals_a_dummy_vec_env_through_ruin_and_truncation(name, options, scale, device):
    native = make_vec_env(name, 4, data=BARS, device=device, **options)
    dummy = VecMonitor(DummyVecEnv([lambda: gymnasium.make(name, data=BARS, **options)] * 4))
    for envs in (native, dummy):
        envs.set_options([{}, {"start": BARS.series[0].time[45]}, {}, {"start": BARS.series[0].time[40]}])
    np.testing.assert_array_equal(native.reset(), dummy.reset())
    native.action_space.seed(0)
    endings = set()
    for _ in range(60):
        actions = np.array([native.action_space.sample() for _ in range(4)]) * scale
        (*found, infos), (*expected, expected_infos) = native.step(actions), dummy.step(actions)
        np.testing.assert_equal(found, expected)
        for info, wanted in zip(infos, expected_infos, strict=True):
            if "episode" in wanted:
                endings.add(info["TimeLimit.truncated"])
                del info["episode"]["t"], wanted["episode"]["t"]
            np.testing.assert_equal(info, {key: wanted[key] for key in wanted.keys() - {"symbol", "bar", "time"}})
    assert endings == {True, False}


def test_a_seed_fixes_the_episodes():
    first, again, other = (make_vec_env("foxrl/Trading-v0", 8, seed=i, data=BARS, episode_bars=2) for i in (1, 1, 2))
    observations = first.reset()
    assert np.array_equal(observations, again.reset())
    assert not np.array_equal(observations, other.reset())


@pytest.mark.parametrize(
    ("name", "algorithm", "settings"),
    [("foxrl/Portfolio-v0", PPO, {"n_steps": 16, "n_epochs": 1}), ("foxrl/Trading-v0", DQN, {"buffer_size": 256})],
)
def test_an_algorithm_trains_and_is_evaluated(name, algorithm, settings):
    envs = VecNormalize(make_vec_env(name, 8, data=BARS, episode_bars=4))
    model = algorithm("MlpPolicy", envs, seed=0, device="cpu", **settings)
    before = model.policy.parameters_to_vector()
    after = model.learn(128).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()
    assert [episode["l"] for episode in model.ep_info_buffer] == [4] * 32
    assert evaluate_policy(model, envs, 8, return_episode_rewards=True)[1] == [4] * 8


def test_what_it_cannot_do_is_refused():
    with pytest.raises(foxrl.FoxrlError, match="own make_vec_env"):
        make_vec_env("CartPole-v1", 2)
    envs = make_vec_env("foxrl/Portfolio-v0", 2, data=BARS)
    assert envs.get_attr("action_space", 1) == [envs.action_space]
    assert not envs.has_attr("action_masks")
    with pytest.raises(foxrl.FoxrlError, match="set_attr is not offered"):
        envs.set_attr("fee", 0)
    with pytest.raises(foxrl.FoxrlError, match="env_method is not offered"):
        envs.env_method("reset")
