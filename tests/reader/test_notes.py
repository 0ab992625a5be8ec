"""The kinds of notes, and names that do not depend on how a message is worded."""

import json

import numpy as np
import pandas as pd
import pytest

from foxrl.data.load import load_bars
from foxrl.data.reading.prices import outside_range
from tests.reader.samples import CLEAN, ROWS, assert_refused, daily, walk

FRAME = daily()
HOURS = walk(pd.date_range("2023-12-01", periods=60, freq="h"))


def scaled(factor):
    frame = FRAME.copy()
    frame.loc[20:, ["Open", "High", "Low", "Close"]] *= factor
    return frame


def symbols(**frames):
    return pd.concat(frame.assign(Symbol=symbol) for symbol, frame in frames.items())


@pytest.mark.parametrize(
    ("frame", "options", "beginning"),
    [
        (scaled(0.5), {}, "likely splits"),
        (scaled(1000), {}, "closes that about halve or double"),
        (FRAME.assign(Next=FRAME["Close"].shift(-1)), {"features": ["Next"]}, "the feature Next is empty only"),
        (symbols(abc=FRAME, ABC=FRAME), {}, "symbols that differ from another only in case"),
        (symbols(A=FRAME, B=FRAME[5:6]), {}, "symbols with a single bar"),
        (symbols(A=FRAME[:20], B=FRAME[20:]), {}, "no two of the 2 symbols overlap"),
        (symbols(A=FRAME, B=HOURS), {}, "the symbols' bars differ in length"),
    ],
)
def test_a_doubt_is_a_warning(frame, options, beginning):
    (warning,) = [note for note in load_bars(frame, **options).remarks if note.kind != "plain"]
    assert warning.kind == "warning"
    assert warning.text.startswith(f"Warning: {beginning}")


def test_a_short_last_resampled_bar_is_unfinished():
    for source in (HOURS, load_bars(HOURS)):
        assert [note.kind for note in load_bars(source, resample="1d").remarks] == ["plain", "unfinished"]
    assert [note.kind for note in load_bars(HOURS, resample="12h").remarks] == ["plain"]


def test_a_conflict_names_the_other_file_only_if_it_is_another(write):
    other = ROWS[0].replace("100", "101")
    assert_refused(write(CLEAN + other, "a, b.csv"), "a, b.csv, line 6", "than at line 2 ")
    write(CLEAN, "parts/x 2023.csv")
    folder = write(CLEAN.replace(ROWS[0], other), "parts/x 2024.csv").parent
    assert_refused(folder, "x 2024.csv, line 2", "x 2023.csv, line 2 ")


def test_a_json_key_with_a_comma_is_a_whole_symbol(write):
    records = json.loads(FRAME.to_json(orient="records", date_format="iso"))
    path = write(json.dumps({"Apple, Inc.": records, "Tesla, Inc.": records}), "bars.json")
    assert load_bars(path).symbols == ("Apple, Inc.", "Tesla, Inc.")


def test_the_range_rule_takes_one_bar_or_many():
    assert not outside_range(10 + 1e-10, 9.0, high=10.0, low=9.0)
    assert outside_range(10.0, 8.99, high=10.0, low=9.0)
    assert outside_range(np.array([10, 10.01]), np.array([9.0, 9.0]), high=10.0, low=9.0).tolist() == [False, True]
