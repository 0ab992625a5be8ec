"""One time of a live portfolio, by the kernels of its evaluation: the inputs, the weights, the fills and the orders."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.planned import Planned
from foxrl.data.bars import Floats, Series
from foxrl.data.splits import Rows
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import DTYPES, Record, record, records
from foxrl.live.decision import Fill
from foxrl.live.guards import check_fill_price
from foxrl.live.history import HISTORY, bars_seen, joined
from foxrl.live.portfolio_decision import Outcome, PortfolioDecision, decision_of
from foxrl.live.portfolio_state import PortfolioState, SymbolState
from foxrl.live.reported_fills import IF_RUINED, MOST_LEVERAGE, OTHER_ACCOUNT
from foxrl.sim.market import Contents
from foxrl.sim.observation import Memories, WideMarket
from foxrl.sim.portfolio import SharedAccount
from foxrl.store.policy import StoredPolicy


class Report(NamedTuple):
    """What a broker says of the account."""

    units: Mapping[str, float]
    prices: Mapping[str, float]
    equity: float | None
    may_ruin: bool  # the caller has vouched for the prices


class Arrival(NamedTuple):
    """One time's bars, and the symbols for which they are the last of all, or of the day."""

    bars: Mapping[str, Series]
    ended: Collection[str]
    goes_flat: Collection[str]

    @property
    def time(self) -> np.datetime64:
        return np.datetime64(next(iter(self.bars.values())).time[0])


