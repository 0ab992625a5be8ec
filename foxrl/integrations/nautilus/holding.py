"""What a strategy holds of one instrument, by the fills that it was told of. Units are the instrument's own."""

from dataclasses import dataclass, field
from typing import Any

from foxrl.live.bar import finite_number


@dataclass(frozen=True)
class Plan:
    """The position that the policy wants, and the stop and the target that it is to have."""

    units: float
    limit: float | None = None
    stop: float | None = None
    target: float | None = None
    assumed_fill: float | None = None  # if given, the two levels move in proportion to the real fill


@dataclass
class Traded:
    """The sums of some fills. The value is units times price."""

    units: float = 0.0
    value: float = 0.0
    fees: float = 0.0

    def add(self, other: "Traded") -> None:
        self.units, self.value, self.fees = self.units + other.units, self.value + other.value, self.fees + other.fees


@dataclass
class Ticket:
    """One of the strategy's orders. Its role is `entry`, `stop`, `target`, `exit`, or `other` if the venue made it."""

    role: str
    plan: Plan | None = None  # of an entry
    booked: Traded = field(default_factory=Traded)


@dataclass
class Holding:
    units: float = 0.0
    cash: float = 0.0  # its own cash flow, from zero
    close: float = 0.0
    unpriced: float = 0.0  # of its units, those that came with no fill. The next close prices them
    stop: float | None = None
    target: float | None = None
    plan: Plan | None = None  # until it is met or dropped
    morning: Plan | None = None  # under env.flat_overnight, the plan that waits for the next day
    tickets: dict[str, Ticket] = field(default_factory=dict)  # by client order ID
    # Since the policy was last told of the position.
    bought: Traded = field(default_factory=Traded)
    sold: Traded = field(default_factory=Traded)

    @staticmethod
    def read(content: dict[str, Any]) -> "Holding":
        """Undo `dataclasses.asdict`."""
        tickets = {
            name: Ticket(one["role"], _plan(one["plan"]), Traded(**_numbers(one["booked"])))
            for name, one in content["tickets"].items()
        }
        parts: dict[str, Any] = {name: _plan(content[name]) for name in ("plan", "morning")}
        parts |= {name: Traded(**_numbers(content[name])) for name in ("bought", "sold")}
        plain = {name: content[name] for name in ("units", "cash", "close", "unpriced", "stop", "target")}
        return Holding(**_numbers(plain), **parts, tickets=tickets)

    @property
    def fill_price(self) -> float | None:
        """Give the mean price of the fills by which the position has changed."""
        fills = self.bought if self.bought.units > self.sold.units else self.sold
        return fills.value / fills.units if fills.units else None


def _plan(content: dict[str, Any] | None) -> Plan | None:
    return None if content is None else Plan(**_numbers(content))


def _numbers(content: dict[str, Any]) -> dict[str, Any]:
    optional = ("limit", "stop", "target", "assumed_fill")
    return {
        name: None if value is None and name in optional else finite_number(value, f"The state's {name}")
        for name, value in content.items()
    }
