"""Bars that a file lacks: a gap in the download, or a portfolio's symbol that stops before the others."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Series, time_span, timeline
from foxrl.data.calendar import DAY_NS, iso_time, nanoseconds
from foxrl.store.known_events import known_event
from foxrl.store.policy import StoredPolicy
from foxrl.wording import some_of

Times = NDArray[np.datetime64]

# A symbol is due at a time if it had bars at more than this share of the latest times like it.
_USUALLY, _LATEST = 0.75, 8
_INSTANT = np.timedelta64(1, "ns")


class Gap(NamedTuple):
    stop: np.datetime64  # the first time that cannot be traded for it
    symbol: str
    after: np.datetime64  # the symbol's last bar before it
    fact: str
    is_open: bool = False  # no bar follows


class Gaps:
    """A file held against the histories, by symbol. The journal has passed the times up to `latest`."""

    def __init__(
        self, stored: StoredPolicy, histories: Mapping[str, Series], bars: Bars, latest: np.datetime64
    ) -> None:
        self._stored, self._histories, self._bars, self._latest = stored, histories, bars, latest
        self._file, self._first = {one.symbol: one for one in bars.series}, time_span(bars.series)[0]

    def find(self, new: Bars, going_on: Collection[str]) -> list[Gap]:
        """List the gaps, the earliest first. A portfolio needs the bars of all the symbols that are `going_on`."""
        found = [gap for one in new.series for gap in self._within(one)]
        if self._stored.shared and new:
            times = timeline(new.series)
            found += filter(None, (self._at_end(symbol, times) for symbol in going_on))
        return sorted(found)

    def behind(self, symbols: Collection[str]) -> list[str]:
        """Warn if the file has gone backwards, for any of these."""
        if not (found := sorted(filter(self._is_behind, symbols))):
            return []
        return [
            f"The file stops short of the bars of {some_of(found)} that have been traded: it has "
            f"{self._ending(found[0])}. Give the whole of the latest file."
        ]

    def _within(self, new: Series) -> Iterator[Gap]:
        """Find the gaps before each of a symbol's new bars."""
        stored, history = self._stored, self._histories.get(new.symbol)
        times = np.append(history.time[-1], new.time) if history else new.time
        holes = stored.hours.holes(times)
        if history and not holes[0] and self._may_skip(history):
            fact = (
                f"The file's bars of {new.symbol} begin at {self._iso(times[1])}, and do not reach back to the last "
                f"one that was traded, at {self._iso(times[0])}. So some may be missing."
            )
            yield Gap(times[0] + _INSTANT, new.symbol, times[0], fact)
        for before, after in zip(times[:-1][holes], times[1:][holes], strict=True):
            fact = (
                f"The file has a gap, with no bar of {new.symbol} between {self._iso(before)} and {self._iso(after)}, "
                "where the training bars had some."
            )
            yield Gap(before + _INSTANT, new.symbol, before, fact)

    def _at_end(self, symbol: str, new_times: Times) -> Gap | None:
        """Find the first of the new times at which a symbol is due, and has neither a bar nor a later one."""
        if not (parts := self._parts(symbol)):
            return Gap(new_times[0], symbol, new_times[0], f"The file has no bars of the run's {symbol}.", True)
        event = known_event(self._stored.events, max(parts, key=lambda part: part.time[-1]))
        own = timeline(parts)
        for time in () if event is not None and event["ends_symbol"] else new_times[new_times > own[-1]]:
            if self._is_behind(symbol) or self._is_due(own, time) or self._stored.hours.is_hole(own[-1], time):
                fact = f"The file has bars at {self._iso(time)}, but {self._ending(symbol)}."
                return Gap(time, symbol, own[-1], fact, is_open=True)
        return None

    def _is_behind(self, symbol: str) -> bool:
        """Say whether the file begins before a symbol's last traded bar, and yet stops short of it."""
        if symbol not in self._histories:
            return False
        last = self._histories[symbol].time[-1]
        return bool(self._first <= last and (symbol not in self._file or self._file[symbol].time[-1] < last))

    def _ending(self, symbol: str) -> str:
        if symbol not in self._file:
            return f"none of {symbol}"
        return f"none of {symbol} after {self._iso(self._file[symbol].time[-1])}"

    def _may_skip(self, history: Series) -> bool:
        """Say whether bars may lie between the history and a file that does not overlap it. No holiday is allowed."""
        first = self._file[history.symbol].time[0]
        since = max(self._latest, history.time[-1]) if self._stored.shared else history.time[-1]
        if first <= since:
            return False
        if self._bars.timing.resampled:  # its first period may lack its start
            return True
        missed, others = self._stored.hours.missed(since, first), self._all_times
        own = timeline(self._parts(history.symbol))
        return missed > sum(not self._is_due(own, time) for time in others[(since < others) & (others < first)])

    def _is_due(self, own: Times, time: np.datetime64) -> bool:
        """Say whether a symbol usually has a bar when another has: at that time of the week, of the day, or at all."""
        times = self._all_times
        earlier = times[(own[0] <= times) & (times <= own[own < time][-1])]
        ago = nanoseconds(np.array([time])) - nanoseconds(earlier)
        alike = next(filter(len, (earlier[ago % period == 0] for period in (7 * DAY_NS, DAY_NS, 1))))
        return bool(np.isin(alike[-_LATEST:], own).mean() > _USUALLY)

    def _parts(self, symbol: str) -> list[Series]:
        return [one[symbol] for one in (self._histories, self._file) if symbol in one]

    @cached_property
    def _all_times(self) -> Times:
        return timeline([*self._histories.values(), *self._bars.series])

    def _iso(self, time: np.datetime64) -> str:
        return iso_time(time, self._stored.zoned)
