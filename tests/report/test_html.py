import re
from dataclasses import replace
from html import unescape

import matplotlib
import numpy as np
import pytest

from foxrl.report.content import ReportContent, Split, Verdict
from foxrl.report.html import render_report
from tests.report import samples

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def sections(page):
    """Each section's visible text, by id, in the page's order."""
    found = re.findall(r'<section id="(\w+)"[^>]*>(.*?)</section>', page, flags=re.DOTALL)
    return {name: " ".join(unescape(re.sub(r"<[^>]+>", " ", body)).split()) for name, body in found}


def only(**parts):
    return ReportContent(command="evaluate", title="bars.csv", verdict=Verdict(headline="Nothing found"), **parts)


def assert_no_undefined_number(page):
    assert not re.search(r"\b(nan|inf|None|NaT)\b", page)


def test_a_large_training_report_is_small_and_says_what_it_leaves_out():
    names = [f"S{index}" for index in range(500)]
    content = samples.train_content(bars=1_000_000, symbols=names, trades=200_000, epochs=1000)
    page = render_report(content)
    text = sections(page)
    assert len(page.encode()) < 5_000_000
    assert " ".join(text) == "verdict equity splits costs trades symbols seeds learning rewards notes settings"
    assert "The first 3 of 500 symbols" in text["trades"]
    assert "The last 40 of 200,000 trades" in text["trades"]
    assert "S499" in text["symbols"]
    assert "Logarithmic scale" in text["equity"]
    assert f"Chosen: epoch {content.history.chosen_epoch}" in text["learning"]
    chosen = content.history.reward_decomposition[content.history.chosen_epoch - 1]
    assert f"Short {chosen[2, 0]:.3g}".replace("-", "−") in text["rewards"]
    assert f"{content.splits[2].agent.sharpe:.2f}".replace("-", "−") in text["verdict"]
    assert_no_undefined_number(page)


def test_the_split_table_holds_the_figures_given():
    agent = replace(samples.performance(np.array([1000.0, 900, 800, 700]), 2), sharpe=-1.5, sharpe_interval=(-3, 0.25))
    held = samples.performance(np.array([1000.0, 1000, 1000, 1100]))
    text = sections(
        render_report(only(splits=[Split(name="x", times=samples.hours(4), agent=agent, buy_and_hold=held)]))
    )
    assert list(text) == ["verdict", "equity", "splits"]
    assert "x 2021-03-01 2021-03-01 03:00 4 −30.0% −1.50 −3.00 to 0.25 30.0% 2 +10.0%" in text["splits"]


def test_a_study_report():
    text = sections(render_report(samples.study_content(bars=1000)))
    assert list(text) == ["verdict", "nulls", "folds", "equity", "splits", "seeds"]
    for figure in ("Real market: 1.40", "p-value 0.0400", "ratio 0.912", "Trials 12", "overfitting 0.214", "mean 1.37"):
        assert figure in text["nulls"]
    assert text["folds"].count("lr=0.001 gamma=0.9") == 5


@pytest.mark.parametrize(
    ("real", "nulls", "expected"),
    [
        (0.0, np.zeros(19), "Every null drawn scored 0.00"),
        (2.0, np.zeros(19), "Real market: 2.00"),
        (None, np.array([0.1, np.nan, 0.4]), "Not drawn: 1 null market with no score"),
        (1.0, np.array([]), "Nothing to draw"),
    ],
)
def test_degenerate_nulls(real, nulls, expected):
    study = samples.study_content(bars=200).study
    study = replace(study, real_score=real, null_scores=nulls, p_value=None, deflated_sharpe=None, folds=())
    page = render_report(only(study=study))
    assert expected in sections(page)["nulls"]
    assert_no_undefined_number(page)


def test_an_agent_that_never_trades():
    page = render_report(samples.idle_content())
    text = sections(page)
    assert "Sharpe ratio, annualised n/a 95% interval: n/a" in text["verdict"]
    assert "No epoch has a Sharpe ratio" in text["learning"]
    assert "No trades." in text["trades"]
    assert "3 results with no Sharpe ratio" in text["seeds"]
    assert_no_undefined_number(page)


def test_ruin_is_named_and_drawn_on_a_scale_that_can_show_it():
    text = sections(render_report(samples.ruined_content()))
    assert "−700.0%" in text["verdict"]
    assert "positive although money was lost" in text["verdict"]
    assert "ruined" in text["equity"]
    assert "Logarithmic" not in text["equity"]


@pytest.mark.parametrize("times", [samples.hours(0), samples.hours(1), np.arange(3)], ids=["none", "one", "numbered"])
def test_very_short_splits(times):
    page = render_report(only(splits=[Split(name="x", times=times, agent=samples.performance(np.ones(len(times))))]))
    assert f"In {len(times)} bar" in sections(page)["verdict"]
    assert_no_undefined_number(page)


def test_a_curve_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="4 equity values for 5 times"):
        render_report(only(splits=[Split(name="x", times=samples.hours(5), agent=samples.performance(np.ones(4)))]))


def test_an_undecodable_file_name_can_be_saved():
    assert b"<h1>caf?.csv</h1>" in render_report(replace(only(), title="caf\udce9.csv")).encode()


def test_the_page_neither_depends_on_nor_changes_matplotlib_settings():
    content = only(costs=samples.train_content(bars=100).costs)
    page = render_report(content)
    with matplotlib.rc_context({"text.usetex": True, "axes.linewidth": 9, "svg.fonttype": "path"}):
        assert render_report(content) == page
        assert matplotlib.rcParams["svg.fonttype"] == "path"
