import re
from dataclasses import replace
from html import unescape

import matplotlib
import numpy as np
import pytest

from foxrl.report.content import fold_metrics
from foxrl.report.html import render_report
from tests.report import samples

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def sections(page):
    """Each section's visible text, by id, in the page's order."""
    found = re.findall(r'<section id="(\w+)"[^>]*>(.*?)</section>', page, flags=re.DOTALL)
    return {name: " ".join(unescape(re.sub(r"<[^>]+>", " ", body)).split()) for name, body in found}


def assert_no_undefined_number(page):
    assert not re.search(r"\b(nan|inf|None|NaT)\b", page)


def test_a_large_training_report_is_small_and_says_what_it_leaves_out():
    names = [f"S{index}" for index in range(500)]
    content = samples.train_content(bars=1_000_000, symbols=names, trades=200_000, epochs=1000)
    page = render_report(content)
    text = sections(page)
    assert len(page.encode()) < 5_000_000
    assert " ".join(text) == "verdict equity splits months costs trades symbols seeds learning rewards notes settings"
    assert "The first 3 of 500 symbols" in text["trades"]
    assert "The last 40 of 200,000 trades" in text["trades"]
    assert "S499" in text["symbols"]
    assert "Logarithmic scale" in text["equity"]
    assert f"{content.summary['splits']['test']['sharpe']:.2f}".replace("-", "−") in text["verdict"]
    assert_no_undefined_number(page)


@pytest.mark.parametrize(("strategy", "subject"), [("linear", "Linear strategy"), ("Rule(f)", "Your strategy")])
def test_a_strategy_that_is_not_the_dqn_has_no_agent_and_no_training(strategy, subject):
    content = replace(samples.train_content(bars=500, agents=0), epochs=())
    content.summary.update(samples.policy_facts(), strategy=strategy)
    content.summary["policy"]["trust"] = None
    page = render_report(content)
    text = sections(page)
    assert f"{subject} Buy and hold" in text["equity"]
    assert not re.search("agent|training|learned from|epoch|trust|DQN", text["equity"] + text["splits"], re.IGNORECASE)
    assert "Trust" not in text["inputs"]
    assert not {"seeds", "learning", "rewards"} & set(text)
    assert_no_undefined_number(page)


def test_a_model_whose_inputs_are_not_listed_is_not_said_to_use_none():
    content = replace(samples.train_content(bars=500, agents=0), epochs=())
    content.summary.update(samples.policy_facts(), strategy="Model(Ridge)", inputs=[])
    said = sections(render_report(content))["inputs"]
    assert "is not examined" in said
    assert "No input" not in said


def test_one_agents_chosen_epoch_is_marked_and_its_rewards_are_shown():
    content = samples.train_content(bars=500, agents=1)
    text = sections(render_report(content))
    assert "Chosen: epoch 11" in text["learning"]
    assert f"Short {content.epochs[10]['reward_decomp/short/micro']:.3g}".replace("-", "−") in text["rewards"]
    assert "seeds" not in text


def test_the_split_table_holds_the_figures_given():
    content = samples.of_equity([1000, 900, 800, 700], [1000, 1000, 1000, 1100], trades=2)
    content.summary["splits"]["test"] |= {"sharpe": -1.5, "sharpe_interval": [-3, 0.25]}
    text = sections(render_report(content))
    assert list(text) == ["verdict", "splits", "costs", "trades", "settings"]
    assert "test 2021-03-01 2021-03-01 03:00 4 −30.0% −1.50 −3.00 to 0.25 30.0% 2 +10.0% +3.1% −0.40" in text["splits"]


def test_a_study_report():
    content = samples.study_content(bars=1000)
    text, p_value = sections(render_report(content)), content.summary["study"]["p_value"]
    assert " ".join(text) == "verdict tests nulls folds splits months costs trades seeds settings"
    assert "Linear strategy: +12.3%" in text["verdict"]
    assert "Alpha, a year +3.1% Against buy and hold t: 1.25, beta: −0.40" in text["verdict"]
    assert f"Predictable Passed p-value {p_value:.4f}" in text["tests"]
    for figure in ("Profitable Not passed 1.52", "Sharpe ratio 0.64", "ratio 0.912", "Trials 12", "overfitting 0.214"):
        assert figure in text["tests"]
    assert "Real market: 1.40" in text["nulls"]
    assert "Sharpe ratio of the timing part" in text["nulls"]
    assert "interquartile mean is 1.37" in text["seeds"]
    assert text["folds"].count("0.77 0.33") == text["folds"].count("lr=0.001 gamma=0.9") == 5
    assert "follow. The expected Sharpe ratio is its own estimate before the test. Trust" in text["folds"]
    assert "Validation Sharpe" not in text["folds"]


