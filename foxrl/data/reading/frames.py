"""DataFrames, and the Parquet and Feather files that hold them, as tables."""

import ast
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from foxrl.data.reading.files import Budget
from foxrl.data.reading.table import Column, Table, column_of
from foxrl.data.reading.vocabulary import role_of
from foxrl.errors import FoxrlError

_CELL_BYTES = 8
_DAMAGE = (pa.ArrowException, OSError, KeyError, TypeError, ValueError)


def read_parquet(data: bytes, label: str, budget: Budget) -> Table:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        stated = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
        budget.spend(max(0, stated - len(data), about.num_rows * about.num_columns * _CELL_BYTES - len(data)), label)
        frame = file.read().to_pandas()
    except FoxrlError:
        raise
    except _DAMAGE as error:
        raise FoxrlError(f"{label}: this Parquet file is damaged or cut off ({error}). Save it again.") from None
    return read_frame(frame, label)


def read_feather(data: bytes, label: str, budget: Budget) -> Table:
    try:
        if data.startswith(b"ARROW1"):  # The older format has no compression.
            fragment = pyarrow.dataset.IpcFileFormat().make_fragment(pa.py_buffer(data))
            budget.spend(max(0, fragment.count_rows() * len(fragment.physical_schema) * _CELL_BYTES - len(data)), label)
        frame = pyarrow.feather.read_table(pa.BufferReader(data)).to_pandas()
    except FoxrlError:
        raise
    except _DAMAGE as error:
        raise FoxrlError(f"{label}: this Feather file is damaged or cut off ({error}). Save it again.") from None
    return read_frame(frame, label)


def read_frame(frame: pd.DataFrame, label: str) -> Table:
    """The index comes first, unless it only numbers the rows."""
    if frame.empty:
        raise FoxrlError(f"{label}: has no rows with a time and a price.")
    names, tickers = split_labels(list(frame.columns), label)
    columns = [_column(frame.iloc[:, index]) for index in range(frame.shape[1])]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if not _only_counts(level) and level.name not in names]
    index_names = ["" if level.name is None else str(level.name) for level in levels]
    return Table(
        label,
        index_names + names if names else [],
        [_column(level) for level in levels] + columns,
        np.arange(1, len(frame) + 1),
        unit="row",
        tickers=[""] * len(levels) + tickers if tickers else [],
    )


def split_labels(labels: list[Any], source: str) -> tuple[list[str], list[str]]:
    """Column names, and the ticker of each if the labels have two levels. No names if the labels only count."""
    if [str(label) for label in labels] == [str(index) for index in range(len(labels))]:
        return [], []
    labels = [_as_tuple(label) for label in labels]
    if not any(isinstance(label, tuple) for label in labels):
        return [str(label) for label in labels], []
    if any(isinstance(label, tuple) and len(label) != 2 for label in labels):
        raise FoxrlError(f"{source}: the columns have more than two levels. Keep one for fields and one for symbols.")
    pairs = [tuple(map(str, label)) if isinstance(label, tuple) else (str(label), "") for label in labels]
    scores = [
        len({role_of(pair[level]) for pair in pairs if pair[1] and len(pair[level]) > 1} - {None}) for level in (0, 1)
    ]
    if scores[1] > scores[0]:
        pairs = [pair[::-1] if pair[1] else pair for pair in pairs]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _as_tuple(label: Hashable) -> Hashable:
    """Formats with flat names keep a two-level label as the text of a tuple."""
    if isinstance(label, str) and label.startswith("('") and label.endswith("')"):
        try:
            return ast.literal_eval(label)
        except (ValueError, SyntaxError):
            pass
    return label


def _only_counts(level: pd.Index) -> bool:
    return level.name is None and pd.api.types.is_integer_dtype(level) and level.max() < 10**7


def _column(values: "pd.Series[Any] | pd.Index[Any]") -> Column:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = pd.PeriodIndex(values).to_timestamp()
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object or values.dtype.kind in "mc":
        return column_of(values.tolist())
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError):
        return column_of(values.tolist())
    if pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
        return column_of(values.tolist())
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
