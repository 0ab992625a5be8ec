"""Checks for impossible eras, holes, stray dates and wrong order. In order, each bar opens near the last close."""

import numpy as np

from foxrl.data.audit.moves import Moves, percent
from foxrl.data.bars import PRICES, Floats
from foxrl.data.calendar import DAY_NS, HOUR_NS, duration_text
from foxrl.data.reading.series import Assembled
from foxrl.errors import FoxrlError

_FIRST_INTRADAY = np.datetime64("1980-01-01")
_LEAST_HOLE_NS, _LEAST_HOLE_BARS = 30 * DAY_NS, 10
# Exchanges have closed for months, as New York's did in 1914.
_LONGEST_CLOSURE_NS = 180 * DAY_NS
_MOST_STRAYS = 3
_CAUSES = (
    "Night bars may carry the next trading day's date, or a spreadsheet may have swapped day and month in some dates"
)
_LEAST_IN_SEQUENCE = 0.6  # of the steps from row to row; half go forward in a shuffled file


def check_era(moves: Moves) -> None:
    time = moves.series.time
    too_early = (
        0 < moves.bar_ns < DAY_NS - HOUR_NS
        and time[0].astype("datetime64[Y]") >= np.datetime64("1970")
        and time[-1] < _FIRST_INTRADAY
    )
    if too_early or time[0] > np.datetime64("today") + np.timedelta64(366, "D"):
        moves.warn(
            np.array([0]),
            "symbols whose bars are dated when there can have been none",
            lambda _: f"with {duration_text(moves.bar_ns)} bars",
            "Epochs have lost or gained digits, or are in another unit. Correct them, or set data.time_format=.",
        )


def check_holes(moves: Moves) -> None:
    wait = moves.wait_ns
    is_hole = wait > max(_LEAST_HOLE_NS, _LEAST_HOLE_BARS * moves.bar_ns)
    rows = np.flatnonzero(is_hole & (wait > min(_LONGEST_CLOSURE_NS, wait.sum(where=~is_hole))))
    moves.explained[rows] = True
    # Sorting takes a mistyped date to one end.
    first, last = rows <= _MOST_STRAYS, rows >= len(moves) - _MOST_STRAYS
    moves.warn(
        np.append(rows[first & ~last] - 1, rows[last & ~first]),
        "stray dates, far from the symbol's other bars",
        lambda _: "",
        "The date is probably mistyped. Correct it, or leave it out with data.start= or data.end=.",
    )
    moves.warn(
        rows[first == last],
        "long holes, which are traded as one bar's move",
        lambda row: f"{percent(moves.move[row])} in the {wait[row] / DAY_NS:,.0f} days that end",
        "Bars are missing, or one code was reused for another contract or share. Fill the hole, or keep one side of "
        "it with data.start= or data.end=.",
    )


def check_sorting(moves: Moves, assembled: Assembled, refuse: bool) -> None:
    """Refuse or warn if the neighbours that sorting makes join worse than those it parts, a sign of wrong times."""
    if assembled.source_rows is None:
        return
    series, in_file = moves.series, np.argsort(assembled.source_rows)
    forward = float(np.mean(np.diff(in_file) > 0))
    if max(forward, 1 - forward) < _LEAST_IN_SEQUENCE:
        return
    in_file = in_file if forward > 0.5 else in_file[::-1]
    parted = np.flatnonzero(np.diff(in_file) != 1)
    columns = [getattr(series, name) for name in (*PRICES, "unadjusted_close")]
    if not len(parted) or any(_is_sorted(column[in_file]) for column in columns if column is not None):
        return  # A table that is sorted by price is smooth for that reason.
    is_new = np.ones(len(moves), dtype=bool)
    is_new[in_file[1:][np.diff(in_file) == 1]] = is_new[0] = False
    made = np.flatnonzero(is_new)
    as_sorted = np.abs(moves.gap[made])
    as_filed = np.abs(np.log(series.open[in_file[parted + 1]]) - moves.level[in_file[parted]])

    if as_sorted.mean() > 1.5 * as_filed.mean() and _mann_whitney_z(as_sorted, as_filed) > 3:
        if refuse:
            raise FoxrlError(
                f"{assembled.label}: the times of {series.symbol} cannot be right. Sorted by them, prices jump by "
                f"{as_sorted.mean():.2%} on average at {len(made):,} places (first: {moves.when(made[0])}), and in the "
                f"file's own order by {as_filed.mean():.2%}. {_CAUSES}. For the former, data.order=file keeps the "
                "file's order; for the latter, export the file again. data.order=time sorts it all the same."
            )
    elif as_sorted.mean() < 4 * as_filed.mean() or as_sorted.max() < 2 * moves.usual_range:
        return
    made = made[~moves.explained[made]]
    if len(made) and np.abs(moves.gap[made]).max() >= np.median(as_sorted):
        moves.warn(
            made,
            "jumps that come from sorting, and that the file's own order does not have",
            lambda row: percent(moves.gap[row]),
            "Some times are probably wrong. Correct them; for a session that runs over midnight, set data.order=file.",
        )
        moves.explained[made] = True


def _is_sorted(values: Floats) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _mann_whitney_z(larger: Floats, smaller: Floats) -> float:
    """The z-score of the Mann-Whitney U test."""
    ordered, pairs = np.sort(smaller), len(larger) * len(smaller)
    wins = (np.searchsorted(ordered, larger, "left").sum() + np.searchsorted(ordered, larger, "right").sum()) / 2
    return float((wins - pairs / 2) / np.sqrt(pairs * (len(larger) + len(smaller) + 1) / 12))


def check_joins(moves: Moves) -> None:
    """Warn of many wide gaps that later ones undo, a sign of wrong times in a sorted file: a variance ratio test."""
    rows = np.flatnonzero((np.abs(moves.gap) > 2 * moves.usual_range) & ~moves.explained)
    if len(rows) < 20 or not moves.has_ranges:
        return
    # No few gaps may decide, as a crash and its rebound would.
    most = np.quantile(np.abs(moves.gap[rows]), 0.9)
    move = np.clip(np.where(moves.explained, 0, moves.move), -most, most)
    if np.square(move[rows]).sum() < 0.4 * np.square(move).sum():
        return
    span = max(20, 4 * len(moves) // len(rows))
    path = np.cumsum(move - move.mean())
    if len(moves) < 10 * span:
        return
    # The variance over many bars is that of one bar times their number, unless moves are undone.
    ratio = np.square(path[span:] - path[:-span]).mean() / (span * move.var())
    if ratio < min(0.55, np.exp(-4 * np.sqrt(4 * span / (3 * len(moves))))):
        moves.warn(
            rows,
            "wide gaps that later ones undo, as if the bars were out of order",
            lambda row: percent(moves.gap[row]),
            f"{_CAUSES}, or two instruments may be mixed. Export the bars again, and do not sort them.",
        )
        moves.explained[rows] = True
