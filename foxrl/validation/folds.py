"""Walk-forward folds: each has the proportions of `data.split`, and their test windows tile the end of the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from foxrl.data.bars import Bars, Series, timeline
from foxrl.data.splits import Fold, Rows, Window, parts_of, split_by_time, window_between
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.market import usable_bars

_MOST_PARTS = 7
# Fewer bars than these, after the warm-up, can neither train an agent nor judge one.
LEAST_BARS = {"train": 60, "validation": 20, "test": 20}


@dataclass(frozen=True)
class Walk:
    folds: tuple[Fold, ...]
    latest: Fold | None  # for the policy that is saved. Its validation bars end the data, so it has no test bars
    out_of_sample: Window
    cuts: tuple[int, ...]  # where each fold's test bars start among the out-of-sample times, and then their count
    # For each fitted fold: all the bars that a forecast may learn from.
    pasts: tuple[Window, ...]

    @property
    def fitted(self) -> tuple[Fold, ...]:
        return (*self.folds, self.latest) if self.latest else self.folds

    @property
    def test_times(self) -> int:
        return self.cuts[-1]


def has_enough(window: Window, split: str) -> bool:
    """Say whether one symbol has enough bars: a few days of many symbols are still a few days of their basket."""
    return any(usable_bars((rows,)) >= LEAST_BARS[split] for rows in window)


def checked_splits(bars: Bars, shares: Sequence[float]) -> Fold:
    splits = split_by_time(bars.series, shares)
    for name, window in splits._asdict().items():
        if not has_enough(window, name):
            longest = max(window, key=lambda rows: usable_bars((rows,)), default=Rows(0, 0, 0))
            enough = max((WARMUP + LEAST_BARS["train"]) / shares[0], LEAST_BARS["test"] / min(shares[1:]))
            raise FoxrlError(
                f"{bars.source} has too few bars: the {name} split gets {longest.bars:,} of one symbol, and needs "
                f"{LEAST_BARS[name] + max(WARMUP - longest.start, 0)} (a symbol's first {WARMUP} bars are its "
                f"warm-up). Give at least {int(enough) + 2:,} bars of a symbol (thousands, to learn anything), or "
                "change data.split."
            )
    return splits


def walk_forward(series: Sequence[Series], shares: Sequence[float], count: int, gap: int, rolling: bool) -> Walk | None:
    """Lay out the folds, or give None if a window would be too short to train or to score on."""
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
    needs = [pair for one in folds for pair in zip(one, Fold._fields, strict=True)]
    if not all(has_enough(*pair) for pair in (*needs, (latest.train, "train"), (latest.validation, "validation"))):
        return None
    pasts = tuple(
        between(start - 2 * gap - validation - train if rolling else 0, start - gap)
        for start in (*starts[:-1], len(times) + gap)
    )
    return Walk(folds, latest, between(starts[0], len(times)), tuple(start - starts[0] for start in starts), pasts)


def rotations(series: Sequence[Series], fold: Fold, past: Window, seeds: int) -> list[tuple[Window, Window]]:
    """Give each seed its training and validation bars, so that every bar trains some of them and tests another.

    The first has the fold's own. Each other one is validated on a part of the fold's training bars, the latest first.
    """
    times, parts = timeline(parts_of(series, fold.train)), min(max(seeds - 1, 3), _MOST_PARTS)
    ends = np.linspace(0, len(times), parts + 1).astype(int)
    found = [(fold.train, fold.validation)]
    for first, stop in [*pairwise(ends)][::-1][: seeds - 1]:
        held = window_between(series, times[first], times[stop - 1]) if stop > first else ()
        apart = {rows.series: rows for rows in held}
        around = [
            piece
            for rows in past
            for piece in (
                (rows._replace(stop=apart[rows.series].start), rows._replace(start=apart[rows.series].stop))
                if rows.series in apart
                else (rows,)
            )
        ]
        train = tuple(piece for piece in around if piece.bars > 1)
        if has_enough(train, "train") and has_enough(held, "validation"):
            found.append((train, held))
    return [found[seed % len(found)] for seed in range(seeds)]
