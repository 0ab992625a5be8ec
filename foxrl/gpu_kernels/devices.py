"""Which backend `device=` means on this machine, and why."""

from importlib import metadata
from typing import TYPE_CHECKING, NamedTuple

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cards import GpuObstacle
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.driver import WHEELS, Driver, find_driver
from foxrl.version import __version__

if TYPE_CHECKING:
    from foxrl.gpu_kernels.cuda import CudaBackend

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


def choose_backend(device: str, with_torch: bool = False) -> tuple[Backend, str]:
    """Give the backend and the reason for it. Of several GPUs, it takes the current one.

    With `with_torch`, a GPU will do only if torch can use it too.
    """
    if device not in DEVICES:
        raise FoxrlError(f"device={device} is not known. Use one of {', '.join(DEVICES)}.")
    if device == "cpu":
        return cpu_backend(), "device=cpu"
    try:
        backend = _gpu_backend()
        if with_torch:
            backend.check_torch()
        return backend, "device=cuda" if device == "cuda" else "device=auto found a GPU and a matching CuPy"
    except GpuObstacle as obstacle:
        cause, remedy = obstacle.args
    if device == "cuda":
        raise FoxrlError(f"device=cuda cannot be used: {cause}. {remedy}, or set device=cpu.")
    return cpu_backend(), f"device=auto: {cause}" + (f". To use it: {remedy}" if find_driver() else "")


def gpu_count() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def gpu_obstacle() -> tuple[str, ...] | None:
    """Say what keeps the GPU backend from working, and the remedy. None if it works."""
    try:
        _gpu_backend()
    except GpuObstacle as obstacle:
        return obstacle.args
    return None


def _gpu_backend() -> "CudaBackend":
    if (driver := find_driver()) is None:
        raise GpuObstacle("no NVIDIA GPU driver was found", "Run on a machine with an NVIDIA GPU")
    if driver.cuda < min(WHEELS):
        raise GpuObstacle(f"the NVIDIA driver runs only CUDA {driver.cuda}", "Update it to version 525 or later")
    index = _cupys_card(driver)
    from foxrl.gpu_kernels.cuda import cuda_backend

    return cuda_backend(index, driver)


def _cupys_card(driver: Driver) -> int:
    """Give the index of CuPy's current card, or raise a GpuObstacle."""
    installed = [name for name in _CUPYS if any(metadata.distributions(name=name))]
    removal = f"pip uninstall -y {' '.join(installed)} && " if installed else ""
    remedy = f"Run `{removal}pip install {' '.join(WHEELS[driver.usable_cuda])}`"
    if len(installed) > 1:
        raise GpuObstacle(f"{' and '.join(installed)} are installed over each other", remedy)
    try:
        from cupy.cuda import runtime

        built_for = runtime.runtimeGetVersion() // 1000
    except Exception as error:  # a broken installation raises errors of many kinds
        absent = isinstance(error, ModuleNotFoundError) and not installed
        cause = "is not installed" if absent else f"does not load ({_first_cause(error)})"
        raise GpuObstacle(f"CuPy, which runs the GPU kernels, {cause}", remedy) from None
    fits = min(WHEELS) <= built_for <= driver.usable_cuda
    mismatch = f"CuPy is built for CUDA {built_for}, and this driver and card take CUDA {driver.usable_cuda}"
    try:
        runtime.getDeviceCount()
        index = int(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        if fits:
            remedy = "Check that nvidia-smi lists a card, and that CUDA_VISIBLE_DEVICES does not hide it"
        raise GpuObstacle(f"{'CuPy finds no GPU' if fits else mismatch} ({error})", remedy) from None
    if not fits:
        raise GpuObstacle(mismatch, remedy)
    return index


def _first_cause(error: BaseException) -> str:
    """Describe the error that started it, which CuPy wraps in a page of general advice."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")
