"""Forecasts for many stretches of many markets at once: the sums on the device, then the regression."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foxrl.agents.forecast.by_symbol import symbol_effects
from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.regression import Fits, believed_drift, regress
from foxrl.agents.forecast.sums import Blocks, gathered_sums
from foxrl.agents.forecast.terms import (
    DRIFT,
    RELATIVE,
    SIGNAL_GROUPS,
    SLOW,
    Columns,
    Terms,
    relative_terms,
    symbol_terms,
    whole_terms,
)
from foxrl.data.bars import Floats
from foxrl.data.calendar import bar_length_ns
from foxrl.data.splits import Window, table_of
from foxrl.files import as_structs
from foxrl.gpu_kernels.cpu import cores
from foxrl.gpu_kernels.records import CONSTANTS, DTYPES, Record, record
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs

_ROWS = CONSTANTS["SIGNAL_ROWS"]
_GRAM_FLOATS_AT_ONCE = 2**24
# A group's arrays are large enough for NumPy to spend most of its time without Python's lock.
_FITS_A_THREAD, _MOST_THREADS = 36, 4
_MOST_EFFECTS, _LEAST_SHARE = 48, 0.02
# A user's column is slow if it is correlated less than this with its own change: it then keeps 93% a bar.
_SLOW_COLUMN = 0.19


class Signals:
    """A forecast for each bar of a window, on the market's device. An empty forecast has none, at the address 0."""

    def __init__(self, context: ForecastContext, window: Window, forecast: "Forecast | None") -> None:
        backend, starts, (series, start, stop) = context.backend, context.market.starts, table_of(window).T
        self.first = int((starts[series] + start).min())
        count = int((starts[series] + stop).max()) - self.first if forecast else 0
        self.buffer, self._backend, self.address = backend.zeros(count, "Signal"), backend, 0
        if forecast:
            # Kernels index it by the market's row.
            self.address = (self.buffer.address - self.first * DTYPES["Signal"].itemsize) % 2**64
            self._effects = backend.upload(forecast.effects)
            terms = {"effects": self._effects, "effect_count": len(forecast.effects), "drift": forecast.drift}
            market = {name: context.record[name] for name in ("market", "inputs")}
            if forecast.by_symbol:
                terms |= self._by_symbol(context.market, range(series.min(), series.max() + 1), forecast.by_symbol)
            self._job = record("SignalJob", signals_out=self.address, first=self.first, count=count, **terms, **market)
        self.compute()

    def _by_symbol(self, market: MarketData, series: range, slopes: Mapping[str, Floats]) -> dict[str, Any]:
        """Upload the series' own slopes, and give the SignalJob's fields. A symbol that was not fitted has none."""
        none = np.zeros_like(next(iter(slopes.values())))
        table = np.array([slopes.get(market.series.outlines[one].symbol, none) for one in series], np.float32)
        self._slopes, self._stops = map(self._backend.upload, (table, market.starts[1:][series].astype(np.int32)))
        return {"slopes": self._slopes, "stops": self._stops, "slope_count": len(none), "symbols": len(series)}

    def compute(self) -> None:
        if count := self.buffer.shape[0]:
            self._backend.module("forecast/regression.cu").launch("find_signals", self._job, -(-count // _ROWS), _ROWS)


@dataclass(frozen=True, eq=False)
class Forecast:
    """A linear forecast of the next return, in sigmas."""

    effects: Record
    drift: float
    sizes: Floats  # the root mean square of each signal group's forecast
    diversified: float = 1.0  # what all symbols together vary by, as a share of what one does
    by_symbol: Mapping[str, Floats] = field(default_factory=dict)  # the slopes of any effects that differ by symbol

    def signals(self, context: ForecastContext, window: Window) -> Signals:
        return Signals(context, window, self if context.market.spec.inputs >= Inputs.V1 else None)

    def content(self) -> dict[str, Any]:
        content = vars(self) | {"sizes": dict(zip(SIGNAL_GROUPS, self.sizes, strict=True))}
        if by_symbol := content.pop("by_symbol"):
            content["by_symbol"] = [[*by_symbol], np.array([*by_symbol.values()])]
        return content

    @staticmethod
    def read(content: Mapping[str, Any]) -> "Forecast":
        sizes = np.array([content["sizes"].get(name, 0.0) for name in SIGNAL_GROUPS])
        effects, by_symbol = as_structs(content["effects"], DTYPES["Effect"]), content.get("by_symbol", ())
        return Forecast(effects, content["drift"], sizes, content["diversified"], dict(zip(*by_symbol, strict=True)))


NO_FORECAST = Forecast(np.zeros(0, DTYPES["Effect"]), 0.0, np.zeros(len(SIGNAL_GROUPS)))


def forecasts_for(context: ForecastContext, pasts: Sequence[Window], known: Sequence[Forecast] = ()) -> list[Forecast]:
    """Give each past's forecast, which is fitted once on a market. `known` are those of the first pasts.

    A market without the further inputs has only the empty one.
    """
    if context.market.spec.inputs < Inputs.V1:
        return [NO_FORECAST] * len(pasts)
    periods, fitted = [*map(context.period, pasts)], context.market.cache
    fitted.update(zip(periods, known, strict=False))
    if new := [period for period in dict.fromkeys(periods) if period not in fitted]:
        fitted.update(zip(new, fit_forecasts(context, new), strict=True))
    return [fitted[period] for period in periods]


def fit_forecasts(context: ForecastContext, pasts: Sequence[Period]) -> list[Forecast]:
    """Fit a forecast on each past. Their markets must have bars of one length."""
    spec, found = context.market.spec, []
    at = Columns(spec.columns, spec.inputs.window)
    across = spec.inputs >= Inputs.CROSS_SECTION and pasts[0].panel.symbols > 1
    bar_ns = bar_length_ns(pasts[0].panel.schedule.times[pasts[0].first : pasts[0].stop])
    problems = [whole_terms(at, bar_ns, across, context.bars_ahead)]
    problems += [relative_terms(at)] if across else []
    differing = symbol_terms(at, bar_ns)
    at_once = max(_GRAM_FLOATS_AT_ONCE // len(problems[0].terms) ** 2 // 4, 1)
    for first in range(0, len(pasts), at_once):
        own = pasts[first : first + at_once]
        blocks = Blocks(context, own)
        groups = [_fits(blocks, terms, bool(place)) for place, terms in enumerate(problems)]
        if across:
            sums = blocks.sum_by_symbol(differing.terms)
            by_symbol = symbol_effects(context.backend, sums, blocks.members, differing)
        for place, past in enumerate(own):
            group, row = divmod(place, _FITS_A_THREAD)
            forecast = _forecast(past, problems, [one[group] for one in groups], row)
            found.append(_with_symbols(forecast, context.market, past, *next(by_symbol)) if across else forecast)
    return found


def _forecast(past: Period, problems: Sequence[Terms], fits: Sequence[Fits], row: int) -> Forecast:
    """Put together one row of each regression's fits."""
    parts = [_effects(terms, one, row) for terms, one in zip(problems, fits, strict=True)]
    whole, flags, sizes = fits[0], problems[0].terms["mask"] > 0, np.sum([own for _, own in parts], axis=0)
    by_flags = float(whole.slopes[row, flags] @ whole.centres[row, flags])
    drift = believed_drift(whole.mean[row], whole.error[row], past.years, by_flags)
    sizes[DRIFT] = abs(drift)
    diversified = min(whole.error[row] * np.sqrt(past.stop - past.first), 1.0)
    return Forecast(np.concatenate([effects for effects, _ in parts]), drift, sizes, diversified)


def _with_symbols(forecast: Forecast, market: MarketData, past: Period, effects: Record, slopes: Floats) -> Forecast:
    """Add the effects that differ by symbol."""
    if not len(effects):
        return forecast
    sizes, series = forecast.sizes.copy(), market.series.outlines[past.panel.first_series :][: past.panel.symbols]
    sizes[RELATIVE] = np.linalg.norm([sizes[RELATIVE], *effects["size"]])
    by_symbol = {one.symbol: row for one, row in zip(series, slopes, strict=False)}
    return replace(forecast, effects=np.concatenate([forecast.effects, effects]), sizes=sizes, by_symbol=by_symbol)


def _fits(blocks: Blocks, terms: Terms, relative: bool) -> list[Fits]:
    """Fit the regression on each past, in groups of _FITS_A_THREAD."""
    (grams, sums), members = blocks.sum_terms(terms.terms, relative), blocks.members

    def fit(first: int) -> Fits:
        given = gathered_sums(grams, sums, members[first : first + _FITS_A_THREAD])
        return regress(given, terms.priors, terms.blends, terms.totals)

    with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as threads:
        return list(threads.map(fit, range(0, len(members), _FITS_A_THREAD)))


def _effects(terms: Terms, fits: Fits, row: int) -> tuple[Record, Floats]:
    """Give the terms that matter, the largest first, and the size of each group's forecast."""
    sizes, correlations = fits.sizes[row], fits.correlations[row]
    kept = np.argsort(-np.abs(sizes), kind="stable")[: _MOST_EFFECTS + np.count_nonzero(terms.totals.any(axis=0))]
    kept = kept[np.abs(sizes[kept]) > _LEAST_SHARE * np.abs(sizes).max()]
    changes = terms.changes[kept]
    groups = np.where((changes > 0) & (np.abs(correlations[kept, changes]) < _SLOW_COLUMN), SLOW, terms.groups[kept])
    effects = np.zeros(len(kept), DTYPES["Effect"])
    effects["term"], effects["group"], effects["size"] = terms.terms[kept], groups, sizes[kept]
    effects["centre"], effects["slope"] = fits.centres[row, kept], fits.slopes[row, kept]
    effects["probability"] = fits.probabilities[row, kept]
    by_group = sizes[kept] * (groups == np.arange(len(SIGNAL_GROUPS))[:, None])
    squares = (by_group @ correlations[kept][:, kept] * by_group).sum(axis=1)
    return effects, np.sqrt(np.maximum(squares, 0))
