"""Columns, features, periods and resampling, and the options themselves."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize
from hydra.core.config_store import ConfigStore

from foxrl.data.load import load_bars
from foxrl.data.options import ReadOptions
from tests.reader.samples import CLEAN, ROWS, assert_holds, assert_noted, assert_refused, bar, daily, times_of, walk

MINUTES = walk(pd.date_range("2024-01-15 09:30", periods=200, freq="min"))


def test_hydra_overrides_reach_the_reader(write):
    ConfigStore.instance().store(name="read_options", node=ReadOptions)
    overrides = [
        "columns={close:Final,volume:false}",
        "columns.open=2",
        "start=2024",
        "time_format=%Y-%m-%d",
        "timezone=UTC-5",
    ]
    with initialize(version_base=None):
        options = compose("read_options", overrides)
    bars = load_bars(write(CLEAN.replace("Close", "Final").replace("Open", "Begin")), **options)
    assert bar(bars, 0) == (10.5, 12.5, 9.5, 11.25, 0)
    assert times_of(bars)[0] == "2024-01-15T05:00:00+00:00"


def test_an_open_with_an_unknown_name_is_not_overlooked(write):
    path = write(CLEAN.replace("Open", "Primo"))
    assert_refused(path, "'Primo'", "data.columns={open:2}", "data.columns={open:false}")
    assert bar(load_bars(path, columns={"open": False}), 0) == (11.25, 12.5, 9.5, 11.25, 100)


def test_every_option_is_documented():
    manual = (Path(__file__).parents[2] / "docs/config.md").read_text("utf-8")
    assert {field.name for field in dataclasses.fields(ReadOptions)} <= set(re.findall(r"`data\.(\w+)", manual))


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"feature": ["x"]}, "Unknown option 'feature'. Did you mean 'features'?"),
        ({"columns": {"closing": "x"}}, "Did you mean 'close'?"),
        ({"columns": {"close": 0}}, "counted from 1"),
        ({"columns": {"close": 9}}, "past the last column"),
        ({"columns": {"close": "Clse"}}, "Did you mean 'Close'?"),
        ({"columns": ["close"]}, "data.columns="),
        ({"features": ["rsi"]}, "The columns are Date, Open"),
        ({"features": ["Date"]}, "already the time"),
        ({"time_format": "dd/mm/yyyy"}, "a pattern such as"),
        ({"time_format": "%Q"}, "not a valid pattern"),
        ({"decimal": ";"}, "point or comma"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"resample": "1M"}, "1min or 1mo"),
        ({"resample": "0h"}, "not a bar length"),
        ({"resample": "5ms"}, "not a bar length"),
        ({"resample": "1h"}, "shorter than the 1d bars"),
        ({"start": "01/02/2024"}, "year first"),
        ({"start": "2024-01-15T00:00Z"}, "the data's times have none"),
        ({"start": 2025}, "runs from 2024-01-15"),
        ({"duplicates": "mean"}, "refuse, first, last"),
        ({"adjust": "no"}, "true or false"),
        ({"max_gb": 0}, "above zero"),
    ],
)
def test_a_mistaken_option_is_named(options, phrase, write):
    assert_refused(write(CLEAN), phrase, **options)


def test_unknown_names_need_columns(write):
    path = write("Wanneer,Een,Twee,Drie,Vier,Vijf\n" + "".join(ROWS))
    assert_refused(path, "no column of closing prices", "Een, Twee", "data.columns=")
    bars = load_bars(path, columns={"open": "een", "high": 3, "low": 4, "close": "Vier", "volume": 6})
    assert bars.digest() == load_bars(write(CLEAN)).digest()


def test_two_columns_that_could_be_the_close_are_refused(write):
    assert_refused(write(CLEAN.replace("Low", "close")), "columns 4", "and 5", "data.columns={close:4}")


def test_a_header_that_is_too_short_is_refused(write):
    path = write("Date,Open,High,Low,Close\n" + "".join(ROWS))
    assert_refused(path, "6 fields", "5 names")
    assert bar(load_bars(path, columns={"open": 2, "high": 3, "low": 4, "close": 5}), 0) == (10.5, 12.5, 9.5, 11.25, 0)


def test_features_warm_up_and_are_filled_from_the_past():
    frame = daily(6).assign(Slow=[np.nan, np.nan, 1, np.nan, np.inf, 4], Flag=[True, False] * 3)
    for source in (frame, frame[::-1], frame.astype(str)):
        bars = load_bars(source, features=["slow", "Flag"])
        assert_holds(bars, frame[2:])
        assert bars.series[0].features.tolist() == [[1, 1], [1, 0], [1, 1], [4, 0]]
        assert_noted(bars, "warm up: 2", "slow")
        assert_noted(bars, "slow that repeat its last known value: 2")


def test_a_feature_with_a_shared_name_is_given_by_position(write):
    path = write("time,close,MA,MA\n2024-01-15,10.5,1,2\n")
    assert_refused(path, "columns 3 and 4", "position", features=["MA"])
    assert load_bars(path, features=[4]).series[0].features.tolist() == [[2]]


def test_faulty_features():
    frame = daily(6)
    frame = frame.assign(Empty=np.nan, Word="up", Next=frame["Close"].shift(-1))
    assert_refused(frame, "'Empty' has no value", features=["Empty"])
    assert_refused(frame, "'up' in Word", features=["Word"])
    assert_noted(load_bars(frame, features=["Next"]), "Warning", "later bars")


@pytest.mark.parametrize(
    ("start", "end", "first", "last"),
    [
        (2024, None, "2024-01-01", "2024-01-25"),
        (None, 2023, "2023-12-01", "2023-12-29"),
        ("2023-12-05", "2023-12", "2023-12-05", "2023-12-29"),
        (20240102, pd.Timestamp("2024-01-04"), "2024-01-02", "2024-01-04"),
    ],
)
def test_start_and_end_are_included(start, end, first, last):
    times = times_of(load_bars(daily(), start=start, end=end))
    assert (times[0][:10], times[-1][:10]) == (first, last)


def test_an_end_date_takes_in_its_whole_day():
    assert len(load_bars(MINUTES, end="2024-01-15")) == 200
    assert len(load_bars(MINUTES, end="2024-01-15T09:39", timezone="Asia/Tokyo")) == 10


@pytest.mark.parametrize(
    ("rule", "frame", "alias"),
    [
        ("15m", MINUTES, "15min"),
        ("1H", MINUTES.drop(index=range(30, 90)), "1h"),
        ("1w", daily(), "W-MON"),
        ("1mo", daily(), "MS"),
    ],
)
def test_resampling_agrees_with_pandas(rule, frame, alias):
    frame = frame.assign(Row=np.arange(len(frame)))
    how = {"Open": "first", "High": "max", "Low": "min", "Close": "last", "Volume": "sum", "Row": "last"}
    expected = frame.resample(alias, on="Date", closed="left", label="left").agg(how).dropna().reset_index()
    bars = load_bars(frame, resample=rule, features=["Row"])
    assert_holds(bars, expected)
    assert bars.series[0].features[:, 0].tolist() == expected["Row"].tolist()


def test_resampled_days_begin_in_the_given_zone():
    frame = walk(pd.date_range("2023-11-04 04:00", periods=73, freq="h", tz="UTC")).assign(Volume=1)
    bars = load_bars(frame, resample="1d", timezone="America/New_York")
    assert [time[5:13] for time in times_of(bars)] == ["11-04T04", "11-05T04", "11-06T05"]
    assert bars.series[0].volume.tolist() == [24, 25, 24]
    assert len(load_bars(frame, resample="1h", timezone="America/New_York")) == 73


def test_bars_are_returned_as_they_are_or_narrowed():
    frame = MINUTES.assign(a=1.0, b=np.arange(200))
    bars = load_bars(frame, features=["a", "b"])
    assert load_bars(bars) is bars
    assert load_bars(bars, **dataclasses.asdict(ReadOptions())) is bars
    options = {"features": ["b"], "start": "2024-01-15 10:00", "resample": "5min"}
    assert load_bars(bars, **options).digest() == load_bars(frame, **options).digest()
    assert_refused(bars, "data.decimal=", "already read", decimal="comma")
    assert_refused([1, 2], "not from list")
