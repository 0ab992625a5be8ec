"""A linear forecast of the next return: the baseline that an agent has to beat to be worth its complexity."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# For standardised features and a mean squared error, so 1 halves the weight of an uncorrelated feature. Strongest
# first: a tie goes to the simpler model.
PENALTIES = np.logspace(3, -5, 17)
_ROWS_PER_BATCH = 8192

# Inputs as [rows, columns], and a target for each row.
Sample = tuple[NDArray[np.floating], NDArray[np.float64]]


class Ridge(NamedTuple):
    centre: NDArray[np.float64]
    weights: NDArray[np.float64]
    mean: float

    def forecast(self, inputs: NDArray[np.floating]) -> NDArray[np.float64]:
        batches = [(inputs[batch] - self.centre) @ self.weights for batch in _batches(len(inputs))]
        return np.concatenate(batches) + self.mean


def fit_ridge(train: Sample, validation: Sample) -> Ridge:
    """The scaling, intercept and weights come from `train`. `validation` only chooses the penalty, by squared error."""
    # Measuring from a training row keeps the digits of a feature with a large mean, and makes a constant one exactly 0.
    origin = np.append(train[0][0], train[1][0])
    shift, products = _moments(*train, origin)
    centre, covariance = origin + shift, products - np.outer(shift, shift)
    variance = np.diag(covariance)[:-1]
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))

    eigenvalues, vectors = np.linalg.eigh(covariance[:-1, :-1] / np.outer(scale, scale))
    candidates = (vectors.T @ (covariance[:-1, -1] / scale) / (eigenvalues + PENALTIES[:, None])) @ vectors.T / scale
    _, held_out = _moments(*validation, centre)
    errors = ((candidates @ held_out[:-1, :-1]) * candidates).sum(axis=1) - 2 * candidates @ held_out[:-1, -1]
    return Ridge(centre[:-1], candidates[np.argmin(errors)], centre[-1])


def _moments(
    inputs: NDArray[np.floating], targets: NDArray[np.float64], origin: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and mean outer product of (inputs, target) - origin, in float64 with no whole copy."""
    total, products = np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
    for batch in _batches(len(inputs)):
        table = np.column_stack([inputs[batch], targets[batch]])
        table -= origin
        total += table.sum(axis=0)
        products += table.T @ table
    return total / len(inputs), products / len(inputs)


def _batches(rows: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_PER_BATCH) for start in range(0, rows, _ROWS_PER_BATCH))
