"""One verdict for train, evaluate and study."""

import html

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.bars import Note
from foxrl.data.splits import Rows
from foxrl.data.synthetic import make_market
from foxrl.results.ranking import SCORE, Ranking
from foxrl.results.split import SplitResult
from foxrl.results.verdict import judge
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SEPARATE

QUICK = {"device": "cpu", "train.epochs": 4}
HINT = {"data.features": ["hint"], "data.allow_lookahead": True}
LONG, SHORT = 6, 10


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("foxrl.report.html.render_report", lambda page: "")


def leaking(rows=slice(None)):
    """Noise, with a column that is the next return on these rows."""
    frame = make_market("noise", 3000).bars.to_frame().assign(time=pd.bdate_range("2005", periods=3000), volume=0)
    hint = np.random.default_rng(0).normal(0, 0.002, len(frame))
    hint[rows] = frame["close"].pct_change().shift(-1).fillna(0)[rows]
    return frame.assign(hint=hint)


def codes(run):
    return run.summary["diagnosis"]["code"], [doubt["code"] for doubt in run.summary["doubts"]]


def result(bars, sign=1, note=None):
    """Of a rule that is right on 9 days in 16 (1), that is as often wrong (-1), or that never trades (0)."""
    market = make_market("daily_noise", bars).bars.noting(*[note] * (note is not None))
    one, is_right = market.series[0], np.arange(bars) * 9 % 16 < 9
    moves = sign * np.append((one.close - one.open)[1:], 0) * np.where(is_right, 1, -1)
    actions = np.select([moves > 0, moves < 0], [LONG, SHORT]).astype(np.int32)
    return SplitResult("test", MarketData(market), SEPARATE, (Rows(0, 0, bars),), [actions], TradingOptions(), 0)


def ranking(real, nulls):
    return Ranking(np.array([(n, one, one, 1) for n, one in enumerate((real, *nulls))], SCORE))


def test_a_leak_is_a_doubt_of_all_three_and_rules_out_an_edge(capsys):
    leaking().to_parquet("bars.parquet")
    trained = foxrl.train("bars.parquet", QUICK | HINT)
    studied = foxrl.study("bars.parquet", "linear", {"device": "cpu", "study.folds": 2} | HINT)
    runs = trained, studied, foxrl.evaluate(trained.run_dir)
    assert (studied.summary["study"]["p_value"], studied.summary["study"]["verdict"]) == (0.05, "doubtful")
    said = capsys.readouterr().out
    for run in runs:
        assert codes(run) == ("doubtful", ["lookahead", "fragile", "implausible"])
        doubt = run.summary["doubts"][0]
        assert "'hint' gives away the future" in doubt["text"]
        headline, why = run.summary["diagnosis"]["headline"], run.summary["diagnosis"]["sentences"][0]
        assert "but look-ahead or " in why
        assert f"{headline}.\n  {why}\n  Doubt (lookahead): {doubt['text']}" in said
        page = html.unescape((run.run_dir / "report.html").read_text(encoding="utf-8"))
        assert doubt["text"] in page.partition('id="verdict"')[2].partition("</section>")[0]


def test_a_leak_is_a_doubt_though_nothing_is_earned(no_page):
    run = foxrl.train(leaking(), QUICK | HINT | {"train.epochs": 1, "env.fee": 0.5}, quiet=True)
    assert not run.summary["splits"]["test"]["trades"]
    assert codes(run)[0] != "doubtful"
    assert codes(run)[1] == ["lookahead"]


def test_a_leak_outside_the_bars_that_are_guarded_is_a_doubt_and_no_refusal(no_page):
    settings = QUICK | {"data.features": ["hint"], "train.epochs": 1}
    assert "lookahead" in codes(foxrl.train(leaking(slice(2400, None)), settings, quiet=True))[1]
    leaking(slice(2400)).to_parquet("early.parquet")
    run = foxrl.train("early.parquet", settings | HINT, quiet=True)
    assert "lookahead" in codes(foxrl.evaluate(run.run_dir, quiet=True))[1]


def test_a_warning_of_the_reader_is_a_doubt_of_all_three(no_page):
    frame = make_market("noise", 2000).bars.to_frame()
    frame.loc[1000:, ["open", "high", "low", "close"]] /= 2
    trained = foxrl.train(frame, QUICK | {"train.epochs": 1}, quiet=True)
    studied = foxrl.study(frame, "linear", {"device": "cpu", "study.nulls": 0}, quiet=True)
    for run in (trained, studied, foxrl.evaluate(trained.run_dir, frame, quiet=True)):
        (doubt,) = run.summary["doubts"]
        assert doubt["code"] == "data"
        assert doubt["text"] in run.summary["data"]["notes"]


