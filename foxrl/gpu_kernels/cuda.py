"""The GPU backend: torch's memory, streams and graphs, and kernels built by CuPy's NVRTC."""

import gc
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
from cupy.cuda import nvrtc
from numpy.typing import ArrayLike, DTypeLike, NDArray

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels import cards, sources
from foxrl.gpu_kernels.backend import Backend, Buffer, Module, Shape
from foxrl.gpu_kernels.build_cache import cached
from foxrl.gpu_kernels.records import BLOCK, Record


class DeviceBuffer(Buffer):
    def __init__(self, shape: Shape, kind: DTypeLike, device: torch.device, pinned: bool = False) -> None:
        super().__init__(shape, kind)
        self._device = device
        try:
            self._bytes = torch.zeros(
                self.nbytes, dtype=torch.uint8, device="cpu" if pinned else device, pin_memory=pinned
            )
        except torch.OutOfMemoryError:
            raise FoxrlError(
                f"The GPU has no memory left for a buffer of {self.nbytes / 1e9:.2f} GB. Stop other programs that "
                "use it, take fewer bars (data.start, data.resample), or set device=cpu."
            ) from None
        # Under unified addressing, pinned memory has the same address on the host and on the device.
        self.address = self._bytes.data_ptr()

    def read(self) -> NDArray[Any]:
        torch.cuda.current_stream(self._device).synchronize()
        return self._bytes.cpu().numpy().view(self.dtype).reshape(self.shape)

    def write(self, values: ArrayLike) -> None:
        array = np.asarray(values, self.dtype)
        if array.shape != self.shape or not (array.flags.c_contiguous and array.flags.writeable):
            array = np.broadcast_to(array, self.shape).copy()
        self._bytes.copy_(torch.from_numpy(array.reshape(-1).view(np.uint8)))

    def copy_rows(self, source: Buffer, rows: NDArray[np.intp]) -> None:
        index = torch.from_numpy(rows).to(self._device)
        self.tensor()[index] = source.tensor()[index]

    def raw_tensor(self) -> torch.Tensor:
        return self._bytes


def _build(source: str, architecture: str) -> Path:
    """Through NVRTC itself: RawModule(code=...) can neither target Hopper's wgmma nor keep denormal numbers."""
    options, is_ptx = (*sources.NVRTC_OPTIONS, f"-arch={architecture}"), architecture.startswith("compute")

    def make(path: Path) -> None:
        program = nvrtc.createProgram(source, "kernels.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            # CuPy drops the last byte, a zero.
            path.write_bytes((nvrtc.getPTX if is_ptx else nvrtc.getCUBIN)(program) + b"\0")
        except nvrtc.NVRTCError:
            log = " | ".join(nvrtc.getProgramLog(program).strip().splitlines()[:5])
            raise FoxrlError(
                f"NVRTC could not build the GPU kernels ({log}). Reinstall CuPy, or set device=cpu."
            ) from None
        finally:
            nvrtc.destroyProgram(program)

    return cached([source, *options, str(nvrtc.getVersion())], ".ptx" if is_ptx else ".cubin", make)


class CudaModule(Module):
    def __init__(self, source: str, backend: "CudaBackend") -> None:
        self._index = backend.device.index
        self._kernels: dict[str, Any] = {}
        with cupy.cuda.Device(self._index):
            self._module = cupy.RawModule(path=str(_build(source, backend.architecture)))
            self._module.compile()
        if "\nFOX_SIZES(" in source:
            answer = backend.zeros(1, "KernelSizes")
            self._call("sizes", np.uint64(answer.address), 1, 1)
            self.shared_bytes, self.image_size = answer.read().item()

    def launch(self, kernel: str, arguments: Record, blocks: int, threads: int = BLOCK) -> None:
        if blocks:
            self._call(kernel, arguments.reshape(1), int(blocks), threads)

    def _call(self, kernel: str, argument: Any, blocks: int, threads: int) -> None:
        with cupy.cuda.Device(self._index), cupy.cuda.Stream.from_external(torch.cuda.current_stream(self._index)):
            if kernel not in self._kernels:
                self._kernels[kernel] = self._module.get_function(f"fox_{kernel}")
                if self.shared_bytes:
                    self._kernels[kernel].max_dynamic_shared_size_bytes = self.shared_bytes
            self._kernels[kernel]((blocks,), (threads,), (argument,), shared_mem=self.shared_bytes)


class CudaBackend(Backend):
    kind = "cuda"

    def __init__(self, index: int) -> None:
        super().__init__()
        self.device = torch.device("cuda", index)
        self.description = torch.cuda.get_device_name(index)
        self.capability = torch.cuda.get_device_capability(index)
        self.architecture = cards.architecture(
            self.description, self.capability, nvrtc.getSupportedArchs(), torch.cuda.get_arch_list()
        )
        self.max_shared_bytes = cupy.cuda.Device(index).attributes["MaxSharedMemoryPerBlockOptin"]

    def zeros(self, shape: Shape, kind: DTypeLike) -> Buffer:
        return DeviceBuffer(shape, kind, self.device)

    def mapped(self, shape: Shape, kind: DTypeLike) -> Buffer:
        return DeviceBuffer(shape, kind, self.device, pinned=True)

    def compile(self, source: str) -> Module:
        return CudaModule(source, self)

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        with torch.cuda.device(self.device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                launches()
            torch.cuda.current_stream().wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            # An earlier graph that the garbage collector destroyed in the middle of this capture would end it.
            collecting = gc.isenabled()
            gc.disable()
            try:
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    launches()
            finally:
                if collecting:
                    gc.enable()
        return graph.replay

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def synchronize(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()


@cache
def cuda_backend(index: int) -> CudaBackend:
    return CudaBackend(index)
