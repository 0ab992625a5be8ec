"""The sizing of a shared account (docs/portfolios.md), found by in-sample backtests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.residual import trusted_residuals
from foxrl.agents.forecast.terms import DRIFT, FAST, NETWORK, SIGNAL_GROUPS
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.sizing.allocation import Allocation, allocate
from foxrl.agents.sizing.policy import LEAST_RISK_SCALE, Candidate, in_sample_sharpes
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import Record, record

# How one group may be traded: the rate at which it follows its forecast, and its band as a share of a typical position.
_WAYS = ((1.0, 0.0), (1.0, 0.25), (1.0, 0.7), (1.0, 1.4), (0.35, 0.1), (0.35, 0.4), (0.1, 0.2), (0.03, 0.1))
_DRIFT_WAYS = ((1.0, 0.25),)
_BANDS = (0.0, 0.05, 0.12, 0.25, 0.45, 0.8, 1.4)
# A group is not tried if its forecast is below this share of the largest.
_LEAST_GROUP = 0.05
_UNLIMITED = 1e9
# For each group, those that are traded with it. The network corrects the forecast, so it is no group of its own.
_TOGETHER = np.eye(len(SIGNAL_GROUPS))
_TOGETHER[FAST, NETWORK], _TOGETHER[NETWORK, NETWORK] = 1, 0


class _InSampleBacktest(NamedTuple):
    sizing: Record
    sharpe: float  # a year's
    std: float  # of one time's return


class _Search:
    """One candidate's backtests, and what follows from them."""

    def __init__(self, candidate: Candidate, residuals: int, options: PortfolioOptions) -> None:
        self._candidate, self._residuals, self._options = candidate, residuals, options
        self._period, self.root = candidate.past.in_sample(), np.sqrt(candidate.past.times_a_year())
        self._risk, self._sizes = options.volatility / self.root, np.sqrt(_TOGETHER @ candidate.sizes**2)
        self._groups = np.flatnonzero(self._sizes > max(_LEAST_GROUP * self._sizes.max(), 1e-9)).tolist()

    def each_group(self) -> list[Allocation]:
        """Try each group alone, in each way. Orders are at about their real size, since impact depends on it."""
        alone = _TOGETHER * self._risk / np.maximum(self._sizes, 1e-9)[:, None]
        return [
            self._allocation(alone[group], np.full(len(SIGNAL_GROUPS), rate), band * self._risk)
            for group in self._groups
            for rate, band in (_DRIFT_WAYS if group == DRIFT else _WAYS)
        ]

    def together(self, alone: Sequence[_InSampleBacktest]) -> list[Allocation]:
        """Try all with each band. A group keeps its best rate, and takes risk in proportion to its Sharpe ratio."""
        (sharpes, shares), rates = np.zeros((2, len(SIGNAL_GROUPS))), np.ones(len(SIGNAL_GROUPS))
        for group in self._groups:
            best = max((one for one in alone if one.sizing["shares"][group]), key=lambda one: one.sharpe)
            if best.sharpe >= LEAST_RISK_SCALE * self._candidate.full_sharpe:
                sharpes[group], rates[_TOGETHER[group] > 0] = best.sharpe, best.sizing["rates"][group]
                shares += best.sizing["shares"] * best.sharpe / best.std
        if not sharpes.any():
            return []
        shares *= self._risk / np.linalg.norm(sharpes)
        typical = float(np.linalg.norm(shares * self._candidate.sizes))
        return [self._allocation(shares, rates, band * typical) for band in _BANDS]

    def best(self, together: Sequence[_InSampleBacktest]) -> tuple[Record, float]:
        """Give the best sizing, at its share of the target volatility, and its Sharpe ratio."""
        best = max(together, key=lambda one: one.sharpe, default=None)
        if best is None or best.sharpe <= 0:
            return record("WeightSizing"), 0.0
        factor = float(self._candidate.risk_scale(best.sharpe)) * self._risk / best.std
        return rescaled(best.sizing, factor, self._options), best.sharpe

    def _allocation(self, shares: Floats, rates: Floats, band: float) -> Allocation:
        forecast, trust = self._candidate.forecast, self._candidate.trust
        known = {"drift": forecast.drift, "trust": trust.times, "centre": trust.centre}
        limits = {"max_gross": _UNLIMITED, "max_weight": _UNLIMITED, "neutral": self._options.neutral}
        sizing = record("WeightSizing", shares=shares, rates=rates, band=band, **known, **limits)
        return Allocation(self._period, sizing, self._candidate.signals, self._residuals)


def best_sizings(
    context: ForecastContext, candidates: Sequence[Candidate], options: PortfolioOptions
) -> list[tuple[Record, float]]:
    """Give each candidate's WeightSizing, and the yearly Sharpe ratio that it expects."""
    periods = [one.past.in_sample() for one in candidates]
    residuals, _buffer = trusted_residuals(context, candidates, periods, [one.signals for one in candidates])
    searches = [_Search(one, own, options) for one, own in zip(candidates, residuals, strict=True)]
    alone = _backtested(context, searches, [search.each_group() for search in searches])
    together = _backtested(context, searches, [*map(_Search.together, searches, alone)])
    return [*map(_Search.best, searches, together)]


def rescaled(sizing: Record, factor: float, limits: PortfolioOptions) -> Record:
    scaled = sizing.copy()
    scaled["shares"] *= factor
    scaled["band"] *= factor
    scaled["max_gross"], scaled["max_weight"] = limits.max_gross, limits.max_weight or limits.max_gross
    return scaled


def _backtested(
    context: ForecastContext, searches: Sequence[_Search], wanted: Sequence[list[Allocation]]
) -> list[list[_InSampleBacktest]]:
    """Backtest every search's allocations in one launch."""
    results = zip(*in_sample_sharpes(allocate(context, [one for own in wanted for one in own])[1]), strict=True)
    return [
        [
            _InSampleBacktest(one.sizing, sharpe * search.root, std)
            for one, (sharpe, std) in zip(own, results, strict=False)
        ]
        for search, own in zip(searches, wanted, strict=True)
    ]
