"""Finds bars whose prices were not traded at their time: computed, smoothed, carried or rounded ones."""

from itertools import pairwise, starmap

import numpy as np

from foxrl.data.bars import Floats, Integers, Mask, Series

# The returns of a traded price correlate by a few hundredths, and those of an old stock index by up to 0.17.
_SMOOTH_CORRELATION, _CLEAR = 0.18, 4.0
# An open repeats the close if its gap is this share of the usual move: alone, or as the usual gap of its stretch.
_SAME_GAP, _NEAR_GAP, _NOISY_GAP = 0.01, 0.08, 0.3
_STRETCH_BARS, _MOST_STRETCHES, _LEAST_BARS = 250, 100, 30
_ROUNDING = 1e-6  # of a price, which may have been a float32


def ticks(series: Series) -> Floats:
    """Give each bar's tick, in adjusted prices: the least step among the prices of its stretch."""
    scale = 1.0 if series.unadjusted_close is None else np.abs(series.unadjusted_close) / series.close
    cuts = _stretches(len(series))
    # A row for each stretch, filled up with its last bar.
    rows = np.minimum(cuts[:-1, None] + np.arange(np.diff(cuts).max()), cuts[1:, None] - 1)
    levels = np.sort(np.hstack([(series.open * scale)[rows], (series.close * scale)[rows]]))
    steps = np.diff(levels)
    least = np.where(steps > _ROUNDING * levels[:, 1:], steps, np.inf).min(axis=1, initial=np.inf)
    return np.asarray(np.repeat(np.where(least < np.inf, least, 0), np.diff(cuts)) / np.maximum(scale, 1e-300))


def is_heikin_ashi(series: Series) -> bool:
    """Say whether the bars open in the middle of the body before, wherever that can be told from its ends."""
    body, rounding = np.abs(series.close - series.open)[:-1], (ticks(series) + _ROUNDING * series.close)[1:]
    miss = np.abs(series.open[1:] - (series.open + series.close)[:-1] / 2)
    is_middle = (miss <= np.maximum(rounding, 0.01 * body))[body > 4 * rounding]
    return len(is_middle) >= _LEAST_BARS and is_middle.mean() > 0.8


def interpolated(series: Series) -> Mask:
    """Mark the closes that lie on a line between their neighbours, if far more do so than chance gives."""
    close, found = series.close, np.zeros(len(series), bool)
    if len(series) < _LEAST_BARS:
        return found
    waits = np.diff(series.time) / np.timedelta64(1, "s")
    rounding = (1.01 * ticks(series) + _ROUNDING * close)[1:-1]
    # By rows or by time, and in prices or in their logs.
    for steps, units in ((np.diff(close), 1.0), (np.diff(np.log(close)), close[1:-1])):
        for pace in (1.0, waits[:-1] / waits[1:]):
            before, after = steps[:-1] * units, steps[1:] * units * pace
            is_move = np.abs(before) > 2 * rounding
            same, undone = (is_move & (np.abs(before - way * after) <= rounding) for way in (1, -1))
            # Chance repeats a move about as often as it undoes one.
            if same.sum() > 2 * undone.sum() + _CLEAR * np.sqrt(same.sum() + undone.sum()):
                found[1:-1] |= same
    return found


def carried(series: Series) -> Mask:
    """Mark the bars that only repeat the close before."""
    return np.append(False, ((series.high == series.low)[1:]) & (series.close[1:] == series.close[:-1]))


def smoothness(series: Series) -> float:
    """Give the correlation of a move with the next if it is that of smoothed closes, and otherwise 0.

    A trend that can be traded lies in the bars' bodies. Smoothing is in their gaps too, unless they have none.
    """
    moves, gaps = _moves_and_gaps(series)
    if len(moves) < _LEAST_BARS:
        return 0.0
    found, least = _correlation(moves[:-1], moves[1:]), max(_SMOOTH_CORRELATION, _CLEAR / np.sqrt(len(moves)))
    if found < least:
        return 0.0
    has_true_opens = repeating_opens(series).mean() < 0.5 and _correlation(moves[:-1], gaps[1:]) < least / 2
    return 0.0 if has_true_opens else found


def repeating_opens(series: Series) -> Mask:
    """Say, for each bar but the first, whether its open is the last close or next to it, and so no fresh price."""
    moves, gaps = _moves_and_gaps(series)
    bodies, found = moves - gaps, np.abs(gaps) <= _SAME_GAP * np.abs(moves).mean()
    for rows in starmap(slice, pairwise(_stretches(len(moves)))):
        found[rows] |= np.median(np.abs(gaps[rows])) < _NEAR_GAP * np.median(np.abs(moves[rows]))
    # A small gap that the bar itself undoes was noise on the last close.
    undone = -_correlation(gaps, bodies)
    is_noise = undone * bodies.std() > 0.5 * gaps.std() and undone * np.sqrt(len(gaps)) > 2
    return np.asarray(found | (is_noise and gaps.std() < _NOISY_GAP * moves.std()))


def _moves_and_gaps(series: Series) -> tuple[Floats, Floats]:
    return np.log(series.close[1:] / series.close[:-1]), np.log(series.open[1:] / series.close[:-1])


def _stretches(count: int) -> Integers:
    """Give each one's first bar, and then the count."""
    parts = min(max(count // _STRETCH_BARS, 1), _MOST_STRETCHES)
    return count * np.arange(parts + 1) // parts


def _correlation(first: Floats, second: Floats) -> float:
    """Correlate them with the wildest 1% on each side clipped, so that one crash decides nothing."""
    first, second = (np.clip(one, *np.quantile(one, [0.01, 0.99])) for one in (first, second))
    spread = first.std() * second.std()
    return float(np.mean((first - first.mean()) * second) / spread) if spread > 0 else 0.0
