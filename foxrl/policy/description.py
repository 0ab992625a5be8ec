"""policy.json: what policy.onnx takes and gives."""

import dataclasses
from typing import Any

from foxrl.envs.market import observation_size
from foxrl.envs.rules import decode_action
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.records import OBSERVATION_NAMES, WARMUP
from foxrl.policy.history import HISTORY
from foxrl.policy.stored import StoredPolicy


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
