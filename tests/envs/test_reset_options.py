"""Every env obeys the options of `reset`, or refuses them."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

from foxrl import FoxrlError
from foxrl.data.bars import Bars
from foxrl.gpu_kernels.records import WARMUP
from tests.sim.cases import as_numpy, bars_of, random_ohlc

A, B = (bars_of(random_ohlc(100, seed), symbol=name).series[0] for seed, name in enumerate("AB"))
BARS = Bars((A, B[30:]))
IDS = ["foxrl/Trading-v0", "foxrl/Trading-v1", "foxrl/Portfolio-v0"]


def steps_to_the_end(env):
    idle, count = np.zeros(env.action_space.shape), 1
    while not env.step(idle)[3]:
        count += 1
    return count


@pytest.mark.parametrize("name", IDS)
@pytest.mark.parametrize(("episode_bars", "bar", "steps"), [(None, 40, 59), (10, WARMUP, 10), (10, 95, 4)])
def test_an_episode_begins_at_the_start(name, episode_bars, bar, steps):
    env = gymnasium.make(name, data=BARS, episode_bars=episode_bars)
    just_before = pd.Timestamp(A.time[bar]) - pd.Timedelta(seconds=1)
    for start in (A.time[bar], str(just_before), just_before.tz_localize("UTC").tz_convert("Asia/Tokyo")):
        assert env.reset(options={"start": start})[1]["time"] == A.time[bar]
        assert steps_to_the_end(env) == steps


def test_the_symbol_is_the_one_asked_for_or_one_that_has_warmed_up():
    env = gymnasium.make(IDS[0], data=BARS, episode_bars=35)

    def begun(**options):
        return {(info["symbol"], info["bar"]) for _, info in (env.reset(seed=i, options=options) for i in range(30))}

    assert begun(symbol="B") == {("B", 32), ("B", 33), ("B", 34)}
    assert begun(start=A.time[40]) == {("A", 40)}
    assert begun(start=A.time[70]) == {("A", 70), ("B", 40)}
    assert begun(start=A.time[70], symbol="B") == {("B", 40)}
    with pytest.raises(FoxrlError, match=f"from {str(B.time[62])[:19]}"):
        begun(start=A.time[40], symbol="B")


@pytest.mark.parametrize("name", IDS)
def test_a_mask_resets_some_envs_and_leaves_the_others_as_they_were(name, device):
    envs, untouched = (gymnasium.make_vec(name, 4, data=BARS, episode_bars=5, device=device) for _ in range(2))
    mask, actions = np.array([False, True, False, True]), np.full(envs.action_space.shape, 6)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.reset(options={"reset_mask": mask})
    envs.reset(seed=0), untouched.reset(seed=0)
    envs.step(actions)
    before = as_numpy(untouched.step(actions)[0])
    observations = as_numpy(envs.reset(options={"reset_mask": mask, "start": A.time[50]})[0])
    fresh = gymnasium.make(name, data=BARS).reset(options={"start": A.time[50]})[0]
    np.testing.assert_array_equal(observations, np.where(mask[:, None], fresh, before))
    for _ in range(15):
        np.testing.assert_array_equal(*(as_numpy(one.step(actions)[0])[~mask] for one in (envs, untouched)))


@pytest.mark.parametrize("name", IDS[::2])
@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_what_cannot_be_obeyed_is_refused_and_the_episode_goes_on(name, make):
    env, untouched = make(name, data=BARS).unwrapped, make(name, data=BARS).unwrapped
    env.reset(seed=0), untouched.reset(seed=0)
    for options, message in [
        ({"cash": 5}, "'cash' is not an option"),
        (["start"], "Give a dict"),
        ({"start": 40}, "not a time"),
        ({"start": "3000-01-01"}, "not a time"),
        ({"start": A.time[WARMUP - 1]}, "No episode can begin"),
        ({"start": A.time[-1]}, "No episode can begin"),
        ({"symbol": "C"}, "symbol"),
        ({"reset_mask": [0]}, "reset_mask"),
        ({"reset_mask": np.ones(2, bool)}, "reset_mask"),
    ]:
        with pytest.raises(FoxrlError, match=message):
            env.reset(options=options)
    action = np.ones(env.action_space.shape)
    np.testing.assert_array_equal(env.step(action)[0], untouched.step(action)[0])
