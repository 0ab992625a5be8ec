"""What the scans share: the returns that a column must not know, and the measures of how well it knows them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from foxrl.data.bars import Floats, Integers, Series
from foxrl.data.calendar import nanoseconds

FURTHEST_BAR = 256
_MOST_LAGS, _FITTED_BARS, _SCALE_ROWS = 24, 20_000, 24


@dataclass(frozen=True)
class Leak:
    feature: str
    correlation: float
    of_what: str
    with_what: str
    is_sure: bool = True  # or else chance gives it now and then: enough for a doubt, and not for a refusal

    def __str__(self) -> str:
        return (
            f"The feature {self.feature!r} {'gives' if self.is_sure else 'seems to give'} away the future: the "
            f"correlation of {self.of_what} with {self.with_what} is {self.correlation:+.2f}."
        )


class LogPrices:
    def __init__(self, series: Series) -> None:
        self.series = series
        self.time = nanoseconds(series.time)
        self.log_close = np.log(series.close)
        self.moved = np.flatnonzero(changes(self.log_close))  # the bars whose close differs from the one before
        self.innovation_sum = np.cumsum(innovations(series))


def innovations(series: Series) -> Floats:
    """An autoregression's residual returns: with a bid-ask bounce, an honest moving average predicts raw ones well."""
    returns = changes(np.log(series.close))
    bound = 3 * np.quantile(np.abs(returns[-_FITTED_BARS:]), 0.95)
    clipped = np.clip(returns, -bound, bound)
    clipped -= clipped.mean()
    lags = int(np.clip(len(returns) // 25, 1, _MOST_LAGS))
    # The close's place in its bar also tells on which side of the spread it was.
    others = (series.open, series.high, series.low) if len(returns) >= 100 else ()
    shapes = [np.clip(np.log(price / series.close), -bound, bound) for price in others]
    shapes = [np.append(0, shape[:-1] - shape.mean()) for shape in shapes]
    latest = clipped[-_FITTED_BARS:]
    before = np.column_stack([lagged(latest, lags + 1)[:, 1:], *(shape[-_FITTED_BARS:] for shape in shapes)])
    # Shrunk a little, since an open that repeats the last close makes two of those columns the same.
    weights = _ridge_weights(before, latest, shrinkage=1e-3)
    fitted = np.convolve(clipped, np.append(0, weights[:lags]))[: len(returns)]
    return returns - fitted - sum(w * shape for w, shape in zip(weights[lags:], shapes, strict=True))


def changes(values: Floats) -> Floats:
    return np.diff(values, prepend=values[..., :1])


def lagged(values: Floats, count: int) -> Floats:
    """The lag matrix, [rows, count]: each row's value, then those before it. Zero before the first."""
    padded = np.concatenate([np.zeros(count - 1), values])
    return np.column_stack([padded[count - 1 - lag : len(padded) - lag] for lag in range(count)])


def trailing_size(values: Floats) -> Floats:
    """The mean size of the latest values, up to each row's own. Never zero, so that it can divide."""
    sums = np.cumsum(np.abs(values))
    sums[_SCALE_ROWS:] -= sums[:-_SCALE_ROWS].copy()
    sizes = sums / np.minimum(np.arange(1, len(values) + 1), _SCALE_ROWS)
    return np.maximum(sizes, 0.01 * sizes.mean() or 1.0)


def ranked(values: Floats) -> Floats:
    """Ranks along the last axis, with a mean of 0 and a variance of 1. Equal values share a rank."""
    rows = np.atleast_2d(values)
    order = (np.argsort(rows) + rows.shape[1] * np.arange(len(rows))[:, None]).ravel()
    ordered = rows.ravel()[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    is_new[:: rows.shape[1]] = True
    ranks: Floats = np.empty(len(order))
    if is_new.all():
        ranks[order.reshape(rows.shape)] = np.arange(rows.shape[1]) + (1 - rows.shape[1]) / 2
    else:
        starts = np.flatnonzero(is_new)
        ties = np.diff(starts, append=len(order))
        ranks[order] = np.repeat(starts % rows.shape[1] + (ties - rows.shape[1]) / 2, ties)
    ranks = ranks.reshape(values.shape)
    return ranks / np.maximum(ranks.std(axis=-1, keepdims=True), 1e-9)


def _ridge_weights(known: Floats, values: Floats, shrinkage: float = 1e-10) -> Floats:
    gram = known.T @ known
    return np.asarray(np.linalg.solve(gram + np.diag(shrinkage * np.diag(gram) + 1e-300), known.T @ values))


def residuals(values: Floats, known: Floats) -> Floats:
    """The residuals of a least-squares fit to the known columns. Zero where they are only rounding."""
    left = values - known @ _ridge_weights(known, values)
    return left * ((left**2).sum(axis=0) > 1e-14 * (values**2).sum(axis=0))


def basis(columns: Floats) -> Floats:
    """An orthonormal basis of the columns' span."""
    columns = columns / np.maximum(np.sqrt((columns**2).sum(axis=0)), 1e-300)
    sizes, directions = np.linalg.eigh(columns.T @ columns)
    kept = sizes > 1e-12
    return columns @ (directions[:, kept] / np.sqrt(sizes[kept]))


def f_test(correlation: float, columns: int, rows: float) -> float:
    """The F test's p-value: how often that many columns of noise would together correlate as well over so many rows."""
    if not columns or rows <= columns + 1:
        return 1.0
    return float(scipy.special.betainc((rows - columns) / 2, columns / 2, max(1 - correlation**2, 0.0)))


def design_effect(times: Integers, values: Floats) -> float:
    """Kish's design effect: 1 for symbols that move apart, their number if they move as one. `times` count from 0."""
    sums = np.bincount(times, values)
    return max(float(sums @ sums / (values @ values or 1.0)), 1.0)


def independent_share(times: Sequence[Integers], returns: Sequence[Floats]) -> float:
    """The effective sample size as a share of the rows, since symbols that move together are worth fewer."""
    if len(times) == 1:
        return 1.0
    return 1 / design_effect(np.unique(np.concatenate(times), return_inverse=True)[1], np.concatenate(returns))


def later_return(bars_later: int, length: int = 1) -> str:
    """Words for the return of `length` bars, of which the first is `bars_later` on."""
    if length == 1:
        return "the next bar's return" if bars_later == 1 else f"the return {bars_later} bars later"
    if bars_later == 1:
        return f"the return over the next {length} bars"
    return f"the return {bars_later} to {bars_later + length - 1} bars later"
