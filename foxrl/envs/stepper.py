"""What is behind every Gymnasium env: accounts that one kernel launch steps. A single env has one such account."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars
from foxrl.data.leaks import find_leaks
from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.envs.starts import Span, choose_starts
from foxrl.errors import FoxrlError, warn
from foxrl.gpu_kernels.backend import Buffer, Module
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import DTYPES, Record, record
from foxrl.limits import check_limit, whole
from foxrl.sim.backtest import warned_bars
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import check_same_closes

# A buffer's type, and its shape for one env.
Layout = dict[str, tuple[Any, *tuple[int, ...]]]
_OUTPUTS: Layout = {
    "rewards": (np.float32,),
    "terminated": (np.bool_,),
    "truncated": (np.bool_,),
    "equity": (np.float64,),
}


def bytes_of(layout: Layout) -> int:
    return sum(np.dtype((kind, tuple(shape))).itemsize for kind, *shape in layout.values())


class Stepper(ABC):
    """A kind of env calls `_allocate` and `_prepare`, and says how a copy is made."""

    observation_space: gymnasium.spaces.Space[Any]
    action_space: gymnasium.spaces.Space[Any]
    reset_options: tuple[str, ...]
    valid: str  # its actions, in words
    _recipe: tuple[Any, ...]  # what its constructor takes

    def __init__(
        self, envs: int, data: Any, device: str, episode_bars: int | None, trading: TradingOptions, inputs: Inputs
    ) -> None:
        check_limit("num_envs", envs, whole(1))
        check_limit("episode_bars", 1 if episode_bars is None else episode_bars, whole(1))
        self.envs, self.episode_bars, self.trading = envs, episode_bars, trading
        self.bars: Bars = warned_bars(make_market("synthetic").bars if data is None else data, trading)
        for leak in find_leaks(self.bars, whole_window(self.bars.series)):
            warn(f"{leak} So the results may be unreal.")
        if inputs == Inputs.CROSS_SECTION:
            check_same_closes(self.bars.series, trading)
        self.backend = choose_backend(device, with_torch=True)[0]
        self.market = MarketData(self.bars, inputs, self.backend)
        self.buffers: dict[str, Buffer] = {}
        self._started = False

    def _allocate(self, spans: Sequence[Span], own: Layout, info: Layout) -> Record:
        """Make the buffers that every env has, and those of its own kind. Give the Episodes of envs/records.cuh."""
        size, backend = gymnasium.spaces.flatdim(self.observation_space), self.backend
        shared: Layout = {
            "starts": (np.int32,),
            "states": (DTYPES["EpisodeState"],),
            "actions": (np.float64, *(self.action_space.shape or ())),
        }
        self.info_keys = ("equity", *info)
        self.outputs: Layout = {"observations": (np.float32, size), **_OUTPUTS, **info}
        # The caller still holds one step's outputs while the next are made.
        if (needed := self.envs * (bytes_of(shared | own) + 2 * bytes_of(self.outputs))) > backend.free_bytes():
            raise FoxrlError(
                f"{self.envs:,} envs need {needed / 1e9:.1f} GB, more memory than is free. Use fewer envs."
            )
        self.buffers = {
            name: backend.zeros((self.envs, *shape), kind) for name, (kind, *shape) in (shared | own).items()
        }
        self._spans, table = spans, np.array([span[:2] for span in spans], DTYPES["Span"])
        ends, refused = np.cumsum(table["last"] - table["first"], dtype=np.int64), backend.mapped(1, np.int32)
        self._fixed = {"spans": backend.upload(table), "span_ends": backend.upload(ends), "refused_out": refused}
        self._refused = refused.read().data
        longest = min(self.episode_bars or 0, int(ends[-1]))
        sizes = {"envs": self.envs, "span_count": len(spans), "episode_bars": longest, "observations": size}
        return record("Episodes", **sizes, **self._fixed, **{name: self.buffers[name] for name in shared})

    def _prepare(self, module: Module, arguments: Record, blocks: int, threads: int) -> None:
        self._launch = module.launcher("step_envs", arguments, blocks, threads)
        self._episodes = episodes = arguments["episodes"]
        # What a step changes, as memory views, which are the quickest to write.
        self._slot, self._actions, self._action_type = (
            episodes[name].reshape(1).data for name in ("slot", "actions", "action_type")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Give a copy the buffers' contents, to put into its own: the kernel's arguments are raw addresses."""
        contents = {name: buffer.read() for name, buffer in self.buffers.items() if name != "runs"}
        return type(self), self._recipe, (contents, self._started)

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        contents, self._started = state
        for name, values in contents.items():
            self.buffers[name].write(values)

    def write_to(self, addresses: Iterable[int]) -> None:
        """Have the steps fill these arrays, which are those of `outputs` with two leading axes: slots and envs."""
        for name, address in zip(self.outputs, addresses, strict=True):
            self._episodes[f"{name}_out"] = address

    def new_arrays(self) -> list[NDArray[Any]]:
        """Have the steps fill one slot of new arrays on the host."""
        arrays = [np.empty((self.envs, *shape), kind) for kind, *shape in self.outputs.values()]
        self.write_to(array.ctypes.data for array in arrays)
        return arrays

    def reset(self, generator: np.random.Generator, options: Mapping[str, Any], slot: int = 0) -> None:
        """Start new episodes. The options' names have been checked."""
        if not self._started and options.get("reset_mask") is not None:
            raise gymnasium.error.ResetNeeded("Reset all the envs once, before you give a reset_mask.")
        self.buffers["starts"].write(choose_starts(self._spans, self.envs, self.episode_bars, options, generator))
        self.check_earlier_actions()
        episodes = self._episodes
        episodes["seed"], episodes["reset"], episodes["slot"] = generator.integers(2**63), 1, slot
        self._launch()
        episodes["reset"], self._started = 0, True

    def step(self, slot: int = 0, actions: int | None = None, action_type: int = 0) -> None:
        """Take the actions at an address, or else those in its own buffer."""
        if self._refused[0]:
            self.check_earlier_actions()
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        self._slot[0], self._action_type[0] = slot, action_type
        self._actions[0] = actions or self.buffers["actions"].address
        self._launch()

    def check_earlier_actions(self) -> None:
        """Report what the kernel found in a tensor. To look before a step, the host would have to wait for the GPU."""
        if self._refused[0]:
            self.backend.synchronize()
            self._refused[0] = 0
            raise FoxrlError(
                f"An earlier step had an action that is not valid, which gave no order. Give {self.valid}."
            )

    @abstractmethod
    def checked_action(self, action: Any) -> Any:
        """Give one env's action as the kernel takes it, or refuse it."""

    @abstractmethod
    def checked_actions(self, actions: Any) -> NDArray[Any]:
        """Do the same for all the envs' actions."""
