"""Plans for separate accounts: how long a forecast is taken to last, and how large a position it is worth."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.terms import DRIFT, FAST, NETWORK, SLOW
from foxrl.agents.sizing.policy import Draft, Plan, in_sample_sharpes
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, record

# The bars for which a forecast counts against an order's cost; the share of that which its fast part gets; and the
# position that a typical forecast asks for, as a share of the largest size.
_CHOICES = tuple(itertools.product((1, 2, 4, 8, 16, 64), (1.0, 0.25), (0.7, 1.4)))


def as_trained(drift: float, trust: float = 1.0) -> Record:
    """The ActionSizing of an agent in training."""
    return record("ActionSizing", bias=drift, slow=1, fast=1, trust=trust)


def plan_steps(context: ForecastContext, drafts: Sequence[Draft]) -> list[Plan]:
    backend, table = context.backend, np.zeros((len(drafts), len(_CHOICES)), DTYPES["ActionBacktest"])
    firsts = np.cumsum([0, *(len(_CHOICES) * draft.forecast.past.panel.symbols for draft in drafts)])
    positions, rates = backend.zeros(int(firsts[-1]), np.float32), [one.forecast.past.times_a_year() for one in drafts]
    periods = context.period_records([draft.forecast.past.in_sample() for draft in drafts])
    for draft, own, first, rate, period in zip(drafts, table, firsts, rates, periods, strict=False):
        past, trust = draft.forecast.past, draft.trust
        own[:] = record(
            "ActionBacktest",
            period=period,
            signals=draft.forecast.signals.address,
            slopes=draft.slopes,
            trust=trust.times,
            centre=trust.centre,
        )
        own["sizing"] = [*_priors(draft, max(context.trading.sizes), rate)]
        own["positions"] = positions.address + 4 * (first + past.panel.symbols * np.arange(len(own)))
    buffers = {"backtests": backend.upload(table), "sums_out": backend.zeros(table.size, "InSampleSums")}
    job = record("ActionBacktestJob", context=context.with_returns, **buffers)
    backend.module("forecast/action_sizing.cu").launch("backtest_actions", job, table.size, WARP)
    sharpes = in_sample_sharpes(buffers["sums_out"].read())[0].reshape(len(drafts), -1)
    return [
        draft.plan(max(own.max(), 0) * np.sqrt(rate), prior=tried[own.argmax()])
        for draft, own, tried, rate in zip(drafts, sharpes, table["sizing"], rates, strict=True)
    ]


def _priors(draft: Draft, largest: float, times_a_year: float) -> Iterator[tuple[float, ...]]:
    """A position is worth its forecast less a quadratic risk, so a faint forecast asks for a small one or for none."""
    forecast, trust, squares = draft.forecast, draft.trust, draft.sizes**2
    faintest = draft.full_sharpe / np.sqrt(times_a_year) * forecast.diversified
    for bars, fast, reach in _CHOICES:
        typical = max(np.sqrt(squares[DRIFT] + squares[SLOW] + fast**2 * (squares[FAST] + squares[NETWORK])), faintest)
        bias = forecast.drift - fast * trust.times * trust.centre
        yield bars * bias, bars, bars * fast, bars * typical / (2 * reach * largest), bars * fast * trust.times
