"""What the strategies that give weights and learn nothing have in common, and their policies."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from foxrl.agents.policy import AccountState, Decided, Policy, Setup
from foxrl.agents.strategy import Fit, Job, Monitor, Setting
from foxrl.agents.user.fingerprint import bars_to_keep
from foxrl.agents.user.grid import key_of, plain
from foxrl.agents.user.own import OwnPolicy, OwnStrategy, bars_of
from foxrl.data.bars import Bars, Floats, Note
from foxrl.data.labels import text_number
from foxrl.data.splits import Window
from foxrl.sim.batch import BatchBacktest, Segment
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.series import HISTORY
from foxrl.sim.simulator import BRACKETS, SHARED


class GivenWeights(OwnStrategy):
    agents_a_core = 64
    lookback: int | None = None  # None if it cannot run on other bars

    @abstractmethod
    def weights(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        """Give an order for each row of the frame: a weight, or if it `has_levels` a row of BRACKET."""

    def at(self, setting: Setting) -> "GivenWeights":
        """Give it with one setting of its grid."""
        return self

    def leaks(self, bars: Bars) -> list[Note]:
        return []

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        fits, kind = [], BracketPolicy if self.has_levels else RulePolicy
        with monitor.stats.timing("training"):
            for job in jobs:
                own, where = self.at(job.setting), f"on {job.market}, for all its folds"
                policy = kind(
                    inputs=self.inputs, strategy=own, where=where, lookback=own.lookback or 0, setting=job.setting
                )
                policy.weights(market, job.past)
                fits.append(Fit(policy))
                monitor.show(len(fits) / len(jobs))
        return fits

    def to_save(self, policy: Policy, market: MarketData, job: Job) -> Policy:
        assert isinstance(policy, RulePolicy)
        return policy.for_saving(market, job) if policy.lookback else policy


@dataclass(frozen=True, eq=False, kw_only=True)
class RulePolicy(OwnPolicy):
    kind, simulator, warm_up = "rule", SHARED, 0
    plain_fields = ("lookback", "setting")

    strategy: GivenWeights
    lookback: int
    setting: Setting = field(default_factory=dict)

    def weights(self, market: MarketData, window: Window) -> Floats:
        """Give the orders of the window's whole panel, for which the rule is called once."""
        if (key := (self.strategy, market.panel(window))) not in market.cache:
            bars = bars_of(market, window)
            # Its labels were checked on the run's bars, of which these may be any part.
            market.cache[key] = weights = self.strategy.weights(bars, self.where, is_cut=True)
            weights[~np.concatenate([one.members for one in bars.series])] = 0
        return np.asarray(market.cache[key])

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        panel, weights, found = market.panel(window), self.weights(market, window), []
        started, memory = np.broadcast_to(account.started, len(market.series)), None
        if self.setting and account.memory is not None:  # a refit may have chosen another
            memory, number = account.memory.copy(), text_number(key_of(self.setting))
            started = started & (memory["setting"] == number)
            memory["setting"][[rows.series for rows in window]] = number
        for series, start, stop in window:
            own, earlier = weights[panel.rows_of(series, start, stop)].copy(), weights[panel.rows_of(series, 0, start)]
            # A new account, or a new setting, starts with the order that it came too late for.
            if not started[series] and np.isnan(own[0]) and len(known := earlier[~np.isnan(earlier)]):
                own[0] = known[-1]
            found.append(own)
        return Decided(found, memory=memory)

    @classmethod
    def decide_batch(cls, batch: BatchBacktest, policies: Sequence[Self], segments: Sequence[Segment]) -> None:
        pairs = zip(segments, policies, [policies[0], *policies], strict=False)
        own = [one._replace(follows=one.follows and now.setting == before.setting) for one, now, before in pairs]
        super().decide_batch(batch, policies, own)

    @classmethod
    def _read(cls, content: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        fields = super()._read(content, setup)
        setting = {name: plain(value) for name, value in fields["setting"].items()}
        fields["strategy"].has_levels = cls.simulator is BRACKETS
        return fields | {"setting": setting, "strategy": fields["strategy"].at(setting)}

    def examine(self, bars: Bars) -> list[Note]:
        return self.strategy.leaks(bars)

    @property
    def learns(self) -> bool:
        return bool(self.setting)

    def history_bars(self, columns: int) -> int:
        return max(self.lookback, HISTORY)

    @property
    def kept_bars(self) -> int:
        return bars_to_keep(self.lookback)

    def memory_type(self, columns: int) -> np.dtype[Any]:
        return np.dtype([("setting", "u4")] if self.setting else [])

    def details(self) -> dict[str, Any]:
        return {"setting": self.setting} if self.setting else {}


class BracketPolicy(RulePolicy):
    """A new account waits for the next order, since a stop may have ended the trade of the last."""

    kind, simulator = "bracket_rule", BRACKETS

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        panel, orders = market.panel(window), self.weights(market, window)
        return Decided([orders[panel.rows_of(*rows)] for rows in window])

    def memory_type(self, columns: int) -> np.dtype[Any]:
        return np.dtype([])


def rounded(weights: Floats) -> bytes:
    """Round for a hash, since another machine may differ in the last digits."""
    return (np.nan_to_num(weights, nan=np.inf).round(4) + 0.0).tobytes()
