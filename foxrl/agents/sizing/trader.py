"""The default policy for separate accounts: a DQN that is shown the forecast, and whose values choose each action."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.terms import SIGNAL_GROUPS
from foxrl.agents.policy import Content, Setup
from foxrl.agents.qnet.ensemble import Ensemble, upload
from foxrl.agents.qnet.evaluation import PIECE_BARS, Evaluation, Task
from foxrl.agents.qnet.network import trader_network
from foxrl.agents.sizing.actions import ActionPolicy
from foxrl.agents.sizing.habits import habits_of
from foxrl.agents.sizing.shown import Shown
from foxrl.data.bars import Floats
from foxrl.data.splits import Window, in_pieces, latest
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions

_HABIT_BARS = 200_000


@dataclass(frozen=True, eq=False, kw_only=True)
class TraderPolicy(ActionPolicy):
    """`ensemble` is the forecast's nonlinear part. `sizing` is that of the backtest which judged its evidence."""

    kind = "trader"

    traders: Ensemble
    shown_inputs: tuple[int, ...]
    actions: dict[str, Any] | None = None  # as in Habits
    believed: bool  # or else it is shown a forecast of zero
    risk: float | None  # its reward.risk
    emas: tuple[float, ...]  # the signal vector that its reward read in the epoch that was kept

    @classmethod
    def _evaluation(
        cls, market: MarketData, trading: TradingOptions, policies: Sequence[Self], windows: Sequence[Window]
    ) -> tuple[Evaluation, list[Any]]:
        context, network = ForecastContext(market, trading), policies[0].traders.network
        stride = network.observations - ACCOUNT_FEATURES
        shown = [
            Shown(context, context.period(window), one, signals, one.shown_inputs, stride, one.believed)
            for one, window, signals in zip(
                policies, windows, cls._signals_for(context, policies, windows), strict=True
            )
        ]
        buffers, members = upload(market.backend, [policy.traders for policy in policies])
        tasks = [Task(own, window, shown=one.address) for own, window, one in zip(members, windows, shown, strict=True)]
        return Evaluation(market, trading, network, buffers, tasks, keep_bars=True), shown

    def with_habits(self, context: ForecastContext, past: Window) -> Self:
        """Measure what it does and expects on the latest bars that it learned from."""
        pieces = in_pieces(latest(past, _HABIT_BARS), PIECE_BARS)
        evaluation, (shown,) = self._evaluation(context.market, context.trading, [self], [pieces])
        return replace(self, **habits_of(context, pieces, evaluation, shown)._asdict())

    def _group_shares(self) -> Floats:
        return np.r_[np.ones(len(SIGNAL_GROUPS) - 1), bool(self.trust.times)] * self.believed

    def _places_read(self) -> set[int]:
        return super()._places_read() | {*self.shown_inputs}

    def _content(self) -> Content:
        own = {"traders": self.traders.content(), "shown_inputs": self.shown_inputs}
        return super()._content() | own | self.details() | {"believed": self.believed}

    @classmethod
    def _read(cls, content: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        traders = content["traders"]
        network = trader_network(traders["hidden"], ACCOUNT_FEATURES + len(traders["scaling"]), setup.trading)
        own = {name: tuple(content[name]) for name in ("shown_inputs", "emas")}
        own |= {name: content[name] for name in ("believed", "actions", "risk")}
        return super()._read(content, setup) | own | {"traders": Ensemble.read(traders, network)}

    @property
    def sha256(self) -> str:
        """Hash the forecast's hash, and then the traders' weights."""
        return hashlib.sha256(super().sha256.encode() + self.traders.weights.astype("<f4").tobytes()).hexdigest()

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"members": max(len(self.traders), len(self.ensemble))}

    def details(self) -> dict[str, Any]:
        return {"actions": self.actions, "risk": self.risk, "emas": self.emas}
