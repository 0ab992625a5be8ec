"""The test of a user's function for look-ahead: on bars that are cut short, it must give the same earlier values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from foxrl.data.bars import Bars, Floats, timeline
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError

_CUTS = 12
# Of a column's typical size. Sums taken in another order differ by less, also in float32.
_ROUNDING = 1e-5


def check_causal(compute: Callable[[Bars], Floats], bars: Bars, who: object, names: tuple[str, ...] = ()) -> None:
    """`compute` gives [rows of the frame, columns]."""
    whole, times = compute(bars), np.concatenate([one.time for one in bars.series])
    sizes = np.abs(np.where(np.isfinite(whole), whole, 0))
    allowed = _ROUNDING * sizes.sum(axis=0) / np.maximum(np.count_nonzero(sizes, axis=0), 1)
    if _differences(compute(bars), whole, allowed).any():
        raise FoxrlError(
            f"{who} gives other values each time that it is called on the same bars, so it cannot be checked for "
            "look-ahead. Seed its random numbers inside it, and keep no state between calls."
        )
    for last in _cuts(whole, times, timeline(bars.series)):
        parts = [one[: np.searchsorted(one.time, last, side="right")] for one in bars.series]
        short, kept = (
            compute(replace(bars, series=tuple(one for one in parts if len(one)))),
            np.flatnonzero(times <= last),
        )
        if short.shape[1] != whole.shape[1]:
            raise FoxrlError(f"{who} gives other columns on fewer bars. Make it give the same ones, whatever the bars.")
        if (differ := _differences(short, whole[kept], allowed)).any():
            row, column = min(np.argwhere(differ).tolist(), key=lambda place: times[kept[place[0]]])
            what = f"value of {names[column]!r}" if names else "weight"
            symbol = np.repeat(bars.symbols, [*map(len, bars.series)])[kept[row]]
            raise FoxrlError(
                f"{who} looks ahead. Its {what} for {symbol} at {iso_time(times[kept[row]], bars.zoned)} is "
                f"{whole[kept[row], column]:.6g}, but {short[row, column]:.6g} if the bars end at "
                f"{iso_time(last, bars.zoned)}. Use only a row and those before it: no negative shift, centred window, "
                "back-fill or statistic of the whole file. For a longer timeframe, use foxrl.join_bars."
            )


def _differences(first: Floats, second: Floats, allowed: Floats) -> np.ndarray:
    return ~np.isclose(first, second, rtol=_ROUNDING, atol=allowed, equal_nan=True)


def _cuts(values: Floats, times: np.ndarray, all_times: np.ndarray) -> np.ndarray:
    """Some anywhere, and some where a value has just changed: a rule that rarely moves gives itself away there."""
    generator, start = np.random.default_rng(0), len(all_times) // 4
    filled = np.nan_to_num(values)
    changed = times[1:][(filled[1:] != filled[:-1]).any(axis=1)]
    pools = [all_times[start:-1], changed[(changed >= all_times[start]) & (changed < all_times[-1])]]
    return np.unique(np.concatenate([generator.choice(pool, min(_CUTS, len(pool)), replace=False) for pool in pools]))
