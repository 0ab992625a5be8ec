"""The sparse regression, its sums, and the trust in a network."""

import numpy as np
import pandas as pd
import pytest

from foxrl import load_bars
from foxrl.agents.forecast import fitting
from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.regression import Sums, believed_drift, regress
from foxrl.agents.forecast.residual import added_sharpe, trust_in
from foxrl.agents.forecast.sums import Blocks, gathered_sums
from foxrl.agents.forecast.terms import RELATIVE, Columns, bars_needed, relative_terms, term_name, whole_terms
from foxrl.data.calendar import DAY_NS, HOUR_NS
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.records import CONSTANTS, DTYPES, WARMUP
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from tests.agents.panels import changed_from, ragged


def sums_of(x, y, times):
    """As the kernel's, with the constant first."""
    x = np.column_stack([np.ones(len(x)), x])
    by_time = np.zeros((times.max() + 1, x.shape[1]))
    np.add.at(by_time, times, x * y[:, None])
    sums = np.zeros((1, x.shape[1]), DTYPES["TermSums"])
    sums["sum"], sums["square"], sums["with_return"] = by_time.sum(0), (by_time**2).sum(0), by_time[:, 0] @ by_time
    return (x.T @ x)[None], sums


def fitted(x, y, times=None, blends=()):
    times = np.arange(len(y)) if times is None else times
    grams, sums = zip(
        *(sums_of(*block) for block in zip(*(np.split(one, 10) for one in (x, y, times)), strict=True)), strict=True
    )
    given = Sums(sum(grams), np.stack(sums), np.array(grams)[:, :, 0, 0])
    fits = regress(given, np.r_[0, np.ones(x.shape[1])], blends)
    return fits.slopes[0, 1:], fits.probabilities[0, 1:]


def context_of(bars, backend, **rules):
    return ForecastContext(MarketData(bars, Inputs.CROSS_SECTION, backend), TradingOptions(**rules))


def test_it_finds_the_few_terms_that_matter_in_their_own_units():
    generator = np.random.default_rng(0)
    x = generator.standard_normal((20_000, 60))
    y = 0.08 * x[:, 3] - 0.05 * x[:, 17] + 0.3 + generator.standard_normal(len(x))
    x[:, 3], x[:, 40] = 100 * x[:, 3] + 500, 7
    slopes, probabilities = fitted(x, y)
    np.testing.assert_allclose([100 * slopes[3], slopes[17]], [0.08, -0.05], atol=3 / np.sqrt(len(x)))
    assert probabilities[[3, 17]].min() > 0.99
    assert slopes[40] == probabilities[40] == 0
    assert np.linalg.norm(np.delete(slopes, [3, 17])) < 0.2 * np.sqrt(58 / len(x))  # which least squares would leave


@pytest.mark.parametrize(("last_third", "expected"), [(0.0, (0, 0.03)), (0.1, (0.085, 0.115)), (0.2, (0.17, 0.23))])
def test_an_effect_counts_at_its_latest_strength(last_third, expected):
    generator = np.random.default_rng(2)
    x = generator.standard_normal((60_000, 5))
    y = np.repeat([0.1, 0.1, last_third], 20_000) * x[:, 0] + 0.05 * x[:, 1] + generator.standard_normal(len(x))
    slopes, _ = fitted(x, y)
    assert expected[0] <= slopes[0] < expected[1]
    assert slopes[1] == pytest.approx(0.05, abs=0.015)


def gains(slopes, mixing, blended):
    """What each of 20 fits takes off the squared error. Knowing the slopes would take off their own square."""
    covariance, found = mixing.T @ mixing, []
    for seed in range(20):
        generator = np.random.default_rng(seed)
        x = generator.standard_normal((5000, len(slopes))) @ mixing
        y = x @ slopes + generator.standard_normal(len(x))
        wrong = fitted(x, y, blends=[range(1, len(slopes) + 1)] * blended)[0] - slopes
        found.append(slopes @ covariance @ slopes - wrong @ covariance @ wrong)
    return np.array(found)


