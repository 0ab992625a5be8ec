"""The diagnostics kernels on inputs of the test's choosing, and their NumPy oracles."""

import numpy as np

from foxrl.agents.dqn.diagnostics import Diagnostics, diagnostics_layout
from foxrl.gpu_kernels.records import DIRECTIONS, DTYPES


class Rig(Diagnostics):
    """Diagnostics that own their buffers, so that these live as long as the kernels can be launched."""

    def __init__(self, backend, n=1, sizes=(2, 1, 2), steps=1, agents=1):
        layout = diagnostics_layout(n, steps, True) | {"states": ((), "AgentState")}
        self.buffers = {name: backend.zeros((agents, *shape), kind) for name, (shape, kind) in layout.items()}
        super().__init__(backend, self.buffers, n, sizes, steps)
        self.steps = steps

    def load(self, made=None, **inputs):
        """Fills buffers, as if each agent had just `made` that many steps of a chunk."""
        for name, values in inputs.items():
            self.buffers[name].write(values)
        states = self.read("states")
        states["stop_step"] = states["step"] + (self.steps if made is None else made)
        self.buffers["states"].write(states)
        return self

    def reward_decomp_diag(self):
        self._module.launch("reward_decomp_diag", self._arguments, self._rows * len(DIRECTIONS))

    def emas_compute(self):
        self._module.launch("emas_compute", self._arguments, self._agents)

    def read(self, name):
        return self.buffers[name].read().copy()


def random_inputs(shape, action_count=16, seed=0):
    """For [agents, steps, n]. About a third of the rewards are zero."""
    generator = np.random.default_rng(seed)
    outcomes = np.zeros(shape, DTYPES["Outcome"])
    outcomes["closes"] = generator.choice(3, shape, p=[0.7, 0.2, 0.1]) * (generator.random((*shape[:2], 1)) < 0.7)
    outcomes["wins"] = generator.binomial(outcomes["closes"], 0.4)
    outcomes["duration"] = outcomes["closes"] * generator.integers(50, size=shape)
    outcomes["alpha"] = outcomes["closes"] * generator.normal(0, 0.01, shape)
    outcomes["traded"] = generator.integers(2, size=shape)
    for name in ("aux_logit", "value", "advantage"):
        outcomes[name] = generator.normal(0.3, 1, shape)
    for name in ("direction", "side"):
        outcomes[name] = generator.integers(-1, 2, shape)
    components = generator.normal(0.1, 1, (*shape, 6)) * (generator.random((*shape, 1)) < 0.7)
    actions = generator.integers(action_count, size=shape, dtype=np.int32)
    return {"components": components.astype(np.float32), "actions": actions, "outcomes": outcomes}


def decomposition_of(components, actions, per_direction):
    table = np.zeros((4, 5))
    for direction in range(4):
        rows = components[actions // per_direction == direction].astype(np.float64)
        if len(rows):
            table[direction] = [*rows[:, :3].mean(axis=0), abs(rows.sum(axis=1)).mean(), (rows.sum(axis=1) != 0).mean()]
    return table


def wiener_ema(observations):
    ema, m, v = float(observations[0]), 0.0, 0.0
    for observation in observations[1:]:
        error = float(observation) - ema
        m += 0.4 * (error - m)
        v += 0.4 * (error * error - v)
        ema += (min(max(m * m / v, 0.4), 1) if v else 0.4) * error
    return ema


def assert_close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)
