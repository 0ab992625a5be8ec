"""What a live session refuses or warns of: bars that cannot follow the last, and bars unlike those of training."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Floats, Series
from foxrl.data.calendar import DAY_NS, bar_length_ns, duration_text, iso_time, nanoseconds
from foxrl.data.clock import day_clock
from foxrl.errors import FoxrlError
from foxrl.live import clock
from foxrl.sim.instruments import kind_of
from foxrl.sim.series import HISTORY
from foxrl.store.known_events import known_event
from foxrl.store.policy import StoredPolicy
from foxrl.wording import some_of

ABSTAINS = "The policy abstains: it found too little to trade on, so it stays flat whatever the bars."
# Beyond this many times what the policy would hold, the broker is describing another account.
MOST_LEVERAGE = 2.0
# And beyond this share of the policy's own equity.
_MOST_EQUITY_GAP = 0.2
OTHER_ACCOUNT = "Tell the policy the equity that it trades with first: reset(cash=...)."
IF_RUINED = "If a price is wrong, give the right one. If not, add accept_jump=True, and the decision is to close."
# Times the root of a bar's volatility. A calm market crashes by more of its usual moves than a wild one does: at 1% a
# bar this lets a fall of 24% pass, and at 4% one of 43%.
_JUMP_SCALE = 2.8
# Standard deviations that the price may have wandered during a hole.
_WANDERING = 4.0
# New shares for each old one, or old ones for each new one.
_SPLITS = (5 / 4, 4 / 3, 3 / 2, 5 / 3, 2, 5 / 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50)
# A split's gap is this close to its ratio, but for the market's own gap; and it is this many times a usual one.
_SPLIT_SLACK, _USUAL_GAPS = 0.015, 5
# A fill may lie outside a vendor's range, but not by this factor.
_FILL_SLACK = 1.5
ENOUGH_BARS = 5  # to show their usual length, and how many go into a resampled one


class JumpError(FoxrlError):
    """A bar is too far from the last close. `fact` is the message without its remedy."""

    fact: str
    symbol: str
    ratio: float | None  # of a further split that would explain it


def check_follows(stored: StoredPolicy, history: Series, new: Series, declared: float = 1.0) -> None:
    """Refuse a bar that is dated in the future, or whose jump is more likely a wrong price or a split than a crash.

    The history allows for a `declared` split already.
    """
    if not len(history):
        return
    times, now = np.array([history.time[-1], new.time[0]]), clock.now()
    # After a mistyped date, the true bars would not be later than the last one.
    if times[0] <= now and clock.is_ahead(times[1], stored.hours.bar_ns, now) and stored.hours.holes(times)[0]:
        raise FoxrlError(
            f"The bar{_of(new)} at {iso_time(times[1], stored.zoned)} is dated in the "
            f"future, and the last one was at {iso_time(times[0], stored.zoned)}. Nothing has changed. Correct it."
        )
    last = float(history.close[-1])
    furthest = max(float(new.high[0]), float(new.low[0]), key=lambda price: abs(np.log(price / last)))
    move = abs(np.log(furthest / last))
    if move <= stored.least_jump or known_event(stored.events, new) is not None:
        return
    ratio, is_split = split_in_gap(stored, history, new)
    if not is_split and move <= _largest_move(stored, history.close[-HISTORY:], times):
        return
    likely = "the gap of a split" if is_split else "more likely a wrong price or a split than a real move"
    fact = (
        f"The bar{_of(new)} at {iso_time(new.time[0], stored.zoned)} reaches {furthest:.8g}, a jump of "
        f"{furthest / last - 1:+.0%} from the last close of {last:.8g}. That is {likely}, so it was refused."
    )
    remedy = "Nothing has changed. Give the right bar; or give this one again with accept_jump=True if the move is real"
    if ratio:
        split = f"{{{new.symbol!r}: {ratio * declared:g}}}" if stored.shared else f"{ratio * declared:g}"
        remedy += f", or with the new shares for each old one, as in split={split}"
    error = JumpError(f"{fact} {remedy}.")
    error.fact, error.symbol, error.ratio = fact, new.symbol, ratio
    raise error


def split_in_gap(stored: StoredPolicy, history: Series, new: Series) -> tuple[float | None, bool]:
    """Give the split that would explain a bar's gap, if it has one, and whether that is just a usual split's gap."""
    history = history[-HISTORY:]
    gaps, price = np.log(history.open[1:] / history.close[:-1]), float(new.open[0])
    if not gaps.any():  # the opens repeat the last close, so a split may be anywhere in the bar
        gaps, price = np.diff(np.log(history.close)), float(new.close[0])
    gap, usual = math.log(history.close[-1] / price), math.sqrt(np.sum(gaps**2) / max(len(gaps), 1))
    if abs(gap) <= stored.least_jump:
        return None, False
    nearest = min(_SPLITS, key=lambda ratio: abs(math.log(ratio) - abs(gap)))
    if abs(math.log(nearest) - abs(gap)) > _SPLIT_SLACK + 2 * usual:
        return float(f"{math.exp(gap):.2g}"), False
    is_share = kind_of(stored.trading, replace(history, symbol=new.symbol)) == "share"
    return nearest if gap > 0 else 1 / nearest, is_share and abs(gap) > _USUAL_GAPS * usual


def check_equity(reported: float, own: float) -> None:
    if abs(reported - own) > _MOST_EQUITY_GAP * abs(own):
        raise FoxrlError(f"equity={reported:,.2f} is far from the {own:,.2f} of the policy's account. {OTHER_ACCOUNT}")


def check_zone(stored: StoredPolicy, bars: Bars) -> None:
    if bars.zoned != stored.zoned:
        raise FoxrlError(
            f"The times of {bars.source} have a zone, unlike the policy's. Give them on the clock of the training bars."
            if bars.zoned
            else f"The times of {bars.source} have no zone, unlike the policy's. Give it as data.timezone, or as "
            "load_bars(..., timezone=)."
        )


def continuation(stored: StoredPolicy, bars: Bars, known: Collection[str]) -> Bars:
    """Give a later file of the `known` symbols under their names. Refuse bars that could not go on with a history."""
    check_zone(stored, bars)
    if len(longest := max(bars.series, key=len)) >= ENOUGH_BARS and (other := other_bar_length(stored, longest)):
        raise FoxrlError(other)
    # A lone symbol that is named after its file is the one that is known, whatever the file is called.
    if len(bars.series) == len(known) == 1 and "symbol" not in bars.columns:
        return replace(bars, series=(replace(longest, symbol=min(known)),))
    return bars


def check_fill_price(price: float, last_close: float, low: float, high: float, what: str = "fill_price") -> None:
    """Refuse a price in another unit. It would make up an equity, by which every later order would be sized."""
    if not min(last_close, low) / _FILL_SLACK <= price <= max(last_close, high) * _FILL_SLACK:
        raise FoxrlError(
            f"{what} is {price:g}, and the bar traded from {low:g} to {high:g}. Nothing has changed. Give this "
            "symbol's fill, in the unit of its bars."
        )


def _largest_move(stored: StoredPolicy, closes: Floats, times: NDArray[np.datetime64]) -> float:
    moves = np.diff(np.log(closes))
    volatility = float(np.sqrt(np.mean(moves**2))) if len(moves) else 0.0
    limit = max(stored.least_jump, _JUMP_SCALE * np.sqrt(volatility))
    if stored.hours.holes(times)[0]:
        bars = np.diff(nanoseconds(times))[0] / stored.hours.bar_ns
        return float(np.hypot(limit, _WANDERING * volatility * np.sqrt(bars)))
    return float(limit)


def has_hole(stored: StoredPolicy, history: Series) -> bool:
    return bool(stored.hours.holes(history.time[-HISTORY:]).any())


def hole_warning(stored: StoredPolicy, histories: Sequence[Series], only_new: bool = False) -> str | None:
    """Warn of the latest hole among the bars that the inputs read or, with `only_new`, of one just before the last."""
    found = []
    for history in histories:
        if stored.hours.holes(history.time[-2 if only_new else -HISTORY :]).any():
            recent = history[-HISTORY:]
            holes = np.flatnonzero(stored.hours.holes(recent.time))
            # Bars of another length seem to have holes throughout, and have a warning of their own.
            if len(holes) == 1 or not other_bar_length(stored, recent):
                found.append(recent[holes[-1] : holes[-1] + 2])
    if not found:
        return None
    pause = int(np.diff(nanoseconds(found[0].time))[0])
    start, stop = (iso_time(time, stored.zoned) for time in found[0].time)
    length = f"{pause / DAY_NS:.0f} days" if pause > 2 * DAY_NS else duration_text(pause)
    others = f" Other symbols with holes: {len(found) - 1:,}." if found[1:] else ""
    return (
        f"The history{_of(found[0])} has a hole: a gap of {length} with no bar, from {start} to {stop}, where the "
        "training bars had some. The policy takes it for one bar, so its inputs are off for a while. Give the missing "
        f"bars.{others}"
    )


def closes_day(stored: StoredPolicy, series: Series, declared: bool | None = None) -> bool:
    """Say whether env.flat_overnight closes a position at the series' last bar."""
    if not stored.trading.flat_overnight or declared is not None:
        return stored.trading.flat_overnight and bool(declared)
    known = known_event(stored.events, series)
    return bool(stored.hours.ends_day(series[-1:])[0] if known is None else known["ends_day"])


