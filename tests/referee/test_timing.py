"""The verdict's statistic, and the doubts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.calibration_markets import DISTRESS, delistings
from foxrl.data.bars import Bars, Series
from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.results.doubts import probe
from foxrl.results.price_doubts import Profit
from foxrl.results.split import SplitResult
from foxrl.results.timing import PROFITABLE, timing_of
from foxrl.results.verdict import judge
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import FLAT, LONG, SHORT, encode_action
from foxrl.sim.simulator import SEPARATE, SHARED
from foxrl.sim.totals import totals_of

FREE = TradingOptions(fee=0, slippage=0, borrow_rate=0, margin_rate=0)


def of_closes(close, opens=None):
    """Highs and lows are made from the opens and closes."""
    opens = np.r_[close[0], close[:-1]] if opens is None else opens
    times, count = np.busday_offset("2000-01-03", np.arange(len(close))).astype("M8[ns]"), len(close)
    prices = opens, np.maximum(opens, close), np.minimum(opens, close), close
    return Bars((Series("X", times, *prices, np.zeros(count), np.empty((count, 0))),))


def walk(seed, count, drift=0.0):
    """Skewed, and wilder after falls."""
    variance, returns = 1.0, []
    for shock in (4 - np.random.default_rng(seed).gamma(4, size=count)) / 2:
        returns.append(drift + 0.01 * variance**0.5 * shock)
        variance = min(0.04 + (0.88 + 0.12 * (shock < 0) * shock**2) * variance, 20)
    return 100 * np.cumprod(1 + np.array(returns))


def timed(bars, orders, trading=FREE):
    market, window = MarketData(bars), whole_window(bars.series)
    return timing_of(SHARED.run(market, window, orders, trading), market, window, trading)


def doubts(bars, orders, trading=FREE, tries=1):
    test = SplitResult("test", MarketData(bars), SHARED, whole_window(bars.series), [orders], trading, 0)
    assert test.timing.z > PROFITABLE
    return dict(probe(Profit(test, PROFITABLE), tries))


def trend(close, bars=40):
    return np.sign(pd.Series(close).diff(bars)).fillna(0).to_numpy()


def hedges(held, sigmas):
    """By a least-squares fit for each bar, where the kernel keeps sums."""
    usual = np.cumsum(sigmas) / np.arange(1, len(sigmas) + 1)  # under 256 bars
    sigmas, found = np.maximum(sigmas, usual / 4), []
    for t, sigma in enumerate(sigmas):
        habit = 0.0
        if t:
            x, y = sigmas[:t], held[:t] * sigmas[:t]
            # One more row draws the slope toward half of the mean weight.
            (slope,), *_ = np.linalg.lstsq(np.r_[x - x.mean(), x.mean()][:, None], np.r_[y - y.mean(), y.mean() / 2])
            habit = (y.mean() + slope * (sigma - x.mean())) / sigma
        calm = (usual[t] / sigma) ** 2
        found.append(habit + (held[:t].sum() - sum(found)) * calm / (calm + len(held) - 1 - t))
    return np.array(found)


def test_it_agrees_with_numpy():
    market = make_market("panel_noise", 200).bars
    bars = replace(market, series=market.series[:2])
    closes = np.array([one.close for one in bars.series])
    weights = np.array([0.3 + 0.4 * trend(close, 10) for close in closes])
    # Filled at the close and for nothing, the weights held are the weights asked for.
    found = timed(bars, [*weights], replace(FREE, fill="close", funding=1e-4))
    held, returns = weights[:, :-1], closes[:, 1:] * (1 - 1e-4) / closes[:, :-1] - 1
    sigmas = MarketData(bars).bars.read()["sigma"].astype(float).reshape(2, -1)[:, :-1]
    expected = ((held - [*map(hedges, held, sigmas)]) * returns).sum(axis=0)
    np.testing.assert_allclose(found.returns, expected, atol=1e-9)
    assert found.z == pytest.approx(expected.sum() / np.r_[0, expected].std() / 200**0.5)


def test_each_bars_part_is_known_at_that_bar():
    close = walk(0, 400)
    other = np.r_[close[:300], close[299] * walk(1, 100) / 100]
    first, second = (timed(of_closes(one), [trend(one)]).returns for one in (close, other))
    np.testing.assert_array_equal(first[:299], second[:299])
    assert first[299] != second[299]


def test_a_constant_drift_cancels():
    """The same weights on returns that are all higher. All but the last bar's weight is hedged."""
    close, weights = walk(0, 500), np.maximum(trend(walk(0, 500)), 0)
    higher = close[0] * np.cumprod(np.r_[1, close[1:] / close[:-1] + 1e-4])
    before, after = (timed(of_closes(one), [weights]).returns.sum() for one in (close, higher))
    assert abs(after - before) < 0.05 * 1e-4 * weights.sum()


