"""A short sample of a file's prices, by which two runs are seen to share them.

Other columns, another period or longer bars leave some of the same closes on the same days. Each pair of a day and a
close is hashed, and the smallest hashes are kept, so two files that overlap keep the same ones.
"""

import numpy as np

from foxrl.data.bars import Bars
from foxrl.data.calendar import DAY_NS, nanoseconds

_KEPT = 512


def sketch_of(bars: Bars) -> str:
    days = np.concatenate([nanoseconds(one.time) // DAY_NS for one in bars.series]).astype(np.uint64)
    with np.errstate(over="ignore"):
        closes = np.concatenate([one.close for one in bars.series]).astype(np.float32).view(np.uint32)
    mixed = (days << np.uint64(32) | closes) * np.uint64(0x9E3779B97F4A7C15)
    hashes = ((mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(16)
    smallest = np.unique(np.partition(hashes, min(8 * _KEPT, len(hashes) - 1))[: 8 * _KEPT])[:_KEPT]
    return "".join(f"{value:012x}" for value in smallest.tolist())


def share_prices(first: str, second: str) -> bool:
    """Whether half or more of the smaller one's prices are in the other."""
    ours, theirs = ({int(text[i : i + 12], 16) for i in range(0, len(text), 12)} for text in (first, second))
    # Above the largest hash of a full sample, it says nothing.
    limit = min(max(one) if len(one) == _KEPT else np.inf for one in (ours, theirs))
    return 2 * len(ours & theirs) >= max(min(sum(value <= limit for value in one) for one in (ours, theirs)), 1)
