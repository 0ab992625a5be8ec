"""The GPU backend: CuPy's memory, streams and graphs. Importing torch takes seconds, so only a tensor does."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime
from numpy.typing import ArrayLike, DTypeLike, NDArray

from foxrl.errors import FoxrlError, OutOfMemoryError
from foxrl.gpu_kernels import cards
from foxrl.gpu_kernels.backend import Backend, Buffer, Module, Shape
from foxrl.gpu_kernels.build_cache import Recipe
from foxrl.gpu_kernels.cpu import HostBuffer
from foxrl.gpu_kernels.driver import Driver
from foxrl.gpu_kernels.records import BLOCK, Record

if TYPE_CHECKING:
    import torch


class DeviceBuffer(Buffer):
    def __init__(self, shape: Shape, kind: DTypeLike, backend: "CudaBackend") -> None:
        super().__init__(shape, kind)
        self._backend = backend
        try:
            with backend.current():
                self._bytes = cupy.zeros(self.nbytes, np.uint8)
        except cupy.cuda.memory.OutOfMemoryError:
            raise OutOfMemoryError(
                f"The GPU has no memory left for a buffer of {self.nbytes / 1e9:.2f} GB. Stop other programs that "
                "use it, take fewer bars (data.start, data.resample), or set device=cpu."
            ) from None
        self.address = self._bytes.data.ptr

    def read(self) -> NDArray[Any]:
        with self._backend.current():
            return np.asarray(self._bytes.get()).view(self.dtype).reshape(self.shape)

    def write(self, values: ArrayLike) -> None:
        array = np.asarray(values, self.dtype)
        if array.shape != self.shape or not array.flags.c_contiguous:
            array = np.broadcast_to(array, self.shape).copy()
        with self._backend.current() as stream:
            self._bytes.set(array.reshape(-1).view(np.uint8))
            stream.synchronize()

    def raw_tensor(self) -> "torch.Tensor":
        return self._tensor

    @cached_property
    def _tensor(self) -> "torch.Tensor":
        import torch

        self._backend.follow_torch()
        return torch.from_dlpack(self._bytes)


class MappedBuffer(HostBuffer):
    """A buffer in pinned memory, which under unified addressing has the same address on the host and on the device."""

    def __init__(self, shape: Shape, kind: DTypeLike, backend: "CudaBackend") -> None:
        self._backend = backend
        super().__init__(shape, kind)

    def _allocate(self, size: int) -> NDArray[np.uint8]:
        self._backend.synchronize()  # a kernel may still be writing to a buffer that had this memory
        with self._backend.current():
            memory = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
        memory[:] = 0
        return memory

    def read(self) -> NDArray[Any]:
        self._backend.synchronize()
        return super().read()


class CudaModule(Module):
    def __init__(self, source: str, backend: "CudaBackend") -> None:
        self._backend, self._path = backend, str(backend.recipe(source).build())
        self._kernels: dict[str, Any] = {}
        if "\nFOX_SIZES(" in source:
            answer = backend.zeros(1, "KernelSizes")
            with backend.current():
                self._kernel("sizes")((1,), (1,), (np.uint64(answer.address),))
            self.shared_bytes, self.image_size = answer.read().item()

    def launch(self, kernel: str, arguments: Record, blocks: int, threads: int = BLOCK, shared_bytes: int = 0) -> None:
        if blocks:
            # Without its fields, which NumPy would take longer to describe to CuPy than the launch takes.
            raw = np.frombuffer(arguments.tobytes(), f"V{arguments.nbytes}")
            with self._backend.current():
                self._kernel(kernel)((int(blocks),), (threads,), (raw,), shared_mem=self.shared_bytes + shared_bytes)

    def launcher(self, kernel: str, arguments: Record, blocks: int, threads: int = BLOCK) -> Callable[[], None]:
        """Call the driver itself, on torch's current stream."""
        import torch

        self._backend.follow_torch()
        torch.cuda.init()
        with self._backend.current():
            fixed = (self._kernel(kernel).kernel.ptr, int(blocks), 1, 1, threads, 1, 1, self.shared_bytes)
        parameters, index = np.array([arguments.ctypes.data], np.uint64), self._backend.index
        stream_of, parameters_at = torch._C._cuda_getCurrentRawStream, parameters.ctypes.data

        def launch(kept: object = parameters) -> None:
            try:
                driver.launchKernel(*fixed, stream_of(index), parameters_at, 0)
            except driver.CUDADriverError:  # this thread has no card selected, or another
                self.launch(kernel, arguments, blocks, threads)

        return launch

    def launch_together(self, kernel: str, arguments: Record, most_blocks: int, threads: int) -> None:
        with self._backend.current():
            function = self._kernel(kernel, cooperative=True).kernel.ptr
            each = driver.occupancyMaxActiveBlocksPerMultiprocessor(function, threads, self.shared_bytes)
        self.launch(kernel, arguments, min(most_blocks, each * self._backend.multiprocessors), threads)

    def _kernel(self, name: str, cooperative: bool = False) -> Any:
        if name not in self._kernels:
            module = cupy.RawModule(path=self._path, enable_cooperative_groups=cooperative)
            kernel = module.get_function(f"fox_{name}")
            if self.shared_bytes:
                kernel.max_dynamic_shared_size_bytes = self.shared_bytes
            self._kernels[name] = kernel
        return self._kernels[name]


