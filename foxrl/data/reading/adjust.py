"""Prices adjusted for splits and dividends, and warnings of jumps that look like ones left in."""

import numpy as np

from foxrl.data.bars import Series
from foxrl.data.calendar import iso_time
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Floats

# Shares after to shares before, and how far the day's own move may take the price from that ratio.
_SPLITS = {1.5: 0.03} | {float(ratio): 0.12 for ratio in (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100)}
_LEAST_JUMP = 1.45
_SUSPECT_JUMP = 1.9


def adjust_prices(series: Series, adjusted_close: Floats, notes: Notes) -> Series:
    """Scale each bar by its adjusted close over its close. Bars with no adjusted close are left out."""
    known = ~np.isnan(adjusted_close)
    rows = slice(None) if known.all() else known
    close, adjusted = series.close[rows], adjusted_close[rows]
    factor = adjusted / close
    changed = int(np.count_nonzero(factor != 1))
    kind = "Bars whose four prices were scaled to the adjusted close (data.adjust=false turns this off)"
    notes.count(kind, changed, series.symbol)

    def scaled(price: Floats) -> Floats:
        # Rounding must not move a price that equals the close off it, or across it.
        price = price[rows]
        result = price * factor
        return np.where(
            price > close, np.maximum(result, adjusted), np.where(price < close, np.minimum(result, adjusted), adjusted)
        )

    return Series(
        series.symbol,
        series.time[rows],
        scaled(series.open),
        scaled(series.high),
        scaled(series.low),
        adjusted,
        series.volume[rows],
        series.features[rows],
        close if changed else None,
    )


def warn_of_jumps(series: Series, zoned: bool, splits_removed: bool, notes: Notes) -> None:
    moves = np.log(series.close[1:] / series.close[:-1])
    for row in np.flatnonzero(np.abs(moves) > np.log(_LEAST_JUMP))[:1000] + 1:
        move, gap = moves[row - 1], np.log(series.open[row] / series.close[row - 1])
        when = iso_time(series.time[row], zoned).removesuffix("T00:00:00")
        place = f"{series.symbol} {np.expm1(move):+.0%} on {when}"
        ratio = min(_SPLITS, key=lambda ratio: abs(abs(gap) - np.log(ratio)))
        if not splits_removed and abs(abs(gap) - np.log(ratio)) < _SPLITS[ratio]:
            terms = f"{ratio:g}-for-1" if gap < 0 else f"1-for-{ratio:g}"
            kind = "Warning: likely splits, which no adjusted close removes, so the agent will trade them as real moves"
            notes.count(kind, 1, f"{place}, like a {terms} split")
        elif abs(move) > np.log(_SUSPECT_JUMP):
            notes.count(
                "Warning: closes that about halve or double, or more, in one bar; check that they are real", 1, place
            )
