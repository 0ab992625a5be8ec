"""Some terms that matter as a whole: many faint ones, or the difference of two alike. No single effect finds those.

A blend is a ridge regression on its terms, averaged over how large their slopes may be and over there being none.
"""

from collections.abc import Sequence

import numpy as np

from foxrl.data.bars import Floats

# The std of a slope, in standard errors, and the prior probability of each. The rest is that of no blend.
_SIZES, _PRIORS = np.array([1.0, 2.5, 8.0, 30.0]), np.array([0.1, 0.06, 0.03, 0.01])
# The sums are float32, so a smaller variance is rounding.
_LEAST_VARIANCE = 1e-4


def probabilities_of(logs: Floats, of_none: float = 1.0) -> Floats:
    """Turn log odds, with a row a fit, into probabilities. A row's add up to one with that of none."""
    axes = tuple(range(1, logs.ndim))
    top = np.maximum(logs.max(axis=axes, keepdims=True), 0)
    odds = np.exp(logs - top)
    return np.asarray(odds / (odds.sum(axis=axes, keepdims=True) + np.exp(-top) * of_none))


def once_likely(probabilities: Floats) -> Floats:
    """Count each row's probabilities as far as their sum is above a half. Many small slopes would add up to trades."""
    return np.asarray(probabilities * np.maximum(2 - 1 / np.maximum(probabilities.sum(axis=1, keepdims=True), 0.5), 0))


class Blend:
    """A Bayesian ridge regression on some terms. Arrays have a row a fit, and a column for each of all the terms."""

    def __init__(self, places: Sequence[int], noise: Floats, correlations: Floats) -> None:
        self._places, self._errors = list(places), np.sqrt(noise[:, places])
        variances, axes = np.linalg.eigh(correlations[:, places][:, :, places])
        self._axes = axes * (variances > _LEAST_VARIANCE)[:, None]
        self._stds = np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
        widened = 1 + np.maximum(variances[:, None], 0) * _SIZES[:, None] ** 2
        self._kept = _SIZES[:, None] ** 2 / widened
        self._base = np.log(_PRIORS / (1 - _PRIORS.sum())) - 0.5 * np.log(widened).sum(axis=-1)

    def fit(self, left: Floats) -> tuple[Floats, Floats]:
        """Fit the correlations that the other effects leave. Give each term's posterior mean and probability."""
        seen = self._to_axes(left[:, self._places])
        # The errors weigh the evidence alone, once the terms are uncorrelated. In the slopes, unequal errors would
        # turn terms that add up to a constant, as the hours do, into a forecast that grows with each sweep.
        shown = self._stds * self._to_axes(self._to_terms(seen / self._stds) / self._errors)
        odds = once_likely(probabilities_of(self._base + 0.5 * (self._kept * shown[:, None] ** 2).sum(axis=-1)))
        slopes = self._to_terms((odds[..., None] * self._kept).sum(axis=1) * seen)
        means, probabilities = np.zeros((2, *left.shape))
        means[:, self._places] = slopes
        probabilities[:, self._places] = odds.sum(axis=1, keepdims=True) * slopes**2 / (self._errors**2 + slopes**2)
        return means, probabilities

    def _to_axes(self, by_term: Floats) -> Floats:
        return np.asarray(np.einsum("fjk,fj->fk", self._axes, by_term))

    def _to_terms(self, by_axis: Floats) -> Floats:
        return np.asarray(np.einsum("fjk,fk->fj", self._axes, by_axis))
