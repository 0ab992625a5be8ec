"""Simulated accounts that follow a growing file: one for each symbol, or a portfolio's one."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from foxrl.data.bars import Bars, Series, timeline
from foxrl.data.calendar import DAY_NS, iso_time
from foxrl.errors import FoxrlError
from foxrl.live.decision import Decision, Fill, PortfolioDecision
from foxrl.live.guards import JumpError
from foxrl.live.loading import open_session
from foxrl.live.paper.declared import Declared
from foxrl.live.paper.gaps import Gap, Gaps
from foxrl.live.paper.revisions import Revision, revision_of
from foxrl.live.session import Arrival, Session
from foxrl.live.state import LateDividend
from foxrl.sim.series import HISTORY, between
from foxrl.store.policy import StoredPolicy
from foxrl.wording import counted, some_of

PORTFOLIO = ""  # the name of a shared account
_LEAST_DAY = np.timedelta64(18, "h")  # from one daily bar to the next, if an exchange closes early
_MOST_CHANGES = 5
_UNREVISED = Revision(1.0, {}, {})


class Stepped(NamedTuple):
    account: str
    decision: Decision | PortfolioDecision
    fills: Sequence[Fill]
    arrival: Arrival


class Stopped(FoxrlError):
    """A bar cannot be traded without a word from the user. Those before it have been."""


@dataclass
class Remembered:
    """What the journal knows of a symbol, beside its session. Times are text."""

    values: list[float] = field(default_factory=list)  # of its position, at each of its latest closes
    changed: list[str] = field(default_factory=list)  # the bars whose change has been reported
    pauses_after: str = ""  # the user has said that no bar follows this one, for a while or for good


class PaperAccounts:
    """The sessions, by account. `warnings` gathers what was odd about the file."""

    def __init__(self, stored: StoredPolicy) -> None:
        self._stored, self._sessions = stored, dict[str, Session[Any]]()
        self._remembered: dict[str, Remembered] = {}
        self.warnings: list[str] = []

    def content(self) -> dict[str, Any]:
        accounts = {account: session.content() for account, session in self._sessions.items()}
        return {"accounts": accounts, "symbols": {name: asdict(one) for name, one in self._remembered.items()}}

    def restore(self, content: Mapping[str, Any]) -> None:
        for account, own in content["accounts"].items():
            self._session(account).restore(own, content["format_version"])
        for name, own in content["symbols"].items():
            values, changed = [*map(float, own["values"])], [*map(str, own["changed"])]
            self._remembered[name] = Remembered(values, changed, str(own["pauses_after"]))

    def histories(self) -> dict[str, Series]:
        return {name: one.history for session in self._sessions.values() for name, one in session.symbols.items()}

    def holding(self) -> dict[str, float]:
        """Give what each position was worth at its last close."""
        values = {name: self._values(name)[-1] for name in self.histories()}
        return {name: value for name, value in values.items() if value}

    def last_time(self) -> np.datetime64 | None:
        return max((one.time[-1] for one in self.histories().values()), default=None)

    def follow(
        self, bars: Bars, start: np.datetime64, declared: Declared, awaited: Collection[str]
    ) -> Iterator[Stepped]:
        """Step through the bars that are new, in the order of their times.

        The first call's begin at `start`, and a portfolio then waits for the `awaited` symbols.
        """
        series, firsts = bars.series, self._first_new_rows(bars.series, start)
        new = Bars(tuple(one[first:] for one, first in zip(series, firsts, strict=True) if first < len(one)))
        # A download may begin in the middle of a resampled bar.
        revisions = self._revisions([one[1:] for one in series] if bars.timing.resampled else series, new.symbols)
        if new:
            self._warm_up([one[:first] for one, first in zip(series, firsts, strict=True) if first])
        gaps, excused = self._gaps(bars, new, start, declared, awaited)
        splits, last_times = self._splits(new, revisions, declared), {one.symbol: one.time[-1] for one in new.series}
        for time in timeline(new.series) if new else ():
            if gaps and time >= gaps[0].stop:
                raise _stopped_by_gaps([one for one in gaps if one.stop <= time], declared)
            ended = {name for name in declared.ended if last_times.get(name, time) <= time}
            for account, own in self._by_account(between(new, time, time).series).items():
                split = {one.symbol: declared.split[one.symbol] for one in own if splits.get(one.symbol) == time}
                arrival = replace(self._arrival(own, revisions, split), ended=ended)
                yield self._step(account, arrival, declared, split)
            paused = {name: one.time[-1] for name, one in self.histories().items() if name in ended} if ended else {}
            paused |= {
                name: gap.after for name, gap in excused.items() if name in declared.missing and gap.stop <= time
            }
            for name, after in paused.items():
                self._of(name).pauses_after = str(after)
            declared.missing -= paused.keys()
            declared.ended -= ended
        if declared.ended:
            self.warnings.append("paper.ended takes effect with the next new bar of any symbol. Give it again then.")

    def _session(self, account: str) -> Session[Any]:
        if account not in self._sessions:
            self._sessions[account] = open_session(self._stored, account)
        return self._sessions[account]

    def _of(self, symbol: str) -> Remembered:
        return self._remembered.setdefault(symbol, Remembered())

    def _values(self, symbol: str) -> list[float]:
        if symbol in self._remembered and self._remembered[symbol].values:
            return self._remembered[symbol].values
        return [self._sessions[PORTFOLIO if self._stored.shared else symbol].symbols[symbol].value]

    def _by_account(self, series: Sequence[Series]) -> dict[str, list[Series]]:
        return {PORTFOLIO: list(series)} if self._stored.shared else {one.symbol: [one] for one in series}

    def _arrival(self, bars: Sequence[Series], revisions: dict[str, Revision], split: Mapping[str, float]) -> Arrival:
        """Give one time's bars with their splits and dividends, which are taken out of `revisions`."""
        revised = {one.symbol: revisions.pop(one.symbol, _UNREVISED) for one in bars}
        ratios = {name: ratio for name, one in revised.items() if (ratio := one.ratio * split.get(name, 1)) != 1}
        dividends = {name: self._dividends(name, one) for name, one in revised.items() if one.steps}
        return Arrival({one.symbol: one for one in bars}, ratios, dividends=dividends)

    def _step(self, account: str, arrival: Arrival, declared: Declared, split: Mapping[str, float]) -> Stepped:
        """Advance one session. An accepted symbol has just one jump, the one that the user was told of."""
        session = self._session(account)
        while True:
            try:
                decision = session.advance(arrival)
                break
            except JumpError as error:
                if error.symbol not in declared.accept:
                    raise _stopped_by_jump(error, declared, split.get(error.symbol, 1)) from None
                arrival = replace(arrival, accepted=[*arrival.accepted, error.symbol])
        declared.accept -= set(arrival.accepted)
        declared.split = {name: ratio for name, ratio in declared.split.items() if name not in split}
        for name, value in session.values().items():
            # A symbol with no bar may have been closed at its last one.
            earlier = self._of(name).values[1 - HISTORY : None if name in arrival.bars else -1]
            self._of(name).values = [*earlier, value]
        return Stepped(account, decision, session.fills, arrival)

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
            rows.append(after_all if self._stored.shared else unseen)
        return rows

    def _warm_up(self, earlier: Sequence[Series]) -> None:
        """Give each symbol that is new to the accounts its earlier bars as its history."""
        known = self.histories()
        for account, own in self._by_account(earlier).items():
            if any(one.symbol not in known for one in own):
                self._session(account).add_symbols(own)

    def _revisions(self, series: Sequence[Series], with_new_bars: Collection[str]) -> dict[str, Revision]:
        """Compare the file with the histories, and warn once of each change."""
        histories, latest, found, said = self.histories(), self.last_time(), {}, []
        for one in series:
            if (history := histories.get(one.symbol)) is None or latest is None or not (one.time <= latest).any():
                continue
            until = latest if self._stored.shared else history.time[-1]
            found[one.symbol] = ratio, steps, changes = revision_of(self._stored, history[-HISTORY:], one, until)
            if (ratio != 1 or steps) and one.symbol not in with_new_bars:
                changes["all"] = (
                    f"The earlier prices of {one.symbol} have changed by one factor, as for a dividend or a split, "
                    "which is booked with its next bar."
                )
            if news := [changes[time] for time in sorted(changes.keys() - set(self._of(one.symbol).changed))]:
                more = f" Earlier bars that have changed too: {len(news) - 1:,}." * (len(news) > 1)
                said.append(f"{news[-1]}{more} The journal stands.")
            self._of(one.symbol).changed = sorted(changes)
        more = f"The traded bars of {counted(len(said) - _MOST_CHANGES, 'more symbol')} have changed too."
        self.warnings += said[:_MOST_CHANGES] + [more] * (len(said) > _MOST_CHANGES)
        return found

    def _dividends(self, symbol: str, revision: Revision) -> list[LateDividend]:
        """Give each step's cash, by the position at the close before it. Before the journal began there was none."""
        times, values, found = self.histories()[symbol].time, self._values(symbol), []
        for time, ratio in revision.steps.items():
            back = len(times) - int(np.searchsorted(times, time)) + 1
            found.append(LateDividend(time, ratio, values[-back] * (1 - 1 / ratio) if back <= len(values) else 0.0))
        return found

    def _splits(self, new: Bars, revisions: Mapping[str, Revision], declared: Declared) -> dict[str, np.datetime64]:
        """Find, for each declared split, the first bar after it."""
        histories, file, found = self.histories(), dict(zip(new.symbols, new.series, strict=True)), {}
        for name, ratio in list(declared.split.items()):
            if name in file and name in histories:
                last = histories[name].close[-1] / revisions.get(name, _UNREVISED).ratio
                one, before = file[name], np.append(last, file[name].close[:-1])
                left = np.abs(np.log(np.array([one.open, one.close]) * ratio / before)).min(axis=0)
                if left.min() < abs(math.log(ratio)) / 2:
                    found[name] = one.time[left.argmin()]
                    continue
            self.warnings.append(f"No new bar of {name} shows a split of {ratio:g}, so none was made.")
            del declared.split[name]
        return found

    def _gaps(
        self, bars: Bars, new: Bars, start: np.datetime64, declared: Declared, awaited: Collection[str]
    ) -> tuple[list[Gap], dict[str, Gap]]:
        """List the gaps that stop the journal, the earliest first, and by symbol one that the user says is real."""
        histories, held, hours = self.histories(), self.holding(), self._stored.hours
        recent = {name for name, one in histories.items() if not hours.is_hole(one.time[-1], start)}
        gaps = Gaps(self._stored, histories, bars, start)
        latest = histories | {one.symbol: one for one in new.series}
        outside = {name for name, one in latest.items() if not one.members[-1]} - held.keys()  # of data.universe
        found = gaps.find(new, {*held, *recent, *awaited, *new.symbols} - outside - declared.ended)
        self.warnings += gaps.behind({*held, *recent.intersection(bars.symbols)} - declared.ended)
        stopping, excused = [], dict[str, Gap]()
        for gap in found:
            if str(gap.after) == self._remembered.get(gap.symbol, Remembered()).pauses_after:
                continue
            if gap.symbol not in declared.missing or excused.setdefault(gap.symbol, gap) is not gap:
                stopping.append(gap)
        return stopping, excused


