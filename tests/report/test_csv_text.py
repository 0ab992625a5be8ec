import csv

import numpy as np
import pandas as pd
import pytest

from foxrl.report.csv_text import write_csv


@pytest.fixture
def written(tmp_path):
    def write(columns):
        write_csv(pd.DataFrame(columns), tmp_path / "table.csv")
        return (tmp_path / "table.csv").read_bytes().decode()

    return write


def rows(text):
    return list(csv.reader(text.splitlines(keepends=True)))


def test_a_plain_table_has_no_quotes(written):
    text = written({"split": ["test", None], "equity": [-1.5, np.nan], "action": [3, -1], "open": [True, False]})
    assert text == "split,equity,action,open\ntest,-1.5,3,true\n,,-1,false\n"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_floats_read_back_bit_for_bit(written, dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(80_000), dtype)
    values = np.append(values[~np.isnan(values)], np.array([0.1, -0.0, np.inf], dtype))
    assert np.array([float(row[0]) for row in rows(written({"x": values}))[1:]], dtype).tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_are_defused_and_other_text_is_kept(written, dtype):
    risky, safe = ["=1+1", "+A", "-2", "@SUM(A1)", "\t=1", "\r=1"], ["BRK-B", 'a,"b"\nc', "日経", "'x", ""]
    table = rows(written({"symbol": pd.Series(risky + safe, dtype=dtype), "n": -1}))
    assert table[1:] == [["'" + text, "-1"] for text in risky] + [[text, "-1"] for text in safe]


def test_a_header_is_text_too(written):
    assert rows(written({"=a": [1], "b,c": [2]})) == [["'=a", "b,c"], ["1", "2"]]


def test_times_are_iso_8601_and_lose_no_digits(written):
    naive = pd.DatetimeIndex(["2024-01-02 09:30", None])
    columns = {"naive": naive, "zoned": naive.tz_localize("America/New_York"), "fine": naive + pd.Timedelta("5ms")}
    assert rows(written(columns))[1:] == [
        ["2024-01-02T09:30:00", "2024-01-02T14:30:00Z", "2024-01-02T09:30:00.005"],
        ["", "", ""],
    ]


def test_an_empty_table_keeps_its_header(written):
    columns = {
        "symbol": pd.Series(dtype=object),
        "time": pd.Series(dtype="datetime64[ns]"),
        "pnl": pd.Series(dtype=float),
    }
    assert written(columns) == "symbol,time,pnl\n"


def test_a_concatenated_table(written):
    part = pd.DataFrame({"symbol": ["A"], "time": pd.to_datetime(["2024-01-02"]), "n": pd.array([1], "int64[pyarrow]")})
    assert written(pd.concat([part, part])) == "symbol,time,n\n" + "A,2024-01-02T00:00:00,1\n" * 2
