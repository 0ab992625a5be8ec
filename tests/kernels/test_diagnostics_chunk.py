"""The diagnostics kernels together: their order, the step's reduction, the component EMAs and the epoch's sums."""

import numpy as np
import pytest

from foxrl.gpu_kernels.records import CONSTANTS
from tests.kernels.rig import Rig, assert_close, decomposition_of, random_inputs

COMPONENT_EMA_RATE = 0.05


def step_stats_of(components, actions, outcomes):
    def share(total, count):
        return total / count if count else 0.0

    closes, holds = outcomes["closes"].sum(), actions < 4
    logits, moved = outcomes["aux_logit"].astype(np.float64), outcomes["direction"] != 0
    return {
        "is_close": closes > 0,
        "win_fraction": share(outcomes["wins"].sum(), closes),
        "trade_duration": share(outcomes["duration"].sum(), closes),
        "hold_fraction": holds.mean(),
        "alpha": share(outcomes["alpha"].sum(dtype=np.float64), closes),
        "per_bar_hold_reward": share(components[holds].sum(dtype=np.float64), holds.sum()),
        "aux_logits_p50": np.quantile(abs(logits), 0.5, method="lower"),
        "aux_logits_std": logits.std(),
        "aux_dir_acc": share(((logits > 0) == (outcomes["direction"] > 0))[moved].sum(), moved.sum()),
    }


def assert_step_stats(backend, inputs):
    agents, steps, n = inputs["actions"].shape
    rig = Rig(backend, n, steps=steps, agents=agents)
    rig.load(**inputs).end_chunk()
    stats = rig.read("step_stats")
    for index in np.ndindex(agents, steps):
        expected = step_stats_of(**{name: values[index] for name, values in inputs.items()})
        assert_close([stats[index][name] for name in expected], list(expected.values()), 1e-5)


@pytest.mark.parametrize("n", [1, 2, 7, 256, 257, 4096])
def test_the_nine_fields_against_numpy(backend, n):
    assert_step_stats(backend, random_inputs((2, 5, n)))


@pytest.mark.parametrize(("centre", "spread"), [(0, 0), (-0.25, 0), (100, 0.01), (0, 1e-20)])
def test_logits_that_hardly_differ(backend, centre, spread):
    inputs = random_inputs((1, 2, 1000))
    inputs["outcomes"]["aux_logit"] = centre + spread * inputs["outcomes"]["aux_logit"]
    assert_step_stats(backend, inputs)


def test_a_step_with_no_close_no_hold_and_no_move(backend):
    inputs = random_inputs((1, 1, 100))
    inputs["actions"] |= 4
    for name in ("closes", "wins", "duration", "alpha", "direction"):
        inputs["outcomes"][name] = 0
    assert_step_stats(backend, inputs)


def test_the_launch_order(backend, monkeypatch):
    rig, launched = Rig(backend), []
    monkeypatch.setattr(
        type(backend.module("dqn/diagnostics.cu")), "launch", lambda _, name, *a, **k: launched.append(name)
    )
    rig.load().end_chunk()
    assert launched.index("reward_decomp_diag") < launched.index("fold_components")
    assert launched.index("reduce_step") < launched.index("emas_compute")


def test_components_are_decomposed_and_folded_before_they_are_zeroed(backend):
    inputs, rig = random_inputs((1, 1, 301)), Rig(backend, 301)
    rig.load(**inputs).end_chunk()
    assert not rig.read("components").any()
    assert_close(rig.decomposition.read()[0], decomposition_of(inputs["components"], inputs["actions"], 4))
    assert_close(rig.end_epoch()["component_emas"], inputs["components"][0].mean(axis=1, dtype=np.float64))


def test_the_component_emas_against_numpy(backend):
    inputs = random_inputs((2, 30, 100))
    diagnostics = Rig(backend, 100, steps=30, agents=2).load(**inputs)
    diagnostics.end_chunk()
    expected, *later = inputs["components"].mean(axis=2, dtype=np.float64).swapaxes(0, 1)
    for means in later:
        expected += COMPONENT_EMA_RATE * (means - expected)
    assert_close(diagnostics.end_epoch()["component_emas"], expected)


def run_in_chunks(backend, inputs, steps, totals):
    agents, length, n = inputs["actions"].shape
    rig = Rig(backend, n, steps=steps, agents=agents)
    for start in range(0, totals.max(), steps):
        chunk = {name: values[:, np.arange(start, start + steps) % length] for name, values in inputs.items()}
        rig.load(np.clip(totals - start, 0, steps), **chunk).end_chunk()
    return rig


@pytest.mark.parametrize("steps", [7, CONSTANTS["MAX_CHUNK"]])
def test_long_chunks_equal_single_steps_bit_for_bit(backend, steps):
    totals = np.array([CONSTANTS["MAX_CHUNK"] + 3, 10, 0])
    inputs = random_inputs((3, totals.max(), 5))
    single, chunked = (run_in_chunks(backend, inputs, length, totals) for length in (1, steps))
    assert chunked.read("states")["step"].tolist() == totals.tolist()
    assert np.array_equal(chunked.read("emas"), single.read("emas"))
    assert np.array_equal(chunked.decomposition.read(), single.decomposition.read())
    assert np.array_equal(chunked.end_epoch(), single.end_epoch())


def test_an_epoch_sums_every_step_and_the_next_starts_afresh(backend):
    inputs = random_inputs((1, 10, 50))
    diagnostics = run_in_chunks(backend, inputs, 4, np.array([10]))
    first, second = diagnostics.end_epoch()[0], diagnostics.end_epoch()[0]

    sums, outcomes = first["sums"]["directions"], inputs["outcomes"]
    table = np.column_stack([sums["components"][:, :3], sums["magnitude"], sums["fired"]]) / sums["count"][:, None]
    assert_close(table, decomposition_of(inputs["components"], inputs["actions"], 4))
    columns = {"longs": outcomes["side"] > 0, "shorts": outcomes["side"] < 0, "trades": outcomes["traded"]}
    for name, values in (columns | {name: outcomes[name] for name in ("value", "advantage")}).items():
        assert_close(first["sums"]["activity"][name], values.sum(dtype=np.float64))
    assert not any(second["sums"].tobytes())
    assert np.array_equal(second["emas"], first["emas"])
