"""The range of a policy's inputs over its test bars, and later bars that have left it."""

from collections.abc import Sequence

import numpy as np

from foxrl.data.bars import Floats, Series

# Volatility and volume are those of this many bars.
SPAN = 32
# As a share of the range. Bars that are like the test bars still set a record now and then, but by little.
_MARGIN = 0.5
# Volatility and volume wander for months, so a short test sees little of their range. They may also halve or double.
_LOGARITHMS, _LEAST_LOG_MARGIN = 2, float(np.log(2))


def input_ranges(parts: Sequence[Series]) -> Floats:
    """Give the ranges as [parts, inputs, (least, most)], with NaN where a part is too short to tell."""
    tables = (np.asfortranarray(_inputs(part)) for part in parts)
    return np.array([np.column_stack([np.fmin.reduce(table), np.fmax.reduce(table)]) for table in tables])


def out_of_range(ranges: Floats, series: Series, new_bars: int, feature_names: Sequence[str]) -> list[str]:
    """Give a phrase for each input that is clearly outside `ranges`, [inputs, 2], in one of the series' last bars."""
    values, found = _inputs(series[-(new_bars + SPAN) :])[-new_bars:], []
    names = ["volatility", "volume", *(f"the column {name!r}" for name in feature_names)]
    for place, (name, (least, most)) in enumerate(zip(names, ranges, strict=True)):
        excess = np.nan_to_num(np.maximum(least - values[:, place], values[:, place] - most), nan=-np.inf)
        if excess.max() > max(_MARGIN * (most - least), _LEAST_LOG_MARGIN * (place < _LOGARITHMS)):
            reached = np.array([values[excess.argmax(), place], least, most])
            now, low, high = np.exp(reached) if place < _LOGARITHMS else reached
            found.append(f"{name} reached {now:.4g} (on the test bars, {low:.4g} to {high:.4g})")
    return found


def _inputs(series: Series) -> Floats:
    """Give the logarithms of the volatility and the volume, then the user's columns, as [bars, inputs]."""
    squares = np.diff(np.log(series.close), prepend=np.nan) ** 2
    means = np.array([np.convolve(one, np.full(SPAN, 1 / SPAN))[: len(one)] for one in (squares, series.volume)]).T
    means[: SPAN - 1] = np.nan
    return np.column_stack([np.log(np.where(means > 0, means, np.nan)) * [0.5, 1], series.features])
