"""Which inputs a plan uses, in which direction, and how surely."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.terms import FAST, NETWORK, bars_needed, term_name
from foxrl.agents.qnet.network import Network
from foxrl.agents.sizing.policy import Plan
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES, Record
from foxrl.sim.market import network_inputs

_LEAST_IMPORTANCE, _LEAST_PROBABILITY = 0.01, 0.05


def traded_effects(plan: Plan) -> Record:
    """A book that does not pay for its trades is not held."""
    held = plan.terms["sizing"]["shares"][plan.effects["group"]] > 0 if plan.shared else True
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


class _Use(NamedTuple):
    """One way in which an input is used. Its size is the deviation that it gives the forecast."""

    name: str
    size: float
    signed: float  # 0 for a network's
    probability: float


def inputs_used(
    plan: Plan | None, network: Network | None, weights: NDArray[np.float32], scaling: Record, columns: Sequence[str]
) -> list[dict[str, Any]]:
    """As summary.json has them. `network` is None if its first layer is the user's own."""
    uses = [*_by_forecast(plan, columns)] if plan else []
    if network and (plan is None or uses_network(plan)):
        uses += _by_network(plan, network, weights, scaling, columns)
    # The drift is no input, but it has its share: beside it, faint terms are not important.
    total = sum(use.size for use in uses) + (abs(float(plan.terms["drift"])) if plan else 0)
    found = []
    for name, group in groupby(sorted(uses), key=lambda use: use.name):
        size, signed, probability = np.sum([use[1:] for use in group], axis=0)
        if size > _LEAST_IMPORTANCE * total and not probability < _LEAST_PROBABILITY:
            # Where the network's part is the larger, no one direction describes it.
            direction = int(np.sign(signed)) if abs(signed) > size / 2 else 0
            found.append(
                {
                    "name": name,
                    "importance": size / total,
                    "direction": direction,
                    "probability": np.minimum(probability, 1),
                }
            )
    return sorted(found, key=lambda one: -one["importance"])


def _by_forecast(plan: Plan, columns: Sequence[str]) -> Iterator[_Use]:
    prior = plan.terms["prior"]
    for effect in traded_effects(plan):
        share = prior["fast"] / prior["slow"] if effect["group"] == FAST and not plan.shared else 1
        signed = float(share * effect["size"])
        yield _Use(term_name(effect["term"], columns), abs(signed), signed, float(effect["probability"]))


def _by_network(
    plan: Plan | None, network: Network, weights: NDArray[np.float32], scaling: Record, columns: Sequence[str]
) -> Iterator[_Use]:
    """The penalty on inputs leaves weights only on those that the network needs."""
    matrix, _, shape = network.layers()[0]
    squares = (weights[:, matrix].reshape(-1, *shape)[:, ACCOUNT_FEATURES:] ** 2).sum(axis=(0, 2))
    squares *= scaling["factor"] > 0
    size, chance = (plan.terms["trusted_size"], plan.terms["trust_probability"]) if plan else (1.0, np.nan)
    for place in np.flatnonzero(squares):
        name = term_name(np.array([(place, -1, 0)], DTYPES["Term"])[0], columns)
        yield _Use(
            name, float(size * squares[place] / squares.sum()), 0.0, float(chance * squares[place] / squares.max())
        )
