"""Forecasts for many stretches of many markets at once: the sums on the device, then the regression."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.regression import Fits, Sums, believed_drift, regress
from foxrl.agents.forecast.terms import DRIFT, SIGNAL_GROUPS, SLOW, Terms, relative_terms, whole_terms
from foxrl.data.bars import Floats
from foxrl.data.calendar import bar_length_ns
from foxrl.files import as_structs
from foxrl.gpu_kernels.cpu import cores
from foxrl.gpu_kernels.records import DTYPES, Record, blocks_for, record, records
from foxrl.sim.panel import Panel

# The folds of a market share the sums of the blocks of time that they have in common.
_BLOCKS = 16
_GRAM_FLOATS_AT_ONCE = 2**23
# A group's arrays are large enough for NumPy to spend most of its time without Python's lock.
_FITS_A_THREAD, _MOST_THREADS = 36, 4
_MOST_EFFECTS, _LEAST_SHARE = 48, 0.02
# A user's column is slow if it is correlated less than this with its own change: it then keeps 93% a bar.
_SLOW_COLUMN = 0.19


class Signals:
    """Each bar's forecast, for one panel."""

    def __init__(self, context: ForecastContext, panel: Panel, effects: Record, drift: float) -> None:
        backend = context.backend
        self.buffer, self._effects = backend.zeros(panel.bars, "Signal"), backend.upload(effects)
        # Kernels index it by the market's row.
        self.address = (self.buffer.address - panel.first_row * DTYPES["Signal"].itemsize) % 2**64
        self._module, self._blocks = backend.module("forecast/regression.cu"), blocks_for(panel.bars)
        self.job = record(
            "SignalJob",
            market=context.record["market"],
            effects=self._effects,
            signals_out=self.address,
            drift=drift,
            effect_count=len(effects),
            first=panel.first_row,
            count=panel.bars,
            inputs=context.market.first_input,
        )
        self.compute()

    def compute(self) -> None:
        self._module.launch("find_signals", self.job, self._blocks)


@dataclass(frozen=True, eq=False)
class Forecast:
    past: Period  # what it has learned from
    effects: Record
    drift: float
    sizes: Floats  # the root mean square of each book's forecast
    # What all symbols together vary by, as a share of what one does.
    diversified: float
    signals: Signals

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        """As a checkpoint stores it."""
        return {f"{prefix}effects": self.effects, f"{prefix}figures": np.r_[self.drift, self.diversified, self.sizes]}

    @staticmethod
    def read(context: ForecastContext, past: Period, arrays: Mapping[str, NDArray[Any]], prefix: str) -> "Forecast":
        effects = as_structs(arrays[f"{prefix}effects"], DTYPES["Effect"])
        drift, diversified, *sizes = arrays[f"{prefix}figures"].tolist()
        return Forecast(
            past, effects, drift, np.array(sizes), diversified, Signals(context, past.panel, effects, drift)
        )


