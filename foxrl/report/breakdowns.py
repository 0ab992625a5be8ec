"""The metrics of the report's tables that a summary does not hold as they are."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from foxrl.data.bars import Floats, Integers
from foxrl.report.content import Curves, Times

# Of the best symbols, and again of the worst.
_SYMBOLS_SHOWN = 8
_HOLDINGS_SHOWN = 10


class Year(NamedTuple):
    months: list[float | None]  # twelve returns: None with no bar, and NaN after ruin
    whole: float
    buy_and_hold: float


def period_returns(times: Times, equity: Floats, unit: str) -> dict[int, float]:
    """Give each month's ("M") or year's ("Y") return, if it has one, numbered from 1970. They compound to the total."""
    periods = times[1:].astype(f"M8[{unit}]").view(np.int64)
    lasts = np.flatnonzero(np.diff(periods, append=periods[-1:] + 1))
    values = np.append(equity[0], equity[1:][lasts])
    alive = np.isfinite(values[:-1]) & (values[:-1] > 0)
    growth = np.divide(values[1:], values[:-1], out=np.full(len(lasts), np.nan), where=alive)
    return dict(zip(periods[lasts].tolist(), (growth - 1).tolist(), strict=True))


def monthly_returns(split: Curves) -> dict[int, Year]:
    """Give the monthly and whole returns of each year, or none unless the returns fall in several months."""
    months = period_returns(split.times, split.equity["agent"], "M")
    if len(months) < 2:
        return {}
    own, held = (period_returns(split.times, split.equity[name], "Y") for name in ("agent", "buy_and_hold"))
    return {1970 + year: Year([months.get(12 * year + i) for i in range(12)], own[year], held[year]) for year in own}


class Ranked(NamedTuple):
    """Symbols, from the highest total return to the lowest."""

    best: list[str]
    middle: list[str]  # empty if there are few
    worst: list[str]
    middle_profit: float  # in a shared account


def ranked_symbols(symbols: Mapping[str, Mapping[str, Any]]) -> Ranked:
    names = sorted(symbols, key=lambda name: -(symbols[name]["total_return"] or 0))
    if len(names) <= 2 * _SYMBOLS_SHOWN + 4:
        return Ranked(names, [], [], 0.0)
    middle = names[_SYMBOLS_SHOWN:-_SYMBOLS_SHOWN]
    profit = sum(symbols[name].get("profit") or 0.0 for name in middle)
    return Ranked(names[:_SYMBOLS_SHOWN], middle, names[-_SYMBOLS_SHOWN:], profit)


def largest_holdings(weights: Mapping[str, float]) -> dict[str, float]:
    held = sorted((name for name in weights if weights[name]), key=lambda name: -abs(weights[name]))
    return {name: weights[name] for name in held[:_HOLDINGS_SHOWN]}


def holding_periods(bars_held: Integers) -> dict[str, int]:
    """Count trades by their length, in ranges that double."""
    counts = np.bincount(np.frexp(np.maximum(bars_held, 1))[1] - 1).tolist()
    return {f"{2**k:,} to {2 ** (k + 1) - 1:,}" if k else "At most 1": count for k, count in enumerate(counts)}


def span(values: Iterable[float | None]) -> tuple[float, float]:
    """Give the lowest and the highest of zero and the finite values. They always differ."""
    known = [0.0, *(value for value in values if value is not None and math.isfinite(value))]
    return (min(known), max(known)) if any(known) else (0.0, 1.0)


def bar_place(value: float | None, ends: tuple[float, float]) -> tuple[float, float]:
    """Find where a bar from zero to the value starts within a `span`, and its length, both in percent."""
    (low, high), known = ends, value if value is not None and math.isfinite(value) else 0.0
    return (min(known, 0) - low) / (high - low) * 100, abs(known) / (high - low) * 100