def _stopped_by_gaps(gaps: Sequence[Gap], declared: Declared) -> Stopped:
    names, ending = sorted({one.symbol for one in gaps}), [one.symbol for one in gaps if one.is_open]
    others = f" The same holds for {some_of(sorted(set(names) - {gaps[0].symbol}))}." * (len(names) > 1)
    remedy = f"call `foxrl paper` once with {declared.remedy('missing', names)}"
    remedy += f", or if no bar will ever come, with {declared.remedy('ended', ending)}" * bool(ending)
    return Stopped(
        f"{gaps[0].fact}{others} The journal ends before that. Give a file with the missing bars; or if there are "
        f"none, as on a holiday or in a halt, {remedy}"
    )


def _stopped_by_jump(error: JumpError, declared: Declared, given: float) -> Stopped:
    remedy = f"if the move is real, call `foxrl paper` once with {declared.remedy('accept', [error.symbol])}"
    if error.ratio:
        split = declared.remedy("split", {error.symbol: _plain(error.ratio * given)})
        remedy += f", or give the new shares for each old one, as in {split}"
    return Stopped(f"{error.fact} The journal ends before it. Correct the file; or, {remedy}")


def _plain(ratio: float) -> float:
    return int(ratio) if ratio == int(ratio) else float(f"{ratio:.10g}")
