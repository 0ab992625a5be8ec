"""Time as exchanges keep it: own dates, labels at a bar's end, days that start in the evening, and holes."""

import numpy as np
import pandas as pd
import pytest

from foxrl.data.calendar import HOUR_NS, bars_per_year
from foxrl.data.load import load_bars
from tests.reader.samples import assert_refused, daily, times_of, walk

DAYS = daily(300, start="2021-01-04")


def in_zone(zone, frame=DAYS):
    return frame.assign(Date=frame["Date"].dt.tz_localize(zone))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "Asia/Kolkata", "Pacific/Auckland", "America/Lima"])
@pytest.mark.parametrize("form", ["typed", "iso", "text", "pattern"])
def test_daily_bars_keep_their_date(zone, form, write):
    source, options = in_zone(zone), {"time_format": "%d.%m.%Y %H:%M%z"} if form == "pattern" else {}
    if form != "typed":
        source = write(source.to_csv(index=False, date_format=None if form == "iso" else "%d.%m.%Y %H:%M%z"))
    assert [time[:10] for time in times_of(load_bars(source, **options))] == list(DAYS["Date"].dt.strftime("%F"))
    june = DAYS[DAYS["Date"].dt.strftime("%Y-%m") == "2021-06"]
    assert load_bars(source, start="2021-06", end="2021-06", **options).series[0].close.tolist() == list(june["Close"])
    assert load_bars(source, resample="1mo", **options).series[0].open[5] == june["Open"].iloc[0]


def test_midnights_of_utc_keep_their_date_in_a_western_zone(write):
    bars = load_bars(write(in_zone("UTC").to_csv(index=False)), timezone="America/New_York")
    assert bars.to_frame()["time"].tolist() == in_zone("America/New_York")["Date"].tolist()
    assert any("keeps its date" in note for note in bars.notes)


def test_times_that_are_on_their_date_stay_as_they_are():
    assert times_of(load_bars(in_zone("America/New_York")))[0] == "2021-01-04T05:00:00+00:00"
    assert times_of(load_bars(in_zone("Asia/Tokyo"), timezone="Asia/Tokyo"))[0] == "2021-01-03T15:00:00+00:00"
    hours = walk(pd.date_range("2021-01-04", periods=30, freq="h"))
    assert times_of(load_bars(in_zone("Asia/Tokyo", hours)))[0] == "2021-01-03T15:00:00+00:00"


@pytest.mark.parametrize("zones", [("Europe/London", "America/New_York"), ("America/New_York", "America/Chicago")])
@pytest.mark.parametrize("options", [{}, {"timezone": "Asia/Tokyo"}, {"resample": "1d"}])
def test_several_zones_share_a_day_and_say_which_closes_later(zones, options, write):
    for name, zone in zip("AB", zones, strict=True):
        folder = write(in_zone(zone).to_csv(index=False), f"all/{name}.csv").parent
    bars = load_bars(folder, **options)
    early, late = bars.series
    np.testing.assert_array_equal(early.time, late.time)
    assert bars.bars_per_year == pytest.approx(261, abs=0.2)
    assert late[5:].day_offset_ns - early[5:].day_offset_ns == (5 if "London" in zones[0] else 1) * HOUR_NS


def test_bars_labelled_by_their_end():
    frame = walk(pd.date_range("2024-01-15 22:00", periods=48, freq="5min"))
    ends = frame.assign(Date=frame["Date"] + pd.Timedelta(minutes=5))
    for options in ({"resample": "30min"}, {"resample": "1d"}, {"resample": "1h", "timezone": "Asia/Kolkata"}):
        assert load_bars(ends, label="end", **options).digest() == load_bars(frame, **options).digest()
    assert times_of(load_bars(ends, label="end", end="2024-01-15"))[-1] == "2024-01-16T00:00:00"
    assert times_of(load_bars(ends, label="end", start="2024-01-16"))[0] == "2024-01-16T00:05:00"


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_a_day_that_starts_in_the_evening(zone):
    evenings = pd.bdate_range("2023-03-06", periods=10) - pd.Timedelta(hours=6)  # across a change of the clocks
    frame = walk((evenings.to_numpy()[:, None] + np.arange(23) * np.timedelta64(1, "h")).ravel()).assign(Volume=1)

    def read(**options):
        return load_bars(frame, day_starts="18:00", timezone=zone, **options)

    assert read(resample="1d").series[0].volume.tolist() == [23] * 10
    assert [time[:10] for time in times_of(read(resample="1w"))] == ["2023-03-06", "2023-03-13"]
    assert read(resample="4h").series[0].volume.tolist() == [4, 4, 4, 4, 4, 3] * 10
    assert read(start="2023-03-13", end="2023-03-13").series[0].close.tolist() == list(frame["Close"][115:138])


def test_dates_alone_have_no_end_and_no_evening():
    options = {"start": "2021-03", "resample": "1w"}
    assert load_bars(DAYS, label="end", day_starts="06:00", **options).digest() == load_bars(DAYS, **options).digest()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [({"label": "close"}, "start, end"), ({"day_starts": 1080}, "such as 18:00"), ({"order": "keep"}, "time, file")],
)
def test_a_mistaken_option_is_named(options, phrase):
    assert_refused(DAYS, phrase, **options)


@pytest.mark.parametrize("length", ["h", "B", "W", "MS"])
def test_a_long_hole_leaves_the_bars_a_year(length):
    times = pd.date_range("1990-01-01", periods=960, freq=length).to_numpy()
    holed = np.concatenate((times[:480], times[480:] + np.timedelta64(520, "W")))
    assert bars_per_year(holed) == pytest.approx(bars_per_year(times), rel=0.001)
