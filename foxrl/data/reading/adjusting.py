"""A series' prices rescaled, so that their moves are a holder's returns."""

from dataclasses import replace

import numpy as np

from foxrl.data.bars import FACTOR, Floats, Integers, Series
from foxrl.data.reading.notes import Notes

_LEAST_SPLIT = np.log(1.4)  # that volumes can bear out
_NEARBY = 20


def to_adjusted_close(series: Series, adjusted: Floats, notes: Notes) -> Series:
    what = "Bars whose four prices were scaled to the adjusted close (data.adjust=false turns this off)"
    notes.count(what, int(np.count_nonzero(adjusted != series.close)), series.symbol)
    return _scaled(series, adjusted)


def without_steps(series: Series, rows: Integers, steps: Floats) -> Series:
    """Take moves that no holder had out of the prices. Each step is a price at its row over the same before it."""
    return _scaled(series, series.close * _before(len(series), rows, steps))


def with_earlier_steps(series: Series, rows: Integers, steps: Floats) -> Series:
    """Record steps that the source has taken out of its prices already."""
    return replace(series, stated={**series.stated, FACTOR: series.column(FACTOR) * _before(len(series), rows, steps)})


def _before(count: int, rows: Integers, steps: Floats) -> Floats:
    """Give each bar the product of the steps at later rows."""
    factors = np.ones(count + 1)
    np.multiply.at(factors, rows, steps)
    return np.asarray(np.cumprod(factors[::-1])[::-1][1:])


def _scaled(series: Series, adjusted: Floats) -> Series:
    """Scale each bar by its adjusted close over its close, and keep the value that was traded in it."""
    close = series.close
    factor = adjusted / close
    if (factor == 1).all():
        return series

    def scaled(price: Floats) -> Floats:
        # Rounding must not move a price that equals the close off it, or across it.
        result = price * factor
        return np.where(
            price > close, np.maximum(result, adjusted), np.where(price < close, np.minimum(result, adjusted), adjusted)
        )

    quoted = close if series.unadjusted_close is None else series.unadjusted_close
    series = replace(series, open=scaled(series.open), high=scaled(series.high), low=scaled(series.low))
    series = replace(series, close=adjusted, unadjusted_close=quoted)
    if series.venue.literal:
        return series
    volume = series.volume / factor * _in_volume_already(series.volume, factor)
    return replace(series, volume=volume, stated={**series.stated, FACTOR: series.column(FACTOR) * factor})


def _in_volume_already(volume: Floats, factor: Floats) -> float | Floats:
    """Give the part of the factor that a vendor has put into its volumes: splits at which they do not change."""
    steps = factor[:-1] / factor[1:]
    rows, evidence = np.flatnonzero(np.abs(np.log(steps)) > _LEAST_SPLIT) + 1, 0.0
    for row in rows[:100].tolist():
        before, after = np.median(volume[max(row - _NEARBY, 0) : row]), np.median(volume[row : row + _NEARBY])
        if before > 0 and after > 0:
            evidence += np.log(after / before) ** 2 - np.log(after / before * steps[row - 1]) ** 2
    return _before(len(volume), rows, steps[rows - 1]) if evidence < 0 else 1.0


def by_running_factor(series: Series, factor: Floats, notes: Notes) -> Series:
    """The series with its prices multiplied by a running factor. The last bar stays as it was quoted."""
    known = factor > 0
    if not known.any():
        return series
    factor = factor[np.maximum.accumulate(np.where(known, np.arange(len(factor)), known.argmax()))]
    steps = np.diff(np.log(factor))
    rows = np.flatnonzero(steps)
    gaps = np.log(series.open[rows + 1] / series.close[rows])
    # Vendors also put the factor beside prices that are adjusted already, or give it for the day of an event alone.
    of_one_day = len(rows) > 0 and 2 * np.count_nonzero(factor[2:][rows[:-1]] == factor[rows[:-1]]) >= len(rows)
    if of_one_day or np.sum((gaps + steps[rows]) ** 2) > 2 * np.sum(gaps**2):
        what = "Symbols whose adjustment factor was not applied, because it would put jumps into their prices"
        notes.count(what, 1, series.symbol)
        return series
    notes.say("The adjusted close is the close times the adjustment factor, over the last bar's factor.")
    return to_adjusted_close(series, series.close * (factor / factor[-1]), notes)
