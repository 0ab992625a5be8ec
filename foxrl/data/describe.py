"""What was read, as `foxrl data` shows it."""

import textwrap
from typing import Any

import numpy as np

from foxrl.data.bars import Bars, Series
from foxrl.data.calendar import DAY_NS, HOUR_NS, bar_length_ns, duration_text, iso_time, nanoseconds
from foxrl.wording import as_lines, table

_MOST_SYMBOLS_SHOWN = 40
_WIDTH = 110


def describe(bars: Bars) -> dict[str, Any]:
    """A summary that `json.dumps` accepts. Closes are the file's, before adjustment."""
    return {
        "source": bars.source,
        "columns": dict(bars.columns),
        "features": list(bars.feature_names),
        "zoned": bars.zoned,
        "bars_per_year": bars.bars_per_year if any(len(series) > 1 for series in bars.series) else None,
        "symbols": {series.symbol: _describe_series(series, bars.zoned) for series in bars.series},
        "notes": list(bars.notes),
        "warnings": [note.text for note in bars.remarks if note.kind == "warning"],
    }


def describe_text(bars: Bars) -> str:
    """The summary of `describe` as text for a terminal: columns, span, bar length, gaps and repairs."""
    summary = describe(bars)
    facts = {
        "Source": bars.source,
        "Columns": ", ".join(f"{role} = {name}" for role, name in bars.columns.items()),
        "Features": ", ".join(bars.feature_names),
        "Times": "UTC" if bars.zoned else "as written, with no time zone",
    }
    if pace := summary["bars_per_year"]:
        facts["Bars a year"] = f"{pace:,.1f} (a Sharpe ratio is annualised by {pace**0.5:.2f})"
    lines = [f"{name:<12} {value}" for name, value in facts.items() if value]
    lines += ["", *_symbol_table(summary["symbols"])]
    others = [note.text for note in bars.remarks if note.kind != "warning"]
    sections = {"Notes": others, "Doubts of every verdict": summary["warnings"]}
    for title, notes in sections.items():
        lines += ["", title, *map(_bullet, notes)] if notes else []
    return as_lines(lines if bars.notes else [*lines, "", "Nothing was assumed or repaired."])


def _bullet(note: str) -> str:
    return as_lines(
        textwrap.wrap(
            note, _WIDTH, initial_indent="- ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    )


def _describe_series(series: Series, zoned: bool) -> dict[str, Any]:
    closes = series.close if series.unadjusted_close is None else series.unadjusted_close
    length = bar_length_ns(series.time)
    steps = np.diff(nanoseconds(series.time))
    # Half a bar of slack passes over short months and changes of the clocks.
    gaps = int(np.count_nonzero(steps > 1.5 * length))
    longest = None
    if gaps:
        at = int(steps.argmax())
        longest = {"after": iso_time(series.time[at], zoned), "seconds": int(steps[at]) / 1e9}
    return {
        "bars": len(series),
        "first_time": iso_time(series.time[0], zoned),
        "last_time": iso_time(series.time[-1], zoned),
        "first_close": float(closes[0]),
        "last_close": float(closes[-1]),
        "adjusted": series.unadjusted_close is not None,
        "bar_length": duration_text(length) if length else None,
        "gaps": gaps,
        "longest_gap": longest,
    }


def _symbol_table(symbols: dict[str, dict[str, Any]]) -> list[str]:
    rows = [["Symbol", "Bars", "Bar", "First", "Last", "First close", "Last close", "Gaps", "Longest gap"]]
    for symbol, facts in list(symbols.items())[:_MOST_SYMBOLS_SHOWN]:
        gap = facts["longest_gap"]
        rows.append(
            [
                symbol,
                f"{facts['bars']:,}",
                facts["bar_length"] or "-",
                _short_time(facts["first_time"]),
                _short_time(facts["last_time"]),
                f"{facts['first_close']:.8g}",
                f"{facts['last_close']:.8g}",
                f"{facts['gaps']:,}",
                f"{_rough_length(gap['seconds'])} after {gap['after'][:10]}" if gap else "-",
            ]
        )
    lines: list[str] = [table(rows, left=len(rows[0]))]
    if len(symbols) > _MOST_SYMBOLS_SHOWN:
        lines.append(f"and {len(symbols) - _MOST_SYMBOLS_SHOWN:,} more symbols; format=json lists them all")
    return lines


def _short_time(iso: str) -> str:
    return iso.removesuffix("+00:00").removesuffix("T00:00:00").replace("T", " ")


def _rough_length(seconds: float) -> str:
    units = (("d", DAY_NS / 1e9), ("h", HOUR_NS / 1e9), ("min", 60.0))
    name, size = next((unit for unit in units if seconds >= unit[1]), ("s", 1.0))
    return f"{round(seconds / size, 1):g}{name}"