def overnight_warning(stored: StoredPolicy, held: Sequence[tuple[Series, float]]) -> str | None:
    """Warn if units that were held at the bar before the last went into another date despite env.flat_overnight."""
    for history, units in held if stored.trading.flat_overnight else ():
        if units and np.diff(day_clock(history.time[-2:], history.venue) // DAY_NS).any():
            return (
                f"A position{_of(history, 'in')} was held overnight despite env.flat_overnight: the day ended with the "
                f"bar at {iso_time(history.time[-2], stored.zoned)}. If a day ends at another time than in training, "
                "give its last bar with ends_day=True."
            )
    return None


def is_short(stored: StoredPolicy, bars_seen: int) -> bool:
    return bars_seen < stored.history_bars and not stored.policy.abstains


def too_short(stored: StoredPolicy, seen: Mapping[str, int]) -> str | None:
    """Warn if the policy has seen too few bars of some symbols."""
    counts = [f"{name}: {bars:,}".removeprefix(": ") for name, bars in seen.items() if is_short(stored, bars)]
    if not counts:
        return None
    return (
        f"With fewer than {stored.history_bars:,} bars ({some_of(counts)}), the policy's inputs use a shorter history "
        "than in most of training. Give more bars."
    )


def other_bar_length(stored: StoredPolicy, series: Series) -> str | None:
    """Warn if the bars are clearly longer or shorter than those of training."""
    length, trained = bar_length_ns(series.time), stored.hours.bar_ns
    if not length:
        return None
    # With two bars a day, half the steps are nights, and the median is either.
    middle = np.quantile(np.diff(nanoseconds(series.time)), [0.4, 0.6], method="nearest")
    if any(trained / 1.25 <= step <= trained * 1.25 for step in (length, *middle)):
        return None
    return (
        f"The policy was trained on {duration_text(trained)} bars, and these are {duration_text(length)} bars. What it "
        "learned is unlikely to apply: give it bars of the length that it was trained on."
    )


def unlike_training(stored: StoredPolicy, series: Sequence[Series]) -> list[str]:
    """List the warnings of another bar length and of other inputs, each once."""
    found = (check(stored, one) for check in (other_bar_length, other_inputs) for one in series)
    return list(dict.fromkeys(filter(None, found)))


def other_inputs(stored: StoredPolicy, series: Series) -> str | None:
    """Warn if the bars lack something that the training bars had, or have opens where those had none."""
    # Unlike a constant range or volume, the gap is not scaled away: with closes alone it is the bar's whole return.
    if not stored.has_ranges and (series.open != series.close).any():
        return (
            "The policy was trained on closes alone, and these bars have opens too, so it sees other inputs than it "
            "learned from. Give it only the closes."
        )
    lacking = ["volumes"] * (stored.has_volume and not series.volume.any())
    lacking += ["highs and lows"] * (stored.has_ranges and not (series.high > series.low).any())
    if not lacking:
        return None
    return (
        f"The policy was trained with {' and with '.join(lacking)}, and these bars have none, so it sees other inputs "
        "than it learned from. Give bars that have them."
    )


def adjusted_warnings(series: Sequence[Series]) -> list[str]:
    return [
        f"{one.symbol}'s prices and units are adjusted ones: its last close is {one.close[-1]:.8g}, where the file "
        f"quotes {quoted:.8g}. For an order, multiply prices and divide units by {quoted / one.close[-1]:.6g}."
        for one in series
        if one.venue.literal
        and one.unadjusted_close is not None
        and not math.isclose(quoted := one.unadjusted_close[-1], one.close[-1])
    ]


def _of(series: Series, word: str = "of") -> str:
    return f" {word} {series.symbol}" if series.symbol else ""
