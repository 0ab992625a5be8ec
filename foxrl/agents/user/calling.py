"""Calls of the user's code, and the errors that they raise."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from foxrl.errors import FoxrlError, UsersCodeError


def name_of(code: object) -> str:
    return getattr(code, "__name__", type(code).__name__)


def callable_or_refuse(code: object, what: str) -> None:
    if not callable(code):
        raise FoxrlError(f"{what} takes a function, and was given a {type(code).__name__}. See docs/strategies.md.")


@contextmanager
def users_code(who: object, where: str) -> Iterator[None]:
    """Turn whatever it raises into an error that holds its traceback, since a worker cannot hand that on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("foxrl.", "contextlib")):
            frames = frames.tb_next
        if frames is None and isinstance(error, FoxrlError):
            raise
        shown = "".join(traceback.format_exception(type(error), error, frames))
        raise UsersCodeError(f"{who} failed {where}:\n{shown}Mend it, and try again.") from error
