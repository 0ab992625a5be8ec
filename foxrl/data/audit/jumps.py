"""Checks for lasting jumps that nobody could have earned: splits, rolls and changes of unit."""

from typing import NamedTuple

import numpy as np

from foxrl.data.audit.moves import NEARBY, NEVER_REAL, Moves, percent, side_medians, suspects, tail
from foxrl.data.bars import FACTOR, Floats, Integers, Mask
from foxrl.data.calendar import DAY_NS

# Shares after to shares before, and how far the day's own move may take the price from that ratio.
_SMALL_SPLITS = {(5, 4): 0.015, (4, 3): 0.015}
_SPLITS = {(3, 2): 0.03, (5, 2): 0.05} | {
    terms: 0.12 for n in (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50) for terms in ((n, 1), (1, n))
}
_TERMS, _SLACK = zip(*(_SMALL_SPLITS | _SPLITS).items(), strict=True)
_SPLIT_MOVES = np.log([before / after for after, before in _TERMS])
_LARGE, _LEAST_SURE = np.log(1.9), np.log(1.4)
_FEW = 5
# A real jump may happen to be near any of many ratios. Most of the false alarms that are allowed go to 2-for-1.
_COMMONEST_WEIGHT, _OTHER_WEIGHT = 0.5, 4
_FALSE_SPLITS = 1e-3  # the chance that a sound symbol has a move that is taken for one, and adjusted away
_LEAST_EVENT = 0.05  # by which a move must differ from the stated one; ordinary dividends are less
_ADJUST = "Give adjusted prices, or a column of adjusted closes."


def rolls(moves: Moves, hint: str) -> tuple[Integers, bool]:
    """Find where a contract or a label changes, and whether the gaps there are unlike the others."""
    is_roll = np.abs(np.diff(moves.hints[hint], prepend=np.nan)) > 0
    rows = np.flatnonzero(is_roll & ~moves.explained)
    if not len(rows):
        return rows, False
    # A roll overnight is compared with other nights.
    others = ~is_roll & (moves.wait_ns > 0)
    alike = others & (moves.wait_ns >= min(np.median(moves.wait_ns[rows]), DAY_NS) / 2)
    usual_gaps = np.abs(moves.gap[alike if alike.sum() >= 5 else others])
    scale = max(usual_gaps.mean() if len(usual_gaps) else 0, moves.usual_move / 10)
    gaps, root = moves.gap[rows], np.sqrt(len(rows))
    return rows, bool(np.abs(gaps).mean() > scale * (1 + 3 / root) or abs(gaps.mean()) * root > 4 * scale)


def check_rolls(moves: Moves) -> None:
    """Warn of unusual gaps where one name follows another. If they are contracts, such a gap is no move of either."""
    if "label" not in moves.hints or ("contract" in moves.hints and FACTOR in moves.series.stated):
        return
    rows, are_unusual = rolls(moves, "label")
    if are_unusual:
        moves.warn(
            rows,
            "gaps where one contract or symbol follows another, which are counted as profit or loss",
            lambda row: percent(moves.gap[row]),
            "If they are a future's contracts, name their column, as in 'data.columns={symbol:false,contract:NAME}'. "
            "Or give a series that is back-adjusted by ratio, or read each contract as a symbol of its own.",
        )
        moves.explained[rows] = True
    elif len(rows) and "contract" not in moves.hints:
        what = "Changes of contract or symbol, whose gaps are like any others and are traded as moves"
        moves.notes.count(what, len(rows), moves.place(rows[0]))


def check_stated_moves(moves: Moves) -> None:
    """Warn of moves that the file's own previous close or change contradicts: those allow for corporate actions."""
    series, hints = moves.series, moves.hints
    readings: list[Floats] = []
    with np.errstate(divide="ignore", invalid="ignore"):
        if "previous_close" in hints:
            quoted = series.close if series.unadjusted_close is None else series.unadjusted_close
            readings.append(np.log(quoted / hints["previous_close"]))
        if "change" in hints:
            readings += [np.log1p(hints["change"]), np.log1p(hints["change"] / 100), hints["change"]]
    if not readings or len(moves) < 3:
        return
    stated = min(readings, key=lambda reading: float(np.fmin(np.abs(reading - moves.move), _LEAST_EVENT).mean()))
    error = np.abs(stated - moves.move)[1:]
    known = np.isfinite(error)
    if np.count_nonzero(error < moves.usual_move / 4) < 0.7 * np.count_nonzero(known):
        return  # The column means something else.
    rows = np.flatnonzero(known & (error > _LEAST_EVENT) & ~moves.explained[1:]) + 1
    moves.warn(
        rows,
        "moves that the file's own previous close or change contradicts",
        lambda row: f"{percent(moves.move[row])}, stated as {percent(stated[row])},",
        f"A split, a bonus issue or a large dividend is left in the prices, or rows are missing. {_ADJUST}",
    )
    moves.explained[rows] = True


class _Jumps(NamedTuple):
    rows: Integers
    p_values: Floats  # that a sound market makes one as large, and for a split one as like it
    is_split: Mask
    is_sure: Mask  # by its ratio and the volumes after it
    is_large: Mask
    nearest: Integers  # among the splits' terms


def sure_splits(moves: Moves) -> tuple[Integers, Floats]:
    """Find the splits that their ratios and volumes leave no doubt of, with each one's price after over that before."""
    if not (found := _jumps(moves)):
        return np.zeros(0, int), np.zeros(0)
    sure = found.is_split & found.is_sure & (found.p_values * len(moves) <= _FALSE_SPLITS)
    return found.rows[sure], np.array([before / after for after, before in _TERMS])[found.nearest[sure]]


