"""Ctrl-C and SIGTERM: stop at a point that can be saved, and say how to go on."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType


def exit_on_ctrl_c_until_started() -> None:
    """Have Ctrl-C end the `foxrl` command at once. The package calls it, as it is imported before `cli`.

    Nothing needs saving yet, and a library that is interrupted in its import may print a traceback or carry on.
    """
    program = sys.orig_argv[-len(sys.argv) :][:1]  # the script, or the module after -m
    is_command = any(Path(name).name in ("foxrl", "-mfoxrl") for name in program)
    in_main_thread = threading.current_thread() is threading.main_thread()
    if is_command and in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)


def mark_started() -> None:
    if signal.getsignal(signal.SIGINT) is _exit_at_once:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _exit_at_once(number: int, _: FrameType | None) -> None:
    with suppress(OSError):
        os.write(2, b"Stopped.\n")
    os._exit(128 + number)


def came_of_ctrl_c(error: BaseException | None) -> bool:
    """Say whether Ctrl-C caused it: a library that is imported late, such as torch, may wrap an interrupt."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


class Interrupted(KeyboardInterrupt):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


class Interrupts:
    """While `deferring`, the first signal only sets `received`. Any other signal stops the run where it is."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.deferring = False

    def handle(self, number: int, _: FrameType | None) -> None:
        waits = self.deferring and self.received is None
        self.received = number
        if not waits:
            raise KeyboardInterrupt
        if os.isatty(2):
            # Not print: the signal may have arrived inside one.
            with suppress(OSError):
                os.write(2, b"\nStopping once the work is saved. Press Ctrl-C again to stop at once.\n")

    def stop_if_asked(self) -> None:
        if self.received is not None:
            raise KeyboardInterrupt


@contextmanager
def resumable(command: str, folder: Path) -> Iterator[Interrupts]:
    interrupts = Interrupts()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    # An ignored signal stays so, as a shell asks of a background job. None is a handler that Python cannot put back.
    before = {one: handler for one in numbers if (handler := signal.getsignal(one)) not in (None, signal.SIG_IGN)}
    for number in before:
        signal.signal(number, interrupts.handle)
    try:
        yield interrupts
    except KeyboardInterrupt:
        message = f"Stopped. Go on from the last checkpoint with: foxrl {command} {shlex.quote(f'resume={folder}')}"
        raise Interrupted(message, interrupts.received or signal.SIGINT) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
