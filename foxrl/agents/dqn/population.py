"""A population's state in device memory. Every buffer has a leading agent axis; one agent is a population of one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import DTypeLike, NDArray

from foxrl.agents.dqn.options import AgentOptions
from foxrl.agents.qnet.network import Network, Pairs
from foxrl.data.splits import Window
from foxrl.gpu_kernels.backend import Buffer, as_dtype
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES, Record, blocks_for, record, records
from foxrl.sim.copying import copy
from foxrl.sim.costs import flat_costs
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions
from foxrl.sim.rules import new_account, rules_record

BufferLayout = dict[str, tuple[tuple[int, ...], DTypeLike]]

# What a checkpoint keeps. The other buffers are settings, or scratch within a step.
STATE = ("states", "envs", "replay", "weights", "target_weights", "first_moments", "second_moments")
# Steps collected before the first update, beyond those that an n-step return needs.
_FILL_STEPS = 4
# A trader's learning rate has halved after this many epochs, and is a third after twice as many.
_HALVING_EPOCHS = 2.5
# Under env.max_drawdown: the bars that an account is planned for, the charge for risk at one sigma of room, and its
# cap. At the cap, the
# smallest size still pays from a forecast of 1.5 times its root mean square.
_BARS_AHEAD, _SURVIVAL_RISK, _MOST_SURVIVAL_RISK = 2000, 0.65, 3.0


@dataclass(frozen=True, eq=False)
class AgentSpec:
    """One agent. A population's members may differ in all that `PopulationShape` and the rules do not fix."""

    seed: int
    train: Window
    validation: Window
    trading: TradingOptions
    reward: RewardOptions
    agent: AgentOptions
    epoch_steps: int
    past: Window = ()  # the bars that scale its inputs, if not those that train it
    signals: int = 0  # the address of its forecast's; 0 if it has none
    drift: float = 0.0  # that the forecast expects
    pairs: Pairs = ()
    patience: float = 1.0  # as a multiple of train.patience
    # Of a trader, which is shown a forecast in place of the market's features.
    shown: int = 0  # their address
    scaling: Record | None = None
    forecast_size: float = 0.0  # in sigmas


