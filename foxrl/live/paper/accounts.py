"""Simulated accounts that follow a growing file: one for each symbol, or a portfolio's one."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foxrl.data.audit.moves import usual
from foxrl.data.bars import PRICES, Bars, Series, timeline
from foxrl.data.calendar import DAY_NS, iso_time
from foxrl.errors import FoxrlError
from foxrl.live.decision import Decision, Fill
from foxrl.live.guards import JumpError
from foxrl.live.portfolio import PortfolioPolicy
from foxrl.live.portfolio_decision import PortfolioDecision
from foxrl.live.symbol import Policy
from foxrl.store.policy import StoredPolicy

PORTFOLIO = ""  # the name of a shared account
# Vendors round their adjusted prices anew with each download.
_ROUNDING = 1e-5
# As a share of the usual move. Another download of the same bars is closer than this, and another symbol is not.
_SAME_MOVES = 1 / 3
_ENOUGH_TO_COMPARE = 8
_LEAST_DAY = np.timedelta64(18, "h")  # from one daily bar to the next, if an exchange closes early


@dataclass(frozen=True)
class Declared:
    """What the user says of some symbols' new bars."""

    accepted: Collection[str] = ()
    splits: Mapping[str, float] = field(default_factory=dict)
    ended: Collection[str] = ()


class Stepped(NamedTuple):
    account: str
    decision: Decision | PortfolioDecision
    fills: Sequence[Fill]
    splits: Mapping[str, float]  # that came before the bar


class PaperAccounts:
    """`warnings` gathers what was odd about the file."""

    def __init__(self, stored: StoredPolicy, content: Mapping[str, Any]) -> None:
        """Within `reading_state`, if there is any content."""
        self._stored = stored
        self._policies: dict[str, Policy | PortfolioPolicy] = {}
        self.warnings: list[str] = []
        for account, own in content.items():
            self._policy(account)._restore(own)

    def content(self) -> dict[str, Any]:
        return {account: policy._content() for account, policy in self._policies.items()}

    def histories(self) -> dict[str, Series]:
        return {name: one for policy in self._policies.values() for name, one in policy._histories().items()}

    def holding(self) -> list[str]:
        """The symbols that have a position."""
        return [name for policy in self._policies.values() for name, units in policy._units().items() if units]

    def last_time(self) -> np.datetime64 | None:
        return max((one.time[-1] for one in self.histories().values()), default=None)

    def follow(self, bars: Bars, start: np.datetime64, declared: Declared) -> Iterator[Stepped]:
        """Steps through the bars that are new, in the order of their times. The first call's begin at `start`."""
        firsts = self._first_new_rows(bars.series, start)
        self._warm_up(bars, firsts)
        splits = self._splits(bars.series, firsts, declared.splits)
        new = [one[first:] for one, first in zip(bars.series, firsts, strict=True) if first < len(one)]
        last_times, rows = {one.symbol: one.time[-1] for one in new}, dict.fromkeys(bars.symbols, 0)
        to_accept, to_end = set(declared.accepted), set(declared.ended)
        for time in timeline(new) if new else ():
            given = {}
            for one in new:
                if time <= one.time[-1] and one.time[rows[one.symbol]] == time:
                    given[one.symbol] = self._as_bar(one, rows[one.symbol])
                    rows[one.symbol] += 1
            ratios = {name: splits[name, time] for name in given if (name, time) in splits}
            ended = {name for name in to_end if last_times.get(name, time) <= time}
            yield from self._step(given, ratios, to_accept, ended)
            to_end -= ended
        if to_end:
            self.warnings.append("paper.ended takes effect with the next new bar of any symbol. Give it again then.")

    def _policy(self, account: str) -> Policy | PortfolioPolicy:
        if account not in self._policies:
            stored = self._stored
            self._policies[account] = PortfolioPolicy(stored) if stored.shared else Policy(stored, account)
        return self._policies[account]

    def _step(
        self, bars: Mapping[str, Any], splits: Mapping[str, float], to_accept: set[str], ended: set[str]
    ) -> Iterator[Stepped]:
        """A symbol leaves `to_accept` with its first jump, which is the one that the user was told of."""
        for account in [PORTFOLIO] if self._stored.shared else bars:
            accepted: set[str] = set()
            while True:
                try:
                    yield self._stepped(account, bars, splits, accepted, ended)
                    break
                except JumpError as error:
                    if error.symbol not in to_accept:
                        raise
                    to_accept.remove(error.symbol)
                    accepted.add(error.symbol)

    def _stepped(
        self, account: str, bars: Mapping[str, Any], splits: Mapping[str, float], accepted: set[str], ended: set[str]
    ) -> Stepped:
        if isinstance(policy := self._policy(account), PortfolioPolicy):
            whole = policy.step(bars, split=splits, accept_jump=accepted, ended=ended)
            return Stepped(account, whole, policy.fills, splits)
        decision = policy.step(bars[account], split=splits.get(account), accept_jump=account in accepted)
        return Stepped(account, decision, policy.fills, {account: splits[account]} if account in splits else {})

    def _as_bar(self, series: Series, row: int) -> dict[str, Any]:
        bar = dict(zip(self._stored.feature_names, series.features[row], strict=True))
        bar |= {name: getattr(series, name)[row] for name in (*PRICES, "volume")}
        return bar | {"time": pd.Timestamp(series.time[row], tz="UTC" if self._stored.zoned else None)}

    def _first_new_rows(self, series: Sequence[Series], start: np.datetime64) -> list[int]:
        histories, latest, rows = self.histories(), self.last_time(), []
        if latest is None:
            return [int(np.searchsorted(one.time, start)) for one in series]
        for one in series:
            own = histories[one.symbol].time[-1] if one.symbol in histories else latest
            unseen, after_all = np.searchsorted(one.time, [own, latest], "right").tolist()
            if self._stored.sessions.bar_ns >= DAY_NS and unseen < len(one) and one.time[unseen] - own < _LEAST_DAY:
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

    def _warm_up(self, bars: Bars, firsts: Sequence[int]) -> None:
        """A symbol that is new to the accounts gets its earlier bars as its history."""
        known = self.histories()
        earlier = [one[:first] for one, first in zip(bars.series, firsts, strict=True) if first]
        unknown = [one for one in earlier if one.symbol not in known]
        if not self._stored.shared:
            for one in unknown:
                self._policy(one.symbol).warm_up(replace(bars, series=(one,)))
        elif unknown and isinstance(policy := self._policy(PORTFOLIO), PortfolioPolicy):
            policy._add_symbols(earlier)

    def _splits(
        self, series: Sequence[Series], firsts: Sequence[int], declared: Mapping[str, float]
    ) -> dict[tuple[str, np.datetime64], float]:
        """By symbol and by the time of the first bar after each."""
        histories, found = self.histories(), {}
        for one, first in zip(series, firsts, strict=True):
            if first == len(one) or (history := histories.get(one.symbol)) is None:
                continue
            if (rescaled := self._rescaling(history, one)) != 1:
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
        """By how much the file's prices were divided since they were traded, as a later split or dividend does."""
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
