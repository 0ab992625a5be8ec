import pandas as pd
import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import assert_noted, assert_refused, times_of


@pytest.fixture
def dated(write):
    def write_times(*times, header="Date", name="bars.csv"):
        return write(f"{header};Close\n" + "".join(f"{time};{10 + row}.5\n" for row, time in enumerate(times)), name)

    return write_times


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-01-15T09:30:00.123456789", "2024-01-15T09:30:00.123456789"),
        ("2024-01-15 09:30:00,5", "2024-01-15T09:30:00.500"),
        ("2024.01.15 09:30", "2024-01-15T09:30:00"),
        ("15/1/2024 9:30 pm", "2024-01-15T21:30:00"),
        ("1/15/2024 12:00:00 AM", "2024-01-15T00:00:00"),
        ("15.01.2024 09.30.15", "2024-01-15T09:30:15"),
        ("2024-01-15 24:00", "2024-01-16T00:00:00"),
        ("Monday, January 15th, 2024", "2024-01-15T00:00:00"),
        ("Mon Jan 15 2024 09:30:00 GMT-0500 (Eastern Standard Time)", "2024-01-15T14:30:00+00:00"),
        ("2024-01-15 09:30:00 EST", "2024-01-15T14:30:00+00:00"),
        ("2024-01-15 09:30:00 UTC", "2024-01-15T09:30:00+00:00"),
        ("2024-01-15 09:30+05:30", "2024-01-15T04:00:00+00:00"),
        ("15 März 2024", "2024-03-15T00:00:00"),
        ("15JAN2024", "2024-01-15T00:00:00"),
        ("1/15/62", "1962-01-15T00:00:00"),
        ("2024-03", "2024-03-01T00:00:00"),
        ("Mar 2024", "2024-03-01T00:00:00"),
        ("202401150930", "2024-01-15T09:30:00"),
        ("20240115093015", "2024-01-15T09:30:15"),
        ("20240115T0930", "2024-01-15T09:30:00"),
        ("45306.395833", "2024-01-15T09:30:00"),
        ("1705311000", "2024-01-15T09:30:00+00:00"),
        ("1705311000.25", "2024-01-15T09:30:00.250+00:00"),
        ("1705311000000.0", "2024-01-15T09:30:00+00:00"),
        ("1705311000000001", "2024-01-15T09:30:00.000001+00:00"),
        ("1705311000000000001", "2024-01-15T09:30:00.000000001+00:00"),
        ("-315619200", "1960-01-01T00:00:00+00:00"),
    ],
)
def test_forms_of_time(text, expected, dated):
    assert times_of(load_bars(dated(text))) == [expected]


def test_one_late_date_settles_the_whole_column(dated):
    assert times_of(load_bars(dated("01/02/2024", "02/02/2024", "13/02/2024")))[0] == "2024-02-01T00:00:00"
    assert times_of(load_bars(dated("01/02/2024", "01/03/2024", "01/13/2024")))[0] == "2024-01-02T00:00:00"


def test_undecidable_dates_are_refused_until_the_order_is_given(dated):
    path = dated("01/02/2024", "01/03/2024", "01/04/2024")
    assert_refused(path, "line 2", "data.time_format=dayfirst for 2024-02-01", "monthfirst for 2024-01-02")
    assert times_of(load_bars(path, time_format="dayfirst"))[0] == "2024-02-01T00:00:00"
    assert times_of(load_bars(path, time_format="%m/%d/%Y"))[0] == "2024-01-02T00:00:00"


@pytest.mark.parametrize("pattern", ["%m/%d/%Y", "%d/%m/%Y"])
def test_years_of_monthly_bars_are_told_by_their_spacing(pattern, dated):
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    bars = load_bars(dated(*months.strftime(pattern)))
    assert times_of(bars) == list(months.strftime("%Y-%m-%dT00:00:00"))
    assert_noted(bars, "spaces them evenly")


def test_both_orders_in_one_column_are_refused(dated):
    assert_refused(dated("13/01/2024", "14/01/2024", "01/15/2024"), "line 4", "line 2", "another order")


def test_other_files_settle_an_ambiguous_one(dated):
    dated("12/01/2024", name="days/X-2024-01-12.csv")
    bars = load_bars(dated("15/01/2024", name="days/X-2024-01-15.csv").parent)
    assert times_of(bars) == ["2024-01-12T00:00:00", "2024-01-15T00:00:00"]


