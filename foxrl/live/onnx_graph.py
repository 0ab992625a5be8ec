"""A policy as an ONNX model from unscaled observations to actions, which mirrors action_values.cuh, and policy.json."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, checker, helper, numpy_helper

from foxrl.agents.forecast.terms import SLOW, Columns
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.qnet.heads import heads_of
from foxrl.agents.sizing.actions import ActionPolicy
from foxrl.agents.sizing.shown import SHOWN_FIRST
from foxrl.agents.sizing.trader import TraderPolicy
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
    if isinstance(policy, TraderPolicy):
        values = _learned_values(node, policy.traders, _account(node), _shown(node, policy, heads.sizes, spec))
    else:
        values = _sized_values(node, policy, heads.sizes, spec)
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
    columns = observation_names(stored.feature_names, inputs.window)[
        : ObservationSpec(len(stored.feature_names), inputs).size
    ]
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
                "env": None if inputs.window else f"foxrl/Trading-v{int(inputs >= Inputs.V1)}",
                "meaning": "As Decision.observation and any Gymnasium `env` give it (docs/observations.md). The "
                "model scales it. Hold is chosen only if the position is exactly 0, or plus or minus one of "
                "trading.sizes.",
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


def _sized_values(node: _Graph, policy: ActionPolicy, sizes: NDArray[np.float32], spec: ObservationSpec) -> str:
    """Give the values of the band rule, as [rows, heads]."""
    sizing = policy.sizing
    forecast = _forecast(node, policy, *(float(sizing[name]) for name in ("bias", "slow", "fast")))
    values = node("Mul", sizes, node("Sub", forecast, sizing["aversion"] * sizes))
    if not sizing["trust"]:
        return values
    learned = _learned_values(node, policy.ensemble, _account(node), _features(node, spec))
    learned = _straightened(node, learned, sizes) if sizing["aversion"] > 0 else learned
    return node("Add", node("Mul", learned, sizing["trust"]), values)


def _account(node: _Graph) -> str:
    return node("Slice", "observation", [0], [ACCOUNT_FEATURES], [1])


def _input(node: _Graph, *places: int) -> str:
    return node("Gather", "observation", ACCOUNT_FEATURES + np.array(places, int), axis=1)


def _features(node: _Graph, spec: ObservationSpec) -> tuple[str, int]:
    """Give the market's features that a network reads, and their number."""
    return _input(node, *range(count := spec.network_size - ACCOUNT_FEATURES)), count


def _forecast(node: _Graph, policy: ActionPolicy, bias: float, slow: float, fast: float) -> str:
    """Give a weighted sum of the forecast's parts, as [rows, 1]. It mirrors regression.cu."""
    forecast = node("Add", node("Mul", _input(node, 0), 0.0), bias)
    for effect in policy.forecast.effects:
        a, b, mask = effect["term"].item()
        value = _input(node, a)
        if mask:
            bits = [float(mask >> bit & 1) for bit in range(32)]
            value = node("Gather", bits, node("Cast", value, to=TensorProto.INT64))
        elif b >= 0:
            value = node("Mul", value, _input(node, b))
        elif b < -1:  # CAPPED
            value = node("Clip", value, -FLOATS["TERM_CAP"], FLOATS["TERM_CAP"])
        slope = effect["slope"] * (slow if effect["group"] == SLOW else fast)
        forecast = node("Add", forecast, node("Mul", node("Sub", value, effect["centre"]), slope))
    return forecast


def _shown(node: _Graph, policy: TraderPolicy, sizes: NDArray[np.float32], spec: ObservationSpec) -> tuple[str, int]:
    """Give what the trader is shown, and its width. It mirrors showing.cu and residual.cu."""
    at, trust, apart = Columns(spec.columns, spec.inputs.window), policy.trust, sizes - sizes.mean()
    nonlinear = _forecast(node, policy, 0.0, 0.0, 0.0)
    if trust.times:
        flat = node("Mul", _account(node), np.eye(ACCOUNT_FEATURES)[COST_FEATURE])
        values = _learned_values(node, policy.ensemble, flat, _features(node, spec))
        slope = node("MatMul", values, (apart / (apart @ apart))[:, None])
        nonlinear = node("Mul", node("Sub", slope, trust.centre), trust.times)
    total = node("Add", _forecast(node, policy, policy.forecast.drift, 1.0, 1.0), nonlinear)
    sigma = node("Pow", _input(node, at["sigma_root"]), 4.0)
    unit = node("Mul", node("Div", _input(node, at["risk"]), sigma), float(policy.believed))
    parts = node("Mul", node("Concat", total, _forecast(node, policy, 0.0, 1.0, 0.0), nonlinear, axis=1), unit)
    cost = node("Gather", "observation", [COST_FEATURE], axis=1)
    return node("Concat", parts, cost, _input(node, *policy.shown_inputs), axis=1), SHOWN_FIRST + len(
        policy.shown_inputs
    )


def _learned_values(node: _Graph, ensemble: Ensemble, account: str, features: tuple[str, int]) -> str:
    """Give the members' mean values in reward units, as [rows, heads]."""
    (market, count), heads = features, ensemble.network.heads
    scaling, size = ensemble.scaling[:count], ACCOUNT_FEATURES + count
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
