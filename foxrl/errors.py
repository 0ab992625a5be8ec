"""The exceptions that users are meant to see. Code that has to tell two causes apart does so by the type."""

import re
import sys
import warnings

# Control characters, the separators of lines and paragraphs, and the marks that reverse a line's direction.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    """Replace control characters: a name that comes from a file must not begin a line or steer the terminal."""
    return _CONTROL.sub("?", text)


class FoxrlError(ValueError):
    """Bad input or configuration. The message names the cause and the remedy; commands print it and exit with 2."""

    def __str__(self) -> str:
        return one_line(super().__str__())


class UsersCodeError(FoxrlError):
    """The user's code raised. The message holds its traceback, and so has several lines."""

    def __str__(self) -> str:
        return "\n".join(map(one_line, self.args[0].split("\n")))


class PeriodError(FoxrlError):
    """A date that cuts the bars cannot be read or leaves none, or `data.start` or `data.end` is the remedy."""


class MissingFeatureError(FoxrlError):
    """`data.features` names a column that the bars lack."""


class MissingCostError(FoxrlError):
    """A cost that is given by symbol leaves one out."""


class OutOfMemoryError(FoxrlError):
    """The work needs more memory than its device has free."""


class FoxrlWarning(UserWarning):
    """What a command would print as a warning."""


def warn(text: str) -> None:
    """Warn in the name of the first caller outside foxrl and Gymnasium, so that each of its lines is told once."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("foxrl", "gymnasium"):
        level, frame = level + 1, frame.f_back
    warnings.warn(one_line(text), FoxrlWarning, stacklevel=level)
