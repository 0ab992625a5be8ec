"""Standard output: plain lines, and a progress bar only on a terminal."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A symbol's or a column's name comes from a file, and must not be able to steer the terminal."""
    return _CONTROL.sub("?", text)


def percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return f"{share:+,.2%}" if abs(share) < 1e4 else f"{share + 1:.2e}x"


def decimal(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.2f}"


class Console:
    def say(self, text: str = "") -> None:
        encoding = sys.stdout.encoding or "utf-8"
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def table(self, rows: Sequence[Sequence[str]], left: int = 1) -> None:
        """The first `left` columns are text, and the others numbers."""
        rows = [[cell.replace("\n", "?") for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = zip(row, widths, strict=True)
            self.say("  ".join(c.ljust(w) if index < left else c.rjust(w) for index, (c, w) in enumerate(cells)))

    @contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None] | None]:
        """Gives a function that shows the share done, or None where there is no terminal."""
        if not sys.stdout.isatty():
            yield None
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
