"""A stored policy that takes one time's bars after another. docs/policy.md is the reference."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from foxrl import migrations
from foxrl.data.bars import Bars, Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError, one_line
from foxrl.files import to_fields
from foxrl.gpu_kernels.records import WARMUP, Record
from foxrl.live import guards
from foxrl.live.bar import finite_number, read_history
from foxrl.live.decision import Decision, Fill, PortfolioDecision
from foxrl.live.state import LateDividend, State, SymbolState, from_fields, reading_state, write_state
from foxrl.sim.series import complete, no_bars
from foxrl.store.policy import StoredPolicy
from foxrl.wording import some_of

D = TypeVar("D", Decision, PortfolioDecision)


class Report(NamedTuple):
    """What a broker says of the account, by symbol."""

    units: Mapping[str, float]
    prices: Mapping[str, float]
    equity: float | None


@dataclass(frozen=True)
class Arrival:
    """One time's checked bars, and what the caller says of them. All is by symbol."""

    bars: Mapping[str, Series]
    splits: Mapping[str, float] = field(default_factory=dict)
    accepted: Collection[str] = ()  # their bars are right, however far they are from the last ones
    ended: Collection[str] = ()  # they will have no further bar
    ends_day: bool | None = None  # by default, the clock says
    report: Report | None = None  # without it, fills are simulated
    dividends: Mapping[str, Sequence[LateDividend]] = field(default_factory=dict)

    @property
    def time(self) -> np.datetime64:
        return np.datetime64(next(iter(self.bars.values())).time[0])


