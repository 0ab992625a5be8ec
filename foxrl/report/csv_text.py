"""CSV files that are exact for programs and safe to open in a spreadsheet."""

import csv
import io
import os
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BATCH_ROWS = 2**16


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the frame's columns, without its index, as UTF-8.

    Floats get the fewest digits that read back to the same value of their type, and missing values are empty. Times
    are ISO 8601, in UTC with a Z where they have a zone. Text that a spreadsheet would run as a formula gets a leading
    apostrophe. Nothing is quoted unless some text holds a comma, a quote or a line break; then all text cells are.
    """
    columns = [_cells(column) for _, column in frame.items()]
    needs_quotes = any(
        pc.any(pc.match_substring_regex(column.dictionary, '[,"\r\n]')).as_py()
        for column in columns
        if pa.types.is_dictionary(column.type)
    )
    header = io.StringIO()
    csv.writer(header).writerow(as_text(str(name)) for name in frame.columns)
    options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=_BATCH_ROWS, quoting_style="needed" if needs_quotes else "none"
    )
    table = pa.table(columns, names=[str(i) for i in range(len(columns))])
    with open(path, "wb") as file:
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        pyarrow.csv.write_csv(table, file, options)


def _cells(column: pd.Series) -> pa.Array:
    """Convert a column to Arrow: numbers as they are, and times and text as a dictionary."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return pa.array(column, from_pandas=True)
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        # Symbols share their times, so each is worded once.
        times = pa.array(column, from_pandas=True).dictionary_encode()
        return pa.DictionaryArray.from_arrays(times.indices, _iso_times(times.dictionary))
    codes, values = pd.factorize(column)
    distinct = pa.array([as_text(value) for value in values], pa.large_string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), distinct)


def as_text(text: str) -> str:
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def _iso_times(times: pa.Array) -> pa.Array:
    has_zone = times.type.tz is not None
    # Arrow's strftime is ten times slower than its cast, which prints as many decimals as the unit has.
    for unit in ("s", "ms", "us", "ns"):
        with suppress(pa.ArrowInvalid):  # this unit would lose digits
            times = times.cast(pa.timestamp(unit))
            break
    text = pc.utf8_replace_slice(times.cast(pa.string()), 10, 11, "T")
    return (pc.binary_join_element_wise(text, "Z", "") if has_zone else text).cast(pa.large_string())
