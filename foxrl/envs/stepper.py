"""The accounts behind the Gymnasium envs, stepped by one kernel launch."""

from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np

from foxrl.data.bars import Bars
from foxrl.data.leaks import find_leaks
from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.envs.bounds import observation_space
from foxrl.errors import FoxrlError, warn
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import COMPONENTS, WARMUP, blocks_for, record
from foxrl.limits import Number, whole
from foxrl.sim.backtest import warned_bars
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions, trading_options
from foxrl.sim.portfolio import check_same_closes
from foxrl.sim.rewards import reward_options
from foxrl.sim.rules import simulation


def check_keyword(name: str, value: Any, limit: Number) -> None:
    if not limit.allows(value):
        raise FoxrlError(f"{name}={value} is out of range. Set it to {limit}.")


def env_bars(data: Any, trading: TradingOptions) -> Bars:
    """Read an env's bars, by default the synthetic market's, and warn of columns that give away the future."""
    bars = warned_bars(make_market("synthetic").bars if data is None else data, trading)
    for leak in find_leaks(bars, whole_window(bars.series)):
        warn(f"{leak} So the results may be unreal.")
    return bars


class Stepper:
    def __init__(
        self,
        envs: int,
        data: Any,
        device: str,
        reward: str | dict[str, Any],
        episode_bars: int | None,
        options: dict[str, Any],
        inputs: Inputs,
    ) -> None:
        self.options = trading_options(**options)
        rewards = reward_options(reward)
        check_keyword("num_envs", envs, whole(1))
        check_keyword("episode_bars", 1 if episode_bars is None else episode_bars, whole(1))
        self.bars = env_bars(data, self.options)
        if inputs == Inputs.CROSS_SECTION:
            check_same_closes(self.bars.series, self.options)
        self.backend = backend = choose_backend(device)[0]
        self.market = MarketData(self.bars, inputs, backend)
        spans = self.market.spans(whole_window(self.bars.series))
        if not len(spans):
            raise FoxrlError(
                f"{self.bars.source} has too few bars for the env ({max(map(len, self.bars.series))}): its features "
                f"take {WARMUP} to warm up. Give it at least {WARMUP + 2}, or use foxrl.backtest, which skips none."
            )
        size = self.market.spec.size
        if (needed := envs * (4 * size + 300)) > backend.free_bytes():
            raise FoxrlError(f"{envs:,} envs need {needed / 1e9:.1f} GB, more memory than is free. Use fewer envs.")
        self.observation_space = observation_space(self.options, self.market.spec)
        self.action_space: gymnasium.spaces.Discrete = gymnasium.spaces.Discrete(self.options.action_count)
        self.buffers = {
            "spans": backend.upload(spans),
            "span_ends": backend.upload(np.cumsum(spans["last"] - spans["first"], dtype=np.int64)),
            "episodes": backend.zeros(envs, "Episode"),
            "actions": backend.zeros(envs, np.int32),
            "observations_out": backend.zeros((envs, size), np.float32),
            "components_out": backend.zeros((envs, len(COMPONENTS)), np.float32),
            "rewards_out": backend.zeros(envs, np.float32),
            "equity_out": backend.zeros(envs, np.float64),
            "position_out": backend.zeros(envs, np.float64),
            "terminated_out": backend.zeros(envs, np.bool_),
            "truncated_out": backend.zeros(envs, np.bool_),
        }
        self._arguments = record(
            "VectorStep",
            **simulation(self.market, self.options),
            reward=rewards.on(self.bars).record(),
            envs=envs,
            span_count=len(spans),
            episode_bars=episode_bars,
            observations=size,
            **self.buffers,
        )
        self._module = backend.module("trading/vector_env.cu", rewards.custom_term(self.bars.feature_names))
        self._blocks = blocks_for(envs)
        self._started = False
        self._recipe = (envs, self.bars, backend.kind, asdict(rewards), episode_bars, asdict(self.options), inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Give a copy the buffers' contents, to put into its own: the kernel's arguments are raw addresses."""
        contents = {name: buffer.read() for name, buffer in self.buffers.items()}
        return Stepper, self._recipe, (contents, int(self._arguments["seed"]), self._started)

    def __setstate__(self, state: tuple[dict[str, Any], int, bool]) -> None:
        contents, self._arguments["seed"], self._started = state
        for name, values in contents.items():
            self.buffers[name].write(values)

    def reset(self, generator: np.random.Generator) -> None:
        episodes = self.buffers["episodes"]
        episodes.write(np.zeros(episodes.shape, episodes.dtype))
        self._arguments["seed"], self._arguments["reset"] = generator.integers(2**63), 1
        self._started = True
        self.step()
        self._arguments["reset"] = 0

    def step(self) -> None:
        """Take the actions that are in the buffer."""
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        self._module.launch("vector_step", self._arguments, self._blocks)
