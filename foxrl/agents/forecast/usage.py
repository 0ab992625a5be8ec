"""Which inputs a plan uses, in which direction, and how surely."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.plan import Plan
from foxrl.agents.forecast.terms import FAST, NETWORK, bars_needed, term_name
from foxrl.agents.qnet.network import Network
from foxrl.envs.market import network_inputs
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES, Record

_LEAST_IMPORTANCE = 0.01


def traded_effects(plan: Plan) -> Record:
    """A book that does not pay for its trades is not held."""
    held = plan.terms["sizing"]["shares"][plan.effects["book"]] > 0 if plan.shared else True
    return plan.effects[np.broadcast_to(held, len(plan.effects)) & (not plan.is_flat)]


def uses_network(plan: Plan) -> bool:
    return (
        bool(plan.terms["sizing"]["shares"][NETWORK] if plan.shared else plan.terms["prior"]["trust"])
        and not plan.is_flat
    )


def history_needed(plan: Plan, user_features: int) -> int:
    terms = traded_effects(plan)["term"]
    places = {*terms["a"].tolist(), *terms["b"].tolist()} - {-1}
    read = range(network_inputs(user_features, wide=True) - ACCOUNT_FEATURES) if uses_network(plan) else ()
    return bars_needed([*places, *read], user_features)


def inputs_used(
    plan: Plan | None, network: Network | None, weights: NDArray[np.float32], scaling: Record, columns: Sequence[str]
) -> list[dict[str, Any]]:
    """As summary.json has them. `network` is None if its first layer is the user's own."""
    found: dict[str, dict[str, float]] = {}

    def add(term: np.void, size: float, signed: float, probability: float) -> None:
        entry = found.setdefault(term_name(term, columns), {"size": 0.0, "signed": 0.0, "probability": 0.0})
        entry["size"], entry["signed"] = entry["size"] + size, entry["signed"] + signed
        entry["probability"] = min(entry["probability"] + probability, 1.0)

    for effect in traded_effects(plan) if plan else ():
        slowed = plan and not plan.shared and effect["book"] == FAST
        share = float(plan.terms["prior"]["fast"] / plan.terms["prior"]["slow"]) if plan and slowed else 1.0
        add(effect["term"], share * abs(effect["size"]), share * effect["size"], effect["probability"])
    if network and (plan is None or uses_network(plan)):
        # The penalty on inputs leaves weights only on those that the network needs.
        matrix, _, shape = network.layers()[0]
        squares = (weights[:, matrix].reshape(-1, *shape)[:, ACCOUNT_FEATURES:] ** 2).sum(axis=(0, 2)) * (
            scaling["factor"] > 0
        )
        size, chance = (
            (float(plan.terms[key]) for key in ("trusted_size", "trust_probability")) if plan else (1.0, np.nan)
        )
        for place in np.flatnonzero(squares):
            share = float(squares[place] / squares.sum())
            add(
                np.array([(place, -1, 0)], DTYPES["Term"])[0],
                size * share,
                0.0,
                chance * squares[place] / squares.max(),
            )

    total = sum(entry["size"] for entry in found.values())
    return [
        {
            "name": name,
            "importance": entry["size"] / total,
            # Where the network's part is the larger, no one direction describes it.
            "direction": int(np.sign(entry["signed"])) * (abs(entry["signed"]) > entry["size"] / 2),
            "probability": entry["probability"],
        }
        for name, entry in sorted(found.items(), key=lambda pair: -pair[1]["size"])
        if entry["size"] > _LEAST_IMPORTANCE * total
    ]
