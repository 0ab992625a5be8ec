"""A result that stands out is `doubtful` if a doubt could explain it, and a true edge keeps its verdict."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foxrl
from benchmarks.calibration_markets import DISTRESS, averaged, bouncing, delistings, ending, of_closes
from foxrl.data.bars import Bars
from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.results.enough import lack_of_data
from foxrl.results.price_doubts import Profit, delisting
from foxrl.results.ranking import SCORE, Ranking
from foxrl.results.split import SplitResult
from foxrl.results.verdict import judge
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SEPARATE, SHARED

FREE = TradingOptions(fee=0, slippage=0, borrow_rate=0, margin_rate=0)
BEATS_ITS_NULLS = Ranking(np.array([(number, 0.1 * (number == 0), 0, 1) for number in range(20)], SCORE))
PRICES = ["open", "high", "low", "close"]
TRUE_EDGE = make_market("weak_reversal", 4000, strength=2).bars
NOISE = make_market("daily_noise", 4000).bars


def judged(bars, rule, trading=FREE, tries=1):
    """The code and the doubts of a study whose nulls are all beaten. `rule` gives one symbol's weights."""
    orders = [rule(one) / len(bars.series) for one in bars.series]
    test = SplitResult("test", MarketData(bars), SHARED, whole_window(bars.series), orders, trading, 0)
    verdict = judge(test, BEATS_ITS_NULLS, tries)
    return verdict.code, dict(verdict.doubts)


def follow(one):
    return np.sign(np.diff(one.close, prepend=one.close[0]))


def fade(one):
    return -follow(one)


def changed(bars, **prices):
    (one,) = bars.series
    one = replace(one, **prices)
    high, low = np.maximum.reduce([one.open, one.high, one.close]), np.minimum.reduce([one.open, one.low, one.close])
    return replace(bars, series=(replace(one, high=high, low=low),))


def rounded(bars, scale):
    return changed(bars, **{name: (getattr(bars.series[0], name) * scale).round(2) for name in PRICES})


def test_a_true_edge_keeps_its_verdict_in_cents_and_beside_doubts_that_explain_nothing():
    code, doubts = judged(rounded(TRUE_EDGE, 1), fade)
    assert (code, list(doubts)) == ("edge", ["fragile"])
    code, doubts = judged(TRUE_EDGE, fade, replace(FREE, cash=1e8))
    assert (code, list(doubts)) == ("edge", ["fragile", "capacity"])


def test_a_true_trend_in_the_bodies_is_not_stale():
    bars = make_market("weak_reversal", 4000, strength=-3).bars
    moves = np.diff(np.log(bars.series[0].close))
    assert np.corrcoef(moves[1:], moves[:-1])[0, 1] > 0.18
    assert "stale" not in judged(bars, follow)[1]


def test_too_many_tries_and_too_good_a_result_are_doubtful():
    weak = make_market("weak_reversal", 2500).bars
    assert [judged(weak, fade, tries=tries)[0] for tries in (1, 10**7)] == ["edge", "doubtful"]
    code, doubts = judged(make_market("weak_reversal", 4000, strength=6).bars, fade)
    assert (code, "implausible" in doubts) == ("doubtful", True)


def test_averaged_closes_are_stale():
    code, doubts = judged(averaged(0, 1500), follow)
    assert (code, "smoothed" in doubts["stale"]) == ("doubtful", True)


def test_carried_closes_are_stale():
    (one,), trades = NOISE.series, np.random.default_rng(0).random(4000) < 0.8
    close = pd.Series(one.close).where(trades).ffill().bfill().to_numpy()
    code, doubts = judged(Bars((of_closes(close),)), lambda _: np.sign(one.close - close))
    assert (code, "carried price" in doubts["stale"]) == ("doubtful", True)


@pytest.mark.parametrize("digits", [2, 12])
def test_interpolated_closes_are_no_prices_whatever_was_earned(digits):
    close = pd.Series(NOISE.series[0].close).where(np.arange(4000) % 10 != 5).interpolate().round(digits).to_numpy()
    for rule, code in ((lambda one: follow(one) * (np.arange(4000) % 10 == 5), "doubtful"), (fade, "no_evidence")):
        found, doubts = judged(Bars((of_closes(close),)), rule)
        assert (found, "Interpolated bars are no prices" in doubts["stale"]) == (code, True)


def heikin_ashi(bars):
    (one,) = bars.series
    close, opens = (one.open + one.high + one.low + one.close) / 4, [one.open[0]]
    for last in close[:-1]:
        opens.append((opens[-1] + last) / 2)
    return rounded(changed(bars, open=np.array(opens), close=close), 1)


def test_heikin_ashi_bars_are_no_prices():
    code, doubts = judged(heikin_ashi(NOISE), lambda one: np.sign(one.close - one.open))
    assert (code, "Heikin-Ashi" in doubts["stale"]) == ("doubtful", True)


@pytest.mark.parametrize("apart", [0, 2e-4, 1e-3, 2e-3])
def test_bounce_is_doubtful_where_opens_nearly_repeat_the_close(apart):
    bars, noise = bouncing(0, 8000), np.random.default_rng(0).normal(1, apart, 8000)
    code, doubts = judged(changed(bars, open=bars.series[0].open * noise), fade)
    assert (code, "Use real opens or mid prices" in doubts["bounce"]) == ("doubtful", True)


