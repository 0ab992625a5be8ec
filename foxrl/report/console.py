"""Standard output: plain lines, and a progress bar only on a terminal."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A symbol's or a column's name comes from a file, and must not be able to steer the terminal."""
    return _CONTROL.sub("?", text)


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet

    def say(self, text: str = "", stream: TextIO | None = None) -> None:
        if not self.quiet:
            stream = stream or sys.stdout
            encoding = stream.encoding or "utf-8"
            print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)

    def warn(self, text: str, stream: TextIO | None = None) -> None:
        """A quiet caller gets it as one of Python's warnings."""
        if self.quiet:
            warnings.warn(text, stacklevel=2)
        self.say(f"warning: {text}", stream)

    @contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None]]:
        """Gives a function that shows the share done, where there is a terminal."""
        if self.quiet or not sys.stdout.isatty():
            yield lambda share: None
            return
        from rich.progress import Progress

        with Progress(transient=True) as bar:
            task = bar.add_task(label, total=1.0)
            yield lambda share: bar.update(task, completed=share)

    def epoch(self, number: int, figures: Mapping[str, float]) -> None:
        self.say(
            f"epoch {number}: passes={figures['train/passes']:.1f} loss={figures['train/loss']:.4f} "
            f"epsilon={figures['train/epsilon']:.2f} sharpe[train={figures['sharpe/train']:.2f} "
            f"validation={figures['sharpe/validation']:.2f}] "
            f"{figures['speed/transitions_per_second']:,.0f} transitions/s"
        )
        if "dueling/value" not in figures:
            return

        def pairs(prefix: str) -> str:
            chosen = ((tag.removeprefix(prefix), value) for tag, value in figures.items() if tag.startswith(prefix))
            return " ".join(f"{name}={value:z.6f}" for name, value in chosen)

        directions = dict.fromkeys(tag.split("/")[1] for tag in figures if tag.startswith("reward_decomp/"))
        rows = " ".join(f"{name}({pairs(f'reward_decomp/{name}/')})" for name in directions)
        for name, text in (("dueling", pairs("dueling/")), ("reward_decomp", rows), ("emas", pairs("emas/"))):
            self.say(f"HEALTH_DIAG[{number}]: {name} [{text}]")
