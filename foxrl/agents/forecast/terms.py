"""The terms of the two regressions, each with its prior probability of mattering."""

import calendar
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats
from foxrl.data.calendar import DAY_NS, HOUR_NS
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, CONSTANTS, DTYPES, LOOKBACK, MARKET_FEATURES, Record, names_of
from foxrl.sim.observation import COLUMN_FORMS, INPUTS, Inputs, ObservationSpec, observation_names

SIGNAL_GROUPS = names_of("SignalGroup")
DRIFT, SLOW, FAST, RELATIVE, NETWORK = range(len(SIGNAL_GROUPS))
_FEATURES, _PARTS = names_of("MarketFeature"), CONSTANTS["MONTH_PARTS"]
_CYCLES = {"hour": 24, "weekday": 7, "month_part": _PARTS, "month": 12}
_SLOW = {"trend_32", "trend_64", "trend_128", "trend_256", "trend_512", "long_volatility", "month"}
_SLOW |= {"market_trend_32", "market_trend_256"}
# An average has forgotten its start after about twice its memory.
_MEMORIES = {"trend_128": 128, "trend_256": 256, "trend_512": 512, "long_volatility": 512, "market_trend_256": 256}
_MEMORIES |= {"relative_trend_128": 128, "relative_trend_256": 256}
_COLUMN_MEMORY = 256
_MOST_COLUMNS_BY_SYMBOL = 32
# Payments and index changes fall at the turn of a month. A span there has so many last days, and so many first ones.
_TURNS = (1, 0), (2, 0), (3, 0), (5, 0), (0, 1), (0, 2), (0, 4), (1, 3), (2, 2), (4, 3)
_STATES = "long_volatility", "volume"

Term = tuple[int, int, int]
_CONSTANT: Term = (-1, -1, 0)


class Terms(NamedTuple):
    """A regression's terms, of which the first is the constant."""

    terms: Record
    priors: Floats
    groups: np.ndarray
    changes: np.ndarray  # for a form of a user's column, the place of that column's change; otherwise 0
    blends: list[list[int]]  # the places of terms that may matter as a whole
    totals: Floats  # [totals, terms]: weighted sums that count as terms too. Their priors follow the terms'


class SymbolTerms(NamedTuple):
    """The terms whose slopes may differ by symbol, of which the first is the constant."""

    terms: Record
    families: np.ndarray  # of each term. A family differs as a whole, or not at all
    odds: Floats  # by family, that it does


class Columns:
    """The places of things in a row of features."""

    def __init__(self, columns: int, window: int = 0) -> None:
        self.count, self.window = columns, window
        self._first = ObservationSpec(columns, Inputs.V1.with_window(window)).first_input
        self._names = observation_names([""] * columns, window)[ACCOUNT_FEATURES:]
        self._lags = np.arange(MARKET_FEATURES + columns, self._first).reshape(window, 1 + columns)

    def __getitem__(self, name: str) -> int:
        return _FEATURES.index(name) if name in _FEATURES else self._first + INPUTS.index(name)

    def raw(self, column: int) -> int:
        return MARKET_FEATURES + column

    def form(self, column: int, form: str) -> int:
        return self._first + len(INPUTS) + len(COLUMN_FORMS) * column + COLUMN_FORMS.index(form)

    def owner(self, place: int) -> int | None:
        """Give the user's column that this is, or is a form or an earlier value of."""
        if MARKET_FEATURES <= place < self._first:
            # The columns lie as a bar of the window does, without its return.
            column = (place - MARKET_FEATURES) % (1 + self.count)
            return column if column < self.count else None
        past = place - self._first - len(INPUTS)
        return past // len(COLUMN_FORMS) if past >= 0 else None

    def built_in(self, place: int) -> str:
        return self._names[place]

    def is_lag(self, place: int) -> bool:
        """Say whether this is in the window, and of an earlier bar than the newest."""
        return place in self._lags[1:]

    def plain(self, *names: str) -> list[Term]:
        return [(self[name], -1, 0) for name in names]

    def capped(self, *names: str) -> list[Term]:
        return [(self[name], CONSTANTS["CAPPED"], 0) for name in names]

    def by_states(self, *moves: str) -> list[Term]:
        return [(self[move], self[state], 0) for move in moves for state in _STATES]

    def forms(self, *forms: str) -> list[Term]:
        return [(self.form(column, form), -1, 0) for column in range(self.count) for form in forms]

    def return_lags(self) -> list[Term]:
        """List the window's returns, but for the three that every bar has."""
        return [(place, -1, 0) for place in self._lags[3:, 0].tolist()]

    def column_lags(self) -> list[Term]:
        return [(place, -1, 0) for place in self._lags[1:, 1:].ravel().tolist()]

    def spans(self, name: str, *shapes: tuple[int, int]) -> list[Term]:
        """Make flags for stretches of a cycle. A shape is a width, and the step between two starts."""
        cycle = _CYCLES[name]
        return [self._flag(name, start, width) for width, step in shapes for start in range(0, cycle, step)]

    def turns(self, days_ahead: int) -> list[Term]:
        """Make flags for the orders whose returns, that many days later, fall at the turn of a month."""
        return [self._flag("month_part", -last - days_ahead, last + first) for last, first in _TURNS]

    def _flag(self, name: str, start: int, width: int) -> Term:
        return self[name], -1, sum(1 << (start + i) % _CYCLES[name] for i in range(width))


