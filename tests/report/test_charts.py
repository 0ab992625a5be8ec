import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from foxrl.report import canvas, charts, page_text
from foxrl.report.content import Curves
from tests.report import samples


@pytest.fixture
def painted(monkeypatch):
    """The axes of the last chart drawn, to read its data from."""
    stack = []

    def draw(name, width, heights, paint, note=""):
        stack[:] = Figure().subplots(len(heights), squeeze=False)[:, 0]
        paint(*stack)
        return canvas.Chart("", note=note)

    monkeypatch.setattr(canvas, "draw", draw)
    return stack


@pytest.mark.parametrize("length", [1, 100, 101, 1234, 50_000])
def test_thinning_keeps_the_ends_and_the_extremes(length):
    values = np.random.default_rng(length).normal(size=length)
    values[1::7] = np.nan
    kept = canvas.thin(values, 50)
    assert {0, length - 1, np.nanargmin(values), np.nanargmax(values)} <= set(kept)
    assert len(kept) <= 102
    assert (np.diff(kept) > 0).all()


def test_a_crash_of_one_bar_in_a_million_is_drawn(painted):
    equity = np.full(1_000_000, 100.0)
    equity[654_321] = 60
    charts.equity_chart("x", Curves(times := samples.hours(len(equity)), {"agent": equity}), True)
    for axes in painted:
        x, y = axes.lines[0].get_data()
        assert (x[y.argmin()], y.min()) == (date2num(times[654_321]), pytest.approx(-0.4))


def test_a_baseline_cut_off_by_the_logarithmic_scale_is_mentioned(painted):
    up, down = (np.geomspace(1, end, 50) for end in (1e3, 1e-20))
    chart = charts.equity_chart("x", Curves(samples.hours(50), {"agent": up, "random": down}), True)
    assert "A baseline falls below the chart" in chart.note
    labels = {label.get_text(): label.get_position()[1] for label in painted[0].get_yticklabels()}
    assert list(labels) == ["0.1×", "1×", "10×", "100×", "1,000×"]
    assert labels["1,000×"] == pytest.approx(painted[0].lines[0].get_ydata()[-1])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_gain_that_overflows_is_drawn_as_far_as_it_goes():
    agent = np.append(np.geomspace(1, 1e308, 45), [np.inf] * 5)
    with canvas.report_style():
        chart = charts.equity_chart("x", Curves(samples.hours(50), {"agent": agent}), False)
    assert "1e300×" in chart.svg
    assert "no longer a finite number" in chart.note


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_trades_are_marked_at_their_bars_and_prices(painted, zone):
    times = samples.hours(10)
    zoned = pd.DatetimeIndex(times, tz=zone)
    trades = pd.DataFrame(
        {
            "entry_time": zoned[[1, 6]],
            "exit_time": zoned[[4, 9]],
            "entry_price": [11.5, 16.5],
            "exit_price": [14.5, 19.0],
            "side": ["long", "short"],
            "open": [False, True],
        }
    )
    charts.trade_chart("x", samples.series("x", times, np.arange(10.0, 20)), trades)
    marks = {
        marker: [
            point for line in painted[0].lines if line.get_marker() == marker for point in line.get_xydata().tolist()
        ]
        for marker in "^vo"
    }
    assert marks == {"^": [[1, 11.5]], "v": [[6, 16.5]], "o": [[4, 14.5]]}


def test_the_bars_right_of_the_real_score_are_the_nulls_that_reach_it(painted):
    scores = samples.study_content(bars=200).summary["study"]["null_scores"]
    charts.null_chart(real := sorted(scores)[-7], scores)
    assert sum(bar.get_height() for bar in painted[0].patches) == 99
    assert sum(bar.get_height() for bar in painted[0].patches if bar.get_x() >= real) == 7


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("width", [canvas.WIDE, canvas.HALF])
def test_a_time_axis_of_any_span_gets_a_readable_number_of_labels(width):
    with canvas.report_style():
        axes = Figure(figsize=((width - 92) / 72, 1), dpi=72).add_axes((0, 0, 1, 1))
        for seconds in np.geomspace(10, 100 * 365 * 86400, 120).astype(int):
            canvas.time_axis(axes, *date2num(np.datetime64("1970-03-07T09:31:07") + np.array([0, seconds])))
            low, high = axes.get_xlim()
            assert 1 <= sum(low <= tick <= high for tick in axes.get_xticks()) <= width // 55


@pytest.mark.parametrize("limits", [(-0.3, 0.35), (-0.0007, 0.0002), (1.231e-5, 1.239e-5), (1_231_000, 1_239_000)])
def test_axis_labels_are_distinct_and_free_of_rounding_noise(limits):
    with canvas.report_style():
        chart = canvas.draw("x", canvas.HALF, (260,), lambda axes: axes.set(ylim=limits, xticks=[]))
    labels = re.findall(r">([^<]*)</text>", chart.svg)
    assert len(set(labels)) == len(labels) >= 4
    assert not any(re.search(r"e−\d\d", label) for label in labels)


def test_svg_text_stays_text():
    with canvas.report_style():
        chart = canvas.draw("x", canvas.HALF, (50,), lambda axes: axes.set_xlabel(r"$\nope$ <b> 日経"))
    assert r"$\nope$ &lt;b&gt; 日経" in re.findall(r">([^<]*)</text>", chart.svg)


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0.1, "+10.0%"),
        (-0.0, "0.0%"),
        (-0.00004, "−0.004%"),
        (-0.99999, "−99.9%"),
        (1e9, "+1.00e+11%"),
        (np.inf, "n/a"),
    ],
)
def test_rounding_hides_neither_a_small_loss_nor_survival(share, text):
    assert page_text.gain(share) == text


def test_a_confidence_is_never_rounded_to_certainty():
    assert page_text.probability(0.99996) == "> 0.999"
