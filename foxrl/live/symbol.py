"""The live session of one symbol, which has an account of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foxrl.data.bars import Bars, Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import DTYPES, Record
from foxrl.live.bar import finite_number, read_bar, split_ratio
from foxrl.live.decision import Decision, Fill
from foxrl.live.rolling_market import RollingMarket
from foxrl.live.session import Arrival, Report, Session
from foxrl.live.state import IMPOSSIBLE, State, SymbolState
from foxrl.live.symbol_account import SymbolAccount, priced_bar
from foxrl.sim.accounts import Accounts
from foxrl.sim.market import MarketData
from foxrl.sim.rules import new_account
from foxrl.sim.series import complete, no_bars
from foxrl.sim.simulator import Orders
from foxrl.store.policy import StoredPolicy

# At the last close: the account, the action decided there, and the earlier ones that are delayed or waiting.
_POSITION = np.dtype([("account", DTYPES["Account"]), ("orders", DTYPES["Orders"]), ("action", "i4")])


class SymbolSession(Session[Decision]):
    """It trades `symbol`, or else the first symbol that a bar names."""

    def __init__(self, stored: StoredPolicy, symbol: str = "") -> None:
        super().__init__(stored)
        self._key, self._market, self._account = symbol, RollingMarket(stored), SymbolAccount(stored)
        blank = no_bars(symbol, len(stored.feature_names)), np.zeros((), stored.feature_states.dtype)
        self._state.symbols[symbol] = SymbolState(*blank, self._flat_position(stored.trading.cash))

    def step(
        self,
        bar: Any,
        *,
        units: float | None = None,
        fill_price: float | None = None,
        equity: float | None = None,
        accept_jump: bool = False,
        split: float | None = None,
        ends_day: bool | None = None,
    ) -> Decision:
        """Take a finished bar, settle the last decision in it, and decide at its close.

        Args:
            bar: A dict, pandas Series, named tuple or one-row DataFrame with the time, prices, volume and features.
            units: The real position at the close, below zero if short. Without it, fills are simulated.
            fill_price: The mean price at which `units` changed during the bar. Needed only if it did.
            equity: The real equity at the close, if it is known. Only with `units`.
            accept_jump: Whether the bar is right, however far it is from the last one.
            split: The new shares for each old one, if this is the first bar after a split.
            ends_day: With env.flat_overnight, whether this is the day's last bar. By default, the clock says.
        """
        key, new, report = self._key, read_bar(bar, self._stored), None
        if units is not None:
            prices = {} if fill_price is None else {key: fill_price}
            report = Report({key: finite_number(units, "units")}, prices, equity)
        elif fill_price is not None or equity is not None:
            raise FoxrlError("fill_price and equity describe the real position. Give that too, as units=.")
        bars, splits = {key: self._named(new)}, {} if split is None else {key: split_ratio(split)}
        return self.advance(Arrival(bars, splits, [key] if accept_jump else [], (), ends_day, report))

    def last_decisions(self, market: MarketData, orders: Orders, traded: Accounts) -> list[Decision]:
        found = []
        for index, (series, own) in enumerate(zip(market.series, traded.each, strict=True)):
            assert own.orders is not None
            decision = self._account.decide(market, index, series, own.account, own.orders)
            found.append(replace(decision, equity=float(own.equity[-1])))  # after any fill at the close
        return found

    def _trade(self, before: State, now: State, arrival: Arrival) -> tuple[State, Decision, list[Fill]]:
        key, market, trading, books = self._key, self._market, self._stored.trading, self._account
        last, one, report = before.symbols[key], now.symbols[key], arrival.report
        begun = complete(one.history)
        # Until its computed features have begun, each bar stands alone, and the policy is warming up.
        shown = begun or replace(one.history[-1:], features=np.nan_to_num(one.history.features[-1:]))
        market.show(shown, (last.ends_day, one.ends_day), one.features)
        bar = priced_bar(market, trading, -1)
        earlier = priced_bar(market, trading, -2) if len(shown) > 1 else bar
        if report is None:
            position, fills = books.simulated(last.position, earlier, bar) if len(shown) > 1 else (last.position, [])
        else:
            given = report.units[key], report.prices.get(key), report.equity, key in arrival.accepted
            position, fills = books.reported(last.position, earlier, bar, *given), []
        decision = books.decide(market, 0, shown, position["account"], position["orders"])
        position = position.copy()
        position["action"] = decision.action
        if report is None and trading.fill == "close":
            equity, at_close = books.filled_at_close(position, bar)
            decision, fills = replace(decision, equity=equity), fills + at_close
        after = replace(one, features=market.state[0] if begun else one.features, position=position)
        return State({key: after}, now.totals), decision, [Fill(one.history.symbol, *fill) for fill in fills]

    def _flat_position(self, cash: float) -> Record:
        position = np.zeros((), _POSITION)
        position["account"] = new_account(cash)
        return position

    def _flat_totals(self, cash: float) -> Record:
        return np.zeros((), np.dtype([]))

    def _has_order(self, position: Record) -> bool:
        return bool(position["action"] or position["orders"]["due"] or position["orders"]["delayed"].any())

    def _keyed(self, symbols: Sequence[SymbolState]) -> dict[str, SymbolState]:
        (one,), count = symbols, self._stored.trading.action_count
        actions = np.r_[one.position["action"], one.position["orders"]["due"], one.position["orders"]["delayed"]]
        if one.position["account"]["peak"] <= 0 or actions.min() < 0 or actions.max() >= count:
            raise ValueError(IMPOSSIBLE)
        return {self._key: replace(one, history=self._named(one.history))}

    def _own_series(self, bars: Bars) -> dict[str, Series]:
        own = self._state.symbols[self._key].history.symbol
        if own in bars.symbols:
            return {self._key: bars.series[bars.symbols.index(own)]}
        if len(bars.series) > 1:
            absent = f", and {own} is not among them" if own else ""
            raise FoxrlError(
                f"{bars.source} has {len(bars.series)} symbols{absent}. Choose one with "
                f"load_policy(..., symbol={bars.symbols[0]!r})."
            )
        # Without a column of symbols, the name is only the file's.
        return {
            self._key: self._named(bars.series[0] if "symbol" in bars.columns else replace(bars.series[0], symbol=""))
        }

    def _named(self, series: Series) -> Series:
        own = self._state.symbols[self._key].history.symbol
        if own and series.symbol not in ("", own):
            raise FoxrlError(
                f"This policy trades {own}, and was given {series.symbol}. Load one policy for each symbol."
            )
        return series if series.symbol else replace(series, symbol=own)

    def __reduce__(self) -> tuple[Any, ...]:
        # The market and the account hold addresses, so a copy needs its own.
        return SymbolSession, (self._stored, self._key), {"_state": self._state, "_warned": self._warned}

    def __repr__(self) -> str:
        one, last = self._state.symbols[self._key], self._state.last_time
        when = "no bars yet" if last is None else f"last bar {iso_time(last, self._stored.zoned)}"
        return f"Policy({one.history.symbol or 'any symbol'}, {when}, {one.units:g} units)"
