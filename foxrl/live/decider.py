"""The evaluation's own kernels, on the CPU, for one bar at a time. Buffers are built once."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.agents.forecast.planned import Planned
from foxrl.agents.qnet.heads import heads_of
from foxrl.data.bars import Series
from foxrl.data.splits import Rows
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, WARMUP, Record, record
from foxrl.live.decision import Decision, Fill
from foxrl.live.guards import has_hole
from foxrl.live.history import HISTORY, from_table, table_width
from foxrl.sim.costs import cost_rows, flat_costs
from foxrl.sim.market import Contents, observation_size, user_columns
from foxrl.sim.observation import Memories, WideMarket
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import dates_of
from foxrl.sim.rules import HOLD, closing_action, decode_action, rules_record
from foxrl.sim.table import FEATURE_INPUTS, write_rows
from foxrl.store.policy import StoredPolicy

# In one bar: an exit at the open, the two halves of a reversal, and an exit later, with room to spare.
_MOST_FILLS = 7


class Shown(NamedTuple):
    """A bar as the kernels see it."""

    bar: Record
    costs: Record


class Decider:
    """It keeps nothing that `show` and `describe` do not set: the history and the account are the caller's."""

    def __init__(self, stored: StoredPolicy) -> None:
        backend, trading, features = cpu_backend(), stored.trading, len(stored.feature_names)
        self._stored, self._heads = stored, heads_of(trading)
        self._observations, self._flat_costs = observation_size(features, bool(stored.plan)), flat_costs(trading)
        self._costs_vary = trading.costs_vary
        self._actions = [decode_action(trading, action) for action in range(trading.action_count)]

        # The history ends at the market's last row, however short it is. Its costs are written at each bar.
        blank = from_table("", range(HISTORY), np.ones((HISTORY, table_width(stored))))
        self._market = stored.market([blank], backend, Contents(history=[HISTORY - 1]))
        costless = replace(stored, trading=replace(trading, **TradingOptions().costs))
        self._networks = costless.networks(self._market)
        self._evaluation = self._networks.evaluation([costless.task((Rows(0, HISTORY - 1, HISTORY),))])
        self._bars, self._features = self._market.bars.read(), self._market.features.read()[-1]
        self._buffers = {name: backend.zeros(HISTORY, kind) for name, kind in FEATURE_INPUTS.items()}
        self._buffers["columns"] = backend.zeros((HISTORY, features), np.float32)
        self._inputs = {name: buffer.read() for name, buffer in self._buffers.items()}
        self._feature_job = record(
            "FeatureJob",
            bars=self._market.bars,
            features_out=self._market.features,
            first=HISTORY - 1,
            count=1,
            stride=self._market.stride,
            user_columns=features,
            **self._buffers,
        )

        self._live = backend.zeros(1 + _MOST_FILLS, "LiveAccount")
        self._step = record("LiveStep", rules=rules_record(trading), live=self._live)
        self._feature_module, self._trade_module = map(backend.module, ("trading/features.cu", "trading/live.cu"))

    def show(self, history: Series, ends_day: bool) -> Shown:
        """Computes the features of the last bar."""
        stored, history = self._stored, history[-HISTORY:]
        self._bars["elapsed_days"][-1] = self._inputs["changes"][-1] = 0.0  # a first bar has none
        write_rows(history, HISTORY - len(history), self._bars, self._inputs)
        self._bars["ends_day"][-1] = ends_day
        self._inputs["columns"][-1] = user_columns(history.features[-1])
        self._feature_module.launch("compute_features", self._feature_job, 1)
        costs = self._flat_costs
        if self._costs_vary:
            costs = cost_rows(stored.trading, history, stored.feature_names)[-1]
        return Shown(self._bars[-1:].copy().reshape(()), costs)

    def describe(self, time: NDArray[np.datetime64], memory: NDArray[np.float64]) -> NDArray[np.float64]:
        """After `show`: the further inputs and the forecast. It takes the memory before the bar, and gives the next."""
        if not isinstance(self._market, WideMarket) or not isinstance(self._networks, Planned):
            return memory
        self._market.describe_again(self._buffers["changes"], Memories.from_table(memory[None]), dates_of(time))
        self._networks.plans([self._stored.task().team])[0][1].compute()
        return self._market.memories().table()[0]

    def trade(
        self, kernel: str, account: Record, decided_at: Shown, action: int, now: Shown | None = None, **given: Any
    ) -> Record:
        """The LiveAccount that one of live.cu's kernels leaves."""
        given |= {"decision": decided_at.bar, "decision_costs": decided_at.costs} | (now._asdict() if now else {})
        live = self._live.read()
        live[0], live["units"][1:] = record("LiveAccount", account=account, action=action, **given), 0
        self._trade_module.launch(kernel, self._step, 1)
        return live[:1].copy().reshape(())

    def fills(self, symbol: str) -> list[Fill]:
        """Those that the latest call of `trade` logged."""
        logged = self._live.read()[["units", "price"]][1:]
        return [Fill(symbol, units, price) for units, price in logged.tolist() if units]

    def decide(self, history: Series, shown: Shown, account: Record, orders: Record, short_history: bool) -> Decision:
        """`shown` is what the latest call of `show` gave for `history`."""
        held = account
        if shown.bar["ends_day"] and held["units"]:  # a real position, which is yet to be closed for the night
            account = self.trade("preview_night", held, shown, HOLD)["account"]
        self._evaluation.run(account=account, orders=orders, costs=shown.costs)
        out, warming_up = self._evaluation.buffers, len(history) <= WARMUP
        own = out["observations_out"].read()[0, :ACCOUNT_FEATURES]
        wanted = np.where(warming_up, HOLD, out["actions_out"].read())
        action = self._stored.task(in_market=bool(own[0])).obeyed(wanted).item()
        if account["equity"] <= 0 and account["units"]:  # a real position, which no ruin closes by itself
            action = closing_action(self._stored.trading)
        chosen, after, fill = self._actions[action], account, None
        if chosen.size is not None:
            preview = self.trade("preview_order", account, shown, action)
            after, fill = preview["account"], float(preview["price"])
        return Decision(
            symbol=history.symbol or None,
            time=pd.Timestamp(history.time[-1], tz="UTC" if self._stored.zoned else None),
            action=action,
            direction=chosen.direction,
            size=float(account["size"]) if chosen.size is None else chosen.size,
            order=None if chosen.size is None else chosen.order,
            limit_price=fill if chosen.order == "limit" else None,
            estimated_fill=fill,
            order_units=float(after["units"] - account["units"]),
            stop_price=_level(after["stop"]),
            target_price=_level(after["target"]),
            position=float(held["size"]),
            units=float(held["units"]),
            equity=float(held["equity"]),
            warming_up=warming_up,
            abstains=self._stored.abstains,
            short_history=short_history,
            after_hole=has_hole(self._stored, history[-HISTORY:]),
            flat_at_close=bool(shown.bar["ends_day"] and not shown.bar["halted"]),
            q_values=self._heads.q_values(out["values_out"].read()[0], own[0]),
            observation=np.concatenate([own, self._features])[: self._observations],
        )


def _level(price: Record) -> float | None:
    return float(price) if float(price) > 0 else None
