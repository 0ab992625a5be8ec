"""emas_compute: the eight Wiener EMAs."""

import numpy as np
import pytest

from foxrl.gpu_kernels.records import DTYPES, EMAS, record
from tests.kernels.probe import evaluate
from tests.kernels.rig import Rig, assert_close, wiener_ema

# The field that each count slot observes.
FIELDS = (
    "alpha", "win_fraction", "trade_duration", "hold_fraction", "per_bar_hold_reward", "aux_logits_p50",
    "aux_logits_std", "aux_dir_acc",
)  # fmt: skip


def step(**fields):
    return record("StepStats", **fields)


def run(backend, steps):
    """The EMAs and their counts, by name, after a launch for each step."""
    rig = Rig(backend)
    for stats in steps:
        rig.load(step_stats=stats).emas_compute()
    counts = rig.read("emas")["counts"][0].tolist()
    return dict(zip(EMAS, rig.end_epoch()["emas"][0], strict=True)), dict(zip(EMAS, counts, strict=True))


def test_the_input_is_nine_fields_of_four_bytes():
    assert DTYPES["StepStats"].names == (
        "is_close", "win_fraction", "trade_duration", "hold_fraction", "alpha", "per_bar_hold_reward",
        "aux_logits_p50", "aux_logits_std", "aux_dir_acc",
    )  # fmt: skip
    assert DTYPES["StepStats"].itemsize == 36


def test_the_floor_is_locked(backend):
    assert evaluate(backend, "dqn/diagnostics.cu", ["WIENER_ALPHA_FLOOR"]).item() == np.float32(0.4)


def test_the_first_observation_replaces_the_value(backend):
    emas, counts = run(backend, [step(is_close=1, win_fraction=1, alpha=0.5, trade_duration=7, per_bar_hold_reward=9)])
    assert [emas[name] for name in ("win_rate", "alpha", "trade_duration", "hold_pct")] == [1, 0.5, 7, 0]
    assert list(counts.values()) == [1, 1, 1, 1, 0, 1, 1, 1]
    assert emas["hold_reward"] == 0


def test_alternating_wins_settle_at_the_floor(backend):
    emas, counts = run(backend, [step(is_close=1, win_fraction=win) for win in (1, 0) * 50])
    assert emas["win_rate"] == pytest.approx(0.375, abs=1e-6)
    assert counts["win_rate"] == 100


@pytest.mark.parametrize(("count", "expected"), [(1, 0), (2, 0.4), (3, 0.76), (4, 0.899636)])
def test_a_first_zero_counts_and_a_lasting_change_is_followed_faster(backend, count, expected):
    emas, _ = run(backend, [step(is_close=1, win_fraction=win) for win in (0, 1, 1, 1)[:count]])
    assert emas["win_rate"] == pytest.approx(expected, abs=1e-6)


def test_the_hold_reward_waits_for_steps_that_mostly_hold(backend):
    emas, counts = run(backend, [step(hold_fraction=hold, per_bar_hold_reward=-0.05) for hold in [0] * 5 + [1] * 5])
    assert (emas["hold_reward"], counts["hold_reward"], counts["hold_pct"]) == (np.float32(-0.05), 5, 10)
    assert run(backend, [step(hold_fraction=0.5, per_bar_hold_reward=1)])[1]["hold_reward"] == 0


def test_the_aux_emas_need_no_close(backend):
    emas, counts = run(backend, [step(aux_logits_p50=0.2, aux_logits_std=0.1, aux_dir_acc=1, win_fraction=1)] * 10)
    assert [emas[name] for name in EMAS[5:]] == [np.float32(0.2), np.float32(0.1), 1]
    assert list(counts.values()) == [0, 0, 0, 10, 0, 10, 10, 10]


def test_where_each_ema_is_kept(backend):
    rig = Rig(backend)
    rig.load(step_stats=step(is_close=1, **{name: slot + 1 for slot, name in enumerate(FIELDS)})).emas_compute()
    state = rig.read("emas")[0]
    assert state["signals"].tolist() == [1, 2, 4, 5]
    assert state["scratch"].tolist() == [3, 6, 7, 8]


def test_random_steps_of_several_agents_against_numpy(backend):
    generator, stats = np.random.default_rng(0), np.zeros((3, 60), DTYPES["StepStats"])
    stats["is_close"] = generator.integers(2, size=stats.shape)
    for name in FIELDS:
        stats[name] = generator.random(stats.shape)
    rig = Rig(backend, steps=60, agents=3)
    rig.load(step_stats=stats).emas_compute()
    counts, emas = rig.read("emas")["counts"], rig.end_epoch()["emas"]
    for agent, own in enumerate(stats):
        seen = [own[own["is_close"] == 1]] * 3 + [own, own[own["hold_fraction"] > 0.5]] + [own] * 3
        assert counts[agent].tolist() == list(map(len, seen))
        assert_close(emas[agent], [wiener_ema(steps[name]) for steps, name in zip(seen, FIELDS, strict=True)])
