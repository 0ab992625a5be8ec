import numpy as np
import pytest

from foxrl.errors import FoxrlError
from foxrl.stats.ridge import PENALTIES, ridge_forecast

ROWS = np.arange(20_000)
TRAIN, VALIDATION, TEST = ROWS < 12_000, (ROWS >= 12_000) & (ROWS < 16_000), ROWS >= 16_000


@pytest.fixture
def market():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(len(ROWS), 6)).astype(np.float32)
    targets = 0.2 * features[:, 0] - 0.1 * features[:, 1] + rng.normal(0.05, 1, len(ROWS))
    features[:, 1] = 1000 + 5 * features[:, 1]
    return features, targets


def test_it_equals_a_plain_ridge_regression(market):
    features, targets = market
    wide = features.astype(np.float64)
    scaled, mean = (wide - wide[TRAIN].mean(axis=0)) / wide[TRAIN].std(axis=0), targets[TRAIN].mean()
    gram, moment = scaled[TRAIN].T @ scaled[TRAIN], scaled[TRAIN].T @ (targets[TRAIN] - mean)
    forecasts = [scaled @ np.linalg.solve(gram + p * TRAIN.sum() * np.eye(6), moment) + mean for p in PENALTIES]
    best = min(forecasts, key=lambda forecast: np.mean((forecast - targets)[VALIDATION] ** 2))
    np.testing.assert_allclose(ridge_forecast(features, targets, TRAIN, VALIDATION), best, atol=1e-10)


def test_test_rows_change_no_other_forecast(market):
    features, targets = market
    before = ridge_forecast(features, targets, TRAIN, VALIDATION)
    features[TEST] *= 100
    targets[TEST] = 7
    np.testing.assert_array_equal(ridge_forecast(features, targets, TRAIN, VALIDATION)[~TEST], before[~TEST])


def test_a_relation_that_fails_on_validation_rows_is_shrunk_away(market):
    features, targets = market
    kept = ridge_forecast(features, targets, TRAIN, VALIDATION)
    targets[VALIDATION] *= -1
    assert ridge_forecast(features, targets, TRAIN, VALIDATION).std() < kept.std() / 100


def test_constant_and_repeated_features_and_missing_returns_do_no_harm(market):
    features, targets = market
    features[:, 2], features[:, 3], targets[::100] = 0.1, features[:, 0], np.nan
    forecast = ridge_forecast(features, targets, TRAIN, VALIDATION)
    assert np.corrcoef(forecast, 0.2 * features[:, 0] - 0.02 * features[:, 1])[0, 1] > 0.98


def test_empty_masks(market):
    nothing = np.zeros(len(ROWS), bool)
    assert not ridge_forecast(*market, nothing, VALIDATION).any()
    assert np.corrcoef(ridge_forecast(*market, TRAIN, nothing), market[1])[0, 1] > 0.15


def test_bad_input_is_refused(market):
    features, targets = market
    with pytest.raises(FoxrlError, match="one next return"):
        ridge_forecast(features, targets[1:], TRAIN, VALIDATION)
    features[5, 0] = np.nan
    with pytest.raises(FoxrlError, match="NaN"):
        ridge_forecast(features, targets, TRAIN, VALIDATION)
