"""`PolicyStrategy`: nautilus's events in, and a policy's orders out."""

import tempfile
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nautilus_trader.model import Bar
from nautilus_trader.model.events import OrderEvent, OrderFilled
from nautilus_trader.trading import Strategy

from foxrl.data.calendar import SECOND_NS
from foxrl.envs.starts import checked_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP
from foxrl.integrations.nautilus.config import PolicyStrategyConfig, bar_types_by_symbol, check_config
from foxrl.integrations.nautilus.execution import Execution
from foxrl.integrations.nautilus.holding import Holding
from foxrl.integrations.nautilus.instruments import checked_instruments, units_a_contract
from foxrl.integrations.nautilus.past import Past, read_file
from foxrl.integrations.nautilus.stepping import Rows, equity_at, step
from foxrl.integrations.nautilus.times import BarClock
from foxrl.live.bar import finite_number
from foxrl.live.decision import Decision, PortfolioDecision
from foxrl.live.guards import JumpError
from foxrl.live.loading import open_session
from foxrl.live.state import reading_state, write_state
from foxrl.store.folder import stored_config
from foxrl.store.policy import StoredPolicy

# How long after the start a bar is not traded while the earlier ones are still to come.
_HISTORY_WAIT_NS = 60 * SECOND_NS
_AFRESH = "Name the file that this strategy wrote as state_path, or a new one to start afresh."


