"""Probes of a profit that may lie in the file's prices, and not in any market (docs/verdict.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from foxrl.data import staleness
from foxrl.data.bars import Floats, Mask, Note, Series
from foxrl.data.calendar import DAY_NS, bar_length_ns, nanoseconds
from foxrl.results.split import SplitResult
from foxrl.sim.costs import cost_rows
from foxrl.sim.panel import places_in
from foxrl.wording import counted, some_of

# A cause is doubted from this share of the profit.
_LARGE_SHARE = 0.5
# Bounce trades against the last move with this share of its value, and its positions lean so by these standard errors.
_FADING_SHARE, _CLEAR_TILT = 0.6, 3.0
_MANY_INTERPOLATED = 0.02
# A symbol that stops within so few times of the others has merely been downloaded earlier.
_RAGGED_TIMES = 5
_LEANING = 1.645  # standard errors
# A last bar that loses this much is the delisting's own.
_CRASH = 0.25
# A symbol that ends below this share of its highest close looks like a failure. The endings are plainly failures if
# this share of them do, and at least so many.
_FALLEN, _MOSTLY, _FEW = 0.5, 0.8, 5


@dataclass(frozen=True, eq=False)
class Profit:
    """A test's timing, bar by bar. It stands out from a z of `needed`."""

    test: SplitResult
    needed: float

    @property
    def parts(self) -> Sequence[Series]:
        return self.test.agent.parts

    @property
    def total(self) -> float:
        return float(self.test.timing.returns.sum())

    @cached_property
    def places(self) -> list[np.ndarray]:
        return [places_in(self.test.agent.times, part.time) for part in self.parts]

    def by_time(self, by_bar: Sequence[Floats]) -> Floats:
        return np.bincount(np.concatenate(self.places), np.concatenate(by_bar))[1:].astype(np.float64)

    def of(self, marked: Sequence[Mask]) -> Floats:
        """Give what the marked bars earned, by time."""
        timed = self.test.timing.totals.timed_by_bar
        assert timed is not None
        return self.by_time([timed * np.concatenate(marked)])

    def needs(self, part: Floats) -> bool:
        """Say whether it does not stand out without this part, which is by time."""
        return bool(part.any()) and self.test.timing.less(part) < self.needed

    def comes_from(self, part: Floats) -> bool:
        return part.sum() >= _LARGE_SHARE * self.total and self.needs(part)

    def share(self, amount: float) -> str:
        return "all" if amount >= self.total else f"{amount / self.total:.0%}"


def rests_on(profit: Profit, warnings: Sequence[Note]) -> bool:
    """Say whether the result does not stand out without the bars that were warned of, and the bar after each."""
    parts = {part.symbol: part for part in profit.parts}
    marked = {symbol: np.zeros(len(part), bool) for symbol, part in parts.items()}
    for symbol, first, last in (stretch for note in warnings for stretch in note.stretches):
        if symbol in parts and last >= (times := parts[symbol].time)[0] and first <= times[-1]:
            # A resampled bar may be stamped on either side of the bars that it holds.
            marked[symbol][max(np.searchsorted(times, first, "right") - 1, 0) : np.searchsorted(times, last) + 2] = True
    return profit.needs(profit.of([*marked.values()]))


def no_prices(test: SplitResult) -> str | None:
    """Name bars that were computed from prices, whatever was earned on them."""
    parts, (averaged, lines) = test.agent.parts, test.computed_bars
    if names := [part.symbol for part in compress(parts, averaged)]:
        return (
            f"The bars of {some_of(names, 3)} are Heikin-Ashi bars: each opens in the middle of the one before. They "
            "are averages and no prices, so no order fills at them. Export ordinary candles."
        )
    counts = {part.symbol: int(own.sum()) for part, own in zip(parts, lines, strict=True)}
    if sum(counts.values()) >= _MANY_INTERPOLATED * sum(map(len, parts)):
        return _interpolated(counts)
    return None


def _interpolated(counts: dict[str, int]) -> str:
    return (
        f"{counted(sum(counts.values()), 'close')} of {some_of([name for name in counts if counts[name]], 3)} lie on "
        "a straight line between their neighbours. Interpolated bars are no prices, and each gives away the next. "
        "Leave those rows out."
    )


def stale(profit: Profit) -> str | None:
    """Look for a profit that is made as the price catches up with news that was already known."""
    parts = profit.parts

    def after(marked: Mask) -> Mask:
        return marked | np.append(False, marked[:-1])

    _, lines = profit.test.computed_bars
    if profit.comes_from(profit.of([*map(after, lines)])):
        return _interpolated({part.symbol: int(own.sum()) for part, own in zip(parts, lines, strict=True)})
    if profit.comes_from(earned := profit.of([after(staleness.carried(part)) for part in parts])):
        return (
            f"The bars that follow a carried price, which only repeats the close before, give "
            f"{profit.share(earned.sum())} of the profit. Nobody may have traded at it. Leave those rows out, or give "
            "volumes that show which bars had no trade."
        )
    smooth = {part.symbol: staleness.smoothness(part) for part in parts}
    if profit.comes_from(earned := profit.of([np.full(len(part), smooth[part.symbol] > 0) for part in parts])):
        return (
            f"The prices of {some_of([name for name in smooth if smooth[name]], 3)} look smoothed or stale, and give "
            f"{profit.share(earned.sum())} of the profit. A move correlates with the next by up to "
            f"{max(smooth.values()):.2f}, as in an average, an appraisal or an index of thinly traded shares. Use the "
            "prices of something that can be traded."
        )
    return None


