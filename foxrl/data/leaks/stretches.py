"""The longer bars that a column may have come from, with what was known at each one's start and what followed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.calendar import DAY_NS, HOUR_NS, SECOND_NS, bar_length_ns
from foxrl.data.leaks.measures import Integers, LogPrices, changes, lagged, ranked, trailing_size

LAGS, LEAST_STRETCHES = 3, 16
_MOST_STRETCHES, _LEAST_EACH = 2000, 300
_MINUTES = (5, 15, 30, 60, 120, 240, 1440)
# A column of two-bar stretches jumps on half of its bars, or on more where bars are missing.
_MOST_JUMPING = 0.7


class Stretches(NamedTuple):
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


def calendar_stretches(prices: LogPrices, symbols: int) -> Iterator[tuple[int, Stretches]]:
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
        if period >= 2 * bar and len(bars) > LEAST_STRETCHES:
            yield period, _stretches(prices, bars[-most:], usual=0.5)


def own_stretches(prices: LogPrices, index: int, symbols: int) -> Iterator[Stretches]:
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
    if jumps.sum() > LEAST_STRETCHES and jumps[prices.moved].mean() <= _MOST_JUMPING:
        # A column that often keeps its value, as a high of 20 days does, still tells of one longer bar only.
        yield _stretches(prices, np.flatnonzero(jumps)[-_most(symbols) :], usual=0.3)


def _most(symbols: int) -> int:
    return max(_MOST_STRETCHES // symbols, _LEAST_EACH)


def _turns(numbers: Integers) -> Integers:
    return np.flatnonzero(numbers[1:] != numbers[:-1]) + 1


def _stretches(prices: LogPrices, starts: Integers, usual: float) -> Stretches:
    """The stretches with these starts. `usual` is the quantile of the gaps between them that is taken as the length."""
    starts, log_close = starts[starts > 3], prices.log_close
    first, gaps = starts[:-1], np.diff(starts)
    length = max(int(np.sort(gaps)[int(usual * len(gaps))]), 2)
    last = first + np.where(gaps > 1.5 * length, length, gaps) - 1

    def since(bars: int) -> Floats:
        return np.asarray(log_close[first] - log_close[np.maximum(first - bars, 0)])

    scale, ones = trailing_size(since(length)), np.ones(len(first))
    before = np.append(0, (log_close[last] - log_close[first - 1])[:-1])
    returns = np.column_stack([since(1) / scale, lagged(before, LAGS) / scale[:, None], ones])
    trends = np.column_stack([np.tanh(since(count * length) / scale / np.sqrt(count)) for count in (4, 12)])
    rest = ranked((prices.innovation_sum[last] - prices.innovation_sum[first]) / scale)

    edges, bars = np.column_stack([first, last + 1]).ravel()[:-1], prices.series[: last[-1] + 1]
    ranges = np.log(np.maximum.reduceat(bars.high, edges) / np.minimum.reduceat(bars.low, edges))[::2]
    usual_range = np.append(ranges[0] or 1.0, trailing_size(ranges)[:-1])
    range_ = ranked(ranges / usual_range)
    # The hour of the week foretells a range honestly, and so does a short stretch.
    hour = prices.time[first] // HOUR_NS % (7 * 24)
    seasonal = np.bincount(hour, range_)[hour] / np.bincount(hour)[hour]
    earlier = lagged(ranges, 1 + LAGS)[:, 1:] / usual_range[:, None]
    earlier = np.column_stack([earlier, seasonal, np.log((last - first + 1) / length), ones])
    return Stretches(prices, length, first, scale, returns, trends, rest, earlier, range_)
