"""`features=f`: the user's own columns, computed afresh on each market and on each live bar."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.user.aligning import by_row, is_pivot
from foxrl.agents.user.calling import callable_or_refuse, name_of, users_code
from foxrl.agents.user.fingerprint import Fingerprint, bars_to_keep, measure_lookback
from foxrl.agents.user.lookahead import check_causal, outside_leaks
from foxrl.data.bars import FRAME_COLUMNS, Bars, Floats, Note, Series
from foxrl.errors import FoxrlError
from foxrl.sim.series import by_symbol, complete, joined

Function = Callable[[pd.DataFrame], Any]


@dataclass(frozen=True, eq=False)
class Features:
    """A function of the frame, with what was learned of it on a run's bars."""

    function: Function
    names: tuple[str, ...] = ()
    lookback: int = 0
    fingerprint: Fingerprint | None = None

    def __repr__(self) -> str:
        return f"features={name_of(self.function)}"

    @staticmethod
    def checked(function: Function, source: Bars) -> "Features":
        """Refuse a function that looks ahead on these bars, or that gives no new columns."""
        callable_or_refuse(function, "features=")
        names = tuple(map(str, Features(function)._frame(source, "on the real market").columns))
        features = Features(function, names)
        if set(names) & {*source.feature_names, *FRAME_COLUMNS} or len(set(names)) < len(names):
            raise FoxrlError(f"{features} gives the columns {', '.join(names)}. Give only new ones, each named once.")
        features._table(source)  # its labels can only be checked on all the bars
        compute = partial(features._table, where="on the real market, cut short to check it", is_cut=True)
        tables = by_symbol(check_causal(compute, source, features, names), source)
        for one, table in zip(source.series, tables, strict=True):
            if not (begun := np.isfinite(table).any(axis=0)).all():
                raise FoxrlError(
                    f"{features} gives {one.symbol} no value of {names[begun.argmin()]!r}. Shorten its warm-up, or "
                    "leave that symbol out with data.symbols."
                )
        lookback = measure_lookback(compute, source)
        return Features(function, names, lookback, Fingerprint.of(compute, source, bars_to_keep(lookback)))

    def applied(self, source: Bars) -> Bars:
        """Add the columns. As with a file's, the bars before all have begun are dropped."""
        series, notes = tuple(map(complete, self.appended(source))), self.leaks(source)
        if dropped := len(source) - sum(map(len, series)):
            notes.insert(0, Note(f"Bars dropped at the start while the computed features warm up: {dropped:,}.", "cut"))
        return replace(source, series=series, feature_names=source.feature_names + self.names).noting(*notes)

    def leaks(self, source: Bars) -> list[Note]:
        return outside_leaks(partial(self._table, is_cut=True), source, self, self.names)

    def on_null(self, source: Bars, real: Sequence[Series], where: str) -> list[Series]:
        """Add the columns to a null market, keeping the real one's rows. A column is zero until it begins."""
        kept = (one[len(one) - len(own) :] for one, own in zip(self.appended(source, where=where), real, strict=True))
        return [
            replace(one, time=own.time, features=np.nan_to_num(one.features))
            for one, own in zip(kept, real, strict=True)
        ]

    def appended(self, new: Bars, histories: Sequence[Series] = (), where: str = "on these bars") -> list[Series]:
        """Add the columns to new bars, and join those to their symbols' histories, which have them already.

        A hole repeats the last known value, and a column is NaN until it begins.
        """
        count, series = len(new.feature_names), []
        histories = histories or [
            replace(one[:0], features=np.empty((0, count + len(self.names)))) for one in new.series
        ]
        for history, one in zip(histories, new.series, strict=True):
            series.append(joined(replace(history, features=history.features[:, :count]), one) if len(history) else one)
        whole, found = replace(new, series=tuple(series)), []
        tables = by_symbol(self._table(whole, where, is_cut=True), whole)
        for history, one, table in zip(histories, series, tables, strict=True):
            table = np.where(np.isfinite(table), table, np.nan)
            table[: len(history)] = history.features[:, count:]
            found.append(replace(one, features=np.hstack([one.features, pd.DataFrame(table).ffill().to_numpy()])))
        return found

    def _table(self, bars: Bars, where: str = "on these bars", is_cut: bool = False) -> Floats:
        if tuple(map(str, (frame := self._frame(bars, where)).columns)) != self.names:
            raise FoxrlError(
                f"{self} gave other columns {where} than {', '.join(self.names)}. Make it give the same ones, whatever "
                "the bars."
            )
        return by_row(frame, bars, self, is_cut)

    def _frame(self, bars: Bars, where: str) -> pd.DataFrame:
        with users_code(self, where):
            given = self.function(bars.to_frame())
        if not isinstance(given, pd.Series | pd.DataFrame) or not (frame := pd.DataFrame(given)).shape[1]:
            raise FoxrlError(f"{self} gave no columns. Give a DataFrame with a row for each of the frame's.")
        if frame.shape[1] > 1 and is_pivot(frame, bars):
            raise FoxrlError(
                f"{self} gave a column for each symbol. Give one for each feature, as .stack().rename(name)."
            )
        return frame

    def content(self) -> dict[str, Any]:
        assert self.fingerprint is not None
        return {"names": self.names, "lookback": self.lookback, "fingerprint": self.fingerprint.content()}

    @staticmethod
    def read(content: Mapping[str, Any], function: Function) -> "Features":
        """Pair what was stored with the function as it is named again. It is refused if its values have changed."""
        callable_or_refuse(function, "features=")
        fingerprint = Fingerprint.read(content["fingerprint"])
        features = Features(function, tuple(content["names"]), content["lookback"], fingerprint)
        remedy = "Give it as it was when the policy was saved, or train a new run."
        fingerprint.check(partial(features._table, is_cut=True), features, remedy)
        return features
