"""A trained policy that takes one bar at a time. docs/policy.md is the reference."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.data.bars import Bars, Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP, Record, record
from foxrl.live.bar import finite_number, read_bar, read_history
from foxrl.live.decider import Decider, Shown
from foxrl.live.decision import Decision, Fill
from foxrl.live.guards import (
    account_after_split,
    check_follows,
    closes_day,
    history_after_split,
    hole_warning,
    overnight_warning,
    split_ratio,
    warn_of,
)
from foxrl.live.history import (
    HISTORY,
    bars_seen,
    blank_memory,
    from_table,
    joined,
    lead_in,
    other_bar_length,
    remembered,
    table_width,
    too_short,
    unlike_training,
)
from foxrl.live.portfolio import PortfolioPolicy
from foxrl.live.reported_fills import check_solvent, reported, with_equity
from foxrl.live.state import LiveState, reading_state, write_state
from foxrl.sim.rules import new_account
from foxrl.store.policy import StoredPolicy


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
        self._fills: list[Fill] = []
        nothing = from_table(symbol or "", [], np.empty((0, table_width(stored))))
        self._adopt(LiveState(nothing, new_account(stored.trading.cash), 0, record("Orders"), blank_memory(stored)))

    @property
    def history_bars(self) -> int:
        """How many bars it needs to have seen, to decide as it would with all earlier ones."""
        return self._stored.history_bars

    @property
    def fills(self) -> list[Fill]:
        """Those that the latest `step` simulated."""
        return self._fills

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
        """Takes a finished bar, settles the last decision in it, and decides at its close.

        Args:
            bar: A dict, pandas Series, named tuple or one-row DataFrame with the time, prices, volume and features.
            units: The real position at the close, below zero if short. Without it, fills are simulated.
            fill_price: The mean price at which `units` changed during the bar. Needed only if it did.
            equity: The real equity at the close, if it is known. Only with `units`.
            accept_jump: Whether the bar is right, however far it is from the last one.
            split: The new shares for each old one, if this is the first bar after a split.
            ends_day: With env.flat_overnight, whether this is the day's last bar. By default, the clock says.
        """
        stored, new = self._stored, read_bar(bar, self._stored)
        new = replace(new, symbol=self._symbol_for(new.symbol))
        if units is None and (fill_price is not None or equity is not None):
            raise FoxrlError("fill_price and equity describe the real position. Give that too, as units=.")
        state, before = self._state_before(new, split)
        if not accept_jump:
            check_follows(stored, state.history, new)

        history = joined(state.history, new)[-HISTORY:]
        goes_flat = closes_day(stored, new) if ends_day is None else stored.trading.flat_overnight and ends_day
        shown = self._decider.show(history, goes_flat)
        memory = self._decider.describe(new.time, state.memory)
        short = too_short(stored, {history.symbol: bars_seen(history, memory)})
        if units is None:
            account, orders, fills = self._simulated(state, before, shown, new.symbol)
        else:
            account, orders = reported(self._decider, stored.trading, state, before or shown, shown, units, fill_price)
            account, fills = with_equity(account, state.account, equity), []
            if not accept_jump:
                check_solvent(account, state.account, float(new.close[0]))
        decision = self._decider.decide(history, shown, account, orders, bool(short))
        if units is None and stored.trading.fill == "close":
            filled = self._decider.trade("preview_close", account, shown, decision.action, orders=orders)
            decision = replace(decision, equity=float(filled["account"]["equity"]))
            fills += self._decider.fills(new.symbol)

        warns_of_short = bool(short) and not self._warned and not decision.warming_up
        warn_of(
            other_bar_length(stored, history) if len(self._state.history) == WARMUP else None,
            hole_warning(stored, history, only_new=True) if decision.after_hole else None,
            None if state.ends_day else overnight_warning(stored, history, float(state.account["units"])),
            short if warns_of_short else None,
        )
        self._state = LiveState(history, account, decision.action, orders, memory, bool(goes_flat))
        self._shown, self._fills, self._warned = shown, fills, self._warned or warns_of_short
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
        (history,), (memory,) = remembered(self._stored, [series])
        short = too_short(self._stored, {history.symbol: bars_seen(history, memory)})
        warn_of(*unlike_training(self._stored, [series]), hole_warning(self._stored, history), short)
        self._adopt(replace(state, history=history, memory=memory, ends_day=closes_day(self._stored, history)))
        self._warned = bool(short)

    def reset(self, cash: float | None = None) -> None:
        """Makes the account flat, with no order and with `cash` (by default the run's). The history stays."""
        trading = self._stored.trading
        if cash is not None:
            trading = replace(trading, cash=finite_number(cash, "cash"))
            trading.check()
        self._state = replace(self._state, account=new_account(trading.cash), action=0, orders=record("Orders"))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes the history, the account and the outstanding order as JSON. A crash leaves the old file whole."""
        write_state(Path(path), self._stored, self._content())

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Goes on from where `save_state` was called, by this run's policy or by one that it was refitted from."""
        with reading_state(Path(path), self._stored) as content:
            self._restore(content)

    def _content(self) -> dict[str, Any]:
        return self._state.content(self._stored)

    def _restore(self, content: dict[str, Any]) -> None:
        state = LiveState.read(content, self._stored)
        self._adopt(replace(state, history=replace(state.history, symbol=self._symbol_for(state.history.symbol))))

    def _histories(self) -> dict[str, Series]:
        history = self._state.history
        return {history.symbol: history} if len(history) else {}

    def _units(self) -> dict[str, float]:
        return {self._state.history.symbol: float(self._state.account["units"])}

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
        self._shown = self._decider.show(state.history, state.ends_day) if len(state.history) else None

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

    def _state_before(self, new: Series, split: float | None) -> tuple[LiveState, Shown | None]:
        """What the new bar follows, and the last bar as the kernels see it."""
        state, zoned, ratio = self._state, self._stored.zoned, 1.0 if split is None else split_ratio(split)
        if not len(state.history):
            history, memory = lead_in(self._stored, new)
            return replace(state, history=history, memory=memory), None
        if new.time[0] <= (last := state.history.time[-1]):
            raise FoxrlError(
                f"The bar at {iso_time(new.time[0], zoned)} is not later than the last one, at "
                f"{iso_time(last, zoned)}. Give each finished bar once, in order."
            )
        if ratio == 1:
            return state, self._shown
        history, account = history_after_split(state.history, ratio), account_after_split(state.account, ratio)
        return replace(state, history=history, account=account), self._decider.show(history, state.ends_day)

    def _simulated(
        self, state: LiveState, before: Shown | None, now: Shown, symbol: str
    ) -> tuple[Record, Record, list[Fill]]:
        """The account and its orders at the new close, and the fills on the way."""
        if before is None:
            return state.account, state.orders, []
        after = self._decider.trade("advance_account", state.account, before, state.action, now, orders=state.orders)
        return after["account"], after["orders"], self._decider.fills(symbol)