def check_jumps(moves: Moves) -> None:
    """Flag likely splits and changes of unit."""
    if not (found := _jumps(moves)):
        return
    terms = dict(zip(found.rows, found.nearest, strict=True))
    moves.suspect(
        found.rows[found.is_split],
        found.p_values[found.is_split],
        "likely splits, which the agent will trade as real moves",
        lambda row: "{}, like a {}-for-{} split,".format(percent(moves.move[row]), *_TERMS[terms[row]]),
        f"{_ADJUST} If there is one, it leaves this split in, or data.adjust is off.",
    )
    moves.suspect(
        found.rows[found.is_large],
        found.p_values[found.is_large],
        "closes that about halve or double, or more, in one bar, unlike a crash",
        lambda row: percent(moves.move[row]),
        "The unit or the instrument may change there. Correct the prices, or keep one side with data.start= or "
        "data.end=.",
    )


def _jumps(moves: Moves) -> _Jumps | None:
    """Judge the large moves. Unlike a crash, a split or a change of unit brings no heavy trading and no wild bars."""
    sizes = np.where(moves.explained, 0, np.abs(moves.move))
    rows = suspects(sizes, np.log(1.25) / 2)  # the least split, half undone within its bar
    if not len(rows):
        return None
    move, gap = moves.move[rows], moves.gap[rows]
    in_gap = np.abs(move - gap) < np.abs(gap) / 2
    jump = np.where(in_gap, gap, move)
    has_volume, is_busy = _trading(moves, rows, jump, in_gap)
    scale = np.maximum(np.fmax.reduce(side_medians(moves.move, rows, NEARBY, absolute=True)), moves.usual_move)
    # In usual moves, of which a few bars say nothing.
    size = np.abs(jump) / scale if len(moves) > _FEW and moves.usual_move else np.full(len(rows), np.inf)
    # With no open to show that nothing traded on the way, a jump must also dwarf the symbol's other large moves.
    at_open = in_gap & moves.has_ranges
    others = np.sort(sizes)[max(0, len(sizes) - 1 - max(_FEW, len(sizes) // 500))]
    stands_out = (size > 10) & (at_open | (np.abs(jump) > 3 * others)) & ~is_busy

    misses = np.abs(jump[:, None] - _SPLIT_MOVES)
    nearest = np.where(misses < _SLACK, misses, np.inf).argmin(axis=1)
    is_split = stands_out & (misses < _SLACK).any(axis=1)
    # Ordinary bad news is the size of a small split, so that needs the evidence of an open and a volume.
    is_split &= (nearest >= len(_SMALL_SPLITS)) | (at_open & has_volume)
    # Only a bar of several days can have a split within it, and the rest of its move is then an ordinary one.
    is_split &= in_gap | ((moves.bar_ns > 4 * DAY_NS) & (jump < -np.log(1.75)) & (misses.min(axis=1) < 3 * scale))
    p_values = np.where(in_gap, tail(moves.gap, jump), tail(moves.move, jump)) * (np.abs(jump) <= NEVER_REAL)
    by_likeness, volume_follows = _likeness(moves, rows, jump, nearest)
    # Enough bars on each side show that the price and the volume have changed for good.
    is_sure = in_gap & volume_follows & (np.abs(jump) > _LEAST_SURE) & (rows >= _FEW) & (rows <= len(moves) - _FEW)
    is_sure &= misses[np.arange(len(rows)), nearest] < 4 * scale
    is_sure &= np.abs(np.diff(side_medians(moves.level, rows, _FEW), axis=0)[0] - jump) < np.abs(jump) / 3
    is_large = (stands_out & (np.abs(jump) > _LARGE) & (size > np.where(in_gap, 20, 80))) | (np.abs(jump) > NEVER_REAL)
    return _Jumps(rows, p_values * np.where(is_split, by_likeness, 1), is_split, is_sure, is_large & ~is_split, nearest)


def _likeness(moves: Moves, rows: Integers, jump: Floats, nearest: Integers) -> tuple[Floats, Mask]:
    """The share of real jumps of this size that come as near to a split, and whether the volumes after follow it."""
    weights = np.where(nearest == _TERMS.index((2, 1)), _COMMONEST_WEIGHT, _OTHER_WEIGHT)
    miss = np.abs(jump - _SPLIT_MOVES[nearest])
    by_ratio = np.minimum(1, weights * 3 * miss / np.maximum(np.abs(jump), 1e-9))
    before, after = side_medians(moves.series.volume, rows, NEARBY)
    with np.errstate(divide="ignore", invalid="ignore"):
        follows = np.abs(np.log(after / before) + jump) < np.abs(jump) / 3
    return by_ratio * np.where(follows, np.where(np.abs(jump) > _LEAST_SURE, 0.003, 0.1), 1), follows


def _trading(moves: Moves, rows: Integers, jump: Floats, in_gap: Mask) -> tuple[Mask, Mask]:
    """Whether volumes are known, and whether the bar is as busy as news would make it: by volume, else by range."""
    volume = moves.series.volume
    before = side_medians(volume, rows, NEARBY)[0]
    has_volume = before > 0
    # A split itself multiplies the shares that are traded. Beyond that, larger news brings more of them.
    # With a wild range, less of that is enough.
    by_range = in_gap & moves.has_ranges & (moves.range[rows] > 4 * side_medians(moves.range, rows, NEARBY)[0])
    factor = np.where(by_range, 2, np.clip(8 * np.abs(jump), 2, 5))
    by_volume = volume[rows] > before * np.exp(np.clip(-jump, 0, NEVER_REAL)) * factor
    return has_volume, np.where(has_volume, by_volume, by_range)
