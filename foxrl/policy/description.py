"""policy.json: what policy.onnx takes and gives."""

import dataclasses
from typing import Any

from foxrl.envs.market import observation_size
from foxrl.envs.rules import decode_action
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.records import WARMUP
from foxrl.policy.history import HISTORY
from foxrl.policy.stored import StoredPolicy

# In the order of observation.cuh and features.cu.
OBSERVATION_NAMES = (
    *("position", "position_magnitude", "time_held", "open_profit", "stop_nearness", "target_nearness"),
    *("drawdown", "cost"),
    *(f"return_lag_{lag}" for lag in range(3)),
    *(f"trend_{bars}" for bars in (4, 8, 16, 32, 64)),
    *("gap", "close_in_range", "range", "volume", "fast_volatility", "slow_volatility", "sigma_root"),
    "autocorrelated_return",
    *(f"{period}_{wave}" for period in ("day", "8_hours", "3_hours", "week") for wave in ("sine", "cosine")),
)


def describe_model(stored: StoredPolicy) -> dict[str, Any]:
    trading = stored.trading
    return {
        "format_version": FORMAT_VERSION,
        "weights_sha256": stored.sha256,
        "members": len(stored.weights),
        "abstains": stored.abstains,
        "inputs": [
            {
                "name": "observation",
                "type": "float32",
                "shape": ["rows", observation_size(len(stored.feature_names))],
                "columns": [*OBSERVATION_NAMES, *stored.feature_names],
                "meaning": "As Decision.observation and the Gymnasium env give it (docs/observations.md). The model "
                "scales it. Hold is chosen only if the position is exactly 0, or plus or minus one of trading.sizes.",
            }
        ],
        "outputs": [
            {"name": "action", "type": "int64", "shape": ["rows"], "meaning": "An index into `actions`."},
            {
                "name": "q_values",
                "type": "float32",
                "shape": ["rows", trading.action_count],
                "meaning": "Each action's value in reward units, after its known cost.",
            },
        ],
        "actions": [
            {"action": action, **decode_action(trading, action)._asdict()} for action in range(trading.action_count)
        ],
        "bars": {"seconds": stored.bar_seconds, "zoned": stored.zoned, "warm_up": WARMUP, "history": HISTORY},
        "trading": dataclasses.asdict(trading),
    }
