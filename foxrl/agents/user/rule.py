"""Strategies that give weights and learn nothing: a rule on the frame, or a table made elsewhere."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.run_stats import Progress, RunStats
from foxrl.agents.strategy import Fitted, Job, Task
from foxrl.agents.user.aligning import by_row
from foxrl.agents.user.cutting import check_causal
from foxrl.agents.user.outside import leaks_in, outside_leaks
from foxrl.agents.user.own import OwnStrategy, bars_of, callable_or_refuse, users_code
from foxrl.data.bars import Bars, Floats, Note, Series, timeline
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.sim.market import Contents, Market
from foxrl.sim.simulator import Actions
from foxrl.sim.weights import weights_by_symbol


class _Given(OwnStrategy):
    jobs_a_core = 64

    @abstractmethod
    def weights(self, bars: Bars, where: str) -> Floats:
        """For each row of the frame."""

    def market(self, series: Sequence[Series], backend: Backend, contents: Contents) -> Market:
        return Market(series, cpu_backend(), False, contents)

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, stats: RunStats, show: Progress) -> Fitted:
        stats.learner, found = self.identity, {}
        with stats.timing("training"):
            for job in jobs:
                if (panel := market.panel(job.train)) not in found:
                    found[panel] = self.weights(bars_of(market, job.train), f"on {job.market}, for all its folds")
                    show(len(found) / len(market.panels))
        return _Decided(market, np.concatenate([found[panel] for panel in market.panels]))


class _Decided(Fitted):
    shared = True

    def __init__(self, market: Market, weights: Floats) -> None:
        super().__init__(market)
        self._weights = weights

    def decide(self, tasks: Sequence[Task]) -> Iterator[Actions]:
        for task in tasks:
            found = []
            for rows in task.window:
                first = self.market.first_row(rows)
                own = self._weights[first : first + rows.bars].copy()
                earlier = self._weights[first - rows.start : first]
                # A new account starts with the order that it came too late for.
                if not task.in_market and np.isnan(own[0]) and len(known := earlier[~np.isnan(earlier)]):
                    own[0] = known[-1]
                found.append(own)
            yield found


class Rule(_Given):
    """`rule(frame)` gives each row of `Bars.to_frame()` the share of equity wanted at its close. NaN is no order."""

    def __init__(self, rule: Callable[[pd.DataFrame], Any]) -> None:
        callable_or_refuse(rule, "foxrl.Rule")
        super().__init__(rule)
        self._rule = rule

    def examine(self, bars: Bars) -> list[Note]:
        def compute(some: Bars) -> Floats:
            is_cut = some is not bars
            return self.weights(some, "on the real market" + ", cut short to check it" * is_cut, is_cut)[:, None]

        weights = check_causal(compute, bars, self)
        self.identify_by(_rounded(weights))
        return outside_leaks(compute, weights, bars, self, ("weights",))

    def weights(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        with users_code(self, where):
            given = self._rule(bars.to_frame())
        weights = by_row(given, bars, self, is_cut)
        if weights.shape[1] != 1:
            raise FoxrlError(f"{self} gave {weights.shape[1]} columns. Give one weight for each row of the frame.")
        if np.isinf(weights).any():
            time = np.concatenate([one.time for one in bars.series])[np.isinf(weights).argmax()]
            raise FoxrlError(
                f"{self} gave an infinite weight at {iso_time(time, bars.zoned)}, {where}. Give a finite share of "
                "equity, or NaN for no order."
            )
        return weights[:, 0]


class Weights(_Given):
    """Decisions made elsewhere: a table with a row for each time and a column for each symbol."""

    caveat = (
        "These weights were made elsewhere, so they could not be made again on the null markets or checked on data "
        "cut short. The verdict holds only if each was fixed before the next bar, and none was tuned on these bars."
    )

    def __init__(self, table: Any) -> None:
        super().__init__(table)
        self._table = table

    def examine(self, bars: Bars) -> list[Note]:
        self._weights = weights_by_symbol(bars, _within(self._table, bars))
        self.identify_by(_rounded(np.concatenate(self._weights)))
        self.caveat = Weights.caveat + _left_open(self._weights, bars)
        leaks = leaks_in(np.concatenate(self._weights)[:, None], bars, ("weights",))
        return [Note(f"{leak} So the results may be unreal.", "lookahead") for leak in leaks]

    def weights(self, bars: Bars, where: str) -> Floats:
        return np.concatenate(self._weights)


def _left_open(weights: Sequence[Floats], bars: Bars) -> str:
    """A sentence, if the table stops well before the bars and still holds something."""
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
    """A table without the times that were cut off the bars, as by data.start, a seal or a feature's warm-up."""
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


def _rounded(weights: Floats) -> bytes:
    """Another machine may differ in the last digits."""
    return (np.nan_to_num(weights, nan=np.inf).round(4) + 0.0).tobytes()
