"""One time of a live portfolio, by the kernels of its evaluation: the inputs, the weights, the fills and the orders."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.planned import Planned
from foxrl.data.bars import Floats, Series
from foxrl.data.calendar import DAY_NS, nanoseconds
from foxrl.data.splits import Rows
from foxrl.envs.market import Contents
from foxrl.envs.portfolio import SharedAccount
from foxrl.envs.wide_market import Memories, WideMarket
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import DTYPES, Record, records
from foxrl.policy.history import HISTORY, bars_seen, ends_day, joined, lead_in
from foxrl.policy.portfolio_decision import PortfolioDecision, decision_of
from foxrl.policy.portfolio_state import PortfolioState, SymbolState
from foxrl.policy.stored import StoredPolicy


class Report(NamedTuple):
    """What a broker says of the account."""

    units: Mapping[str, float]
    prices: Mapping[str, float]
    equity: float | None


class Step:
    """A market of each symbol's history, in which the new bars are the only time."""

    def __init__(
        self, stored: StoredPolicy, state: PortfolioState, new: Mapping[str, Series], ended: Collection[str]
    ) -> None:
        self._stored, self._state, self._ended, self.time = stored, state, ended, next(iter(new.values())).time[0]
        known = state.symbols | {
            name: SymbolState.flat(*lead_in(stored, bar)) for name, bar in new.items() if name not in state.symbols
        }
        # In the run's own order, since sums over the symbols round by it.
        places = {one.symbol: place for place, one in enumerate(stored.lead_ins)}
        self._names = sorted(known, key=lambda name: places.get(name, len(places)))
        self._before, self._present = [known[name] for name in self._names], np.isin(self._names, list(new))
        series = [
            joined(known[name].history, new[name]) if name in new else known[name].history for name in self._names
        ]
        contents = Contents(stored.feature_names, history=[len(one.history) for one in self._before])
        memories = Memories.from_table(np.stack([one.memory for one in self._before]))
        self._market = market = WideMarket(series, cpu_backend(), contents, True, memories)
        self._rows, self._bars = market.starts[1:] - 1, market.bars.read()
        self._bars["ends_early"][self._rows] = np.isin(self._names, list(ended))
        self._goes_flat = stored.trading.flat_overnight and ends_day(stored, self.time)
        self._bars["ends_day"][self._rows[self._present]] = self._goes_flat

    def run(self, report: Report | None) -> tuple[PortfolioState, PortfolioDecision]:
        stored, market = self._stored, self._market
        weights, legs = self._weights()
        account = self._account(weights)
        holdings, standing = account.buffers["holdings"].read(), account.buffers["standing"].read()
        if report is None:
            account.run(0, 1)
        else:
            self._book(account, report)
        held = holdings["account"]["units"].copy()
        account.run(1, 2)

        memories, delay = market.memories().table(), stored.trading.delay
        histories = [one[-HISTORY:] for one in market.series]
        seen = [*map(bars_seen, histories, memories)]
        decision = decision_of(
            stored, self.time, self._names, weights, held, holdings, float(standing["equity"]), seen, self._goes_flat
        )
        symbols, cash = {}, float(account.arguments["rules"]["cash"])
        for i, name in enumerate(self._names):
            if name in self._ended and not held[i]:
                cash += float(holdings["account"]["cash"][i])
                continue
            waiting = (
                np.append(self._before[i].weights, weights[i])[-delay:][:delay]
                if self._present[i]
                else self._before[i].weights
            )
            symbols[name] = SymbolState(
                histories[i], memories[i], legs[i : i + 1].reshape(()), holdings[i : i + 1].reshape(()), waiting
            )
        return PortfolioState(symbols, cash, standing), decision

    def _weights(self) -> tuple[Floats, Record]:
        """By symbol, NaN for those with no bar."""
        planned, ends = self._stored.networks(self._market), enumerate(map(len, self._market.series))
        assert isinstance(planned, Planned)
        task = self._stored.task(tuple(Rows(index, stop - 1, stop) for index, stop in ends if self._present[index]))
        allocation = planned.allocations([task])
        allocation.legs.write(records("Leg", [one.leg for one in self._before]))
        (weights,) = allocation.run().weights()
        return np.where(self._present, task.obeyed(weights[self._rows]), np.nan), allocation.legs.read()

    def _account(self, weights: Floats) -> SharedAccount:
        state, market = self._state, self._market
        account = SharedAccount(
            market, market.panels[0], replace(self._stored.trading, cash=state.cash), 0, 1, fills=False
        )
        account.arguments["trades_out"] = 0
        since = 0 if state.last_time is None else np.diff(nanoseconds(np.array([state.last_time, self.time])))[0]
        market.panels[0].schedule.buffer(market.backend, "days").write(since / DAY_NS)
        holdings, by_row = records("Holding", [one.holding for one in self._before]), np.full(market.starts[-1], np.nan)
        holdings["row"] = np.where(holdings["row"] < 0, -1, self._rows - self._present)
        holdings["first_row"], by_row[self._rows] = market.starts[:-1], weights
        for row, one in zip(self._rows - self._present, self._before, strict=True):
            by_row[row + 1 - len(one.weights) : row + 1] = one.weights
        for name, values in (("holdings", holdings), ("weights", by_row), ("standing", state.standing)):
            account.buffers[name].write(values)
        return account

    def _book(self, account: SharedAccount, report: Report) -> None:
        """The bars pass with the broker's fills in place of simulated ones. Its positions are never changed."""
        holdings, rules = account.buffers["holdings"].read(), account.arguments["rules"]
        if unknown := {name for name, units in report.units.items() if units} - set(self._names):
            raise FoxrlError(
                f"units= holds {min(unknown)}, of which the policy has had no bar. Give its bars, or leave it out."
            )
        units, before = np.array([report.units.get(name, 0.0) for name in self._names]), holdings["account"]["units"]
        changed = np.flatnonzero(np.abs(units - before) > 1e-9 * np.abs(before))
        if report.equity is None and (unpriced := [i for i in changed if self._names[i] not in report.prices]):
            name, i = self._names[unpriced[0]], unpriced[0]
            raise FoxrlError(
                f"The units of {name} went from {before[i]:g} to {units[i]:g}. Give the price of that in fill_prices=, "
                "or the account's equity as equity=."
            )
        holdings["waits"][self._present] = False
        cash, rules["cash"], rules["flat_overnight"], rules["fills_at_close"] = (
            float(rules["cash"]),
            np.inf,
            False,
            False,
        )
        prices = [
            report.prices.get(name, close)
            for name, close in zip(self._names, self._bars["close"][self._rows], strict=True)
        ]
        self._bars["ends_early"] = False
        account.book(np.array([(units[i], prices[i], i, self._rows[i]) for i in changed], DTYPES["Reported"]))
        account.run(0, 1)
        profits = float((holdings["account"]["cash"] + units * self._bars["close"][self._rows]).sum())
        equity = cash + profits if report.equity is None else report.equity
        if equity <= 0:
            raise FoxrlError(
                f"At these closes, the reported positions leave an equity of {equity:,.2f}. If a bar is wrong, give the "
                "right one. If not, close them at the broker, and start again with reset(cash=...)."
            )
        rules["cash"], account.buffers["standing"].read()["equity"] = equity - profits, equity
