"""A policy as an ONNX model from unscaled observations to actions, which mirrors action_values.cuh, and policy.json."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, checker, helper, numpy_helper

from foxrl.agents.forecast.terms import SLOW
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.qnet.heads import heads_of
from foxrl.agents.sizing.actions import ActionPolicy
from foxrl.data.calendar import SECOND_NS
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, COST_FEATURE, FLOATS, POSITION_FEATURE, VALUE_COLUMN, WARMUP
from foxrl.sim.observation import Inputs, ObservationSpec, observation_names
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import HOLD, closing_action, decode_action
from foxrl.store.policy import StoredPolicy
from foxrl.version import __version__

# The oldest that have LayerNormalization, so that old runtimes load the model.
OPSET, _IR_VERSION = 17, 8
_LIMIT = FLOATS["SCALED_LIMIT"]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node and give its output's name. An input is such a name, or else a constant."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype({"f": np.float32, "i": np.int64, "b": np.bool_}[array.dtype.kind])
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def build_model(policy: ActionPolicy, trading: TradingOptions, columns: int) -> ModelProto:
    node, heads, spec = _Graph(), heads_of(trading), ObservationSpec(columns, policy.inputs)
    position, cost = (node("Gather", "observation", [index], axis=1) for index in (POSITION_FEATURE, COST_FEATURE))
    known_costs = node("Mul", cost, node("Abs", node("Sub", heads.sizes, position)))
    values = _forecast_values(node, policy, heads.sizes)
    if trust := policy.sizing["trust"]:
        learned = _learned_values(node, policy.ensemble, spec.network_size, len(heads.sizes))
        learned = _straightened(node, learned, heads.sizes) if policy.sizing["aversion"] > 0 else learned
        values = node("Add", node("Mul", learned, trust), values)
    values = node("Sub", values, known_costs)

    stays = node("Equal", heads.sizes, position)
    hold = node("ReduceMax", node("Where", stays, values, -np.inf), axes=[1])
    trades_nothing = node("Or", heads.is_hold, node("Gather", stays, heads.of_action, axis=1))
    node("Where", trades_nothing, hold, node("Gather", values, heads.of_action, axis=1), output="q_values")

    # The best head, or one more entry for a head that trades nothing.
    best, wanted = node("ArgMax", values, axis=1), np.append(heads.actions, HOLD)
    entry = node("Where", node("GatherElements", stays, best, axis=1), len(heads.actions), best)
    action = node("Gather", wanted, entry)
    if policy.abstains:
        action = node("Where", node("Equal", position, 0.0), HOLD, closing_action(trading))
    node("Squeeze", action, [1], output="action")

    inputs = [helper.make_tensor_value_info("observation", TensorProto.FLOAT, ["rows", spec.size])]
    outputs = [
        helper.make_tensor_value_info("action", TensorProto.INT64, ["rows"]),
        helper.make_tensor_value_info("q_values", TensorProto.FLOAT, ["rows", trading.action_count]),
    ]
    model = helper.make_model(
        helper.make_graph(node.nodes, "policy", inputs, outputs, node.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="foxrl",
        producer_version=__version__,
    )
    checker.check_model(model, full_check=True)
    return model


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
        "trading": asdict(trading),
    }


def _straightened(node: _Graph, values: str, sizes: NDArray[np.float32]) -> str:
    apart = sizes - sizes.mean()
    line = node("MatMul", values, np.outer(apart / (apart @ apart), sizes))
    alike = node("Where", sizes[:, None] == sizes, node("Unsqueeze", values, [1]), -np.inf)
    return node("Add", node("Sub", values, node("ReduceMax", alike, axes=[2], keepdims=0)), line)


def _forecast_values(node: _Graph, policy: ActionPolicy, sizes: NDArray[np.float32]) -> str:
    """Give what the forecast adds, as [rows, heads]. It mirrors regression.cu."""
    sizing = policy.sizing
    forecast = node("Add", node("Mul", node("Gather", "observation", [POSITION_FEATURE], axis=1), 0.0), sizing["bias"])
    for effect in policy.forecast.effects:
        a, b, mask = effect["term"].item()
        value = node("Gather", "observation", [ACCOUNT_FEATURES + a], axis=1)
        if mask:
            bits = [float(mask >> bit & 1) for bit in range(32)]
            value = node("Gather", bits, node("Cast", value, to=TensorProto.INT64))
        elif b >= 0:
            value = node("Mul", value, node("Gather", "observation", [ACCOUNT_FEATURES + b], axis=1))
        slope = effect["slope"] * sizing["slow" if effect["group"] == SLOW else "fast"]
        forecast = node("Add", forecast, node("Mul", node("Sub", value, effect["centre"]), slope))
    return node("Mul", sizes, node("Sub", forecast, sizing["aversion"] * sizes))


def _learned_values(node: _Graph, ensemble: Ensemble, size: int, heads: int) -> str:
    """Give the members' mean values in reward units, as [rows, heads]."""
    scaling = ensemble.scaling[: size - ACCOUNT_FEATURES]
    account = node("Slice", "observation", [0], [ACCOUNT_FEATURES], [1])
    market = node("Slice", "observation", [ACCOUNT_FEATURES], [size], [1])
    scaled = node("Mul", node("Sub", market, scaling["centre"]), scaling["factor"])
    x = node("Concat", account, node("Clip", scaled, -_LIMIT, _LIMIT), axis=1)

    # From the first product on, the leading axis is the member's.
    for index, (matrix, bias, (depth, width)) in enumerate(ensemble.network.layers()):
        if index:
            x = node("Relu", node("LayerNormalization", x, np.ones(depth), epsilon=FLOATS["NORM_EPSILON"]))
        # The padding of the observation is scaled to zero, so its rows are left out.
        weights = ensemble.weights[:, matrix].reshape(-1, depth, width)[:, : depth if index else size]
        x = node("Add", node("MatMul", x, weights), ensemble.weights[:, None, bias])
    advantages, value = node("Slice", x, [0], [heads], [2]), node("Gather", x, [VALUE_COLUMN], axis=2)
    normalised = node("Add", value, node("Sub", advantages, node("ReduceMean", advantages, axes=[2])))
    scale, mean = (ensemble.poparts[name][:, None, None] for name in ("scale", "mean"))
    return node("ReduceMean", node("Add", node("Mul", normalised, scale), mean), axes=[0], keepdims=0)
