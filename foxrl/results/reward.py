"""The mean reward that a split's orders earned (`splits.*.reward`)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foxrl.gpu_kernels.records import record
from foxrl.results.split import SplitResult
from foxrl.sim.backtest import parts_record
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.rewards import RewardOptions
from foxrl.sim.rules import simulation


def mean_reward(split: SplitResult, reward: RewardOptions, policy: Mapping[str, Any]) -> float:
    """Average it over each separate account's bars. In a shared account, a time's is the sum over the symbols.

    `policy` is summary.json's, where a trader has the charge for risk that it settled on and the EMAs that it read.
    """
    bars, shared = split.bars, split.simulator.shared
    market = MarketData(bars, Inputs.V0) if reward.columns else split.market
    reward = replace(reward, risk=policy.get("risk")) if reward.risk is None else reward
    weights = reward.on(bars, shared).record()
    weights["steering"]["emas"] = tuple(policy.get("emas", ())) or 0
    parts, backend = parts_record(market, [split.window]), market.backend
    if shared:
        ordered = np.concatenate(split.simulator.plain_orders(split.orders, split.agent))
        # A weight stands until the next order, and each symbol starts with none.
        ordered[parts["output"]] = np.nan_to_num(ordered[parts["output"]])
        profits = [split.agent.stakes(index)[0] for index in range(len(parts))]
        given = {"weights": pd.Series(ordered).ffill().to_numpy(), "profits": np.concatenate(profits)}
    else:
        given = {"actions": np.concatenate(split.orders).astype(np.int32)}
    buffers = {name: backend.upload(array) for name, array in (given | {"parts": parts}).items()}
    sums = backend.zeros(len(parts), np.float64)
    job = record("RewardJob", reward=weights, sums_out=sums, **simulation(market, split.trading), **buffers)
    module = backend.module("trading/mean_reward.cu", reward.custom_term(bars.feature_names))
    module.launch("reward_weights" if shared else "reward_actions", job, len(parts))
    return float(sums.read().sum() / max(len(split.agent.times) - 1 if shared else (parts["count"] - 1).sum(), 1))
