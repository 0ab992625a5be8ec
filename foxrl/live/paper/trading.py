"""One call of `foxrl paper`: the new bars, traded in simulated accounts and written to the journal.

A call saves its state together with what it has yet to append and to print, does both, and saves the state without
them. Whenever it is killed, the next call either repeats its work or finishes it.
"""

import shlex
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foxrl.config.schema import PaperOptions
from foxrl.data.bars import Bars
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.live.bar import split_ratio
from foxrl.live.guards import ABSTAINS, ENOUGH_BARS, JumpError, adjusted_warnings, continuation, other_inputs
from foxrl.live.paper import watch
from foxrl.live.paper.accounts import PaperAccounts
from foxrl.live.paper.journal import STATE, append_once, journal_size, journal_text
from foxrl.live.paper.watch import Tally, Tested
from foxrl.live.state import reading_state, write_state
from foxrl.sim.series import between
from foxrl.store.policy import StoredPolicy

_FINISHING = "The last call was stopped before it had finished, so this includes what it had yet to print."
_UNFINISHED = "The last resampled bar holds fewer bars than usual, so it waits until it is full or a later one comes."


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
        self._accounts, self._unprinted = PaperAccounts(stored), Answer(None, 0, {}, {}, [], [])
        self._tallies: dict[str, Tally] = {}
        self._tested: dict[str, Tested] | None = None
        if (folder / STATE).exists():
            self._load()
        elif journal_size(folder):
            raise FoxrlError(f"{folder} has a journal and no {STATE}. Restore that, or move the folder away.")

    def call(self, read: Bars, options: PaperOptions, show: Callable[[Answer], None]) -> Answer:
        """Trade the new bars. If one is refused, those before it are traded and kept."""
        bars, notes = _finished(self._named(read))
        if self._tested is None:
            self._tested = watch.tested_accounts(self._run, self._stored.shared)
        rows, answer, refusal = self._trade(bars, self._declared(options, bars))
        answer = self._unprinted.then(answer._replace(notes=answer.notes + notes))
        if rows:
            offset = journal_size(self._folder)
            self._save({"offset": offset, "rows": rows, "answer": answer._asdict()})
            append_once(self._folder, rows, offset)
        if answer.new_bars or refusal is None:
            show(answer)
        if answer.new_bars:  # this call's, or those of one that was stopped
            self._save(None)
        if refusal is not None:
            raise refusal
        return answer

    def _load(self) -> None:
        remedy = f"Restore the run as it was, or move {self._folder} away to start a new journal."
        with reading_state(self._folder / STATE, self._stored, remedy) as content:
            self._accounts.restore(content["accounts"], content["format_version"])
            # A refitted policy is held to its own test bars, from now on.
            is_own = content["weights_sha256"] == self._stored.sha256
            for account, tally in content["tallies"].items():
                equity, peak, bars, returns = (float(tally[key]) for key in ("equity", "peak", "bars", "returns"))
                self._tallies[account] = Tally(equity, peak, int(bars), returns) if is_own else Tally(equity, peak)
            if is_own:
                self._tested = {name: Tested(**metrics) for name, metrics in content["tested"].items()}
            if pending := content["pending"]:
                append_once(self._folder, pending["rows"], int(pending["offset"]))
                self._unprinted = Answer(**pending["answer"])._replace(notes=[_FINISHING])

    def _save(self, pending: dict[str, Any] | None) -> None:
        content = {
            "accounts": self._accounts.content(),
            "tallies": {name: asdict(tally) for name, tally in self._tallies.items()},
            "tested": {name: asdict(metrics) for name, metrics in (self._tested or {}).items()},
            "pending": pending,
        }
        write_state(self._folder / STATE, self._stored, content)

    def _named(self, bars: Bars) -> Bars:
        """Give the bars the journal's names. What is traded cannot be undone, so unlike bars are refused."""
        known = list(self._accounts.histories() or self._stored.seen)
        bars = continuation(self._stored, bars, known)
        if self._accounts.histories() and not set(known) & set(bars.symbols):
            raise FoxrlError(
                f"{bars.source} has none of the journal's symbols, such as {known[0]}. Name the right file, or move "
                f"{self._folder} away to start a new journal."
            )
        return replace(bars, feature_names=self._stored.columns)

    def _declared(self, options: PaperOptions, bars: Bars) -> PaperOptions:
        if not isinstance(splits := options.split or {}, Mapping):
            example = shlex.quote(f"paper.split={{{bars.symbols[0]}:2}}")
            raise FoxrlError(f"paper.split={splits} names no symbol. Give it by symbol, as in {example}.")
        ratios = {str(name): split_ratio(ratio, f"paper.split for {name}") for name, ratio in splits.items()}
        if unknown := {*options.accept, *ratios, *options.ended} - {*bars.symbols, *self._accounts.histories()}:
            raise FoxrlError(f"{min(unknown)} is not a symbol of {bars.source}. Correct it in the paper.* keys.")
        return PaperOptions(options.accept, ratios, options.ended if self._stored.shared else [])

    def _start(self, bars: Bars) -> tuple[np.datetime64, list[str]]:
        """Give the start, and warnings. A new journal begins at the run's last bar, or at the file's if earlier."""
        said: list[str] = []
        if (start := self._accounts.last_time()) is None:
            tested, said = watch.end_and_leaks(self._run)
            start = min(tested, max(one.time[-1] for one in bars.series))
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
        return start, said

    def _trade(self, bars: Bars, declared: PaperOptions) -> tuple[str, Answer, FoxrlError | None]:
        """Give the journal's new rows, what to print, and why it could not go on."""
        rows, latest, new_bars, refusal = [], {}, Counter[str](), None
        start, doubts = self._start(bars)
        cash = self._stored.trading.cash
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                for stepped in self._accounts.follow(bars.series, start, declared):
                    rows.append(journal_text(stepped))
                    latest[stepped.account] = stepped.decision
                    self._tallies.setdefault(stepped.account, Tally(cash, cash)).add(stepped.decision.equity)
                    new_bars.update(stepped.arrival.bars.keys())
            except JumpError as error:
                refusal = _refusal(error)
        said = doubts + [str(one.message) for one in caught if one.category is UserWarning] + self._accounts.warnings
        last = self._accounts.last_time()
        answer = Answer(
            None if last is None else iso_time(last, self._stored.zoned),
            new_bars.total(),
            {account: decision.to_dict() for account, decision in latest.items()},
            {account: str(decision) for account, decision in latest.items()},
            said + (self._cautions(bars, new_bars) if rows else []),
            watch.unwatched_notes(self._stored, list(new_bars)),
        )
        return "".join(rows), answer, refusal

    def _cautions(self, bars: Bars, new_bars: Mapping[str, int]) -> list[str]:
        stored, histories, latest = self._stored, self._accounts.histories(), self._accounts.last_time()
        traded = [
            one[: np.searchsorted(one.time, histories[one.symbol].time[-1], "right")]
            for one in bars.series
            if new_bars[one.symbol]
        ]
        unlike = filter(None, (other_inputs(stored, one) for one in traded))
        found = [*[ABSTAINS] * stored.policy.abstains, *unlike, *adjusted_warnings(traded)]
        for symbol in self._accounts.holding():
            last = histories[symbol].time[-1]
            if stored.hours.holes(np.array([last, latest]))[0]:
                remedy = f" If it has ended, close it with {shlex.quote(f'paper.ended=[{symbol}]')}." * stored.shared
                found.append(f"{symbol} is held, and has had no bar since {iso_time(last, stored.zoned)}.{remedy}")
        # The histories, since the file may hold only the new bars, or a split that was declared.
        inputs = watch.input_warnings(stored, [histories[one.symbol] for one in traded], new_bars)
        return found + watch.result_warnings(self._tallies, self._tested or {}) + inputs


def _finished(bars: Bars) -> tuple[Bars, list[str]]:
    """Leave out a last resampled bar that may yet change, and give notes. The audit's doubts are among them."""
    notes = [note.text for note in bars.remarks if note.kind == "warning"]
    if bars.timing.resampled and max(map(len, bars.series)) < ENOUGH_BARS:
        raise FoxrlError(
            f"{bars.source} makes too few resampled bars to tell whether the last is finished. Give it with earlier "
            f"bars, for {ENOUGH_BARS} periods or more."
        )
    if not any(note.kind == "unfinished" for note in bars.remarks):
        return bars, notes
    latest = max(one.time[-1] for one in bars.series)
    return between(bars, last=latest - np.timedelta64(1, "ns")), [*notes, _UNFINISHED]


def _refusal(error: JumpError) -> FoxrlError:
    accept, split = shlex.quote(f"paper.accept=[{error.symbol}]"), shlex.quote(f"paper.split={{{error.symbol}:2}}")
    return FoxrlError(
        f"{error.fact} The journal ends before it. Correct the file; or call `foxrl paper` once with {accept} if the "
        f"move is real, or with the new shares for each old one, as in {split}."
    )
