"""What is wrong in a row is repaired and reported, or refused with its line."""

import numpy as np
import pytest

from foxrl.data.describe import describe
from foxrl.data.load import load_bars
from tests.reader.samples import CLEAN, HEADER, ROWS, assert_noted, assert_refused, bar, daily


def with_second_row(row):
    return HEADER + ROWS[0] + row + "\n" + ROWS[2] + ROWS[3]


def test_a_clean_file_has_no_notes(write):
    assert load_bars(write(CLEAN)).notes == ()


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        ("2024-01-16,11,10,13,12,200", "the high, 10, is below the low, 13"),
        ("2024-01-16,11,13,10,0,200", "the close is 0"),
        ("2024-01-16,11,13,-1,12,200", "the low is -1"),
        ("2024-01-16,11,13,10,120,200", "outside the range"),
        ("2024-01-16,11,13,10,12,1,200", "more than the 6 fields"),
        ("2024-01-16,11,13,10,12,many", "'many' in Volume"),
        ("2024-01-16;11;13;10;12;200", "not a date"),
    ],
)
def test_a_bad_row_is_refused_or_dropped_on_request(row, phrase, write):
    path = write(with_second_row(row))
    assert_refused(path, "bars.csv, line 3", phrase, "data.bad_rows=drop")
    bars = load_bars(path, bad_rows="drop")
    assert bars.series[0].close.tolist() == [11.25, 12.25, 13.25]
    assert_noted(bars, "data.bad_rows=drop", ": 1 (line 3)")


def test_a_bad_row_outside_the_period_does_not_matter(write):
    assert len(load_bars(write(with_second_row("2024-01-16,11,13,10,-5,200")), start="2024-01-17")) == 2


@pytest.mark.parametrize(
    ("row", "repaired", "phrase"),
    [
        ("2024-01-16,11,11.9,10,12,200", (11, 12, 10, 12, 200), "widened"),
        ("2024-01-16,0,13,10,12,200", (12, 13, 10, 12, 200), "empty or zero"),
        ("2024-01-16,11,,,12,200", (11, 12, 11, 12, 200), "empty or zero"),
        ("2024-01-16,11,13,10,12,-", (11, 13, 10, 12, 0), "Volumes set to 0"),
        ("2024-01-16,11,13,10,12", (11, 13, 10, 12, 0), "too few fields"),
    ],
)
def test_a_repair_uses_only_the_bar_itself(row, repaired, phrase, write):
    bars = load_bars(write(with_second_row(row)))
    assert bar(bars, 1) == repaired
    assert_noted(bars, phrase, ": 1 (line 3)")


def test_a_row_of_zeros_is_no_bar(write):
    bars = load_bars(write(with_second_row("2024-01-16,0,0,0,0,0")))
    assert len(bars) == 3
    assert_noted(bars, "all their prices are zero: 1")


@pytest.mark.parametrize(
    "tail",
    [
        "2024-01",
        "2024-01-19",
        "2024-01-19,13.25,14",
        "2024-01-19,13.25,14.5,12.5,1",
        "2024-01-19,13.25,14.5,12.5,13.2,",
    ],
)
def test_a_cut_off_last_line_is_dropped_and_reported(tail, write):
    bars = load_bars(write(CLEAN + tail))
    assert len(bars) == 4
    assert_noted(bars, "line 6")


def test_a_last_close_that_lost_digits_is_dropped(write):
    text = "Date,Close\n2024-01-15,101.25\n2024-01-16,102.5\n2024-01-17,103.75\n2024-01-18,"
    assert len(load_bars(write(text + "10"))) == 3
    assert len(load_bars(write(text + "104"))) == 4
    assert len(load_bars(write(text.replace("102.5", "102.50") + "104.2"))) == 3
    unpadded = load_bars(write(text.replace("102.5", "102.55") + "104.2"))
    assert len(unpadded) == 4
    assert_noted(unpadded, "may be cut off", "line 5")


def test_repeated_rows(write):
    assert_noted(load_bars(write(CLEAN + ROWS[1])), "repeat another exactly: 1 (line 6)")
    path = write(CLEAN + ROWS[1].replace("12.75", "13"))
    assert_refused(path, "line 6: bars at 2024-01-16T00:00:00 is repeated", "line 3", "data.duplicates=first")
    assert load_bars(path, duplicates="first").series[0].close[1] == 12.75
    assert load_bars(path, duplicates="last").series[0].close[1] == 13


def test_closes_alone_make_flat_bars(write):
    bars = load_bars(write("observation_date,Index level\n2024-01-15,10.5\n2024-01-16,11.5\n"))
    assert bar(bars, 1) == (11.5, 11.5, 11.5, 11.5, 0)
    assert_noted(bars, "no open or high or low")
    assert_noted(bars, "no volume")


def with_split():
    frame = daily()
    raw = frame.assign(**{"Adj Close": frame["Close"]})
    raw.loc[:19, ["Open", "High", "Low", "Close"]] *= 2
    return frame, raw


def test_an_adjusted_close_adjusts_all_four_prices():
    frame, raw = with_split()
    bars = load_bars(raw)
    for name in ("Open", "High", "Low", "Close"):
        np.testing.assert_array_equal(getattr(bars.series[0], name.lower()), frame[name])
    assert describe(bars)["symbols"]["data"]["first_close"] == raw["Close"][0]
    assert_noted(bars, "scaled to the adjusted close", ": 20")
    assert not any("Warning" in note for note in bars.notes)


def test_a_split_left_in_is_warned_of():
    _, raw = with_split()
    for bars in (load_bars(raw, adjust=False), load_bars(raw.drop(columns="Adj Close"))):
        assert bars.series[0].close[0] == raw["Close"][0]
        assert_noted(bars, "likely splits", "2023-12-29", "2-for-1")


def test_adjusted_and_plain_prices_are_never_mixed():
    _, raw = with_split()
    raw.loc[5, "Adj Close"] = np.nan
    assert_noted(load_bars(raw), "no adjusted close", ": 1 (row 6)")
    raw.loc[:19, "Adj Close"] = np.nan
    assert_refused(raw, "row 1", "data.adjust=false")
    raw.loc[0, "Adj Close"] = -1
    assert_refused(raw, "adjusted close is -1", "data.adjust=false")
