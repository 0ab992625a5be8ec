"""One call of `foxrl paper`: the new bars, traded in simulated accounts and written to the journal.

A call saves its state together with what it has yet to append and to print, does both, and saves the state without
them. Whenever it is killed, the next call either repeats its work or finishes it.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foxrl import migrations
from foxrl.config.schema import PaperOptions
from foxrl.data.bars import Bars
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.live.finished import short_symbols, without_last_bars
from foxrl.live.guards import ABSTAINS, ENOUGH_BARS, adjusted_warnings, continuation, other_inputs
from foxrl.live.paper import watch
from foxrl.live.paper.accounts import PaperAccounts, Stopped
from foxrl.live.paper.declared import Declared
from foxrl.live.paper.journal import JOURNAL, STATE, append_once, as_csv, journal_rows, journal_size, read_journal
from foxrl.live.paper.watch import Tally, Tested
from foxrl.live.state import reading_state, write_state
from foxrl.store.policy import StoredPolicy
from foxrl.wording import override

_FINISHING = "The last call was stopped before it had finished, so this includes what it had yet to print."
_WARNINGS_KEPT = 100


class Answer(NamedTuple):
    """What a call prints. The dicts are by account, and hold its latest decision."""

    time: str | None  # of the latest bar that has been traded
    new_bars: int
    decisions: dict[str, dict[str, Any]]
    texts: dict[str, str]
    warnings: list[str]
    notes: list[str]

    def then(self, later: "Answer") -> "Answer":
        return Answer(
            later.time,
            self.new_bars + later.new_bars,
            self.decisions | later.decisions,
            self.texts | later.texts,
            list(dict.fromkeys(self.warnings + later.warnings)),
            list(dict.fromkeys(self.notes + later.notes)),
        )


class PaperTrading:
    """The journal and accounts in `folder`, which is locked, and is the `paper` folder of `run` or a copy of it."""

    def __init__(self, stored: StoredPolicy, run: Path, folder: Path) -> None:
        self._stored, self._run, self._folder = stored, run, folder
        self.accounts, self._unprinted = PaperAccounts(stored), Answer(None, 0, {}, {}, [], [])
        self.tallies: dict[str, Tally] = {}
        self.warnings: dict[str, str] = {}  # the latest, each with the journal's time when it was last given
        self._tested: dict[str, Tested] | None = None
        self._rows = 0
        if (folder / STATE).exists():
            self._load()
        elif journal_size(folder):
            raise FoxrlError(f"{folder} has a journal and no {STATE}. Restore that, or move the folder away.")

    @property
    def tested(self) -> dict[str, Tested]:
        if self._tested is None:
            self._tested = watch.tested_accounts(self._run, self._stored.shared)
        return self._tested

    def call(
        self, read: Bars, options: PaperOptions, show: Callable[[Answer], None], current: Collection[str] = ()
    ) -> Answer:
        """Trade the new bars. If one is refused, those before it are traded and kept.

        A portfolio's new journal waits for the symbols that were `current` at the run's end, if the file has any.
        """
        options = options if self._stored.shared else replace(options, ended=[])  # a symbol's own account just stops
        rows, answer, refusal = self._trade(read, options, current)
        answer, earlier = self._unprinted.then(answer), self.warnings
        if rows or refusal is None:
            older = {text: time for text, time in earlier.items() if text not in answer.warnings}
            latest = [*older.items(), *((text, answer.time or "") for text in answer.warnings)]
            self.warnings = dict(latest[-_WARNINGS_KEPT:])
        if rows:
            offset, text, self._rows = journal_size(self._folder), as_csv(rows), self._rows + len(rows)
            self._save({"offset": offset, "rows": text, "answer": answer._asdict()})
            append_once(self._folder, text, offset)
        if answer.new_bars or refusal is None:
            show(answer)
        # The new bars may be those of a call that was stopped.
        if rows or (refusal is None and answer.time and (answer.new_bars or self.warnings != earlier)):
            self._save(None)
        if refusal is not None:
            raise refusal
        return answer

    def _load(self) -> None:
        remedy = f"Restore the run as it was, or move {self._folder} away to start a new journal."
        with reading_state(self._folder / STATE, self._stored, remedy) as content:
            content = migrations.paper_state(content, content["format_version"])
            self.accounts.restore(content)
            # A refitted policy is held to its own test bars, from now on.
            is_own = content["weights_sha256"] == self._stored.sha256
            for account, tally in content["tallies"].items():
                equity, peak, bars, returns = (float(tally[key]) for key in ("equity", "peak", "bars", "returns"))
                self.tallies[account] = Tally(equity, peak, int(bars), returns) if is_own else Tally(equity, peak)
            if is_own:
                self._tested = {name: Tested(**metrics) for name, metrics in content["tested"].items()}
            self.warnings = {str(text): str(time) for time, text in content["warnings"]}
            pending = content["pending"] or {"rows": "", "offset": 0}
            self._check(read_journal(self._folder, pending["rows"], int(pending["offset"])), content["rows"])
            if pending["rows"]:
                append_once(self._folder, pending["rows"], int(pending["offset"]))
                self._unprinted = Answer(**pending["answer"])._replace(notes=[_FINISHING])

    def _check(self, journal: pd.DataFrame | None, rows: int | None) -> None:
        """Refuse a journal that does not end where the state does. Its numbers may have been through a spreadsheet."""
        last, equities = self.accounts.last_time(), [tally.equity for tally in self.tallies.values()]
        closes = pd.DataFrame(columns=["time"]) if journal is None else journal[journal["event"] == "equity"]
        ends_alike = len(closes) and closes["time"].max() == last
        ends_alike = ends_alike and np.isclose(equities, closes["equity"].iloc[-1], 1e-6, 0.005).any()
        if journal is not None and ends_alike and rows in (None, len(journal)):
            self._rows = len(journal)
            return
        until = "its start" if last is None else iso_time(last, self._stored.zoned)
        is_ahead = last is not None and (closes["time"] > last).any()
        cut = f"delete the journal's rows after {until}, which are then traded again; or " * bool(is_ahead)
        raise FoxrlError(
            f"{self._folder / JOURNAL} and the {STATE} beside it, which goes up to {until}, do not belong together, so "
            f"nothing was done. Restore both from one copy; or {cut}move {self._folder} away to start a new journal."
        )

    def _save(self, pending: dict[str, Any] | None) -> None:
        content = {
            "tallies": {name: asdict(tally) for name, tally in self.tallies.items()},
            "tested": {name: asdict(metrics) for name, metrics in self.tested.items()},
            "warnings": [(time, text) for text, time in self.warnings.items()],
            "rows": self._rows,
            "pending": pending,
        }
        write_state(self._folder / STATE, self._stored, self.accounts.content() | content)

    def _named(self, bars: Bars) -> Bars:
        """Give the bars the journal's names. What is traded cannot be undone, so unlike bars are refused."""
        known = list(self.accounts.histories() or self._stored.seen)
        bars = continuation(self._stored, bars, known)
        if self.accounts.histories() and not set(known) & set(bars.symbols):
            raise FoxrlError(
                f"{bars.source} has none of the journal's symbols, such as {known[0]}. Name the right file, or move "
                f"{self._folder} away to start a new journal."
            )
        return replace(bars, feature_names=self._stored.columns)

    def _whole(self, bars: Bars, declared: Declared) -> Bars:
        """Leave out the last resampled bars that are new and short, unless the user says that they are whole."""
        if bars.timing.resampled and max(map(len, bars.series)) < ENOUGH_BARS:
            raise FoxrlError(
                f"{bars.source} makes too few resampled bars to tell whether the last is finished. Give it with "
                f"earlier bars, for {ENOUGH_BARS} periods or more."
            )
        traded = {name: one.time[-1] for name, one in self.accounts.histories().items()}
        new = {one.symbol for one in bars.series if one.symbol not in traded or one.time[-1] > traded[one.symbol]}
        short = new.intersection(short_symbols(bars)) - declared.missing - declared.ended
        return without_last_bars(self._stored, bars, short, declared.remedy("missing", short))

    def _start(self, bars: Bars, current: Collection[str]) -> tuple[np.datetime64, Collection[str], list[str]]:
        """Give the start, the symbols that are awaited there, and warnings.

        A new journal begins at the run's last bar, or at the file's if that is earlier.
        """
        said: list[str] = []
        awaited: Collection[str] = ()
        if (start := self.accounts.last_time()) is None:
            tested, said = watch.end_and_leaks(self._run)
            start = min(tested, max(one.time[-1] for one in bars.series))
            awaited = current if start == tested and not set(current).isdisjoint(bars.symbols) else ()
            if max(np.searchsorted(one.time, start, "right") for one in bars.series) < self._stored.history_bars:
                said.append(
                    f"The journal starts with fewer than the {self._stored.history_bars:,} bars of history that the "
                    f"policy needs, and takes no earlier ones later. Move {self._folder} away, and give a longer file."
                )
        learned = self._stored.seen_span[1]
        if any(((start < one.time) & (one.time < learned)).any() for one in bars.series):
            said.append(
                f"The bars up to {iso_time(learned, self._stored.zoned)} trained or chose the policy, so the journal's "
                "results on them flatter it."
            )
        return start, awaited, said

    def _trade(
        self, bars: Bars, options: PaperOptions, current: Collection[str]
    ) -> tuple[list[dict[str, Any]], Answer, Stopped | None]:
        """Give the journal's new rows, what to print, and why it could not go on."""
        stored, accounts, cash = self._stored, self.accounts, self._stored.trading.cash
        rows, latest, new_bars, refusal, said = list[dict[str, Any]](), {}, Counter[str](), None, list[str]()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                if bars:  # all of them may be waiting
                    bars = self._named(bars)
                    declared = Declared.of(options, {*bars.symbols, *accounts.histories(), *current}, bars.source)
                    bars = self._whole(bars, declared)
                    start, awaited, said = self._start(bars, current)
                for stepped in accounts.follow(bars, start, declared, awaited) if bars else ():
                    rows += journal_rows(stepped)
                    latest[stepped.account] = stepped.decision
                    self.tallies.setdefault(stepped.account, Tally(cash, cash)).add(stepped.decision.equity)
                    new_bars.update(stepped.arrival.bars.keys())
            except Stopped as error:
                refusal = error
        said += [str(one.message) for one in caught if one.category is UserWarning] + accounts.warnings
        last = accounts.last_time()
        answer = Answer(
            None if last is None else iso_time(last, stored.zoned),
            new_bars.total(),
            {account: decision.to_dict() for account, decision in latest.items()},
            {account: str(decision) for account, decision in latest.items()},
            said + (self._cautions(bars, new_bars) if rows else []),
            watch.unwatched_notes(stored, list(new_bars)) + _notes(bars),
        )
        return rows, answer, refusal

    def _cautions(self, bars: Bars, new_bars: Mapping[str, int]) -> list[str]:
        stored, histories, latest = self._stored, self.accounts.histories(), self.accounts.last_time()
        traded = [
            one[: np.searchsorted(one.time, histories[one.symbol].time[-1], "right")]
            for one in bars.series
            if new_bars[one.symbol]
        ]
        unlike = filter(None, (other_inputs(stored, one) for one in traded))
        found = [*[ABSTAINS] * stored.policy.abstains, *unlike, *adjusted_warnings(traded)]
        for symbol in self.accounts.holding():
            last = histories[symbol].time[-1]
            if latest is not None and stored.hours.is_hole(last, latest):
                remedy = f" If it has ended, close it with {override('paper.ended', [symbol])}" * stored.shared
                found.append(f"{symbol} is held, and has had no bar since {iso_time(last, stored.zoned)}.{remedy}")
        # The histories, since the file may hold only the new bars, or a split that was declared.
        inputs = watch.input_warnings(stored, [histories[one.symbol] for one in traded], new_bars)
        return found + watch.result_warnings(self.tallies, self.tested) + inputs


def _notes(bars: Bars) -> list[str]:
    """List the audit's doubts, and the bars that wait."""
    return [
        note.text
        for note in bars.remarks
        if note.kind == "warning" or (note.kind == "unfinished" and not note.stretches)
    ]
