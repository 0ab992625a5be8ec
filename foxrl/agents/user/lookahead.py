"""The tests of a user's function for look-ahead: on bars that are cut short, and in what it reads from elsewhere."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.agents.user.fingerprint import Compute, differs
from foxrl.data.bars import Bars, Floats, Note, timeline
from foxrl.data.calendar import iso_time
from foxrl.data.leaks import Leak, find_leaks
from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.sim.series import between, by_symbol

Times = NDArray[np.datetime64]

_ANYWHERE, _AT_CHANGES, _BEFORE_MOVES, _EARLY = 8, 16, 4, 5
# After 28 years each date falls on the same weekday again.
_SAME_CALENDAR = np.timedelta64(28 * 365 + 7, "D")
_LEAST_LIKENESS = 0.5


def check_causal(compute: Compute, bars: Bars, who: object, names: tuple[str, ...] = ()) -> Floats:
    """Refuse a function whose earlier values change with later bars. Returns what it gives for all the bars."""
    whole, times = compute(bars), np.concatenate([one.time for one in bars.series])
    if differs(compute(bars), whole, whole).any():
        raise FoxrlError(
            f"{who} gives other values each time that it is called on the same bars, so it cannot be checked for "
            "look-ahead. Seed its random numbers inside it, and keep no state between calls."
        )
    all_times = timeline(bars.series)
    quarter = all_times[len(all_times) // 4]
    for last in _cuts(whole, bars, times, all_times, quarter):
        kept, is_early = np.flatnonzero(times <= last), last < quarter
        try:
            short = compute(between(bars, last=last))
        except FoxrlError:
            if is_early:  # a function may need some history to run at all
                continue
            raise
        wrong = differs(short, whole[kept], whole) & ~(is_early & np.isnan(whole[kept]))
        if wrong.any():
            rows, columns = np.nonzero(wrong)
            first = times[kept[rows]].argmin()
            row, column = kept[rows[first]], columns[first]
            what = f"value of {names[column]!r}" if names else "weight"
            symbol = np.repeat(bars.symbols, [*map(len, bars.series)])[row]
            grouping = " Group by symbol, since the frame has one after another." * (len(bars.series) > 1)
            raise FoxrlError(
                f"{who} looks ahead. Its {what} for {symbol} at {iso_time(times[row], bars.zoned)} is "
                f"{whole[row, column]:.6g}, but {short[rows[first], column]:.6g} if the bars end at "
                f"{iso_time(last, bars.zoned)}. Use only a row and those before it: no negative shift, centred window, "
                f"back-fill or statistic of the whole file.{grouping} For a longer timeframe, use foxrl.join_bars."
            )
    return whole


def _cuts(values: Floats, bars: Bars, times: Times, all_times: Times, quarter: np.datetime64) -> Times:
    """Choose the times to cut at: some anywhere, and others where a rare look ahead gives itself away."""
    generator = np.random.default_rng(0)
    # Early on, only once the symbols of that time are all there: it does no harm to count them.
    begun = max(one.time[0] for one in bars.series if one.time[0] <= quarter)
    usable = (times >= begun) & (times < all_times[-1])

    def drawn(weights: Floats, count: int) -> Times:
        weights = weights * usable
        count = min(count, int(np.count_nonzero(weights)))
        return generator.choice(times, count, replace=False, p=weights / weights.sum()) if count else times[:0]

    # Each column counts alike, however seldom it changes.
    filled = np.nan_to_num(values, nan=np.inf)
    changed = np.vstack([np.zeros(values.shape[1], bool), filled[1:] != filled[:-1]])
    changes = (changed / np.maximum(changed.sum(axis=0), 1)).sum(axis=1)
    next_moves = np.concatenate([np.append(np.diff(np.log(one.close)), 0) for one in bars.series])
    by_move = np.argsort(next_moves * usable)
    early = all_times[len(all_times) >> np.arange(3, 3 + _EARLY)]
    cuts = [
        drawn((times >= quarter).astype(np.float64), _ANYWHERE),
        drawn(changes, _AT_CHANGES),
        times[[*by_move[:_BEFORE_MOVES], *by_move[-_BEFORE_MOVES:]]],
        early,
    ]
    found = np.unique(np.concatenate(cuts))
    return found[found >= begun]


def leaks_in(values: Floats, bars: Bars, names: tuple[str, ...]) -> list[Leak]:
    """Scan `values`, which are [rows of the frame, names], for leaks. A hole repeats the last value."""
    own = by_symbol(np.where(np.isfinite(values), values, np.nan), bars)
    filled = (pd.DataFrame(table).ffill().fillna(0).to_numpy() for table in own)
    series = tuple(replace(one, features=table) for one, table in zip(bars.series, filled, strict=True))
    return find_leaks(replace(bars, series=series, feature_names=names), whole_window(series))


def outside_leaks(compute: Compute, bars: Bars, who: object, names: tuple[str, ...]) -> list[Note]:
    """Note the leaks in what a function that passed `check_causal` looks up outside its frame."""
    values = compute(bars)
    if not (leaks := leaks_in(values, bars, names)):
        return []
    # The same bars in other years and other rows: only a function of the frame gives the same for them.
    times = timeline(bars.series)
    first = times[len(times) // 8]
    parts = between(bars, first).series
    moved = replace(bars, series=tuple(replace(one, time=one.time + _SAME_CALENDAR) for one in parts))
    kept = pd.DataFrame(values[np.concatenate([one.time >= first for one in bars.series])], columns=names)
    try:
        with np.errstate(invalid="ignore", divide="ignore"):
            likeness = kept.rank().corrwith(pd.DataFrame(compute(moved), columns=names).rank())
        leaks = [leak for leak in leaks if not likeness[leak.feature] > _LEAST_LIKENESS]
    except FoxrlError:  # it has nothing for those times
        pass
    return [
        Note(f"{leak} {who} seems to read it from outside its frame, so the results may be unreal.", "lookahead")
        for leak in leaks
    ]
