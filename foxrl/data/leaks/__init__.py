"""Finds a user's feature that gives away later bars. docs/lookahead.md is the reference.

Real predictors correlate with returns by a few hundredths, and a leak by tenths, once it is looked at in the right way.

| Module | Looks at | Finds |
|---|---|---|
| `direct` | The column, its change, its ratio to the close | A shift the wrong way, a label left in |
| `stepped` | Its jump at the start of a longer bar | That bar's indicator, joined too early |
| `smoothed` | Its last few values together | Centred windows and two-way filters |
| `news` | Its changes, however few | Any function of later prices: swing points, signs and weights stamped early |
| `periods` | The dates on which it changes | A quarter's figure, dated by the quarter |
"""

from functools import partial

import numpy as np

from foxrl.data.bars import Bars
from foxrl.data.leaks.direct import direct_leaks
from foxrl.data.leaks.measures import Leak, LogPrices
from foxrl.data.leaks.news import news_leaks
from foxrl.data.leaks.periods import period_end_notes
from foxrl.data.leaks.smoothed import smoothed_leaks
from foxrl.data.leaks.stepped import stepped_leaks
from foxrl.data.splits import Window, parts_of

__all__ = ["Leak", "find_leaks", "period_end_notes"]

# One piece of code makes a column for every symbol, so a few symbols are enough for the slower scans.
_MOST_SYMBOLS = 16


def find_leaks(bars: Bars, window: Window) -> list[Leak]:
    """The leaks that the window's bars show, at most one for each feature."""
    parts = [part for part in parts_of(bars.series, window) if len(part) > 10 and np.ptp(part.close) > 0]
    names = bars.feature_names
    if not parts or not names:
        return []
    longest = sorted(parts, key=len, reverse=True)[: max(len(parts) // 2, _MOST_SYMBOLS)]
    chosen = np.linspace(0, len(longest) - 1, min(len(longest), _MOST_SYMBOLS)).astype(int)
    sample = [LogPrices(longest[index]) for index in chosen]
    found: dict[str, Leak] = {}
    slower = (partial(scan, sample) for scan in (stepped_leaks, smoothed_leaks, news_leaks))
    for scan in (partial(direct_leaks, parts), *slower):
        if columns := {name: index for index, name in enumerate(names) if name not in found}:
            found |= {
                leak.feature: leak
                for leak in sorted(scan(columns), key=lambda leak: (leak.is_sure, abs(leak.correlation)))
            }
    return [found[name] for name in names if name in found]
