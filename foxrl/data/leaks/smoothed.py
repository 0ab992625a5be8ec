"""Finds a column that was smoothed over later bars as well as earlier ones.

Each of its values holds only a little of any one later return. But smoothing can be undone: some mix of the column's
last few values and of the past returns gives that return back. A regression finds the mix, whatever the filter was.
Wide filters are undone on every 4th bar, every 16th, and so on.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from foxrl.data.bars import Floats, Integers
from foxrl.data.leaks.measures import (
    FURTHEST_BAR,
    Leak,
    LogPrices,
    basis,
    changes,
    f_test,
    independent_share,
    lagged,
    later_return,
    ranked,
    residuals,
    trailing_size,
)

# An honest slow signal explains more of a long return than of one bar's, so it is given more room.
_MIN_CORRELATION, _MIN_STRIDED_CORRELATION, _MAX_P_VALUE = 0.45, 0.65, 1e-9
_STRIDES = (1, 4, 16, 64, 256, 1024)
_COLUMN_LAGS, _RETURN_LAGS = 4, 8
_LEAST_ROWS, _MOST_ROWS, _LEAST_ROWS_EACH = 60, 8000, 1000


class _Sampled(NamedTuple):
    prices: LogPrices
    bars: Integers
    scale: Floats  # [rows, 1]; dividing each whole row by it evens out the volatility, and keeps a linear law exact
    known: Floats
    returns: Floats


def smoothed_leaks(sample: list[LogPrices], columns: dict[str, int]) -> Iterator[Leak]:
    most = max(_MOST_ROWS // len(sample), _LEAST_ROWS_EACH)
    for stride in _STRIDES:
        parts = [_sampled(prices, stride, most) for prices in sample if len(prices.time) >= stride * _LEAST_ROWS]
        if not parts:
            return
        share = independent_share([part.prices.time[part.bars] for part in parts], [part.returns for part in parts])
        rows = share * sum(len(part.bars) - 2 * _RETURN_LAGS - 1 for part in parts)
        # The zeros after each symbol keep its column from meeting the next one's returns.
        furthest = min(FURTHEST_BAR, max(len(part.bars) for part in parts) // 2)
        known = _stacked([part.known for part in parts], furthest)
        returns = _stacked([part.returns for part in parts], furthest)
        size = scipy.fft.next_fast_len(len(returns), real=True)
        spectrum = scipy.fft.rfft(returns / (np.linalg.norm(returns) or 1.0), size)
        least = _MIN_CORRELATION if stride == 1 else _MIN_STRIDED_CORRELATION
        for name, index in columns.items():
            own = basis(residuals(_stacked([_recent(part, index) for part in parts], furthest), known)).T
            ahead = scipy.fft.irfft(scipy.fft.rfft(own, size).conj() * spectrum, size)[:, 1 : furthest + 1]
            correlations = np.sqrt((ahead**2).sum(axis=0))
            later = int(correlations.argmax())
            if correlations[later] > least and f_test(correlations[later], len(own), rows) < _MAX_P_VALUE:
                what = later_return(later * stride + 1, stride)
                yield Leak(name, float(correlations[later]), "a mix of its latest values", what)


def _sampled(prices: LogPrices, stride: int, most: int) -> _Sampled:
    bars = np.arange(len(prices.time) - 1, -1, -stride)[:most][::-1]
    past = changes(prices.log_close[bars])
    scale = trailing_size(past)[:, None]
    known = np.column_stack([lagged(past, _RETURN_LAGS) / scale, np.ones(len(bars))])
    known[:_RETURN_LAGS] = 0
    return _Sampled(prices, bars, scale, known, ranked(changes(prices.innovation_sum[bars]) / scale[:, 0]))


def _recent(part: _Sampled, index: int) -> Floats:
    """The column's value and latest changes, both as a pure number and as a price, since its unit is unknown."""
    column, close = part.prices.series.features[part.bars, index], part.prices.series.close[part.bars]
    moves = lagged(changes(column), _COLUMN_LAGS)
    recent = np.column_stack([moves, moves / close[:, None], column - column.mean(), column / close - 1]) / part.scale
    # One wild value, such as a warm-up filled with zeros, would take over the fit.
    sizes = np.abs(recent[:, :_COLUMN_LAGS]).max(axis=1)
    recent[sizes > 10 * np.quantile(sizes, 0.9)] = 0
    recent[:_RETURN_LAGS] = 0
    return recent


def _stacked(parts: list[Floats], gap: int) -> Floats:
    return np.concatenate([piece for part in parts for piece in (part, np.zeros((gap, *part.shape[1:])))])
