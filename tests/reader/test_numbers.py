import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import assert_noted, assert_refused


@pytest.fixture
def priced(write):
    def write_closes(*closes, separator="\t", name="bars.csv"):
        rows = [f"2024-01-{15 + row}{separator}{close}\n" for row, close in enumerate(closes)]
        return write(f"Date{separator}Close\n" + "".join(rows), name)

    return write_closes


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1 234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("1,23,456.5", 123456.5),
        ("1.234.567", 1234567),
        ("0,125", 0.125),
        ("US$ 1,234.50", 1234.5),
        ("R$1.234,50", 1234.5),
        ("12,5 zł", 12.5),
        ("65.59K", 65590),
        ("1,1M", 1_100_000),
        ("2.5亿", 250_000_000),
        ("2,854E-05", 2.854e-05),
        ('="12.5"', 12.5),
        ("+.5", 0.5),
        ("864.4213256835938", 864.4213256835938),
    ],
)
def test_forms_of_number(text, value, priced):
    assert load_bars(priced(text)).series[0].close.tolist() == [value]


def test_a_mark_that_could_be_either_is_refused_until_given(priced):
    path = priced("114.984", "112.776", separator=";")
    assert_refused(path, "line 2", "data.decimal=point to read 114.984", "data.decimal=comma to read 114984")
    assert load_bars(path, decimal="comma").series[0].close[0] == 114984
    assert load_bars(path, decimal="point").series[0].close[0] == 114.984
    assert_refused(priced("1,234", "1,240"), "ambiguous")


def test_three_decimals_in_a_plain_csv_are_decimals_and_that_is_said(priced):
    bars = load_bars(priced("110.125", "110.250", separator=","))
    assert bars.series[0].close[0] == 110.125
    assert_noted(bars, "data.decimal=comma")


def test_one_cell_or_another_file_settles_the_mark(priced):
    assert load_bars(priced("1.001", "999,5", separator=";")).series[0].close.tolist() == [1001, 999.5]
    priced("114.984", separator=";", name="two/A.csv")
    assert load_bars(priced("12,5", separator=";", name="two/B.csv").parent).series[0].close[0] == 114984


@pytest.mark.parametrize("cell", ["12,5", "1.2.3", "12x", "inf", "1,23.5"])
def test_a_cell_that_does_not_fit_is_refused(cell, priced):
    assert_refused(priced("12.5", "12.25", cell, "12.75"), f"line 4: '{cell}' in Close", "data.bad_rows=drop")


def test_words_for_nothing_drop_the_row(priced):
    bars = load_bars(priced("12.5", "null", "#N/A", ".", "-", "", "12.75"))
    assert len(bars) == 2
    assert_noted(bars, "no close: 5", "line 3")
