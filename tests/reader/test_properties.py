"""Properties that hold for any bars, any dialect and any damage."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from foxrl.data.load import load_bars
from foxrl.errors import FoxrlError
from tests.reader.samples import assert_holds, daily, walk

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%b %d, %Y", "%d-%b-%y", "%m/%d/%y", "%d/%m/%y"]


def read(content, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bars.csv")
        path.write_bytes(content)
        return load_bars(path, **options)


@seeded
@given(
    seed=st.integers(0, 1000),
    start=st.dates(pd.Timestamp("1970-01-01").date(), pd.Timestamp("2020-01-01").date()),
    step=st.sampled_from(["13h", "D", "B", "W"]),
    date=st.sampled_from(DATES),
    clock=st.sampled_from([" %H:%M", " %H:%M:%S", " %I:%M %p"]),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")]),
    currency=st.sampled_from(["{}", "${}", "{} €"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    header=st.booleans(),
    direction=st.sampled_from([1, -1]),
)
def test_any_dialect_gives_the_same_bars(
    seed, start, step, date, clock, separator, marks, currency, encoding, line_end, header, direction
):
    frame = walk(pd.date_range(start, periods=80, freq=step), seed)
    cells = frame.assign(Date=frame["Date"].dt.strftime(date + clock * (step == "13h")))
    table = str.maketrans({",": marks[0], ".": marks[1]})
    for name in ("Open", "High", "Low", "Close"):
        cells[name] = [currency.format(f"{price:,.2f}".translate(table)) for price in frame[name]]
    text = cells[::direction].to_csv(sep=separator, index=False, header=header, lineterminator=line_end)
    assert_holds(read(text.encode(encoding)), frame)


TEXT = daily(12).to_csv(index=False, lineterminator="\n").encode()


@settings(seeded, max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(0, len(TEXT)), st.integers(0, 40), st.sampled_from(list(b',;"\n\r -.:09e\x00\xff'))),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["refuse", "drop"]),
)
def test_damage_gives_possible_bars_or_a_refusal(edits, bad_rows):
    content = TEXT
    for at, length, byte in edits:
        content = content[:at] + bytes([byte]) + content[at + length :]
    try:
        bars = read(content, bad_rows=bad_rows)
    except FoxrlError as refusal:
        message = str(refusal)
    else:
        for series in bars.series:
            assert (np.diff(series.time) > np.timedelta64(0)).all()
            assert np.isfinite([series.high, series.volume]).all()
            assert (series.low > 0).all()
            assert (series.low <= np.minimum(series.open, series.close)).all()
            assert (series.high >= np.maximum(series.open, series.close)).all()
        return
    assert "bars.csv" in message


@seeded
@given(st.integers(len(TEXT) // 2, len(TEXT)))
def test_a_cut_file_never_gives_a_wrong_price(length):
    whole, cut = read(TEXT).series[0], read(TEXT[:length]).series[0]
    assert len(cut) >= TEXT[:length].count(b"\n") - 1
    for name in ("time", "open", "high", "low", "close"):
        np.testing.assert_array_equal(getattr(cut, name), getattr(whole, name)[: len(cut)])


@seeded
@given(
    holes=st.lists(st.tuples(st.integers(1, 119), st.sampled_from(["Open", "High", "Close", "x"])), max_size=30),
    cut=st.integers(30, 119),
    rule=st.sampled_from([None, "5min", "7min", "1h"]),
)
def test_later_rows_never_change_earlier_bars(holes, cut, rule):
    frame = walk(pd.date_range("2024-01-15", periods=120, freq="min")).assign(x=np.arange(120.0))
    for row, column in holes:
        frame.loc[row, column] = np.nan
    whole, early = (load_bars(rows, features=["x"], resample=rule).to_frame() for rows in (frame, frame[:cut]))
    finished = len(early) - (rule is not None)
    pd.testing.assert_frame_equal(early[:finished], whole[:finished])