def test_a_study_without_an_edge_claims_no_confidence():
    changes = {"verdict": "no_evidence", "predictable": False, "p_value": None}
    text = sections(render_report(samples.study_content(bars=200, nulls=0, **changes)))
    assert "Predictable Untested" in text["tests"]
    assert "nulls" not in text
    assert not re.search("confidence|deflated", " ".join(text.values()), flags=re.IGNORECASE)


@pytest.mark.parametrize(
    ("strategy", "expected", "shown"),
    [
        ("dqn", 0.5, ["expected_sharpe", "trust"]),
        ("dqn", None, []),
        ("linear", 0.5, ["expected_sharpe"]),
        ("Rule(f)", None, []),
    ],
)
def test_a_fold_shows_what_its_policy_expected_if_any_did(strategy, expected, shown):
    assert fold_metrics({"strategy": strategy, "study": {"folds": [{"expected_sharpe": expected}]}}) == shown


def test_a_shared_account_of_500_symbols():
    page = render_report(samples.shared_content(2000, [f"S{index}" for index in range(500)]))
    text = sections(page)
    assert " ".join(text) == "verdict splits months costs exposure profit symbols inputs settings"
    assert len(page.encode()) < 500_000
    assert "Long 1,500.00 Short −250.50 All 1,249.50" in text["profit"]
    assert "Fee 120.00 Funding −20.00 All 100.00" in text["profit"]
    unfolded, _, folded = text["symbols"].partition("The 484 others")
    assert re.findall(r"S(\d+)", unfolded) == [str(index) for index in (*range(499, 491, -1), *range(7, -1, -1))]
    assert f"484 others, with a profit of {sum(range(-92, 392)):,}.00 together" in unfolded
    assert len(re.findall(r"S\d+", folded)) == 484
    uses = "signal 60.0% higher is up > 0.99 trend_64 30.0% higher is down 0.42 volatility 10.0% varies n/a"
    for figure in (uses, "Expected Sharpe ratio 0.83", "Trust in the forecast's network 0.25"):
        assert figure in text["inputs"]
    assert_no_undefined_number(page)


@pytest.mark.parametrize(
    ("real", "nulls", "expected"),
    [
        (0.0, np.zeros(19), "Every null drawn scored 0.00"),
        (2.0, np.zeros(19), "Real market: 2.00"),
    ],
)
def test_degenerate_nulls(real, nulls, expected):
    changes = {"real_score": real, "null_scores": nulls, "p_value": None, "deflated_sharpe": None}
    page = render_report(samples.study_content(bars=200, **changes))
    assert expected in sections(page)["nulls"]
    assert_no_undefined_number(page)


def test_the_headline_its_reason_and_the_curve_come_before_the_doubts_and_the_rest():
    content = samples.evaluate_content(bars=100)
    content.summary["doubts"].append({"code": "lookahead", "text": "It knows."})
    content.summary["diagnosis"]["sentences"].append("There is more to say.")
    said = sections(render_report(content))["verdict"]
    assert "Nothing found These results are made up. test equity after costs" in said
    parts = ("equity after costs", "Doubt (lookahead): It knows.", "Alpha, a year", "There is more to say.")
    assert sorted(parts, key=said.index) == list(parts)


def test_agents_that_never_trade():
    content = samples.of_equity(np.full(500, 1e4), trades=0)
    content.summary["agents"] = [{"best_epoch": 1, "test": {"sharpe": None}}] * 3
    page = render_report(replace(content, epochs=samples.history(np.random.default_rng(0), 1)))
    text = sections(page)
    assert "Sharpe ratio, annualised n/a 95% interval: n/a" in text["verdict"]
    assert "In 500 bars" in text["verdict"]
    assert not {"trades", "months", "costs", "symbols"} & set(text)
    assert "3 results with no Sharpe ratio" in text["seeds"]
    assert_no_undefined_number(page)


def test_ruin_is_named_and_drawn_on_a_scale_that_can_show_it():
    text = sections(render_report(samples.of_equity([*np.linspace(1e4, 3e5, 100), *np.full(100, -6e4)])))
    assert "−700.0%" in text["verdict"]
    assert "positive although money was lost" in text["verdict"]
    assert "ruined" in text["verdict"]
    assert "Logarithmic" not in text["verdict"]


@pytest.mark.parametrize("bars", [1, 2])
def test_very_short_splits(bars):
    page = render_report(samples.of_equity(np.ones(bars), trades=0))
    assert f"In {bars} bar" in sections(page)["verdict"]
    assert_no_undefined_number(page)


def test_an_undecodable_file_name_can_be_saved():
    content = replace(samples.evaluate_content(bars=100), title="caf\udce9.csv")
    assert b"<h1>caf?.csv</h1>" in render_report(content).encode()


def test_the_page_neither_depends_on_nor_changes_matplotlib_settings():
    content = samples.evaluate_content(bars=100)
    page = render_report(content)
    with matplotlib.rc_context({"text.usetex": True, "axes.linewidth": 9, "svg.fonttype": "path"}):
        assert render_report(content) == page
        assert matplotlib.rcParams["svg.fonttype"] == "path"
