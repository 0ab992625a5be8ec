"""A trained policy that takes one bar at a time. docs/policy.md is the reference."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.data.bars import Bars, Series
from foxrl.data.calendar import iso_time
from foxrl.envs.rules import HOLD, new_account
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP, Record, record
from foxrl.policy.bar import finite_number, read_bar, read_history
from foxrl.policy.decider import Decider, Shown
from foxrl.policy.decision import Decision
from foxrl.policy.history import (
    HISTORY,
    bars_seen,
    blank_memory,
    from_table,
    joined,
    lead_in,
    other_bar_length,
    other_inputs,
    remembered,
    table_width,
    too_short,
)
from foxrl.policy.portfolio import PortfolioPolicy
from foxrl.policy.reported_fills import with_equity, with_fill
from foxrl.policy.state import LiveState
from foxrl.policy.stored import StoredPolicy


def load_policy(
    run_dir: str | os.PathLike[str], *, symbol: str | None = None, network: str | None = None
) -> "Policy | PortfolioPolicy":
    """The policy of a run or a study, flat and with no history. It runs on the CPU.

    Args:
        run_dir: The folder that `foxrl train` or `foxrl study` wrote.
        symbol: The one symbol that it will trade. By default, the first that a bar names.
        network: The run's `agent.network`, if it had one. Giving it allows that code to be imported.
    """
    stored = StoredPolicy.load(Path(run_dir).expanduser(), network)
    if stored.shared and symbol is not None:
        raise FoxrlError(f"{run_dir} holds a portfolio's policy, which trades all its symbols. Leave symbol= out.")
    return PortfolioPolicy(stored) if stored.shared else Policy(stored, symbol)


class Policy:
    """One symbol's recent bars and account, and the decisions that follow. A call that raises changes nothing."""

    _state: LiveState
    _shown: Shown | None  # the last bar, as the kernels saw it

    def __init__(self, stored: StoredPolicy, symbol: str | None = None) -> None:
        self._stored, self._decider, self._warned = stored, Decider(stored), False
        nothing = from_table(symbol or "", [], np.empty((0, table_width(stored))))
        self._adopt(LiveState(nothing, new_account(stored.trading.cash), 0, record("Orders"), blank_memory(stored)))

    @property
    def history_bars(self) -> int:
        """How many bars it needs to have seen, to decide as it would with all earlier ones."""
        return self._stored.history_bars

    def step(
        self, bar: Any, *, units: float | None = None, fill_price: float | None = None, equity: float | None = None
    ) -> Decision:
        """Takes a finished bar, settles the last decision in it, and decides at its close.

        Args:
            bar: A dict, pandas Series, named tuple or one-row DataFrame with the time, prices, volume and features.
            units: The real position at the close, below zero if short. Without it, fills are simulated.
            fill_price: The mean price at which `units` changed during the bar. Needed only if it did.
            equity: The real equity at the close, if it is known. Only with `units`.
        """
        state, new = self._state, read_bar(bar, self._stored)
        new = replace(new, symbol=self._symbol_for(new.symbol))
        if len(state.history):
            self._check_order(new)
        earlier, memory = (state.history, state.memory) if len(state.history) else lead_in(self._stored, new)
        history, before = joined(earlier, new)[-HISTORY:], self._shown
        if len(state.history) == WARMUP and (warning := other_bar_length(self._stored, history)):
            warnings.warn(warning, stacklevel=2)

        shown = self._decider.show(history)
        memory = self._decider.describe(new.time, memory)
        if before and self._stored.trading.flat_overnight:
            before = before._replace(bar=before.bar.copy())
            before.bar["ends_day"] = new.time[0].astype("M8[D]") != earlier.time[-1].astype("M8[D]")
        account, orders = state.account, state.orders
        if units is not None:
            account, orders = self._reported(before or shown, shown, finite_number(units, "units"), fill_price, equity)
        elif fill_price is not None or equity is not None:
            raise FoxrlError("fill_price and equity describe the real position. Give that too, as units=.")
        elif before:
            after = self._decider.trade("advance_account", account, before, state.action, shown, orders=orders)
            account, orders = after["account"], after["orders"]
        short = too_short(self._stored, {history.symbol: bars_seen(history, memory)})
        decision = self._decider.decide(history, shown, account, orders, bool(short))
        if short and not self._warned and not decision.warming_up:
            warnings.warn(short, stacklevel=2)
            self._warned = True
        self._state, self._shown = LiveState(history, account, decision.action, orders, memory), shown
        return decision

    def warm_up(self, bars: Any) -> None:
        """Replaces the history with `bars` (Bars, a path or a DataFrame), and trades none of them."""
        state = self._state
        if state.account["units"] or state.action or state.orders["due"] or state.orders["delayed"].any():
            raise FoxrlError(
                "The policy has a position or an order, which new history would leave unsettled. Give it the missed "
                "bars with step, or call reset() first."
            )
        series = self._own_series(read_history(bars, self._stored))
        for warning in (other_bar_length(self._stored, series), other_inputs(self._stored, series)):
            if warning:
                warnings.warn(warning, stacklevel=2)
        (history,), (memory,) = remembered(self._stored, [series])
        self._adopt(replace(state, history=history, memory=memory))

    def reset(self, cash: float | None = None) -> None:
        """Makes the account flat, with no order and with `cash` (by default the run's). The history stays."""
        trading = self._stored.trading
        if cash is not None:
            trading = replace(trading, cash=finite_number(cash, "cash"))
            trading.check()
        self._state = replace(self._state, account=new_account(trading.cash), action=0, orders=record("Orders"))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes the history, the account and the outstanding order as JSON. A crash leaves the old file whole."""
        self._state.save(Path(path), self._stored)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Goes on from where `save_state` was called, by a policy of the same run."""
        state = LiveState.load(Path(path), self._stored)
        self._adopt(replace(state, history=replace(state.history, symbol=self._symbol_for(state.history.symbol))))

    def __reduce__(self) -> tuple[Any, ...]:
        # The decider holds addresses, so a copy needs its own.
        return Policy, (self._stored,), self._state

    def __setstate__(self, state: LiveState) -> None:
        self._adopt(state)

    def __repr__(self) -> str:
        history = self._state.history
        last = f"last bar {iso_time(history.time[-1], self._stored.zoned)}" if len(history) else "no bars yet"
        return f"Policy({history.symbol or 'any symbol'}, {last}, {float(self._state.account['units']):g} units)"

    def _adopt(self, state: LiveState) -> None:
        self._state = state
        self._shown = self._decider.show(state.history) if len(state.history) else None

    def _symbol_for(self, given: str) -> str:
        own = self._state.history.symbol
        if own and given and given != own:
            raise FoxrlError(f"This policy trades {own}, and was given {given}. Load one policy for each symbol.")
        return own or given

    def _own_series(self, bars: Bars) -> Series:
        own = self._state.history.symbol
        if own in bars.symbols:
            return bars.series[bars.symbols.index(own)]
        if len(bars.series) > 1:
            raise FoxrlError(
                f"{bars.source} has {len(bars.series)} symbols{f', and {own} is not among them' * bool(own)}. Choose "
                f"one with load_policy(..., symbol={bars.symbols[0]!r})."
            )
        # Without a column of symbols, the name is only the file's.
        return replace(bars.series[0], symbol=self._symbol_for(bars.symbols[0] if "symbol" in bars.columns else ""))

    def _check_order(self, new: Series) -> None:
        last, zoned = self._state.history.time[-1], self._stored.zoned
        if new.time[0] <= last:
            raise FoxrlError(
                f"The bar at {iso_time(new.time[0], zoned)} is not later than the last one, at "
                f"{iso_time(last, zoned)}. Give each finished bar once, in order."
            )

    def _reported(
        self, before: Shown, now: Shown, units: float, fill_price: float | None, equity: float | None
    ) -> tuple[Record, Record]:
        """The account and its orders. Stops and targets are the broker's to fill, and its position is never changed."""
        state, trading, decider = self._state, self._stored.trading, self._decider
        due = decider.trade("release_order", state.account, before, state.action, now, orders=state.orders)
        account, held = state.account, float(state.account["units"])
        if abs(units - held) > 1e-9 * abs(held):
            if fill_price is None:
                raise FoxrlError(f"units went from {held:g} to {units:g}. Give the price of that as fill_price=.")
            if (price := finite_number(fill_price, "fill_price")) <= 0:
                raise FoxrlError(f"fill_price is {price:g}. Give a price above zero.")
            booked = decider.trade("book_fill", account, before, int(due["action"]), now, units=units, price=price)
            account = with_fill(booked, held, trading)
        account = decider.trade("mark_reported", account, before, HOLD, now)["account"]
        if equity is not None:
            account = with_equity(account, float(state.account["peak"]), finite_number(equity, "equity"))
        if account["equity"] <= 0 and units:
            raise FoxrlError(
                f"At this bar's close of {float(now.bar['close']):g}, the reported {units:g} units leave an equity of "
                f"{float(account['equity']):,.2f}. If the bar is wrong, give the right one. If not, close the position "
                "at the broker, and start again with reset(cash=...)."
            )
        return account, due["orders"]
