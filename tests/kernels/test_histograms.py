"""The histogram kernel against NumPy, and what the learners hand it."""

import numpy as np
import pytest
import torch

from foxrl.agents.dqn.histograms import EDGES, Histograms, magnitude_quantile
from tests.agents.builders import collector_of, copy_state, market_of, member, read, run

NAMES = {"rewards": "reward", "td_errors": "td_error", "q_values": "q"}


def as_bits(values):
    return torch.tensor(values).bfloat16().view(torch.uint16).numpy()


def as_floats(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)


def numpy_counts(values):
    """A bin holds its edge that is nearer to zero, and the outer bins hold all that is beyond them."""
    upper = EDGES[len(EDGES) // 2 + 1 :]
    magnitudes = np.minimum(np.searchsorted(upper, np.abs(values), side="right"), len(upper) - 1)
    bins = np.where(np.signbit(values), len(upper) - 1 - magnitudes, len(upper) + magnitudes)
    return np.bincount(bins, minlength=2 * len(upper))


@pytest.mark.parametrize("n", [1, 257, 40_000])
def test_counts_and_p99_against_numpy(backend, n):
    generator, steps, begun, made, first_update = np.random.default_rng(n), 7, [0, 3, 50, 9], [7, 4, 2, 0], 5
    buffers, values = {"states": backend.zeros(4, "AgentState")}, {}
    for name in NAMES:
        drawn = generator.standard_t(3, (4, steps, n)) * 10.0 ** generator.integers(-2, 3)
        drawn *= generator.choice([0, 1e-12, 1, 1e12], drawn.shape, p=[0.3, 0.01, 0.689, 0.001])
        buffers[name], values[name] = backend.upload(as_bits(drawn)), as_floats(as_bits(drawn))
    states = buffers["states"].read()
    states["step"], states["stop_step"] = begun, np.add(begun, made)
    buffers["states"].write(states)
    histograms = Histograms(backend, buffers, first_update)
    histograms.count_chunk(), histograms.count_chunk()
    found, is_made = histograms.end_epoch(), np.arange(steps) < np.c_[made]
    for name, logged in NAMES.items():
        counted = values[name][is_made & ((np.c_[begun] + np.arange(steps) >= first_update) | (name == "rewards"))]
        np.testing.assert_array_equal(found[logged], 2 * numpy_counts(counted.ravel()))
        p99 = np.quantile(np.abs(counted), 0.99, method="inverted_cdf")
        assert magnitude_quantile(found[logged], 0.99) == pytest.approx(p99, rel=1 / 32, abs=1e-7)
    assert not any(counts.any() for counts in histograms.end_epoch().values())


@pytest.mark.parametrize("shape", [{"envs": 45, "batch": 100}, {"envs": 600, "batch": 1100}])
def test_the_fused_learners_count_what_torch_does(backend, shape):
    market, members = market_of(backend), [member(seed, epsilon_end=1.0) for seed in (1, 2)]
    fused, reference = (collector_of(market, members, learner=kind, **shape) for kind in ("fused", "torch"))
    readout = fused.run_epoch(np.array([30, 20]))
    counts = fused.histograms.end_epoch()
    assert counts["reward"].sum() == 50 * shape["envs"]
    assert counts["td_error"].sum() == counts["q"].sum() == readout["state"]["updates"].sum() * shape["batch"]
    copy_state(fused, reference)
    scales, readout = read(fused, "states")["popart"]["scale"], run(fused, 1)
    run(reference, 1)
    found, expected = ({name: as_floats(read(one, name)[:, 0]) for name in NAMES} for one in (fused, reference))
    for name in NAMES:
        assert np.linalg.norm(found[name] - expected[name]) < 0.03 * np.linalg.norm(expected[name])
    mean_magnitude = readout["sums"]["directions"]["magnitude"].sum(axis=1) / shape["envs"]
    np.testing.assert_allclose(np.abs(found["rewards"]).mean(axis=1), mean_magnitude, rtol=2**-8)
    losses = 0.5 * (found["td_errors"] ** 2).mean(axis=1) / scales**2
    np.testing.assert_allclose(losses, readout["state"]["loss_sum"], rtol=2**-7)
