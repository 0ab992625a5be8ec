"""Finds a value of a longer bar that was joined onto that bar's own shorter ones.

Such a column jumps at the longer bar's start, and the part of the jump that could not be foreseen is news of the rest
of that bar. An honest one jumps on news of the bar before. Between jumps it stands still, or moves with the close
alone, as a ratio to the close or a distance from it does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats, Integers
from foxrl.data.calendar import DAY_NS, HOUR_NS, SECOND_NS, bar_length_ns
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

_MIN_CORRELATION, _MIN_RANGE_CORRELATION, _MAX_P_VALUE = 0.4, 0.6, 1e-6
_RETURN, _RANGE = "the return over the rest of that stretch", "that stretch's range"
_LAGS, _LEAST_STRETCHES = 3, 16
_MOST_STRETCHES, _LEAST_EACH = 2000, 300
_MINUTES = (5, 15, 30, 60, 120, 240, 1440)
# A column of two-bar stretches jumps on half of its bars, or on more where bars are missing.
_MOST_JUMPING = 0.7


class _Stretches(NamedTuple):
    """One symbol's longer bars, a row each."""

    prices: LogPrices
    length: int  # in bars, as a rule
    first: Integers  # the bar at which each begins
    scale: Floats  # the usual size of a stretch's return, by then
    earlier_returns: Floats  # up to the first bar's close
    trends: Floats
    rest: Floats  # the return from that close to the stretch's end
    earlier_ranges: Floats
    range: Floats


class _Regression(NamedTuple):
    columns: Floats
    known: Floats
    target: Floats
    least: float = _MIN_CORRELATION
    what: str = _RETURN


def stepped_leaks(sample: list[LogPrices], columns: dict[str, int]) -> Iterator[Leak]:
    periods: dict[int, list[_Stretches]] = {}
    for prices in sample:
        for period, stretches in _calendar_stretches(prices, len(sample)):
            periods.setdefault(period, []).append(stretches)
    calendar = [(parts, _share(parts)) for parts in periods.values()]
    for name, index in columns.items():
        own = [stretches for prices in sample for stretches in _own_stretches(prices, index, len(sample))]
        for parts, share in [(own, _share(own)), *calendar] if own else calendar:
            for fit in _regressions(parts, index):
                left = residuals(np.column_stack([fit.columns, fit.target]), fit.known)
                own_part, target = basis(left[:, :-1]), left[:, -1]
                correlation = float(np.linalg.norm(target @ own_part) / (np.linalg.norm(target) or 1.0))
                rows = share * (len(target) - fit.known.shape[1])
                if correlation > fit.least and f_test(correlation, own_part.shape[1], rows) < _MAX_P_VALUE:
                    of_what = f"its jump at the start of a stretch of about {parts[0].length:,} bars"
                    yield Leak(name, correlation, of_what, fit.what)


