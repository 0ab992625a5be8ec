"""Walk-forward folds: each has the proportions of `data.split`, and their test windows tile the end of the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Series, timeline
from foxrl.data.splits import Rows, Window, window_between
from foxrl.gpu_kernels.records import LOOKBACK
from foxrl.training.inputs import LEAST_SCORED_BARS, LEAST_TRAINING_BARS, usable_bars


class Fold(NamedTuple):
    train: Window
    validation: Window
    test: Window


@dataclass(frozen=True)
class Walk:
    folds: tuple[Fold, ...]
    latest: Fold  # its validation bars end the data, so it has no test bars
    out_of_sample: Window
    cuts: tuple[int, ...]  # where each fold's test bars start among the out-of-sample times, and then their count

    @property
    def test_times(self) -> int:
        return self.cuts[-1]


def default_gap(times: int) -> int:
    """At LOOKBACK, no built-in feature of one window reads a bar of the window before. A short file gives up less."""
    return max(min(LOOKBACK, times // 100), 1)


def walk_forward(series: Sequence[Series], shares: Sequence[float], count: int, gap: int, rolling: bool) -> Walk | None:
    """None if a window would be too short to train or to score on."""
    times = timeline(series)
    scale = (len(times) - 2 * gap) / (shares[0] + shares[1] + count * shares[2])
    train, validation = round(shares[0] * scale), round(shares[1] * scale)
    starts = np.linspace(train + validation + 2 * gap, len(times), count + 1).round().astype(int).tolist()
    if min(train, validation, *np.diff(starts)) < 2:
        return None

    def between(start: int, stop: int) -> Window:
        return window_between(series, times[start], times[stop - 1]) if stop > start else ()

    def fold(start: int, stop: int) -> Fold:
        train_stop = start - 2 * gap - validation
        return Fold(
            between(train_stop - train if rolling else 0, train_stop),
            between(train_stop + gap, start - gap),
            between(start, stop),
        )

    folds, latest = tuple(fold(*ends) for ends in pairwise(starts)), fold(len(times) + gap, 0)
    needs = [(one.train, LEAST_TRAINING_BARS) for one in (*folds, latest)]
    needs += [(window, LEAST_SCORED_BARS) for one in folds for window in (one.validation, one.test)]
    needs.append((latest.validation, LEAST_SCORED_BARS))
    if not all(any(usable_bars((rows,)) >= least for rows in window) for window, least in needs):
        return None
    return Walk(folds, latest, between(starts[0], len(times)), tuple(start - starts[0] for start in starts))


def shifted(window: Window, first_series: int) -> Window:
    """The same bars of a market whose symbols start at that place among the series of many markets."""
    return tuple(Rows(series + first_series, start, stop) for series, start, stop in window)