class CudaBackend(Backend):
    kind = "cuda"

    def __init__(self, index: int, found: Driver) -> None:
        super().__init__()
        self.index, self._follows_torch, card = index, False, runtime.getDeviceProperties(index)
        self.description, self.capability = card["name"].decode(), (card["major"], card["minor"])
        self.max_shared_bytes, self.multiprocessors = card["sharedMemPerBlockOptin"], card["multiProcessorCount"]
        self.blocks_at_once = 2 * self.multiprocessors
        self._driver, self._nvrtc = found, cards.choose_nvrtc(found)
        self.architecture = cards.architecture(self.description, self.capability, self._nvrtc.architectures)
        if self.capability < cards.LEAST_FUSED:  # such a card trains through torch
            self.check_torch()

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Select this card and yield the stream to use: one being captured, or torch's once that shares a buffer."""
        with cupy.cuda.Device(self.index):
            stream = cupy.cuda.get_current_stream()
            if self._follows_torch and not stream.ptr:
                import torch

                if (torchs := torch.cuda.current_stream(self.index)).cuda_stream:
                    stream = cupy.cuda.Stream.from_external(torchs)
            with stream:
                yield stream

    def check_torch(self) -> None:
        cards.check_torch(self.description, self.capability, self._driver)

    def require_torch(self, user: str) -> None:
        try:
            self.check_torch()
        except cards.GpuObstacle as obstacle:
            cause, remedy = obstacle.args
            raise FoxrlError(f"{user} needs torch on the GPU, but {cause}. {remedy}, or set device=cpu.") from None

    def follow_torch(self) -> None:
        if not self._follows_torch:
            self.require_torch("agent.network, like all that takes CUDA tensors,")
            self.synchronize()
            self._follows_torch = True

    def zeros(self, shape: Shape, kind: DTypeLike) -> Buffer:
        return DeviceBuffer(shape, kind, self)

    def mapped(self, shape: Shape, kind: DTypeLike) -> Buffer:
        return MappedBuffer(shape, kind, self)

    def recipe(self, source: str) -> Recipe:
        return self._nvrtc.recipe(source, self.architecture)

    def compile(self, source: str) -> Module:
        return CudaModule(source, self)

    def capture(self, launches: Callable[[], None], with_torch: bool = False) -> Callable[[], None]:
        if with_torch:
            return self._capture_with_torch(launches)
        launches()
        with self.current(), cupy.cuda.Stream(non_blocking=True) as side, _no_garbage_collection():
            side.begin_capture()
            try:
                launches()
            finally:
                graph = side.end_capture()

        def replay() -> None:
            with self.current() as stream:
                graph.launch(stream)

        return replay

    def _capture_with_torch(self, launches: Callable[[], None]) -> Callable[[], None]:
        """Capture the launches in a torch CUDA graph: torch must know of a capture, to keep its own memory for it."""
        import torch

        self.follow_torch()
        with self.current():
            cupy.get_default_memory_pool().free_all_blocks()
        with torch.cuda.device(self.index):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                launches()
            torch.cuda.current_stream().wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with _no_garbage_collection(), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                launches()
        return graph.replay

    def free_bytes(self) -> int:
        with self.current():
            return int(runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())

    def synchronize(self) -> None:
        with self.current() as stream:
            stream.synchronize()


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pause garbage collection: an earlier graph that was destroyed in the middle of a capture would end it."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


cuda_backend = cache(CudaBackend)
