"""Simulated accounts that follow a growing file: one for each symbol, or a portfolio's one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from foxrl.config.schema import PaperOptions
from foxrl.data.audit.moves import usual
from foxrl.data.bars import Bars, Series, timeline
from foxrl.data.calendar import DAY_NS, iso_time
from foxrl.errors import FoxrlError
from foxrl.live.decision import Decision, Fill, PortfolioDecision
from foxrl.live.guards import JumpError
from foxrl.live.loading import open_session
from foxrl.live.session import Arrival, Session
from foxrl.sim.series import HISTORY, between
from foxrl.store.policy import StoredPolicy

PORTFOLIO = ""  # the name of a shared account
# Vendors round their adjusted prices anew with each download.
_ROUNDING = 1e-5
# As a share of the usual move. Another download of the same bars is closer than this, and another symbol is not.
_SAME_MOVES = 1 / 3
_ENOUGH_TO_COMPARE = 8
_LEAST_DAY = np.timedelta64(18, "h")  # from one daily bar to the next, if an exchange closes early


class Stepped(NamedTuple):
    account: str
    decision: Decision | PortfolioDecision
    fills: Sequence[Fill]
    arrival: Arrival


class PaperAccounts:
    """The sessions, by account. `warnings` gathers what was odd about the file."""

    def __init__(self, stored: StoredPolicy) -> None:
        self._stored, self._sessions = stored, dict[str, Session[Any]]()
        self.warnings: list[str] = []

    def content(self) -> dict[str, Any]:
        return {account: session.content() for account, session in self._sessions.items()}

    def restore(self, content: Mapping[str, Any], version: int) -> None:
        for account, own in content.items():
            self._session(account).restore(own, version)

    def histories(self) -> dict[str, Series]:
        return {name: one.history for session in self._sessions.values() for name, one in session.symbols.items()}

    def holding(self) -> list[str]:
        """List the symbols that have a position."""
        return [name for session in self._sessions.values() for name, one in session.symbols.items() if one.units]

    def last_time(self) -> np.datetime64 | None:
        return max((one.time[-1] for one in self.histories().values()), default=None)

    def follow(self, series: Sequence[Series], start: np.datetime64, declared: PaperOptions) -> Iterator[Stepped]:
        """Step through the bars that are new, in the order of their times. The first call's begin at `start`."""
        firsts = self._first_new_rows(series, start)
        self._warm_up([one[:first] for one, first in zip(series, firsts, strict=True) if first])
        splits = self._splits(series, firsts, declared.split)
        new = Bars(tuple(one[first:] for one, first in zip(series, firsts, strict=True) if first < len(one)))
        last_times = {one.symbol: one.time[-1] for one in new.series}
        to_accept, to_end = set(declared.accept), set(declared.ended)
        for time in timeline(new.series) if new else ():
            given = between(new, time, time)
            ratios = {name: splits[name, time] for name in given.symbols if (name, time) in splits}
            ended = {name for name in to_end if last_times.get(name, time) <= time}
            for account, own in self._by_account(given.series).items():
                arrival = Arrival({one.symbol: one for one in own}, ratios, ended=ended)
                yield self._step(account, arrival, to_accept)
            to_end -= ended
        if to_end:
            self.warnings.append("paper.ended takes effect with the next new bar of any symbol. Give it again then.")

    def _session(self, account: str) -> Session[Any]:
        if account not in self._sessions:
            self._sessions[account] = open_session(self._stored, account)
        return self._sessions[account]

    def _by_account(self, series: Sequence[Series]) -> dict[str, list[Series]]:
        return {PORTFOLIO: list(series)} if self._stored.shared else {one.symbol: [one] for one in series}

    def _step(self, account: str, arrival: Arrival, to_accept: set[str]) -> Stepped:
        """Advance one session. A symbol leaves `to_accept` with its first jump, the one that the user was told of."""
        session = self._session(account)
        while True:
            try:
                return Stepped(account, session.advance(arrival), session.fills, arrival)
            except JumpError as error:
                if error.symbol not in to_accept:
                    raise
                to_accept.remove(error.symbol)
                arrival = replace(arrival, accepted=[*arrival.accepted, error.symbol])

    def _first_new_rows(self, series: Sequence[Series], start: np.datetime64) -> list[int]:
        histories, latest, rows = self.histories(), self.last_time(), []
        if latest is None:
            return [int(np.searchsorted(one.time, start)) for one in series]
        for one in series:
            own = histories[one.symbol].time[-1] if one.symbol in histories else latest
            unseen, after_all = np.searchsorted(one.time, [own, latest], "right").tolist()
            if self._stored.hours.bar_ns >= DAY_NS and unseen < len(one) and one.time[unseen] - own < _LEAST_DAY:
                then, now = (iso_time(time, self._stored.zoned) for time in (own, one.time[unseen]))
                raise FoxrlError(
                    f"The bar of {one.symbol} at {now} is too soon after the one traded at {then} to be another day's, "
                    "so nothing was done. Give bars of the run's length, stamped as the earlier ones were."
                )
            if self._stored.shared and unseen < after_all:
                self.warnings.append(
                    f"The bar of {one.symbol} at {iso_time(one.time[unseen], self._stored.zoned)} came after the "
                    "other symbols' bars of that time had been traded, and was left out. Call once all have arrived."
                )
            rows.append(after_all if self._stored.shared else unseen)
        return rows

    def _warm_up(self, earlier: Sequence[Series]) -> None:
        """Give each symbol that is new to the accounts its earlier bars as its history."""
        known = self.histories()
        for account, own in self._by_account(earlier).items():
            if any(one.symbol not in known for one in own):
                self._session(account).add_symbols(own)

    def _splits(
        self, series: Sequence[Series], firsts: Sequence[int], declared: Mapping[str, float]
    ) -> dict[tuple[str, np.datetime64], float]:
        """Find the splits' ratios, by symbol and by the time of the first bar after each."""
        histories, found = self.histories(), {}
        for one, first in zip(series, firsts, strict=True):
            if first == len(one) or (history := histories.get(one.symbol)) is None:
                continue
            if (rescaled := self._rescaling(history[-HISTORY:], one)) != 1:
                found[one.symbol, one.time[first]] = rescaled
            if (ratio := declared.get(one.symbol, 1)) == 1:
                continue
            moves = np.diff(np.log(one.close[first:]), prepend=math.log(history.close[-1] / rescaled))
            left = np.abs(moves + math.log(ratio))
            if left.min() < abs(math.log(ratio)) / 2:
                key = one.symbol, one.time[first + left.argmin()]
                found[key] = found.get(key, 1) * ratio
            else:
                self.warnings.append(f"No new bar of {one.symbol} shows a split of {ratio:g}, so none was made.")
        return found

    def _rescaling(self, history: Series, now: Series) -> float:
        """Find by how much the file's prices were divided since they were traded, as a later split or dividend does."""
        _, traded, read = np.intersect1d(history.time, now.time, assume_unique=True, return_indices=True)
        ratios, recent = history.close[traded] / now.close[read], traded >= len(history) - 3
        slack = _SAME_MOVES * usual(np.diff(np.log(history.close))) + _ROUNDING
        if len(ratios) >= _ENOUGH_TO_COMPARE and np.median(np.abs(np.diff(np.log(ratios)))) > slack:
            raise FoxrlError(
                f"The file's earlier closes of {now.symbol} do not move as those that the journal has traded, so "
                "nothing was done. Name the right file; or, if this is the same market, give only its new bars."
            )
        if not len(ratios := ratios[recent]) or abs(ratios[-1] - 1) <= _ROUNDING:
            return 1.0
        if len(ratios) > 1 and np.ptp(ratios / ratios[-1]) < min(abs(math.log(ratios[-1])) / 10, 3 * slack):
            return float(ratios[-1])
        self.warnings.append(
            f"The close of {now.symbol} at {iso_time(now.time[read[-1]], self._stored.zoned)} has changed since it was "
            f"traded, to {now.close[read[-1]]:.8g}. The journal stands. Put only finished bars in the file."
        )
        return 1.0
