"""What a file now says of the bars that were traded: a new scale, late dividends, and bars that have changed."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foxrl.data.audit.moves import usual
from foxrl.data.bars import FACTOR, PRICES, Floats, Integers, Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.store.known_events import LEAST_JUMP, price_table
from foxrl.store.policy import StoredPolicy

# Vendors round their adjusted prices anew with each download.
_ROUNDING = 1e-5
# As a share of the usual move. Another download of the same bars is closer than this, and another symbol is not.
_SAME_MOVES = 1 / 3
_ENOUGH_TO_COMPARE = 8
# Late prints add less than this to a volume.
_SAME_VOLUME = 0.1


class Revision(NamedTuple):
    ratio: float  # by which all prices have been divided, as a split or a dividend after the last traded bar does
    steps: dict[np.datetime64, float]  # by which those before a traded bar have been divided too
    changes: dict[str, str]  # a sentence for each bar that differs otherwise, by its time


def revision_of(stored: StoredPolicy, history: Series, now: Series, until: np.datetime64) -> Revision:
    """Compare a symbol's history with its file. The journal has passed the times up to `until`."""
    _, traded, read = np.intersect1d(history.time, now.time, assume_unique=True, return_indices=True)
    changes = _other_times(stored, history, now, until)
    if not len(traded):
        return Revision(1.0, {}, changes)
    before, after = price_table(history)[traded], price_table(now)[read]
    logs = np.log(before / after)
    slack = _slack(history, now.symbol, logs[:, 3], after[:, 3])
    runs = _runs(logs, slack, has_range=np.ptp(after[0]) > 0)
    levels, steps = [float(np.median(logs[run, 3])) for run in runs], {}
    for (earlier, later), (high, low) in zip(pairwise(runs), pairwise(levels), strict=True):
        rows = [earlier[-1], later[0]]
        in_history = float(np.diff(np.log(history.column(FACTOR)[traded[rows]]))[0])
        # A file of raw prices lacks what was declared, or what an earlier file had.
        if abs(high - low) <= slack or abs(high - low + in_history) <= slack:
            continue
        adds_jump = abs(high - low) > LEAST_JUMP and np.ptp(np.log(after[rows, 3])) > np.ptp(np.log(before[rows, 3]))
        if not (adds_jump and history.venue.literal):  # which keeps no record of a declared split
            steps[history.time[traded[later[0]]]] = math.nan if adds_jump else math.exp(high - low)
    if not all(step > 1 for step in steps.values()) and not all(step < 1 for step in steps.values()):
        runs, steps = [max(runs, key=len)], {}  # no adjustment does that, so the other bars have changed

    expected = np.zeros(len(traded))
    for run in runs[::-1]:
        expected[: run[-1] + 1] = np.median(logs[run, 3])
    if runs:
        expected[runs[-1][-1] :] = expected[runs[-1][-1]]
    for row in np.flatnonzero((np.abs(logs - expected[:, None]) > slack).any(axis=1)).tolist():
        role = 3 - int(np.argmax(np.abs(logs[row, ::-1] - expected[row]) > slack))
        changes |= _changed(stored, PRICES[role], now[read[row] :], before[row, role], after[row, role])
    same = (np.abs(expected) <= slack) & np.isclose(history.column(FACTOR)[traded], now.column(FACTOR)[read])
    changes = _other_values(stored, history, now, traded[same], read[same]) | changes
    ratio = float(np.median((before / after)[runs[-1], 3])) if abs(expected[-1]) > slack else 1.0
    return Revision(ratio, steps, changes)


def _slack(history: Series, symbol: str, logs: Floats, closes: Floats) -> float:
    """Give how far two logarithms of the same price may be apart. Refuse closes that are another market's."""
    most, noise = _SAME_MOVES * usual(np.diff(np.log(history.close))), 0.0
    if len(logs) >= _ENOUGH_TO_COMPARE and (noise := float(np.median(np.abs(np.diff(logs))))) > most + _ROUNDING:
        raise FoxrlError(
            f"The file's earlier closes of {symbol} do not move as those that the journal has traded, so nothing was "
            "done. Name the right file; or, if this is the same market, give only its new bars."
        )
    tick = next((10.0**-digits for digits in range(7) if np.allclose(closes, closes.round(digits), 1e-12, 0)), 0.0)
    return _ROUNDING + min(max(1.5 * tick / closes.min(), 6 * noise), 3 * most)


def _runs(logs: Floats, slack: float, has_range: bool) -> list[Integers]:
    """Find the runs of bars whose prices all differ by one factor. A lone bar is none, unless it is as it was."""
    even = np.flatnonzero(np.ptp(logs, axis=1) <= slack)
    runs = filter(len, np.split(even, np.flatnonzero(np.abs(np.diff(logs[even, 3])) > slack) + 1))
    # With so few bars to compare, the first one's four prices have to do.
    first_will_do = len(logs) <= 2 and has_range
    return [run for run in runs if len(run) > 1 or abs(logs[run[0], 3]) <= slack or (first_will_do and not run[0])]


def _other_times(stored: StoredPolicy, history: Series, now: Series, until: np.datetime64) -> dict[str, str]:
    late = np.setdiff1d(now.time[(history.time[0] < now.time) & (now.time <= until)], history.time)
    gone = np.setdiff1d(history.time[(now.time[0] < history.time) & (history.time < now.time[-1])], now.time)
    fates = (
        (gone, "was traded, and is no longer in the file"),
        (late, "came after its time was traded, and is left out"),
    )
    return {
        str(time): f"The bar of {now.symbol} at {iso_time(time, stored.zoned)} {fate}."
        for times, fate in fates
        for time in times
    }


def _other_values(
    stored: StoredPolicy, history: Series, now: Series, traded: Integers, read: Integers
) -> dict[str, str]:
    columns = [("volume", history.volume, now.volume, _SAME_VOLUME)] + [
        (f"column {name!r}", history.features[:, index], now.features[:, index], _ROUNDING)
        for index, name in enumerate(stored.columns)
        if index not in stored.lags
    ]
    found: dict[str, str] = {}
    for what, before, after, share in columns:
        for row in np.flatnonzero(~np.isclose(before[traded], after[read], share, 0)).tolist():
            found |= _changed(stored, what, now[read[row] :], before[traded[row]], after[read[row]])
    return found


def _changed(stored: StoredPolicy, what: str, bars: Series, before: float, after: float) -> dict[str, str]:
    said = f"The {what} of {bars.symbol} at {iso_time(bars.time[0], stored.zoned)} has changed since it was traded"
    return {str(bars.time[0]): f"{said}, from {before:.8g} to {after:.8g}."}
