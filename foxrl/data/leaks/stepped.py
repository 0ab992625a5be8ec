"""Finds a value of a longer bar that was joined onto that bar's own shorter ones.

Such a column jumps at the longer bar's start, and the part of the jump that could not be foreseen is news of the rest
of that bar. An honest one jumps on news of the bar before. Between jumps it stands still, or moves with the close
alone, as a ratio to the close or a distance from it does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.leaks.measures import (
    Leak,
    LogPrices,
    basis,
    changes,
    f_test,
    independent_share,
    lagged,
    ranked,
    residuals,
    trailing_size,
)
from foxrl.data.leaks.stretches import LAGS, LEAST_STRETCHES, Stretches, calendar_stretches, own_stretches

_MIN_CORRELATION, _MIN_RANGE_CORRELATION, _MAX_P_VALUE = 0.4, 0.6, 1e-6
_RETURN, _RANGE = "the return over the rest of that stretch", "that stretch's range"


class _Jumps(NamedTuple):
    """A column's jumps, with a row for each stretch."""

    recent: Floats  # [rows, 1 + LAGS], in units of their usual size
    plain: Floats  # [rows, 2]: as a pure number and as a price, since the column's unit is unknown
    before: Floats  # the value that it jumped from, likewise


class _Regression(NamedTuple):
    columns: Floats
    known: Floats
    target: Floats
    least: float = _MIN_CORRELATION
    what: str = _RETURN


def stepped_leaks(sample: list[LogPrices], columns: dict[str, int]) -> Iterator[Leak]:
    periods: dict[int, list[Stretches]] = {}
    for prices in sample:
        for period, stretches in calendar_stretches(prices, len(sample)):
            periods.setdefault(period, []).append(stretches)
    calendar = [(parts, _share(parts)) for parts in periods.values()]
    for name, index in columns.items():
        own = [stretches for prices in sample for stretches in own_stretches(prices, index, len(sample))]
        for parts, share in [(own, _share(own)), *calendar] if own else calendar:
            for fit in _regressions(parts, index):
                left = residuals(np.column_stack([fit.columns, fit.target]), fit.known)
                own_part, target = basis(left[:, :-1]), left[:, -1]
                correlation = float(np.linalg.norm(target @ own_part) / (np.linalg.norm(target) or 1.0))
                rows = share * (len(target) - fit.known.shape[1])
                if correlation > fit.least and f_test(correlation, own_part.shape[1], rows) < _MAX_P_VALUE:
                    of_what = f"its jump at the start of a stretch of about {parts[0].length:,} bars"
                    yield Leak(name, correlation, of_what, fit.what)


def _share(parts: list[Stretches]) -> float:
    return independent_share([part.prices.time[part.first] for part in parts], [part.rest for part in parts])


def _jumps(stretches: Stretches, index: int) -> _Jumps:
    """The column's change at each start, less what the close's own move explains."""
    prices, first = stretches.prices, stretches.first
    column, log_close = prices.series.features[:, index], prices.log_close
    # How it moves with the close: the median over the close's last three moves, of which one may hold an earlier jump.
    bars = prices.moved[np.maximum(np.searchsorted(prices.moved, first)[:, None] - [1, 2, 3], 0)]
    slope = np.sort((column[bars] - column[bars - 1]) / (log_close[bars] - log_close[bars - 1]))[:, 1]
    jumps = column[first] - column[first - 1] - slope * (log_close[first] - log_close[first - 1])
    units = np.column_stack([1 / stretches.scale, 1 / stretches.scale / prices.series.close[first]])
    return _Jumps(
        lagged(jumps, 1 + LAGS) / trailing_size(changes(jumps))[:, None],
        jumps[:, None] * units,
        np.column_stack([(column[first] - jumps)[:, None] * units, units[:, 0]]),
    )


def _regressions(parts: list[Stretches], index: int) -> Iterator[_Regression]:
    recent, plain, before = map(np.concatenate, zip(*(_jumps(part, index) for part in parts), strict=True))
    # Where the column kept its value it says little, and the first rows have no history.
    used = (np.abs(recent[:, 0]) > 0.01) & np.concatenate([np.arange(len(part.first)) >= LAGS for part in parts])
    # A stretch of one bar has no rest. Among many of those, one other would decide the fit.
    used &= np.concatenate([np.diff(part.first, append=0) != 1 for part in parts])
    if used.sum() < LEAST_STRETCHES:
        return
    recent, plain, before = recent[used], plain[used], before[used]
    returns, trends, rest, ranges, range_ = (
        np.concatenate([getattr(part, field) for part in parts])[used]
        for field in ("earlier_returns", "trends", "rest", "earlier_ranges", "range")
    )
    # One wild value, such as a warm-up filled with zeros, would take over the fit.
    sizes = np.abs(recent).max(axis=1, keepdims=True)
    recent = recent / np.maximum(sizes / np.sort(sizes, axis=0)[len(sizes) * 9 // 10], 1)
    jump, earlier = recent[:, 0], recent[:, 1:]

    known = np.column_stack([returns, earlier])
    news = ranked(residuals(jump, known))
    yield _Regression(news, known, rest)
    # Which way a band or a width moves on a rise depends on the trend.
    yield _Regression(np.column_stack([news, news[:, None] * trends]), np.column_stack([known, trends]), rest)
    # A high of many bars tells nothing when it falls, and a low nothing when it rises.
    for side in (jump > 0, jump < 0):
        if side.sum() >= LEAST_STRETCHES:
            yield _Regression(ranked(plain[side].T).T, np.column_stack([known, before])[side], rest[side], 0.5)
    known = np.column_stack([ranges, earlier])
    yield _Regression(ranked(residuals(jump, known)), known, range_, _MIN_RANGE_CORRELATION, _RANGE)
