"""The same bars from every ordinary way of saving them, and clear refusals of what is not bars."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import CLEAN, assert_holds, assert_noted, assert_refused, daily

FRAME = daily()
INDEXED = FRAME.set_index("Date")
TEXT = FRAME.to_csv(index=False, lineterminator="\n")


def saved(method, **options):
    buffer = io.BytesIO()
    method(buffer, **options)
    return buffer.getvalue()


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


SAVINGS = {
    "tabs": lambda: FRAME.to_csv(sep="\t", index=False),
    "pipes": lambda: FRAME.to_csv(sep="|", index=False),
    "german": lambda: FRAME.to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y"),
    "quoted decimal comma": lambda: FRAME.to_csv(decimal=",", index=False),
    "all quoted": lambda: FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "lines quoted whole": lambda: "".join(f'"{line}"\n' for line in TEXT.splitlines()),
    "row numbers": lambda: FRAME.to_csv(),
    "row numbers, no header": lambda: FRAME.to_csv(header=False),
    "no header": lambda: FRAME.to_csv(index=False, header=False),
    "no header, close first": lambda: FRAME[["Date", "Close", "High", "Low", "Open", "Volume"]].to_csv(
        index=False, header=False
    ),
    "unnamed index": lambda: INDEXED.rename_axis(None).to_csv(),
    "columns reversed": lambda: FRAME.iloc[:, ::-1].to_csv(index=False),
    "newest first": lambda: FRAME[::-1].to_csv(index=False),
    "shuffled": lambda: FRAME.sample(frac=1, random_state=0).to_csv(index=False),
    "crlf": lambda: TEXT.replace("\n", "\r\n"),
    "cr": lambda: TEXT.replace("\n", "\r"),
    "cr cr lf": lambda: TEXT.replace("\n", "\r\r\n"),
    "no last line end": lambda: TEXT.rstrip(),
    "empty lines": lambda: "\n" + TEXT.replace("\n", "\n\n,,,,,\n"),
    "trailing separators": lambda: TEXT.replace("\n", ",,\n"),
    "padded": lambda: TEXT.replace(",", " , "),
    "title and footer": lambda: f"Prices\nFrom,2023-12-01\n\n{TEXT}\nTotal,,,,,123\n40 rows\n",
    "sep line": lambda: "sep=;\n" + TEXT.replace(",", ";"),
    "joined with itself": lambda: TEXT + TEXT,
    "remarks over two lines": lambda: FRAME.assign(Remark="one,\ntwo").to_csv(index=False),
    "utf-16": lambda: TEXT.encode("utf-16"),
    "gzip": lambda: gzip.compress(TEXT.encode()),
    "bzip2": lambda: bz2.compress(TEXT.encode()),
    "xz": lambda: lzma.compress(TEXT.encode()),
    "zstd": lambda: pa.compress(TEXT.encode(), "zstd", asbytes=True),
    "zip": lambda: zipped(**{"a.csv": TEXT, "__MACOSX/._a.csv": "x", "README.txt": "x"}),
    "parquet": lambda: saved(FRAME.to_parquet),
    "parquet with an index": lambda: saved(INDEXED.to_parquet),
    "feather": lambda: saved(FRAME.to_feather),
    "xlsx": lambda: saved(FRAME.to_excel, index=False),
    "xlsx, moved": lambda: saved(INDEXED.to_excel, startrow=3, startcol=2),
    "xlsx of text": lambda: saved(FRAME.astype(str).to_excel, index=False),
    "xlsx in one column": lambda: saved(pd.Series(TEXT.splitlines()).to_excel, index=False, header=False),
    "json lines": lambda: FRAME.to_json(orient="records", lines=True, date_format="iso"),
    **{
        f"json {orient}{', indexed' * (frame is INDEXED)}": lambda frame=frame, orient=orient: frame.to_json(
            orient=orient, date_format="iso"
        )
        for frame, orients in (
            (FRAME, "records values split table columns index"),
            (INDEXED, "split table columns index"),
        )
        for orient in orients.split()
    },
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_same_bars(saving, write):
    bars = load_bars(write(SAVINGS[saving](), "download"))
    assert_holds(bars, FRAME)
    assert bars.digest() == load_bars(FRAME).digest()


def test_tar_archive(write, tmp_path):
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(write(TEXT), "prices/XYZ.csv")
    bars = load_bars(tmp_path / "all.tar.gz")
    assert bars.symbols == ("XYZ",)
    assert_holds(bars, FRAME)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        INDEXED,
        INDEXED.rename_axis(None),
        INDEXED.to_period("D"),
        FRAME.set_index("Date", drop=False),
        FRAME.rename(columns=str.upper),
        FRAME.astype(object),
        FRAME.astype(str),
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.assign(Date=FRAME["Date"].dt.date),
        FRAME.assign(Extra=[[1, 2]] * len(FRAME), Span=pd.Timedelta(days=1), Kind=pd.Categorical(["a"] * len(FRAME))),
        FRAME.set_axis(range(6), axis=1),
        FRAME.sample(frac=1, random_state=0),
    ],
)
def test_dataframe_is_read_and_left_alone(frame):
    before = frame.copy(deep=True)
    bars = load_bars(frame)
    assert_holds(bars, FRAME)
    bars.series[0].close[:] = 1
    bars.series[0].time[:] = np.datetime64("2000-01-01")
    pd.testing.assert_frame_equal(frame, before)


def test_cells_of_text_among_numbers_do_not_change_the_numbers(write):
    frame = pd.DataFrame({"Date": FRAME["Date"][:3], "Close": [1.125, "1,25", 1.5]})
    for source in (frame, write(saved(frame.to_excel, index=False), "mixed.xlsx")):
        assert load_bars(source).series[0].close.tolist() == [1.125, 1.25, 1.5]


@pytest.mark.parametrize("name", ["a b, c.csv", "[2024] (é).csv", "x[1].csv", "star*.csv"])
def test_paths_work_as_typed(name, write):
    write(CLEAN, "my [data]/x1.csv")
    assert_holds(load_bars(str(write(TEXT, f"my [data]/{name}"))), FRAME)


def test_a_glob_may_be_in_a_folder_with_brackets(write):
    assert_holds(load_bars(write(TEXT, "my [data]/x.csv").parent / "*.csv"), FRAME)


def test_missing_file_suggests_its_neighbour(write):
    path = write(CLEAN, "prices.csv")
    assert_refused(path.with_name("price.csv"), "no such file", "prices.csv")
    assert_refused(path.with_name("*.json"), "no file matches")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "empty"),
        ("Date,Open,High,Low,Close\n", "no rows"),
        ("Exceeded the daily hits limit", "Exceeded the daily hits limit"),
        ("<!DOCTYPE html><html></html>", "web page"),
        ('{"Note": "Too many requests"}', "Too many requests"),
        ('[{"t": 1, "c": 2},\n{"t": 2, ', "line 2"),
        (b"\x80\x04pickle", "pickle"),
        (b"\xd0\xcf\x11\xe0", "Save it as xlsx"),
        (bytes(range(256)), "is not CSV"),
        (gzip.compress(TEXT.encode())[:-30], "cut off"),
        (saved(FRAME.to_parquet)[:-30], "cut off"),
        (saved(FRAME.to_feather)[:-30], "cut off"),
        (saved(FRAME.to_excel)[:-30], "cut off"),
        (CLEAN.replace("2024-01-16,", '2024-01-16,"'), "line 3: a quote opens"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_is_not_bars_is_refused(content, phrase, write):
    assert_refused(write(content), "bars.csv", phrase)


ZEROS = pd.DataFrame({"time": np.zeros(200_000), "close": 0.0})


@pytest.mark.parametrize(
    "content",
    [
        lambda: CLEAN * 10_000,
        lambda: gzip.compress(CLEAN.encode() * 10_000),
        lambda: zipped(**{"a.csv": CLEAN * 10_000}),
        lambda: saved(ZEROS.to_parquet),
        lambda: saved(ZEROS.to_feather),
        lambda: zipped(**{"[Content_Types].xml": " " * 2_000_000}),
    ],
)
def test_the_size_limit_counts_unpacked_bytes(content, write):
    assert_refused(write(content()), "0.001 GB", "data.max_gb=", max_gb=0.001)


def test_line_numbers_hold_past_the_first_block_and_ragged_rows(write):
    times = pd.date_range("2020-01-01", periods=130_000, freq="min").strftime("%Y-%m-%d %H:%M")
    lines = [f"{time},100.25,102.25,99.25,101.25,5" for time in times]
    lines[10], lines[20] = "", "a remark"
    lines[129_000] = lines[129_000].replace("99.25", "oops")
    path = write("Title\nDate,Open,High,Low,Close,Volume\n" + "\n".join(lines) + "\n")
    assert_refused(path, "line 129003", "'oops' in Low")
    bars = load_bars(path, bad_rows="drop")
    assert len(bars) == 129_997
    assert_noted(bars, "not bars", "line 23", "a remark")
