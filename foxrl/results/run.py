"""A finished run in Python: as a command returns it, or read back from its folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, read_json
from foxrl.report.csv_text import as_text
from foxrl.store.folder import EQUITY, SUMMARY, TRADES, stored_config

# Of the tables' columns, but for the times. Inference would take the symbol 007 for a number.
_FLOATS = ("equity", "position", "units", "entry_price", "exit_price", "fees", "borrow", "profit", "timing", "cash")
_TYPES = dict.fromkeys(_FLOATS, "float64") | dict.fromkeys(("split", "symbol", "side", "exit_reason"), "string")
_TYPES |= {"action": "int64", "bars_held": "int32", "open": "bool"}


@dataclass(frozen=True, eq=False)
class Run:
    """A run's folder, and its summary.json, equity.csv and trades.csv."""

    run_dir: Path
    summary: dict[str, Any]
    equity: pd.DataFrame
    trades: pd.DataFrame

    def __repr__(self) -> str:
        return f"Run({self.run_dir}: {self.summary['diagnosis']['headline']})"


def load_run(run_dir: str | os.PathLike[str]) -> Run:
    """Read back what `train`, `study` or `evaluate` returned for that folder. Nothing is imported or changed."""
    folder = Path(run_dir).expanduser().absolute()
    stored_config(folder, "run_dir")  # refuses what is not a run
    summary = read_summary(folder)
    return Run(folder, summary, read_table(folder / EQUITY, summary), read_table(folder / TRADES, summary))


def read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / SUMMARY).is_file():
        raise FoxrlError(f"{folder} has no {SUMMARY}, so the run has not finished. Go on with resume={folder}.")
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
