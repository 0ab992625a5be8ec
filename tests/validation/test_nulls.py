from dataclasses import replace

import numpy as np
import pytest

import foxrl
from foxrl.data.bars import Bars, Series
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.surrogates import Surrogate
from foxrl.validation.nulls import NULLS, SignFlipNull
from tests.validation.builders import two_symbols


def log_returns(series):
    return np.diff(np.log(series.close))


def autocorrelation(values):
    return np.corrcoef(values[:-1], values[1:])[0, 1]


def flipped(series, coins):
    return Surrogate(SignFlipNull([series]), coins)[0]


def with_halts():
    """Three symbols. The last ends early, begins with closes alone, and is halted twice."""
    first, second = two_symbols(700).series
    third = first[:600]
    close, volume = third.close.copy(), np.ones(600)
    close[300:310], volume[:40], volume[300:310], volume[400] = close[299], 0, 0, 0
    prices = {name: np.where(volume > 0, getattr(third, name), close) for name in ("open", "high", "low")}
    return first, second, replace(third, symbol="C", close=close, volume=volume, **prices)


def pinned_returns(series, coins):
    """Flip the returns about their mean, and move all alike so that their sum stays."""
    drift = log_returns(series).mean()
    flips = np.where(coins, -1, 1) * (log_returns(series) - drift)
    return flips - flips.mean() + drift


def test_a_market_drawn_on_the_device_is_that_of_its_series(backend):
    real = with_halts()
    nulls, source = SignFlipNull(real), Bars(real)
    markets = [nulls.draw(1), real, nulls.draw(2), two_symbols(300).series]
    drawn = MarketData(source, Inputs.V0, backend, markets)
    plain = MarketData(source, Inputs.V0, cpu_backend(), [list(one) for one in markets])
    bars = drawn.bars.read()
    assert bars["halted"][drawn.starts[5] : drawn.starts[6]].sum() == 11
    assert bars["halted"][drawn.starts[2] : drawn.starts[3]].sum() >= 10
    np.testing.assert_array_equal(bars, plain.bars.read())
    np.testing.assert_array_equal(drawn.features.read(), plain.features.read())


@pytest.mark.parametrize("growth", [1e-4, 0.5, -0.5])
def test_prices_far_from_the_first_are_as_exact_as_numpys(growth):
    close = np.exp(np.cumsum(np.random.default_rng(0).normal(growth, 0.01, 1000)))
    times = np.arange(1000).astype("M8[D]").astype("M8[ns]")
    series = Series("X", times, close, close, close, close, np.ones(1000), np.empty((1000, 0)))
    expected = close[0] * np.exp(np.cumsum(np.log(close[1:] / close[:-1])))
    np.testing.assert_allclose(flipped(series, np.zeros(1000, bool)).close[1:], expected, rtol=1e-15)


def test_a_worked_bar():
    # In logs: gaps of 0.1 and -0.3 (mean -0.1), bodies of 0.2 and 0.4 (mean 0.3); bar 1 has wicks of 0.05 and 0.02.
    # Flipping bar 1 gives gaps of -0.3 and bodies of 0.4. Pinning their sums makes them -0.1 and 0.3.
    logs = np.array([[0, 0.01, -0.01, 0], [0.1, 0.35, 0.08, 0.3], [0, 0.43, -0.04, 0.4]])
    series = Series("X", np.arange(3).astype("M8[D]").astype("M8[ns]"), *np.exp(logs.T), np.ones(3), np.empty((3, 0)))
    null = flipped(series, np.array([True, True, False]))
    found = np.log([null.open, null.high, null.low, null.close]).T
    np.testing.assert_allclose(found, [logs[0], [-0.1, 0.22, -0.15, 0.2], [0.1, 0.43, 0.06, 0.4]], atol=1e-12)


def test_no_coin_gives_the_real_bars_and_every_coin_keeps_the_drift():
    series = two_symbols().series[1]
    same, opposite = (flipped(series, np.full(len(series), coin)) for coin in (False, True))
    for name in ("open", "high", "low", "close"):
        np.testing.assert_allclose(getattr(same, name), getattr(series, name), rtol=1e-11)
    assert opposite.close[-1] == pytest.approx(series.close[-1], rel=1e-11)
    assert np.corrcoef(log_returns(series), log_returns(opposite))[0, 1] == pytest.approx(-1)


def test_direction_goes_and_the_rest_stays():
    real = make_market("column", 20_000, strength=3).bars.series[0]
    (null,), error = (drawn := SignFlipNull([real]).draw(0)), len(real) ** -0.5
    np.testing.assert_allclose(log_returns(null), pinned_returns(real, drawn.draws[1:]), atol=1e-12)
    assert np.corrcoef(real.features[:-1, 0], log_returns(real))[0, 1] > 20 * error
    assert abs(np.corrcoef(null.features[:-1, 0], log_returns(null))[0, 1]) < 4 * error
    assert autocorrelation(log_returns(real)) > 8 * error > 2 * abs(autocorrelation(log_returns(null)))
    for name in ("time", "volume", "features"):
        np.testing.assert_array_equal(getattr(null, name), getattr(real, name))
    assert (null.high >= np.maximum(null.open, null.close)).all()
    assert (null.low <= np.minimum(null.open, null.close)).all()
    np.testing.assert_array_equal(null.open[1:], null.close[:-1])


def test_symbols_share_the_coin_of_each_time():
    real = two_symbols().series
    nulls = SignFlipNull(real)
    times, coins = np.union1d(*(one.time for one in real)), nulls.draw(3).draws
    for one, null in zip(real, nulls.draw(3), strict=True):
        own = coins[np.searchsorted(times, one.time[1:])]
        np.testing.assert_allclose(log_returns(null), pinned_returns(one, own), atol=1e-12)
    assert 0.45 < coins.mean() < 0.55
    np.testing.assert_array_equal(nulls.draw(3)[0].close, nulls.draw(3)[0].close)
    assert not np.array_equal(nulls.draw(3)[0].close, nulls.draw(4)[0].close)


def test_pinned_nulls_end_where_each_symbol_does_by_another_way():
    real = two_symbols().series
    for one, null in zip(real, SignFlipNull(real).draw(0), strict=True):
        assert null.close[-1] == pytest.approx(one.close[-1], rel=1e-10)
        assert np.log(null.close / null.open).sum() == pytest.approx(np.log(one.close / one.open).sum(), abs=1e-10)
        assert abs(np.corrcoef(log_returns(one), log_returns(null))[0, 1]) < 0.15


def test_a_kind_of_null_is_one_entry_of_the_table(monkeypatch, tmp_path):
    class Copies:
        description = "this one, unchanged"

        def __init__(self, series):
            self.series = series

        def draw(self, seed):
            return self.series

    monkeypatch.setitem(NULLS, "copy", Copies)
    settings = {"study.null": "copy", "study.nulls": 2, "device": "cpu", "run_dir": tmp_path / "run"}
    found = foxrl.study(two_symbols(), "linear", settings, quiet=True).summary["study"]
    assert found["null_scores"] == [found["real_score"]] * 2 != [0, 0]
    assert "A null market is this one, unchanged." in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
