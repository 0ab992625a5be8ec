"""A run's own bars, within a file that has gained rows at its end since."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from foxrl.data.bars import Bars
from foxrl.data.calendar import nanoseconds
from foxrl.store.folder import stored_record


def without_later_rows(bars: Bars, run: Path) -> Bars:
    """Cut each symbol where it ended when the run began. The digest shows whether these are the run's bars."""
    data = stored_record(run)["data"]
    # A symbol that the record does not name, as a renamed file's, goes by the count of the run's bars.
    times = np.sort(np.concatenate([nanoseconds(one.time) for one in bars.series]))
    ends, last = data["ends"], times[np.clip(data["bars"], 1, len(times)) - 1]
    kept = [one[: np.count_nonzero(nanoseconds(one.time) <= ends.get(one.symbol, last))] for one in bars.series]
    series = tuple(one for one in kept if len(one))
    return replace(bars, series=series) if series else bars
