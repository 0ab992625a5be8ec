"""One time of a live portfolio, by the kernels of its evaluation: the fills, the policy's weights and the orders."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from foxrl.agents.policy import AccountState
from foxrl.data.bars import Floats
from foxrl.data.splits import Rows
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import DTYPES, WARP, Record
from foxrl.live.decision import Fill, PortfolioDecision
from foxrl.live.guards import (
    IF_RUINED,
    MOST_LEVERAGE,
    OTHER_ACCOUNT,
    check_equity,
    check_fill_price,
    has_hole,
    is_short,
)
from foxrl.live.session import Arrival, Report
from foxrl.live.state import State
from foxrl.sim.instruments import Quoting, quoting, traded_units
from foxrl.sim.market import MarketData
from foxrl.sim.portfolio import SharedAccount, weights_of
from foxrl.sim.series import complete
from foxrl.store.known_events import known_event
from foxrl.store.policy import StoredPolicy

# The cash is the equity less the symbols' profits.
TOTALS = np.dtype([("cash", "f8"), ("snapshot", DTYPES["AccountSnapshot"])])
# The fields of a Position that a session keeps, the last only for a policy that gives levels.
_KEPT = ("account", "wanted", "waits", "levels")


class Step:
    """A market of each symbol's history, in which the new bars are the only time. The state has those bars already."""

    def __init__(self, stored: StoredPolicy, state: State, arrival: Arrival) -> None:
        self._stored, self._state, self._arrival = stored, state, arrival
        # In the run's own order, since sums over the symbols round by it.
        places = {one.symbol: place for place, one in enumerate(stored.lead_ins)}
        begun = [name for name, one in state.symbols.items() if one.bars_seen or len(complete(one.history))]
        self._names = names = sorted(begun, key=lambda name: (places.get(name, len(places)), name))
        symbols, self._present = [state.symbols[name] for name in names], np.isin(names, list(arrival.bars))
        # np.stack would take a millisecond to compare the structs' types.
        states = np.array([one.features for one in symbols], stored.feature_states.dtype)
        self._kept = np.array([one.position for one in symbols], symbols[0].position.dtype)
        self._fields = [name for name in _KEPT if name in (self._kept.dtype.names or ())]
        self._market = market = stored.market([one.history for one in symbols], self._present.tolist(), states)
        self._rows, self._bars = market.starts[1:] - 1, market.bars.read()
        self._quoting = _last_quoting(stored, market)
        events = {name: known_event(stored.events, bar) for name, bar in arrival.bars.items()}
        last = [name for name, event in events.items() if event is not None and event["ends_symbol"]]
        self._ended = self._bars["ends_early"][self._rows] = np.isin(names, [*arrival.ended, *last])
        self._bars["ends_day"][self._rows] = self._present & [one.ends_day for one in symbols]

    def run(self) -> tuple[State, PortfolioDecision, list[Fill]]:
        account, report, kept = self._account(), self._arrival.report, self._kept
        positions = account.buffers["positions"].read()
        if report is None:
            self._close_absent(account)
            account.run(0, 1)
        else:
            self._apply_report(account, report)
        held, weights = positions["account"]["units"].copy(), self._weights(account)
        account.buffers["weights"].read()[self._rows[self._present]] = weights[self._present]
        account.run(1, 2)
        # A simulated account has closed these already. A real one is ordered to.
        closing = (self._ended | account.is_closed_out) & (held != 0)
        positions["wanted"][closing], positions["waits"][closing], positions["levels"]["limit"][closing] = 0, True, 0

        for name in self._fields:
            kept[name] = positions[name]
        kept["started"] = positions["row"] >= 0
        kept["weights"][self._present] = np.hstack([kept["weights"], weights[:, None]])[self._present, 1:]
        symbols = self._state.symbols | {
            name: self._state.symbols[name]._replace(features=self._market.state[index], position=kept[index, ...])
            for index, name in enumerate(self._names)
        }
        totals = np.array((account.arguments["rules"]["cash"], account.buffers["snapshot"].read()), TOTALS)
        decision = portfolio_decision(self._stored, self._market, weights, held, positions, totals["snapshot"])
        return State(symbols, totals), decision, [] if report else self._fills(account)

    def _account(self) -> SharedAccount:
        """Set up the account as the last time left it."""
        market, kept, trading = self._market, self._kept, self._stored.trading
        if self._arrival.report:  # the broker fills the orders, so here they only wait
            trading = replace(trading, fill="open", flat_overnight=False)
        trading = replace(trading, cash=float(self._state.totals["cash"]))
        account = SharedAccount(
            market, market.panels[0], trading, 0, 1, fills=True, has_levels="levels" in self._fields
        )
        latest = self._rows - self._present
        earlier = [one.time[count - 1] for one, count in zip(market.series, market.history, strict=True) if count]
        days = (self._arrival.time - max(earlier, default=self._arrival.time)) / np.timedelta64(1, "D")
        market.panels[0].schedule.buffer(market.backend, "days").write(days)
        account.buffers["snapshot"].write(self._state.totals["snapshot"])
        positions, table = account.buffers["positions"].read(), account.buffers["weights"].read()
        for name in self._fields:
            positions[name] = kept[name]
        positions["row"], positions["first_row"] = np.where(kept["started"], latest, -1), market.starts[:-1]
        rows = latest[:, None] + np.arange(1 - trading.delay, 1)
        table[:], inside = np.nan, rows >= market.starts[:-1, None]
        table[rows[inside]] = kept["weights"][inside]
        return account

    def _weights(self, account: SharedAccount) -> Floats:
        """Ask the policy for each symbol's weight, which is NaN for no order, and keep its memory."""
        kept, stops = self._kept, np.diff(self._market.starts).tolist()
        weights = np.full((len(self._names), *self._stored.policy.simulator.order_shape), np.nan)
        window = tuple(Rows(index, stop - 1, stop) for index, stop in enumerate(stops) if self._present[index])
        kept["memory"][self._ended] = np.zeros((), kept["memory"].dtype)
        state = AccountState(kept["started"], weights=account.held_weights(), memory=kept["memory"].copy())
        decided = self._stored.policy.decide(self._market, window, self._stored.trading, state)
        weights[self._present] = np.concatenate(decided.orders)
        if decided.memory is not None:
            kept["memory"] = decided.memory
        return weights

    def _close_absent(self, account: SharedAccount) -> None:
        """Close, at their last close, the symbols that prove only now to have ended."""
        if not len(gone := np.flatnonzero(self._ended & ~self._present)):
            return
        rows, at_close = self._rows[gone], account.buffers["fills_out"].read()[:, -1]
        closes, held = self._bars["close"][rows], self._kept["account"]["units"][gone]
        at_close["units"][rows], at_close["price"][rows] = -held, closes
        account.book(np.array([(0.0, *fill) for fill in zip(closes, gone, rows, strict=True)], DTYPES["Reported"]))

    def _fills(self, account: SharedAccount) -> list[Fill]:
        by_bar, by_ruin = (account.buffers[name].read() for name in ("fills_out", "ruin_fills_out"))
        pairs = zip(self._names, np.column_stack([by_bar[self._rows], by_ruin]).tolist(), strict=True)
        return [
            Fill(name, float(traded_units(units, per_unit)), float(price * per_price))
            for (name, own), per_unit, per_price in zip(pairs, *self._quoting, strict=True)
            for units, price, _ in own
            if units
        ]

    def _apply_report(self, account: SharedAccount, report: Report) -> None:
        """Let the bars pass with the broker's fills in place of simulated ones. Its positions are never changed."""
        account.module.launch("open_reported", account.arguments, 1, WARP)
        closes, before = self._bars["close"][self._rows], account.buffers["positions"].read()["account"]["units"].copy()
        account.book(self._reported_fills(report, before, closes), "pass_reported")
        units = account.buffers["positions"].read()["account"]["units"]
        equity = account.equity if report.equity is None else report.equity
        check_equity(equity, account.equity)
        if equity <= 0 < self._state.totals["snapshot"]["equity"] and units.any() and not self._arrival.accepted:
            raise FoxrlError(
                f"The reported positions leave an equity of {equity:,.2f}. Nothing has changed. {IF_RUINED}"
            )
        gross, held, ordered = np.abs([units, before, self._kept["wanted"]]) @ closes
        most = MOST_LEVERAGE * max(self._stored.policy.max_gross * equity, equity, ordered)
        if report.equity is None and gross > max(most, held):
            raise FoxrlError(
                f"The reported positions are worth {gross:,.2f}, and the policy's account has {equity:,.2f}. "
                + OTHER_ACCOUNT
            )
        account.arguments["rules"]["cash"] += equity - account.equity
        account.buffers["snapshot"].read()["equity"] = equity

    def _reported_fills(self, report: Report, before: Floats, closes: Floats) -> Record:
        if unknown := {name for name, units in report.units.items() if units} - set(self._names):
            raise FoxrlError(
                f"units= holds {min(unknown)}, of which the policy has had no bar. Give its bars, or leave it out."
            )
        fills = []
        per_unit, per_price = self._quoting
        for index, (name, held) in enumerate(zip(self._names, traded_units(before, per_unit), strict=True)):
            if abs((units := report.units.get(name, 0.0)) - held) <= 1e-9 * abs(held):
                continue
            if report.equity is None and name not in report.prices:
                raise FoxrlError(
                    f"The units of {name} went from {held:g} to {units:g}. Give the price of that in fill_prices=, or "
                    "the account's equity as equity=."
                )
            if name in report.prices and self._present[index]:
                own, what = self._market.series[index], f"fill_prices[{name!r}]"
                last, low, high = np.array([own.close[-2:][0], own.low[-1], own.high[-1]]) * per_price[index]
                check_fill_price(report.prices[name], last, low, high, what)
            price = report.prices[name] / per_price[index] if name in report.prices else closes[index]
            fills.append((units / per_unit[index], price, index, self._rows[index]))
        return np.array(fills, DTYPES["Reported"])


