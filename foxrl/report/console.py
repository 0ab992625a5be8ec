"""Standard output: plain lines, and a progress bar only on a terminal."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import TextIO

from foxrl.errors import one_line
from foxrl.wording import Lines

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SECONDS_A_LINE = 60


def printable(text: str) -> str:
    """Replace control characters: a symbol's or a column's name comes from a file, and must not steer the terminal."""
    return _CONTROL.sub("?", text)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet

    def say(self, text: str = "", stream: TextIO | None = None) -> None:
        if not self.quiet:
            stream = stream or sys.stdout
            encoding = stream.encoding or "utf-8"
            text = text if isinstance(text, Lines) else one_line(text)
            print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)

    def warn(self, text: str, stream: TextIO | None = None) -> None:
        """Print a warning. A quiet caller gets it as one of Python's warnings."""
        if self.quiet:
            warnings.warn(one_line(text), stacklevel=2)
        self.say(f"warning: {text}", stream)

    @contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None]]:
        """Yield a function that shows the share done and the time left: a bar, or in a log a line now and then."""
        if self.quiet or not sys.stdout.isatty():
            yield self._lines(label)
            return
        from rich.progress import Progress

        with Progress(transient=True) as bar:
            task = bar.add_task(label, total=1.0)
            yield lambda share: bar.update(task, completed=share)

    def _lines(self, label: str) -> Callable[[float], None]:
        started = said = monotonic()

        def show(share: float) -> None:
            nonlocal said
            if 0 < share < 1 and (now := monotonic()) >= said + _SECONDS_A_LINE:
                said, left = now, (now - started) * (1 - share) / share
                self.say(f"{label}: {share:.0%} done in {duration(now - started)}, about {duration(left)} left")

        return show

    def epoch(self, number: int, metrics: Mapping[str, float]) -> None:
        if "sharpe/chosen_by" in metrics:
            result = f"forecast[added_sharpe={metrics['sharpe/chosen_by']:z.2f}]"
        else:
            result = f"sharpe[train={metrics['sharpe/train']:.2f} validation={metrics['sharpe/validation']:.2f}]"
            result += f" reward={metrics['objective/chosen_by']:z.5f}"
        self.say(
            f"epoch {number}: passes={metrics['train/passes']:.1f} loss={metrics['train/loss']:.4f} "
            f"epsilon={metrics['train/epsilon']:.2f} {result} "
            f"{metrics['speed/transitions_per_second']:,.0f} transitions/s"
        )
        if "dueling/value" not in metrics:
            return

        def pairs(prefix: str) -> str:
            chosen = ((tag.removeprefix(prefix), value) for tag, value in metrics.items() if tag.startswith(prefix))
            return " ".join(f"{name}={value:z.6f}" for name, value in chosen)

        directions = dict.fromkeys(tag.split("/")[1] for tag in metrics if tag.startswith("reward_decomp/"))
        rows = " ".join(f"{name}({pairs(f'reward_decomp/{name}/')})" for name in directions)
        for name in ("dueling", "reward_decomp", "emas", "p99"):
            self.say(f"HEALTH_DIAG[{number}]: {name} [{rows if name == 'reward_decomp' else pairs(f'{name}/')}]")
