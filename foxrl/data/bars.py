"""Price bars in memory: what every reader and generator produces."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Series:
    """One symbol's bars, oldest first. Times are unique; prices are finite, above zero and already adjusted."""

    symbol: str
    time: NDArray[np.datetime64]  # datetime64[ns]; UTC if the Bars are zoned
    open: NDArray[np.float64]
    high: NDArray[np.float64]
    low: NDArray[np.float64]
    close: NDArray[np.float64]
    volume: NDArray[np.float64]  # 0 where unknown
    features: NDArray[np.float64]  # [bars, len(Bars.feature_names)], finite

    def __len__(self) -> int:
        return len(self.time)


@dataclass(frozen=True, eq=False)
class Bars:
    """Bars of one or more symbols, with what was assumed while reading them."""

    series: tuple[Series, ...]
    feature_names: tuple[str, ...] = ()
    zoned: bool = False
    source: str = "DataFrame"
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return sum(len(series) for series in self.series)
