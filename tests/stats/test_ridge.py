import numpy as np
import pytest

from foxrl.stats.ridge import PENALTIES, fit_ridge

ROWS = np.arange(20_000)
TRAIN, VALIDATION, TEST = ROWS < 12_000, (ROWS >= 12_000) & (ROWS < 16_000), ROWS >= 16_000


def ridge_forecast(features, targets):
    return fit_ridge(*((features[rows], targets[rows]) for rows in (TRAIN, VALIDATION))).forecast(features)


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
    np.testing.assert_allclose(ridge_forecast(features, targets), best, atol=1e-10)


def test_test_rows_change_no_other_forecast(market):
    features, targets = market
    before = ridge_forecast(features, targets)
    features[TEST] *= 100
    targets[TEST] = 7
    np.testing.assert_array_equal(ridge_forecast(features, targets)[~TEST], before[~TEST])


def test_a_relation_that_fails_on_validation_rows_is_shrunk_away(market):
    features, targets = market
    kept = ridge_forecast(features, targets)
    targets[VALIDATION] *= -1
    assert ridge_forecast(features, targets).std() < kept.std() / 100


def test_constant_and_repeated_features_do_no_harm(market):
    features, targets = market
    features[:, 2], features[:, 3] = 0.1, features[:, 0]
    forecast = ridge_forecast(features, targets)
    assert np.corrcoef(forecast, 0.2 * features[:, 0] - 0.02 * features[:, 1])[0, 1] > 0.98