def _last_quoting(stored: StoredPolicy, market: MarketData) -> Quoting:
    """Give the Quoting of each symbol's last bar."""
    each = [quoting(stored.trading, one, market.source.feature_names) for one in market.series]
    return Quoting(np.array([one.units[-1] for one in each]), np.array([one.price[-1] for one in each]))


def _levels(positions: Record) -> dict[str, Any]:
    """Give the limits of the orders that wait, and the stops and targets once they have filled. 0 is none."""
    account, ordered, wanted, waits = (positions[name] for name in ("account", "levels", "wanted", "waits"))
    limits = np.where(waits & (wanted != account["units"]), ordered["limit"], 0)
    opens, closes = waits & (np.sign(wanted) != np.sign(account["units"])), waits & (wanted == 0)
    # A limit order may not fill, so the position that it would close keeps its own.
    each = {
        name: np.select([closes > 0, opens > 0], [account[name] * (limits > 0), ordered[name]], account[name])
        for name in ("stop", "target")
    }
    return {"limits": limits, "stops": each["stop"], "targets": each["target"]}


def portfolio_decision(
    stored: StoredPolicy, market: MarketData, weights: Floats, held: Floats, positions: Record, snapshot: Record
) -> PortfolioDecision:
    """Describe a market's last time, given by symbol the units before the orders and the Positions after them."""
    symbols, seen = market.source.symbols, market.state["symbol"]["bars"]
    last = market.bars.read()[market.starts[1:] - 1]
    time = market.panels[0].schedule.times[-1]
    present = np.array([one.time[-1] == time for one in market.series])
    goes_flat = (last["ends_day"] != 0) & (last["halted"] == 0) & present
    # An order that does not wait has filled at the close.
    filled = positions["account"]["units"] - held
    orders = np.where(positions["waits"], positions["wanted"] - np.where(goes_flat, 0, held), filled)
    quoted, weights = _last_quoting(stored, market), weights_of(weights)
    orders, held = traded_units([orders, held], quoted.units)
    levels = {name: prices * quoted.price for name, prices in _levels(positions).items()}

    def named(chosen: ArrayLike) -> tuple[str, ...]:
        return tuple(compress(symbols, present & np.asarray(chosen)))

    return PortfolioDecision(
        time=pd.Timestamp(time, tz="UTC" if stored.zoned else None),
        weights=dict(compress(zip(symbols, weights.tolist(), strict=True), ~np.isnan(weights))),
        orders=dict(compress(zip(symbols, orders.tolist(), strict=True), orders)),
        **{name: dict(compress(zip(symbols, own.tolist(), strict=True), own)) for name, own in levels.items()},
        units=dict(zip(symbols, held.tolist(), strict=True)),
        equity=float(snapshot["equity"]),
        closed_out=bool(snapshot["is_closed_out"]),
        warming_up=named(seen <= stored.policy.warm_up),
        short_history=named([is_short(stored, bars) for bars in seen]),
        after_hole=named([has_hole(stored, one) for one in market.series]),
        abstains=stored.policy.abstains,
        flat_at_close=named(goes_flat),
    )
