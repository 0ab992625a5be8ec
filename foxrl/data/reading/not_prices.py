"""Columns that were taken for prices, and are something else. Leaving out their bad rows would only hide that."""

from collections.abc import Sequence

import numpy as np

from foxrl.data.bars import Floats
from foxrl.errors import FoxrlError

_LEAST_RUN = 4  # closes below zero in a row. Oil had one, in 2020


def check_not_returns(place: str, columns: Sequence[Floats]) -> None:
    """Refuse a table if most of these columns change sign as often as returns do."""
    signs = [np.sign(values[np.isfinite(values) & (values != 0)]) for values in columns]
    turns = [np.count_nonzero(np.diff(own)) for own in signs]
    if 2 * sum(count >= max(4, len(own) / 5) for count, own in zip(turns, signs, strict=True)) > len(columns):
        raise FoxrlError(
            f"{place}: these are returns, not prices: they keep changing sign. Make prices of them, as in "
            "(1 + returns).cumprod(), after dividing by 100 if they are in percent."
        )


def check_not_back_adjusted(place: str, closes: Floats) -> None:
    """Refuse closes that stay below zero. The first such close is at `place`."""
    below = closes < 0
    if not below.all() and np.convolve(below, np.ones(_LEAST_RUN), "full").max() < _LEAST_RUN:
        return
    raise FoxrlError(
        f"{place}: the close is {closes[below][0]:.10g}, but prices must be above zero, and {below.sum():,} are not. "
        "If this is a back-adjusted future, its moves are not returns even where it is above zero. Add a column of the "
        "closes that were traded, as in data.columns={unadjusted_close:NAME}, or give prices adjusted by ratio."
    )
