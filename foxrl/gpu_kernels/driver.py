"""What the NVIDIA driver says of itself, which decides what to install. It needs neither CuPy nor torch."""

import ctypes
from functools import cache
from typing import NamedTuple

# For each major version of CUDA: the wheels of CuPy and NVRTC, as in the extras `cuda12` and `cuda13`.
WHEELS = {12: ("cupy-cuda12x", "nvidia-cuda-nvrtc-cu12"), 13: ("cupy-cuda13x", "'nvidia-cuda-nvrtc==13.*'")}
# CUDA 13 dropped the V100 and all before it.
_OLDEST_OF_CUDA_13 = (7, 5)
_CAPABILITY_ATTRIBUTES = (75, 76)


class Driver(NamedTuple):
    cuda: int  # the newest major version that it runs: 12 from driver 525 on, and 13 from 580
    capability: tuple[int, ...]  # of the first card; empty if none can be seen

    @property
    def usable_cuda(self) -> int:
        """Give the newest major version that the driver, the card and foxrl all serve."""
        return min(self.cuda, 12 if () < self.capability < _OLDEST_OF_CUDA_13 else max(WHEELS))


@cache
def find_driver() -> Driver | None:
    try:
        library, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return None
    if library.cuDriverGetVersion(ctypes.byref(version)):  # the toolkit's stand-in for a driver
        return None
    return Driver(version.value // 1000, _capability(library))


def _capability(library: ctypes.CDLL) -> tuple[int, ...]:
    card, parts = ctypes.c_int(), (ctypes.c_int(), ctypes.c_int())
    if library.cuInit(0) or library.cuDeviceGet(ctypes.byref(card), 0):
        return ()
    for part, attribute in zip(parts, _CAPABILITY_ATTRIBUTES, strict=True):
        library.cuDeviceGetAttribute(ctypes.byref(part), attribute, card)
    return tuple(part.value for part in parts)


if __name__ == "__main__":  # `make train` installs the extra that this prints
    if (driver := find_driver()) and driver.usable_cuda in WHEELS:
        print(f"cuda{driver.usable_cuda}")
