"""Plans for a shared account, and their weights (docs/portfolios.md). allocation.cu does the arithmetic."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.options import PortfolioOptions
from foxrl.agents.forecast.plan import Draft, Plan, set_scale, trial_sharpes
from foxrl.agents.forecast.terms import BOOKS, DRIFT
from foxrl.agents.forecast.venue import Period, Venue
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, record, records

# How one book may be traded: the rate at which it follows its forecast, and its band as a share of a typical position.
_WAYS = ((1.0, 0.0), (1.0, 0.25), (1.0, 0.7), (0.35, 0.1), (0.35, 0.4), (0.1, 0.2), (0.03, 0.1))
_BANDS = (0.0, 0.05, 0.12, 0.25, 0.45, 0.8)
# A book is not tried if its forecast is below this share of the largest.
_LEAST_BOOK = 0.05
_UNLIMITED = 1e9


class Allocation(NamedTuple):
    period: Period
    sizing: Record
    signals: int  # addresses
    slopes: int


class Allocations:
    """Some allocations on the device, each from a flat account. With `weights` they are no trial."""

    def __init__(self, venue: Venue, wanted: Sequence[Allocation], weights: bool) -> None:
        backend, self._venue, self._keeps = venue.backend, venue, weights
        panels = [one.period.panel for one in wanted]
        firsts, self._rows = (np.cumsum([0, *(getattr(one, name) for one in panels)]) for name in ("symbols", "bars"))
        self.legs = backend.zeros(int(firsts[-1]), "Leg")
        self._weights = backend.zeros(int(self._rows[-1]) * weights, np.float64)
        periods = {period: venue.period_record(period) for period in {one.period for one in wanted}}
        table = np.zeros(len(wanted), DTYPES["Allocation"])
        table["period"] = records("Period", [periods[one.period] for one in wanted])
        table["sizing"] = records("Sizing", [one.sizing for one in wanted])
        table["signals"], table["slopes"] = [one.signals for one in wanted], [one.slopes for one in wanted]
        table["legs"] = self.legs.address + firsts[:-1] * DTYPES["Leg"].itemsize
        table["weights_out"] = (self._weights.address + 8 * self._rows[:-1]) * weights
        self._buffers = {"allocations": backend.upload(table), "sums_out": backend.zeros(len(wanted), "TrialSums")}

    def run(self) -> "Allocations":
        venue = self._venue
        job = record("AllocationJob", venue=venue.record if self._keeps else venue.with_outlooks, **self._buffers)
        venue.backend.module("forecast/allocation.cu").launch("allocate", job, len(self._rows) - 1, WARP)
        return self

    def sharpes(self) -> tuple[Floats, Floats]:
        return trial_sharpes(self._buffers["sums_out"].read())

    def weights(self) -> list[Floats]:
        """For each, by the panel's row."""
        return np.split(self._weights.read(), self._rows[1:-1])


def plan_sizing(venue: Venue, drafts: Sequence[Draft], options: PortfolioOptions) -> list[Plan]:
    """Each book at its best speed, weighted by its own Sharpe ratio; then one band for their sum; then the scale."""
    roots = np.sqrt([draft.forecast.past.times_a_year() for draft in drafts])
    risks, sizes = options.volatility / roots, np.array([draft.sizes for draft in drafts])
    worth_trying = sizes > np.maximum(_LEAST_BOOK * sizes.max(axis=1, keepdims=True), 1e-9)
    # Orders are tried at about their real size, since impact depends on it.
    units = np.divide(risks[:, None], sizes, out=np.zeros_like(sizes), where=worth_trying)

    def sizing(row: int, shares: Floats, rates: Floats, band: float) -> Record:
        trust, limits = (
            drafts[row].trust,
            {"max_gross": _UNLIMITED, "max_weight": _UNLIMITED, "neutral": options.neutral},
        )
        known = {"drift": drafts[row].forecast.drift, "trust": trust.times, "centre": trust.centre}
        return record("Sizing", shares=shares, rates=rates, band=band, **known, **limits)

    def tried(sizings: Sequence[tuple[int, Record]]) -> tuple[Floats, Floats]:
        if not sizings:
            return np.zeros(0), np.zeros(0)
        periods = [draft.forecast.past.for_trials() for draft in drafts]
        wanted = [
            Allocation(periods[row], one, drafts[row].forecast.signals.address, drafts[row].slopes)
            for row, one in sizings
        ]
        return Allocations(venue, wanted, weights=False).run().sharpes()

    alone = [
        (row, book, *way) for row, book in np.argwhere(worth_trying) for way in (_WAYS[1:2] if book == DRIFT else _WAYS)
    ]
    only, ones = np.eye(len(BOOKS)), np.ones(len(BOOKS))
    trials = tried(
        [(row, sizing(row, only[book] * units[row], ones * rate, band * risks[row])) for row, book, rate, band in alone]
    )
    best, shares, rates = np.zeros_like(sizes), np.zeros_like(sizes), np.ones_like(sizes)
    for (row, book, rate, _), sharpe, deviation in zip(alone, *trials, strict=True):
        if sharpe > best[row, book]:
            best[row, book], shares[row, book], rates[row, book] = sharpe, units[row, book] * sharpe / deviation, rate

    shares *= (risks / np.maximum(np.linalg.norm(best, axis=1), 1e-30))[:, None]
    typical, trading = np.linalg.norm(shares * sizes, axis=1), np.flatnonzero(best.any(axis=1)).tolist()
    together = [(row, sizing(row, shares[row], rates[row], band * typical[row])) for row in trading for band in _BANDS]
    sharpes, deviations = (one.reshape(-1, len(_BANDS)) for one in tried(together))
    plans = [draft.plan(0.0, shared=True) for draft in drafts]
    for place, row in enumerate(trading):
        if sharpes[place, band := int(sharpes[place].argmax())] > 0:
            chosen = together[place * len(_BANDS) + band][1]
            plans[row] = drafts[row].plan(sharpes[place, band] * roots[row], shared=True, sizing=chosen)
            terms = plans[row].terms
            set_scale(terms["sizing"], float(terms["boldness"]) * risks[row] / deviations[place, band], options)
    return plans