class PolicyStrategy(Strategy):
    """Trades a run's policy, of one symbol or of a portfolio. docs/nautilus.md is the reference.

    `strategy` and `features` are the run's own code, as `foxrl.load_policy` takes it. A subclass may override
    `columns` and `on_decision`.
    """

    def __init__(self, config: PolicyStrategyConfig, strategy: Any = None, features: Any = None) -> None:
        check_config(config)
        super().__init__(config)
        folder = Path(config.run_dir).expanduser()
        stored = StoredPolicy.load(folder, strategy or config.strategy, features or config.features, config.network)
        if (needed := [*stored.columns, *stored.labels.values()]) and type(self).columns is PolicyStrategy.columns:
            raise FoxrlError(
                f"The policy reads {', '.join(needed)}, which nautilus's bars lack. Subclass PolicyStrategy, and give "
                "them from its method columns(bar)."
            )
        self._stored, self._bar_types = stored, bar_types_by_symbol(config, stored)
        self._symbols = {one.instrument_id: name for name, one in self._bar_types.items()}
        timing = config.stamped_at, config.label or stored_config(folder, "run_dir").data.label, config.timezone
        self._clocks = {name: BarClock(stored, name, one, *timing) for name, one in self._bar_types.items()}
        # The policy sees no more of a bar than its training bars had.
        has_volume = stored.has_volume or any(one.volume.any() for one in stored.lead_ins)
        self._shown = ["close", *["open", "high", "low"] * stored.has_ranges, *["volume"] * has_volume]
        self._file = None if config.history is None else read_file(str(config.history), stored, [*self._bar_types])
        self._state_path = None if config.state_path is None else Path(config.state_path).expanduser()
        until = config.accept_jumps_until
        self._accepts_until = None if until is None else checked_time(until, "accept_jumps_until")
        # A live clock calls its timers on a thread of its own.
        self._lock, self._is_sending, self._unsettled = threading.RLock(), False, dict[str, None]()
        self.on_reset()

    @property
    def equity(self) -> float:
        """Give the cash that it began with, plus what its fills have earned at the latest closes, less their fees."""
        return equity_at({}, self._executions, self._cash)

    def columns(self, bar: Bar) -> Mapping[str, Any]:
        """Give a bar's `data.features` by name, and any other field that the policy's `step` reads."""
        return {}

    def on_decision(self, decision: Decision | PortfolioDecision) -> None:
        """Take each decision at a live bar, before its orders are sent."""

    # ---- Starting and stopping

    def on_reset(self) -> None:
        self._session = open_session(self._stored, next(iter(self._bar_types)))
        self._session.reset(self.config.cash)
        self._cash = float(self.config.cash or self._stored.trading.cash)
        self._holdings, self._executions = {name: Holding() for name in self._bar_types}, dict[str, Execution]()
        self._saved_ns = self._started_ns = 0
        self._past: Past | None = None
        self._arrived: Rows = {}
        self._refused: set[str] = set()  # the symbols whose last bar was

    def on_start(self) -> None:
        if self._state_path and self._state_path.exists():
            self._read_state(self._state_path)
        self._started_ns = self.clock.timestamp_ns()
        if self._saved_ns > self._started_ns + _HISTORY_WAIT_NS:
            raise FoxrlError(
                f"The state was saved at {pd.Timestamp(self._saved_ns, tz='UTC')}, which is yet to come by nautilus's "
                "clock. To run a backtest again, leave state_path out or name a new file."
            )
        executions = {
            name: Execution(self, one, self._holdings[name], units_a_contract(self._stored, name, one))
            for name, one in checked_instruments(self.cache, self._bar_types).items()
        }
        for one in executions.values():
            one.book_missed_fills()
            self._check_position(one)
        self._executions, self._arrived = executions, {}
        self._past = Past(self._file, self._stored.hours.bar_ns)
        last = self._last_time() or (self._file and min(one.time[-1] for one in self._file.series))
        for name, bar_type in self._bar_types.items():
            self.request_bars(bar_type, self._clocks[name].request_start(self.clock.utc_now(), last))
            self.subscribe_bars(bar_type)
        self._send(self._bar_types, saves=True)

    def on_resume(self) -> None:
        self.on_start()

    def on_stop(self) -> None:
        """Cancel the entries, which nothing would protect. The position stays, with its stop and its target."""
        with self._lock:
            for name, one in self._executions.items():
                self.unsubscribe_bars(self._bar_types[name])
                one.cancel_entries()
            if self._executions:  # otherwise it never started
                self._write_state(self._state_path)

    def _check_position(self, execution: Execution) -> None:
        own, shown = execution.holding.units, execution.held_by_nautilus()
        if own != shown and self.config.trust_positions is None:
            raise FoxrlError(
                f"By its state the strategy holds {own:g} of {execution.instrument.id}, and nautilus shows {shown:g}. "
                "Nothing was sent. Let the node reconcile, with that instrument in external_order_claims; or see what "
                'the broker holds, and set trust_positions to "state" or "nautilus".'
            )
        if self.config.trust_positions == "nautilus":
            execution.adopt(shown)

    # ---- The state

    def on_save(self) -> dict[str, bytes]:
        with self._lock, tempfile.TemporaryDirectory() as folder:
            self._write_state(path := Path(folder, "state.json"))
            return {"foxrl": path.read_bytes()}

    def on_load(self, state: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "the state in nautilus's cache")).write_bytes(state.get("foxrl", b""))
            self._read_state(path)

    def _write_state(self, path: Path | None) -> None:
        if path:
            holdings = {name: asdict(one) for name, one in self._holdings.items()}
            own = {"cash": self._cash, "saved_ns": str(self.clock.timestamp_ns()), "holdings": holdings}
            write_state(path, self._stored, self._session.content() | own)

    def _read_state(self, path: Path) -> None:
        with reading_state(path, self._stored, _AFRESH) as content:
            holdings = {name: Holding.read(one) for name, one in content["holdings"].items()}
            dropped = {name: one for name, one in holdings.items() if name not in self._bar_types}
            if held := [name for name, one in dropped.items() if one.units]:
                raise FoxrlError(f"{path} has a position in {held[0]}, which bar_types leaves out. Add it.")
            cash = finite_number(content["cash"], "The state's cash") + sum(one.cash for one in dropped.values())
            saved_ns = int(content["saved_ns"])
            self._session.restore(content, content["format_version"])
        self._cash, self._saved_ns = cash, saved_ns
        self._holdings = {name: holdings.get(name, Holding()) for name in self._bar_types}

    # ---- Bars

    def on_historical_data(self, data: Any) -> None:
        if isinstance(data, Bar) and self._past and self._is_own(data):
            row = self._row(data)
            self._past.add(row["symbol"], row, row["time"])

    def on_bar(self, bar: Bar) -> None:
        with self._lock:
            if not self._is_own(bar):
                return
            if self.has_pending_requests() and self.clock.timestamp_ns() < self._started_ns + _HISTORY_WAIT_NS:
                self.on_historical_data(bar)
                return
            row, last = self._row(bar), self._last_time()
            awaited = _time_of(self._arrived) if self._arrived else row["time"]
            if row["time"] > awaited:
                self._decide()
            elif row["time"] < awaited or (last and row["time"].to_datetime64() <= last):
                self.log.warning(f"{bar} came after its time was decided, and is left out. Raise wait_seconds.")
                return
            self._arrived[row["symbol"]] = row
            if len(self._arrived) == len(self._bar_types):
                self._decide()
            elif self._timer_name() not in self.clock.timer_names:
                wait = min(int(self.config.wait_seconds * SECOND_NS), int(0.9 * self._stored.hours.bar_ns))
                self.clock.set_time_alert_ns(self._timer_name(), self.clock.timestamp_ns() + wait, self._on_timer)

    def _is_own(self, bar: Bar) -> bool:
        """Tell its finished bars from their revisions, and from others that a subclass has subscribed to."""
        symbol = self._symbols.get(bar.bar_type.instrument_id)
        return (
            symbol is not None and self._bar_types[symbol].standard() == bar.bar_type.standard() and not bar.is_revision
        )

    def _timer_name(self) -> str:
        return f"{self.id} waits for the bars of {_time_of(self._arrived)}"

    def _on_timer(self, event: Any) -> None:
        with self._lock:
            if self.is_running and self._arrived and event.name == self._timer_name():
                self._decide()

    def _row(self, bar: Bar) -> dict[str, Any]:
        symbol = self._symbols[bar.bar_type.instrument_id]
        row = {name: float(getattr(bar, name)) for name in self._shown}
        return {**row, **self.columns(bar), "symbol": symbol, "time": self._clocks[symbol].time_of(bar.ts_event)}

    def _last_time(self) -> np.datetime64 | None:
        return max((one.history.time[-1] for one in self._session.symbols.values()), default=None)

    def _decide(self) -> None:
        if self._timer_name() in self.clock.timer_names:
            self.clock.cancel_timer(self._timer_name())
        rows, self._arrived = self._arrived, {}
        with self._logging_warnings():
            if self._past:
                self._catch_up(self._past, _time_of(rows))
            decision = self._step(rows)
        if decision:
            self.log.info(repr(decision))
            self.on_decision(decision)
            self._send(self._bar_types, saves=True)

    def _catch_up(self, past: Past, time: pd.Timestamp) -> None:
        """Show the policy the bars before its first live one, and trade none of them."""
        session, is_new = self._session, self._last_time() is None
        if is_new and (file := past.file_before(time)):
            session.warm_up(file)
        missed = past.rows_between(self._last_time(), time)
        if self._last_time() is None and len(missed) > WARMUP:
            session.warm_up(pd.DataFrame([row for rows in missed for row in rows.values()]))
        elif is_new:
            for rows in missed:
                session.step(rows if self._stored.shared else next(iter(rows.values())), accept_jump=True)
            session.reset(self._cash)
        else:
            for rows in missed:
                self._step(rows)
            for one in self._executions.values():
                one.withdraw_entry()
        self._past = None

    def _step(self, rows: Rows) -> Decision | PortfolioDecision | None:
        """Leave out a bar that jumps, as a wrong price. If the symbol's next one does too, only the user can say."""
        time, refused = _time_of(rows), self._refused
        accepts = self._accepts_until is not None and bool(time.to_datetime64() <= self._accepts_until)
        self._refused = refused - rows.keys()
        while rows:
            try:
                return step(self._session, rows, self._executions, self._cash, accepts)
            except JumpError as error:
                if error.symbol in refused:
                    raise FoxrlError(
                        f"{error.fact} So was the bar before it. If the move is real, start again with "
                        f'accept_jumps_until="{(time + pd.Timedelta(days=7)).date()}". After a split, start with a new '
                        'state, adjusted history and trust_positions="nautilus".'
                    ) from None
                self.log.error(error.fact)
                self._refused.add(error.symbol)
                rows = {name: row for name, row in rows.items() if name != error.symbol}
            except FoxrlError:
                if accepts or equity_at(rows, self._executions, self._cash) > 0:
                    raise
                accepts = True  # the bars are no jump, so the ruin is real, and the policy is to close
        return None

    @contextmanager
    def _logging_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            yield
        for one in caught:
            self.log.warning(str(one.message))

    # ---- Orders

    def on_order_event(self, event: OrderEvent) -> None:
        with self._lock:
            if (symbol := self._symbols.get(event.instrument_id)) is None:
                return
            if isinstance(event, OrderFilled):
                self._executions[symbol].on_fill(event)
            self._send([symbol])

    def _send(self, symbols: Iterable[str], saves: bool = False) -> None:
        """Bring some symbols' orders up to date. The state has each order before the venue does, in case of a crash."""
        self._unsettled |= dict.fromkeys(symbols)
        if self._is_sending:  # nautilus may answer within the call that sends
            return
        self._is_sending = True
        try:
            while self._unsettled:
                due, self._unsettled = [self._executions[name] for name in self._unsettled], {}
                orders = [(one, order) for one in due for order in one.next_orders()]
                if orders or saves:
                    self._write_state(self._state_path)
                    saves = False
                # Sales come first, since they free cash.
                for one, order in sorted(orders, key=lambda pair: pair[1].is_buy):
                    one.submit(order)
        finally:
            self._is_sending = False


def _time_of(rows: Rows) -> pd.Timestamp:
    time: pd.Timestamp = next(iter(rows.values()))["time"]
    return time
