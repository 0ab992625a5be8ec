"""Exports with more in them than bars, and small files that stand for very many cells."""

import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from foxrl.data.load import load_bars
from foxrl.data.reading.files import Budget
from foxrl.data.reading.frames import read_arrow
from tests.reader.samples import HEADER, assert_holds, assert_noted, assert_refused, daily, times_of, walk

FRAME = daily()
TEXT = FRAME.to_csv(index=False, lineterminator="\n")
PRICES = ["Open", "High", "Low", "Close"]
REPORT = "Status of a.csv\n\nA pause of 70s came between 20240101170300 and 20240101170416.\nLongest pause: 70 s.\n"


@pytest.mark.parametrize("member", ["", HEADER, "[]", REPORT, "Ticker,Name\nA,Agilent\n"])
def test_a_member_with_no_bars_is_skipped_and_named(member, write, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, content in (("a.csv", TEXT), ("b.txt", member)):
            archive.write(folder := write(content, f"all/{name}"), name)
    for source in (tmp_path / "all.zip", folder.parent):
        bars = load_bars(source)
        assert_holds(bars, FRAME)
        assert_noted(bars, "hold no bars: b.txt")
    assert_refused(folder, "b.txt")


def test_a_member_with_faulty_bars_is_not_skipped(write):
    write(TEXT, "all/a.csv")
    assert_refused(write(TEXT.replace("2023-12-04", "soon"), "all/b.csv").parent, "b.csv, line 3")


def test_unfinished_bars_are_dropped(write):
    frame = FRAME.assign(Date=FRAME["Date"].to_numpy("datetime64[ms]").view(np.int64))
    flags = [1] * 39 + [0]
    okx = frame.assign(Quote=1.5, Other=2.5, confirm=flags)[::-1]
    sources = [
        write(json.dumps({"code": "0", "data": okx.astype(str).to_numpy().tolist()}), "okx.json"),
        write(okx.to_csv(index=False)),
        write(frame.assign(complete=np.array(flags, bool)).to_json(orient="records"), "oanda.json"),
    ]
    for source in sources:
        assert_holds(bars := load_bars(source), FRAME[:-1])
        assert_noted(bars, "unfinished: 1")
    assert_holds(load_bars(FRAME.assign(confirm=[0, 1] * 20)), FRAME)


@pytest.mark.parametrize(
    ("titles", "symbols"),
    [
        (("AAA", "BBB"), ("AAA", "BBB")),
        (("600519\nDaily bars", "600520\nDaily bars"), ("600519", "600520")),
        (("Page 1 of 2", "Page 2 of 2"), ("bars",)),
        (("AAA from 01/12/2023", "AAA from 29/12/2023"), ("bars",)),
        (("December", "January"), ("bars",)),
    ],
)
def test_blocks_under_their_own_titles(titles, symbols, write):
    parts = (FRAME[:21], FRAME[21:])
    text = "\n".join(f"{title}\n{part.to_csv(index=False)}" for title, part in zip(titles, parts, strict=True))
    bars = load_bars(write(text))
    assert bars.symbols == symbols
    for index, part in enumerate(parts if len(symbols) > 1 else [FRAME]):
        assert_holds(bars, part, index)


@pytest.mark.parametrize("swapped", [("Open", "Close"), ("Close", "Volume")])
def test_rows_appended_under_a_header_in_another_order_are_refused(swapped, write):
    other = dict(zip(swapped, swapped[::-1], strict=True))
    appended = FRAME[37:][[other.get(name, name) for name in FRAME]]
    file = write(FRAME[:37].to_csv(index=False) + appended.to_csv(index=False))
    assert_refused(file, "line 39", "another order")
    assert_holds(load_bars(write(FRAME[:37].to_csv(index=False) + FRAME[37:].to_csv(index=False))), FRAME)


def test_an_adjustment_factor():
    factor = np.where(np.arange(40) < 20, 2.0, 2.6)
    raw = FRAME.assign(adj_factor=factor, **{name: FRAME[name] * 2.6 / factor for name in PRICES})
    for name in PRICES:
        np.testing.assert_allclose(getattr(load_bars(raw[::-1]).series[0], name.lower()), FRAME[name])
    assert_holds(load_bars(raw, adjust=False), raw)
    for unsuited in (FRAME.assign(adj_factor=factor), raw.assign(adj_factor=np.where(np.arange(40) == 20, 1.3, 1))):
        assert_holds(bars := load_bars(unsuited), unsuited)
        assert_noted(bars, "factor was not applied")


def test_billionths_under_a_nested_header(write):
    rows = [{"hd": {"ts_event": str(1705311000 * 10**9 + row)}, "close": "100030000000"} for row in range(2)]
    assert load_bars(write("\n".join(map(json.dumps, rows)))).series[0].close.tolist() == [100.03] * 2


def test_a_minus_sign_is_a_midpoint_only_in_crsp(write):
    text = "date,PRC\n19730131,-50.25\n19730228,48.5\n"
    assert load_bars(write(text)).series[0].close.tolist() == [50.25, 48.5]
    assert_refused(write(text.replace("PRC", "Close")), "above zero")


@pytest.mark.parametrize(("period", "length"), [("D", "B"), ("60", "7h")])
def test_six_digit_dates_with_no_header(period, length, write):
    frame = walk(pd.date_range("2022-12-26", periods=60, freq=length))
    frame.loc[7, "Volume"] = 150_000_000  # as large as an epoch
    cells = frame.set_index(frame["Date"].dt.strftime(f"ABC;{period};%y%m%d;%H%M%S")).drop(columns="Date")
    assert_holds(load_bars(write(cells.to_csv(sep=";", header=False).replace('"', ""))), frame)


def test_rows_above_a_volume_that_looks_like_an_epoch_are_kept(write):
    frame = FRAME.assign(Volume=np.where(FRAME.index < 7, 500, 1_700_000_000))
    path = write(frame.to_csv(index=False, header=False, date_format="%y%m%d"))
    assert_holds(load_bars(path, time_format="%y%m%d", columns={"time": 1}), frame)


def test_quantidade_is_a_volume(write):
    assert_holds(load_bars(write(TEXT.replace("Volume", "Quantidade"))), FRAME)


def test_months_with_a_short_year(write):
    bars = load_bars(write("Дата;Цена;Volume Quantidade\nНояб. '19;10,5;7\nДек. '19;10,6;8\nJan '20;10,7;9\n"))
    assert [time[:7] for time in times_of(bars)] == ["2019-11", "2019-12", "2020-01"]
    assert bars.series[0].volume.tolist() == [7, 8, 9]


@pytest.mark.parametrize("save", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
def test_a_long_text_is_not_repeated_in_memory(save, write):
    remark = pa.DictionaryArray.from_arrays(pa.array([0] * 40), pa.array(["x" * 100_000]))
    save(pa.Table.from_pandas(FRAME).append_column("Remark", remark), buffer := io.BytesIO())
    assert sum(column.nbytes for column in read_arrow(buffer.getvalue(), "x", Budget(2)).columns) < 20_000
    assert_holds(load_bars(write(buffer.getvalue()), max_gb=0.001), FRAME)


def test_compressed_text_and_lists_count_against_the_limit(write):
    table = pa.Table.from_pandas(FRAME)
    for save, cell in ((pyarrow.feather.write_feather, "x" * 100_000), (pyarrow.parquet.write_table, [0] * 10_000)):
        save(table.append_column("Remark", pa.array([cell] * 40)), buffer := io.BytesIO())
        assert_holds(load_bars(path := write(buffer.getvalue())), FRAME)
        assert_refused(path, "size limit", max_gb=0.001)


def test_a_stray_cell_does_not_fill_the_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (list(FRAME), *FRAME.itertuples(index=False)):
        book.active.append(list(row))
    book.active["XFD50000"] = "x"
    book.save(path := tmp_path / "x.xlsx")
    assert_holds(load_bars(path, max_gb=0.01), FRAME)
    for row in range(1, 41):
        book.active.cell(row, 16_384, "x")
    book.save(path)
    assert_refused(path, "stray cells", max_gb=0.01)


def test_a_margin_of_empty_columns(write):
    margin = "," * 16_000
    for text in (TEXT.replace("\n", margin + "\n", 1), TEXT.replace("\n", margin + "\r\n")):
        assert_holds(load_bars(write(gzip.compress(text.encode())), max_gb=0.001), FRAME)
    assert_refused(write(TEXT.replace("\n", margin + "last\n", 1)), "empty cells", max_gb=0.001)
