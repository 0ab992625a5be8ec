"""All that turns a team's networks and a market's features into orders, beside the networks themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.fitting import Forecast
from foxrl.agents.forecast.residual import Trust
from foxrl.agents.forecast.terms import NETWORK
from foxrl.agents.sizing.options import PortfolioOptions
from foxrl.data.bars import Floats
from foxrl.files import as_structs
from foxrl.gpu_kernels.records import DTYPES, Record

# `sharpe` is the yearly ratio that the plan expects after costs, and `risk_scale` the share of its full size that it
# takes. A plan for separate accounts has a `prior`, and one for a shared account a `sizing`.
TERMS = np.dtype(
    [
        *((name, "f8") for name in ("drift", "trust", "trusted_size", "trust_probability", "sharpe", "risk_scale")),
        ("sizing", DTYPES["WeightSizing"]),
        ("prior", DTYPES["ActionSizing"]),
        ("shared", "i4"),
    ]
)
# A plan takes its full size from this yearly Sharpe ratio on, and from that many standard errors of one.
_FULL_SHARPE, _FULL_ERRORS = 0.4, 1.5
# Below this share of its full size, it stays flat.
LEAST_RISK_SCALE = 0.25


@dataclass(frozen=True, eq=False)
class Plan:
    effects: Record  # Effect
    terms: Record  # TERMS

    @property
    def shared(self) -> bool:
        return bool(self.terms["shared"])

    @property
    def is_flat(self) -> bool:
        return not self.terms["risk_scale"]

    def resized(self, trained: PortfolioOptions, wanted: PortfolioOptions) -> "Plan":
        """With another target and other limits."""
        terms = self.terms.copy()
        set_scale(terms["sizing"], wanted.volatility / trained.volatility, wanted)
        return Plan(self.effects, terms)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """As a shard or a policy stores it."""
        return {"effects": self.effects, "plan": self.terms.reshape(1)}

    @staticmethod
    def read(arrays: Mapping[str, NDArray[Any]]) -> "Plan | None":
        if "plan" not in arrays:
            return None
        return Plan(as_structs(arrays["effects"], DTYPES["Effect"]), as_structs(arrays["plan"], TERMS).reshape(()))


def set_scale(sizing: Record, factor: float, limits: PortfolioOptions) -> None:
    sizing["shares"] *= factor
    sizing["band"] *= factor
    sizing["max_gross"], sizing["max_weight"] = limits.max_gross, limits.max_weight or limits.max_gross


class Draft(NamedTuple):
    """What a plan is made from."""

    forecast: Forecast
    trust: Trust
    slopes: int  # the address of the team's slopes over the trial's period; 0 if it is not trusted

    @property
    def sizes(self) -> Floats:
        """Of each book's forecast."""
        sizes = self.forecast.sizes.copy()
        sizes[NETWORK] = self.trust.size
        return sizes

    @property
    def full_sharpe(self) -> float:
        return float(max(_FULL_SHARPE, _FULL_ERRORS / np.sqrt(self.forecast.past.years)))

    def plan(self, sharpe: float, **parts: Any) -> Plan:
        risk_scale = min(sharpe / self.full_sharpe, 1.0)
        given = {"risk_scale": risk_scale * (risk_scale >= LEAST_RISK_SCALE)} | parts
        given |= {
            "trust": self.trust.times,
            "trusted_size": self.trust.size,
            "trust_probability": self.trust.probability,
        }
        terms = np.zeros((), TERMS)
        for name, value in (given | {"drift": self.forecast.drift, "sharpe": sharpe}).items():
            terms[name] = value
        return Plan(self.forecast.effects, terms)


def in_sample_sharpes(sums: Record) -> tuple[Floats, Floats]:
    """From InSampleSums: the Sharpe ratio of one time after costs, and the deviation of its return."""
    weight = np.maximum(sums["weight"], 1)
    deviation = np.sqrt(sums["square"] / weight)
    # Two books may expect the same profit, and an edge may have faded. So what the bars showed is a cap, down to half.
    net = (np.minimum(sums["expected"], np.maximum(sums["earned"], 0.5 * sums["expected"])) - sums["cost"]) / weight
    return np.divide(net, deviation, out=np.zeros(len(sums)), where=deviation > 0), deviation
