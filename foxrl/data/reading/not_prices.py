"""Columns that were taken for prices, and are something else. Leaving out their bad rows would only hide that."""

from collections.abc import Sequence

import numpy as np

from foxrl.data.bars import Floats
from foxrl.errors import FoxrlError

_LEAST_RUN = 4  # closes below zero in a row. Oil had one, in 2020
_LEAST_PRICES = 10  # that show a usual step


def check_not_returns(place: str, columns: Sequence[Floats]) -> None:
    """Refuse a table if most of these columns change sign as often as returns do."""
    signs = [np.sign(values[np.isfinite(values) & (values != 0)]) for values in columns]
    turns = [np.count_nonzero(np.diff(own)) for own in signs]
    if 2 * sum(count >= max(4, len(own) / 5) for count, own in zip(turns, signs, strict=True)) > len(columns):
        raise FoxrlError(
            f"{place}: these are returns, not prices: they keep changing sign. Make prices of them, as in "
            "(1 + returns).cumprod(), after dividing by 100 if they are in percent."
        )


def check_not_back_adjusted(place: str, prices: Floats) -> None:
    """Refuse prices that stay below zero, or that come to it by their usual steps. The first such is at `place`."""
    below = prices < 0
    stays = below.all() or np.convolve(below, np.ones(_LEAST_RUN)).max() == _LEAST_RUN
    beside = np.convolve(below, np.ones(3))[1:-1].astype(bool) & (prices > 0)
    if stays or (len(prices) > _LEAST_PRICES and (prices[beside] < 3 * np.median(np.abs(np.diff(prices)))).any()):
        raise FoxrlError(
            f"{place}: a price is {prices[below][0]:.10g}, but prices must be above zero. If this is a back-adjusted "
            "future, its moves are not returns even where it is above zero. Add a column of the closes that were "
            "traded, as in data.columns={unadjusted_close:NAME}, or give prices that are adjusted by ratio."
        )