def test_a_blend_finds_many_faint_terms():
    """Each is two standard errors, of which the best linear rule keeps 80%."""
    slopes = np.resize([2, -2], 16) / np.sqrt(5000)
    alone, blended = (gains(slopes, np.eye(16), blended).mean() / (slopes @ slopes) for blended in (False, True))
    assert blended > 0.7 > alone + 0.15


def test_a_blend_finds_the_difference_of_two_alike_terms():
    mixing, slopes = np.array([[1, 1], [0.1, -0.1]]), np.array([0.4, -0.4])
    alone, blended = (gains(slopes, mixing, blended).mean() / 0.08**2 for blended in (False, True))
    assert blended > 0.7 > alone + 0.4


def test_a_blend_of_noise_costs_little():
    """Least squares would lose 16 over the number of bars."""
    assert gains(np.zeros(16), np.eye(16), blended=True).mean() > -0.5 / 5000


@pytest.mark.parametrize("strength", [0, 2])
def test_a_blend_takes_hours_that_add_up_to_one_and_differ_in_volatility(strength):
    stds, errors = np.linspace(0.4, 1.7, 24), []
    means = strength * np.resize([1, -1], 24) * stds * np.sqrt(24 / 5000)
    for seed in range(20):
        generator = np.random.default_rng(seed)
        hours = generator.integers(24, size=5000)
        x, y = np.eye(24)[hours], generator.normal(means[hours], stds[hours])
        errors.append(len(y) * np.var(x @ fitted(x, y, blends=[range(1, 25)])[0] - means[hours]))
    # Each hour's own mean would be off by the sum of the variances.
    assert np.mean(errors) < (1 if strength else 0.05) * (stds @ stds)


def test_symbols_that_move_together_count_as_one():
    generator = np.random.default_rng(1)
    x = generator.standard_normal((2000, 10))
    y = 0.03 * x[:, 0] + generator.standard_normal(len(x))
    copies = np.repeat(x, 20, axis=0), np.repeat(y, 20)
    np.testing.assert_allclose(fitted(*copies, np.repeat(np.arange(len(x)), 20))[0], fitted(x, y)[0], rtol=1e-6)
    assert np.linalg.norm(fitted(*copies)[0]) > 3 * np.linalg.norm(fitted(x, y)[0])


def test_a_drift_counts_as_far_as_the_years_show_it():
    assert believed_drift(1.0, 1.0, years=25) < 0.4
    assert 0.8 < believed_drift(1.0, 0.25, years=25) < 0.9
    assert believed_drift(1.0, 0.5, years=0.1) < 0.03
    assert believed_drift(1.0, 0.1, years=0.1) > 0.95
    assert believed_drift(-1.0, 0.25, years=25) == -believed_drift(1.0, 0.25, years=25)


def test_a_rise_on_flagged_bars_is_no_reason_to_expect_a_fall_on_the_others():
    """Two months are too few to believe any drift of its own."""
    market = make_market("time_of_day", 18_000, strength=1.5)
    context = ForecastContext(MarketData(market.bars, Inputs.V1), TradingOptions())
    (forecast,) = fitting.forecasts_for(context, [window := context.market.panels[0].window])
    total, flagged = forecast.signals(context, window).buffer.read()["total"], market.expected_return > 0
    assert abs(total[~flagged].mean()) < 0.05 * total[flagged].mean()  # centred, it would be a fifth
    assert abs(believed_drift(0.0, 0.1, years=0.1, by_flags=0.5)) < 0.01  # unless the bars show that fall


def closes_of(times, moves):
    return load_bars(pd.DataFrame({"time": times, "close": 100 * np.cumprod(1 + 0.01 * moves)}))


