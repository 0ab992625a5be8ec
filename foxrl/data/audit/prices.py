"""Checks each price against its neighbours, opens against closes, and repaired ranges."""

import numpy as np

from foxrl.data.audit.moves import NEARBY, NEVER_REAL, Moves, percent, side_medians, suspects, tail
from foxrl.data.bars import Floats, Integers

# A price is a spike if, for one of its pairs, it is this factor away from its neighbours and this many usual ranges.
# Real highs and lows stray furthest. A bar is blamed on the last of these that is a spike.
_WICK_LIMITS = ((4, 4), (1.5, 12), (1.2, 40), (1.05, 100))
_SPIKE_LIMITS = {
    "high": _WICK_LIMITS,
    "low": _WICK_LIMITS,
    "open": ((4, 4), (1.1, 6), (1.03, 15)),
    "close": ((4, 4), (1.3, 8), (1.03, 15)),
}
_LEAST_BARS = 10
_LEAST_BLOCK, _MOST_BLOCKS = 60, 50


def check_repairs(moves: Moves) -> None:
    """Warn of many closes far outside the range, as mismatched columns give. Settling or rounding moves few, little."""
    if "widened" not in moves.hints:
        return
    widened = np.nan_to_num(moves.hints["widened"])
    rows = np.flatnonzero(widened > moves.usual_move / 2)
    if len(rows) >= max(3, 0.05 * len(moves)):
        moves.warn(
            rows,
            "bars whose open or close lay well outside their range",
            lambda row: f"by {widened[row]:.1%}",
            "The four prices do not belong together: some are adjusted and others are not, or a column is shifted. "
            "Choose columns that match with data.columns=, as in data.columns={close:NAME}.",
        )


def check_digits(moves: Moves) -> None:
    """Warn of closes cut off at a comma: 1,425.49 without quotes reads as a close of 1 and a next column of 425.49."""
    close, volume = moves.series.close, moves.series.volume
    if len(moves) < _LEAST_BARS or moves.range.any() or close.max() >= 1000 or (close % 1).any():
        return
    if 0 < volume.max() < 1000 or np.count_nonzero(moves.move) < 0.1 * len(moves):
        moves.warn(
            np.array([0]),
            "symbols whose closes are all small whole numbers, as if cut off at a comma",
            lambda row: f"at {close[row]:g}",
            "A number such as 1,425.49 needs quotes in a file whose fields are parted by commas. Export it again "
            "with quotes, or with no commas in its numbers.",
            lasts=True,
        )


def check_spikes(moves: Moves) -> None:
    """Flag prices that are far from the closes both before and after them. A crash is near the ones after."""
    reach = moves.range + np.abs(moves.gap)
    rows = suspects(np.maximum(reach, np.append(np.abs(moves.gap[1:]), 0)), max(np.log(1.03), 4 * moves.usual_range))
    if not len(rows):
        return
    levels = side_medians(moves.level, rows, 5)
    levels = np.where(np.isnan(levels), moves.level[rows], levels)
    scale = np.maximum(np.fmax.reduce(side_medians(reach, rows, NEARBY // 2)), moves.usual_range)
    # Where the bars before and after differ, the market is on the move, and may overshoot.
    scale = np.maximum(scale, np.ptp(levels, axis=0) / 8)
    details: dict[int, str] = {}
    p_values = np.ones(len(rows))
    for name, limits in _SPIKE_LIMITS.items():
        price = getattr(moves.series, name)
        # An open between the closes on either side of it is as sound as they are.
        around = (
            np.vstack((levels, moves.level[rows], moves.level[rows] - moves.move[rows])) if name == "open" else levels
        )
        away = np.log(price[rows]) - np.clip(np.log(price[rows]), around.min(axis=0), around.max(axis=0))
        far = np.logical_or.reduce([np.abs(away) > np.maximum(np.log(least), n * scale) for least, n in limits])
        if far.any():
            p_values[far] = np.minimum(p_values[far], _spike_p_values(moves, name, rows[far], away[far]))
        details |= {
            row: f"{name} of {price[row]:.8g}, {percent(size)}," for row, size in zip(rows[far], away[far], strict=True)
        }
    spikes = np.array(sorted(row for row in details if not moves.explained[row]), dtype=np.int64)
    moves.suspect(
        spikes,
        p_values[np.searchsorted(rows, spikes)],
        "bars with a price far from the prices before and after it",
        details.__getitem__,
        "It is probably a bad print or in another unit, and orders would fill at it. Correct it, or delete the row.",
    )
    moves.explained[spikes] = moves.explained[np.minimum(spikes + 1, len(moves) - 1)] = True


def _spike_p_values(moves: Moves, name: str, rows: Integers, away: Floats) -> Floats:
    """Each spike's probability. A wick takes one wild move; an open or close two, there and back, within a few bars."""
    series = moves.series
    if name in ("high", "low"):
        ends = (np.maximum if name == "high" else np.minimum)(series.open, series.close)
        wicks = np.log(getattr(series, name) / ends)
        p_values = tail(wicks, away) + 4 * tail(moves.move, away) ** 2
    else:
        p_values = 4 * tail(moves.gap if name == "open" else moves.move, away) * tail(moves.move, away)
        p_values[rows == 0] = tail(moves.move, away[rows == 0])
    return np.where(np.abs(away) > NEVER_REAL, 0, p_values)


def check_opens(moves: Moves) -> None:
    """Warn if opens keep to one side of the closes, or follow the last close less well than closes do the last open."""
    if len(moves) < _LEAST_BARS or not moves.range.any() or np.array_equal(moves.series.open, moves.series.close):
        return
    body, gap = moves.move - moves.gap, moves.gap[1:]
    body[0] = moves.level[0] - np.log(moves.series.open[0])
    backward = moves.move[1:] + body[:-1]
    moves.warn(
        _sign_test(np.abs(gap) - np.abs(backward), 0.7),
        "symbols whose closes follow on from the open before, as opens should from the close before",
        lambda _: "beginning",
        "The open and the close are probably swapped, which shows each bar's future, or the times run backward. "
        "Name them the other way round, as in 'data.columns={open:Close,close:Open}'.",
        lasts=True,
    )
    for side in (1, -1):
        moves.warn(
            _sign_test(np.minimum(side * gap, -side * body[1:]) - moves.usual_move / 2, 0.7),
            "symbols whose opens keep to one side of the closes around them",
            lambda _: "beginning",
            "Opens and closes are probably not on one basis: adjusted and raw, or bid and ask. Choose columns that "
            "match with data.columns=, or set data.columns={open:false}.",
            lasts=True,
        )


def _sign_test(values: Floats, share: float) -> Integers:
    """The start of the first block in which a sign test finds this share of the values above zero; or nothing."""
    blocks = int(np.clip(len(values) // _LEAST_BLOCK, 1, _MOST_BLOCKS))
    starts = np.arange(blocks) * len(values) // blocks
    above, below = (np.add.reduceat(flags, starts, dtype=np.int64) for flags in (values > 1e-12, values < -1e-12))
    count = above + below
    score = 3 if blocks == 1 else 4.5  # standard errors of a fair coin
    found = (above > share * count) & (above - below > score * np.sqrt(count))
    in_all = above.sum() > share * count.sum() and (above - below).sum() > 3 * np.sqrt(count.sum())
    return starts[found][:1] if found.any() else starts[: int(in_all)]