@pytest.mark.parametrize(
    ("name", "strength", "code"),
    [("weak_reversal", 3, "profit"), ("reversal", 4, "doubtful"), ("rough_noise", 100, "one_side"), ("noise", 1, None)],
)
def test_train_and_evaluate_agree_on_the_same_bars(no_page, name, strength, code):
    make_market(name, 6000, strength=strength).bars.to_frame().to_parquet("bars.parquet")
    trained = foxrl.train("bars.parquet", QUICK | {"train.epochs": 8, "agent.forecast": False}, quiet=True)
    evaluated = foxrl.evaluate(trained.run_dir, quiet=True)
    assert trained.summary["doubts"] == evaluated.summary["doubts"]
    if code:
        assert codes(trained)[0] == codes(evaluated)[0] == code
        assert evaluated.summary["diagnosis"]["sentences"][:2] == trained.summary["diagnosis"]["sentences"][:2]
    else:
        assert {codes(trained)[0], codes(evaluated)[0]} <= {"nothing_found", "no_trades", "not_confirmed", "one_side"}


def test_a_profit_that_is_the_markets_drift_is_not_one():
    """Long on four days in five, at random: well above zero, but only by the drift."""
    bars = make_market("rough_noise", 3000, strength=60).bars
    actions = np.where(np.random.default_rng(0).random(60) < 0.8, LONG, 12).repeat(50).astype(np.int32)
    test = SplitResult("test", MarketData(bars), SEPARATE, (Rows(0, 0, 3000),), [actions], TradingOptions(), 0)
    assert test.t > 5
    assert judge(test).code == "not_confirmed"


@pytest.mark.parametrize(
    ("bars", "sign", "nulls", "p_value", "code"),
    [
        (2000, 1, [0.0] * 19, 0.05, "edge"),
        (2000, 1, [0.0] * 18, 1 / 19, "no_evidence"),
        (2000, 1, [0.0] * 18 + [0.1], 0.1, "no_evidence"),
        (2000, -1, [-1.0] * 19, 0.05, "no_evidence"),
        (2000, 0, [-0.1] * 19, 0.05, "no_evidence"),
        (2000, 0, [0.0] * 19, 1.0, "no_evidence"),
        (2000, 1, [], None, "no_evidence"),
        (499, 1, [0.0] * 19, 0.05, "too_little_data"),
    ],
)
def test_an_edge_needs_significance_and_a_profit(bars, sign, nulls, p_value, code):
    ranked = ranking(0.1 * sign, nulls)
    assert (ranked.p_value, judge(result(bars, sign), ranked).code) == (p_value, code)


@pytest.mark.parametrize(
    ("kind", "code", "doubts"),
    [("plain", "edge", []), ("warning", "edge", ["data"]), ("lookahead", "doubtful", ["lookahead"])],
)
def test_a_notes_kind_decides_and_not_its_wording(kind, code, doubts):
    verdict = judge(result(2000, note=Note("Warning: it gives away the future.", kind)), ranking(0.1, [0.0] * 19))
    assert verdict.code == code
    assert [doubt.code for doubt in verdict.doubts if doubt.code in ("data", "lookahead")] == doubts


@pytest.mark.parametrize("ranked", [None, ranking(-0.1, [0.0] * 19)])
def test_no_edge_is_said_with_the_least_sharpe_ratio_that_would_show(ranked):
    test = result(2000, -1)
    least = ((1.645 if ranked else 2) + 0.842) / (1999 / test.agent.bars_per_year) ** 0.5
    assert f"would reveal a Sharpe ratio of {least:.2f}, and" in " ".join(judge(test, ranked).sentences)


def test_the_bars_are_not_blamed_for_too_few_nulls_or_for_a_run_that_diverged():
    def blames_the_bars(*arguments, **keywords):
        return "would reveal" in " ".join(judge(*arguments, **keywords).sentences)

    few, losing = ranking(0.1, [0.0] * 3), result(2000, -1)
    assert not blames_the_bars(result(2000), few)
    assert blames_the_bars(losing, few)
    assert not blames_the_bars(losing, explain=lambda verdict: verdict._replace(code="diverged"))


@pytest.mark.parametrize(("low", "said"), [(-0.4, True), (0.1, False)])
def test_a_profit_whose_interval_includes_zero_says_so(low, said):
    test = result(2000)
    test.sharpe_interval = low, 3.0
    verdict = judge(test)
    assert (verdict.code, "interval includes zero" in " ".join(verdict.sentences)) == ("profit", said)
