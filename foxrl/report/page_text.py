"""Numbers and times as the report prints them. Each function is a filter of its templates."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

UNDEFINED = "n/a"


def number(value: float | None, decimals: int = 2, sign: str = "") -> str:
    """Format with fixed decimals and a true minus sign. A value too small for them gets more digits, not 0."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if value == 0:
        return f"{0:.{decimals}f}"
    if abs(value) >= 1e7:
        style = ".2e"
    elif abs(value) < 10.0**-decimals:
        style = ".1g"
    else:
        style = f",.{decimals}f"
    return format(value, sign + style).replace("-", "−")


def percent(share: float | None, sign: str = "") -> str:
    text = number(None if share is None else 100 * share, 1, sign)
    if share is not None and 0.9995 <= abs(share) < 1:
        text = text.replace("100.0", "99.9")  # 100% would say that the account was ruined
    return text if text == UNDEFINED else text + "%"


def gain(share: float | None) -> str:
    return percent(share, "+")


def whole(value: int | None) -> str:
    return UNDEFINED if value is None else f"{value:,}"


def interval(bounds: Sequence[float] | None) -> str:
    return UNDEFINED if bounds is None else f"{number(bounds[0])} to {number(bounds[1])}"


def significant(value: float) -> str:
    """Format with three significant digits, for metrics of unknown scale."""
    return f"{value + 0.0:.3g}".replace("-", "−") if math.isfinite(value) else UNDEFINED


def probability(value: float | None) -> str:
    """Format a probability with three decimals, but never rounds it to certainty."""
    return "> 0.999" if value is not None and 0.999 < value < 1 else number(value, 3)


def posterior(value: float | None) -> str:
    """Format a model's own probability, which deserves two decimals and no certainty."""
    return "> 0.99" if value is not None and value > 0.99 else number(value)


def moment(time: np.datetime64 | str) -> str:
    """Format a date, with the time of day only where there is one."""
    stamp = pd.Timestamp(time)
    if stamp == stamp.normalize():
        return stamp.strftime("%Y-%m-%d")
    return stamp.strftime("%Y-%m-%d %H:%M:%S" if stamp.second else "%Y-%m-%d %H:%M")


def held_position(size: float) -> str:
    return f"{'Long' if size > 0 else 'Short'} {abs(size):g}" if size else "Flat"
