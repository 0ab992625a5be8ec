"""Checks whether what was read can be a market's bars. docs/audit.md lists the checks.

The audit changes no bar. It warns, which puts a doubt on every verdict, and refuses only times that the prices
contradict. Sizes are judged against the symbol's own usual moves, so one rule serves minutes and months.

times    impossible eras, holes, stray dates, and the rows' order against their times
prices   each price against its neighbours, opens against closes, and repaired ranges
jumps    splits, rolls and changes of unit
symbols  the symbols against one another
moves    what the checks measure, and which wild prices are too wild for chance
"""

import numpy as np

from foxrl.data.audit import jumps, prices, times
from foxrl.data.audit.moves import Moves, Outliers
from foxrl.data.audit.symbols import check_together
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.series import Assembled
from foxrl.data.reading.settings import Settings

__all__ = ["Outliers", "check_series", "check_together"]


def check_series(assembled: Assembled, settings: Settings, outliers: Outliers, notes: Notes) -> None:
    """Audit one symbol's bars, before any resampling. A step that one check explains is not blamed on another cause."""
    _check_features(assembled, settings.features, notes)
    if len(assembled.series) < 2:
        return
    outliers.bars += len(assembled.series)
    moves = Moves(assembled, outliers, notes)
    times.check_era(moves)
    times.check_holes(moves)
    times.check_sorting(moves, assembled, refuse=settings.order != "time")
    prices.check_repairs(moves)
    prices.check_digits(moves)
    prices.check_spikes(moves)
    prices.check_opens(moves)
    times.check_joins(moves)
    jumps.check_rolls(moves)
    jumps.check_stated_moves(moves)
    jumps.check_jumps(moves)


def _check_features(assembled: Assembled, names: tuple[str, ...], notes: Notes) -> None:
    for name, known in zip(names, np.isfinite(assembled.series.features).T, strict=True):
        begun = known[known.argmax() :]
        if begun[0] and not begun[-1] and not begun[begun.argmin() :].any():
            notes.say(
                f"the feature {name} is empty only at its end, as a column computed from later bars is. Make sure "
                "that it is known at each bar's close, or take it out of data.features.",
                "warning",
            )
