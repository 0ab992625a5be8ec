"""reward_decomp_diag and its mapped output."""

import math

import numpy as np
import pytest

from tests.kernels.rig import Rig, assert_close, decomposition_of, random_inputs


def decompose(backend, components, actions, sizes):
    diagnostics = Rig(backend, len(actions), sizes).load(components=components, actions=actions)
    diagnostics.reward_decomp_diag()
    return diagnostics.decomposition.read()[0].copy()


def test_a_worked_table(backend):
    components = [
        [1, 2, 3, 0, 0, 0],
        [-3, 0, 0, -1, 0, 0],
        [0, 0, 0, 0, 0, 0],
        [1, 0, 0, -1, 0, 0],  # its parts cancel, so it does not fire
        [0, 0, 0, 0, -0.5, -1.5],
    ]
    table = decompose(backend, components, [4, 7, 0, 3, 15], (2, 1, 2))
    assert table.dtype == np.float32
    assert table.tolist() == [[0.5, 0, 0, 0, 0], [-1, 1, 1.5, 5, 1], [0, 0, 0, 0, 0], [0, 0, 0, 2, 1]]


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 1, 2), (3, 2, 5), (8, 2, 8)])
@pytest.mark.parametrize("n", [1, 3, 255, 256, 257, 4096, 70_001])
def test_against_numpy(backend, n, sizes):
    inputs = random_inputs((1, 1, n), 4 * math.prod(sizes))
    components, actions = inputs["components"][0, 0], inputs["actions"][0, 0]
    expected = decomposition_of(components, actions, math.prod(sizes))
    np.testing.assert_allclose(decompose(backend, components, actions, sizes), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("empty", range(4))
def test_a_row_that_empties_becomes_zero(backend, empty):
    inputs, rig = random_inputs((1, 1, 500)), Rig(backend, 500)
    rig.load(**inputs).reward_decomp_diag()
    assert rig.decomposition.read().all()
    actions = np.where(inputs["actions"] // 4 == empty, (inputs["actions"] + 4) % 16, inputs["actions"])
    rig.load(actions=actions).reward_decomp_diag()
    table = rig.decomposition.read()[0]
    assert table[empty].tolist() == [0] * 5
    assert_close(table, decomposition_of(inputs["components"], actions, 4))


def test_each_agent_shows_its_own_newest_step(backend):
    inputs, made = random_inputs((3, 4, 300)), [4, 0, 2]
    diagnostics = Rig(backend, 300, steps=4, agents=3).load(np.array(made), **inputs)
    diagnostics.reward_decomp_diag()
    tables = diagnostics.decomposition.read()
    assert not tables[1].any()
    for agent in (0, 2):
        newest = agent, made[agent] - 1
        assert_close(tables[agent], decomposition_of(inputs["components"][newest], inputs["actions"][newest], 4))


def test_it_only_observes_and_always_gives_the_same_bits(backend):
    inputs, rig = random_inputs((1, 1, 5000)), Rig(backend, 5000)
    tables = set()
    for _ in range(5):
        rig.load(**inputs).reward_decomp_diag()
        tables.add(rig.decomposition.read().tobytes())
    assert len(tables) == 1
    assert all(rig.read(name).tobytes() == values.tobytes() for name, values in inputs.items())


def test_the_output_starts_at_zero_even_in_reused_memory(backend):
    for _ in range(3):
        output = Rig(backend).decomposition
        assert output.read().tobytes() == bytes(20 * 4)
        output.write(np.full(output.shape, 7, np.float32))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_the_gpu_writes_straight_into_pinned_host_memory(backend):
    from cupy.cuda import runtime

    inputs = random_inputs((1, 1, 500))
    diagnostics = Rig(backend, 500).load(**inputs)
    for output in (diagnostics.decomposition, diagnostics.readout):
        assert runtime.pointerGetAttributes(output.address).type == runtime.memoryTypeHost
        assert output.read().ctypes.data == output.address
    view = diagnostics.decomposition.read()
    diagnostics.reward_decomp_diag()
    backend.synchronize()
    assert_close(view[0], decomposition_of(inputs["components"], inputs["actions"], 4))