@pytest.mark.parametrize(
    ("rules", "name"),
    [({"fill": "close"}, "-4 to -2"), ({}, "-5 to -3"), ({"fill": "close", "delay": 2}, "-6 to -4")],
)
def test_the_turn_of_the_month_is_met_in_time_however_late_orders_fill(rules, name):
    days = pd.bdate_range("2000", periods=3000)
    last_three = (days + pd.offsets.BDay(3)).month != days.month
    bars = closes_of(days, np.random.default_rng(0).standard_normal(len(days)) + 0.5 * last_three)
    context = context_of(bars, None, **rules)
    (forecast,) = fitting.forecasts_for(context, [context.market.panels[0].window])
    assert term_name(forecast.effects["term"][0], []) == f"weekdays {name} of the month"


@pytest.mark.parametrize(("shape", "is_capped"), [(np.sign, True), (lambda trend: 0.6 * trend, False)])
def test_a_trend_is_capped_if_its_effect_is(shape, is_capped):
    shocks = np.random.default_rng(0).standard_normal(12_000)
    moves, mean = shocks.copy(), 0.0
    for bar in range(len(moves)):
        moves[bar] += 0.2 * shape(mean * np.sqrt(15))
        mean += (moves[bar] - mean) / 8
    context = context_of(closes_of(pd.date_range("1800", periods=len(moves), freq="7D"), moves), None, fill="close")
    (forecast,) = fitting.forecasts_for(context, [context.market.panels[0].window])
    first = forecast.effects["term"][0]
    assert (term_name(first, []), first["b"] == CONSTANTS["CAPPED"]) == ("trend_8", is_capped)


@pytest.mark.parametrize("relative", [False, True])
def test_the_kernels_sums_are_numpys(backend, relative):
    bars = ragged(bars=500)
    context, stop = context_of(bars, backend), 420
    market, (panel,) = context.market, context.market.panels
    terms = relative_terms(Columns(2)) if relative else whole_terms(Columns(2), DAY_NS, across=True)
    rows, at = np.c_[market.features.read().astype(np.float64), np.ones(len(bars))], Columns(2)
    x = np.column_stack(
        [
            mask >> rows[:, a].astype(int) & 1
            if mask
            else rows[:, a].clip(-0.5, 0.5)
            if b == CONSTANTS["CAPPED"]
            else rows[:, a] * rows[:, b]
            for a, b, mask in terms.terms[1:].tolist()
        ]
    )

    times, y, known = np.concatenate(panel.schedule.places), np.full(len(bars), np.nan), np.arange(len(panel.schedule))
    for one, start, places in zip(bars.series, market.starts, panel.schedule.places, strict=False):
        y[start + WARMUP : start + len(one) - 2] = (one.open[2:] / one.open[1:-1] - 1)[WARMUP:]
        np.maximum.at(known, places, np.r_[places[2:], places[-1], places[-1]])
    y = np.clip(y / rows[:, at["risk"]], -6, 6)
    if relative:
        means = np.bincount(times, np.nan_to_num(y)) / np.maximum(np.bincount(times, np.isfinite(y)), 1)
        y = np.clip((y - means[times]) / rows[:, at["relative_risk"]], -6, 6)
    used = np.isfinite(y) & (times >= 50) & (known[times] < stop)
    gram, sums = sums_of(x[used], y[used], times[used])

    cut = Blocks(context, [Period(panel, 50, stop), Period(panel, 0, 500)])
    found_gram, blocks, _ = gathered_sums(*cut.sum_terms(terms.terms, relative), cut.members)
    assert found_gram[0, 0, 0] == used.sum()
    np.testing.assert_allclose(np.triu(found_gram[0]), np.triu(gram[0]), rtol=1e-4, atol=0.02)
    for name in ("sum", "square", "with_return"):
        np.testing.assert_allclose(blocks[name][:, 0].sum(axis=0), sums[name][0], rtol=1e-4, atol=0.02)


