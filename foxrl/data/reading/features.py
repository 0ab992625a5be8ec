"""The user's feature columns made finite, from earlier bars only."""

import dataclasses

import numpy as np

from foxrl.data.bars import Series
from foxrl.data.calendar import iso_time
from foxrl.data.reading.notes import Notes
from foxrl.errors import FoxrlError


def fill_features(series: Series, names: tuple[str, ...], source: str, zoned: bool, notes: Notes) -> Series:
    """Drop the bars before every feature has begun; later holes repeat the last known value."""
    known = np.isfinite(series.features)
    if known.all():
        return series
    for name, begins in zip(names, np.count_nonzero(known, axis=0), strict=True):
        if not begins:
            raise FoxrlError(
                f"{source}: the feature {name!r} has no value for {series.symbol}. Take it out of data.features=, "
                "or choose other symbols with data.symbols=."
            )
    starts = known.argmax(axis=0)
    start = int(starts.max())
    slowest = f"{series.symbol}, until {names[int(starts.argmax())]} begins"
    notes.count("Bars dropped at the start while features warm up", start, slowest)
    features = series.features.copy()
    for index, name in enumerate(names):
        holes = ~known[start:, index]
        if not holes.any():
            continue
        latest = np.maximum.accumulate(np.where(known[:, index], np.arange(len(series)), 0))
        features[:, index] = features[latest, index]
        first = f"{series.symbol} at {iso_time(series.time[start + holes.argmax()], zoned)}"
        notes.count(f"Empty or infinite values of {name} that repeat its last known value", int(holes.sum()), first)
        if holes[-1] and holes.sum() == len(series) - 1 - latest[-1]:
            notes.say(f"Warning: the feature {name} is empty only at its end, as a column computed from later bars is.")
    return dataclasses.replace(series, features=features)[start:]
