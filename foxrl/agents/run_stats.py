"""How much work was done, and how long it took. The fields' names are keys in a study's shards."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

# Is told the share of the work that is done.
Progress = Callable[[float], None]


@dataclass(kw_only=True)
class Stopwatch:
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, phase: str, seconds: float) -> None:
        self.seconds[phase] = self.seconds.get(phase, 0.0) + seconds

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add(phase, time.perf_counter() - started)


@dataclass
class RunStats(Stopwatch):
    device: str = ""
    learner: str = ""
    agents: int = 0
    transitions: int = 0
    warm_transitions: int = 0
    warm_seconds: float = 0.0

    def count(self, epochs: Sequence[tuple[float, float]]) -> None:
        """Add one population's transitions and seconds by epoch. The first is its warm-up, where it has another."""
        self.transitions += int(sum(transitions for transitions, _ in epochs))
        for transitions, seconds in epochs[1:] or epochs:
            self.warm_transitions += int(transitions)
            self.warm_seconds += seconds


def throughput(runs: Sequence[RunStats]) -> dict[str, float | None]:
    """Give the transitions and their rate, as summary.json has them."""
    seconds = sum(one.warm_seconds for one in runs)
    return {
        "transitions": sum(one.transitions for one in runs),
        "transitions_per_second": sum(one.warm_transitions for one in runs) / seconds if seconds else None,
    }
