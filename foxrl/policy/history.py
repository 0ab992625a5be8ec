"""The bars that a policy remembers, and what it needs of a new one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import PRICES, Series
from foxrl.data.calendar import SECOND_NS, bar_length_ns, duration_text
from foxrl.gpu_kernels.records import LOOKBACK, names_of
from foxrl.policy.stored import COLUMNS, StoredPolicy

# A bar's features depend on this many bars, itself included.
HISTORY = LOOKBACK + 1
# A number that went through a CSV parser may differ in its last digits.
_SAME = 1e-12
_FEATURES = names_of("MarketFeature")
_ARRAYS = ("time", *COLUMNS)


def reads(stored: StoredPolicy, feature: str) -> bool:
    """A feature that was constant in training is scaled to 0, and then no value of it can change a decision."""
    return bool(stored.scaling["factor"][_FEATURES.index(feature)])


def joined(earlier: Series, later: Series) -> Series:
    return Series(later.symbol, *(np.concatenate([getattr(earlier, name), getattr(later, name)]) for name in _ARRAYS))


def from_table(symbol: str, times: Sequence[int], table: NDArray[np.float64]) -> Series:
    """Times in nanoseconds, and rows of the four prices, the volume and the user's features."""
    time = np.array(times, np.int64).view("datetime64[ns]")
    return Series(symbol, time, table[:, 0], table[:, 1], table[:, 2], table[:, 3], table[:, 4], table[:, 5:])


def table_width(stored: StoredPolicy) -> int:
    return len(COLUMNS) - 1 + len(stored.feature_names)


def to_table(series: Series) -> NDArray[np.float64]:
    return np.column_stack([getattr(series, name) for name in COLUMNS])


def lead_in(stored: StoredPolicy, series: Series) -> Series:
    """The stored bars before a series that begins with one of the run's first test bars; no bars for any other."""
    for known in sorted(stored.lead_ins, key=lambda one: one.symbol != series.symbol):
        if known.time[-1] == series.time[0] and all(
            abs(getattr(series, name)[0] / getattr(known, name)[-1] - 1) <= _SAME for name in PRICES
        ):
            return known[:-1]
    return series[:0]


def other_bar_length(stored: StoredPolicy, series: Series) -> str | None:
    """A warning, if the bars are clearly longer or shorter than those of training."""
    length, trained = bar_length_ns(series.time), round(stored.bar_seconds * SECOND_NS)
    if not length or trained / 1.25 <= length <= trained * 1.25:
        return None
    return (
        f"The policy was trained on {duration_text(trained)} bars, and these are {duration_text(length)} bars. What it "
        "learned is unlikely to apply: give it bars of the length that it was trained on."
    )


def other_inputs(stored: StoredPolicy, series: Series) -> str | None:
    """A warning, if the bars lack something that the training bars had, or have opens where those had none."""
    # Unlike a constant range or volume, the gap is not scaled away: with closes alone it is the bar's whole return.
    if not reads(stored, "range") and (series.open != series.close).any():
        return (
            "The policy was trained on closes alone, and these bars have opens too, so it sees other inputs than it "
            "learned from. Give it only the closes."
        )
    lacking = ["volumes"] * (reads(stored, "volume") and not series.volume.any())
    lacking += ["highs and lows"] * (reads(stored, "range") and not (series.high > series.low).any())
    if not lacking:
        return None
    return (
        f"The policy was trained with {' and with '.join(lacking)}, and these bars have none, so it sees other inputs "
        "than it learned from. Give bars that have them."
    )
