"""Builds a kernel program with the system's C++ compiler, once, into a cache folder."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.build_cache import Recipe

# No contraction: the physics must round as it does on the GPU.
_FLAGS = ["-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"]
_FLAGS += ["-fno-exceptions", "-shared", "-fPIC"]
_FLAGS += ["-march=native"] if platform.machine().lower() in ("x86_64", "amd64") else []
_REMEDY = "Install one (Debian, Ubuntu: apt install g++; macOS: xcode-select --install), or set CXX to its path."


def recipe(source: str) -> Recipe:
    """Say how to build a shared library of this source."""
    if sys.platform == "win32":
        raise FoxrlError("foxrl's kernels do not build on Windows itself. Install foxrl in WSL 2 (wsl --install).")

    def make(library: Path) -> None:
        text = library.with_suffix(".cpp")
        text.write_text(source, encoding="utf-8")
        _compile(_find_compiler(), text, library)

    return Recipe([source, *_FLAGS, os.environ.get("CXX", ""), _processor()], ".so", make)


def _compile(compiler: list[str], text: Path, built: Path) -> None:
    command = [*compiler, *_FLAGS, str(text), "-o", str(built)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        output = str(error.strerror)
    else:
        if done.returncode == 0 and built.exists():
            return
        output = " | ".join(done.stderr.strip().splitlines()[:5]) or "no output"
    raise FoxrlError(f"{compiler[0]} could not build the CPU kernels ({output}). They need a C++17 compiler. {_REMEDY}")


def _find_compiler() -> list[str]:
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise FoxrlError(f"CXX cannot be read as a command ({error}). Correct it or unset it.") from None
    if chosen:
        if shutil.which(chosen[0]) is None:
            raise FoxrlError(f"CXX names the C++ compiler {chosen[0]}, which was not found. {_REMEDY}")
        return chosen
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise FoxrlError(f"No C++ compiler was found, and foxrl builds its CPU kernels on first use. {_REMEDY}")


@cache
def _processor() -> str:
    """List the processor's instruction sets, so that machines which share a home share no code built for another."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:
            return next((line for line in lines if line.startswith(("flags", "Features"))), platform.machine())
    except OSError:
        return platform.machine() + platform.processor()
