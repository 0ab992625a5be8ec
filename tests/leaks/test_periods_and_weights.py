"""Leaks that come of a value's stamp: weights dated by a period's start, and figures dated by its end."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.leaks import period_end_notes
from foxrl.data.synthetic import make_market
from tests.leaks.test_scan import prices, scan


def momentum(close, period, count, late):
    last = close.resample(period, label="left", closed="left").last()
    return np.sign(last.pct_change(count)).shift(late).reindex(close.index, method="ffill")


@pytest.mark.parametrize("symbols", [1, 4])
def test_the_sign_of_a_trend_that_is_stamped_at_its_periods_start(symbols):
    def make(bars):
        columns = {
            f"{when} {period} {count}": momentum(bars.close, period, count, late)
            for when, late in (("early", 0), ("honest", 1))
            for period, count in (("MS", 6), ("W-MON", 26))
        }
        risk = bars.close.pct_change().ewm(span=60).std()
        return columns | {f"{name} by risk": column / risk for name, column in columns.items()}

    names, found = scan(prices("B", 7000, symbols=symbols), make)
    assert list(found) == [name for name in names if name.startswith("early")]


def test_a_true_signal_that_seldom_changes_passes():
    (bars,), generator = prices("B", 7000), np.random.default_rng(0)
    state = pd.Series(np.where(np.cumsum(generator.random(7000) < 0.01) % 2, 1.0, -1.0), bars.index)
    bars = bars.mul(np.exp(0.0008 * state.shift(fill_value=0).cumsum()), axis=0)
    assert scan([bars], lambda bars: {"state": state})[1] == {}


@pytest.mark.parametrize(("late", "code"), [(0, "doubtful"), (1, "no_evidence")])
def test_weights_that_are_stamped_early_are_doubtful(late, code, tmp_path):
    bars = make_market("daily_noise", 6000).bars
    table = momentum(bars.to_frame().set_index("time").close, "MS", 6, late).to_frame("daily_noise")
    summary = foxrl.study(bars, foxrl.Weights(table), {"run_dir": tmp_path / "run"}, quiet=True).summary
    assert summary["study"]["verdict"] == code
    assert ("lookahead" in [doubt["code"] for doubt in summary["doubts"]]) == (late == 0)


def with_figures(step="B", count=1500):
    times, generator = pd.date_range("2010", periods=count, freq=step), np.random.default_rng(0)

    def figure(period, days=0):
        numbers = pd.factorize((times + pd.Timedelta(days=days)).to_period(period))[0]
        return generator.normal(size=count)[numbers]

    columns = {"quarterly": figure("Q"), "on_the_last_day": figure("Q", 1), "yearly": figure("Y")}
    columns |= {"monthly": figure("M"), "published": figure("Q", -40), "quarter": times.quarter, "year": times.year}
    frame = pd.DataFrame({"time": times, "close": np.exp(generator.normal(0, 0.01, count).cumsum()), **columns})
    return frame, list(columns)


@pytest.mark.parametrize(("step", "count"), [("B", 1500), ("W", 400), ("ME", 240)])
def test_only_figures_that_step_as_a_quarter_ends_are_named(step, count):
    frame, names = with_figures(step, count)
    notes = period_end_notes(foxrl.load_bars(frame, features=names), exempt=())
    assert [note.text.split("'")[1] for note in notes] == ["quarterly", "on_the_last_day", "yearly"]


@pytest.mark.parametrize(
    ("lag", "doubts"), [(None, ["lookahead"]), ({"quarterly": "45d"}, []), ({"quarterly": "0d"}, [])]
)
def test_such_a_figure_is_doubted_until_its_lag_is_given(lag, doubts, tmp_path):
    settings = {"run_dir": tmp_path / "run", "data.features": ["quarterly"], "data.lag": lag, "study.nulls": 0}
    summary = foxrl.study(with_figures()[0], "linear", settings, quiet=True).summary
    assert [doubt["code"] for doubt in summary["doubts"]] == doubts
