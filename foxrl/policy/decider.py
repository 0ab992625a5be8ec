"""The evaluation's own kernels, on the CPU, for one bar at a time. Buffers are built once."""

import numpy as np
import pandas as pd

from foxrl.data.bars import PRICES, Series
from foxrl.data.splits import Rows
from foxrl.envs.market import FEATURE_INPUTS, Market, observation_size, write_rows, write_user_features
from foxrl.envs.rules import costs_record, decode_action, rules_record
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, WARMUP, Record, record
from foxrl.policy.broker import distance_unit
from foxrl.policy.decision import Decision
from foxrl.policy.heads import heads_of
from foxrl.policy.history import HISTORY, from_table
from foxrl.policy.stored import StoredPolicy


class Decider:
    """It keeps nothing that `show` does not set: the history and the account are the caller's."""

    def __init__(self, stored: StoredPolicy) -> None:
        backend, trading, features = cpu_backend(), stored.trading, len(stored.feature_names)
        self._stored, self._heads, self._observations = stored, heads_of(trading), observation_size(features)
        self._actions = [decode_action(trading, action) for action in range(trading.action_count)]

        # The history ends at the market's last row, however short it is.
        self._market = Market([from_table("", range(HISTORY), np.ones((HISTORY, 5 + features)))], backend)
        self._evaluation = stored.evaluation(self._market, [(Rows(0, HISTORY - 1, HISTORY),)])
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

        self._pair, self._action = backend.zeros(2, "Bar"), backend.zeros(1, np.int32)
        self._account = backend.zeros(1, "Account")
        self._trade_job = record(
            "Backtest",
            rules=rules_record(trading),
            costs=costs_record(trading),
            bars=self._pair,
            actions=self._action,
            account=self._account,
            count=2,
        )
        self._feature_module, self._trade_module = backend.module("trading/features.cu"), backend.module("trading/backtest.cu")

    def show(self, history: Series) -> Record:
        """Computes the features of the last bar, and gives it as the kernels see it."""
        history = history[-HISTORY:]
        self._bars["elapsed_days"][-1] = 0.0  # a first bar has none
        write_rows(history, HISTORY - len(history), self._bars, self._inputs)
        write_user_features(history.features[-1:], self._features)
        self._feature_module.launch("compute_features", self._feature_job, 1)
        return self._bars[-1:].copy().reshape(())

    def advance(self, account: Record, decided_at: Record, action: int, bar: Record) -> Record:
        """The account at the close of `bar`, by the trading rules."""
        pair = self._pair.read()
        pair[0], pair[1] = decided_at, bar
        self._action.write(action)
        self._account.write(account)
        self._trade_module.launch("advance_account", self._trade_job, 1)
        return self._account.read().copy().reshape(())

    def decide(self, history: Series, bar: Record, account: Record) -> Decision:
        """`bar` is what the latest call of `show` gave for `history`."""
        self._evaluation.run(account=account)
        out, trading = self._evaluation.buffers, self._stored.trading
        position, warming_up = float(account["size"]), len(history) <= WARMUP
        if self._stored.abstains:
            action = self._heads.closing_action if position else 0
        else:
            action = 0 if warming_up else int(out["actions_out"].read()[0])
        chosen = self._actions[action]

        after, fill, limit = account, None, None
        if chosen.size is not None:
            fill = float(bar["close"])
            side = 1 if chosen.size > position else -1
            if chosen.order == "limit":
                fill = limit = fill * (1.0 - side * trading.limit_offset * distance_unit(trading, bar))
            after = self._after_fill(account, bar, action, fill)
            if limit is None:
                fill *= 1.0 + side * trading.slippage
        observation = np.concatenate([out["observations_out"].read()[0, :ACCOUNT_FEATURES], self._features[0]])
        return Decision(
            symbol=history.symbol or None,
            time=pd.Timestamp(history.time[-1], tz="UTC" if self._stored.zoned else None),
            action=action,
            direction=chosen.direction,
            size=position if chosen.size is None else chosen.size,
            order=None if chosen.size is None else chosen.order,
            limit_price=limit,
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

    def _after_fill(self, account: Record, bar: Record, action: int, price: float) -> Record:
        """The account if the next bar opened at `price` and touched no stop or target, old or new."""
        quiet, lifted = bar.copy(), account.copy()
        # A range that is inside out touches no level.
        for name, value in zip((*PRICES, "elapsed_days"), (price, -np.inf, np.inf, price, 0.0), strict=True):
            quiet[name] = value
        lifted["stop"] = lifted["target"] = 0.0
        after = self.advance(lifted, bar, action, quiet)
        return account if after["units"] == account["units"] else after


def _level(price: Record) -> float | None:
    return float(price) if float(price) > 0 else None