@pytest.mark.parametrize("rules", [{}, {"delay": 3}, {"fill": "close"}])
def test_a_forecast_learns_nothing_from_after_its_past(backend, rules):
    bars = ragged(bars=700)
    found = []
    for one in (bars, changed_from(bars, bars.series[-1].time[500])):
        context = context_of(one, backend, **rules)
        found.append(fitting.fit_forecasts(context, [Period(context.market.panels[0], 0, stop) for stop in (500, 510)]))
    assert len(found[0][0].effects)
    assert found[0][0].effects.tobytes() == found[1][0].effects.tobytes()
    assert found[0][0].drift == found[1][0].drift
    assert found[0][1].drift != found[1][1].drift


def test_a_symbols_own_volume_may_tell_its_return_beside_the_others(backend):
    """The market moves ten times as much as a symbol does against it."""
    generator, shape = np.random.default_rng(0), (2000, 10)
    busy = generator.standard_normal(shape)
    own = 0.002 * (0.08 * np.roll(busy, 1, axis=0) + generator.standard_normal(shape))
    closes = 100 * np.cumprod(1 + own + 0.02 * generator.standard_normal((shape[0], 1)), axis=0)
    index = pd.MultiIndex.from_product([pd.bdate_range("2000", periods=shape[0]), [*"ABCDEFGHIJ"]])
    frame = pd.DataFrame({"close": closes.ravel(), "volume": 1e6 * np.exp(0.3 * busy.ravel())}, index)
    context = context_of(load_bars(frame.reset_index(names=["time", "symbol"])), backend, fill="close")
    (forecast,) = fitting.fit_forecasts(context, [Period(context.market.panels[0], 0, shape[0])])
    first, *_ = forecast.effects[forecast.effects["group"] == RELATIVE]
    assert term_name(first["term"], []) == "volume"
    assert first["slope"] > 0
    assert first["probability"] > 0.99


def test_a_term_has_a_name_in_words():
    names = {term_name(term, ["carry"]) for term in whole_terms(Columns(1), HOUR_NS, across=True).terms[1:]}
    names |= {term_name(term, ["carry"]) for term in whole_terms(Columns(1), DAY_NS, across=False).terms[1:]}
    assert "relative_return x volume" in {term_name(term, ["carry"]) for term in relative_terms(Columns(1)).terms[1:]}
    expected = {"carry", "trend_512", "return_lag_0 x volume", "hours 22:00 to 02:00", "friday", "january"}
    assert expected | {"weekdays -1 to 3 of the month", "weekdays 5 to 6 of the month"} <= names


def test_a_long_trend_needs_a_long_history():
    at = Columns(0)
    assert [bars_needed([at[name]], 0) for name in ("return_lag_0", "trend_256", "trend_512")] == [129, 512, 1024]


def slope_sums(true_share, seed, count=5000):
    generator = np.random.default_rng(seed)
    g = 0.1 * generator.standard_normal(count) + 0.3
    e = true_share * (g - 0.3) + generator.standard_normal(count)
    return np.array([count, g.sum(), g @ g, e.sum(), g @ e, (g * e) @ (g * e), (g * e) @ e, e @ e])


def test_a_network_is_trusted_as_far_as_unseen_bars_bear_it_out():
    trusts = {share: np.array([trust_in(slope_sums(share, seed)).times for seed in range(100)]) for share in (-1, 0, 1)}
    assert not trusts[-1].any()
    assert np.count_nonzero(trusts[0]) <= 3
    assert abs(trusts[1].mean() - 1) < 0.07
    assert trust_in(slope_sums(1, 0)).centre == pytest.approx(0.3, abs=0.01)
    assert trust_in(slope_sums(-1, 0), given=0.5).times == 0.5
    assert trust_in(np.zeros(8)).times == 0
    assert added_sharpe(slope_sums(1, 0, 200_000)) == pytest.approx(0.1, abs=0.01)
