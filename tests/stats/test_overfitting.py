from itertools import combinations

import numpy as np
import pytest
import scipy.stats

from foxrl.errors import FoxrlError
from foxrl.stats.overfitting import (
    deflated_sharpe,
    deflation_threshold,
    interquartile_mean,
    null_p_value,
    overfitting_probability,
    probabilistic_sharpe,
    skew_and_kurtosis,
)


def noise(seed, bars=1000, trials=10):
    return np.random.default_rng(seed).normal(0, 0.01, (bars, trials))


@pytest.fixture
def eight_blocks(monkeypatch):
    monkeypatch.setattr("foxrl.stats.overfitting._BLOCKS", 8)


@pytest.mark.parametrize(("trials", "expected"), [(100, 0.900397), (46, 0.950502)])
def test_deflated_sharpe_oracle(trials, expected):
    result = deflated_sharpe(2.5 / 250**0.5, 1250, trials=trials, trial_variance=0.5 / 250, skew=-3, kurtosis=10)
    assert result == pytest.approx(expected, abs=5e-7)


def test_deflation_threshold_oracle():
    assert deflation_threshold(100, 0.5 / 250) == pytest.approx(0.113172, abs=5e-7)


def test_probabilistic_sharpe_oracle():
    assert probabilistic_sharpe(0.458, 24) == pytest.approx(0.981675, abs=5e-7)
    assert probabilistic_sharpe(0.458, 24, skew=-2.448, kurtosis=10.164) == pytest.approx(0.913361, abs=5e-7)


def test_one_trial_is_not_deflated():
    assert deflated_sharpe(0.05, 500, trials=1, trial_variance=np.nan) == probabilistic_sharpe(0.05, 500)


def test_undefined_confidences_are_none():
    assert probabilistic_sharpe(None, 100) is None
    assert probabilistic_sharpe(np.nan, 100) is None
    assert probabilistic_sharpe(0.1, 1) is None
    assert probabilistic_sharpe(1.0, 100, skew=5) is None
    assert deflated_sharpe(0.1, 100, trials=0, trial_variance=0.1) is None
    assert deflated_sharpe(0.1, 100, trials=5, trial_variance=np.nan) is None


def test_moments_agree_with_scipy():
    returns = np.random.default_rng(0).lognormal(size=500)
    assert skew_and_kurtosis(returns) == pytest.approx(
        (scipy.stats.skew(returns), scipy.stats.kurtosis(returns, fisher=False))
    )
    assert skew_and_kurtosis(np.zeros(10)) is None


def test_a_dominant_trial_is_never_overfitted():
    returns = noise(0)
    returns[:, 3] += 0.01
    assert overfitting_probability(returns) == 0


def test_demeaned_noise_is_always_overfitted():
    returns = noise(0)
    assert overfitting_probability(returns - returns.mean(axis=0)) == 1


@pytest.mark.parametrize("trials", [2, 3, 10])
def test_plain_noise_is_overfitted_half_the_time(trials, eight_blocks):
    draws = [overfitting_probability(noise(seed, 200, trials)) for seed in range(200)]
    assert np.mean(draws) == pytest.approx(0.5, abs=4 * np.std(draws) / len(draws) ** 0.5)


def test_block_sums_give_the_same_as_the_bars_themselves(eight_blocks):
    returns = noise(1, bars=203, trials=6)
    blocks = np.array_split(returns, 8)
    failures = []
    for half in combinations(range(8), 4):
        inside = np.vstack([blocks[i] for i in half])
        outside = np.vstack([blocks[i] for i in range(8) if i not in half])
        scores = outside.mean(axis=0) / outside.std(axis=0, ddof=1)
        failures.append(scores[np.argmax(inside.mean(axis=0) / inside.std(axis=0, ddof=1))] < np.median(scores))
    assert overfitting_probability(returns) == pytest.approx(np.mean(failures))


def test_the_order_of_tied_trials_does_not_matter():
    returns = noise(2, trials=5) - 0.0003
    returns[:, 0] = 0
    returns[:500, 1] = 0
    returns[:, 3] = returns[:, 4]
    assert overfitting_probability(returns) == pytest.approx(overfitting_probability(returns[:, ::-1]))


@pytest.mark.parametrize(
    "returns", [noise(0, trials=1), noise(0, trials=0), noise(0, bars=31), np.zeros((100, 4)), noise(0) * np.nan]
)
def test_an_undefined_overfitting_probability_is_none(returns):
    assert overfitting_probability(returns) is None


def test_bad_overfitting_arguments_are_refused():
    with pytest.raises(FoxrlError, match="matrix"):
        overfitting_probability(np.zeros(100))


def test_interquartile_mean():
    assert interquartile_mean([1, 2, 3, 10, 20, 100]) == 8.75
    assert interquartile_mean([None, 4, np.nan]) == 4
    assert interquartile_mean([]) is None


def test_null_p_value():
    assert null_p_value(1.0, np.zeros(19)) == 0.05
    assert null_p_value(0.0, np.zeros(19)) == 1
    assert null_p_value(2.0, [1, 2, 3]) == 0.75
    assert null_p_value(2.0, [1, None, np.nan]) == 0.75
    assert null_p_value(None, [1]) is None
    assert null_p_value(1.0, []) is None
