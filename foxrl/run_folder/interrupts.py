"""Ctrl-C and SIGTERM: stop at a point that can be saved, and say how to go on."""

import os
import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType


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
