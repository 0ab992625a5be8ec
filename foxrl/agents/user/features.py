"""`features=f`: the user's own columns, computed afresh on each market."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.user.aligning import by_row, is_pivot
from foxrl.agents.user.cutting import check_causal
from foxrl.agents.user.outside import outside_leaks
from foxrl.agents.user.own import callable_or_refuse, users_code
from foxrl.data.bars import FRAME_COLUMNS, Bars, Floats, Note, Series
from foxrl.errors import FoxrlError


class Features:
    """`bars` are the real ones with the columns. As with a file's, the bars before all have begun are dropped."""

    def __init__(self, compute: Callable[[pd.DataFrame], Any], source: Bars) -> None:
        callable_or_refuse(compute, "features=")
        self._compute, self.source, self._names = compute, source, tuple[str, ...]()
        tables = self._by_symbol(source, "on the real market")
        if set(self._names) & {*source.feature_names, *FRAME_COLUMNS} or len(set(self._names)) < len(self._names):
            raise FoxrlError(f"{self} gives the columns {', '.join(self._names)}. Give only new ones, each named once.")
        cut_short = partial(self._table, where="on the real market, cut short to check it", is_cut=True)
        values = check_causal(cut_short, source, self, self._names)
        leaks = outside_leaks(cut_short, values, source, self, self._names)
        self._starts = []
        for one, table in zip(source.series, tables, strict=True):
            if not (begun := np.isfinite(table).any(axis=0)).all():
                raise FoxrlError(
                    f"{self} gives {one.symbol} no value of {self._names[begun.argmin()]!r}. Shorten its warm-up, or "
                    "leave that symbol out with data.symbols."
                )
            self._starts.append(int(np.isfinite(table).argmax(axis=0).max()))
        self._times = [one.time[start:] for one, start in zip(source.series, self._starts, strict=True)]
        dropped = [
            Note(f"Bars dropped at the start while the computed features warm up: {sum(self._starts):,}.", "cut")
        ]
        with_columns = replace(
            source, series=self._joined(source.series, tables), feature_names=source.feature_names + self._names
        )
        self.bars = with_columns.noting(*dropped * any(self._starts), *leaks)

    def __repr__(self) -> str:
        return f"features={getattr(self._compute, '__name__', type(self._compute).__name__)}"

    def added_to(self, series: tuple[Series, ...], market: str) -> tuple[Series, ...]:
        """For a null market of the source. It keeps the real one's rows."""
        return self._joined(series, self._by_symbol(replace(self.source, series=series), f"on {market}"))

    def _table(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        with users_code(self, where):
            given = self._compute(bars.to_frame())
        if not isinstance(given, pd.Series | pd.DataFrame) or not (frame := pd.DataFrame(given)).shape[1]:
            raise FoxrlError(f"{self} gave no columns. Give a DataFrame with a row for each of the frame's.")
        if frame.shape[1] > 1 and is_pivot(frame, bars):
            raise FoxrlError(
                f"{self} gave a column for each symbol. Give one for each feature, as .stack().rename(name)."
            )
        names = tuple(map(str, frame.columns))
        if self._names not in ((), names):
            raise FoxrlError(f"{self} gave other columns {where}. Make it give the same ones, whatever the bars.")
        self._names = names
        return by_row(frame, bars, self, is_cut)

    def _by_symbol(self, bars: Bars, where: str) -> list[Floats]:
        return np.split(self._table(bars, where), np.cumsum([*map(len, bars.series)])[:-1])

    def _joined(self, series: tuple[Series, ...], tables: list[Floats]) -> tuple[Series, ...]:
        """A hole repeats the last known value. On a null market a column may begin later, and is zero until then."""
        joined = []
        for one, table, start, time in zip(series, tables, self._starts, self._times, strict=True):
            filled = pd.DataFrame(np.where(np.isfinite(table), table, np.nan)).ffill().fillna(0).to_numpy()
            joined.append(replace(one[start:], time=time, features=np.hstack([one.features, filled])[start:]))
        return tuple(joined)
