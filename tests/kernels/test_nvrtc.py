"""Every GPU kernel compiles to machine code with NVRTC 12 and 13. This needs their wheels, and no GPU."""

import ctypes
import os
import re
from functools import cache
from importlib import metadata

import pytest

from foxrl.agents.dqn.learners import shape_defines
from foxrl.agents.qnet.network import make_network, trader_network
from foxrl.gpu_kernels import sources
from foxrl.gpu_kernels.expression import FUNCTIONS, CustomReward
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.sim.options import TradingOptions

WHEELS = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}
FILES = sorted(str(path.relative_to(sources.FOLDER)) for path in sources.FOLDER.rglob("*.cu"))
FUSED = [file for file in FILES if "FOX_HIDDEN" in sources.program(file)]
SHAPES = (
    shape_defines(make_network([128, 128], None, ObservationSpec(0, Inputs.V0), TradingOptions())),
    shape_defines(
        make_network([64, 64], None, ObservationSpec(3, Inputs.V0), TradingOptions(orders=["market", "limit"]))
    ),
)
EVERY_FUNCTION = " + ".join(f"{name}({', '.join(['profit ** 2'] * count)})" for name, (_, count) in FUNCTIONS.items())
EVERY_FUNCTION += " + x * ema_alpha"


@cache
def load_nvrtc(major):
    try:
        files = metadata.files(WHEELS[major])
    except metadata.PackageNotFoundError:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI must compile the kernels: install {WHEELS[major]}")
        pytest.skip(f"{WHEELS[major]} is not installed")

    def load(prefix):
        return ctypes.CDLL(str(next(file for file in files if file.name.startswith(prefix)).locate()))

    # NVRTC opens its builtins by name, which finds them only if they are loaded already.
    load(f"libnvrtc-builtins.so.{major}")
    return load(f"libnvrtc.so.{major}")


def compile_cubin(major, source, architecture):
    """The machine code, which is empty on failure, and the compiler's log."""
    nvrtc, program = load_nvrtc(major), ctypes.c_void_p()

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, content)
        return content.raw

    options = [option.encode() for option in (*sources.NVRTC_OPTIONS, f"--gpu-architecture=sm_{architecture}")]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"program.cu", 0, None, None) == 0
    try:
        failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        return b"" if failed else fetch("CUBIN"), fetch("ProgramLog").decode()
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def assert_compiles(major, source, architecture):
    cubin, log = compile_cubin(major, source, architecture)
    assert cubin.startswith(b"\x7fELF"), log
    for kernel in re.findall(r"^FOX_KERNEL\((\w+),", source, flags=re.MULTILINE):
        assert f"fox_{kernel}".encode() in cubin


@pytest.mark.parametrize("major", WHEELS)
@pytest.mark.parametrize("architecture", [75, "90a"])
@pytest.mark.parametrize("file", [file for file in FILES if file not in FUSED])
def test_a_plain_kernel(file, architecture, major):
    assert_compiles(
        major,
        sources.program(file, CustomReward.checked(EVERY_FUNCTION, ["x"]) if architecture == 75 else None),
        architecture,
    )


@pytest.mark.parametrize("major", WHEELS)
@pytest.mark.parametrize("file", FUSED)
def test_a_fused_kernel(file, major):
    """Each file meets both shapes and both architectures, one with each compiler."""
    turn = (FUSED.index(file) + major) % 2
    assert_compiles(major, sources.program(file, None, SHAPES[turn]), ("90a", 80)[turn])


def test_the_traders_fused_kernel():
    shape = shape_defines(trader_network([64, 64], 16, TradingOptions())) | {"FOX_FRESH_NOISE": 1}
    assert_compiles(13, sources.program("dqn/train_agent.cu", None, shape), "90a")


@pytest.mark.parametrize(("compact", "architecture", "limit"), [(False, "90a", 227), (True, 86, 99)])
def test_the_largest_shape_fits_in_shared_memory(compact, architecture, limit):
    shape = shape_defines(
        make_network([128, 128], None, ObservationSpec(32, Inputs.V0), TradingOptions(orders=["market", "limit"]))
    )
    assert (shape["FOX_OBSERVATIONS"], shape["FOX_OUTPUTS"]) == (64, 32)
    source = sources.program("dqn/train_wide.cu", None, shape | {"FOX_ROWS": 64, "FOX_COMPACT": compact})
    assert_compiles(13, source + f"static_assert(sizeof(TrainMemory) <= {limit} * 1024);", architecture)


@pytest.mark.parametrize("major", WHEELS)
def test_a_broken_kernel_would_be_noticed(major):
    cubin, log = compile_cubin(major, sources.program("portable.cuh") + "int x = undeclared;", 90)
    assert not cubin
    assert "undeclared" in log