@dataclass(frozen=True)
class PopulationShape:
    """What all members share."""

    network: Network
    envs: int
    batch: int
    replay: int  # transitions
    n_step: int
    episode_bars: int
    further_costs: bool = True
    fresh_noise: bool = False
    loss: str | None = None
    cvar: float = 1.0
    thompson: bool = False

    @property
    def replay_steps(self) -> int:
        return max(self.replay // self.envs, self.n_step + 1 + self.fresh_noise)

    def layout(self) -> BufferLayout:
        """Give each buffer's shape for one agent."""
        parameters = (self.network.parameters,)
        vectors = ("weights", "target_weights", "first_moments", "second_moments", "gradients")
        return {
            "settings": ((), "AgentSettings"),
            "scaling": ((self.network.observations - ACCOUNT_FEATURES,), "Scaling"),
            "states": ((), "AgentState"),
            "envs": ((self.envs,), "Env"),
            "replay": ((self.replay_steps, self.envs), "Transition"),
            **dict.fromkeys(vectors, (parameters, np.float32)),
            "gradient_squares": ((blocks_for(self.network.parameters),), np.float32),
            "plans": ((), "UpdatePlan"),
        }


def layout_bytes(layout: BufferLayout) -> int:
    return sum(math.prod(shape) * as_dtype(kind).itemsize for shape, kind in layout.values())


class Population:
    def __init__(self, market: MarketData, shape: PopulationShape, members: Sequence[AgentSpec]) -> None:
        self.market, self.shape, self.members, self.backend = market, shape, tuple(members), market.backend
        self.buffers: dict[str, Buffer] = {}
        trading = members[0].trading
        stride = shape.network.observations - ACCOUNT_FEATURES if members[0].shown else market.spec.stride
        self.arguments = record(
            "Population",
            rules=rules_record(trading),
            market=market.record(trading),
            network=shape.network.record(),
            agents=len(members),
            env_count=shape.envs,
            replay_steps=shape.replay_steps,
            batch=shape.batch,
            n_step=shape.n_step,
            first_update=shape.n_step + _FILL_STEPS,
            episode_bars=shape.episode_bars,
            shown_stride=stride,
            fresh_noise=shape.fresh_noise,
        )
        self.allocate(shape.layout())

        windows = list(dict.fromkeys(member.train for member in members))
        spans = {window: market.spans(window) for window in windows}
        first_spans = dict(zip(windows, np.cumsum([0, *map(len, spans.values())]), strict=False))
        drifts = dict(zip(windows, market.drifts(windows), strict=True))
        self.decisions = np.array([(spans[one.train]["last"] - spans[one.train]["first"]).sum() for one in members])
        self.buffers["spans"] = self.backend.upload(np.concatenate(list(spans.values())))
        self.arguments["spans"] = self.buffers["spans"].address

        envs = np.zeros((len(members), shape.envs), DTYPES["Env"])
        envs["account"] = new_account(trading.cash)
        for index, member in enumerate(members):
            envs["span"][index], envs["bar"][index] = _spread_envs(spans[member.train], shape.envs, member.seed)
            envs["span"][index] += first_spans[member.train]
        settings = _settings(members, shape, self.decisions)
        settings["first_span"] = [first_spans[one.train] for one in members]
        settings["span_count"] = [len(spans[one.train]) for one in members]
        settings["drift"] = [drifts[one.train] for one in members]
        shown_late = 4 * stride * trading.delay  # see rollout.cuh
        settings["features"] = [((one.shown or market.features.address) - shown_late) % 2**64 for one in members]
        self.buffers["settings"].write(settings)
        windows, given = [one.past or one.train for one in members], [one.scaling for one in members]
        self.buffers["scaling"].write(np.array(given) if members[0].shown else market.fit_scalings(windows))
        self.buffers["envs"].write(envs)
        self.buffers["states"].write(record("AgentState", popart=record("PopArt", square=1, scale=1)))
        self._start_weights()

    def _start_weights(self) -> None:
        """Draw each distinct start once, and copy it: the markets of a study share their seeds."""
        starts = [(one.seed, one.pairs) for one in self.members]
        places = {start: place for place, start in enumerate(dict.fromkeys(starts))}
        network, drawn = self.shape.network, cache(self.shape.network.initial_weights)
        initial = self.backend.upload(np.stack([network.started_on(pairs, drawn(seed)) for seed, pairs in places]))
        size = initial.nbytes // len(places)
        sources = initial.address + size * np.array([places[start] for start in starts])
        for name in ("weights", "target_weights"):
            copy(self.backend, sources, self.buffers[name].address + size * np.arange(len(self)), size)

    def __len__(self) -> int:
        return len(self.members)

    def allocate(self, layout: BufferLayout) -> None:
        """Add buffers, and hand the kernels those that they know."""
        for name, (shape, kind) in layout.items():
            self.buffers[name] = self.backend.zeros((len(self), *shape), kind)
            if name in (self.arguments.dtype.names or ()):
                self.arguments[name] = self.buffers[name].address


def _settings(members: Sequence[AgentSpec], shape: PopulationShape, decisions: NDArray[np.int64]) -> Record:
    """Give the AgentSettings, but for the places of the bars. A study's thousands of agents share a few options."""
    keys = [(id(one.trading), id(one.reward), id(one.agent), one.epoch_steps, one.forecast_size) for one in members]
    distinct = dict(zip(keys, members, strict=True))
    places = {key: place for place, key in enumerate(distinct)}
    settings = records("AgentSettings", [_options(one, shape) for one in distinct.values()])[
        [places[key] for key in keys]
    ]
    shown_late = members[0].trading.delay * DTYPES["Signal"].itemsize
    settings["signals"] = [one.signals and (one.signals - shown_late) % 2**64 for one in members]
    settings["seed"] = [one.seed for one in members]
    # Adam moves a weight by about its gradient's signal-to-noise ratio in a batch, which is the t-statistic over the
    # training bars times this root. So an input stays unused unless its t-statistic passes about the penalty.
    penalties = np.array([0.0 if shape.fresh_noise else one.agent.input_penalty for one in members])
    settings["input_l1"] = penalties * np.sqrt(shape.batch / (shape.batch + decisions))
    return settings


def _options(member: AgentSpec, shape: PopulationShape) -> Record:
    agent = member.agent.settled(shape.fresh_noise)
    copied = ("learning_rate", "discount", "weight_decay", "target_rate", "max_gradient_norm", "aux_weight")
    return record(
        "AgentSettings",
        costs=flat_costs(member.trading),
        reward=_reward(member),
        popart_rate=agent.popart_rate,
        learning_rate_decay=1 / (_HALVING_EPOCHS * member.epoch_steps) if shape.fresh_noise else 0,
        forecast_size=member.forecast_size,
        holds_room=bool(member.trading.max_drawdown) and not member.reward.reads_drawdown,
        stop_is_optional=0 in member.trading.stops,
        epsilon_start=agent.epsilon_start,
        epsilon_end=agent.epsilon_end,
        epsilon_steps=agent.epsilon_epochs * member.epoch_steps,
        **{name: getattr(agent, name) for name in copied},
    )


def _reward(member: AgentSpec) -> Record:
    """Give the RewardWeights. The less a forecast could earn in the bars ahead, the less the room is worth keeping."""
    weights, promise = member.reward.record(), _BARS_AHEAD * member.forecast_size**2 / 2
    weights["survival_risk"] = _SURVIVAL_RISK * promise / (1 + promise)
    weights["most_survival_risk"] = _MOST_SURVIVAL_RISK * member.forecast_size / (2 * min(member.trading.sizes))
    return weights


def _spread_envs(spans: Record, envs: int, seed: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Give each env's span and bar: evenly spaced over the spans, from a start that depends on the seed."""
    ends = np.cumsum(spans["last"] - spans["first"], dtype=np.int64)
    places = (np.arange(envs) * ends[-1] // envs + seed % int(ends[-1])) % ends[-1]
    span = np.searchsorted(ends, places, side="right")
    return span, spans["last"][span] - (ends[span] - places)
