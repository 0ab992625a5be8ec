"""`data.universe` and `data.group`, from a file to the frame."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.sim.series import joined, read_series, series_content

LABELS = {"universe": "member", "group": "sector"}


@pytest.fixture
def frame():
    days = pd.bdate_range("2020-01-06", periods=10)
    rows = pd.DataFrame({"symbol": np.repeat(["A", "B"], 10), "date": [*days, *days], "close": 50 + np.arange(20) % 7})
    return rows.assign(member=np.arange(20) % 7 != 4, sector=["Oil"] * 6 + ["Café"] * 14)


@pytest.mark.parametrize(("true", "false"), [(True, False), (1, 0), (1.0, np.nan), ("Yes", "no"), ("TRUE", None)])
@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_they_come_back_in_the_frame_under_their_names(frame, true, false, kind, tmp_path):
    source = frame.assign(member=[true if flag else false for flag in frame["member"]]).sample(frac=1, random_state=0)
    if kind != "frame":
        getattr(source, f"to_{kind}")(source := tmp_path / f"bars.{kind}", index=False)
    bars = foxrl.load_bars(source, **LABELS)
    assert bars.to_frame()[["member", "sector"]].values.tolist() == frame[["member", "sector"]].values.tolist()
    assert bars.feature_names == ()
    assert not any("not used" in note for note in bars.notes)


def test_a_longer_bar_has_the_labels_of_its_close(frame):
    weekly = foxrl.load_bars(frame, resample="1w", **LABELS).to_frame().query("symbol == 'A'")
    assert weekly[["member", "sector"]].values.tolist() == [[False, "Oil"], [True, "Café"]]


def test_they_are_kept_by_cutting_joining_and_storing_and_count_in_the_digest(frame):
    bars = foxrl.load_bars(frame, literal=True, **LABELS)
    one = bars.series[0]
    again = read_series(series_content(joined(one[:3], one[3:])))
    assert [again.label(role).tolist() for role in LABELS] == [one.label(role).tolist() for role in LABELS]
    others = frame.assign(member=True), frame.assign(sector="Oil")
    assert len({bars.digest(), *(foxrl.load_bars(other, **LABELS).digest() for other in others)}) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"universe": "membr"}, "data.universe= names 'membr', but there is no such column. Did you mean 'member'"),
        ({"group": "sectr"}, "data.group= names 'sectr', but there is no such column. Did you mean 'sector'"),
        ({"universe": "sector"}, "row 1: data.universe= names sector, which holds 'Oil'. Give true or false"),
        ({"group": "symbol"}, "data.group= names"),
        ({"universe": "close"}, "a column of the bars themselves"),
        ({"universe": "member", "lag": {"member": "5d"}}, "data.lag cannot delay 'member'"),
        ({"universe": ["A", "B"]}, "must name one column"),
    ],
)
def test_a_wrong_column_is_refused(frame, options, message):
    with pytest.raises(foxrl.FoxrlError, match=message):
        foxrl.load_bars(frame, **options)


def test_bars_that_were_read_without_it_are_refused(frame):
    with pytest.raises(foxrl.FoxrlError, match=r"read without it. Read them with load_bars\(..., universe='member'\)"):
        foxrl.load_bars(foxrl.load_bars(frame), universe="member")
