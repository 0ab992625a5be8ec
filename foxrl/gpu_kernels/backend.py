"""What the CPU and the GPU have in common: memory, kernels and captured runs of launches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from foxrl.gpu_kernels.build_cache import Recipe
from foxrl.gpu_kernels.expression import CustomReward
from foxrl.gpu_kernels.records import BLOCK, DTYPES, Record
from foxrl.gpu_kernels.sources import Program, text_of

if TYPE_CHECKING:
    import torch

Shape = int | tuple[int, ...]


def as_dtype(kind: DTypeLike) -> np.dtype[Any]:
    """Give the dtype of a NumPy type, or of a struct in records.cuh that is given by its name."""
    return DTYPES[kind] if isinstance(kind, str) and kind in DTYPES else np.dtype(kind)


class Buffer(ABC):
    """An array that kernels can reach at `address`."""

    address: int

    def __init__(self, shape: Shape, kind: DTypeLike) -> None:
        self.shape = shape if isinstance(shape, tuple) else (int(shape),)
        self.dtype = as_dtype(kind)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def read(self) -> NDArray[Any]:
        """Give the contents once earlier launches have finished. This may be its own memory: copy it to keep it."""

    @abstractmethod
    def write(self, values: ArrayLike) -> None: ...

    @contextmanager
    def filling(self) -> Iterator[NDArray[Any]]:
        """Yield zeros to fill in, which become a new buffer's contents. On the CPU they are its own memory."""
        staged = np.zeros(self.shape, self.dtype)
        yield staged
        self.write(staged)

    @abstractmethod
    def raw_tensor(self) -> "torch.Tensor":
        """View the same memory as a flat tensor of bytes."""

    def tensor(self, kind: DTypeLike | None = None) -> "torch.Tensor":
        """View the same memory as a tensor. With `kind`, each element (a struct, say) is a row of that type."""
        import torch

        dtype = self.dtype if kind is None else np.dtype(kind)
        return self.raw_tensor().view(getattr(torch, dtype.name)).view(self.shape + (() if kind is None else (-1,)))


class Module(ABC):
    """A compiled program."""

    # A fused kernel's KernelSizes.
    shared_bytes = image_size = 0

    @abstractmethod
    def launch(self, kernel: str, arguments: Record, blocks: int, threads: int = BLOCK, shared_bytes: int = 0) -> None:
        """Run a kernel. `shared_bytes` are those of its SHARED_UP_TO array."""

    def launcher(self, kernel: str, arguments: Record, blocks: int, threads: int = BLOCK) -> Callable[[], None]:
        """Give a function that launches with the least work on the host. It reads `arguments` anew each time."""
        return partial(self.launch, kernel, arguments, blocks, threads)

    def launch_together(self, kernel: str, arguments: Record, most_blocks: int, threads: int) -> None:
        """Launch cooperatively: as many blocks as can run at the same time, so that they may wait for each other."""
        self.launch(kernel, arguments, 1, threads)


class Backend(ABC):
    kind: str  # cpu or cuda
    description: str
    capability = (0, 0)  # a GPU's compute capability
    max_shared_bytes = 0
    blocks_at_once = 1  # of a kernel with many registers

    def __init__(self) -> None:
        self._modules: dict[Program, Module] = {}

    @abstractmethod
    def zeros(self, shape: Shape, kind: DTypeLike) -> Buffer: ...

    def mapped(self, shape: Shape, kind: DTypeLike) -> Buffer:
        """Allocate zeros in host memory that kernels write directly, so reading them needs no copy from the device."""
        return self.zeros(shape, kind)

    @abstractmethod
    def recipe(self, source: str) -> Recipe: ...

    @abstractmethod
    def compile(self, source: str) -> Module: ...

    def module(self, file: str, custom_reward: CustomReward | None = None, **defines: int) -> Module:
        program = Program(file, custom_reward, tuple(defines.items()))
        if program not in self._modules:
            self._modules[program] = self.compile(text_of(program))
        return self._modules[program]

    def unbuilt(self, programs: Iterable[Program]) -> list[Recipe]:
        """Give the recipes of those programs that `module` would have to compile."""
        recipes = (self.recipe(text_of(one)) for one in dict.fromkeys(programs) if one not in self._modules)
        return [recipe for recipe in recipes if not recipe.is_built()]

    def require_torch(self, user: str) -> None:  # noqa: B027  (every build of torch serves the CPU)
        """Refuse unless torch can compute on this device. `user` names what needs it to."""

    @abstractmethod
    def capture(self, launches: Callable[[], None], with_torch: bool = False) -> Callable[[], None]:
        """Give a function that repeats `launches`. They run once as a warm-up, so call this while they do nothing."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    def synchronize(self) -> None:  # noqa: B027  (the CPU's launches have finished when they return)
        pass

    def upload(self, values: NDArray[Any]) -> Buffer:
        buffer = self.zeros(values.shape, values.dtype)
        buffer.write(values)
        return buffer
