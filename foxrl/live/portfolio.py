"""A portfolio's trained policy, which takes one time's bars of all its symbols. docs/policy.md is the reference."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP
from foxrl.live.bar import finite_number, read_history
from foxrl.live.decision import Fill
from foxrl.live.guards import check_follows, closes_day, hole_warnings, overnight_warning, split_ratio, warn_of
from foxrl.live.history import bars_seen, lead_in, other_bar_length, remembered, too_short, unlike_training
from foxrl.live.portfolio_bars import read_bars
from foxrl.live.portfolio_decision import PortfolioDecision
from foxrl.live.portfolio_state import PortfolioState, SymbolState
from foxrl.live.portfolio_step import Arrival, Report, Step
from foxrl.live.state import reading_state, write_state
from foxrl.store.known_events import precedent_for
from foxrl.store.policy import StoredPolicy


class PortfolioPolicy:
    """The symbols' recent bars, their one account, and the decisions. A call that raises changes nothing."""

    def __init__(self, stored: StoredPolicy) -> None:
        self._stored, self._state = stored, PortfolioState.flat({}, stored.trading.cash)
        self._warned: frozenset[str] = frozenset()  # of a short history
        self._fills: list[Fill] = []

    @property
    def history_bars(self) -> int:
        """How many bars of a symbol it needs to have seen, to decide as it would with all earlier ones."""
        return self._stored.history_bars

    @property
    def fills(self) -> list[Fill]:
        """Those that the latest `step` simulated."""
        return self._fills

    def step(
        self,
        bars: Any,
        *,
        units: Mapping[str, float] | None = None,
        fill_prices: Mapping[str, float] | None = None,
        equity: float | None = None,
        ended: Collection[str] = (),
        accept_jump: bool | Collection[str] = False,
        split: Mapping[str, float] | None = None,
        ends_day: bool | None = None,
    ) -> PortfolioDecision:
        """Takes one time's finished bars, settles the last orders in them, and decides at their close.

        Args:
            bars: A DataFrame with a row for each symbol, a list of bars, or a dict of them by symbol.
            units: The real positions at the close, by symbol; one that is left out is flat. Without it, fills are
                simulated.
            fill_prices: The mean price at which each position changed. Not needed with `equity`.
            equity: The real equity at the close. Only with `units`.
            ended: The symbols that will have no further bar. They are closed at their last one.
            accept_jump: The symbols whose bars are right, however far they are from the last ones; True for all.
            split: By symbol, the new shares for each old one, if this is its first bar after a split.
            ends_day: With env.flat_overnight, whether these are the day's last bars. By default, the clock says.
        """
        stored, new = self._stored, read_bars(bars, self._stored, list(self._state.symbols or self._stored.seen))
        accepted = set(new) if accept_jump is True else _among(accept_jump or (), new, "accept_jump")
        report, arrival = _report(units, fill_prices, equity, bool(accepted)), self._arrival(new, ended, ends_day)
        days = self._days_until(arrival.time)
        before = self._state_before(new, {} if split is None else _by_symbol(split, "split"))
        for name in sorted(set(new) - accepted):
            check_follows(stored, before.symbols[name].history, new[name])
        state, decision, fills = Step(stored, before, arrival, days).run(report)

        after = {name: state.symbols[name] for name in new}
        short = set(decision.short_history) - set(decision.warming_up) - self._warned
        # A real position at a day's last bar was to be closed then, and no bar can show that it was not.
        held = {name: float(before.symbols[name].holding["account"]["units"]) for name in new if report is None}
        warn_of(
            *(other_bar_length(stored, one.history) for one in after.values() if len(one.history) == WARMUP + 1),
            hole_warnings(stored, [after[name].history for name in decision.after_hole], only_new=True),
            next(filter(None, (overnight_warning(stored, after[name].history, held[name]) for name in held)), None),
            too_short(stored, {name: bars_seen(after[name].history, after[name].memory) for name in sorted(short)}),
        )
        self._state, self._fills, self._warned = state, fills, self._warned | short
        return decision

    def warm_up(self, bars: Any) -> None:
        """Replaces the history with `bars` (Bars, a path or a DataFrame), and trades none of them."""
        positions = [one.holding for one in self._state.symbols.values()]
        if any(one["account"]["units"] or (one["waits"] and one["wanted"]) for one in positions):
            raise FoxrlError(
                "The policy has a position or an order, which new history would leave unsettled. Give it the missed "
                "bars with step, or call reset() first."
            )
        series = read_history(bars, self._stored).series
        histories, memories = remembered(self._stored, series)
        symbols = {one.symbol: SymbolState.flat(one, memory) for one, memory in zip(histories, memories, strict=True)}
        state = PortfolioState.flat(symbols, float(self._state.standing["equity"]))
        current = {name: one for name, one in symbols.items() if one.history.time[-1] == state.last_time}
        seen = {name: bars_seen(one.history, one.memory) for name, one in current.items()}
        holes = hole_warnings(self._stored, [one.history for one in current.values()])
        warn_of(*unlike_training(self._stored, series), holes, too_short(self._stored, seen))
        self._state, self._warned = state, frozenset(current)

    def reset(self, cash: float | None = None) -> None:
        """Makes the account flat, with no order and with `cash` (by default the run's). The history stays."""
        trading = self._stored.trading
        if cash is not None:
            trading = replace(trading, cash=finite_number(cash, "cash"))
            trading.check()
        self._state = PortfolioState.flat(self._state.symbols, trading.cash)

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes the history, the account and the outstanding orders as JSON. A crash leaves the old file whole."""
        write_state(Path(path), self._stored, self._content())

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Goes on from where `save_state` was called, by this run's policy or by one that it was refitted from."""
        with reading_state(Path(path), self._stored) as content:
            self._restore(content)

    def _content(self) -> dict[str, Any]:
        return self._state.content(self._stored)

    def _restore(self, content: dict[str, Any]) -> None:
        self._state = PortfolioState.read(content, self._stored)

    def _histories(self) -> dict[str, Series]:
        return {name: one.history for name, one in self._state.symbols.items()}

    def _units(self) -> dict[str, float]:
        return {name: float(one.holding["account"]["units"]) for name, one in self._state.symbols.items()}

    def _add_symbols(self, series: Sequence[Series]) -> None:
        """Gives those that it does not know yet their histories. The others are needed for the inputs across them."""
        pairs = zip(*remembered(self._stored, series), strict=True)
        symbols = {history.symbol: SymbolState.flat(history, memory) for history, memory in pairs}
        self._state = replace(self._state, symbols=symbols | self._state.symbols)

    def __repr__(self) -> str:
        last = self._state.last_time
        when = "no bars yet" if last is None else f"last bars {iso_time(last, self._stored.zoned)}"
        return f"PortfolioPolicy({len(self._state.symbols)} symbols, {when})"

    def _arrival(self, new: Mapping[str, Series], ended: Collection[str], ends_day: bool | None) -> Arrival:
        stored = self._stored
        known = {name: precedent_for(stored.precedents, bar) for name, bar in new.items()}
        last = {name for name, one in known.items() if one is not None and one["ends_symbol"]}
        if ends_day is None:
            goes_flat = {name for name, bar in new.items() if closes_day(stored, bar)}
        else:
            goes_flat = set(new if ends_day and stored.trading.flat_overnight else ())
        return Arrival(new, last | _among(ended, [*new, *self._state.symbols], "ended"), goes_flat)

    def _days_until(self, time: np.datetime64) -> float:
        last, zoned = self._state.last_time, self._stored.zoned
        if last is not None and time <= last:
            raise FoxrlError(
                f"The bars at {iso_time(time, zoned)} are not later than the last ones, at {iso_time(last, zoned)}. "
                "Give all the bars of each time together, once, and in order."
            )
        return 0.0 if last is None else float((time - last) / np.timedelta64(1, "D"))

    def _state_before(self, new: Mapping[str, Series], splits: Mapping[str, float]) -> PortfolioState:
        """What the new bars follow: it has all their symbols, and the splits are done."""
        symbols = dict(self._state.symbols)
        for name in _among(splits, new, "split") & set(symbols):
            symbols[name] = symbols[name].after_split(split_ratio(splits[name], f"split[{name!r}]"))
        for name in set(new) - set(symbols):
            symbols[name] = SymbolState.flat(*lead_in(self._stored, new[name]))
        return replace(self._state, symbols=symbols)


def _among(given: Collection[str], new: Collection[str], what: str) -> set[str]:
    names = {given} if isinstance(given, str) else set(map(str, given))
    if missing := names - set(new):
        raise FoxrlError(f"{what}= names {min(missing)}, which has no bar here. Give it with that symbol's bar.")
    return names


def _report(units: Any, fill_prices: Any, equity: Any, may_ruin: bool) -> Report | None:
    if units is None:
        if fill_prices is not None or equity is not None:
            raise FoxrlError("fill_prices and equity describe the real positions. Give those too, as units=.")
        return None
    prices = {} if fill_prices is None else _by_symbol(fill_prices, "fill_prices")
    if min(prices.values(), default=1) <= 0:
        raise FoxrlError(f"fill_prices holds {min(prices.values()):g}. Give prices above zero.")
    return Report(
        _by_symbol(units, "units"), prices, equity if equity is None else finite_number(equity, "equity"), may_ruin
    )


def _by_symbol(given: Any, what: str) -> dict[str, float]:
    if not isinstance(given, Mapping | pd.Series):
        raise FoxrlError(f"{what} is {given!r:.60}. Give a dict by symbol.")
    return {str(name): finite_number(value, f"{what}[{name!r}]") for name, value in given.items()}