def test_it_is_a_martingale_under_drift_skew_and_leverage():
    closes = [walk(seed, 500, drift=0.002) for seed in range(150)]
    results = [timed(of_closes(close), [np.maximum(trend(close), 0)]) for close in closes]
    sums, z = np.array([(one.returns.sum(), one.z) for one in results]).T
    assert abs(sums.mean()) < 3 * sums.std() / len(sums) ** 0.5
    assert np.mean(z > PROFITABLE) < 0.05 + 3 * (0.05 * 0.95 / len(z)) ** 0.5


def test_the_hedge_does_not_know_when_a_symbol_ends():
    (one,), (other,) = of_closes(walk(0, 400)).series, of_closes(walk(1, 400)).series
    weights = [np.maximum(trend(one.close), 0), np.zeros(400)]
    whole = timed(Bars((one, replace(other, symbol="Y"))), weights).returns
    ended = timed(Bars((one[:250], replace(other, symbol="Y"))), [weights[0][:250], weights[1]]).returns
    np.testing.assert_allclose(ended[:249], whole[:249], atol=1e-15)


def test_a_constant_drift_cancels_though_a_symbol_ends():
    """Its hedge is far behind at the end, since it is held only in its last bars."""
    weights = [np.r_[np.zeros(200), np.ones(50)], np.zeros(400)]

    def total(drift):
        one, other = (of_closes(walk(seed, 400) * (1 + drift) ** np.arange(400)).series[0] for seed in (0, 1))
        return timed(Bars((one[:250], replace(other, symbol="Y"))), weights).returns.sum()

    assert abs(total(1e-4) - total(0)) < 0.05 * 1e-4 * 50


def test_it_is_a_martingale_on_panels_with_delistings():
    panels = [delistings(seed, 1500, symbols=30) for seed in range(30)]
    z = np.array([timed(bars, [(one.close < 100 * DISTRESS) / 30 for one in bars.series]).z for bars in panels])
    assert abs(z.mean()) < 3 / len(z) ** 0.5


@pytest.mark.parametrize("fill", ["open", "close"])
@pytest.mark.parametrize("shared", [True, False])
def test_the_interest_on_cash_is_no_timing(shared, fill):
    """A fund that earns just the rate of cash, held on some days and not on others."""
    (one,), trading = of_closes(np.ones(600)).series, replace(FREE, cash_rate=0.05, sizes=[1.0], fill=fill)
    close = np.cumprod(1 + 0.05 / 365 * (np.diff(one.time, prepend=one.time[0]) / np.timedelta64(1, "D")))
    bars, is_held = of_closes(close, close), np.arange(600) % 5 < 2
    orders = 1.0 * is_held if shared else encode_action(trading, np.where(is_held, LONG, FLAT)).astype(np.int32)
    market, window = MarketData(bars), whole_window(bars.series)
    accounts = (SHARED if shared else SEPARATE).run(market, window, [orders], trading)
    assert accounts.metrics["total_return"] > 0.1
    np.testing.assert_allclose(timing_of(accounts, market, window, trading).returns, 0, atol=1e-6)


