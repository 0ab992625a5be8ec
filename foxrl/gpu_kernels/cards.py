"""What to build for a card, or why the installed libraries cannot drive it."""

import re
from collections.abc import Sequence

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.driver import WHEELS, Driver
from foxrl.gpu_kernels.nvrtc import Nvrtc, find_nvrtc

# The first compute capability whose tensor cores take bfloat16, as the fused kernels need.
LEAST_FUSED = (8, 0)
# The first that torch's builds for CUDA 12.6 do not serve.
_BLACKWELL = (10, 0)


class GpuObstacle(FoxrlError):
    """The GPU cannot be used. The error's arguments are the cause and the remedy."""


def choose_nvrtc(driver: Driver) -> Nvrtc:
    """Give the newest NVRTC whose output the driver and the card can run."""
    for major in range(driver.usable_cuda, min(WHEELS) - 1, -1):
        if nvrtc := find_nvrtc(major):
            return nvrtc
    raise GpuObstacle(
        f"NVRTC {driver.usable_cuda}, which builds the GPU kernels, is not installed",
        f"Run `pip install {WHEELS[driver.usable_cuda][1]}`",
    )


def architecture(card: str, capability: tuple[int, int], served: Sequence[int]) -> str:
    """Give NVRTC's name for the target. `served` are the architectures that it knows."""
    number = 10 * capability[0] + capability[1]
    if number < min(served):
        raise GpuObstacle(f"the {card} (compute capability {number / 10}) is too old for NVRTC", "Use a newer card")
    if number not in served:  # the driver finishes the job for a card newer than the compiler
        return f"compute_{max(one for one in served if one < number)}"
    return "sm_90a" if number == 90 else f"sm_{number}"


def check_torch(card: str, capability: tuple[int, int], driver: Driver) -> None:
    """Raise a GpuObstacle unless the installed torch can compute on the card."""
    import torch

    if torch.version.cuda is None:
        cause = "is not built for CUDA"
    elif int(torch.version.cuda.split(".")[0]) > driver.cuda:
        cause = f"is built for CUDA {torch.version.cuda}, which is newer than the driver's CUDA {driver.cuda}"
    elif not _serves(torch.cuda.get_arch_list(), capability):
        cause = f"does not support the {card} (compute capability {capability[0]}.{capability[1]})"
    else:
        return
    build = "cu130" if driver.usable_cuda == 13 else "cu128" if capability >= _BLACKWELL else "cu126"
    raise GpuObstacle(
        f"the installed torch {cause}",
        f"Run `pip uninstall -y torch && pip install torch --index-url https://download.pytorch.org/whl/{build}`",
    )


def _serves(architectures: Sequence[str], capability: tuple[int, int]) -> bool:
    """Say whether one of them runs on the card: machine code within its major version, and PTX on any later card."""
    built = [(name.startswith("compute"), divmod(int(re.sub(r"\D", "", name)), 10)) for name in architectures]
    return any(own <= capability and (is_ptx or own[0] == capability[0]) for is_ptx, own in built)
