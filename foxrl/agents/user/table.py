"""`foxrl.Weights`: a table of decisions that were made elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.user.given import GivenWeights, rounded
from foxrl.agents.user.lookahead import leaks_in
from foxrl.data.bars import Bars, Floats, Note, timeline
from foxrl.data.calendar import iso_time
from foxrl.sim.weights import weights_by_symbol


class Weights(GivenWeights):
    """Decisions made elsewhere: a table with a row for each time and a column for each symbol."""

    caveat = (
        "These weights were made elsewhere, so they could not be made again on the null markets or checked on data "
        "cut short. The verdict holds only if each was fixed before the next bar, and none was tuned on these bars."
    )

    def __init__(self, table: Any) -> None:
        super().__init__(table)
        self._table = table

    def examine(self, bars: Bars) -> list[Note]:
        self._weights = weights_by_symbol(bars, _within(self._table, bars), self.trading)
        self.identify_by(rounded(np.concatenate(self._weights)))
        self.caveat = Weights.caveat + _left_open(self._weights, bars)
        leaks = leaks_in(np.concatenate(self._weights)[:, None], bars, ("weights",))
        return [Note(f"{leak} So the results may be unreal.", "lookahead") for leak in leaks]

    def weights(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        return np.concatenate(self._weights)


def _left_open(weights: Sequence[Floats], bars: Bars) -> str:
    """Give a sentence of warning if the table stops well before the bars and still holds something."""
    times = timeline(bars.series)
    given = [(one.time[~np.isnan(own)], own[~np.isnan(own)]) for one, own in zip(bars.series, weights, strict=True)]
    if not any(own[-1:].any() for _, own in given):
        return ""
    places = np.searchsorted(times, np.unique(np.concatenate([when for when, _ in given])))
    if (left := len(times) - 1 - places[-1]) <= 2 * np.diff(places).max(initial=1):
        return ""
    return (
        f" They end at {iso_time(times[places[-1]], bars.zoned)}, and their last positions were held for {left:,} more "
        "bars. If that is not meant, end the table with zeros or set data.end."
    )


def _within(table: Any, bars: Bars) -> Any:
    """Drop from a table the times that were cut off the bars, as by data.start, a seal or a feature's warm-up."""
    is_cut = any(note.kind == "cut" for note in bars.remarks)
    if not is_cut or not isinstance(table, pd.DataFrame | pd.Series) or not isinstance(table.index, pd.DatetimeIndex):
        return table
    if (table.index.tz is not None) != bars.zoned or table.index.has_duplicates or table.index.hasnans:
        return table  # which is refused as it is
    first, last = pd.DatetimeIndex(timeline(bars.series)[[0, -1]], tz="UTC" if bars.zoned else None)
    table = (table.tz_convert("UTC") if bars.zoned else table).sort_index().loc[:last]
    # The order that stood at the first bar is given there.
    standing, later = table.loc[:first].ffill().iloc[-1:], table[table.index > first]
    table = pd.concat([standing.rename(index=lambda _: first), later])
    if isinstance(table, pd.Series):
        return table
    # A symbol may have had all its bars, and its weights, in the times that were cut off.
    return table.loc[:, [str(name) in bars.symbols or later[name].fillna(0).any() for name in table.columns]]
