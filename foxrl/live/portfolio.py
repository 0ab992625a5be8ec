"""The live session of a portfolio, whose symbols share one account."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Series
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import DTYPES, Record
from foxrl.live.bar import finite_number, read_bars, split_ratio
from foxrl.live.decision import Fill, PortfolioDecision
from foxrl.live.portfolio_step import TOTALS, Step
from foxrl.live.session import Arrival, Report, Session
from foxrl.live.state import State, SymbolState
from foxrl.sim.series import complete


class PortfolioSession(Session[PortfolioDecision]):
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
        """Take one time's finished bars, settle the last orders in them, and decide at their close.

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
        new = read_bars(bars, self._stored, list(self._state.symbols or self._stored.seen))
        accepted = set(new) if accept_jump is True else _among(accept_jump or (), new, "accept_jump")
        ratios = {} if split is None else _by_symbol(split, "split")
        splits = {name: split_ratio(ratios[name], f"split[{name!r}]") for name in _among(ratios, new, "split")}
        ended = _among(ended, [*new, *self._state.symbols], "ended")
        return self.advance(Arrival(new, splits, accepted, ended, ends_day, _report(units, fill_prices, equity)))

    def _trade(self, before: State, now: State, arrival: Arrival) -> tuple[State, PortfolioDecision, list[Fill]]:
        if any(len(complete(now.symbols[name].history)) for name in arrival.bars):
            return Step(self._stored, now, arrival).run()
        # No symbol's computed features have begun.
        time = pd.Timestamp(arrival.time, tz="UTC" if self._stored.zoned else None)
        units, equity = {name: one.units for name, one in now.symbols.items()}, float(now.totals["snapshot"]["equity"])
        return now, PortfolioDecision(time=time, units=units, equity=equity, warming_up=tuple(arrival.bars)), []

    def _before(self, arrival: Arrival) -> State:
        """Start a replay of the test bars with the stored history of the symbols that have no bar then, too."""
        state, stored = super()._before(arrival), self._stored
        if self._state.symbols or not any(len(one.history) for one in state.symbols.values()):
            return state
        for lead_in, features in zip(stored.lead_ins, stored.feature_states, strict=True):
            history = lead_in[: np.searchsorted(lead_in.time, arrival.time)]
            if len(history) and lead_in.time[-1] != arrival.time:
                state.symbols.setdefault(lead_in.symbol, self._starting(lead_in.symbol, history, features))
        return state

    def _flat_account(self, cash: float) -> tuple[Record, Record]:
        """Lay a position out with the weights that env.delay holds back, and with the policy's own memory."""
        memory, delay = self._stored.policy.memory_type(len(self._stored.feature_names)), self._stored.trading.delay
        fields = [("account", DTYPES["Account"]), ("wanted", "f8"), ("waits", "i4"), ("started", "?")]
        shape = self._stored.policy.simulator.order_shape
        fields += [("levels", DTYPES["Levels"])] * bool(shape)
        position = np.zeros((), [*fields, ("weights", "f8", (delay, *shape)), ("memory", memory)])
        position["weights"] = np.nan
        return position, np.array((cash, (cash, 0, 0, cash, 0, False)), TOTALS)

    def _has_order(self, position: Record) -> bool:
        return bool(position["waits"] and position["wanted"])

    def _warm_up(self, given: Mapping[str, Series], kept: dict[str, SymbolState]) -> None:
        super()._warm_up(given, kept)
        if not kept:  # the profits of the symbols that it had are now cash
            self._state = self._flat(self._state.symbols, float(self._state.totals["snapshot"]["equity"]))

    def _keyed(self, symbols: Sequence[SymbolState]) -> dict[str, SymbolState]:
        if empty := [one.history.symbol for one in symbols if not len(one.history)]:
            raise ValueError(f"the bars of {empty[0]} are missing")
        return {one.history.symbol: one for one in symbols}


def _among(given: Collection[str], new: Collection[str], what: str) -> set[str]:
    names = {given} if isinstance(given, str) else set(map(str, given))
    if missing := names - set(new):
        raise FoxrlError(f"{what}= names {min(missing)}, which has no bar here. Give it with that symbol's bar.")
    return names


def _report(units: Any, fill_prices: Any, equity: Any) -> Report | None:
    if units is None:
        if fill_prices is not None or equity is not None:
            raise FoxrlError("fill_prices and equity describe the real positions. Give those too, as units=.")
        return None
    prices = {} if fill_prices is None else _by_symbol(fill_prices, "fill_prices")
    if min(prices.values(), default=1) <= 0:
        raise FoxrlError(f"fill_prices holds {min(prices.values()):g}. Give prices above zero.")
    return Report(_by_symbol(units, "units"), prices, equity if equity is None else finite_number(equity, "equity"))


def _by_symbol(given: Any, what: str) -> dict[str, float]:
    if not isinstance(given, Mapping | pd.Series):
        raise FoxrlError(f"{what} is {given!r:.60}. Give a dict by symbol.")
    return {str(name): finite_number(value, f"{what}[{name!r}]") for name, value in given.items()}
