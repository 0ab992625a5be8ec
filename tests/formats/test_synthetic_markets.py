"""A stored run on a synthetic market resumes only if that market's bars stay as they are."""

from dataclasses import replace

import pytest

from foxrl.data.synthetic import RECIPES, make_market

LAST_CLOSES = {
    "synthetic": 95.37283941,
    "reversal": 95.37283941,
    "trend": 102.53279307,
    "column": 119.04707306,
    "time_of_day": 102.88088916,
    "regime": 100.89781119,
    "small_edge": 99.28463351,
    "noise": 99.34484499,
    "rough_noise": 99.16058763,
}


@pytest.mark.parametrize("name", LAST_CLOSES)
def test_the_bars_are_those_of_format_1_whatever_the_label(name, monkeypatch):
    monkeypatch.setitem(RECIPES, name, replace(RECIPES[name], label="reworded"))
    assert make_market(name, 500).bars.series[0].close[-1] == pytest.approx(LAST_CLOSES[name], abs=1e-7)
