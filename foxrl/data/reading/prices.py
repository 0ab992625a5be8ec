"""A table's prices and volumes checked, and repaired where a row's own values allow it."""

import numpy as np

from foxrl.data.bars import PRICES, Floats, Integers, Mask
from foxrl.data.reading.not_prices import check_not_back_adjusted, check_not_returns
from foxrl.data.reading.screen import RowFilter
from foxrl.data.reading.table import rows_by_symbol
from foxrl.data.reading.vocabulary import key
from foxrl.errors import PeriodError

_FIXED_POINT_SCALE = 1e9
# Vendors' rounding and settlement prices put a close a little outside the range. Beyond this, something is misread.
_MOST_OUTSIDE = 0.1
# Two prices that differ by less than this share are the same price.
ROUNDING = 1e-9
_CHECK_COLUMNS = "If the columns are mixed up, set data.columns=; if the decimal mark is, data.decimal=."

_Price = float | Floats  # of one bar, or of each


def undo_vendor_codes(values: dict[str, Floats], screen: RowFilter, time_name: str, close_name: str) -> None:
    if key(close_name) in ("prc", "dlyprc"):
        what = "Prices read without their minus sign, which in CRSP marks the midpoint of bid and ask"
        screen.report(values["close"] < 0, what)
        values |= {role: np.abs(values[role]) for role in PRICES if role in values}
    closes = values["close"][screen.kept][:1000]
    if time_name.endswith("ts_event") and len(closes) and (closes % 1 == 0).all() and np.median(closes) >= 1e6:
        screen.notes.say("Prices are Databento's whole numbers of billionths, and were divided by 1,000,000,000.")
        values |= {role: values[role] / _FIXED_POINT_SCALE for role in PRICES if role in values}


def check_are_prices(close: Floats, low: Floats, screen: RowFilter, codes: Integers | None) -> None:
    lowest = np.fmin(close, low)
    if not (screen.kept & (lowest < 0)).any():
        return
    for _, own in rows_by_symbol(screen.kept, codes):
        rows = np.arange(len(close))[own]
        if (below := lowest[rows] < 0).any():
            check_not_returns(screen.table.label, [close[rows]])
            check_not_back_adjusted(screen.where(rows[below.argmax()]), lowest[rows])


def outside_range(top: _Price, bottom: _Price, high: _Price, low: _Price, slack: float = ROUNDING) -> Mask:
    """Whether a bar's other prices, of which `top` and `bottom` are the extremes, pass its high or its low."""
    return np.asarray((top > high * (1 + slack)) | (bottom < low * (1 - slack)))


def check_prices(values: dict[str, Floats], hints: dict[str, Floats], screen: RowFilter) -> None:
    """Leave four possible prices and a volume in every kept row. A repair uses the row's own prices and no other's."""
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
            PeriodError,
        )
    unknown = {role: ~(values[role] > 0) for role in given if role != "close"}
    if unknown:
        what = "Bars whose open, high or low was empty or zero, and was taken from the bar's other prices"
        screen.report(np.logical_or.reduce(list(unknown.values())), what)
    for role, rows in unknown.items():
        values[role][rows] = np.nan
    open_, high, low = (values[role] if role in values else np.full(len(close), np.nan) for role in PRICES[:3])

    screen.reject(
        high < low * (1 - ROUNDING),
        "a high below the low",
        lambda row: f"the high, {high[row]:.10g}, is below the low, {low[row]:.10g}",
        _CHECK_COLUMNS,
    )
    open_ = np.where(np.isnan(open_), close, open_)
    top, bottom = np.maximum(open_, close), np.minimum(open_, close)
    screen.reject(
        outside_range(top, bottom, high, low, _MOST_OUTSIDE),
        "an open or close far outside the range",
        lambda row: (
            f"the open, {open_[row]:.10g}, or the close, {close[row]:.10g}, is more than {_MOST_OUTSIDE:.0%} outside "
            f"the range from {low[row]:.10g} to {high[row]:.10g}"
        ),
        _CHECK_COLUMNS,
    )
    if (outside := outside_range(top, bottom, high, low) & screen.kept).any():
        screen.report(outside, "Bars whose range was widened to take in their open and close")
        hints["widened"] = np.divide(np.fmax(top - high, low - bottom), close, out=np.zeros(len(close)), where=outside)
    values.update(open=open_, high=np.fmax(high, top, out=top), low=np.fmin(low, bottom, out=bottom))

    if "volume" not in values:
        values["volume"] = np.zeros(len(close))
    no_volume = ~(values["volume"] >= 0)
    screen.report(no_volume, "Volumes set to 0 because they were empty or negative")
    values["volume"][no_volume] = 0
    if not absent:
        flat = (values["high"] == values["low"]) & (values["volume"] == 0)
        screen.report(flat, "Bars kept that have no range and no volume, and may be a vendor's filler")
