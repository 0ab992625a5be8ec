"""The checks and repairs that make a row a possible bar. A repair uses the row's own prices and no other's."""

import numpy as np

from foxrl.data.bars import PRICES
from foxrl.data.reading.screen import Screen
from foxrl.data.reading.table import Floats

# Vendors' rounding and settlement prices put a close a little outside the range. Beyond this, something is misread.
_MOST_OUTSIDE = 0.1
_ROUNDING = 1e-9
_CHECK_COLUMNS = "If the columns are mixed up, set data.columns=; if the decimal mark is, data.decimal=."


def check_prices(values: dict[str, Floats], screen: Screen) -> None:
    """Leave `values` with four possible prices and a volume in every kept row."""
    close = values["close"]
    given = [role for role in PRICES if role in values]
    if absent := [role for role in PRICES if role not in values]:
        filled = (
            "the close stands in for them, so orders fill at the next close"
            if len(absent) == 3
            else "each bar's other prices stand in"
        )
        screen.notes.say(f"There is no {' or '.join(absent)} column; {filled}.")

    placeholder = np.logical_and.reduce([~(np.abs(values[role]) > 0) for role in given])
    screen.drop(placeholder, "Rows dropped because all their prices are zero")
    for role in given:
        price = values[role]
        screen.reject(
            (price <= 0) if role == "close" else (price < 0),
            "a price of zero or less",
            lambda row: f"the {role} is {price[row]:.10g}, but prices must be above zero",  # noqa: B023
            "data.start= and data.end= choose another period.",
        )
    unknown = {role: ~(values[role] > 0) for role in given if role != "close"}
    if unknown:
        kind = "Bars whose open, high or low was empty or zero, and was taken from the bar's other prices"
        screen.report(np.logical_or.reduce(list(unknown.values())), kind)
    for role, rows in unknown.items():
        values[role][rows] = np.nan
    open_, high, low = (values[role] if role in values else np.full(len(close), np.nan) for role in PRICES[:3])

    screen.reject(
        high < low * (1 - _ROUNDING),
        "a high below the low",
        lambda row: f"the high, {high[row]:.10g}, is below the low, {low[row]:.10g}",
        _CHECK_COLUMNS,
    )
    open_ = np.where(np.isnan(open_), close, open_)
    top, bottom = np.maximum(open_, close), np.minimum(open_, close)
    screen.reject(
        (top > high * (1 + _MOST_OUTSIDE)) | (bottom < low * (1 - _MOST_OUTSIDE)),
        "an open or close far outside the range",
        lambda row: (
            f"the open, {open_[row]:.10g}, or the close, {close[row]:.10g}, is more than {_MOST_OUTSIDE:.0%} outside "
            f"the range from {low[row]:.10g} to {high[row]:.10g}"
        ),
        _CHECK_COLUMNS,
    )
    outside = (top > high * (1 + _ROUNDING)) | (bottom < low * (1 - _ROUNDING))
    screen.report(outside, "Bars whose range was widened to take in their open and close")
    values.update(open=open_, high=np.fmax(high, top, out=top), low=np.fmin(low, bottom, out=bottom))

    if "volume" not in values:
        screen.notes.say("There is no volume column; volumes are 0.")
        values["volume"] = np.zeros(len(close))
    no_volume = ~(values["volume"] >= 0)
    screen.report(no_volume, "Volumes set to 0 because they were empty or negative")
    values["volume"][no_volume] = 0
    if not absent:
        flat = (values["high"] == values["low"]) & (values["volume"] == 0)
        screen.report(flat, "Bars kept that have no range and no volume, and may be a vendor's filler")
