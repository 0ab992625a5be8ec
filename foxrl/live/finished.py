"""Of a file of the latest bars, those that can no longer change. Orders rest on no others."""

import glob
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from foxrl.data.bars import Bars, Note, time_span
from foxrl.data.calendar import DAY_NS, iso_time
from foxrl.errors import FoxrlError
from foxrl.live import clock
from foxrl.sim.series import between
from foxrl.store.policy import StoredPolicy
from foxrl.wording import some_of


def check_whole(bars: Bars) -> None:
    for note in bars.remarks:
        if note.kind == "truncated":
            raise FoxrlError(
                f"{bars.source} seems to be cut off, so nothing was done. {note.text} Download it again; or, if it is "
                "whole, end it with a line break."
            )


def ended_by_the_clock(stored: StoredPolicy, bars: Bars, path: str | None, are_finished: bool) -> Bars:
    """Leave out the bars that had not ended when the file was written, with a note. Refuse any that lies ahead."""
    now, latest, hours = clock.now(), max(bars.series, key=lambda one: one.time[-1]), stored.hours
    # A running bar may be stamped at its end, and a finished week or month at a holiday that ends it.
    if clock.is_ahead(latest.time[-1], 0 if are_finished and hours.bar_ns <= DAY_NS else hours.bar_ns, now):
        raise FoxrlError(
            f"The bar of {latest.symbol} at {iso_time(latest.time[-1], bars.zoned)} is dated in the future, so nothing "
            f"was done. Correct {bars.source}, or this machine's clock."
        )
    if are_finished:
        return bars
    at = min(_modified(path), now) if path else now
    if clock.is_ahead(latest.time[-1], hours.bar_ns, at):  # so that is not when it was written
        at = now
    counts = {
        one.symbol: clock.ended_bars(one, hours, at, bars.zoned, bars.timing.labelled_by_end) for one in bars.series
    }
    why = (
        f"may not have ended by {iso_time(at.astype('M8[s]'), True)}, when the file was written. Download it again "
        "later; or, if the file holds finished bars only, as it does after the close, add data.finished=true."
    )
    return _without(bars, counts, stored.shared, why)


def short_symbols(bars: Bars) -> list[str]:
    """List the symbols whose last resampled bar holds fewer bars than usual."""
    short = {(one.symbol, one.last) for note in bars.remarks if note.kind == "unfinished" for one in note.stretches}
    return [one.symbol for one in bars.series if (one.symbol, one.time[-1]) in short]


def without_last_bars(stored: StoredPolicy, bars: Bars, symbols: Collection[str], remedy: str) -> Bars:
    """Leave out the last resampled bars of these symbols, with a note."""
    counts = {one.symbol: len(one) - (one.symbol in symbols) for one in bars.series}
    why = f"holds fewer bars than usual. It is taken once it is full or a later one comes; if it is whole, add {remedy}"
    latest = time_span(bars.series)[1]
    is_latest = any(one.symbol in symbols and one.time[-1] == latest for one in bars.series)
    return _without(bars, counts, stored.shared and is_latest, why)


def _without(bars: Bars, counts: dict[str, int], together: bool, why: str) -> Bars:
    """Keep that many bars of each symbol. If they go `together`, none keeps the latest time that another lacks."""
    firsts = {one.symbol: one.time[counts[one.symbol]] for one in bars.series if counts[one.symbol] < len(one)}
    if not firsts:
        return bars
    time = max(firsts.values())
    kept = replace(bars, series=tuple(one[: counts[one.symbol]] for one in bars.series if counts[one.symbol]))
    if together:
        kept = between(kept, last=time - np.timedelta64(1, "ns"))
    names = some_of([name for name, first in firsts.items() if first == time])
    return kept.noting(Note(f"The bar of {names} at {iso_time(time, bars.zoned)} waits, since it {why}", "unfinished"))


def _modified(path: str) -> np.datetime64:
    """Give the time at which a file, or the newest of a folder's or a glob's, was last written."""
    named = [Path(path)] if Path(path).exists() else map(Path, glob.glob(path, recursive=True))
    times = [file.stat().st_mtime_ns for one in named for file in (one, *one.rglob("*")) if file.is_file()]
    return np.datetime64(max(times), "ns") if times else clock.now()