class Step:
    """A market of each symbol's history, in which the new bars are the only time. The state has all their symbols."""

    def __init__(self, stored: StoredPolicy, state: PortfolioState, new: Arrival, days: float) -> None:
        self._stored, self._state, self._time, self._days = stored, state, new.time, days
        # In the run's own order, since sums over the symbols round by it.
        places = {one.symbol: place for place, one in enumerate(stored.lead_ins)}
        self._names = names = sorted(state.symbols, key=lambda name: (places.get(name, len(places)), name))
        self._before = [state.symbols[name] for name in names]
        self._present, ended, goes_flat = (np.array([name in some for name in names]) for some in new)
        series = [
            joined(one.history, new.bars[name]) if name in new.bars else one.history
            for name, one in zip(names, self._before, strict=True)
        ]
        contents = Contents(stored.feature_names, history=[len(one.history) for one in self._before])
        memories = Memories.from_table(np.stack([one.memory for one in self._before]))
        self._market = WideMarket(series, cpu_backend(), contents, True, memories)
        self._rows, self._bars = self._market.starts[1:] - 1, self._market.bars.read()
        self._bars["ends_early"][self._rows], self._bars["ends_day"][self._rows] = ended, goes_flat
        self._ended, self._goes_flat = ended, goes_flat & (self._bars["halted"][self._rows] == 0)

    def run(self, report: Report | None) -> tuple[PortfolioState, PortfolioDecision, list[Fill]]:
        weights, legs = self._weights()
        account = self._account(weights)
        positions, standing = account.buffers["positions"].read(), account.buffers["snapshot"].read()
        if report is None:
            self._close_absent(account)
            account.run(0, 1)
        else:
            self._book(account, report)
        held = positions["account"]["units"].copy()
        account.run(1, 2)
        # A simulated account has closed these already. A real one is ordered to.
        closing = (self._ended | (standing["equity"] <= 0)) & (held != 0)
        positions["wanted"][closing], positions["waits"][closing] = 0, True

        memories, histories = self._market.memories().table(), [one[-HISTORY:] for one in self._market.series]
        outcome = Outcome(histories, [*map(bars_seen, histories, memories)], weights, held, positions, self._goes_flat)
        symbols = {
            name: SymbolState(histories[i], memories[i], legs[i, ...], positions[i, ...], self._delayed(i, weights[i]))
            for i, name in enumerate(self._names)
        }
        state = PortfolioState(symbols, float(account.arguments["rules"]["cash"]), standing)
        decision = decision_of(self._stored, self._time, float(standing["equity"]), outcome)
        return state, decision, [] if report else self._fills(account)

    def _close_absent(self, account: SharedAccount) -> None:
        """Symbols that prove only now to have ended are closed at their last close."""
        if not len(gone := np.flatnonzero(self._ended & ~self._present)):
            return
        rows, at_close = self._rows[gone], account.buffers["fills_out"].read()[:, 1]
        closes, held = self._bars["close"][rows], account.buffers["positions"].read()["account"]["units"][gone]
        at_close["units"][rows], at_close["price"][rows] = -held, closes
        account.book(np.array([(0.0, *fill) for fill in zip(closes, gone, rows, strict=True)], DTYPES["Reported"]))

    def _delayed(self, index: int, weight: float) -> Floats:
        waiting = self._before[index].weights
        if not self._present[index] or not self._stored.trading.delay:
            return waiting
        return np.append(waiting, weight)[-self._stored.trading.delay :]

    def _fills(self, account: SharedAccount) -> list[Fill]:
        by_bar, by_ruin = (account.buffers[name].read() for name in ("fills_out", "ruin_fills_out"))
        pairs = zip(self._names, np.column_stack([by_bar[self._rows], by_ruin]).tolist(), strict=True)
        return [Fill(name, units, price) for name, own in pairs for units, price, _ in own if units]

    def _weights(self) -> tuple[Floats, Record]:
        """By symbol, NaN for those with no bar."""
        planned, ends = self._stored.networks(self._market), enumerate(map(len, self._market.series))
        assert isinstance(planned, Planned)
        task = self._stored.task(tuple(Rows(index, stop - 1, stop) for index, stop in ends if self._present[index]))
        allocation = planned.allocations([task])
        legs = records("Leg", [one.leg for one in self._before])
        legs[self._ended] = record("Leg")
        allocation.legs.write(legs)
        (weights,) = allocation.run().weights()
        return np.where(self._present, task.obeyed(weights[self._rows]), np.nan), allocation.legs.read()

    def _account(self, weights: Floats) -> SharedAccount:
        state, market = self._state, self._market
        trading, panel = replace(self._stored.trading, cash=state.cash), market.panels[0]
        account = SharedAccount(market, panel, trading, 0, 1, fills=True)
        panel.schedule.buffer(market.backend, "days").write(self._days)
        positions, by_row = (
            records("Position", [one.holding for one in self._before]),
            np.full(market.starts[-1], np.nan),
        )
        positions["row"] = np.where(positions["row"] < 0, -1, self._rows - self._present)
        positions["first_row"], by_row[self._rows] = market.starts[:-1], weights
        for row, one in zip(self._rows - self._present, self._before, strict=True):
            by_row[row + 1 - len(one.weights) : row + 1] = one.weights
        for name, values in (("positions", positions), ("weights", by_row), ("snapshot", state.standing)):
            account.buffers[name].write(values)
        return account

    def _book(self, account: SharedAccount, report: Report) -> None:
        """The bars pass with the broker's fills in place of simulated ones. Its positions are never changed."""
        positions, rules = account.buffers["positions"].read(), account.arguments["rules"]
        closes, cash, before = (
            self._bars["close"][self._rows],
            float(rules["cash"]),
            positions["account"]["units"].copy(),
        )
        fills = self._reported_fills(report, before, closes)
        # Nothing may fill or close by itself: no order, no day's or symbol's end, and no ruin.
        positions["waits"][self._present] = self._bars["ends_early"] = False
        rules["cash"], rules["flat_overnight"], rules["fills_at_close"] = np.inf, False, False
        self._pay_interest(account)
        account.book(fills)
        account.run(0, 1)

        units = positions["account"]["units"]
        profits = float((positions["account"]["cash"] + units * closes).sum())
        equity = cash + profits if report.equity is None else report.equity
        if equity <= 0 < self._state.standing["equity"] and units.any() and not report.may_ruin:
            raise FoxrlError(
                f"The reported positions leave an equity of {equity:,.2f}. Nothing has changed. {IF_RUINED}"
            )
        gross, plan = float(np.abs(units) @ closes), self._stored.plan
        most = MOST_LEVERAGE * max(float(plan.terms["sizing"]["max_gross"]) if plan else 1.0, 1.0)
        if report.equity is None and gross > max(most * equity, float(np.abs(before) @ closes)):
            raise FoxrlError(
                f"The reported positions are worth {gross:,.2f}, and the policy's account has {equity:,.2f}. "
                + OTHER_ACCOUNT
            )
        rules["cash"], account.buffers["snapshot"].read()["equity"] = equity - profits, equity

    def _pay_interest(self, account: SharedAccount) -> None:
        """On the positions before the fills, by a time that has no bars."""
        schedule, backend = self._market.panels[0].schedule, self._market.backend
        schedule_starts = schedule.starts.copy()
        schedule.buffer(backend, "starts").write(0)
        account.run(0, 1)
        schedule.buffer(backend, "starts").write(schedule_starts)
        schedule.buffer(backend, "days").write(0)

    def _reported_fills(self, report: Report, before: Floats, closes: Floats) -> Record:
        if unknown := {name for name, units in report.units.items() if units} - set(self._names):
            raise FoxrlError(
                f"units= holds {min(unknown)}, of which the policy has had no bar. Give its bars, or leave it out."
            )
        fills = []
        for index, (name, held) in enumerate(zip(self._names, before, strict=True)):
            if abs((units := report.units.get(name, 0.0)) - held) <= 1e-9 * abs(held):
                continue
            if report.equity is None and name not in report.prices:
                raise FoxrlError(
                    f"The units of {name} went from {held:g} to {units:g}. Give the price of that in fill_prices=, or "
                    "the account's equity as equity=."
                )
            if name in report.prices and self._present[index]:
                own = self._market.series[index]
                check_fill_price(
                    report.prices[name], own.close[-2:][0], own.low[-1], own.high[-1], f"fill_prices[{name!r}]"
                )
            fills.append((units, report.prices.get(name, closes[index]), index, self._rows[index]))
        return np.array(fills, DTYPES["Reported"])
