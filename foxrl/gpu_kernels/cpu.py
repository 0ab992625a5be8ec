"""The CPU backend: NumPy memory, and the kernels as a shared library called through ctypes."""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from foxrl.gpu_kernels import compiler, host_memory
from foxrl.gpu_kernels.backend import Backend, Buffer, Module, Shape
from foxrl.gpu_kernels.build_cache import Recipe
from foxrl.gpu_kernels.records import BLOCK, Record
from foxrl.wording import counted

if TYPE_CHECKING:
    import torch

_ALIGNMENT = 64
# Kernels whose blocks are worth sharing among threads, from this many blocks on. Blocks are independent, so the
# results do not depend on the number of cores.
_THREADED_FROM = {"train_agent": 2, "train_part": 2, "evaluate": 2, "compute_features": 64}
_THREADED_FROM |= dict.fromkeys(
    ("sum_terms", "sum_pairs", "read_slopes", "allocate", "backtest_actions", "describe_own"), 4
)
_THREADED_FROM |= dict.fromkeys(("find_signals", "describe_times", "describe_relative", "find_forward_returns"), 256)
_THREADED_FROM |= dict.fromkeys(
    ("backtest", "find_timing", "add_up_backtests", "trade_portfolios", "draw_sign_flips"), 4
)
_THREADED_FROM |= {"sum_features": 64}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Give one process's thread pool: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="foxrl")


class HostBuffer(Buffer):
    def __init__(self, shape: Shape, kind: DTypeLike) -> None:
        super().__init__(shape, kind)
        memory = self._allocate(self.nbytes + _ALIGNMENT)
        start = -memory.ctypes.data % _ALIGNMENT
        self._bytes = memory[start : start + self.nbytes]
        self._array = self._bytes.view(self.dtype).reshape(self.shape)
        self.address = memory.ctypes.data + start

    def _allocate(self, size: int) -> NDArray[np.uint8]:
        return np.zeros(size, np.uint8)

    def read(self) -> NDArray[Any]:
        return self._array

    def write(self, values: ArrayLike) -> None:
        self._array[...] = values

    @contextmanager
    def filling(self) -> Iterator[NDArray[Any]]:
        yield self._array

    def raw_tensor(self) -> "torch.Tensor":
        import torch

        return torch.from_numpy(self._bytes)


class CpuModule(Module):
    def __init__(self, source: str) -> None:
        self._library = ctypes.CDLL(str(compiler.recipe(source).build()))

    def launch(self, kernel: str, arguments: Record, blocks: int, threads: int = BLOCK, shared_bytes: int = 0) -> None:
        function, address = getattr(self._library, f"fox_{kernel}"), ctypes.c_void_p(arguments.ctypes.data)
        if blocks < _THREADED_FROM.get(kernel, blocks + 1):
            function(address, 0, int(blocks))
            return
        share = max(1, blocks // (8 * cores()))
        firsts = range(0, blocks, share)
        running = [_pool(os.getpid()).submit(function, address, first, min(first + share, blocks)) for first in firsts]
        try:
            for part in running:
                part.result()
        finally:
            # On Ctrl-C, no thread may still be working in buffers that are about to be freed.
            # The last go first, since a block may wait for an earlier one.
            for part in reversed(running):
                if not part.cancel():
                    part.result()


class CpuBackend(Backend):
    kind = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self.description, self.blocks_at_once = counted(cores(), "CPU core"), cores()

    def zeros(self, shape: Shape, kind: DTypeLike) -> Buffer:
        return HostBuffer(shape, kind)

    def recipe(self, source: str) -> Recipe:
        return compiler.recipe(source)

    def compile(self, source: str) -> Module:
        return CpuModule(source)

    def capture(self, launches: Callable[[], None], with_torch: bool = False) -> Callable[[], None]:
        launches()
        return launches

    def free_bytes(self) -> int:
        return host_memory.free_bytes()


@cache
def cpu_backend() -> CpuBackend:
    return CpuBackend()
