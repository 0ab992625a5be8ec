"""A finished run in Python: as a command returns it, or read back from its folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from foxrl.data.splits import Fold
from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, read_json
from foxrl.report.csv_text import as_text
from foxrl.sim.accounts import basket, from_cash
from foxrl.sim.portfolio import BRACKET
from foxrl.stats.notebook import STATS, Performance
from foxrl.store.folder import EQUITY, PORTFOLIO, SUMMARY, TRADES, WEIGHTS, resuming, stored_config

FORECASTS = "forecasts.csv"
# Of the tables' columns, but for the times. Inference would take the symbol 007 for a number.
_FLOATS = ("equity", "position", "units", "entry_price", "exit_price", "fees", "borrow", "profit", "timing", "cash")
_TYPES = dict.fromkeys(_FLOATS, "float64") | dict.fromkeys(("split", "symbol", "side", "exit_reason"), "string")
_TYPES |= {"action": "int64", "bars_held": "int32", "open": "bool", "forecast": "float32"}
_TYPES |= dict.fromkeys((*BRACKET, "gross", "net"), "float64")


@dataclass(frozen=True, eq=False)
class Run(Performance):
    """A run's folder and its summary.json. `equity`, `trades` and `portfolio` have all the splits, as their files do.

    `stats`, `returns`, `plot()`, `weights` and `forecasts` are of the test split.
    """

    run_dir: Path
    summary: dict[str, Any]
    _tables: Mapping[str, pd.DataFrame]  # by the names of their files
    _cash: float

    @property
    def equity(self) -> pd.DataFrame:
        """A row for each bar of each symbol."""
        return self._tables[EQUITY]

    @property
    def trades(self) -> pd.DataFrame:
        return self._tables[TRADES]

    @property
    def portfolio(self) -> pd.DataFrame | None:
        """A shared account's equity and its gross and net exposure, at each time. None for separate accounts."""
        return self._tables.get(PORTFOLIO)

    @cached_property
    def weights(self) -> pd.DataFrame:
        """Times by symbols: the weights that a shared account ordered, with NaN for none, or separate ones' sizes."""
        return self._wide(WEIGHTS, "weight") if WEIGHTS in self._tables else self._wide(EQUITY, "position")

    @cached_property
    def forecasts(self) -> pd.DataFrame | None:
        """Times by symbols, with NaN where a symbol could not be traded. None if the strategy makes no forecast."""
        return self._wide(FORECASTS, "forecast") if FORECASTS in self._tables else None

    @cached_property
    def folds(self) -> pd.DataFrame:
        """A row for each of a study's folds, or one for any other run: its periods, its setting and its result."""
        splits, setting = self.summary["splits"], self.summary.get("policy", {}).get("setting", {})
        only = {name: {end: split[end] for end in ("start", "end")} for name, split in splits.items()}
        only |= {"setting": setting} | {key: splits["test"][key] for key in ("total_return", "sharpe", "trades")}
        rows = [*map(_fold_row, self.summary["study"]["folds"] if "study" in self.summary else [only])]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="fold"))

    def _test(self, name: str) -> pd.DataFrame:
        return self._tables[name][self._tables[name]["split"] == "test"]

    def _wide(self, name: str, column: str) -> pd.DataFrame:
        return self._test(name).pivot(index="time", columns="symbol", values=column)

    @cached_property
    def _curve(self) -> "pd.Series[float]":
        rows = self._test(EQUITY if self.portfolio is None else PORTFOLIO)
        accounts = [own for _, own in rows.groupby("symbol", sort=False)] if "symbol" in rows else [rows]
        times = [own["time"].to_numpy("M8[ns]") for own in accounts]
        curve = basket(times, [from_cash(own["equity"].to_numpy(), self._cash) for own in accounts])
        return pd.Series(curve, pd.DatetimeIndex(rows["time"].unique(), name="time").sort_values())

    @property
    def _metrics(self) -> Mapping[str, Any]:
        """Give None for a figure that an earlier release did not make."""
        return dict.fromkeys(STATS) | self.summary["splits"]["test"]

    @property
    def _headline(self) -> str:
        return str(self.summary["diagnosis"]["headline"])

    def __repr__(self) -> str:
        return f"Run({self.run_dir}: {self._headline})"


def _fold_row(fold: Mapping[str, Any]) -> dict[str, Any]:
    periods = {f"{name}_{end}": pd.Timestamp(time) for name in Fold._fields for end, time in fold.get(name, {}).items()}
    return periods | {key: value for key, value in fold.items() if key not in Fold._fields}


def load_run(run_dir: str | os.PathLike[str]) -> Run:
    """Read back what `train`, `study` or `evaluate` returned for that folder. Nothing is imported or changed."""
    folder = Path(run_dir).expanduser().absolute()
    config, summary = stored_config(folder, "run_dir"), read_summary(folder)
    names = [EQUITY, TRADES, *(name for name in (PORTFOLIO, WEIGHTS, FORECASTS) if (folder / name).exists())]
    return Run(folder, summary, {name: read_table(folder / name, summary) for name in names}, config.env.cash)


def read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / SUMMARY).is_file():
        how = f"Go on with: {own}" if (own := resuming(folder)) else "Give its command again, with a new run_dir."
        raise FoxrlError(f"{folder} has no {SUMMARY}, so the run has not finished. {how}")
    return read_json(folder / SUMMARY)


def read_table(path: Path, summary: dict[str, Any]) -> pd.DataFrame:
    try:
        splits = summary["splits"].values()
        symbols = {as_text(symbol): symbol for split in splits for symbol in split["symbols"]}
        time = pa.timestamp("ns", "UTC" if pd.Timestamp(summary["splits"]["test"]["start"]).tz else None)
        types = pyarrow.csv.ConvertOptions(
            column_types=_TYPES | dict.fromkeys(("time", "entry_time", "exit_time"), time)
        )
        lines = pyarrow.csv.ParseOptions(newlines_in_values=True)
        with path.open("rb") as file:  # pyarrow takes only a path that is UTF-8
            table = pyarrow.csv.read_csv(file, None, lines, types).to_pandas()
        return table.assign(symbol=table["symbol"].replace(symbols)) if "symbol" in table else table
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} cannot be read ({error}). Restore it from a copy, or resume the run.") from None
