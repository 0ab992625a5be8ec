"""Names a collapsed agent from its epochs' metrics (docs/diagnostics.md)."""

from collections.abc import Sequence
from typing import NamedTuple

from foxrl.agents.strategy import Metrics
from foxrl.gpu_kernels.records import DIRECTIONS

# A young agent is often flat or one-sided for an epoch or two.
EPOCHS_IN_A_ROW = 3


class Collapse(NamedTuple):
    name: str
    evidence: str


def find_collapses(history: Sequence[Metrics], discount: float) -> list[Collapse]:
    """Give the collapses that hold in the newest epoch, and did in the ones just before it."""
    if len(history) < EPOCHS_IN_A_ROW:
        return []
    *earlier, newest = (_symptoms(metrics, discount) for metrics in history[-EPOCHS_IN_A_ROW:])
    return [Collapse(name, evidence) for name, evidence in newest.items() if all(name in one for one in earlier)]


def _symptoms(metrics: Metrics, discount: float) -> dict[str, str]:
    # How a forecast's network trades its own accounts says nothing of the policy.
    return ({} if "sharpe/chosen_by" in metrics else _of_trading(metrics)) | _of_values(metrics, discount)


def _of_trading(metrics: Metrics) -> dict[str, str]:
    found = {}
    longs, shorts, orders = (metrics[f"validation/{name}"] for name in ("long_share", "short_share", "order_rate"))
    if longs + shorts < 0.005:
        found["never_in_market"] = f"it has a position on {longs + shorts:.1%} of the validation bars"
    if max(longs, shorts) > 0.98:
        side = "long" if longs > shorts else "short"
        found["one_side"] = f"it is {side} on {max(longs, shorts):.1%} of the validation bars"
    if orders > 0.5 and metrics["sharpe/validation"] < 0:
        found["churning"] = f"it orders on {orders:.0%} of the validation bars, and loses money"
    if orders < 0.001:
        found["only_hold"] = f"it holds on {1 - orders:.1%} of the validation bars"
    return found


def _of_values(metrics: Metrics, discount: float) -> dict[str, str]:
    if "dueling/value" not in metrics:
        return {}
    typical = sum(metrics[f"actions/{name}"] * metrics[f"reward_decomp/{name}/abs"] for name in DIRECTIONS)
    value, ceiling = abs(metrics["dueling/value"]) + metrics["dueling/advantage"], max(typical, 1.0) / (1 - discount)
    evidence = f"its values are about {value:.3g}, where the rewards could add up to {ceiling:.3g}"
    return {"diverging": evidence} if value > 2 * ceiling else {}
