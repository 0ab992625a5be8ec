"""Ctrl-C and SIGTERM: stop at a point that can be saved, and say how to go on."""

import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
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

    def stop_if_asked(self) -> None:
        if self.received is not None:
            raise KeyboardInterrupt


@contextmanager
def resumable(command: str, folder: Path) -> Iterator[Interrupts]:
    interrupts = Interrupts()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, interrupts.handle) for number in numbers}
    try:
        yield interrupts
    except KeyboardInterrupt:
        message = f"Stopped, with the work so far saved. Go on with: foxrl {command} {shlex.quote(f'resume={folder}')}"
        raise Interrupted(message, interrupts.received or signal.SIGINT) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
