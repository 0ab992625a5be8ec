"""What to build for a card, or why the installed libraries cannot drive it."""

import re
from collections.abc import Sequence

from foxrl.errors import FoxrlError

# The first compute capability with CUDA 13, which dropped the V100 and all before it.
_OLDEST_OF_CUDA_13 = 75
# The first whose tensor cores take bfloat16, as the fused kernels need.
LEAST_FUSED = (8, 0)


class UnsupportedCard(FoxrlError):
    """The installed libraries cannot drive the GPU. The error's arguments are the cause and the remedy."""


def architecture(card: str, capability: tuple[int, int], of_nvrtc: Sequence[int], of_torch: Sequence[str]) -> str:
    """Give NVRTC's name for the target. `of_nvrtc` and `of_torch` are the architectures that each library serves."""
    number = 10 * capability[0] + capability[1]
    in_torch = [int(re.sub(r"\D", "", name)) for name in of_torch]
    too_old = {"NVRTC": number < max(of_nvrtc) and number not in of_nvrtc, "torch": number < min(in_torch, default=0)}
    if lacking := [library for library, lacks in too_old.items() if lacks]:
        builds = "builds of torch and CuPy for CUDA 12" if number < _OLDEST_OF_CUDA_13 else "builds of torch and CuPy"
        raise UnsupportedCard(
            f"the {card} (compute capability {number / 10}) is not supported by the installed {' and '.join(lacking)}",
            f"Install {builds} that support it",
        )
    if number > max(of_nvrtc):
        return f"compute_{max(of_nvrtc)}"  # the driver finishes the job for a card newer than the compiler
    return "sm_90a" if number == 90 else f"sm_{number}"