def bounce(profit: Profit) -> str | None:
    return _half_a_tick(profit) or _faded_prints(profit)


def other_opens(parts: Sequence[Series]) -> str:
    """Offer real opens as a remedy, unless the market trades on from one bar into the next."""
    weekends = np.mean(np.concatenate([(nanoseconds(part.time) // DAY_NS + 3) % 7 >= 5 for part in parts]))
    return "" if weekends > 0.2 or bar_length_ns(max(parts, key=len).time) < DAY_NS / 2 else "real opens or "


def _faded_prints(profit: Profit) -> str | None:
    """Look for bid-ask bounce: a close at the bid is followed by a rise, which only a fill at that very print gains.

    So the profit is doubted if such orders go against the last move, and earn it in the bar after the print.
    """
    at_close, found = profit.test.trading.fill == "close", []
    for index, part in enumerate(profit.parts):
        if len(part) > 2:
            returns = part.close[1:] / part.close[:-1] - 1
            _, held = profit.test.agent.stakes(index)
            repeats = at_close | staleness.repeating_opens(part)[1:]
            returns -= returns.mean()
            found.append(
                [repeats, np.diff(held)[1:] * repeats, (held[2:] - held.mean()) * repeats, returns[:-1], returns[1:]]
            )
    repeating, traded, tilt, last, following = np.hstack(found) if found else np.zeros((5, 0))
    if (gained := float(traded @ following)) < _LARGE_SHARE * profit.total:
        return None
    fading = np.abs(traded) @ (traded * last < 0) / max(np.abs(traded) @ (last != 0), 1e-300)
    # Closing a winner goes against the last move too, so the positions themselves must tilt that way.
    if fading < _FADING_SHARE or tilt @ np.sign(last) > -_CLEAR_TILT * np.linalg.norm(tilt):
        return None
    opens = f"{repeating.mean():.0%} of the opens repeat the last close, or nearly"
    return (
        f"The profit looks like bid-ask bounce. {'Orders fill at the close' if at_close else opens}, {fading:.0%} of "
        f"what is traded there goes against the last move, and the very next bar gives {profit.share(gained)} of the "
        f"profit. A half-spread of {gained / np.abs(traded).sum():.3%} would cause that, and no order fills on its "
        f"good side. Use {other_opens(profit.parts)}mid prices, or set env.delay=1."
    )


def _half_a_tick(profit: Profit) -> str | None:
    """Charge what the costs lack of half a tick, which is the least that a market order loses to the spread."""
    test, unpaid, halves, traded = profit.test, [], 0.0, 0.0
    for index, (part, account) in enumerate(zip(profit.parts, test.agent.each, strict=True)):
        units, weights = account.held, test.agent.stakes(index)[1]
        # By units, since a weight also moves with the price.
        sizes = np.abs(np.diff(weights, prepend=0)) * (np.diff(units, prepend=0) != 0)
        half = staleness.ticks(part) / 2 / part.close
        costs = cost_rows(test.trading, part, test.bars.feature_names)
        # Some put the spread into the fee.
        unpaid.append(sizes * np.maximum(half - costs["slippage"] - costs["spread"] - costs["fee"], 0))
        halves, traded = halves + sizes @ half, traded + sizes.sum()
    if not profit.comes_from(cost := profit.by_time(unpaid)):
        return None
    usual = halves / traded
    return (
        f"Half a tick is {usual:.3%} of the price, more than the fee and the slippage together, and would take "
        f"{profit.share(cost.sum())} of the profit. No spread is under one tick. Set env.slippage={usual:.2g} or more."
    )


def delisting(profit: Profit) -> str | None:
    """Look for a profit that is the reward for holding symbols whose last loss is not in the file."""
    last_time, tilts = len(profit.test.agent.times) - 1, profit.test.timing.totals.tilts
    ends = np.array([places[-1] for places in profit.places])
    is_unknown = [
        not part.venue.delisted and part.close[-1] > (1 - _CRASH) * part.close[-2:][0] for part in profit.parts
    ]
    vanishes = (ends > 0) & (ends < last_time - _RAGGED_TIMES) & is_unknown
    tilts, highest = tilts * vanishes, {one.symbol: one.close.max() for one in profit.test.bars.series}
    failures = np.sum(vanishes & [part.close[-1] < _FALLEN * highest[part.symbol] for part in profit.parts])
    # A strategy that is as often short of such symbols as long owes them nothing, unless they are plainly failures.
    leans = tilts.sum() >= _LEANING * np.linalg.norm(tilts) or failures >= max(_MOSTLY * vanishes.sum(), _FEW)
    lost = np.bincount(ends, tilts, last_time + 1)[1:].astype(np.float64)
    if not leans or lost.sum() <= 0 or not profit.needs(lost):
        return None
    names = [part.symbol for part, tilt in zip(profit.parts, tilts, strict=True) if tilt > 0]
    return (
        f"The strategy leans toward symbols that end before the data does, and {len(names):,} were sold at their last "
        f"close ({some_of(names, 3)}). If they were worthless by then, that takes {profit.share(lost.sum())} of the "
        "profit. Give each delisting's return in a column, or as the symbol's last bar."
    )
