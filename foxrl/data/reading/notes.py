"""What the reader tells the user: the record of what was assumed, dropped or changed, and parts of messages."""

import difflib
import os
from collections.abc import Iterable, Sequence

from foxrl.data.bars import Kind, Note, Stretch
from foxrl.errors import FoxrlError


class UndecidedError(FoxrlError):
    """A file is ambiguous on its own, though the files beside it may settle the question."""


class NoBarsError(FoxrlError):
    """A file holds no bars at all, which matters only if no other file of the source does."""


class Notes:
    """Notes in the order first made. Counts of one thing add up, so a thousand files still give a short list."""

    def __init__(self) -> None:
        self._entries: dict[tuple[Note, str], tuple[int, str]] = {}  # the count, 0 for a sentence, and the first place
        self._stretches: dict[str, list[Stretch]] = {}  # by what is counted
        self.possible_cause = ""  # a guess that, if wrong, would explain a refusal, and is added to one

    def say(self, sentence: str, kind: Kind = "plain") -> None:
        self._add((Note(sentence, kind), ""), 0, "")

    def count(self, what: str, number: int, first: str, kind: Kind = "plain", advice: str = "") -> None:
        """Count `number` cases of `what`. `first` says where the first is, and `advice` gives the cause and remedy."""
        if number:
            self._add((Note(what, kind), advice), number, first)

    def locate(self, what: str, stretches: Iterable[Stretch]) -> None:
        """Say which bars a count of `what` is about."""
        self._stretches.setdefault(what, []).extend(stretches)

    def extend(self, other: "Notes") -> None:
        for what, stretches in other._stretches.items():
            self.locate(what, stretches)
        for note, (number, first) in other._entries.items():
            self._add(note, number, first)

    def remarks(self, source: str) -> tuple[Note, ...]:
        """The notes in full, without the source's name before each place."""
        remarks = []
        for ((text, kind, _), advice), (number, first) in self._entries.items():
            stretches = tuple(self._stretches.get(text, ()))
            if number:
                place = first.removeprefix(f"{source}, ").removeprefix(source + os.sep)
                text = f"{text}: {number:,} ({'first: ' if number > 1 else ''}{place}). {advice}".rstrip()
            remarks.append(Note(f"Warning: {text}" if kind == "warning" else text, kind, stretches))
        return tuple(remarks)

    def _add(self, note: tuple[Note, str], number: int, first: str) -> None:
        total, earliest = self._entries.get(note, (0, first))
        self._entries[note] = (total + number, earliest)


def listing(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def quoted(text: str) -> str:
    return repr(text if len(text) <= 70 else text[:67] + "...")


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