@pytest.mark.parametrize("shared", [True, False])
def test_the_hedge_pays_for_its_loan_as_the_account_does(shared):
    bars, sizes = of_closes(np.full(600, 100.0)), np.arange(600) // 10 % 2
    trading = replace(FREE, cash_rate=0.02, margin_rate=0.07, sizes=[2.0, 3.0])
    orders = 2.0 + sizes if shared else encode_action(trading, LONG, sizes).astype(np.int32)
    market, window = MarketData(bars), whole_window(bars.series)
    accounts = (SHARED if shared else SEPARATE).run(market, window, [orders], trading)
    assert accounts.metrics["total_return"] < -0.2
    assert abs(timing_of(accounts, market, window, trading).returns.sum()) < 0.003


def test_a_ruined_account_does_not_stand_out():
    close = walk(0, 1000)
    weights = 2 * np.sign(np.diff(close, append=0))
    close[990:] *= 1 - 0.6 * np.sign(weights[989])
    found = timed(of_closes(close), [weights])
    assert found.returns.sum() > 5
    assert found.z == 0


@pytest.mark.parametrize("rule", ["buy_and_hold", "constant_weight", "constant_risk", "collects_funding"])
def test_holding_the_drift_is_not_timing(rule):
    for seed in range(10):
        close = walk(seed, 1500, drift=0.001)
        weights = {
            "buy_and_hold": np.r_[1, np.full(len(close) - 1, np.nan)],
            "constant_risk": 0.005 / pd.Series(close).pct_change().ewm(span=60, min_periods=5).std().to_numpy(),
        }.get(rule, np.full(len(close), 0.5))
        trading = replace(FREE, funding=-1e-3 * (rule == "collects_funding"))
        assert timed(of_closes(close), [weights], trading).z < PROFITABLE


def test_buying_and_holding_a_panel_is_not_timing_though_its_winners_grow():
    bars = make_market("panel_trend", 1000, strength=10).bars
    assert timed(bars, [np.r_[1 / 16, np.full(999, np.nan)]] * 16).z == 0


def test_a_stop_that_fills_at_its_level_is_not_skill():
    trading, generator = replace(FREE, stops=[0.5]), np.random.default_rng(0)
    (jumps,) = of_closes(walk(0, 6000)).series
    bars = Bars((replace(jumps, high=jumps.high * 1.00001),))  # with no wick at all, the ledger itself would see it
    actions = encode_action(trading, generator.choice([LONG, SHORT], 6000), len(trading.sizes) - 1).astype(np.int32)
    test = SplitResult("test", MarketData(bars), SEPARATE, whole_window(bars.series), [actions], trading, 0)
    assert test.t > 6
    assert abs(test.timing.z) < 3
    verdict = judge(test)
    assert verdict.code == "not_confirmed"
    assert "if stops fill at the bar's worst price" in dict(verdict.doubts)["fragile"]


@pytest.mark.parametrize("seed", range(4))
def test_bounce_is_doubted_at_stale_opens(seed):
    close = walk(seed, 4000) * (1 + 0.004 * np.random.default_rng(seed).choice([-1, 1], 4000))
    assert "100% of the opens repeat the last close" in doubts(of_closes(close), -trend(close, 1))["bounce"]


def test_a_reversal_at_real_opens_is_no_bounce_unless_orders_fill_at_the_close():
    bars = make_market("weak_reversal", 4000, strength=2).bars
    fade = -trend(bars.series[0].close, 1)
    assert "bounce" not in doubts(bars, fade)
    assert "Orders fill at the close" in doubts(bars, fade, replace(FREE, fill="close"))["bounce"]


def test_other_edges_at_stale_opens_are_no_bounce():
    generator = np.random.default_rng(0)
    signal = generator.choice([-1.0, 1.0], 4000)
    close = 100 * np.cumprod(1 + generator.normal(0.001 * np.roll(signal, 1), 0.01))
    assert doubts(of_closes(close), signal).keys() == {"fragile"}
    assert "bounce" not in doubts(of_closes(close), np.sign(np.diff(close, append=0)))


