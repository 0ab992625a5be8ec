"""Checks the symbols against one another."""

import itertools
from collections.abc import Iterable

from foxrl.data.bars import Series, timeline
from foxrl.data.calendar import DAY_NS, HOUR_NS, bar_length_ns, duration_text, iso_time, nanoseconds
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.vocabulary import key


def check_together(series: list[Series], in_source: Iterable[str], notes: Notes) -> None:
    """Audit the symbols together. `in_source` also has those not asked for, which may misspell one that was."""
    _check_names([one.symbol for one in series], in_source, notes)
    if len(series) < 2:
        return
    # A file of the latest time alone has one bar of each.
    for one in series if any(len(one) > 1 for one in series) else ():
        advice = "It may be a mistyped symbol. Correct it, or choose the others with data.symbols=."
        notes.count("symbols with a single bar", int(len(one) == 1), one.symbol, "warning", advice)
    spans = sorted((one.time[0], one.time[-1]) for one in series)
    if all(earlier[1] < later[0] for earlier, later in itertools.pairwise(spans)):
        notes.say(
            f"no two of the {len(series):,} symbols overlap in time. If they are parts of one history, "
            "data.columns={symbol:false} joins them.",
            "warning",
        )
    lengths = {bar_length_ns(one.time): one.symbol for one in series if len(one) > 10}
    if lengths and max(lengths) > 1.5 * min(lengths):
        ends = " and ".join(f"{duration_text(length)} for {lengths[length]}" for length in (min(lengths), max(lengths)))
        notes.say(f"the symbols' bars differ in length: {ends}. data.resample= makes them alike.", "warning")
    elif lengths and min(lengths) >= DAY_NS - HOUR_NS:
        _check_stamps(series, min(lengths), notes)


def _check_names(kept: list[str], in_source: Iterable[str], notes: Notes) -> None:
    alike: dict[str, str] = {}
    wanted = set(kept)
    for symbol in (*kept, *sorted(set(in_source) - wanted)):
        # They are kept apart, since BCpC and BCPC are different shares.
        if (other := alike.setdefault(key(symbol), symbol)) != symbol and other in wanted:
            what = "symbols that differ from another only in case, accents, punctuation or the width of their letters"
            advice = "They were read as two symbols, each without the other's bars. If they are one, spell them alike."
            notes.count(what, 1, f"{symbol} and {other}", "warning", advice)


def _check_stamps(series: list[Series], length_ns: int, notes: Notes) -> None:
    """Warn of days or weeks that each symbol stamps differently, so that the common clock ticks several times a bar."""
    if all(not (nanoseconds(one.time) % DAY_NS).any() for one in series) and length_ns < 4 * DAY_NS:
        return
    times = timeline(series)
    if bar_length_ns(times) < 0.9 * length_ns and len(times) > 1.3 * max(map(len, series)):
        at = len(times) // 2
        length = duration_text(length_ns)
        stamps = " and ".join(iso_time(time, zoned=False) for time in times[at : at + 2])
        notes.say(
            f"the symbols' {length} bars are stamped at different times, such as {stamps}, so each period counts as "
            f"several bars, in the Sharpe ratio too. data.resample={length} gives them the same stamps.",
            "warning",
        )
