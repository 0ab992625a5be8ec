"""Finds a column that seldom changes, and does so where the price turns: swing highs, fractals, a zigzag.

It marks too few bars to correlate much with the returns. But most of them end a move one way and begin one the other
way. An honest event may foretell a move as well, and passes, since it does not also follow the opposite one.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import scipy

from foxrl.data.bars import Floats, Integers
from foxrl.data.leaks.measures import Leak, LogPrices, changes, later_return

_MOST_CHANGING, _LEAST_AGREEING, _MAX_P_VALUE = 0.5, 0.7, 1e-9
_HORIZONS = (1, 2, 5, 20)
_MOST_ROWS = 100_000


def turning_leaks(sample: list[LogPrices], columns: dict[str, int]) -> Iterator[Leak]:
    rows = slice(-(_MOST_ROWS // len(sample)), None)
    steps = {
        name: [np.sign(changes(one.series.features[rows, index])) for one in sample] for name, index in columns.items()
    }
    steps = {name: own for name, own in steps.items() if np.mean(np.concatenate(own) != 0) <= _MOST_CHANGING}
    for horizon in _HORIZONS if steps else ():
        moves = [_moves(one, rows, horizon) for one in sample]
        for name, side in product(steps, (1, -1)):
            marks = [_marks(own == side, horizon) for own in steps[name]]
            before = np.concatenate([plain[own - horizon] for (plain, _), own in zip(moves, marks, strict=True)])
            after = np.concatenate([clear[own] for (_, clear), own in zip(moves, marks, strict=True)])
            # Symbols that turn at one time may be one event.
            times = np.unique(np.concatenate([one.time[rows][own] for one, own in zip(sample, marks, strict=True)]))
            for way in (1, -1) if len(times) else ():
                share = float(np.mean(after == way))
                p_value = scipy.special.bdtrc(int(share * len(times)) - 1, len(times), 0.5)
                if min(share, np.mean(before == -way)) >= _LEAST_AGREEING and p_value < _MAX_P_VALUE:
                    what = f"its {'rises' if side > 0 else 'falls'}, which come where the price turns,"
                    yield Leak(name, side * way * (2 * share - 1), what, f"the sign of {later_return(1, horizon)}")


def _marks(marked: np.ndarray, horizon: int) -> Integers:
    """The marked bars that have a whole move before and after, and whose later move does not overlap the last one's."""
    bars = np.flatnonzero(marked[:-horizon])
    return bars[np.diff(bars, prepend=0) >= horizon]


def _moves(prices: LogPrices, rows: slice, horizon: int) -> tuple[Floats, Floats]:
    """The side of its median that the return after each bar is on; and the same, but 0 if its innovation disagrees."""
    later = [sums[horizon:] - sums[:-horizon] for sums in (prices.log_close[rows], prices.innovation_sum[rows])]
    plain, innovation = (np.sign(one - np.median(one)) if len(one) else one for one in later)
    return plain, plain * (plain == innovation)
