"""Finds a column that is dated by the quarter or year that it describes, and not by the day that it came out."""

from collections.abc import Collection

import numpy as np

from foxrl.data.bars import Bars, Floats, Integers, Note, Series
from foxrl.wording import override

_AT_THE_ENDS, _BY_CHANCE = 0.9, 0.01


def period_end_notes(bars: Bars, exempt: Collection[str]) -> list[Note]:
    """Give a note for each feature that steps only as quarters end, unless it has a delay of publication."""
    ends, notes = [*map(_quarter_ends, bars.series)] if bars.feature_names else [], []
    for index, name in enumerate(bars.feature_names):
        if name in exempt or any(delay.column == index for one in bars.series for delay in one.delays):
            continue
        steps = [(np.diff(one.features[:, index]), own) for one, own in zip(bars.series, ends, strict=True)]
        found = [_steps_at(*pair) for pair in steps if np.count_nonzero(pair[0]) > 1]
        # Some firms' quarters end in other months.
        if found and np.mean(found) >= 0.5:
            text = (
                f"The feature {name!r} changes only as a quarter or a year ends, but such figures are published weeks "
                f"later. Say when it was known, as in {override('data.lag', {name: '45d'})}, or with 0d if it "
                "was known at once."
            )
            notes.append(Note(text, "lookahead"))
    return notes


def _quarter_ends(series: Series) -> Integers:
    """Number each bar but the first: 1 to 4 if it begins that quarter of a year, -1 to -4 if it ends it, else 0."""
    quarters = series.time.astype("M8[M]").astype(np.int64) // 3
    begins = np.diff(quarters) > 0
    return np.asarray(
        np.select([begins, np.append(begins[1:], False)[: len(begins)]], [1, -1]) * (quarters[1:] % 4 + 1)
    )


def _steps_at(steps: Floats, ends: Integers) -> bool:
    at_ends = (steps != 0) & (ends != 0)
    if at_ends.sum() < _AT_THE_ENDS * np.count_nonzero(steps) or np.mean(ends != 0) ** at_ends.sum() > _BY_CHANCE:
        return False
    # A column of the calendar, such as the quarter or the year, takes the same step every year.
    return any(not np.allclose(own := steps[at_ends & (ends == end)], own[0], atol=0) for end in set(ends[at_ends]))
