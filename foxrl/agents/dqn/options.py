"""The settings of the agent (`agent.*`) and of its training (`train.*`). docs/agent.md gives the reasons."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from foxrl.gpu_kernels.records import CONSTANTS
from foxrl.limits import ListOf, Number, OneOf, is_among, setting, whole
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions

_SHARE = Number(at_least=0, at_most=1)
_RATE = Number(above=0, at_most=1)
_AMOUNT = Number(at_least=0, at_most=1e6)
_USUAL_QUANTILES = 32
# The defaults on real noise, and on fresh noise.
BY_NOISE = {
    "learning_rate": (2e-3, 5e-3),
    "discount": (0.9, 0.995),
    "weight_decay": (0.1, 0.0),
    "target_rate": (0.014, 0.2),
    "aux_weight": (2.0, 0.01),
}


@dataclass
class AgentOptions:
    hidden: list[int] = setting([64, 64], ListOf(whole(2, CONSTANTS["MAX_WIDTH"]), CONSTANTS["MAX_LAYERS"] - 2))
    network: str | None = setting(None, None, "text", "place")
    window: int = setting(0, whole(0, CONSTANTS["LOOKBACK"]))
    forecast: bool = True
    trader: bool = True
    trust: float | None = setting(None, Number(at_least=0, at_most=10))
    n_step: int = setting(1, whole(1, 16))
    learning_rate: float | None = setting(None, Number(above=0, at_most=1e30))
    discount: float | None = setting(None, Number(at_least=0, below=1))
    weight_decay: float | None = setting(None, _AMOUNT)
    input_penalty: float = setting(3.0, _AMOUNT)
    target_rate: float | None = setting(None, _RATE)
    max_gradient_norm: float = setting(10.0, Number(above=0, at_most=1e30))
    aux_weight: float | None = setting(None, _AMOUNT)
    popart_rate: float = setting(0.01, _RATE)
    loss: str | None = setting(None, None, "text")
    quantiles: int | None = setting(None, whole(2, 256))
    cvar: float = setting(1.0, _RATE)
    explore: str = setting("epsilon", OneOf("epsilon", "thompson"))
    epsilon_start: float = setting(1.0, _SHARE)
    epsilon_end: float = setting(0.4, _SHARE)
    epsilon_epochs: float = setting(3.0, Number(above=0, at_most=1e6))

    @property
    def quantile_count(self) -> int:
        """Count the quantiles that it learns: by default none, unless its decisions need some."""
        return self.quantiles or (_USUAL_QUANTILES if self.cvar < 1 or self.explore == "thompson" else 0)

    def settled(self, fresh_noise: bool) -> "AgentOptions":
        """Fill in the defaults that depend on the noise. On fresh noise there is nothing to memorise."""
        unset: dict[str, Any] = {
            name: own[fresh_noise] for name, own in BY_NOISE.items() if getattr(self, name) is None
        }
        return replace(self, **unset)


@dataclass
class TrainOptions:
    epochs: int = setting(30, whole(1, 100_000), "length")
    patience: int = setting(4, whole(0), "length")
    max_passes: float | None = setting(None, Number(above=0), "length")
    epoch_steps: int | None = setting(None, whole(1))
    agents: int = setting(1, whole(1, 1_000_000))
    envs: int = setting(256, whole(1, 2**24))
    batch: int = setting(256, whole(1, 2**24))
    replay: int = setting(2**16, whole(1, 2**62))
    episode_bars: int = setting(512, whole(1))
    stop_on_collapse: bool = setting(False, None, "length")
    diagnostics: bool = True
    learner: str = setting("auto", OneOf("auto", "fused", "torch"))
    memory_gb: float | None = setting(None, Number(above=0), "place")


Varied = tuple[TradingOptions, RewardOptions, AgentOptions]


class Stage(NamedTuple):
    """The settings of one kind of network."""

    trading: TradingOptions
    reward: RewardOptions
    agent: AgentOptions
    train: TrainOptions
    fresh_noise: bool = False
    keys: tuple[str, ...] = ("agent", "reward")  # those of `study.grid` that reach it

    def varied(self, setting: Mapping[str, float]) -> Varied:
        """Give an agent's own settings, under one of the grid's."""
        changes = defaultdict[str, dict[str, Any]](dict)
        for key, value in setting.items():
            group, _, name = key.partition(".")
            if is_among(key, self.keys):
                changes[group][name] = value
        return self.trading, replace(self.reward, **changes["reward"]), replace(self.agent, **changes["agent"])


# The forecast's network learns the return, so the user's aims must not reach it. The drawdown term keeps it out of
# the market where it has no opinion.
FORECAST_REWARD = RewardOptions(risk=0.0, popart=0.01, drawdown=0.1)


def forecasting(given: Stage) -> Stage:
    """Give the settings of the forecast's network in front of a trader. Tuning the trader leaves it as it is."""
    agent = AgentOptions(given.agent.hidden, given.agent.network, input_penalty=given.agent.input_penalty)
    # A longer run must not change the forecast, or a resumed one would differ from it.
    train = replace(given.train, epochs=TrainOptions.epochs, patience=TrainOptions.patience, diagnostics=False)
    return Stage(given.trading, FORECAST_REWARD, agent, train, keys=("agent.input_penalty",))