def whole_terms(at: Columns, bar_ns: int, across: bool, bars_ahead: int = 1) -> Terms:
    """List the terms for a symbol's whole return. Each family has its share of the prior, whatever its size."""
    trends = {2**power: f"trend_{2**power}" for power in range(2, 10)}
    # A trend of months that is twice as strong seldom promises twice as much, so those also enter capped.
    of_months = [name for bars, name in trends.items() if 50 <= bars * bar_ns / DAY_NS <= 500]
    forms = ("standard", "scaled", "change")[: max(min((CONSTANTS["MAX_TERMS"] - 200) // max(at.count, 1), 3), 1)]
    families = [
        (2.0, at.plain("return_lag_0")),
        (1.0, at.plain("return_lag_1", "return_lag_2")),
        (4.0, at.plain(*trends.values())),
        (2.0, at.capped(*of_months)),
        (1.0, at.plain("gap", "close_in_range", "range", "fast_volatility", "autocorrelated_return", *_STATES)),
        (1.5, at.by_states("return_lag_0", "trend_8", "trend_32", "trend_256")),
        (4.0, at.forms(*forms)),
        (4.0, at.return_lags()),
        (4.0, at.column_lags()),
    ]
    blends = [at.forms("standard"), at.return_lags(), at.column_lags()]
    if across:
        families += [(1.0, at.plain("market_return", "market_trend_4", "market_trend_32", "market_trend_256"))]
    if bar_ns < 20 * HOUR_NS:
        families += [(2.0, at.spans("hour", (1, 1), (2, 1), (4, 1), (8, 2)))]
        blends += [at.spans("hour", (1, 1))]
    if bar_ns <= DAY_NS:
        families += [(0.5, at.spans("weekday", (1, 1))), (0.7, at.spans("month_part", (2, 2), (4, 1), (8, 2)))]
        families += [(2.0, at.turns(round(bars_ahead * bar_ns / DAY_NS)))]
    if bar_ns >= 20 * HOUR_NS:
        families += [(0.2, at.spans("month", (1, 1)))]
    return _with_running_sums(at, _gathered(at, families, blends, None))


def _with_running_sums(at: Columns, terms: Terms) -> Terms:
    """Add each column's sums over the window, which forget over 2, 4, 8 or more bars, or not at all."""
    if at.window < 2 or not at.count:
        return terms
    keeps = [*(1 - 0.5 ** np.arange(1, at.window.bit_length() - 1)), 1]
    places = {term: place for place, term in enumerate(terms.terms.tolist())}
    lags = np.reshape([places[term] for term in at.forms("standard") + at.column_lags()], (at.window, at.count))
    totals = np.zeros((at.count, len(keeps), len(places)))
    for own, column in zip(totals, lags.T, strict=True):
        own[:, column] = np.vander(keeps, at.window, increasing=True)
    count = at.count * len(keeps)
    return terms._replace(totals=totals.reshape(count, -1), priors=np.r_[terms.priors, np.full(count, 3.0 / count)])


def relative_terms(at: Columns) -> Terms:
    """List the terms for a symbol's return beside the other symbols'."""
    trends = at.plain("relative_return", *(f"relative_trend_{2**power}" for power in range(1, 9)))
    bar = at.plain("gap", "close_in_range", "range", "sigma_root", *_STATES)
    products = at.by_states("relative_return", "relative_trend_8")
    families = [(2.0, trends), (1.0, at.forms("rank")), (0.5, bar + products)]
    return _gathered(at, families, [at.forms("rank")], RELATIVE)


def symbol_terms(at: Columns, bar_ns: int) -> SymbolTerms:
    """List the terms on which each symbol may have a slope of its own."""
    columns = at.forms("standard")[:_MOST_COLUMNS_BY_SYMBOL]
    families = [(0.25, [_CONSTANT])]
    families += [(0.05, at.plain(name)) for name in ("relative_return", "relative_trend_16", "market_return")]
    families += [(0.25 / len(columns), [term]) for term in columns]
    if bar_ns >= 20 * HOUR_NS:
        families += [(0.05, at.spans("month", (1, 1)))]
    odds, terms = zip(*families, strict=True)
    flat = np.array([term for own in terms for term in own], DTYPES["Term"])
    return SymbolTerms(flat, np.repeat(np.arange(len(odds)), [*map(len, terms)]), np.array(odds))


def _gathered(
    at: Columns, families: Iterable[tuple[float, list[Term]]], blends: Iterable[list[Term]], group: int | None
) -> Terms:
    priors = {_CONSTANT: 0.0}
    for share, own in families:
        priors |= {term: priors.get(term, 0) + share / len(own) for term in own}
    # The flags lead, so that the longest rows of the Gram matrix's upper triangle are those that mostly add nothing.
    terms = sorted(priors, key=lambda term: term != _CONSTANT and not term[2])
    places = {term[0]: place for place, term in enumerate(terms)}
    owners = [at.owner(a) if a >= 0 else None for a, _, _ in terms]
    slow = [
        a >= 0 and owner is None and b < 0 and at.built_in(a) in _SLOW
        for (a, b, _), owner in zip(terms, owners, strict=True)
    ]
    return Terms(
        np.array(terms, DTYPES["Term"]),
        np.array([priors[term] for term in terms]),
        np.where(slow, SLOW, FAST) if group is None else np.full(len(terms), group),
        np.array([0 if owner is None else places.get(at.form(owner, "change"), 0) for owner in owners]),
        [[*map(terms.index, own)] for own in blends if len(own) > 1],
        np.zeros((0, len(terms))),
    )


def term_name(term: np.void, columns: Sequence[str], window: int = 0) -> str:
    """Name a term in words. The forms of a user's column all go by its name."""
    at, (a, b, mask) = Columns(len(columns), window), term.item()
    if (owner := at.owner(a)) is not None and not at.is_lag(a):
        return columns[owner]
    names = observation_names(columns, window)[ACCOUNT_FEATURES:]
    if not mask:
        return names[a] if b < 0 else f"{names[a]} x {names[b]}"
    cycle = _CYCLES[names[a]]
    first = next(i for i in range(cycle) if mask >> i & 1 and not mask >> (i - 1) % cycle & 1)
    last = (first + mask.bit_count() - 1) % cycle
    if names[a] == "hour":
        return f"hours {first:02d}:00 to {last + 1:02d}:00"
    if names[a] == "month_part":
        return "weekdays {} to {} of the month".format(
            *(i + 1 if i < _PARTS // 2 else i - _PARTS for i in (first, last))
        )
    return (calendar.day_name[first] if names[a] == "weekday" else calendar.month_name[first + 1]).lower()


def bars_needed(places: Iterable[int], columns: int, window: int = 0) -> int:
    """Count the bars after which these columns of a row are about as they would be with all earlier ones."""
    at = Columns(columns, window)
    memories = (_MEMORIES.get(at.built_in(place), 0) if at.owner(place) is None else _COLUMN_MEMORY for place in places)
    return max(LOOKBACK + 1, 2 * max(memories, default=0))