def test_a_market_that_never_closes_is_not_asked_for_real_opens():
    every_day = np.datetime64("2000-01-01", "ns") + np.arange(8000) * np.timedelta64(1, "D")
    assert "Use mid prices" in judged(changed(bouncing(0, 8000), time=every_day), fade)[1]["bounce"]


def test_a_profit_that_half_a_tick_would_take_is_bounce_unless_it_is_paid():
    cheap = rounded(TRUE_EDGE, 2 / np.median(TRUE_EDGE.series[0].close))
    code, doubts = judged(cheap, fade)
    assert (code, "Half a tick" in doubts["bounce"]) == ("doubtful", True)
    code, doubts = judged(cheap, fade, replace(FREE, slippage=0.005))
    assert (code, doubts) == ("no_evidence", {})


def test_holding_what_vanishes_is_doubtful_and_a_true_edge_on_symbols_that_end_is_not():
    code, doubts = judged(delistings(0, 3000, loss=1.0), lambda one: 1.0 * (one.close < 100 * DISTRESS))
    assert (code, "sold at their last close" in doubts["delisting"]) == ("doubtful", True)
    strong = ending(make_market("panel_trend", 3000, strength=3).bars, 0)
    code, doubts = judged(strong, lambda one: np.sign(pd.Series(one.close).diff(150).to_numpy()))
    assert (code, "delisting" in doubts) == ("edge", False)


def test_a_result_that_needs_the_missing_losses_is_doubtful_though_they_are_under_half_of_it():
    strong = delistings(0, 3000, loss=1.0)
    orders = [1.0 * (one.close < 100 * DISTRESS) / len(strong.series) for one in strong.series]
    test = SplitResult("test", MarketData(strong), SHARED, whole_window(strong.series), orders, FREE, 0)
    test.timing.totals.tilts[:] *= 0.2
    assert "takes" in delisting(Profit(test, 0.95 * test.timing.z))
    assert delisting(Profit(test, 0.5 * test.timing.z)) is None


@pytest.mark.parametrize(("bars", "code"), [(NOISE, "doubtful"), (TRUE_EDGE, "edge")])
def test_bars_that_were_warned_of_are_doubtful_only_if_the_result_needs_them(bars, code):
    frame, spikes = bars.to_frame(), np.arange(4000) % 100 == 50
    frame.loc[spikes, "open"] = frame.loc[spikes, "low"] = 0.6 * frame.open
    # It buys each bad print.
    found, doubts = judged(foxrl.load_bars(frame), lambda one: np.where(np.roll(spikes, -1), 0.1, 0.1 * fade(one)))
    assert (found, "data" in doubts) == (code, True)
    assert not {"stale", "bounce", "implausible"} & set(doubts)


def test_one_ruined_account_of_two_is_no_edge():
    (one,), trading = TRUE_EDGE.series, replace(FREE, sizes=[1.0])
    actions = np.where(fade(one) > 0, 1, 2).astype(np.int32) * (trading.action_count // 4)
    jump = np.where(np.arange(4000) < 3990, 1, 2.1)
    bars = Bars((one, replace(one, symbol="B", **{name: getattr(one, name) * jump for name in PRICES})))
    short = np.where(np.arange(4000) < 3980, actions, actions.max())
    test = SplitResult("test", MarketData(bars), SEPARATE, whole_window(bars.series), [actions, short], trading, 0)
    assert test.timing.z > 2
    assert test.agent.metrics["total_return"] > 0
    assert judge(test, BEATS_ITS_NULLS).headline == "No evidence of an edge: it ended in ruin"


@pytest.mark.parametrize(
    ("step", "count", "symbols", "are_copies", "lack"),
    [
        ("min", 11_520, 1, False, "8 days, and a verdict needs 4 months"),
        ("min", 11_520, 200, False, "4 months"),
        ("h", 4000, 1, False, None),
        ("B", 300, 1, False, "years of one symbol, and a verdict needs 2.00"),
        ("B", 300, 8, False, None),
        ("B", 300, 8, True, "move like 1.0 independent ones"),
        ("W", 200, 1, False, None),
        ("MS", 100, 30, False, None),
        ("YS", 20, 30, False, "20 times, and a verdict needs 30"),
    ],
)
def test_enough_data_is_a_matter_of_years_and_symbols(step, count, symbols, are_copies, lack):
    times = pd.date_range("2000", periods=count, freq=step, unit="ns").to_numpy()
    moves = (np.random.default_rng(0 if are_copies else seed).normal(0, 0.01, count) for seed in range(symbols))
    found = lack_of_data([replace(of_closes(np.exp(own.cumsum())), time=times) for own in moves])
    assert found is None if lack is None else lack in found


def test_a_study_that_stayed_flat_leads_with_its_verdict_and_prints_no_rows_of_zeros(tmp_path, capsys):
    bars, settings = make_market("panel_noise", 600).bars, {"run_dir": tmp_path / "run", "study.nulls": 0}
    run = foxrl.study(bars, foxrl.Rule(lambda frame: 0 * frame.close), settings)
    said = capsys.readouterr().out
    assert f"{run.summary['diagnosis']['headline']}.\n  The policy made no trade on the test bars.\n" in said
    assert said.index("No evidence") < said.index("after costs  ")
    assert "257 times out of sample" in said
    assert "S01" not in said
    assert "S01" not in (run.run_dir / "report.html").read_text(encoding="utf-8")
