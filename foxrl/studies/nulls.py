"""Null markets: the user's bars, changed at random so that direction cannot be predicted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Series, timeline
from foxrl.envs.market import halts


class NullMarkets(Protocol):
    # Completes "A null market is ...", for the report.
    description: str

    def __init__(self, series: Sequence[Series]) -> None: ...

    def draw(self, seed: int) -> tuple[Series, ...]:
        """Each series keeps its times, since folds are row numbers. Volumes and features are the kind's to move."""


class Mirror:
    """One symbol, taken apart once for all its null markets. The first bar has no return, and stays as it is."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self._gaps = np.log(series.open[1:] / series.close[:-1])
        self._bodies = np.log(series.close[1:] / series.open[1:])
        # Each about its own mean, so that a drift which comes overnight stays overnight, and no gap opens where the
        # market trades without a break.
        self._mirrored_gaps, self._mirrored_bodies = (
            2 * moves.sum() / max(len(moves), 1) - moves for moves in (self._gaps, self._bodies)
        )
        # A halt stays one.
        self._moves = ~halts(series)[1:]
        self._upper_wicks = (series.high / np.maximum(series.open, series.close))[1:]
        self._lower_wicks = (np.minimum(series.open, series.close) / series.low)[1:]

    def flipped(self, coins: NDArray[np.bool_], pinned: bool = False) -> Series:
        """`coins` says for each bar whether it is mirrored."""
        real, flip = self.series, coins[1:] & self._moves if pinned else coins[1:]
        gaps = np.where(flip, self._mirrored_gaps, self._gaps)
        bodies = np.where(flip, self._mirrored_bodies, self._bodies)
        if pinned:
            shares = self._moves / max(int(np.count_nonzero(self._moves)), 1)
            gaps += shares * (self._gaps.sum() - gaps.sum())
            bodies += shares * (self._bodies.sum() - bodies.sum())
        moves = gaps + bodies
        opens, high, low, close = prices = np.empty((4, len(real)))
        prices[:, 0] = real.open[0], real.high[0], real.low[0], real.close[0]
        close[1:] = close[0] * np.exp(np.cumsum(moves))
        opens[1:] = close[:-1] * np.exp(gaps)
        high[1:] = np.maximum(opens, close)[1:] * np.where(flip, self._lower_wicks, self._upper_wicks)
        low[1:] = np.minimum(opens, close)[1:] / np.where(flip, self._upper_wicks, self._lower_wicks)
        return replace(real, open=opens, high=high, low=low, close=close, unadjusted_close=None)


class Mirrored:
    """Each bar is mirrored or not about its series' drift. Volumes and features stay."""

    description = "this one with its bars mirrored at random, so that direction cannot be predicted"
    pinned = False

    def __init__(self, series: Sequence[Series]) -> None:
        times = timeline(series)
        self._times = len(times)
        self._mirrors = [Mirror(one) for one in series]
        self._places = [np.searchsorted(times, one.time) for one in series]

    def draw(self, seed: int) -> tuple[Series, ...]:
        """One coin a time serves every symbol, which keeps their correlations."""
        coins = np.random.default_rng(seed).integers(0, 2, self._times, np.bool_)
        return tuple(
            mirror.flipped(coins[places], self.pinned)
            for mirror, places in zip(self._mirrors, self._places, strict=True)
        )


class Pinned(Mirrored):
    """Each total return is pinned, since mirroring alone turns luck into a true drift that a slow rule can trade."""

    description = "this one with its bars mirrored at random, and each symbol then given exactly its real total return"
    pinned = True


# What `study.null` may name.
NULLS: dict[str, type[NullMarkets]] = {"pinned": Pinned, "mirror": Mirrored}
