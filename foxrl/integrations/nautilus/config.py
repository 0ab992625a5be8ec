"""The settings of a PolicyStrategy, and their checks. docs/nautilus.md describes each."""

from collections.abc import Mapping
from typing import Any, Literal

from nautilus_trader.config import StrategyConfig
from nautilus_trader.model import BarType

from foxrl.errors import FoxrlError
from foxrl.limits import Number, OneOf
from foxrl.store.policy import StoredPolicy

_LIMITS: dict[str, Any] = {
    "stamped_at": OneOf("start", "end"),
    "label": OneOf("start", "end"),
    "trust_positions": OneOf("state", "nautilus"),
    "wait_seconds": Number(above=0),
}


class PolicyStrategyConfig(StrategyConfig, frozen=True, kw_only=True):  # type: ignore[call-arg]
    run_dir: str
    bar_types: list[BarType] | dict[str, BarType]
    cash: float | None = None
    strategy: str | None = None
    features: str | None = None
    network: str | None = None
    history: str | None = None
    state_path: str | None = None
    stamped_at: Literal["start", "end"] = "end"
    label: Literal["start", "end"] | None = None
    timezone: str | None = None
    wait_seconds: float = 10.0
    accept_jumps_until: str | None = None
    trust_positions: Literal["state", "nautilus"] | None = None


def check_config(config: PolicyStrategyConfig) -> None:
    """Check what msgspec checks only when it parses a config."""
    for name, limit in _LIMITS.items():
        if (value := getattr(config, name)) is not None and not limit.allows(value):
            raise FoxrlError(f"{name}={value!r} is not offered. Set it to {limit}.")


def bar_types_by_symbol(config: PolicyStrategyConfig, stored: StoredPolicy) -> dict[str, BarType]:
    """Give each bar type the name by which the policy knows its symbol."""
    given = config.bar_types
    if not isinstance(given, Mapping | list | tuple) or not given:
        raise FoxrlError(
            f"bar_types={given!r:.60} names no bars. Give a list of BarTypes, or a dict of them by symbol."
        )
    types = [*map(_bar_type, given.values() if isinstance(given, Mapping) else given)]
    if len(types) > 1 and not stored.shared:
        raise FoxrlError(f"{config.run_dir} trades each symbol on an account of its own. Add one strategy for each.")
    if isinstance(given, Mapping):
        names = [*map(str, given)]
    elif len(types) == len(stored.seen) == 1:
        names = [*stored.seen]
    else:
        ids = [one.instrument_id for one in types]
        names = [str(one) if str(one) in stored.seen else str(one.symbol) for one in ids]
    if min(len(set(names)), len({one.instrument_id for one in types})) < len(types):
        raise FoxrlError("bar_types has a symbol twice. Give a dict with one bar type for each symbol and instrument.")
    return dict(zip(names, types, strict=True))


def _bar_type(given: Any) -> BarType:
    try:
        return given if isinstance(given, BarType) else BarType.from_str(given)
    except (TypeError, ValueError):
        raise FoxrlError(
            f"bar_types holds {given!r:.60}, which is no BarType. Give one such as AAPL.XNAS-1-DAY-LAST-EXTERNAL."
        ) from None
