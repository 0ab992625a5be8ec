import numpy as np
import pytest

from foxrl.report import breakdowns
from foxrl.report.content import Curves


def years(values):
    times, equity = np.array(list(values), "M8[ns]"), np.array(list(values.values()), float)
    return breakdowns.monthly_returns(Curves(times, {"agent": equity, "buy_and_hold": np.arange(len(times)) + 1.0}))


def test_a_month_runs_from_the_last_close_before_it():
    found = years({"1969-10-31": 100, "1969-11-03": 90, "1969-11-28": 110, "1969-12-31T23:59": 99, "1970-02-02": 198})
    assert list(found) == [1969, 1970]
    assert found[1969].months == pytest.approx([None] * 10 + [0.1, -0.1])
    assert found[1970].months == [None, 1.0] + [None] * 10
    assert [year[1:] for year in found.values()] == [pytest.approx((-0.01, 3)), (1, 0.25)]


def test_a_ruined_account_has_no_later_return():
    months = years({"2020-01-02": 100, "2020-01-03": -50, "2020-02-03": -50})[2020].months
    assert months[0] == -1.5
    assert np.isnan(months[1])


@pytest.mark.parametrize("days", [["2020-01-31"], ["2020-01-31", "2020-02-03", "2020-02-28"]])
def test_returns_within_one_month_make_no_table(days):
    assert years(dict.fromkeys(days, 100)) == {}


def test_bars_start_at_zero_and_stay_within_their_cell():
    values = [3.0, -1.0, None, np.inf]
    places = [breakdowns.bar_place(value, breakdowns.span(values)) for value in values]
    assert places == [(25, 75), (0, 25), (25, 0), (25, 0)]
    assert breakdowns.bar_place(0.0, breakdowns.span([0.0, None])) == (0, 0)
