"""Finds a column that holds later returns as it is, in its change, or in its ratio to the close. Scans every symbol."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import scipy

from foxrl.data.bars import Floats, Series
from foxrl.data.leaks.measures import FURTHEST_BAR, Leak, changes, design_effect, innovations, later_return, ranked

# A correlation is a leak if it is this large, and also this many standard errors from 0.
_MIN_CORRELATION, _MIN_SLOW_CORRELATION, _MIN_T = 0.3, 0.5, 6.0
# Within its own sample, a wandering column such as the price seems to predict a reversal, by up to this many standard
# errors. It does so in every symbol, so pooling them does not shrink that.
_BIAS_T = 2.5
_HORIZONS = np.array([1, 2, 5, 10, 20, 50, 100, 250])
_MOST_ROWS, _LEAST_ROWS_EACH = 100_000, 1000
_MOST_THREADS = 8
_VIEWS = ("its value", "its change", "its ratio to the close")


def direct_leaks(parts: list[Series], columns: dict[str, int]) -> Iterator[Leak]:
    share = max(_MOST_ROWS // len(parts), _LEAST_ROWS_EACH)
    parts = sorted((part[-share:] for part in parts), key=len)
    counts = np.array([len(part) for part in parts])
    returns = [ranked(innovations(part)) for part in parts]
    times = np.unique(np.concatenate([part.time for part in parts]), return_inverse=True)[1]
    # How many symbols move as one, in effect, beside each; and how many have a bar beside each.
    alike, beside = (design_effect(times, values) - 1 for values in (np.concatenate(returns), np.ones(len(times))))

    # Symbols of one length go through NumPy as one array.
    batches = np.split(np.arange(len(parts)), np.flatnonzero(np.diff(counts)) + 1)
    sizes = [scipy.fft.next_fast_len(int(counts[batch[0]]) + FURTHEST_BAR + 1, real=True) for batch in batches]
    spectra = [scipy.fft.rfft([returns[at] for at in batch], size) for batch, size in zip(batches, sizes, strict=True)]

    def scan(name: str, index: int) -> list[Leak]:
        ahead = np.empty((len(parts) + 1, len(_VIEWS), FURTHEST_BAR))
        moving = np.empty(len(parts) + 1)
        views: list[list[Floats]] = [[] for _ in _VIEWS]
        for batch, size, spectrum in zip(batches, sizes, spectra, strict=True):
            column = np.array([parts[at].features[:, index] for at in batch])
            change = changes(column)
            for view, values in enumerate(map(ranked, (column, change, column / [parts[at].close for at in batch]))):
                sums = scipy.fft.irfft(scipy.fft.rfft(values, size).conj() * spectrum, size)
                ahead[batch, view] = sums[:, 1 : FURTHEST_BAR + 1] / column.shape[1]
                views[view].append(values.ravel())
            moving[batch] = np.mean(change != 0, axis=1)
        # Each symbol alone, since a leak in one is lost among many honest ones; then all together, for short series.
        ahead[-1], moving[-1] = (np.average(values[:-1], axis=0, weights=counts) for values in (ahead, moving))
        noise = np.outer(_MIN_T / np.sqrt(np.append(counts, counts.mean())), np.ones(len(_VIEWS)))
        for view, values in enumerate(map(np.concatenate, views) if len(parts) > 1 else ()):
            rows = len(times) / (1 + (design_effect(times, values) - 1) * alike / max(beside, 1))
            bias = _BIAS_T * max(float(np.mean(values[1:] * values[:-1])), 0.0) / np.sqrt(counts.mean())
            noise[-1, view] = min(noise[-1, view], _MIN_T / np.sqrt(rows) + bias)
        return [*_strongest(name, ahead, moving, noise)]

    # NumPy sorts and transforms without Python's lock.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        yield from chain.from_iterable(threads.map(scan, columns, columns.values()))


def _strongest(name: str, ahead: Floats, moving: Floats, noise: Floats) -> Iterator[Leak]:
    """Yield the strongest leak. `ahead` is [groups of symbols, views, bars later]: correlations with a bar's return."""
    peaks = np.abs(ahead).max(axis=2)
    found = np.cumsum(ahead, axis=2)[:, :, _HORIZONS - 1] / np.sqrt(_HORIZONS)
    found[:, :, 0] = np.take_along_axis(ahead, np.abs(ahead).argmax(axis=2)[:, :, None], axis=2)[:, :, 0]
    # An honest signal that moves slowly also adds up to a fair correlation over many bars. But its change says far
    # less about any one later bar than its level does, where a leak's change holds the bar that it has just seen.
    # That says nothing of a column that moves in rare steps, as a day's figure joined onto its bars does.
    is_slow = (moving > 0.5) & (peaks[:, 1] < np.maximum(peaks[:, 0] / 2, noise[:, 1]))
    least = np.where(is_slow[:, None] & (_HORIZONS > 1), _MIN_SLOW_CORRELATION, _MIN_CORRELATION)
    found *= np.abs(found) > np.maximum(least[:, None], noise[:, :, None] * np.sqrt(_HORIZONS))
    if found.any():
        group, view, horizon = np.unravel_index(np.abs(found).argmax(), found.shape)
        first = 1 if horizon else int(np.abs(ahead[group, view]).argmax()) + 1
        correlation = float(np.clip(found[group, view, horizon], -1, 1))
        yield Leak(name, correlation, _VIEWS[view], later_return(first, int(_HORIZONS[horizon])))
