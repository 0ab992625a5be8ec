"""The exceptions that users are meant to see. Code that has to tell two causes apart does so by the type."""

import sys
import warnings


class FoxrlError(ValueError):
    """Bad input or configuration. The message names the cause and the remedy; commands print it and exit with 2."""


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
    warnings.warn(text, FoxrlWarning, stacklevel=level)
