"""NVIDIA's runtime compiler, through ctypes, which lets threads compile at the same time.

CuPy's own binding loads the newest NVRTC that is installed. Beside pip's torch that is 13, even in CuPy for CUDA 12,
and a driver before 580 cannot run what it builds.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.build_cache import Recipe

# The physics must round as it does on the CPU, so nothing is fused unless the source asks for it. Warnings of the
# headers' unused constants would push an error out of its message.
_OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space", "--disable-warnings")


class Nvrtc:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, major, minor, count = library, ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        library.nvrtcGetSupportedArchs(architectures := (ctypes.c_int * count.value)())
        self.version, self.architectures = f"{major.value}.{minor.value}", tuple(architectures)
        # From 12.9 on it would call the driver, to keep a second copy of what foxrl's cache has.
        self._options = (*_OPTIONS, "--no-cache") if (major.value, minor.value) >= (12, 9) else _OPTIONS

    def recipe(self, source: str, architecture: str) -> Recipe:
        suffix = ".ptx" if architecture.startswith("compute") else ".cubin"
        key = [source, *_OPTIONS, architecture, self.version]
        return Recipe(key, suffix, lambda path: path.write_bytes(self.compile(source, architecture)))

    def compile(self, source: str, architecture: str) -> bytes:
        """Give the machine code for an architecture such as `sm_80`, or the PTX for one such as `compute_80`."""
        options = [option.encode() for option in (*self._options, f"-arch={architecture}")]
        library, program = self._library, ctypes.c_void_p()
        library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
        try:
            if library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
                lines = self._fetch(program, "ProgramLog").decode(errors="replace").strip("\0\n").splitlines()
                raise FoxrlError(
                    f"NVRTC {self.version} could not build the GPU kernels ({' | '.join(lines[:5])}). Reinstall "
                    "NVRTC, or set device=cpu."
                )
            return self._fetch(program, "PTX" if architecture.startswith("compute") else "CUBIN")
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))

    def _fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(self._library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        getattr(self._library, f"nvrtcGet{what}")(program, content := ctypes.create_string_buffer(size.value))
        return content.raw


@cache
def find_nvrtc(major: int) -> Nvrtc | None:
    """Load the NVRTC of one major version of CUDA: a wheel's, or else conda's, a toolkit's or the system's."""
    name = f"libnvrtc.so.{major}"
    for folder in _folders(major):
        with suppress(OSError):
            library = ctypes.CDLL(str(folder / name))
            # NVRTC opens its builtins by name, which finds them here only if they are loaded already.
            for builtins in folder.glob(f"libnvrtc-builtins.so.{major}.*"):
                ctypes.CDLL(str(builtins))
            return Nvrtc(library)
    with suppress(OSError):
        return Nvrtc(ctypes.CDLL(name))
    return None


def _folders(major: int) -> Iterator[Path]:
    wheel = "cuda_nvrtc" if major == 12 else f"cu{major}"
    yield from (Path(site, "nvidia", wheel, "lib") for site in sys.path if os.path.isabs(site))
    roots = [*map(os.environ.get, ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")), "/usr/local/cuda"]
    yield from (Path(root, name) for root in roots if root for name in ("lib", "lib64"))
