"""The table in a DataFrame, or in a Parquet or Feather file."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from foxrl.data.reading.files import Budget
from foxrl.data.reading.header import split_labels
from foxrl.data.reading.notes import NoBarsError
from foxrl.data.reading.table import Column, Table, column_of, is_text
from foxrl.errors import FoxrlError

_CELL_BYTES, _ITEM_BYTES = 8, 32
# No time, symbol or number is longer. A remark may be, and a file that stores it once may repeat it in every row.
_LONGEST_TEXT = 200
_LONGEST_TIME = 40
_FRAME_MAGIC = (0xFD2FB528, 0x184D2204)  # of zstd and of LZ4


def read_arrow(data: bytes, label: str, budget: Budget) -> Table:
    """The table in a Parquet or Feather file, counted at the size that it states before any of it is unpacked."""
    name, read = ("Parquet", _parquet_parts) if data.startswith(b"PAR1") else ("Feather", _feather_parts)
    try:
        # Unlike a loop, map lets go of each part before the next is unpacked.
        parts = list(map(lambda part: _with_short_texts(part, label, budget), read(data, label, budget)))  # noqa: C417
        frame = pa.concat_tables(parts, promote_options="default").to_pandas() if parts else pd.DataFrame()
    except FoxrlError:
        raise
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise FoxrlError(f"{label}: this {name} file is damaged or cut off ({error}). Save it again.") from None
    return read_frame(frame, label)


def _parquet_parts(data: bytes, label: str, budget: Budget) -> Iterator[pa.Table]:
    about = pyarrow.parquet.read_metadata(pa.BufferReader(data))
    groups = [about.row_group(index) for index in range(about.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(about.num_columns)]
    cells = about.num_rows * about.num_columns
    in_lists = sum(one.num_values for one in chunks) - cells
    stated = max(sum(group.total_byte_size for group in groups), cells * _CELL_BYTES + in_lists * _ITEM_BYTES)
    budget.spend(stated - len(data), label)
    # Text stays in its dictionary until it is cut short. Text that is stored by its differences has none.
    texts = [one for one in chunks if one.physical_type == "BYTE_ARRAY"]
    by_difference = {one.path_in_schema for one in texts if any(name.startswith("DELTA") for name in one.encodings)}
    coded = {one.path_in_schema for one in texts} - by_difference
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), read_dictionary=_with_long_texts(data, sorted(coded)))
    for batch in file.iter_batches(batch_size=256 if by_difference else 1 << 20):
        yield pa.Table.from_batches([batch])


def _with_long_texts(data: bytes, columns: list[str]) -> list[str]:
    """The columns with long texts; short ones are quicker read as they are. A group's first row has its dictionary."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), read_dictionary=columns)
    short = {name for name in columns if name in file.schema_arrow.names}
    for group in range(file.num_row_groups):
        for row in itertools.islice(file.iter_batches(1, [group], sorted(short)), 1):
            short -= {name for name, cells in zip(row.schema.names, row.columns, strict=True) if not _is_short(cells)}
    return sorted(set(columns) - short)


def _is_short(cells: pa.Array) -> bool:
    is_coded_text = pa.types.is_dictionary(cells.type) and is_text(cells.dictionary)
    return is_coded_text and 0 < (pc.max(pc.binary_length(cells.dictionary)).as_py() or 0) <= _LONGEST_TIME


def _feather_parts(data: bytes, label: str, budget: Budget) -> Iterator[pa.Table]:
    if not data.startswith(b"ARROW1"):  # Feather's older format has no compression.
        yield pyarrow.feather.read_table(pa.BufferReader(data))
        return
    fragment = pyarrow.dataset.IpcFileFormat().make_fragment(pa.py_buffer(data))
    # The only statement of a compressed buffer's size is the word before it.
    words = np.frombuffer(data, "<i8", len(data) // 8)
    sizes = words[:-1][np.isin(words.view("<u4")[2::2], _FRAME_MAGIC)]
    stated = int(sizes[(sizes > 0) & (sizes < 1 << 40)].sum())
    cells = fragment.count_rows() * len(fragment.physical_schema)
    budget.spend(max(stated, cells * _CELL_BYTES) - len(data), label)
    file = pa.ipc.open_file(pa.BufferReader(data))
    for index in range(file.num_record_batches):
        yield pa.Table.from_batches([file.get_batch(index)])


def _with_short_texts(table: pa.Table, label: str, budget: Budget) -> pa.Table:
    """The table with texts cut short and decoded. Lists and records, which no bar needs, are emptied."""
    for index, column in enumerate(table.columns):
        if pa.types.is_nested(column.type):
            short = pa.chunked_array([pa.nulls(len(column), pa.string())])
        elif pa.types.is_dictionary(column.type) and len(column):
            short = pa.chunked_array([_decoded(chunk, label, budget) for chunk in column.chunks])
        elif (short := _cut_short(column)) is column:
            continue
        table = table.set_column(index, table.field(index).name, short)
    return table


def _decoded(cells: pa.DictionaryArray, label: str, budget: Budget) -> pa.Array:
    values = _cut_short(cells.dictionary)
    if is_text(values) or pa.types.is_binary(values.type):
        size = pc.sum(pc.binary_length(values).take(cells.indices)).as_py() or 0
        budget.spend(size - values.nbytes - len(cells) * _CELL_BYTES, label)
    return values.take(cells.indices)


def _cut_short(cells: Column) -> Column:
    is_binary = pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type)
    if not (is_binary or is_text(cells)) or (pc.max(pc.binary_length(cells)).as_py() or 0) <= _LONGEST_TEXT:
        return cells
    return (pc.binary_slice if is_binary else pc.utf8_slice_codeunits)(cells, 0, _LONGEST_TEXT)


def read_frame(frame: pd.DataFrame, label: str) -> Table:
    """The table in a DataFrame. The index comes first, unless it only numbers the rows."""
    if frame.empty:
        raise NoBarsError(f"{label}: has no rows with a time and a price.")
    names, tickers = split_labels(list(frame.columns), label)
    columns = [_column(frame.iloc[:, index]) for index in range(frame.shape[1])]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if not _only_counts(level) and level.name not in names]
    index_names = ["" if level.name is None else str(level.name) for level in levels]
    names, tickers = names and index_names + names, tickers and [""] * len(levels) + tickers
    return Table(label, names, [*map(_column, levels), *columns], np.arange(1, len(frame) + 1), "row", tickers)


def _only_counts(level: pd.Index) -> bool:
    return level.name is None and pd.api.types.is_integer_dtype(level) and level.max() < 10**7


def _column(values: "pd.Series[Any] | pd.Index[Any]") -> Column:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = pd.PeriodIndex(values).to_timestamp()
    if not (isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object or values.dtype.kind in "mc"):
        with suppress(pa.ArrowException, TypeError):
            array = pa.array(values, from_pandas=True)
            if not (pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType)):
                return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
    return column_of(values.tolist())
