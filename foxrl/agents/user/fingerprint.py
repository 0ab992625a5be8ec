"""What a user's function gave for some stored bars, and how much history it needs: both found by running it."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Floats, timeline
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.sim.series import HISTORY, between, read_series, series_content

# From bars to [rows of their frame, columns].
Compute = Callable[[Bars], Floats]

# Of a column's typical size. Sums taken in another order differ by less, also in float32.
_ROUNDING = 1e-5
_STARTS = 6
# A fingerprint has at least that many bars of each symbol, as far as they hold no more than these values in all.
_LEAST_BARS, _MOST_VALUES = 1000, 2**22
# The lookback of a function that never forgets where its bars began.
_ALL_BARS = 2**29


def differs(values: Floats, expected: Floats, whole: Floats) -> NDArray[np.bool_]:
    """Say which values differ by more than rounding. `whole` gives each column's typical size."""
    sizes = np.abs(np.where(np.isfinite(whole), whole, 0))
    allowed = _ROUNDING * sizes.sum(axis=0) / np.maximum(np.count_nonzero(sizes, axis=0), 1)
    return ~np.isclose(values, expected, rtol=_ROUNDING, atol=allowed, equal_nan=True)


def bars_to_keep(lookback: int) -> int:
    """Add a margin to a lookback. It was sampled, and within it an exponential average is only nearly right."""
    return max(3 * lookback, HISTORY)


def measure_lookback(compute: Compute, bars: Bars) -> int:
    """Count the bars after which a function gives the same values, wherever its bars begin."""
    whole, times = compute(bars), timeline(bars.series)
    places = np.searchsorted(times, np.concatenate([one.time for one in bars.series]))

    def settles_after(count: int) -> int:
        """Run it on the last `count` times. The answer is above that count if even its last value is wrong."""
        first = len(times) - count
        try:
            wrong = differs(compute(between(bars, times[first])), whole[places >= first], whole).any(axis=1)
        except FoxrlError:  # a function may need some history to run at all
            return count + 1
        return int(places[places >= first][wrong].max(initial=first - 1)) + 2 - first

    # At random, so that the starts share no phase of a calendar.
    counts = (len(times) * np.random.default_rng(0).uniform(0.25, 0.75, _STARTS)).astype(int) + 1
    lags = np.array([settles_after(count) for count in counts.tolist()])
    if (2 * lags > counts).any():
        return _ALL_BARS
    lookback = int(lags.max())
    while (kept := bars_to_keep(lookback)) < len(times) and settles_after(kept) > kept:
        lookback *= 2
    return lookback


class Fingerprint(NamedTuple):
    bars: Bars
    values: Floats

    @staticmethod
    def of(compute: Compute, bars: Bars, kept_bars: int) -> "Fingerprint":
        """Run a function on each symbol's latest bars, as they will be when they are read back."""
        count = max(kept_bars, min(_LEAST_BARS, _MOST_VALUES // len(bars.series) // (5 + len(bars.feature_names))))
        latest = replace(bars, series=tuple(one[-count:] for one in bars.series))
        return Fingerprint(sample := read_bars(bars_content(latest)), compute(sample))

    def check(self, compute: Compute, who: object, remedy: str) -> None:
        values = compute(self.bars)
        if (wrong := differs(values, self.values, self.values)).any():
            row, column = np.argwhere(wrong)[-1]
            symbol = np.repeat(self.bars.symbols, [*map(len, self.bars.series)])[row]
            time = iso_time(np.concatenate([one.time for one in self.bars.series])[row], self.bars.zoned)
            raise FoxrlError(
                f"{who} now decides otherwise on the run's stored bars: for {symbol} at {time} it gives "
                f"{values[row, column]:.6g}, where it gave {self.values[row, column]:.6g}. {remedy}"
            )

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.bars.digest().encode() + self.values.astype("<f4").tobytes()).hexdigest()

    def content(self) -> dict[str, Any]:
        return bars_content(self.bars) | {"values": self.values}

    @staticmethod
    def read(content: Mapping[str, Any]) -> "Fingerprint":
        return Fingerprint(read_bars(content), content["values"])


def bars_content(bars: Bars) -> dict[str, Any]:
    return {"series": [*map(series_content, bars.series)], "feature_names": bars.feature_names, "zoned": bars.zoned}


def read_bars(content: Mapping[str, Any]) -> Bars:
    series = tuple(map(read_series, content["series"]))
    return Bars(series, tuple(content["feature_names"]), content["zoned"], "the run's stored bars")
