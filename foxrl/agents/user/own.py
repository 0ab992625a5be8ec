"""What the user's strategies, and their policies, have in common."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import FLAT_ACCOUNT, Content, Policy, Setup
from foxrl.agents.strategy import Job, Strategy
from foxrl.agents.user.calling import name_of
from foxrl.agents.user.fingerprint import Fingerprint
from foxrl.data.bars import Bars, Floats
from foxrl.data.splits import Window, whole_window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions

# A few separate accounts stand for all in a fingerprint.
_CHECKED_ACCOUNTS = 4


class OwnStrategy(Strategy):
    on_host = True
    always_shared = True  # whatever `portfolio=` says
    is_opaque = False  # its description stays the same when its code changes
    trading = TradingOptions()
    portfolio: PortfolioOptions
    reward: RewardOptions

    def __init__(self, code: object) -> None:
        self._name = name_of(code)
        self._identity = repr(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name})"

    def under(self, trading: TradingOptions, portfolio: PortfolioOptions, reward: RewardOptions) -> Self:
        """Copy it with a run's settings."""
        own = copy.copy(self)
        own.trading, own.portfolio, own.reward = trading, portfolio, reward
        return own

    def describe(self, backend: Backend, columns: int) -> str:
        return self._identity

    def identify_by(self, contents: bytes) -> None:
        self._identity = f"{self} #{hashlib.sha256(contents).hexdigest()[:8]}"


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnPolicy(Policy):
    """A policy that runs the user's code. Its file has no code, only a fingerprint of what the code decided."""

    plain_fields: ClassVar[tuple[str, ...]] = ()  # a subclass's own, which are stored as they are

    strategy: OwnStrategy
    where: str = "on these bars"  # for messages
    saved: Mapping[str, Any] | None = None  # what it stores beside its fields, if it is to be saved

    def for_saving(self, market: MarketData, job: Job, **content: Any) -> Self:
        """Add the fingerprint, and whatever else it stores."""
        strategy, bars = self.strategy, self._sample(market, job)
        sample = bars if self.simulator.shared else replace(bars, series=bars.series[:_CHECKED_ACCOUNTS])
        content |= {"fingerprint": Fingerprint.of(self._orders, sample, self.kept_bars).content()}
        content |= {"portfolio": asdict(strategy.portfolio), "reward": asdict(strategy.reward)}
        content |= {name: getattr(self, name) for name in self.plain_fields}
        return replace(self, saved=content | {"made_by": type(strategy).__name__})

    def _sample(self, market: MarketData, job: Job) -> Bars:
        """Give the bars whose latest make the fingerprint."""
        return bars_of(market, job.past)

    def save(self) -> Content | None:
        return None if self.saved is None else dict(self.saved) | self._content()

    @classmethod
    def _read(cls, content: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        if type(setup.strategy).__name__ != content["made_by"]:
            raise FoxrlError(
                f"The policy was made by a foxrl.{content['made_by']}, and strategy= is {setup.strategy}. Give the "
                "strategy that was trained."
            )
        settings = PortfolioOptions(**content["portfolio"]), RewardOptions(**content["reward"])
        fields = super()._read(content, setup) | {name: content[name] for name in cls.plain_fields}
        return fields | {"strategy": setup.strategy.under(setup.trading, *settings), "saved": content}

    def verify(self) -> None:
        assert self.saved is not None
        Fingerprint.read(self.saved["fingerprint"]).check(self._orders, self.strategy, self._if_changed())

    def _if_changed(self) -> str:
        return "Give it as it was when the policy was saved, or train a new run."

    def _orders(self, bars: Bars) -> Floats:
        market, trading = MarketData(bars, self.inputs), self.strategy.trading
        orders = self._decide(market, whole_window(bars.series), trading, FLAT_ACCOUNT).orders
        return np.concatenate(orders, dtype=np.float64).reshape(len(bars), -1)

    @property
    def sha256(self) -> str:
        """Hash the fingerprint's bars and orders."""
        assert self.saved is not None
        return Fingerprint.read(self.saved["fingerprint"]).sha256


def bars_of(market: MarketData, window: Window) -> Bars:
    """Give all the bars of the market that the window is in."""
    panel = market.panel(window)
    return replace(market.source, series=market.series[panel.first_series : panel.first_series + panel.symbols])