def fit_forecasts(context: ForecastContext, pasts: Sequence[Period]) -> list[Forecast]:
    """The markets must have bars of one length."""
    market, found = context.market, []
    bar_ns = bar_length_ns(pasts[0].panel.schedule.times[pasts[0].first : pasts[0].stop])
    problems = [whole_terms(market.user_features, bar_ns, market.across)]
    problems += [relative_terms(market.user_features)] if market.across else []
    at_once = max(_GRAM_FLOATS_AT_ONCE // len(problems[0].terms) ** 2 // 4, 1)
    for first in range(0, len(pasts), at_once):
        own = pasts[first : first + at_once]
        groups = [_fits(context, own, terms, bool(place)) for place, terms in enumerate(problems)]
        for place, past in enumerate(own):
            fits, row = [one[place // _FITS_A_THREAD] for one in groups], place % _FITS_A_THREAD
            parts = [_effects(terms, one, row) for terms, one in zip(problems, fits, strict=True)]
            effects = records("Effect", [effect for some, _ in parts for effect in some])
            mean, error, sizes = fits[0].mean[row], fits[0].error[row], np.sum([sizes for _, sizes in parts], axis=0)
            drift = believed_drift(mean, error, past.years)
            sizes[DRIFT] = abs(drift)
            diversified = min(error * np.sqrt(past.stop - past.first), 1.0)
            found.append(
                Forecast(past, effects, drift, sizes, diversified, Signals(context, past.panel, effects, drift))
            )
    return found


def _blocks(context: ForecastContext, past: Period) -> Iterator[tuple[Period, int]]:
    """Each with the time before which its returns must be known."""
    schedule = past.panel.schedule
    length, settled = -(-len(schedule) // _BLOCKS), context.settled(schedule)[0]
    for first, stop in pairwise(
        [past.first, *range((past.first // length + 1) * length, past.stop, length), past.stop]
    ):
        yield Period(past.panel, first, stop), min(int(settled[first:stop].max()) + 1, past.stop)


def _fits(context: ForecastContext, pasts: Sequence[Period], terms: Terms, relative: bool) -> list[Fits]:
    """In groups of _FITS_A_THREAD."""
    grams, sums, members = _block_sums(context, pasts, terms, relative)
    groups = [members[first : first + _FITS_A_THREAD] for first in range(0, len(members), _FITS_A_THREAD)]
    with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as threads:
        return list(threads.map(lambda own: regress(_sums(grams, sums, own), terms.priors, terms.blends), groups))


def _block_sums(
    context: ForecastContext, pasts: Sequence[Period], terms: Terms, relative: bool
) -> tuple[NDArray[np.float32], Record, list[list[int]]]:
    """Each block's Gram matrix and TermSums, and each past's blocks."""
    backend, count = context.backend, len(terms.terms)
    places: dict[tuple[Period, int], int] = {}
    members = [[places.setdefault(block, len(places)) for block in _blocks(context, past)] for past in pasts]
    periods = context.period_records([period for period, _ in places])
    periods["limit"] = [limit for _, limit in places]
    buffers = {
        "periods": backend.upload(periods),
        "terms": backend.upload(terms.terms),
        "grams_out": backend.zeros((len(places), count, count), np.float32),
        "sums_out": backend.zeros((len(places), count), "TermSums"),
    }
    job = record("GramJob", context=context.with_returns, term_count=count, relative=relative, **buffers)
    backend.module("forecast/regression.cu").launch("sum_terms", job, len(places))
    return buffers["grams_out"].read(), buffers["sums_out"].read(), members


def _sums(grams: NDArray[np.float32], sums: Record, members: Sequence[list[int]]) -> Sums:
    blocks, counts = np.zeros((_BLOCKS, len(members), sums.shape[1]), sums.dtype), np.zeros((_BLOCKS, len(members)))
    for row, own in enumerate(members):
        blocks[: len(own), row], counts[: len(own), row] = sums[own], grams[own, 0, 0]
    return Sums(np.stack([grams[own].sum(axis=0, dtype=np.float64) for own in members]), blocks, counts)


def _effects(terms: Terms, fits: Fits, row: int) -> tuple[Record, Floats]:
    """The terms that matter, the largest first, and the size of each book's forecast."""
    sizes, correlations = fits.sizes[row], fits.correlations[row]
    kept = np.argsort(-np.abs(sizes), kind="stable")[:_MOST_EFFECTS]
    kept = kept[np.abs(sizes[kept]) > _LEAST_SHARE * np.abs(sizes).max()]
    changes = terms.changes[kept]
    books = np.where((changes > 0) & (np.abs(correlations[kept, changes]) < _SLOW_COLUMN), SLOW, terms.books[kept])
    effects = np.zeros(len(kept), DTYPES["Effect"])
    effects["term"], effects["group"], effects["size"] = terms.terms[kept], books, sizes[kept]
    effects["centre"], effects["slope"] = fits.centres[row, kept], fits.slopes[row, kept]
    effects["probability"] = fits.chances[row, kept]
    by_book = [kept[books == book] for book in range(len(SIGNAL_GROUPS))]
    return effects, np.sqrt([max(sizes[own] @ correlations[np.ix_(own, own)] @ sizes[own], 0) for own in by_book])
