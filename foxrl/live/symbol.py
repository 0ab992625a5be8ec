"""The live session of one symbol, which has an account of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foxrl.data.bars import Bars, Series
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, Record, record
from foxrl.live.bar import finite_number, read_bar, split_ratio
from foxrl.live.decision import Decision, Fill
from foxrl.live.session import Arrival, Report, Session
from foxrl.live.state import IMPOSSIBLE, State, SymbolState
from foxrl.live.symbol_account import SymbolAccount
from foxrl.sim.costs import cost_rows, needs_table
from foxrl.sim.market import MarketData, user_columns
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import dates_of
from foxrl.sim.rules import HOLD, new_account
from foxrl.sim.series import HISTORY, complete, from_table, no_bars
from foxrl.sim.table import blank_table, write_rows
from foxrl.store.policy import StoredPolicy

# At the last close: the account, the action decided there, and the earlier ones that are delayed or waiting. An
# account has started once it has had a bar.
_POSITION = np.dtype([("account", DTYPES["Account"]), ("orders", DTYPES["Orders"]), ("action", "i4"), ("started", "?")])
# The last bar, and the history of the one before it.
_ROWS = HISTORY + 1


class RollingMarket(MarketData):
    """One symbol's latest bars in buffers that are built once, which keeps a step short.

    The bars end at its last row, however few they are. Its `series` is only a stand-in for them.
    """

    def __init__(self, stored: StoredPolicy) -> None:
        columns, self._trading = len(stored.feature_names), stored.trading
        blank = from_table("", range(_ROWS), np.ones((_ROWS, 5 + columns)))
        super().__init__(Bars((blank,), stored.feature_names), stored.policy.inputs, history=[_ROWS - 1])
        self._table = blank_table(_ROWS, self.backend) | {"bars": self.bars}
        self._table["columns"] = self.backend.zeros((_ROWS, columns), np.float32)
        self._costs = self.backend.zeros(_ROWS, "Costs")
        self._has_costs, self._dated = False, np.datetime64("NaT", "m")

    def cost_table(self, trading: TradingOptions) -> Buffer | None:
        return self._costs if self._has_costs else None

    def show(self, history: Series, end_days: tuple[bool, bool], state: Record) -> None:
        """Compute the last bar's features, given whether it and the one before end their days, and the state before."""
        history, arrays = history[-_ROWS:], {name: buffer.read() for name, buffer in self._table.items()}
        first = _ROWS - len(history)
        arrays["bars"]["elapsed_days"][first] = arrays["changes"][first] = 0  # a first bar has none
        write_rows(history, first, arrays["bars"], arrays)
        arrays["bars"]["ends_day"][-2:] = end_days
        if self.spec.columns:
            arrays["columns"][first:] = user_columns(history.features)
        self._has_costs = needs_table(self._trading, history, self.source.feature_names)
        if self._has_costs:
            self._costs.read()[first:] = cost_rows(self._trading, history, self.source.feature_names)
        # A Date has nothing finer than an hour, and no market's hours or days begin within a minute.
        step = "M8[m]" if history.venue.zone or history.venue.day_start_ns else "M8[h]"
        if (dated := history.time[-1].astype(step)) != self._dated:
            self.panels[0].schedule.buffer(self.backend, "dates").write(dates_of(history.time[-1:], history.venue))
            self._dated = dated
        self.state = self._compute(self._table, state.reshape(1))


class SymbolSession(Session[Decision]):
    """It trades `symbol`, or else the first symbol that a bar names."""

    def __init__(self, stored: StoredPolicy, symbol: str = "") -> None:
        super().__init__(stored)
        self._key, self._market, self._account = symbol, RollingMarket(stored), SymbolAccount(stored)
        blank = no_bars(symbol, len(stored.feature_names)), np.zeros((), stored.feature_states.dtype)
        self._state.symbols[symbol] = SymbolState(*blank, self._flat_position)
        self._value = 0.0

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

    def values(self) -> dict[str, float]:
        return dict.fromkeys(self.symbols, self._value)

    def _trade(self, before: State, now: State, arrival: Arrival) -> tuple[State, Decision, list[Fill]]:
        key, market, account, report = self._key, self._market, self._account, arrival.report
        last, one = before.symbols[key], now.symbols[key]
        begun = complete(one.history) if "features" in self._stored.code or self._stored.lags else one.history
        # Until its lagged and computed features have begun, each bar stands alone, and the policy is warming up.
        shown = begun or replace(one.history[-1:], features=np.nan_to_num(one.history.features[-1:]))
        market.show(shown, (last.ends_day, one.ends_day), one.features)
        bar = account.priced_bar(market, -1, shown)
        earlier = account.priced_bar(market, -2, shown[:-1]) if len(shown) > 1 else bar
        position, fills = last.position, []
        if not position["started"]:  # so it earns no interest for the time before
            bar = bar._replace(bar=bar.bar.copy())
            bar.bar["elapsed_days"] = 0
        if report is not None:
            position = account.reported(position, earlier, bar, report, key in arrival.accepted)
        elif len(shown) > 1:
            position, fills = account.run("advance_account", position, earlier, bar), account.fills(shown.symbol, bar)
        decision = account.decide(market, 0, shown, position)
        position = np.array((position["account"], position["orders"], decision.action, True), _POSITION)
        closed = position["account"]
        if report is None and self._stored.trading.fill == "close":  # the next step books that fill
            closed = account.run("preview_close", position, bar)["account"]
            decision = replace(decision, equity=float(closed["equity"]))
            fills += account.fills(shown.symbol, bar)
        self._value = float(closed["units"] * shown.close[-1])
        after = one._replace(features=market.state[0] if begun else one.features, position=position)
        return State({key: after}, now.totals), decision, fills

    def due(self, decision: Decision) -> Decision:
        """Give the latest step's decision with the order to place now. Under env.delay that is an earlier one."""
        one = self._state.symbols[self._key]
        return self._account.due(decision, one.position, self._account.priced_bar(self._market, -1, one.history))

    def _flat_account(self, cash: float) -> tuple[Record, Record]:
        return np.array((new_account(cash), record("Orders"), HOLD, False), _POSITION), np.zeros((), np.dtype([]))

    def _has_order(self, position: Record) -> bool:
        return bool(position["action"] or position["orders"]["due"] or position["orders"]["delayed"].any())

    def _keyed(self, symbols: Sequence[SymbolState]) -> dict[str, SymbolState]:
        (one,), count = symbols, self._stored.trading.action_count
        actions = np.r_[one.position["action"], one.position["orders"]["due"], one.position["orders"]["delayed"]]
        if one.position["account"]["peak"] <= 0 or actions.min() < 0 or actions.max() >= count:
            raise ValueError(IMPOSSIBLE)
        return {self._key: one._replace(history=self._named(one.history))}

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
        series = bars.series[0] if "symbol" in bars.columns else replace(bars.series[0], symbol="")
        return {self._key: self._named(series)}

    def _named(self, series: Series) -> Series:
        own = self._state.symbols[self._key].history.symbol
        if own and series.symbol not in ("", own):
            raise FoxrlError(
                f"This policy trades {own}, and was given {series.symbol}. Load one policy for each symbol."
            )
        return series if series.symbol else replace(series, symbol=own)

    def __reduce__(self) -> tuple[Any, ...]:
        # The market and the account hold addresses, so a copy needs its own.
        kept = {name: getattr(self, name) for name in ("_state", "_warned", "_reported", "_value")}
        return SymbolSession, (self._stored, self._key), kept
