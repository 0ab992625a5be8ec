import numpy as np
import pytest
import scipy.signal
import scipy.stats

from foxrl.stats.bootstrap import sharpe_interval, stationary_resamples
from foxrl.stats.metrics import sharpe


def autocorrelated(rng, bars, correlation, true_sharpe):
    shocks = rng.standard_t(5, bars) * np.sqrt(3 / 5 * (1 - correlation**2))
    return 0.01 * (scipy.signal.lfilter([1], [1, -correlation], shocks) + true_sharpe)


def test_the_interval_covers_the_true_sharpe_of_dependent_fat_tailed_returns():
    rng, draws = np.random.default_rng(0), 100
    intervals = [sharpe_interval(autocorrelated(rng, 1000, 0.4, 0.05), seed=seed) for seed in range(draws)]
    covered = sum(low <= 0.05 <= high for low, high in intervals)
    # An interval that took the bars for independent would cover 80% here.
    assert covered >= scipy.stats.binom.ppf(0.005, draws, 0.95)


@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_a_chunked_series_gets_the_width_that_theory_gives(correlation):
    returns = autocorrelated(np.random.default_rng(0), 200_001, correlation, 0.01)
    low, high = sharpe_interval(returns)
    assert low < sharpe(returns) < high
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt((1 + correlation) / (1 - correlation) / len(returns)), 0.12)


def test_the_interval_is_seeded_and_annualised():
    returns = np.random.default_rng(0).normal(0.001, 0.01, 300)
    interval = sharpe_interval(returns, 1, seed=1)
    assert sharpe_interval(returns, 100, seed=1) == pytest.approx(10 * np.array(interval), 1e-12)
    assert sharpe_interval(returns, 1, seed=2) != interval


@pytest.mark.parametrize(("count", "block"), [(1, 1), (30, 1), (30, 50), (2000, 13)])
def test_the_resamples_are_those_of_arch(count, block):
    from arch.bootstrap import StationaryBootstrap

    theirs, ours = StationaryBootstrap(block, np.arange(count), seed=3), stationary_resamples(count, block, 3)
    for _ in range(20):
        np.testing.assert_array_equal(next(ours), theirs.update_indices())


def test_one_lucky_bar_does_not_exclude_zero():
    returns = np.zeros(500)
    returns[100] = 0.05
    low, high = sharpe_interval(returns)
    assert low == 0 < high


@pytest.mark.parametrize("returns", [np.zeros(100), np.linspace(0, 0.1, 29), []])
def test_an_undefined_interval_is_none(returns):
    assert sharpe_interval(returns) is None
