"""An epoch's histograms of the reward, the TD error and the values, which a kernel counts (docs/diagnostics.md)."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.population import BufferLayout, PopulationShape
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.records import CONSTANTS, record

# The buffer that the learners leave each in, and its name in the logs.
_NAMES = {"rewards": "reward", "td_errors": "td_error", "q_values": "q"}
_OCTAVES, _BINS_AN_OCTAVE = CONSTANTS["HISTOGRAM_OCTAVES"], CONSTANTS["BINS_AN_OCTAVE"]
_UPPER_EDGES = np.outer(2.0 ** np.arange(-_OCTAVES, _OCTAVES), np.linspace(1, 2, _BINS_AN_OCTAVE + 1)[1:]).ravel()
EDGES = np.r_[-_UPPER_EDGES[::-1], 0, _UPPER_EDGES]
# Logs and checkpoints keep one bin for these many.
_MERGED = 8
LOGGED_EDGES = EDGES[::_MERGED]
# An epoch's metrics whose tags begin so are such counts.
HISTOGRAMS = "histograms/"
_VALUES_A_BLOCK = 2**15

Counts = NDArray[np.uint64]


def histogram_layout(shape: PopulationShape, steps: int) -> BufferLayout:
    """Give one agent's buffers for a chunk's values, as bfloat16."""
    return {name: ((steps, shape.envs if name == "rewards" else shape.batch), np.uint16) for name in _NAMES}


class Histograms:
    """`buffers` are the agents' states and those of `histogram_layout`. Updates begin at the step `first_update`."""

    def __init__(self, backend: Backend, buffers: Mapping[str, Buffer], first_update: int) -> None:
        self._module, self._launches = backend.module("dqn/histogram.cu"), []
        self._counts = backend.zeros((len(_NAMES), len(EDGES) - 1), np.uint64)
        for row, name in enumerate(_NAMES):
            agents, steps, n = buffers[name].shape
            steps_a_block = -(-_VALUES_A_BLOCK // n)
            job = record(
                "HistogramJob",
                states=buffers["states"],
                values=buffers[name],
                counts_out=self._counts.address + row * self._counts.nbytes // len(_NAMES),
                n=n,
                steps=steps,
                steps_a_block=steps_a_block,
                first_step=0 if name == "rewards" else first_update,
            )
            self._launches.append((job, agents * -(-steps // steps_a_block)))

    def count_chunk(self) -> None:
        for job, blocks in self._launches:
            self._module.launch("count_bins", job, blocks)

    def end_epoch(self) -> dict[str, Counts]:
        """Give each one's counts between the EDGES, and clear them."""
        counts = self._counts.read().copy()
        self._counts.write(0)
        return dict(zip(_NAMES.values(), counts, strict=True))


def magnitude_quantile(counts: Counts, share: float) -> float:
    """Give the magnitude that this share of the values stay within, interpolated in its bin. With none, it is 0."""
    negative, positive = np.split(counts.astype(np.float64), 2)
    below = np.r_[0, np.cumsum(negative[::-1] + positive)]
    if not (wanted := share * below[-1]):
        return 0.0
    place = np.searchsorted(below, wanted)
    return float(np.interp(wanted, below[place - 1 : place + 1], EDGES[len(positive) :][place - 1 : place + 1]))


def logged_counts(counts: Counts) -> Floats:
    """Give the counts between the LOGGED_EDGES."""
    return np.asarray(counts.reshape(-1, _MERGED).sum(axis=1), np.float64)
