"""Checks for holes, stray dates and impossible eras."""

import numpy as np

from foxrl.data.audit.moves import Moves, percent
from foxrl.data.calendar import DAY_NS, HOUR_NS, duration_text

_FIRST_INTRADAY = np.datetime64("1980-01-01")
_LEAST_HOLE_NS, _LEAST_HOLE_BARS = 30 * DAY_NS, 10
# Exchanges have closed for months, as New York's did in 1914.
_LONGEST_CLOSURE_NS = 180 * DAY_NS
_MOST_STRAYS = 3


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