class Session(ABC, Generic[D]):
    """The history, the guards, splits and the saved state of either kind of account.

    A call that raises changes nothing.
    """

    def __init__(self, stored: StoredPolicy) -> None:
        self._stored, self._warned = stored, frozenset[str]()  # of a short history
        self._flat_position, totals = self._flat_account(stored.trading.cash)
        self._state = State({}, totals)
        self.fills: list[Fill] = []  # those that the latest step simulated
        self._reported = False  # the positions are a broker's

    @abstractmethod
    def _flat_account(self, cash: float) -> tuple[Record, Record]:
        """Give a symbol's position and the totals, with nothing held or ordered."""

    @abstractmethod
    def _has_order(self, position: Record) -> bool: ...

    @abstractmethod
    def _trade(self, before: State, now: State, arrival: Arrival) -> tuple[State, D, list[Fill]]:
        """Settle the last orders in the new bars, and decide at their close. `now` is `before` with those bars."""

    @property
    def history_bars(self) -> int:
        """Count the bars of a symbol that it needs to have seen, to decide as it would with all earlier ones."""
        return self._stored.history_bars

    @property
    def symbols(self) -> dict[str, SymbolState]:
        """Give the state of each symbol that has had a bar."""
        return {one.history.symbol: one for one in self._state.symbols.values() if len(one.history)}

    def values(self) -> dict[str, float]:
        """Give what each position was worth at its latest close, after the fills there. Call it after a step."""
        return {name: one.value for name, one in self.symbols.items()}

    def advance(self, arrival: Arrival) -> D:
        if self._reported and arrival.report is None:
            raise FoxrlError(
                "This policy has been told its real position, and without units= it would make up fills. Nothing has "
                "changed. Give units= with every bar, also when flat; or call reset() to simulate from a flat account."
            )
        stored, before = self._stored, self._before(arrival)
        for key in sorted(arrival.bars.keys() - set(arrival.accepted)):
            guards.check_follows(stored, before.symbols[key].history, arrival.bars[key], arrival.splits.get(key, 1.0))
        state, decision, fills = self._trade(before, self._with_bars(before, arrival), arrival)

        after = {key: state.symbols[key] for key in arrival.bars}
        short = {key for key, one in after.items() if stored.policy.warm_up < one.bars_seen < stored.history_bars}
        held = [
            (after[key].history, one.units) for key, one in before.symbols.items() if key in after and not one.ends_day
        ]
        _warn_of(
            *(guards.other_bar_length(stored, one.history) for one in after.values() if len(one.history) == WARMUP + 1),
            guards.hole_warning(stored, [one.history for one in after.values()], only_new=True),
            guards.overnight_warning(stored, held),
            self._too_short(after[key] for key in sorted(short - self._warned)),
        )
        kept = {key: one._replace(history=one.history[-stored.kept_bars :]) for key, one in state.symbols.items()}
        self._state, self.fills, self._warned = State(kept, state.totals), fills, self._warned | short
        self._reported = arrival.report is not None
        return decision

    def warm_up(self, bars: Any) -> None:
        """Replace the history with `bars` (Bars, a path or a DataFrame), and trade none of them."""
        if any(one.units or self._has_order(one.position) for one in self._state.symbols.values()):
            raise FoxrlError(
                "The policy has a position or an order, which new history would leave unsettled. Give it the missed "
                "bars with step, or call reset() first."
            )
        self._warm_up(self._own_series(read_history(bars, self._stored)), {})

    def add_symbols(self, series: Sequence[Series]) -> None:
        """Give the symbols that it does not know their histories. The others' are needed for the inputs across them."""
        self._warm_up({one.symbol: one for one in series}, self.symbols)

    def reset(self, cash: float | None = None) -> None:
        """Make the account flat, with no order and with `cash` (by default the run's). The history stays."""
        trading = self._stored.trading
        if cash is not None:
            trading = replace(trading, cash=finite_number(cash, "cash"))
            trading.check()
        self._state, self._reported = self._flat(self._state.symbols, trading.cash), False

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Write the history, the account and the outstanding orders as JSON. A crash leaves the old file whole."""
        write_state(Path(path), self._stored, self.content())

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Go on from where `save_state` was called, by this run's policy or by one that it was refitted from."""
        with reading_state(Path(path), self._stored) as content:
            self.restore(content, content["format_version"])

    def content(self) -> dict[str, Any]:
        return {
            "symbols": [one.content() for one in self._state.symbols.values()],
            "totals": to_fields(self._state.totals),
            "reported": self._reported,
        }

    def restore(self, content: dict[str, Any], version: int) -> None:
        """Undo `content`. Call it within `reading_state`, which words whatever is wrong."""
        stored, position_type = self._stored, self._flat_position.dtype
        content = migrations.live_state(content, version, len(stored.feature_names), stored.trading.delay)
        symbols = [SymbolState.read(one, stored, position_type) for one in content["symbols"]]
        state = State(self._keyed(symbols), from_fields(content["totals"], self._state.totals.dtype))
        self._state, self._reported = state, bool(content["reported"])

    @abstractmethod
    def _keyed(self, symbols: Sequence[SymbolState]) -> dict[str, SymbolState]:
        """Check the symbols of a saved state, and give each its key."""

    def __repr__(self) -> str:
        if (last := self._state.last_time) is None:
            return "Policy(no bars yet)"
        held = [f"{name or 'any symbol'}: {one.units:g} units" for name, one in self.symbols.items()]
        return f"Policy(last bar {iso_time(last, self._stored.zoned)}, {some_of(held)})"

    def _own_series(self, bars: Bars) -> dict[str, Series]:
        return {one.symbol: one for one in bars.series}

    def _flat(self, symbols: Mapping[str, SymbolState], cash: float) -> State:
        position, totals = self._flat_account(cash)
        return State({key: one._replace(position=position) for key, one in symbols.items()}, totals)

    def _starting(self, key: str, history: Series, features: Record) -> SymbolState:
        """Give a symbol this history. It keeps its account, if it has one."""
        known, ends_day = self._state.symbols.get(key), bool(len(history)) and guards.closes_day(self._stored, history)
        return SymbolState(history, features, known.position if known else self._flat_position, ends_day)

    def _warm_up(self, given: Mapping[str, Series], kept: dict[str, SymbolState]) -> None:
        stored, series = self._stored, list(given.values())
        lead_ins, before = zip(*map(stored.lead_in, series), strict=True)
        wholes, states = stored.extended(lead_ins, series), np.stack(before)
        if begun := [index for index, one in enumerate(wholes) if len(complete(one))]:
            counts = [len(series[index]) for index in begun]
            states[begun] = stored.market([wholes[index] for index in begun], counts, states[begun]).state
        symbols = {
            key: self._starting(key, whole[-stored.kept_bars :], features)
            for key, whole, features in zip(given, wholes, states, strict=True)
        }
        state = State(symbols | kept, self._state.totals)
        latest = state.last_time
        current = {key: one for key, one in symbols.items() if key not in kept and one.history.time[-1] == latest}
        holes = guards.hole_warning(stored, [one.history for one in current.values()])
        _warn_of(*guards.unlike_training(stored, series), holes, self._too_short(current.values()))
        self._state, self._warned = state, self._warned & kept.keys() | current.keys()

    def _before(self, arrival: Arrival) -> State:
        """Give what the new bars follow: a state that has all their symbols, and with the splits and dividends done."""
        stored, symbols, last = self._stored, dict(self._state.symbols), self._state.last_time
        if last is not None and arrival.time <= last:
            now, then = (iso_time(time, stored.zoned) for time in (arrival.time, last))
            raise FoxrlError(
                f"The bar at {now} is not later than the last one, at {then}. Give each finished bar once and in "
                "order, and all those of one time together."
            )
        for key, bar in arrival.bars.items():
            if key not in symbols or not len(symbols[key].history):
                symbols[key] = self._starting(key, *stored.lead_in(bar))
                continue
            for dividend in arrival.dividends.get(key, ()):
                symbols[key] = symbols[key].after_dividend(dividend)
            if key in arrival.splits:
                symbols[key] = symbols[key].after_split(arrival.splits[key])
        return State(symbols, self._state.totals)

    def _with_bars(self, before: State, arrival: Arrival) -> State:
        stored, symbols = self._stored, {}
        new = [arrival.bars.get(key) or no_bars(key, len(stored.columns)) for key in before.symbols]
        histories = stored.extended([one.history for one in before.symbols.values()], new)
        for (key, one), bar, history in zip(before.symbols.items(), new, histories, strict=True):
            ends_day = guards.closes_day(stored, history, arrival.ends_day) if len(bar) else one.ends_day
            symbols[key] = SymbolState(history, one.features, one.position, ends_day)
        return State(symbols, before.totals)

    def _too_short(self, symbols: Iterable[SymbolState]) -> str | None:
        return guards.too_short(self._stored, {one.history.symbol: one.bars_seen for one in symbols})


def _warn_of(*found: str | None) -> None:
    """Warn in the name of whoever called a public method, two calls up."""
    for warning in dict.fromkeys(filter(None, found)):
        warnings.warn(one_line(warning), stacklevel=4)
