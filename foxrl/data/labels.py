"""`data.universe` and `data.group`: whether each bar's symbol may be held, and with which others it belongs."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

UNIVERSE, GROUP = "universe", "group"
# Each role, with what bars that lack it are taken to have.
UNLABELLED = {UNIVERSE: np.array(True), GROUP: np.array("", object)}
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", ""), False)


class Label(NamedTuple):
    """One role's column of a series: true or false for the universe, and text for the group."""

    column: str  # its name in the source, and so in the frame
    values: NDArray[Any]

    def runs(self) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """Give the value and the length of each run of equal values. Labels seldom change."""
        starts = np.flatnonzero(np.r_[len(self.values) > 0, self.values[1:] != self.values[:-1]])
        return self.values[starts], np.diff(starts, append=len(self.values))

    def numbers(self) -> NDArray[np.uint32]:
        """Give each value as a number, which is the same in every market."""
        values, lengths = self.runs()
        return np.repeat(np.array([text_number(str(value)) for value in values], np.uint32), lengths)

    def content(self) -> list[Any]:
        return [self.column, *(part.tolist() for part in self.runs())]

    @staticmethod
    def read(role: str, content: list[Any], bars: int) -> "Label":
        column, values, lengths = content
        if sum(lengths) != bars:
            raise ValueError(f"its {role} does not fit its bars")
        return Label(str(column), np.repeat(np.array(values, UNLABELLED[role].dtype), np.array(lengths, np.intp)))


def labels_at(labels: Mapping[str, Label], rows: Any) -> dict[str, Label]:
    return {role: label._replace(values=label.values[rows]) for role, label in labels.items()}


def text_number(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def truth_of(text: str) -> bool | None:
    """Read a cell of a universe. An empty one is false, as a merge with a list of members leaves it."""
    return _TRUTHS.get(text.casefold())
