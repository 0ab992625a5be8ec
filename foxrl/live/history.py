"""The bars that a policy remembers, and what it needs of a new one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import PRICES, Series
from foxrl.data.calendar import SECOND_NS, bar_length_ns, duration_text, nanoseconds
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import LOOKBACK, names_of
from foxrl.sim.market import Contents
from foxrl.sim.observation import Memories, WideMarket
from foxrl.store.known_events import SAME_PRICE
from foxrl.store.policy import COLUMNS, StoredPolicy

# A bar's features depend on this many bars, itself included.
HISTORY = LOOKBACK + 1
_FEATURES = names_of("MarketFeature")
_ARRAYS = ("time", *COLUMNS)


def reads(stored: StoredPolicy, feature: str) -> bool:
    """A feature that was constant in training is scaled to 0, and then no value of it can change a decision."""
    return bool(stored.scaling["factor"][_FEATURES.index(feature)])


def joined(earlier: Series, later: Series) -> Series:
    return Series(later.symbol, *(np.concatenate([getattr(earlier, name), getattr(later, name)]) for name in _ARRAYS))


def from_table(symbol: str, times: Sequence[int], table: NDArray[np.float64]) -> Series:
    """Times in nanoseconds, and rows of the four prices, the volume and the user's features."""
    time = np.array(times, np.int64).view("datetime64[ns]")
    return Series(symbol, time, table[:, 0], table[:, 1], table[:, 2], table[:, 3], table[:, 4], table[:, 5:])


def table_width(stored: StoredPolicy) -> int:
    return len(COLUMNS) - 1 + len(stored.feature_names)


def to_table(series: Series) -> NDArray[np.float64]:
    return np.column_stack([getattr(series, name) for name in COLUMNS])


def blank_memory(stored: StoredPolicy) -> NDArray[np.float64]:
    """A row of `Memories.table`. A policy with no plan has an empty one."""
    return Memories.blank(1, len(stored.feature_names)).table()[0] if stored.plan else np.zeros(0)


def bars_seen(history: Series, memory: NDArray[np.float64]) -> int:
    return int(Memories.from_table(memory[None]).symbols["bars"][0]) if len(memory) else len(history)


def lead_in(stored: StoredPolicy, series: Series) -> tuple[Series, NDArray[np.float64]]:
    """The stored bars and memory before a series that begins with a first test bar of the run; none for another."""
    starting = [place for place, known in enumerate(stored.lead_ins) if known.time[-1] == series.time[0]]
    for place in sorted(starting, key=lambda place: stored.lead_ins[place].symbol != series.symbol):
        known = stored.lead_ins[place]
        if all(abs(getattr(series, name)[0] / getattr(known, name)[-1] - 1) <= SAME_PRICE for name in PRICES):
            memory = blank_memory(stored) if stored.memories is None else stored.memories[place]
            return replace(known[:-1], symbol=series.symbol), memory
    return series[:0], blank_memory(stored)


def remembered(stored: StoredPolicy, series: Sequence[Series]) -> tuple[list[Series], NDArray[np.float64]]:
    """The history and the memory that these bars leave of each symbol."""
    before, memories = zip(*(lead_in(stored, one) for one in series), strict=True)
    whole, table = [joined(*pair) for pair in zip(before, series, strict=True)], np.stack(memories)
    if stored.plan:
        contents = Contents(history=[*map(len, before)])
        table = WideMarket(whole, cpu_backend(), contents, stored.shared, Memories.from_table(table)).memories().table()
    return [one[-HISTORY:] for one in whole], table


def too_short(stored: StoredPolicy, seen: Mapping[str, int]) -> str | None:
    """A warning, if the policy has seen too few bars of some symbols."""
    short = {symbol: bars for symbol, bars in seen.items() if bars < stored.history_bars}
    if not short or stored.abstains:
        return None
    counts = [f"{symbol}: {bars:,}".removeprefix(": ") for symbol, bars in short.items()]
    return (
        f"With fewer than {stored.history_bars:,} bars ({', '.join(counts[:5])}{', ...' * (len(counts) > 5)}), the "
        "policy's inputs use a shorter history than in most of training. Give more bars."
    )


def other_bar_length(stored: StoredPolicy, series: Series) -> str | None:
    """A warning, if the bars are clearly longer or shorter than those of training."""
    length, trained = bar_length_ns(series.time), round(stored.bar_seconds * SECOND_NS)
    if not length:
        return None
    # With two bars a day, half the steps are nights, and the median is either.
    middle = np.quantile(np.diff(nanoseconds(series.time)), [0.4, 0.6], method="nearest")
    if any(trained / 1.25 <= step <= trained * 1.25 for step in (length, *middle)):
        return None
    return (
        f"The policy was trained on {duration_text(trained)} bars, and these are {duration_text(length)} bars. What it "
        "learned is unlikely to apply: give it bars of the length that it was trained on."
    )


def unlike_training(stored: StoredPolicy, series: Sequence[Series]) -> list[str]:
    """Warnings, each once."""
    found = (check(stored, one) for check in (other_bar_length, other_inputs) for one in series)
    return list(dict.fromkeys(filter(None, found)))


def other_inputs(stored: StoredPolicy, series: Series) -> str | None:
    """A warning, if the bars lack something that the training bars had, or have opens where those had none."""
    # Unlike a constant range or volume, the gap is not scaled away: with closes alone it is the bar's whole return.
    if not reads(stored, "range") and (series.open != series.close).any():
        return (
            "The policy was trained on closes alone, and these bars have opens too, so it sees other inputs than it "
            "learned from. Give it only the closes."
        )
    lacking = ["volumes"] * (reads(stored, "volume") and not series.volume.any())
    lacking += ["highs and lows"] * (reads(stored, "range") and not (series.high > series.low).any())
    if not lacking:
        return None
    return (
        f"The policy was trained with {' and with '.join(lacking)}, and these bars have none, so it sees other inputs "
        "than it learned from. Give bars that have them."
    )
