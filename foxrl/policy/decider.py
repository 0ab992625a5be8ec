"""The evaluation's own kernels, on the CPU, for one bar at a time. Buffers are built once."""

from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.qnet.heads import heads_of
from foxrl.data.bars import Series
from foxrl.data.splits import Rows
from foxrl.envs.market import FEATURE_INPUTS, Market, observation_size, write_rows, write_user_features
from foxrl.envs.rules import HOLD, costs_record, decode_action, rules_record
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, WARMUP, Record, record
from foxrl.policy.decision import Decision
from foxrl.policy.history import HISTORY, from_table, table_width
from foxrl.policy.stored import StoredPolicy


class Decider:
    """It keeps nothing that `show` does not set: the history and the account are the caller's."""

    def __init__(self, stored: StoredPolicy) -> None:
        backend, trading, features = cpu_backend(), stored.trading, len(stored.feature_names)
        self._stored, self._heads, self._observations = stored, heads_of(trading), observation_size(features)
        self._actions = [decode_action(trading, action) for action in range(trading.action_count)]

        # The history ends at the market's last row, however short it is.
        self._market = Market([from_table("", range(HISTORY), np.ones((HISTORY, table_width(stored))))], backend)
        self._evaluation = stored.networks(self._market).evaluation([stored.task((Rows(0, HISTORY - 1, HISTORY),))])
        self._bars, self._features = self._market.bars.read(), self._market.features.read()[-1:]
        buffers = {name: backend.zeros(HISTORY, kind) for name, kind in FEATURE_INPUTS.items()}
        self._inputs = {name: buffer.read() for name, buffer in buffers.items()}
        self._feature_job = record(
            "FeatureJob",
            bars=self._market.bars,
            features_out=self._market.features,
            first=HISTORY - 1,
            count=1,
            width=self._market.width,
            **buffers,
        )

        self._live = backend.zeros((), "LiveAccount")
        self._step = record("LiveStep", rules=rules_record(trading), costs=costs_record(trading), live=self._live)
        self._feature_module, self._trade_module = map(backend.module, ("trading/features.cu", "trading/live.cu"))

    def show(self, history: Series) -> Record:
        """Computes the features of the last bar, and gives it as the kernels see it."""
        history = history[-HISTORY:]
        self._bars["elapsed_days"][-1] = 0.0  # a first bar has none
        write_rows(history, HISTORY - len(history), self._bars, self._inputs)
        write_user_features(history.features[-1:], self._features)
        self._feature_module.launch("compute_features", self._feature_job, 1)
        return self._bars[-1:].copy().reshape(())

    def trade(self, kernel: str, account: Record, decided_at: Record, action: int, **given: Any) -> Record:
        """The LiveAccount that one of live.cu's kernels leaves."""
        self._live.write(record("LiveAccount", account=account, decision=decided_at, action=action, **given))
        self._trade_module.launch(kernel, self._step, 1)
        return self._live.read().copy()

    def advance(self, account: Record, decided_at: Record, action: int, bar: Record) -> Record:
        """The account at the close of `bar`, by the trading rules."""
        return self.trade("advance_account", account, decided_at, action, bar=bar)["account"]

    def decide(self, history: Series, bar: Record, account: Record) -> Decision:
        """`bar` is what the latest call of `show` gave for `history`."""
        self._evaluation.run(account=account)
        out, position, warming_up = self._evaluation.buffers, float(account["size"]), len(history) <= WARMUP
        wanted = np.where(warming_up, HOLD, out["actions_out"].read())
        action = self._stored.task(in_market=bool(position)).obeyed(wanted).item()
        chosen, after, fill = self._actions[action], account, None
        if chosen.size is not None:
            preview = self.trade("preview_order", account, bar, action)
            after, fill = preview["account"], float(preview["price"])
        observation = np.concatenate([out["observations_out"].read()[0, :ACCOUNT_FEATURES], self._features[0]])
        return Decision(
            symbol=history.symbol or None,
            time=pd.Timestamp(history.time[-1], tz="UTC" if self._stored.zoned else None),
            action=action,
            direction=chosen.direction,
            size=position if chosen.size is None else chosen.size,
            order=None if chosen.size is None else chosen.order,
            limit_price=fill if chosen.order == "limit" else None,
            estimated_fill=fill,
            order_units=float(after["units"] - account["units"]),
            stop_price=_level(after["stop"]),
            target_price=_level(after["target"]),
            position=position,
            units=float(account["units"]),
            equity=float(account["equity"]),
            warming_up=warming_up,
            abstains=self._stored.abstains,
            q_values=self._heads.q_values(out["values_out"].read()[0], position),
            observation=observation[: self._observations],
        )


def _level(price: Record) -> float | None:
    return float(price) if float(price) > 0 else None
