"""A linear forecast of the next return: the baseline that an agent has to beat to be worth its complexity."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foxrl.errors import FoxrlError

# For standardised features and a mean squared error, so 1 halves the weight of an uncorrelated feature. Strongest
# first: a tie goes to the simpler model.
PENALTIES = np.logspace(3, -5, 17)
_DEFAULT_PENALTY = 1.0
_ROWS_PER_BATCH = 8192


def ridge_forecast(
    features: ArrayLike, next_returns: ArrayLike, train_mask: ArrayLike, validation_mask: ArrayLike
) -> NDArray[np.float64]:
    """Forecast `next_returns` for every row of `features` ([rows, columns]), in the units of `next_returns`.

    The scaling, intercept and weights come from the training rows alone. The validation rows only choose the penalty,
    by squared error; with none, it is 1. Rows whose next return is NaN, such as a series' last bar, get a forecast
    but take no part in either. With no training rows the forecast is 0.
    """
    inputs, targets = np.asarray(features), np.asarray(next_returns, dtype=np.float64)
    masks = [np.asarray(mask, dtype=bool) for mask in (train_mask, validation_mask)]
    if inputs.ndim != 2 or any(column.shape != (len(inputs),) for column in (targets, *masks)):
        raise FoxrlError("features must be [rows, columns], with one next return and one value of each mask a row")
    if not np.isfinite(inputs).all():
        raise FoxrlError("features hold NaN or infinity; fill or drop those rows")
    train_rows, validation_rows = (np.flatnonzero(mask & np.isfinite(targets)) for mask in masks)
    if len(train_rows) == 0:
        return np.zeros(len(inputs))

    # Measuring from a training row keeps the digits of a feature with a large mean, and makes a constant one exactly 0.
    origin = np.append(inputs[train_rows[0]], targets[train_rows[0]])
    shift, products = _moments(inputs, targets, train_rows, origin)
    centre, covariance = origin + shift, products - np.outer(shift, shift)
    variance = np.diag(covariance)[:-1]
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))

    penalties = PENALTIES if len(validation_rows) else np.array([_DEFAULT_PENALTY])
    eigenvalues, vectors = np.linalg.eigh(covariance[:-1, :-1] / np.outer(scale, scale))
    candidates = (vectors.T @ (covariance[:-1, -1] / scale) / (eigenvalues + penalties[:, None])) @ vectors.T / scale
    weights = candidates[0]
    if len(validation_rows):
        _, held_out = _moments(inputs, targets, validation_rows, centre)
        errors = ((candidates @ held_out[:-1, :-1]) * candidates).sum(axis=1) - 2 * candidates @ held_out[:-1, -1]
        weights = candidates[np.argmin(errors)]

    forecast = np.empty(len(inputs))
    for batch in _batches(len(inputs)):
        forecast[batch] = (inputs[batch] - centre[:-1]) @ weights + centre[-1]
    return forecast


def _moments(
    inputs: NDArray[np.floating], targets: NDArray[np.float64], rows: NDArray[np.intp], origin: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and mean outer product of (features, target) - origin over `rows`, in float64 with no whole copy."""
    total, products = np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
    for batch in _batches(len(rows)):
        table = np.column_stack([inputs[rows[batch]], targets[rows[batch]]])
        table -= origin
        total += table.sum(axis=0)
        products += table.T @ table
    return total / len(rows), products / len(rows)


def _batches(rows: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_PER_BATCH) for start in range(0, rows, _ROWS_PER_BATCH))
