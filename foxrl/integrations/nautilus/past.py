"""The bars from before a strategy's first live one: those of a file, and those that nautilus sends on request."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars
from foxrl.errors import FoxrlError
from foxrl.integrations.nautilus.stepping import Rows
from foxrl.live.bar import read_history
from foxrl.sim.series import between
from foxrl.store.policy import StoredPolicy
from foxrl.wording import some_of


def read_file(path: str, stored: StoredPolicy, symbols: list[str]) -> Bars:
    """Read the bars of the symbols that are traded."""
    bars = read_history(path, stored)
    if len(bars.series) == len(symbols) == 1 and "symbol" not in bars.columns:  # its name is only the file's
        return replace(bars, series=(replace(bars.series[0], symbol=symbols[0]),))
    if not (series := tuple(one for one in bars.series if one.symbol in symbols)):
        raise FoxrlError(
            f"{path} has bars of {some_of(bars.symbols)}, and none of {some_of(symbols)}. Give bar_types as a dict by "
            "the file's symbols."
        )
    return replace(bars, series=series)


class Past:
    def __init__(self, file: Bars | None, bar_ns: int) -> None:
        self._file, self._requested = file, dict[pd.Timestamp, Rows]()
        # Sources may label one daily bar at different hours.
        self._slack = np.timedelta64(bar_ns // 2, "ns")

    def add(self, symbol: str, row: dict[str, object], time: pd.Timestamp) -> None:
        self._requested.setdefault(time, {})[symbol] = row

    def file_before(self, time: pd.Timestamp) -> Bars | None:
        bars = self._file and between(self._file, last=time.to_datetime64() - self._slack)
        return bars if bars and bars.series else None

    def rows_between(self, last: np.datetime64 | None, time: pd.Timestamp) -> list[Rows]:
        """List the bars that are after the policy's last one and before a time. nautilus's replace the file's."""
        first = None if last is None else last + self._slack
        found: dict[pd.Timestamp, Rows] = {}
        if (file := self.file_before(time)) and (file := between(file, first)).series:
            for row in file.to_frame().to_dict("records"):
                found.setdefault(row["time"], {})[row["symbol"]] = {str(key): value for key, value in row.items()}
        for when, rows in self._requested.items():
            if when < time and (first is None or when.to_datetime64() >= first):
                found.setdefault(when, {}).update(rows)
        return [found[when] for when in sorted(found)]
