"""Plans for a shared account (docs/portfolios.md), found by trials on the past bars."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.terms import DRIFT, FAST, NETWORK, SIGNAL_GROUPS
from foxrl.agents.sizing.allocation import Allocation, Allocations
from foxrl.agents.sizing.options import PortfolioOptions
from foxrl.agents.sizing.policy import LEAST_RISK_SCALE, Draft, Plan, in_sample_sharpes, set_scale
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import Record, record

# How one book may be traded: the rate at which it follows its forecast, and its band as a share of a typical position.
_WAYS = ((1.0, 0.0), (1.0, 0.25), (1.0, 0.7), (1.0, 1.4), (0.35, 0.1), (0.35, 0.4), (0.1, 0.2), (0.03, 0.1))
_DRIFT_WAYS = ((1.0, 0.25),)
_BANDS = (0.0, 0.05, 0.12, 0.25, 0.45, 0.8, 1.4)
# A book is not tried if its forecast is below this share of the largest.
_LEAST_BOOK = 0.05
_UNLIMITED = 1e9
# For each book, those that are traded with it. The network corrects the forecast, so it is no book of its own.
_TOGETHER = np.eye(len(SIGNAL_GROUPS))
_TOGETHER[FAST, NETWORK], _TOGETHER[NETWORK, NETWORK] = 1, 0


class _Trial(NamedTuple):
    sizing: Record
    sharpe: float  # a year's
    deviation: float  # of one time's return


class _Search:
    """One draft's trials, and what follows from them."""

    def __init__(self, draft: Draft, options: PortfolioOptions) -> None:
        self.draft, self._options = draft, options
        self.root = np.sqrt(draft.forecast.past.times_a_year())
        self._risk, self._sizes = options.volatility / self.root, np.sqrt(_TOGETHER @ draft.sizes**2)
        self._books = np.flatnonzero(self._sizes > max(_LEAST_BOOK * self._sizes.max(), 1e-9)).tolist()

    def each_book(self) -> list[Record]:
        """Alone, in each way. Orders are tried at about their real size, since impact depends on it."""
        alone = _TOGETHER * self._risk / np.maximum(self._sizes, 1e-9)[:, None]
        return [
            self._sizing(alone[book], np.full(len(SIGNAL_GROUPS), rate), band * self._risk)
            for book in self._books
            for rate, band in (_DRIFT_WAYS if book == DRIFT else _WAYS)
        ]

    def together(self, alone: Sequence[_Trial]) -> list[Record]:
        """With each band. A book keeps its best rate, and takes risk in proportion to its Sharpe ratio."""
        sharpes, shares, rates = np.zeros(len(SIGNAL_GROUPS)), np.zeros(len(SIGNAL_GROUPS)), np.ones(len(SIGNAL_GROUPS))
        for book in self._books:
            best = max((trial for trial in alone if trial.sizing["shares"][book]), key=lambda trial: trial.sharpe)
            if best.sharpe >= LEAST_RISK_SCALE * self.draft.full_sharpe:
                sharpes[book], rates[_TOGETHER[book] > 0] = best.sharpe, best.sizing["rates"][book]
                shares += best.sizing["shares"] * best.sharpe / best.deviation
        if not sharpes.any():
            return []
        shares *= self._risk / np.linalg.norm(sharpes)
        typical = float(np.linalg.norm(shares * self.draft.sizes))
        return [self._sizing(shares, rates, band * typical) for band in _BANDS]

    def plan(self, together: Sequence[_Trial]) -> Plan:
        """The best, scaled to the target volatility as far as it is bold."""
        best = max(together, key=lambda trial: trial.sharpe, default=None)
        if best is None or best.sharpe <= 0:
            return self.draft.plan(0.0, shared=True)
        plan = self.draft.plan(best.sharpe, shared=True, sizing=best.sizing)
        set_scale(plan.terms["sizing"], float(plan.terms["risk_scale"]) * self._risk / best.deviation, self._options)
        return plan

    def _sizing(self, shares: Floats, rates: Floats, band: float) -> Record:
        return record(
            "WeightSizing",
            shares=shares,
            rates=rates,
            band=band,
            drift=self.draft.forecast.drift,
            trust=self.draft.trust.times,
            centre=self.draft.trust.centre,
            max_gross=_UNLIMITED,
            max_weight=_UNLIMITED,
            neutral=self._options.neutral,
        )


def plan_sizing(context: ForecastContext, drafts: Sequence[Draft], options: PortfolioOptions) -> list[Plan]:
    searches = [_Search(draft, options) for draft in drafts]
    alone = _tried(context, searches, [search.each_book() for search in searches])
    together = _tried(context, searches, [search.together(own) for search, own in zip(searches, alone, strict=True)])
    return [search.plan(own) for search, own in zip(searches, together, strict=True)]


def _tried(
    context: ForecastContext, searches: Sequence[_Search], sizings: Sequence[list[Record]]
) -> list[list[_Trial]]:
    """All in one launch."""
    wanted = []
    for search, own in zip(searches, sizings, strict=True):
        forecast, period = search.draft.forecast, search.draft.forecast.past.in_sample()
        wanted += [Allocation(period, sizing, forecast.signals.address, search.draft.slopes) for sizing in own]
    results = zip(*in_sample_sharpes(Allocations(context, wanted, weights=False).run().sums()), strict=True)
    return [
        [
            _Trial(sizing, sharpe * search.root, deviation)
            for sizing, (sharpe, deviation) in zip(own, results, strict=False)
        ]
        for search, own in zip(searches, sizings, strict=True)
    ]