def test_each_doubt_of_a_profit_has_its_cause():
    generator = np.random.default_rng(0)
    signal = generator.choice([-1.0, 1.0], 200).repeat(20)
    noise = generator.normal(0, 0.01, 4000)
    noise -= np.roll(signal, 1) * np.mean(noise * np.roll(signal, 1))  # so that the edge is exactly as given

    def market(edge):
        return of_closes(100 * np.cumprod(1 + edge * np.roll(signal, 1) + noise))

    assert doubts(market(0.001), signal) == {}
    assert "at twice the costs" in doubts(market(0.002), signal, replace(FREE, fee=0.023))["fragile"]
    assert doubts(market(0.004), signal).keys() == {"implausible"}
    assert "without its best 39 bars" in doubts(market(0.1 * (np.arange(4000) % 200 == 10)), signal)["fragile"]
    assert "1,000 tries" in doubts(market(0.0005), signal, tries=1000)["tries"]
    assert "tries" not in doubts(market(0.001), signal, tries=1000)


def test_opens_that_repeat_the_close_but_for_rounding_are_stale():
    close = walk(0, 4000) * (1 + 0.004 * np.random.default_rng(0).choice([-1, 1], 4000))
    opens = np.r_[close[0], close[:-1]].astype(np.float32).astype(np.float64)
    assert "100% of the opens repeat the last close" in doubts(of_closes(close, opens), -trend(close, 1))["bounce"]


def lookahead_of(*series, trading=FREE):
    bars = Bars(tuple(replace(one, symbol=name) for one, name in zip(series, "AB", strict=True)))
    orders = [np.ones(len(one)) / 2 for one in series]
    test = SplitResult("test", MarketData(bars), SHARED, whole_window(bars.series), orders, trading, 0)
    return dict(judge(test).doubts).get("lookahead")


def test_longer_bars_beside_shorter_ones_know_the_future_and_missing_ones_do_not():
    daily = of_closes(walk(0, 600)).series[0]
    assert "B has bars of 1w and A of 1d" in lookahead_of(daily, daily[::5])
    kept = np.flatnonzero(np.random.default_rng(0).random(600) < 0.3)
    assert lookahead_of(daily, replace(daily[: len(kept)], time=daily.time[kept])) is None


def test_an_earlier_zones_stale_opens_know_a_later_ones_close():
    close = walk(0, 600)
    stale, real = (of_closes(close, opens).series[0] for opens in (None, close * 1.001))
    later = replace(stale, day_offset_ns=5 * 3600 * 10**9)
    assert "A closes earlier in the day than B, and 100% of its opens" in lookahead_of(stale, later)
    assert lookahead_of(stale, later, trading=replace(FREE, delay=1)) is None
    assert lookahead_of(real, later) is None
    assert lookahead_of(stale, stale) is None


@pytest.mark.parametrize("shared", [True, False])
def test_a_return_pays_for_a_fill_at_the_very_first_close(shared):
    trading, (flat,) = replace(FREE, fee=0.01, fill="close", sizes=[1.0]), of_closes(np.full(50, 100.0)).series
    bars = Bars((flat, replace(flat[10:], symbol="Y")))
    first, later = (0.5, np.nan) if shared else (encode_action(trading, LONG), 0)
    orders = [np.array([first] + [later] * (len(one) - 1), float if shared else np.int32) for one in bars.series]
    market, window = MarketData(bars), whole_window(bars.series)
    accounts = (SHARED if shared else SEPARATE).run(market, window, orders, trading)
    # The shared account buys half of 10,000, and then of 9,950. A separate one's size allows for its fee.
    lost = 0.005 + 0.005 * 0.995 if shared else 1 - 1 / 1.01
    # The first of the separate accounts loses that alone, and the second as one of two.
    in_all = lost if shared else 1 - (1 - lost) * (2 - 2 * lost) / (2 - lost)
    assert accounts.metrics["total_return"] == pytest.approx(-in_all)
    assert np.prod(1 + accounts.returns) == pytest.approx(1 - in_all)
    each = [one["total_return"] for one in accounts.by_symbol]
    assert sum(each) / (1 if shared else 2) == pytest.approx(-lost)
    # Flat prices leave the hedge nothing. Each cost is a share of an equity that may be net of it.
    totals = totals_of(accounts, market, window, trading)
    assert totals.timed.sum() == pytest.approx(-lost, rel=2 * trading.fee)
