"""Refusals that callers tell apart have a type each, whatever is added to their messages."""

import pytest

from foxrl.data.cutoffs import end_before, times_before
from foxrl.data.load import load_bars
from foxrl.data.options import ReadOptions
from foxrl.data.reading.settings import AbsentSymbolError
from foxrl.errors import FoxrlError, MissingFeatureError, PeriodError
from tests.reader.samples import CLEAN, daily

NAMED = daily().assign(Symbol="Nestlé").to_csv(index=False)


def refusal(source, **options):
    with pytest.raises(FoxrlError) as caught:
        load_bars(source, **options)
    return caught.value


@pytest.mark.parametrize("key", ["start", "end"])
@pytest.mark.parametrize("value", ["soon", "2024-01-16T00:00+01:00"])
def test_a_bound_that_cannot_be_read(key, value, write):
    error = refusal(write(CLEAN), **{key: value})
    assert type(error) is PeriodError
    assert f"data.{key}=" in str(error)


@pytest.mark.parametrize("text", [CLEAN, NAMED, "Date,AAA,BBB\n2024-01-15,1,2\n2024-01-16,1,2\n"])
@pytest.mark.parametrize("options", [{"end": 2000}, {"start": 2100}])
def test_a_period_with_no_bars(text, options, write):
    for source in (write(text), load_bars(write(text))):
        assert type(refusal(source, **options)) is PeriodError


def test_a_price_that_another_period_would_leave_out(write):
    assert type(refusal(write("Date,Close\n2024-01-15,1\n2024-01-16,-1\n"))) is PeriodError


def test_cutoffs_name_their_own_key():
    with pytest.raises(PeriodError, match=r"^data\.holdout=soon is not a date"):
        end_before("soon", None)
    with pytest.raises(PeriodError, match=r"^data\.end=2024-01-15T12:00 and data\.holdout"):
        end_before("2024-01-16", "2024-01-15T12:00")
    with pytest.raises(PeriodError, match=r"^data\.split=.* has a time zone"):
        times_before(load_bars(daily()), ReadOptions(), "data.split", "2024-01-16T00:00+01:00")


def test_a_missing_feature(write):
    for source in (write(CLEAN), daily(), load_bars(daily())):
        assert type(refusal(source, features=["rsi"])) is MissingFeatureError


def test_other_causes_have_neither_type(write):
    assert type(refusal(write(CLEAN), columns={"close": "rsi"})) is FoxrlError
    assert type(refusal(write(CLEAN), features=["Date"])) is FoxrlError
    assert type(refusal(write("Date,Close\n2024-01-15,0\n2024-01-16,0\n"))) is FoxrlError


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"features": ["rsi"]}, MissingFeatureError), ({"end": 2000}, PeriodError), ({"symbols": "X"}, AbsentSymbolError)],
)
def test_the_type_survives_a_possible_cause(options, kind, write):
    error = refusal(write(NAMED.encode("cp1252")), **options)
    assert type(error) is kind
    assert "was read as cp1252" in str(error)


def test_an_absent_symbol_keeps_those_that_are_present(write):
    assert refusal(write(NAMED.encode("cp1252")), symbols="X").present == ["Nestlé"]
