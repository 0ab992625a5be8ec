"""What a symbol's bars show of the fills that were to be had in them (docs/trading-rules.md).

Each rule reads a bar and those before it that a live policy keeps. Under data.literal only fillers are found.
"""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Mask, Series
from foxrl.data.labels import UNIVERSE
from foxrl.gpu_kernels.records import CONSTANTS, LOOKBACK

_LEAST_LIMIT = 0.02  # exchanges' daily limits are no closer to the last close
_ENOUGH = 8  # bars that would have shown an open or a wick
_FOUND: WeakKeyDictionary[Series, NDArray[np.int8] | int] = WeakKeyDictionary()


def halts(one: Series) -> Mask:
    """Find the bars in which nothing traded.

    A filler has no volume and no range, in a series that has had both. It counts if it repeats the last close or
    follows a real bar, so a stretch of closes alone still trades. Where most bars have a volume, a bar with none
    counts too if it repeats the last close, or has no range and follows one with a volume.
    """
    silent = one.volume == 0
    if silent.all() or not silent.any():
        return np.zeros(len(one), bool)
    flat, same = one.high == one.low, np.r_[False, one.close[1:] == one.close[:-1]]
    real = ~silent & ~flat
    fillers = silent & flat & np.logical_or.accumulate(real) & (same | np.r_[False, real[:-1]])
    if one.venue.literal:
        return np.asarray(fillers)
    return np.asarray(fillers | (silent & _mostly(~silent) & (same | (flat & np.r_[False, ~silent[:-1]]))))


def repeats(one: Series) -> Mask:
    """Find the bars that have no range, and the close of the bar before."""
    found = (one.high == one.low) & (not one.venue.literal)
    found[:1] = False
    found[1:] &= one.close[1:] == one.close[:-1]
    return found


def tape(one: Series) -> NDArray[np.int8] | int:
    """Give each bar's TAPE bits of costs.cuh, or 0 if no bar has any."""
    if one not in _FOUND:
        bits = 0 if one.venue.literal or len(one) < 2 else _tape(one)
        if UNIVERSE in one.labels:
            bits = bits | ~one.members * np.int8(CONSTANTS["TAPE_OUTSIDE"])
        _FOUND[one] = bits if isinstance(bits, np.ndarray) and bits.any() else 0
    return _FOUND[one]


def _tape(one: Series) -> NDArray[np.int8] | int:
    ranged, has_body = one.high > one.low, one.open != one.close
    wicks = (one.high > np.maximum(one.open, one.close)) | (one.low < np.minimum(one.open, one.close))
    if ranged.all() and _is_frequent(has_body) and _is_frequent(wicks):
        return 0
    move = np.r_[0, one.close[1:] / one.close[:-1] - 1]
    locked = ~ranged & (np.abs(move) >= _LEAST_LIMIT) & (one.volume > 0) & _mostly(ranged)
    found = {
        "LOCKED_UP": locked & (move > 0),
        "LOCKED_DOWN": locked & (move < 0),
        "NO_OPEN": (_recent(has_body) == 0) & (_recent(ranged & (move != 0)) >= _ENOUGH),
        "NO_WICKS": (_recent(wicks) == 0) & (_recent(has_body) >= _ENOUGH),
    }
    return np.sum([flags * np.int8(CONSTANTS[f"TAPE_{name}"]) for name, flags in found.items()], axis=0, dtype=np.int8)


def _is_frequent(flags: Mask) -> bool:
    """Say, if it is quickly seen, that the latest bars always have some flag once there are enough of them."""
    half = LOOKBACK // 2
    return bool(flags[:_ENOUGH].any() and flags[: len(flags) // half * half].reshape(-1, half).any(axis=1).all())


def _recent(flags: Mask) -> NDArray[np.int32]:
    """Count the flags among the latest bars up to each. A live policy keeps one more than these."""
    counts = np.cumsum(flags, dtype=np.int32)
    counts[LOOKBACK:] -= counts[:-LOOKBACK].copy()
    return counts


def _mostly(flags: Mask) -> Mask:
    return 2 * _recent(flags) > np.minimum(np.arange(1, len(flags) + 1), LOOKBACK)
