"""The two newest checkpoints of a run, and when to write the next."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from foxrl import migrations
from foxrl.background import in_background
from foxrl.errors import FoxrlError
from foxrl.files import DamagedFile, read_arrays, write_arrays

Checkpoint = dict[str, Any]

NEWEST, PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"
# Training time between two checkpoints, as a multiple of the time that one takes: they cost about 2.5% of it.
_SPACING = 40
_ASSUMED_BYTES_A_SECOND = 500e6


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._newest, self._previous = folder / NEWEST, folder / PREVIOUS
        self._saved_at = time.perf_counter()
        self._last_cost: float | None = None
        self._writing: Future[None] | None = None
        self.seconds = 0.0

    def is_due(self, size: int) -> bool:
        cost = size / _ASSUMED_BYTES_A_SECOND if self._last_cost is None else self._last_cost
        return time.perf_counter() - self._saved_at >= _SPACING * cost

    def save(self, make_state: Callable[[], Checkpoint], waits: bool = True) -> None:
        """Write one. Unless it `waits`, the state must stay as it is until `finish`."""
        started, state = time.perf_counter(), make_state()

        def write() -> None:
            write_arrays(self._newest, state, previous=self._previous)
            self._saved_at = time.perf_counter()
            self._last_cost = self._saved_at - started
            self.seconds += self._last_cost

        if waits:
            return write()
        self._writing = in_background(write)

    def finish(self) -> None:
        """Wait for one that is still being written, and raise its error."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def load(self, say: Callable[[str], None]) -> Checkpoint | None:
        """Load the newest one that is whole, or give None if the run has none yet."""
        present = [path for path in (self._newest, self._previous) if path.exists()]
        for path in present:
            try:
                state = migrations.checkpoint(read_arrays(path))
            except DamagedFile:
                continue
            if path != present[0]:
                say(f"{NEWEST} is damaged, so the run goes on from {PREVIOUS}.")
                # Otherwise the next save would move the damaged file over the good one.
                self._newest.replace(self._newest.with_suffix(".damaged"))
            return state
        if present:
            raise FoxrlError(
                f"Every checkpoint in {self._newest.parent} is damaged ({', '.join(path.name for path in present)}). "
                "Restore one from a copy, or delete them and resume, which trains the run again from its start."
            )
        return None
