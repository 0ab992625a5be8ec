"""The built-in policy for a shared account (docs/portfolios.md)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.residual import trusted_residuals
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import AccountState, Decided
from foxrl.agents.sizing.allocation import Allocation, allocate
from foxrl.agents.sizing.policy import Candidate, ForecastPolicy
from foxrl.agents.sizing.search import best_sizings, rescaled
from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.gpu_kernels.records import DTYPES, Record
from foxrl.sim.batch import BatchBacktest, Segment, WeightBatch
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SHARED


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightPolicy(ForecastPolicy):
    """It holds each symbol by its forecast and its risk, within a no-trade band, at a target volatility."""

    kind, simulator, sizing_struct = "weights", SHARED, "WeightSizing"

    @classmethod
    def size(cls, context: ForecastContext, candidates: Sequence[Candidate], options: PortfolioOptions) -> list[Self]:
        return [
            cls._of(context, candidate, sizing, sharpe, not candidate.risk_scale(sharpe))
            for candidate, (sizing, sharpe) in zip(candidates, best_sizings(context, candidates, options), strict=True)
        ]

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        panel = market.panel(window)
        table = market.backend.zeros(panel.bars, np.float64)
        legs = self._allocate(ForecastContext(market, trading), [self], [window], [table.address], account.memory)
        weights = table.read()
        return Decided([weights[panel.rows_of(*rows)] for rows in window], memory=legs)

    @classmethod
    def decide_batch(cls, batch: BatchBacktest, policies: Sequence[Self], segments: Sequence[Segment]) -> None:
        assert isinstance(batch, WeightBatch)
        context = ForecastContext(batch.market, batch.trading)
        cls._allocate(context, policies, [segment.window for segment in segments], batch.tables(segments))

    @classmethod
    def _allocate(
        cls,
        context: ForecastContext,
        policies: Sequence[Self],
        windows: Sequence[Window],
        tables: ArrayLike,
        legs: Record | None = None,
    ) -> Record:
        """Write each policy's weights to the table at its address, and return the Legs that are left."""
        signals, periods = cls._signals_for(context, policies, windows), [*map(context.period, windows)]
        residuals, _buffer = trusted_residuals(context, policies, periods, signals)
        wanted = [*map(Allocation, periods, (one.sizing for one in policies), signals, residuals)]
        return allocate(context, wanted, tables, legs)[0]

    def _group_shares(self) -> Floats:
        """A group that does not pay for its trades is not held."""
        return np.asarray(self.sizing["shares"] > 0, np.float64)

    def memory_type(self, columns: int) -> np.dtype[Any]:
        return DTYPES["Leg"]

    @property
    def max_gross(self) -> float:
        return float(self.sizing["max_gross"])

    def resized(self, trained: PortfolioOptions, wanted: PortfolioOptions) -> Self:
        return replace(self, sizing=rescaled(self.sizing, wanted.volatility / trained.volatility, wanted))