def _calendar_stretches(prices: LogPrices, symbols: int) -> Iterator[tuple[int, _Stretches]]:
    """Yield the length in nanoseconds and the stretches of each usual longer bar, from five minutes to a month."""
    bar, time, most = bar_length_ns(prices.series.time), prices.time, _most(symbols)
    starts = {}
    for period in (60 * SECOND_NS * minutes for minutes in _MINUTES):
        if period >= 2 * bar:
            latest = time[-most * (period // bar) :]
            starts[period] = _turns(latest // period) + len(time) - len(latest)
    days = np.append(0, _turns(time // DAY_NS))
    starts[7 * DAY_NS] = days[_turns((time[days] // DAY_NS + 3) // 7)]  # 1970-01-01 was a Thursday
    starts[31 * DAY_NS] = days[_turns(prices.series.time[days].astype("datetime64[M]").astype(np.int64))]
    for period, bars in starts.items():
        if period >= 2 * bar and len(bars) > _LEAST_STRETCHES:
            yield period, _stretches(prices, bars[-most:], usual=0.5)


def _own_stretches(prices: LogPrices, index: int, symbols: int) -> Iterator[_Stretches]:
    """Yield the stretches between the column's jumps, which may keep any calendar. Yields none if most bars jump."""
    change = changes(prices.series.features[:, index])
    jumps = change != 0
    if jumps[prices.moved].mean() > _MOST_JUMPING:
        moved = prices.moved
        returns = changes(prices.log_close)[moved]
        slopes, sizes = change[moved] / returns, np.abs(returns)
        # The slope of a ratio to the close itself changes by about the return.
        differs = np.abs(np.diff(slopes)) > np.abs(slopes[1:]) * (0.002 + 2 * (sizes[1:] + sizes[:-1]))
        jumps[moved[1:-1]] = differs[1:] & differs[:-1]
    if jumps.sum() > _LEAST_STRETCHES and jumps[prices.moved].mean() <= _MOST_JUMPING:
        # A column that often keeps its value, as a high of 20 days does, still tells of one longer bar only.
        yield _stretches(prices, np.flatnonzero(jumps)[-_most(symbols) :], usual=0.3)


def _most(symbols: int) -> int:
    return max(_MOST_STRETCHES // symbols, _LEAST_EACH)


def _turns(numbers: Integers) -> Integers:
    return np.flatnonzero(numbers[1:] != numbers[:-1]) + 1


def _stretches(prices: LogPrices, starts: Integers, usual: float) -> _Stretches:
    """The stretches with these starts. `usual` is the quantile of the gaps between them that is taken as the length."""
    starts, log_close = starts[starts > 3], prices.log_close
    first, gaps = starts[:-1], np.diff(starts)
    length = max(int(np.sort(gaps)[int(usual * len(gaps))]), 2)
    last = first + np.where(gaps > 1.5 * length, length, gaps) - 1

    def since(bars: int) -> Floats:
        return log_close[first] - log_close[np.maximum(first - bars, 0)]

    scale, ones = trailing_size(since(length)), np.ones(len(first))
    before = np.append(0, (log_close[last] - log_close[first - 1])[:-1])
    returns = np.column_stack([since(1) / scale, lagged(before, _LAGS) / scale[:, None], ones])
    trends = np.column_stack([np.tanh(since(count * length) / scale / np.sqrt(count)) for count in (4, 12)])
    rest = ranked((prices.innovation_sum[last] - prices.innovation_sum[first]) / scale)

    edges, bars = np.column_stack([first, last + 1]).ravel()[:-1], prices.series[: last[-1] + 1]
    ranges = np.log(np.maximum.reduceat(bars.high, edges) / np.minimum.reduceat(bars.low, edges))[::2]
    usual_range = np.append(ranges[0] or 1.0, trailing_size(ranges)[:-1])
    range_ = ranked(ranges / usual_range)
    # The hour of the week foretells a range honestly, and so does a short stretch.
    hour = prices.time[first] // HOUR_NS % (7 * 24)
    seasonal = np.bincount(hour, range_)[hour] / np.bincount(hour)[hour]
    earlier = lagged(ranges, 1 + _LAGS)[:, 1:] / usual_range[:, None]
    earlier = np.column_stack([earlier, seasonal, np.log((last - first + 1) / length), ones])
    return _Stretches(prices, length, first, scale, returns, trends, rest, earlier, range_)


def _share(parts: list[_Stretches]) -> float:
    return independent_share([part.prices.time[part.first] for part in parts], [part.rest for part in parts])


def _jumps(stretches: _Stretches, index: int) -> tuple[Floats, Floats, Floats]:
    """The column's change at each start, less what the close's own move explains."""
    prices, first = stretches.prices, stretches.first
    column, log_close = prices.series.features[:, index], prices.log_close
    # How it moves with the close: the median over the close's last three moves, of which one may hold an earlier jump.
    bars = prices.moved[np.maximum(np.searchsorted(prices.moved, first)[:, None] - [1, 2, 3], 0)]
    slope = np.sort((column[bars] - column[bars - 1]) / (log_close[bars] - log_close[bars - 1]))[:, 1]
    jumps = column[first] - column[first - 1] - slope * (log_close[first] - log_close[first - 1])
    units = np.column_stack([1 / stretches.scale, 1 / stretches.scale / prices.series.close[first]])
    recent = lagged(jumps, 1 + _LAGS) / trailing_size(changes(jumps))[:, None]  # in units of their usual size
    plain = jumps[:, None] * units  # as a pure number and as a price, since the column's unit is unknown
    before = np.column_stack([(column[first] - jumps)[:, None] * units, units[:, 0]])  # the value that it jumped from
    return recent, plain, before


def _regressions(parts: list[_Stretches], index: int) -> Iterator[_Regression]:
    recent, plain, before = map(np.concatenate, zip(*(_jumps(part, index) for part in parts), strict=True))
    # Where the column kept its value it says little, and the first rows have no history.
    used = (np.abs(recent[:, 0]) > 0.01) & np.concatenate([np.arange(len(part.first)) >= _LAGS for part in parts])
    # A stretch of one bar has no rest. Among many of those, one other would decide the fit.
    used &= np.concatenate([np.diff(part.first, append=0) != 1 for part in parts])
    if used.sum() < _LEAST_STRETCHES:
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
        if side.sum() >= _LEAST_STRETCHES:
            yield _Regression(ranked(plain[side].T).T, np.column_stack([known, before])[side], rest[side], 0.5)
    known = np.column_stack([ranges, earlier])
    yield _Regression(ranked(residuals(jump, known)), known, range_, _MIN_RANGE_CORRELATION, _RANGE)
