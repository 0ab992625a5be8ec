"""What a strategy has learned: the one thing that backtests, `predict`, paper trading and live trading all call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.options import PortfolioOptions
from foxrl.data.bars import Bars, Note
from foxrl.data.splits import Window
from foxrl.gpu_kernels.records import WARMUP, Record
from foxrl.sim.batch import BatchBacktest, Segment
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.series import HISTORY
from foxrl.sim.simulator import Orders, Simulator

# Nested dicts and lists of arrays and plain values, as `files.write_arrays` takes them.
Content = dict[str, Any]


class AccountState(NamedTuple):
    """What an account brings to a window. Only live trading gives more than `started`, for a window of one time."""

    started: bool | NDArray[np.bool_] = False  # it has had earlier bars: of every series, or by series
    # Of a symbol's own account: its Account and its Orders, and the whole observation.
    account: Record | None = None
    orders: Record | None = None
    observation: NDArray[np.float32] | None = None
    # Of a shared one, by series: the weight held, and the policy's own memory from its last decision.
    weights: NDArray[np.float64] | None = None
    memory: Record | None = None
    symbol: str = ""  # whose own account it is


class Decided(NamedTuple):
    orders: Orders
    q_values: NDArray[np.float32] | None = None  # by action, at the last bar
    memory: Record | None = None  # for the next AccountState


class Setup(NamedTuple):
    """What a stored policy is opened with. Code comes from the caller, never from the file."""

    trading: TradingOptions  # as in training
    columns: int  # the user's
    strategy: Any = None  # the OwnStrategy that made it
    network: str | None = None  # agent.network


FLAT_ACCOUNT = AccountState()


@dataclass(frozen=True, eq=False, kw_only=True)
class Policy(ABC):
    """It holds nothing on a device, so it decides on any MarketData that has its `inputs`."""

    kind: ClassVar[str]  # its name in a file
    simulator: ClassVar[Simulator]
    warm_up: ClassVar[int] = WARMUP  # bars of a symbol that pass before it trades

    inputs: Inputs
    abstains: bool = False  # it found too little to trade on, so it closes any position and stays flat

    def decide(
        self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState = FLAT_ACCOUNT
    ) -> Decided:
        """Give an order for each bar of the window. None depends on a later bar."""
        decided = self._decide(market, window, trading, account)
        if not self.abstains:
            return decided
        in_market = account.observation is not None and bool(account.observation[0])
        flat = self.simulator.flat_order(trading, in_market)
        return decided._replace(orders=[np.full_like(orders, flat) for orders in decided.orders])

    @abstractmethod
    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        """Give the orders that it wants, whether or not it abstains."""

    @classmethod
    def decide_batch(cls, batch: BatchBacktest, policies: Sequence[Self], segments: Sequence[Segment]) -> None:
        """Write each policy's orders for its segment. A subclass may decide them all in one launch."""
        for policy, segment in zip(policies, segments, strict=True):
            decided = policy.decide(batch.market, segment.window, batch.trading, AccountState(segment.follows))
            batch.write([segment], np.concatenate(decided.orders))

    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def save(self) -> Content | None:
        """Give all that `load` needs, or None if it cannot decide on other bars."""
        return None

    @classmethod
    def load(cls, content: Mapping[str, Any], setup: Setup) -> Self:
        return cls(**cls._read(content, setup))

    def _content(self) -> Content:
        return {"kind": self.kind, "inputs": self.inputs.name, "abstains": self.abstains}

    @classmethod
    def _read(cls, content: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        """Give the fields that `_content` stored."""
        return {"inputs": Inputs.named(content["inputs"]), "abstains": content["abstains"]}

    def verify(self) -> None:  # noqa: B027
        """Refuse the user's code if it now decides otherwise than when the policy was saved."""

    def examine(self, bars: Bars) -> list[Note]:
        """Give notes on the leaks that it would have on these bars."""
        return []

    @property
    def learns(self) -> bool:
        """Say whether its bars had any part in making it."""
        return True

    @property
    def sha256(self) -> str:
        """Identify a policy that can be saved."""
        raise NotImplementedError

    def history_bars(self, columns: int) -> int:
        """Count the bars of a symbol that it needs to have seen, to decide as it would with all earlier ones."""
        return HISTORY

    @property
    def kept_bars(self) -> int:
        """Count the bars that live trading has to keep. The feature state stands for the earlier ones."""
        return HISTORY

    def memory_type(self, columns: int) -> np.dtype[Any]:
        """Give the struct that it carries from one time to the next, for each symbol of a shared account."""
        return np.dtype([])

    @property
    def max_gross(self) -> float:
        return 1.0

    def resized(self, trained: PortfolioOptions, wanted: PortfolioOptions) -> Self:
        """Give it another target volatility and other limits, if it sizes by those."""
        return self

    def facts(self) -> dict[str, Any]:
        """Describe it for summary.json."""
        return {"members": 1, "abstains": self.abstains, "expected_sharpe": np.nan, "trust": np.nan}

    def details(self) -> dict[str, Any]:
        """Give the further keys of summary.json's `policy`, which a study's folds leave out."""
        return {}

    def inputs_used(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        """List the inputs that it uses, as summary.json has them."""
        return []
