"""A portfolio's trained policy, which takes one time's bars of all its symbols. docs/portfolios.md is the reference."""

import os
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from foxrl.data.bars import Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP, record
from foxrl.policy.bar import finite_number, read_bar, read_history
from foxrl.policy.history import bars_seen, other_bar_length, other_inputs, remembered, too_short
from foxrl.policy.portfolio_decision import PortfolioDecision
from foxrl.policy.portfolio_state import PortfolioState, SymbolState
from foxrl.policy.portfolio_step import Report, Step
from foxrl.policy.stored import StoredPolicy


class PortfolioPolicy:
    """The symbols' recent bars, their one account, and the decisions that follow. A call that raises changes nothing."""

    def __init__(self, stored: StoredPolicy) -> None:
        self._stored, self._warned = stored, False
        self._state = PortfolioState({}, stored.trading.cash, record("Standing", equity=stored.trading.cash))

    @property
    def history_bars(self) -> int:
        """How many bars of a symbol it needs to have seen, to decide as it would with all earlier ones."""
        return self._stored.history_bars

    def step(
        self,
        bars: Any,
        *,
        units: Mapping[str, float] | None = None,
        fill_prices: Mapping[str, float] | None = None,
        equity: float | None = None,
        ended: Collection[str] = (),
    ) -> PortfolioDecision:
        """Takes one time's finished bars, settles the last orders in them, and decides at their close.

        Args:
            bars: A DataFrame with a row for each symbol, a list of bars, or a dict of them by symbol.
            units: The real positions at the close, by symbol; one that is left out is flat. Without it, fills are
                simulated.
            fill_prices: The mean price at which each position changed. Not needed with `equity`.
            equity: The real equity at the close. Only with `units`.
            ended: The symbols whose last bar this is. They are closed, and forgotten once they are flat.
        """
        new, last = self._read(bars), self._state.last_time
        time = next(iter(new.values())).time[0]
        if last is not None and time <= last:
            raise FoxrlError(
                f"The bars at {iso_time(time, self._stored.zoned)} are not later than the last ones, at "
                f"{iso_time(last, self._stored.zoned)}. Give all the bars of each time together, once, and in order."
            )
        if missing := set(ended) - set(new):
            raise FoxrlError(
                f"ended= names {min(missing)}, which has no bar here. Give it with that symbol's last bar."
            )
        if units is None and (fill_prices is not None or equity is not None):
            raise FoxrlError("fill_prices and equity describe the real positions. Give those too, as units=.")
        report = None
        if units is not None:
            prices = _by_symbol(fill_prices if fill_prices is not None else {}, "fill_prices")
            if min(prices.values(), default=1) <= 0:
                raise FoxrlError(f"fill_prices holds {min(prices.values()):g}. Give prices above zero.")
            report = Report(
                _by_symbol(units, "units"), prices, None if equity is None else finite_number(equity, "equity")
            )
        state, decision = Step(self._stored, self._state, new, ended).run(report)
        seen = {name: bars_seen(one.history, one.memory) for name, one in state.symbols.items()}
        if not self._warned and (
            short := too_short(self._stored, {name: count for name, count in seen.items() if count > WARMUP})
        ):
            warnings.warn(short, stacklevel=2)
            self._warned = True
        self._state = state
        return decision

    def warm_up(self, bars: Any) -> None:
        """Replaces the history with `bars` (Bars, a path or a DataFrame), and trades none of them."""
        holdings = [one.holding for one in self._state.symbols.values()]
        if any(one["account"]["units"] or (one["waits"] and one["wanted"]) for one in holdings):
            raise FoxrlError(
                "The policy has a position or an order, which new history would leave unsettled. Give it the missed "
                "bars with step, or call reset() first."
            )
        series = read_history(bars, self._stored).series
        found = [check(self._stored, one) for check in (other_bar_length, other_inputs) for one in series]
        for warning in dict.fromkeys(filter(None, found)):
            warnings.warn(warning, stacklevel=2)
        histories, memories = remembered(self._stored, series)
        equity = float(self._state.standing["equity"])
        symbols = {one.symbol: SymbolState.flat(one, memory) for one, memory in zip(histories, memories, strict=True)}
        self._state = PortfolioState(symbols, equity, record("Standing", equity=equity))

    def reset(self, cash: float | None = None) -> None:
        """Makes the account flat, with no order and with `cash` (by default the run's). The history stays."""
        trading = self._stored.trading
        if cash is not None:
            trading = replace(trading, cash=finite_number(cash, "cash"))
            trading.check()
        symbols = {name: SymbolState.flat(one.history, one.memory) for name, one in self._state.symbols.items()}
        self._state = PortfolioState(symbols, trading.cash, record("Standing", equity=trading.cash))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes the history, the account and the outstanding orders as JSON. A crash leaves the old file whole."""
        self._state.save(Path(path), self._stored)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Goes on from where `save_state` was called, by a policy of the same run."""
        self._state = PortfolioState.load(Path(path), self._stored)

    def __repr__(self) -> str:
        last = self._state.last_time
        when = "no bars yet" if last is None else f"last bars {iso_time(last, self._stored.zoned)}"
        return f"PortfolioPolicy({len(self._state.symbols)} symbols, {when})"

    def _read(self, bars: Any) -> dict[str, Series]:
        named: list[tuple[Any, Any]]
        if isinstance(bars, pd.DataFrame):
            by_index = "symbol" not in map(str.lower, map(str, bars.columns)) and not isinstance(
                bars.index, pd.DatetimeIndex | pd.RangeIndex
            )
            named = [(label if by_index else "", row) for label, row in bars.iterrows()]
        elif isinstance(bars, Mapping) and all(isinstance(one, Mapping | pd.Series | tuple) for one in bars.values()):
            named = list(bars.items())
        else:
            named = [("", bar) for bar in (bars if isinstance(bars, list) else [bars])]
        found: dict[str, Series] = {}
        for label, bar in named:
            one = read_bar(bar, self._stored)
            name = one.symbol or str(label) or self._only_symbol(len(named))
            if name in found:
                raise FoxrlError(f"There are two bars of {name}. Give one time's bars; for history, use warm_up.")
            found[name] = replace(one, symbol=name)
        if len({one.time[0] for one in found.values()}) != 1:
            raise FoxrlError(
                f"The bars are of {len({one.time[0] for one in found.values()})} times. Give those of one."
            )
        return found

    def _only_symbol(self, bars: int) -> str:
        known = list(self._state.symbols or self._stored.seen)
        if bars > 1 or len(known) > 1:
            raise FoxrlError("A bar has no symbol. Add a field `symbol`, or give a dict of bars by symbol.")
        return known[0]


def _by_symbol(given: Any, what: str) -> dict[str, float]:
    if not isinstance(given, Mapping | pd.Series):
        raise FoxrlError(f"{what} is {given!r:.60}. Give a dict by symbol.")
    return {str(name): finite_number(value, f"{what}[{name!r}]") for name, value in given.items()}
