"""Whether a new bar can follow the last one, and what a split does to the history and the account."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foxrl.data.bars import PRICES, Series
from foxrl.data.calendar import DAY_NS, duration_text, iso_time, nanoseconds
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import Record
from foxrl.live.bar import finite_number
from foxrl.live.history import other_bar_length
from foxrl.store.known_events import LEAST_JUMP, precedent_for
from foxrl.store.policy import StoredPolicy

# Times the root of a bar's volatility. A calm market crashes by more of its usual moves than a wild one does: at 1% a
# bar this lets a fall of 24% pass, and at 4% one of 43%.
_JUMP_SCALE = 2.8
# Format 1 does not know its own test bars' crashes, so it refuses only a price that about halves or doubles.
_LEAST_JUMP_OF_FORMAT_1 = float(np.log(1.8))
# Deviations that the price may have wandered during a hole.
_WANDERING = 4.0
# A bar's time may be on any zone's clock, or the end of its month.
_CLOCK_SLACK = np.timedelta64(32, "D")
# A fill may lie outside a vendor's range, but not by this factor.
_FILL_SLACK = 1.5


class JumpError(FoxrlError):
    """`fact` is the message without its remedy."""

    fact: str
    symbol: str


def warn_of(*found: str | None) -> None:
    """For a policy's public method, whose caller is then named."""
    for warning in dict.fromkeys(filter(None, found)):
        warnings.warn(warning, stacklevel=3)


def check_follows(stored: StoredPolicy, history: Series, new: Series) -> None:
    """Refuses a bar that is so far from the last close that it is more likely wrong, or a split, than a crash."""
    if not len(history):
        return
    _check_date(stored, history, new)
    last = float(history.close[-1])
    furthest = max(float(new.high[0]), float(new.low[0]), key=lambda price: abs(np.log(price / last)))
    move = abs(np.log(furthest / last))
    if move <= LEAST_JUMP or move <= _largest_move(stored, history, new):
        return
    if precedent_for(stored.precedents, new) is not None:
        return
    fact = (
        f"The bar{f' of {new.symbol}' * bool(new.symbol)} at {iso_time(new.time[0], stored.zoned)} reaches "
        f"{furthest:.8g}, a jump of {furthest / last - 1:+.0%} from the last close of {last:.8g}. That is more likely "
        "a wrong price or a split than a real move, so it was refused and nothing has changed."
    )
    split = f"split={{{new.symbol!r}: 2}}" if stored.shared else "split=2"
    error = JumpError(
        f"{fact} Give the right bar; or give this one again with accept_jump=True if the move is real, or with the "
        f"new shares for each old one, as in {split}."
    )
    error.fact, error.symbol = fact, new.symbol
    raise error


def _check_date(stored: StoredPolicy, history: Series, new: Series) -> None:
    """After a mistyped year, no true bar would be later than the last one."""
    times, now = np.array([history.time[-1], new.time[0]]), np.datetime64("now")
    if times[0] <= now < times[1] - _CLOCK_SLACK and stored.sessions.holes(times)[0]:
        raise FoxrlError(
            f"The bar{f' of {new.symbol}' * bool(new.symbol)} at {iso_time(times[1], stored.zoned)} is dated in the "
            f"future, and the last one was at {iso_time(times[0], stored.zoned)}. Nothing has changed. Correct it."
        )


def check_fill_price(price: float, last_close: float, low: float, high: float, what: str = "fill_price") -> None:
    """A price in another unit would make up an equity, and every later order would be sized by that."""
    if not min(last_close, low) / _FILL_SLACK <= price <= max(last_close, high) * _FILL_SLACK:
        raise FoxrlError(
            f"{what} is {price:g}, and the bar traded from {low:g} to {high:g}. Nothing has changed. Give this "
            "symbol's fill, in the unit of its bars."
        )


def _largest_move(stored: StoredPolicy, history: Series, new: Series) -> float:
    moves = np.diff(np.log(history.close))
    volatility = float(np.sqrt(np.mean(moves**2))) if len(moves) else 0.0
    least = _LEAST_JUMP_OF_FORMAT_1 if stored.precedents is None else LEAST_JUMP
    limit, times = max(least, _JUMP_SCALE * np.sqrt(volatility)), np.array([history.time[-1], new.time[0]])
    if stored.sessions.holes(times)[0]:
        bars = np.diff(nanoseconds(times))[0] / stored.sessions.bar_ns
        return float(np.hypot(limit, _WANDERING * volatility * np.sqrt(bars)))
    return float(limit)


def split_ratio(value: Any, what: str = "split") -> float:
    if (ratio := finite_number(value, what)) <= 0:
        raise FoxrlError(f"{what} is {ratio:g}. Give the new shares for each old one: 2 for 2-for-1, 0.1 for 1-for-10.")
    return ratio


def history_after_split(history: Series, ratio: float) -> Series:
    return replace(history, volume=history.volume * ratio, **{name: getattr(history, name) / ratio for name in PRICES})


def account_after_split(account: Record, ratio: float) -> Record:
    after = account.copy()
    after["units"] *= ratio
    after["stop"] /= ratio
    after["target"] /= ratio
    return after


def has_hole(stored: StoredPolicy, history: Series) -> bool:
    return bool(stored.sessions.holes(history.time).any())


def hole_warning(stored: StoredPolicy, history: Series, only_new: bool = False) -> str | None:
    """Of the latest hole among these bars or, with `only_new`, of one just before the last."""
    holes = np.flatnonzero(stored.sessions.holes(history.time))
    if not len(holes) or (only_new and holes[-1] < len(history) - 2):
        return None
    # Bars of another length seem to have holes throughout, and have a warning of their own.
    if len(holes) > 1 and other_bar_length(stored, history):
        return None
    ends = history.time[holes[-1] : holes[-1] + 2]
    pause = int(np.diff(nanoseconds(ends))[0])
    length = f"{pause / DAY_NS:.0f} days" if pause > 2 * DAY_NS else duration_text(pause)
    start, stop = (iso_time(time, stored.zoned) for time in ends)
    return (
        f"The history{f' of {history.symbol}' * bool(history.symbol)} has a hole: a gap of {length} with no bar, from "
        f"{start} to {stop}, where the training bars had some. The policy takes it for one bar, so its inputs are off "
        "for a while. Give the missing bars."
    )


def hole_warnings(stored: StoredPolicy, histories: Sequence[Series], only_new: bool = False) -> str | None:
    """One for them all."""
    found = [warning for one in histories if (warning := hole_warning(stored, one, only_new))]
    return found[0] + f" Other symbols with holes: {len(found) - 1:,}." * (len(found) > 1) if found else None


def closes_day(stored: StoredPolicy, series: Series) -> bool:
    """Whether env.flat_overnight closes a position at the series' last bar."""
    if not stored.trading.flat_overnight:
        return False
    known = precedent_for(stored.precedents, series)
    return bool(stored.sessions.ends_day(series.time[-1:])[0] if known is None else known["ends_day"])


def overnight_warning(stored: StoredPolicy, history: Series, units: float) -> str | None:
    """If `units`, which were held at the bar before the last, went into another date despite env.flat_overnight."""
    if not stored.trading.flat_overnight or not units or not np.diff(nanoseconds(history.time[-2:]) // DAY_NS).any():
        return None
    return (
        f"A position{f' in {history.symbol}' * bool(history.symbol)} was held overnight despite env.flat_overnight: "
        f"the day ended with the bar at {iso_time(history.time[-2], stored.zoned)}. If a day ends at another time than "
        "in training, give its last bar with ends_day=True."
    )