def test_epochs_may_change_unit_but_not_by_passing_1970(dated):
    assert times_of(load_bars(dated(1735689540000, 1735689600000000))) == [
        "2024-12-31T23:59:00+00:00",
        "2025-01-01T00:00:00+00:00",
    ]
    years = [time[:10] for time in times_of(load_bars(dated(-86400000, 0, 86400000, 631152000000, 946684800000)))]
    assert years == ["1969-12-31", "1970-01-01", "1970-01-02", "1990-01-01", "2000-01-01"]


@pytest.mark.parametrize(
    ("times", "phrase"),
    [
        (("2024-02-28", "2024-02-30", "2024-03-01"), "line 3: '2024-02-30'"),
        (("2024-02-28", "", "2024-03-01"), "line 3: the row has no time"),
        (("2024-02-28 09:00", "2024-02-28 25:00"), "line 3"),
        (("2024-02-28", "9999-01-01"), "line 3"),
        ((0, 1, 2), "not a date or time"),
        (("1.70531E+12", "1.70532E+12"), "rounded by a spreadsheet"),
        (("2024-01-15 09:30Z", "2024-01-15 09:31"), "line 3: this time has no zone"),
        (("2024-01-15 09:30 CST",), "data.timezone="),
    ],
)
def test_faulty_times_are_refused(times, phrase, dated):
    assert_refused(dated(*times), phrase)


def test_a_pattern_reads_what_nothing_else_does(dated):
    assert times_of(load_bars(dated("240115", "240116"), time_format="%y%m%d"))[0] == "2024-01-15T00:00:00"
    path = dated("15|01|24;9h", "15|01|24;10h", header="Day;At")
    bars = load_bars(path, columns={"date": "Day", "time": "At"}, time_format="%d|%m|%y %Hh")
    assert times_of(bars) == ["2024-01-15T09:00:00", "2024-01-15T10:00:00"]
    assert_refused(dated("2024-01-15"), "does not fit data.time_format=%d/%m/%Y", time_format="%d/%m/%Y")


def test_an_intraday_timestamp_beats_a_column_of_dates(dated):
    bars = load_bars(dated("2024-01-15;1705311000", "2024-01-15;1705311060", header="date;timestamp"))
    assert times_of(bars) == ["2024-01-15T09:30:00+00:00", "2024-01-15T09:31:00+00:00"]


def test_mixed_offsets_become_utc(dated):
    bars = load_bars(dated("03/08/2024 16:00 -0500", "03/13/2024 16:00 -0400"))
    assert times_of(bars) == ["2024-03-08T21:00:00+00:00", "2024-03-13T20:00:00+00:00"]


@pytest.mark.parametrize(("zone", "hour"), [("America/New_York", 13), ("UTC-5", 14), ("+02:00", 7), (2, 7), ("utc", 9)])
def test_timezone_places_plain_times(zone, hour, dated):
    assert times_of(load_bars(dated("2024-07-15 09:30"), timezone=zone)) == [f"2024-07-15T{hour:02}:30:00+00:00"]


@pytest.mark.parametrize("step", [1, -1])
def test_the_hour_that_comes_twice_is_told_by_the_rows_order(step, dated):
    path = dated(*[f"2023-11-05 {clock}" for clock in ("00:30", "01:00", "01:30", "01:00", "01:30", "02:00")][::step])
    assert_refused(path, "is repeated", "data.timezone=")
    bars = load_bars(path, timezone="America/New_York")
    assert [time[11:16] for time in times_of(bars)] == ["04:30", "05:00", "05:30", "06:00", "06:30", "07:00"]
    assert bars.series[0].close.tolist() == [10.5, 11.5, 12.5, 13.5, 14.5, 15.5][::step]


def test_a_time_that_the_clocks_skipped_is_refused(dated):
    assert_refused(dated("2024-03-10 01:30", "2024-03-10 02:30"), "line 3", "skipped", timezone="America/New_York")


def test_dates_and_clocks_of_a_dataframe():
    stamps = pd.to_datetime(["2024-01-15 09:30", "2024-01-15 10:30"])
    for clock in (stamps.time, stamps - stamps.normalize(), [930, 1030], [93000, 103000]):
        frame = pd.DataFrame({"date": stamps.normalize(), "time": clock, "close": [1.0, 1.1]})
        assert times_of(load_bars(frame)) == ["2024-01-15T09:30:00", "2024-01-15T10:30:00"]
    zoned = pd.Series([1.0, 1.1], stamps.tz_localize("Asia/Tokyo")).to_frame("close")
    assert times_of(load_bars(zoned))[0] == "2024-01-15T00:30:00+00:00"
