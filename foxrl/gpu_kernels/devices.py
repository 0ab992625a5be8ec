"""Which backend `device=` means on this machine, and why."""

import ctypes
import runpy
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cards import UnsupportedCard
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.version import __version__

DEVICES = ("auto", "cpu", "cuda")
_CUPYS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")


class Device(NamedTuple):
    """What a run records of a backend, which may be on another machine."""

    kind: str
    description: str
    reason: str
    version: str  # of foxrl there
    card: str = ""  # the GPU's model

    def backend(self) -> Backend:
        """Give this machine's backend of the same kind."""
        return choose_backend(self.kind)[0]


def find_device(device: str) -> Device:
    backend, reason = choose_backend(device)
    card = backend.description if backend.kind == "cuda" else ""
    return Device(backend.kind, backend.description, reason, __version__, card)


def choose_backend(device: str) -> tuple[Backend, str]:
    """Give the backend and the reason for it. Of several GPUs, it takes the current one."""
    if device not in DEVICES:
        raise FoxrlError(f"device={device} is not known. Use one of {', '.join(DEVICES)}.")
    if device == "cpu":
        return cpu_backend(), "device=cpu"
    if (obstacle := gpu_obstacle()) is None:
        import cupy

        from foxrl.gpu_kernels.cuda import cuda_backend

        try:
            backend = cuda_backend(cupy.cuda.runtime.getDevice())
            return backend, "device=cuda" if device == "cuda" else "device=auto found a GPU and a matching CuPy"
        except UnsupportedCard as error:
            obstacle = error.args
    cause, remedy = obstacle
    if device == "cuda":
        raise FoxrlError(f"device=cuda cannot be used: {cause}. {remedy}, or set device=cpu.")
    return cpu_backend(), f"device=auto: {cause}" + (f". To use it: {remedy}" if has_driver() else "")


def gpu_count() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def has_driver() -> bool:
    for name in ("libcuda.so.1", "nvcuda.dll"):
        with suppress(OSError):
            ctypes.CDLL(name)
            return True
    return False


def gpu_obstacle() -> tuple[str, str] | None:
    """Say what keeps the GPU backend from working, and the remedy. None if it works."""
    if not has_driver():
        return "no NVIDIA GPU driver was found", "Run on a machine with an NVIDIA GPU"
    if (version := torchs_cuda()) is None:
        return "the installed torch is a CPU build, which cannot use the GPU", "Install a CUDA build of torch"
    major = version.split(".")[0]
    wanted, installed = f"cupy-cuda{major}x", [name for name in _CUPYS if any(metadata.distributions(name=name))]
    if wrong := [name for name in installed if name not in (wanted, "cupy")]:
        return (
            f"{wrong[0]} is installed, but torch drives the GPU with CUDA {major}",
            f"Run `pip uninstall {' '.join(installed)}` and `pip install {wanted}` (the extra cuda{major})",
        )
    try:
        import cupy

        if not cupy.cuda.is_available():
            return (
                f"CuPy (for CUDA {major}) sees no GPU",
                "Check nvidia-smi, CUDA_VISIBLE_DEVICES and that the driver supports that CUDA version",
            )
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # a broken CUDA installation raises errors of many kinds
        detail = (str(error).strip() or type(error).__name__).splitlines()[0]
        cause = f"does not load ({detail})" if installed else "is not installed"
        return f"CuPy, which builds the GPU kernels, {cause}", f"Run `pip install {wanted}` (the extra cuda{major})"
    return None


def torchs_cuda() -> str | None:
    """Read `torch.version.cuda` without the seconds that importing torch takes."""
    spec = find_spec("torch")
    return runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"] if spec and spec.origin else None
