"""A finished run in Python: made from its results, or read back from its folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, read_json
from foxrl.report.csv_text import as_text
from foxrl.results.split import SplitResult
from foxrl.sim.backtest import trade_table
from foxrl.sim.portfolio import Portfolio
from foxrl.store.folder import EQUITY, PORTFOLIO, SUMMARY, TRADES, WEIGHTS, stored_config

# Of the two tables' columns, but for the times. Inference would take the symbol 007 for a number.
_FLOATS = ("equity", "position", "units", "entry_price", "exit_price", "fees", "borrow", "profit")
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


def tables(results: Sequence[SplitResult]) -> dict[str, pd.DataFrame]:
    """By the names of their files."""
    each = [_tables_of(result) for result in results]
    return {
        name: pd.concat([own[name] for own in each if len(own[name])] or [each[0][name]], ignore_index=True)
        for name in each[0]
    }


def _tables_of(result: SplitResult) -> dict[str, pd.DataFrame]:
    agent, zone = result.agent, "UTC" if result.bars.zoned else None
    symbols, orders = pd.Index([part.symbol for part in agent.parts]), np.concatenate(result.orders)
    bars = pd.DataFrame(
        {
            "split": result.name,
            "symbol": symbols.repeat([*map(len, agent.parts)]),
            "time": pd.DatetimeIndex(np.concatenate([part.time for part in agent.parts]), tz=zone),
            **{name: np.concatenate([getattr(one, name) for one in agent.each]) for name in ("equity", "position")},
        },
        copy=False,
    )
    trades = trade_table(agent.each, zone)
    trades.insert(0, "symbol", symbols.repeat([one.trade_count for one in agent.each]))
    trades.insert(0, "split", result.name)
    if not isinstance(agent, Portfolio):
        return {EQUITY: bars.assign(action=orders.astype("i8")), TRADES: trades}
    account = {"split": result.name, "time": pd.DatetimeIndex(agent.times, tz=zone), "equity": agent.equity}
    return {
        EQUITY: bars,
        TRADES: trades,
        PORTFOLIO: pd.DataFrame(account | agent.exposures()),
        WEIGHTS: bars[["split", "time", "symbol"]].assign(weight=orders),
    }


def load_run(run_dir: str | os.PathLike[str]) -> Run:
    """What `train`, `study` or `evaluate` returned when it wrote that folder. Nothing is imported or changed."""
    folder = Path(run_dir).expanduser().absolute()
    stored_config(folder, "run_dir")  # refuses what is not a run
    if not (folder / SUMMARY).is_file():
        raise FoxrlError(f"{folder} has no {SUMMARY}, so the run has not finished. Go on with resume={folder}.")
    summary = read_json(folder / SUMMARY)
    return Run(folder, summary, _read_table(folder / EQUITY, summary), _read_table(folder / TRADES, summary))


def _read_table(path: Path, summary: dict[str, Any]) -> pd.DataFrame:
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
        return table.assign(symbol=table["symbol"].replace(symbols))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} cannot be read ({error}). Restore it from a copy, or resume the run.") from None
