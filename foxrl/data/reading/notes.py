"""The record of what was assumed, dropped or changed."""

import difflib
import os
from collections.abc import Iterable

from foxrl.data.bars import Note
from foxrl.errors import FoxrlError


class UndecidedError(FoxrlError):
    """A file is ambiguous on its own, though the files beside it may settle the question."""


class Notes:
    """Notes in the order first made. Counts of one kind add up, so a thousand files still give a short list."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[int, str]] = {}

    def say(self, sentence: str) -> None:
        self._entries.setdefault(sentence, (0, ""))

    def count(self, kind: str, number: int, first: str) -> None:
        """Count `number` cases of `kind`; `first` says where the first of them is."""
        if number:
            total, earliest = self._entries.get(kind, (0, first))
            self._entries[kind] = (total + number, earliest)

    def extend(self, other: "Notes") -> None:
        for kind, (number, first) in other._entries.items():
            if number:
                self.count(kind, number, first)
            else:
                self.say(kind)

    def sentences(self, source: str) -> tuple[Note, ...]:
        """The notes, without the source's name before each place."""
        sentences = []
        for kind, (number, first) in self._entries.items():
            place = first.removeprefix(f"{source}, ").removeprefix(source + os.sep)
            sentences.append(f"{kind}: {number:,} ({'first: ' if number > 1 else ''}{place})." if number else kind)
        return tuple(map(Note, sentences))


def listing(names: list[str] | tuple[str, ...], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def quoted(text: str) -> str:
    return repr(text if len(text) <= 70 else text[:67] + "...")


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
