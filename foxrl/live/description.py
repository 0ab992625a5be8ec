"""policy.json: what policy.onnx takes and gives."""

import dataclasses
from typing import Any

from foxrl.data.calendar import SECOND_NS
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.observation import Inputs, ObservationSpec, observation_names
from foxrl.sim.rules import decode_action
from foxrl.store.policy import StoredPolicy


def describe_model(stored: StoredPolicy) -> dict[str, Any]:
    trading, facts, inputs = stored.trading, stored.policy.facts(), stored.policy.inputs
    columns = observation_names(stored.feature_names)[: ObservationSpec(len(stored.feature_names), inputs).size]
    return {
        "format_version": FORMAT_VERSION,
        "weights_sha256": stored.sha256,
        "members": facts["members"],
        "abstains": facts["abstains"],
        "inputs": [
            {
                "name": "observation",
                "type": "float32",
                "shape": ["rows", len(columns)],
                "columns": columns,
                "env": f"foxrl/Trading-v{int(inputs >= Inputs.V1)}",
                "meaning": "As Decision.observation and that Gymnasium env give it (docs/observations.md). The model "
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
        "bars": {
            "seconds": stored.hours.bar_ns / SECOND_NS,
            "zoned": stored.zoned,
            "warm_up": WARMUP,
            "history": stored.history_bars,
        },
        "trading": dataclasses.asdict(trading),
    }
