"""Every GPU kernel compiles to machine code with NVRTC 12 and 13. This needs their wheels, and no GPU."""

import os
import re

import pytest

from foxrl import FoxrlError
from foxrl.agents.dqn.learners import shape_defines
from foxrl.agents.qnet.network import make_network, trader_network
from foxrl.gpu_kernels import sources
from foxrl.gpu_kernels.driver import WHEELS
from foxrl.gpu_kernels.expression import FUNCTIONS, CustomReward
from foxrl.gpu_kernels.nvrtc import find_nvrtc
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.sim.options import TradingOptions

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


def load_nvrtc(major):
    if (nvrtc := find_nvrtc(major)) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{WHEELS[major][1]} is not installed")
    assert nvrtc.version.startswith(f"{major}.")
    return nvrtc


def assert_compiles(major, source, architecture):
    cubin = load_nvrtc(major).compile(source, f"sm_{architecture}")
    assert cubin.startswith(b"\x7fELF")
    for kernel in re.findall(r"^FOX_KERNEL(?:_FOR)?\((\w+),", source, flags=re.MULTILINE):
        assert f"fox_{kernel}".encode() in cubin


@pytest.mark.parametrize(("architecture", "major"), [(75, 12), ("90a", 13)])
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
def test_a_broken_kernel_is_told_by_its_error_and_not_by_warnings(major):
    with pytest.raises(FoxrlError, match="undeclared"):
        load_nvrtc(major).compile(sources.program("trading/copy.cu") + "int x = undeclared;", "sm_90")


def test_a_card_newer_than_the_compiler_gets_ptx():
    ptx = load_nvrtc(12).compile(sources.program("trading/copy.cu"), "compute_90")
    assert b".entry fox_copy_words" in ptx
    assert ptx.endswith(b"\0")
