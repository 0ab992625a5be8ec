"""The built-in policy for separate accounts: how long a forecast is taken to last, and what position it is worth."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.terms import DRIFT, FAST, NETWORK, SIGNAL_GROUPS, SLOW
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import AccountState, Decided
from foxrl.agents.qnet.ensemble import Ensemble, upload
from foxrl.agents.qnet.evaluation import Evaluation, Task, as_trained
from foxrl.agents.sizing.policy import (
    Candidate,
    ForecastPolicy,
    faintest_forecast,
    in_sample_sharpes,
    trusted_residuals,
)
from foxrl.data.bars import Floats
from foxrl.data.splits import Packed, Window, table_of
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, record
from foxrl.sim.batch import BatchBacktest, Segment
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SEPARATE

# The bars for which a forecast counts against an order's cost; the share of that which its fast part gets; and the
# position that a typical forecast asks for, as a share of the largest size.
_CHOICES = tuple(itertools.product((1, 2, 4, 8, 16, 64), (1.0, 0.25), (0.7, 1.4)))


@dataclass(frozen=True, eq=False, kw_only=True)
class ActionPolicy(ForecastPolicy):
    """It takes the action of the highest value: the networks', plus the forecast's, less the known cost."""

    kind, simulator, sizing_struct = "actions", SEPARATE, "ActionSizing"

    @classmethod
    def size(cls, context: ForecastContext, candidates: Sequence[Candidate], options: PortfolioOptions) -> list[Self]:
        if candidates[0].trust.is_given:  # the values are then the user's objective, and are followed as they are
            sizings = [as_trained(one.forecast.drift, one.trust.times) for one in candidates]
            return [
                replace(cls._of(context, *pair, 0), abstains=False) for pair in zip(candidates, sizings, strict=True)
            ]
        best = _best_sizings(context, candidates)
        return [cls._of(context, one, *own) for one, own in zip(candidates, best, strict=True)]

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        # A live market's bars are rewritten in place, and building the buffers anew would take longer than deciding.
        if market.cache.get(self, (None,))[:2] != (window, trading):
            market.cache[self] = window, trading, *self._evaluation(market, trading, [self], [window])
        *_, evaluation, (signals,) = market.cache[self]
        signals.compute()
        evaluation.run(account=account.account, orders=account.orders)
        position = 0.0 if account.observation is None else account.observation[0]
        return Decided(evaluation.actions(), evaluation.q_values(position))

    @classmethod
    def decide_batch(cls, batch: BatchBacktest, policies: Sequence[Self], segments: Sequence[Segment]) -> None:
        """Give a policy's neighbouring segments one task, so that they share each read of its weights."""
        groups = itertools.groupby(zip(policies, segments, strict=True), key=lambda pair: pair[0])
        tasks = [(policy, Packed(np.concatenate([table_of(one.window) for _, one in own]))) for policy, own in groups]
        evaluation, _signals = cls._evaluation(batch.market, batch.trading, *zip(*tasks, strict=True))
        evaluation.run()
        batch.write(segments, evaluation.buffers["actions_out"])

    @classmethod
    def _evaluation(
        cls, market: MarketData, trading: TradingOptions, policies: Sequence[Self], windows: Sequence[Window]
    ) -> tuple[Evaluation, list[Any]]:
        """Set up one launch for all. What each reads of the bars must be kept for as long as the evaluation is."""
        signals = cls._signals_for(ForecastContext(market, trading), policies, windows)
        buffers, members = upload(market.backend, [policy.followed for policy in policies])
        tasks = [*map(Task, members, windows, (one.address for one in signals), (one.sizing for one in policies))]
        return Evaluation(market, trading, policies[0].ensemble.network, buffers, tasks, keep_bars=True), signals

    @cached_property
    def followed(self) -> Ensemble:
        """Give the networks whose values count."""
        whole = self.ensemble
        return whole if self.sizing["trust"] else replace(whole, weights=whole.weights[:0], poparts=whole.poparts[:0])

    def _group_shares(self) -> Floats:
        shares = np.ones(len(SIGNAL_GROUPS))
        shares[FAST], shares[NETWORK] = self.sizing["fast"] / self.sizing["slow"], bool(self.sizing["trust"])
        return shares


def _best_sizings(context: ForecastContext, candidates: Sequence[Candidate]) -> list[tuple[Record, float]]:
    """Backtest every choice of each candidate in one launch. Returns the best ActionSizing and its Sharpe ratio."""
    backend, table = context.backend, np.zeros((len(candidates), len(_CHOICES)), DTYPES["ActionBacktest"])
    periods = [one.past.in_sample() for one in candidates]
    residuals, _buffer = trusted_residuals(context, candidates, periods, [one.signals for one in candidates])
    firsts = np.cumsum([0, *(len(_CHOICES) * period.panel.symbols for period in periods)])
    positions, rates = backend.zeros(int(firsts[-1]), np.float32), [one.past.times_a_year() for one in candidates]
    table["period"], table["slopes"] = context.period_records(periods)[:, None], np.array(residuals)[:, None]
    for one, own, first in zip(candidates, table, firsts, strict=False):
        own["signals"], own["trust"], own["centre"] = one.signals.address, one.trust.times, one.trust.centre
        own["sizing"] = [*_sizings(one, max(context.trading.sizes))]
        own["positions"] = positions.address + 4 * (first + one.past.panel.symbols * np.arange(len(own)))
    buffers = {"backtests": backend.upload(table), "sums_out": backend.zeros(table.size, "InSampleSums")}
    job = record("ActionBacktestJob", context=context.with_returns, **buffers)
    backend.module("forecast/action_sizing.cu").launch("backtest_actions", job, table.size, WARP)
    sharpes = in_sample_sharpes(buffers["sums_out"].read())[0].reshape(len(candidates), -1)
    return [
        (np.array(tried[own.argmax()]), max(own.max(), 0) * np.sqrt(rate))
        for own, tried, rate in zip(sharpes, table["sizing"], rates, strict=True)
    ]


def _sizings(candidate: Candidate, largest: float) -> Iterator[tuple[float, ...]]:
    """Give an ActionSizing for each choice. A position is worth its forecast less a quadratic risk (mean-variance)."""
    forecast, trust, squares = candidate.forecast, candidate.trust, candidate.sizes**2
    faintest = faintest_forecast(candidate.past, forecast)
    for bars, fast, reach in _CHOICES:
        typical = max(np.sqrt(squares[DRIFT] + squares[SLOW] + fast**2 * (squares[FAST] + squares[NETWORK])), faintest)
        bias = forecast.drift - fast * trust.times * trust.centre
        yield bars * bias, bars, bars * fast, bars * typical / (2 * reach * largest), bars * fast * trust.times
