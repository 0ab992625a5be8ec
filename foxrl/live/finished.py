"""Of a file of the latest bars, those that can no longer change. Orders rest on no others."""

import glob
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from foxrl.data.bars import Bars, Note, time_span
from foxrl.data.calendar import DAY_NS, iso_time
from foxrl.errors import FoxrlError
from foxrl.live import clock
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
    by_end = bars.timing.labelled_by_end
    running = [one[clock.ended_bars(one, hours, at, bars.zoned, by_end) :] for one in bars.series]
    firsts = {one.symbol: one.time[0] for one in running if len(one)}
    why = (
        f"may not have ended by {iso_time(at.astype('M8[s]'), True)}, when the file was written. Download it again "
        "later; or, if the file holds finished bars only, as it does after the close, add data.finished=true."
    )
    return _without(bars, firsts, min(firsts.values(), default=None), stored.shared, why)


def short_symbols(bars: Bars) -> list[str]:
    """List the symbols whose last resampled bar holds fewer bars than usual."""
    short = {(one.symbol, one.last) for note in bars.remarks if note.kind == "unfinished" for one in note.stretches}
    return [one.symbol for one in bars.series if (one.symbol, one.time[-1]) in short]


def without_last_bars(stored: StoredPolicy, bars: Bars, symbols: Collection[str], remedy: str) -> Bars:
    """Leave out the last resampled bars of these symbols, with a note."""
    firsts = {one.symbol: one.time[-1] for one in bars.series if one.symbol in symbols}
    why = f"holds fewer bars than usual. It is taken once it is full or a later one comes; if it is whole, add {remedy}"
    # A symbol that ended long ago holds no other back.
    time = max(firsts.values(), default=None)
    return _without(bars, firsts, time, stored.shared and time == time_span(bars.series)[1], why)


def _without(
    bars: Bars, firsts: Mapping[str, np.datetime64], time: np.datetime64 | None, shared: bool, why: str
) -> Bars:
    """Leave out some symbols' bars from their `firsts` on, and if they are `shared`, all the bars from `time` on."""
    if time is None:
        return bars
    stops = {name: min(firsts.get(name, time), time) for name in bars.symbols} if shared else firsts
    kept = (one[: np.searchsorted(one.time, stops[one.symbol])] if one.symbol in stops else one for one in bars.series)
    names = some_of([name for name, first in firsts.items() if first == time])
    note = Note(f"The bar of {names} at {iso_time(time, bars.zoned)} waits, since it {why}", "unfinished")
    return replace(bars, series=tuple(filter(len, kept))).noting(note)


def _modified(path: str) -> np.datetime64:
    """Give the time at which a file, or the newest of a folder's or a glob's, was last written."""
    named = [Path(path)] if Path(path).exists() else map(Path, glob.glob(path, recursive=True))
    times = [file.stat().st_mtime_ns for one in named for file in (one, *one.rglob("*")) if file.is_file()]
    return np.datetime64(max(times), "ns") if times else clock.now()
