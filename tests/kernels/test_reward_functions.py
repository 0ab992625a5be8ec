"""The three reward functions of trade_physics.cuh, called on the device."""

import numpy as np
import pytest

from tests.kernels.probe import evaluate

CALLS = {
    "capped_pnl": "compute_asymmetric_capped_pnl(x[0])",
    "min_hold_penalty": "compute_min_hold_penalty(x[0], x[1], x[2], x[3])",  # hold, target, max, softness
    "opp_cost": "compute_lump_sum_opp_cost(x[0], x[1], x[2], x[3])",  # position, hold, scale, rate
}


def call(backend, function, arguments):
    row = [*arguments, 0, 0, 0][:4]
    return evaluate(backend, "trading/trade_physics.cuh", list(CALLS.values()), [row])[0, list(CALLS).index(function)]


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        ("capped_pnl", [20], 5),
        ("capped_pnl", [-20], -10),
        ("capped_pnl", [0], 0),
        ("capped_pnl", [5], 5),
        ("capped_pnl", [-10], -10),
        ("capped_pnl", [-7.5], -7.5),
        ("min_hold_penalty", [30, 30, 3, 10], 0),
        ("min_hold_penalty", [0, 30, 3, 10], 2.25),
        ("min_hold_penalty", [15, 30, 3, 10], 1.8),
        ("min_hold_penalty", [45, 30, 3, 10], 0),
        ("min_hold_penalty", [0, 30, 3, 20], 1.8),
        ("min_hold_penalty", [30, 30, 3, 0], 0),
        ("opp_cost", [0.5, 20, 1, 0.001], -0.01),
        ("opp_cost", [0, 20, 1, 0.001], 0),
        ("opp_cost", [0.5, 0, 1, 0.001], 0),
        ("opp_cost", [-0.5, 20, 1, 0.001], -0.01),
        ("opp_cost", [0.5, 20, 3, 0.001], -0.03),
    ],
)
def test_a_known_value(backend, function, arguments, expected):
    assert call(backend, function, arguments) == pytest.approx(expected, rel=1e-6, abs=0)


def test_the_cap_does_not_hide_a_nan(backend):
    assert np.isnan(call(backend, "capped_pnl", [np.nan]))
