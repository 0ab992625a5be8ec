"""A short sample (bottom-k MinHash) of a file's prices, by which two runs are seen to share them.

Other columns, another period or longer bars leave some of the same opens and closes on the same days. Each pair of a
day and a price is hashed, and the smallest hashes are kept, so two files that overlap keep the same ones.
"""

import numpy as np

from foxrl.data.bars import Bars
from foxrl.data.calendar import DAY_NS, nanoseconds

_KEPT, _FEW = 512, 8


def sketch_of(bars: Bars) -> str:
    # A week's bar is dated by its first day or its last, so only its open or only its close is that day's.
    days = np.concatenate([nanoseconds(one.time) // DAY_NS for one in bars.series]).astype(np.uint64)
    with np.errstate(over="ignore"):
        prices = np.hstack([np.array([one.open, one.close], np.float32) for one in bars.series]).view(np.uint32)
    mixed = (days << np.uint64(32) | prices).ravel() * np.uint64(0x9E3779B97F4A7C15)
    hashes = ((mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(16)
    hashes.sort()  # prices on a coarse tick repeat many times a day
    smallest = hashes[np.append(True, hashes[1:] != hashes[:-1])][:_KEPT]
    return "".join(f"{value:012x}" for value in smallest.tolist())


def share_prices(first: str, second: str, least: float = 0.5, if_unknown: bool = False) -> bool:
    """Say whether that share of the smaller one's prices is in the other. If it is far smaller, that is unknown."""
    ours, theirs = ({int(text[i : i + 12], 16) for i in range(0, len(text), 12)} for text in (first, second))
    # Above the largest hash of a full sample, it says nothing.
    limit = min(max(one) if len(one) == _KEPT else np.inf for one in (ours, theirs))
    compared = min(sum(value <= limit for value in one) for one in (ours, theirs))
    if compared < _FEW and not ours & theirs:
        return if_unknown
    return len(ours & theirs) >= least * compared
