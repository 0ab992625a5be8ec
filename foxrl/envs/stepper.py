"""What is behind every Gymnasium env: accounts that one kernel launch steps. A single env has one such account."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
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
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import DTYPES, Record, record
from foxrl.limits import Number, whole
from foxrl.sim.backtest import warned_bars
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.portfolio import check_same_closes

# A buffer's type, and its shape for one env.
Layout = dict[str, tuple[Any, *tuple[int, ...]]]


def check_keyword(name: str, value: Any, limit: Number) -> None:
    if not limit.allows(value):
        raise FoxrlError(f"{name}={value} is out of range. Set it to {limit}.")


class Stepper(ABC):
    """A kind of env calls `_allocate`, puts its kernel's arguments in `_arguments`, and says how a copy is made."""

    observation_space: gymnasium.spaces.Box
    action_space: gymnasium.spaces.Space[Any]
    info_keys: tuple[str, ...]  # each has the buffer `KEY_out`
    reset_options: tuple[str, ...]
    _arguments: Record
    _recipe: tuple[Any, ...]  # what its constructor takes

    def __init__(
        self, envs: int, data: Any, device: str, episode_bars: int | None, trading: TradingOptions, inputs: Inputs
    ) -> None:
        check_keyword("num_envs", envs, whole(1))
        check_keyword("episode_bars", 1 if episode_bars is None else episode_bars, whole(1))
        self.envs, self.episode_bars, self.trading = envs, episode_bars, trading
        self.bars: Bars = warned_bars(make_market("synthetic").bars if data is None else data, trading)
        for leak in find_leaks(self.bars, whole_window(self.bars.series)):
            warn(f"{leak} So the results may be unreal.")
        if inputs == Inputs.CROSS_SECTION:
            check_same_closes(self.bars.series, trading)
        self.backend = choose_backend(device)[0]
        self.market = MarketData(self.bars, inputs, self.backend)
        self.buffers: dict[str, Buffer] = {}
        self._started = False

    def _allocate(self, spans: Sequence[Span], own: Layout) -> Record:
        """Make the buffers that every env has, and those of its own kind. Give the Episodes of envs/records.cuh."""
        (size,), backend = self.observation_space.shape, self.backend
        shared: Layout = {
            "starts": (np.int32,),
            "states": (DTYPES["EpisodeState"],),
            "observations_out": (np.float32, size),
            "rewards_out": (np.float32,),
            "equity_out": (np.float64,),
            "terminated_out": (np.bool_,),
            "truncated_out": (np.bool_,),
        }
        layout = shared | own
        # A step also hands out a copy of the observations.
        each = 4 * size + sum(np.dtype((kind, tuple(shape))).itemsize for kind, *shape in layout.values())
        if (needed := self.envs * each) > backend.free_bytes():
            raise FoxrlError(
                f"{self.envs:,} envs need {needed / 1e9:.1f} GB, more memory than is free. Use fewer envs."
            )
        self.buffers = {name: backend.zeros((self.envs, *shape), kind) for name, (kind, *shape) in layout.items()}
        self._spans, table = spans, np.array([span[:2] for span in spans], DTYPES["Span"])
        ends = np.cumsum(table["last"] - table["first"], dtype=np.int64)
        self._span_buffers = {"spans": backend.upload(table), "span_ends": backend.upload(ends)}
        longest = min(self.episode_bars or 0, int(ends[-1]))
        sizes = {"envs": self.envs, "span_count": len(spans), "episode_bars": longest, "observations": size}
        return record("Episodes", **sizes, **self._span_buffers, **{name: self.buffers[name] for name in shared})

    def __reduce__(self) -> tuple[Any, ...]:
        """Give a copy the buffers' contents, to put into its own: the kernel's arguments are raw addresses."""
        contents = {name: buffer.read() for name, buffer in self.buffers.items() if name != "runs"}
        return type(self), self._recipe, (contents, self._started)

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        contents, self._started = state
        for name, values in contents.items():
            self.buffers[name].write(values)

    def reset(self, generator: np.random.Generator, options: Mapping[str, Any]) -> None:
        """Start new episodes. The options' names have been checked."""
        if not self._started and options.get("reset_mask") is not None:
            raise gymnasium.error.ResetNeeded("Reset all the envs once, before you give a reset_mask.")
        self.buffers["starts"].write(choose_starts(self._spans, self.envs, self.episode_bars, options, generator))
        episodes = self._arguments["episodes"]
        episodes["seed"], episodes["reset"], self._started = generator.integers(2**63), 1, True
        self._launch()
        episodes["reset"] = 0

    def step(self) -> None:
        """Take the actions that are in the buffer."""
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        self._launch()

    @abstractmethod
    def _launch(self) -> None: ...

    @abstractmethod
    def checked_action(self, action: Any) -> Any:
        """Give one env's action as the kernel takes it, or refuse it."""

    @abstractmethod
    def checked_actions(self, actions: Any) -> NDArray[Any]:
        """Do the same for all the envs' actions."""

    @abstractmethod
    def allows(self, actions: Any) -> bool:
        """Say whether a tensor holds only valid actions, without copying it from its device."""
