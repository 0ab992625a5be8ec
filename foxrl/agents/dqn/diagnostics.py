"""The diagnostics' buffers and launches (docs/diagnostics.md)."""

import numpy as np

from foxrl.agents.dqn.population import BufferLayout
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.records import (
    BLOCK,
    COMPONENTS,
    DECOMPOSITION_COLUMNS,
    DIRECTIONS,
    WARP,
    Record,
    fields_of,
    record,
)

# A block that reduces few envs mostly waits, so with many such blocks, smaller ones let more of them wait together.
_MANY_ROWS = 2048


def diagnostics_layout(n: int, steps: int, enabled: bool, by_warp: bool = False) -> BufferLayout:
    """Give one agent's buffers, for `n` envs and chunks of `steps`. `by_warp` is for a kernel that sums each warp."""
    kept: BufferLayout = {"emas": ((), "EmaState"), "epoch_sums": ((), "EpochSums")}
    if not enabled:
        return kept
    by_env: BufferLayout = {
        "components": ((steps, n, len(COMPONENTS)), np.float32),
        "actions": ((steps, n), np.int32),
        "outcomes": ((steps, n), "Outcome"),
    }
    return kept | {
        **({"warp_traces": ((steps, -(-n // WARP)), "WarpTrace")} if by_warp else by_env),
        "logits": ((steps, n), np.float32),
        "direction_sums": ((steps, len(DIRECTIONS)), "DirectionSums"),
        "step_stats": ((steps,), "StepStats"),
        "activity": ((steps,), "Activity"),
    }


class Diagnostics:
    """The kernels that observe training. `buffers` are the agents' states and those of `diagnostics_layout`."""

    def __init__(self, backend: Backend, buffers: dict[str, Buffer], n: int, choices: tuple[int, ...], steps: int):
        self._agents, self._rows = buffers["states"].shape[0], buffers["states"].shape[0] * steps
        self._threads = WARP if n <= BLOCK and self._rows > _MANY_ROWS else BLOCK
        self._buffers = dict(buffers)  # the arguments hold only their addresses
        self._module = backend.module("dqn/diagnostics.cu")
        # The newest step's decomposition, and the last epoch's metrics.
        self.decomposition = backend.mapped((self._agents, len(DIRECTIONS), len(DECOMPOSITION_COLUMNS)), np.float32)
        self.readout = backend.mapped(self._agents, "Readout")
        self._arguments = record(
            "Diagnostics",
            decomposition_out=self.decomposition,
            readout_out=self.readout,
            n=n,
            steps=steps,
            **dict(zip(("b1", "b2", "b3"), choices, strict=True)),
            **{name: buffer for name, buffer in buffers.items() if name in fields_of("Diagnostics")},
        )

    def end_chunk(self) -> None:
        if "warp_traces" in self._buffers:
            self._module.launch("reduce_warps", self._arguments, self._rows, self._threads)
            self._module.launch("fold_components", self._arguments, self._agents)
            self._module.launch("emas_compute", self._arguments, self._agents)
        elif "components" in self._buffers:
            self._module.launch("reward_decomp_diag", self._arguments, self._rows * len(DIRECTIONS))
            self._module.launch("fold_components", self._arguments, self._rows)
            self._module.launch("reduce_step", self._arguments, self._rows)
            self._module.launch("emas_compute", self._arguments, self._agents)
        self._module.launch("end_chunk", self._arguments, self._agents, threads=64)

    def steer(self) -> None:
        """Hand the epoch's EMAs to the reward, which is among the agents' settings."""
        self._module.launch("steer", self._arguments, self._agents, threads=WARP)

    def end_epoch(self) -> Record:
        """Wait for the device, and give each agent's Readout."""
        self._module.launch("end_epoch", self._arguments, self._agents, threads=64)
        return self.readout.read().copy()
