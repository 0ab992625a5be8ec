"""The native vector env, on both devices."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers

from foxrl import FoxrlError
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, BLOCK, WARMUP
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from tests.sim.cases import as_numpy, assert_close, random_bars

BARS = random_bars(WARMUP + 21, volatility=0.03)


def make_vec(count, mode=None, data=BARS, **options):
    return gymnasium.make_vec("foxrl/Trading-v0", count, mode, data=data, **options)


def flattened(step):
    *arrays, info = step
    return [as_numpy(values) for values in (*arrays, info["equity"], info["position"], info["reward_components"])]


def test_it_equals_single_envs_through_ruin_and_autoreset(device):
    options = {"sizes": [1, 30], "orders": ["market", "limit"], "take_profit": 2, "reward": "reference"}
    compared = [0, 1, 2, BLOCK - 1, BLOCK, BLOCK + 2]
    native, singles = make_vec(BLOCK + 3, device=device, **options), make_vec(len(compared), "sync", **options)
    assert native.metadata["autoreset_mode"] == singles.metadata["autoreset_mode"]
    assert np.array_equal(as_numpy(native.reset(seed=0)[0])[compared], singles.reset(seed=0)[0])
    endings = np.zeros(2)
    for actions in np.random.default_rng(0).integers(32, size=(100, BLOCK + 3)):
        expected = flattened(singles.step(actions[compared]))
        for actual, wanted in zip(flattened(native.step(actions)), expected, strict=True):
            np.testing.assert_array_equal(actual[compared], wanted)
        endings += expected[2].sum(), expected[3].sum()
    assert endings.min() > 0


def test_the_step_after_an_ending_resets_and_ignores_its_action(device):
    envs = make_vec(4, device=device, episode_bars=2, cash=500)
    envs.reset(seed=0)
    steps = [flattened(envs.step([6] * 4)) for _ in range(6)]
    assert [step[3].tolist() for step in steps] == [[over] * 4 for over in (False, True, False) * 2]
    _, rewards, terminated, _, equity, position, components = steps[2]
    assert equity.tolist() == [500] * 4
    assert not any(values.any() for values in (rewards, terminated, position, components))
    assert steps[3][5].tolist() == [1.0] * 4


def test_episodes_start_evenly_over_the_bars_that_leave_them_room(device):
    features = MarketData(BARS, Inputs.V0).features.read()
    observations = as_numpy(make_vec(3200, device=device, episode_bars=5).reset(seed=0)[0])
    matches = (observations[:, None, ACCOUNT_FEATURES:] == features).all(axis=2).sum(axis=0)
    assert np.flatnonzero(matches).tolist() == list(range(WARMUP, WARMUP + 16))
    assert_close(matches[WARMUP : WARMUP + 16], 200, 0, 5 * np.sqrt(200))


def test_outputs_match_their_spaces_and_are_not_overwritten(device):
    envs = make_vec(3, device=device)
    envs.reset(seed=0)
    step = envs.step([6, 10, 0])
    kept = copy.deepcopy(flattened(step))
    envs.step([10, 6, 6])
    assert kept[0] in envs.observation_space
    assert kept[2].dtype == kept[3].dtype == np.bool_
    assert all(map(np.array_equal, flattened(step), kept))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_goes_on_from_the_same_state_on_its_own(device, duplicate):
    actions = np.random.default_rng(0).integers(16, size=(20, 5))
    envs = make_vec(5, device=device, episode_bars=6)
    envs.reset(seed=0)
    for row in actions[:3]:
        envs.step(row)
    twin = duplicate(envs)
    for expected, row in zip([flattened(envs.step(row)) for row in actions], actions, strict=True):
        assert all(map(np.array_equal, flattened(twin.step(row)), expected))


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        wrappers.FlattenObservation,
        lambda envs: wrappers.ClipReward(envs, -0.5, 0.5),
    ],
)
def test_a_wrapper_does_what_it_does_to_single_envs(wrap):
    native, singles = wrap(make_vec(3)), wrap(make_vec(3, "sync"))
    native.reset(seed=0), singles.reset(seed=0)
    for actions in np.random.default_rng(0).integers(16, size=(30, 3)):
        for actual, expected in zip(native.step(actions)[:4], singles.step(actions)[:4], strict=True):
            assert_close(actual, expected, 1e-5, 1e-6)


def test_episode_statistics_as_a_list_of_infos():
    envs = wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(make_vec(3, episode_bars=4)))
    envs.reset(seed=0)
    steps = [envs.step(np.array([6, 10, 0])) for _ in range(9)]
    infos = steps[-1][4]
    assert [info["episode"]["l"] for info in infos] == [4, 4, 4]
    assert_close([info["episode"]["r"] for info in infos], sum(step[1] for step in steps[5:]), 1e-5, 1e-6)
    assert [info["position"] for info in infos] == [1, -1, 0]


@pytest.mark.gpu
def test_tensors_on_the_gpu_go_in_and_come_out():
    import torch

    on_gpu, on_cpu = make_vec(3, device="cuda"), make_vec(3)
    on_gpu.reset(seed=0), on_cpu.reset(seed=0)
    actions = torch.tensor([6, 10, 0], device="cuda")
    step = on_gpu.step(actions)
    assert all(values.is_cuda for values in (*step[:4], *step[4].values()))
    assert all(map(np.array_equal, flattened(step), flattened(on_cpu.step(actions))))
    with pytest.raises(FoxrlError, match="shape"):
        on_gpu.step(actions[:2])
    for wrong in (actions + 16, actions - 11, actions + 0.5, actions * torch.nan):
        assert all(map(np.array_equal, flattened(on_gpu.step(wrong)), flattened(on_cpu.step([0, 0, 0]))))
        with pytest.raises(FoxrlError, match="An earlier step"):
            on_gpu.step(actions)


def test_tensors_of_any_type_and_layout_give_outputs_that_no_later_step_changes(device):
    """The CPU has no need of tensors, but it can run the code that serves them."""
    import torch

    from foxrl.envs.tensors import Tensors

    envs, plain = make_vec(3, device=device, episode_bars=5), make_vec(3, episode_bars=5)
    envs._exchange = Tensors(envs._stepper)
    envs.reset(seed=0), plain.reset(seed=0)
    actions = np.random.default_rng(0).integers(16, size=(150, 3))
    kinds = (torch.int64, torch.int32, torch.float32, torch.float64, torch.uint8, torch.bfloat16)
    with torch.inference_mode():
        columns = [torch.tensor(actions.T.copy(), dtype=kind, device=device) for kind in kinds]
        steps = [envs.step(columns[place % len(kinds)][:, place]) for place in range(len(actions))]
    for step, row in zip(steps, actions, strict=True):
        assert all(map(np.array_equal, flattened(step), flattened(plain.step(row))))
    loss = (steps[0][0] * torch.ones(1, device=device, requires_grad=True)).sum()
    steps[1][0].zero_()
    loss.backward()
    envs.step(torch.tensor([0, 16, 0], device=device))
    with pytest.raises(FoxrlError, match=r"earlier step .* from 0 to 15"):
        envs.close()


@pytest.mark.gpu
def test_a_step_runs_on_torchs_stream_and_in_a_cuda_graph():
    import torch

    on_gpu, on_cpu, actions = make_vec(3, device="cuda"), make_vec(3), torch.tensor([6, 10, 0], device="cuda")
    on_gpu.reset(seed=0), on_cpu.reset(seed=0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step = on_gpu.step(actions)
    for row in np.random.default_rng(0).integers(16, size=(30, 3)):
        actions.copy_(torch.as_tensor(row))
        graph.replay()
        assert all(map(np.array_equal, flattened(step), flattened(on_cpu.step(row))))
    assert all(map(np.array_equal, flattened(on_gpu.step(actions)), flattened(on_cpu.step(row))))
