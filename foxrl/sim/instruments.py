"""What a symbol is, and how the shares or contracts that are really traded relate to its adjusted prices.

The kernels count units of the adjusted price. Whatever a user gives or is shown is in traded units and prices.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from foxrl.data.bars import FACTOR, MULTIPLIER, Floats, Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError, MissingCostError
from foxrl.sim.options import TradingOptions

LIMITS = {field.name: field.metadata["limit"] for field in fields(TradingOptions)}
# These take no cash, so they pay neither borrow nor margin interest.
UNFUNDED = ("future", "perpetual", "fx")
_BY_SUFFIX = {"=F": "future", "=X": "fx"}  # Yahoo's
_LEAST_SPLIT = np.log(1.19)  # a smaller step of a share's adjustment is paid in cash


class Quoting(NamedTuple):
    """By bar: what the kernels' units and prices are multiplied by, to give the traded ones."""

    units: Floats
    price: Floats


def kind_of(trading: TradingOptions, series: Series) -> str:
    """Give env.kind for a symbol, or else what its source shows."""
    given = trading.kind.get(series.symbol) if isinstance(trading.kind, Mapping) else trading.kind
    named = None if series.venue.literal else _BY_SUFFIX.get(series.symbol[-2:])
    return str(given or series.venue.kind or named or "share")


def multiplier_of(trading: TradingOptions, series: Series, columns: Sequence[str]) -> float | Floats:
    if trading.multiplier is None:
        return series.stated.get(MULTIPLIER, 1.0)
    return values_of("multiplier", trading.multiplier, series, columns)


def lot_of(trading: TradingOptions, series: Series, columns: Sequence[str]) -> float | Floats:
    """Give env.lot. By default only a future whose multiplier is known comes in whole units."""
    if trading.lot is not None:
        return values_of("lot", trading.lot, series, columns)
    return float(
        kind_of(trading, series) == "future" and (trading.multiplier is not None or MULTIPLIER in series.stated)
    )


def quoting(trading: TradingOptions, series: Series, columns: Sequence[str]) -> Quoting:
    factor = series.column(FACTOR)
    return Quoting(factor / multiplier_of(trading, series, columns), 1 / factor)


def traded_units(units: ArrayLike, scale: ArrayLike) -> Floats:
    """Multiply the kernels' units by the `units` of a Quoting. A whole number comes out whole."""
    traded = np.multiply(units, scale)
    whole = np.rint(traded)
    return np.asarray(
        np.where(np.not_equal(scale, 1) & (np.abs(traded - whole) <= 1e-9 * np.abs(whole)), whole, traded)
    )


def restatements(trading: TradingOptions, series: Series, columns: Sequence[str]) -> float | Floats:
    """Give the `restated` of Costs, which keeps a position's contracts as they are when its multiplier changes.

    Whole lots are also kept through a dividend or a roll. A position in fractions is reinvested.
    """
    multiplier, lot = multiplier_of(trading, series, columns), lot_of(trading, series, columns)
    keeps_lots = FACTOR in series.stated and np.any(lot)
    if not keeps_lots and np.ndim(multiplier) == 0:
        return 0.0
    multiplier, factor = np.broadcast_to(multiplier, len(series)), series.column(FACTOR)
    steps = factor[:-1] / factor[1:]
    is_split = (np.abs(np.log(steps)) > _LEAST_SPLIT) & (kind_of(trading, series) not in UNFUNDED)
    return np.r_[0, multiplier[1:] / multiplier[:-1] * np.where(keeps_lots & ~is_split, steps, 1) - 1]


def values_of(name: str, setting: Any, series: Series, columns: Sequence[str]) -> float | Floats:
    """Give a symbol's values of the `env` key `name`, which is a number, a dict by symbol or a column's name."""
    if isinstance(setting, Mapping):
        if series.symbol not in setting:
            raise MissingCostError(
                f"env.{name} gives no {name if name in ('lot', 'multiplier') else 'cost'} for the symbol "
                f"{series.symbol!r}. Add it to the dict, or give one number for all symbols."
            )
        return float(setting[series.symbol])
    if not isinstance(setting, str):
        return float(setting)
    if setting not in columns:
        raise FoxrlError(
            f"env.{name} names the column {setting!r}, which the bars were read without. Read them with "
            f"features=[{setting!r}], or give a number."
        )
    values, limit = series.features[:, list(columns).index(setting)], LIMITS[name].number
    for row in (values.argmin(), values.argmax()):
        if not limit.allows(values[row]):
            raise FoxrlError(
                f"The column {setting!r} is {values[row]:g} for {series.symbol} at "
                f"{iso_time(series.time[row], False)}, and env.{name} must be {limit}. Correct the column; a rate of "
                "1% is 0.01."
            )
    return values
