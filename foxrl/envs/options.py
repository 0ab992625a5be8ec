"""The settings of the trading rules (`env.*`) and of the reward (`reward.*`)."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import yaml

from foxrl.conf_folder import CONF
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.expression import reward_to_cpp
from foxrl.gpu_kernels.records import CONSTANTS, fields_of
from foxrl.limits import ListOf, Number, OneOf, check_limits, setting

_CHOICES = CONSTANTS["MAX_CHOICES"]
_SHARE = Number(at_least=0, below=1)
_WEIGHT = Number(at_least=0, at_most=1e6)
# Each is given its cost in percent.
_COST_WORDS = {
    "fee": "fee {:g}%",
    "maker_fee": "maker fee {:g}%",
    "slippage": "slippage {:g}%",
    "borrow_rate": "borrow {:g}% a year",
}


@dataclass
class TradingOptions:
    cash: float = setting(10_000.0, Number(at_least=1e-12, at_most=1e18))
    sizes: list[float] = setting([0.5, 1.0], ListOf(Number(at_least=1e-6, at_most=100), _CHOICES), "of_actions")
    orders: list[str] = setting(["market"], ListOf(OneOf("market", "limit"), 2), "of_actions")
    stops: list[float] = setting([0.0, 3.0], ListOf(Number(at_least=0), _CHOICES), "of_actions")
    take_profit: float = setting(0.0, Number(at_least=0))
    limit_offset: float = setting(0.0, Number(at_least=0))
    distance_unit: str = setting("sigma", OneOf("sigma", "fraction"), "of_actions")
    fee: float = setting(1e-4, _SHARE)
    maker_fee: float | None = setting(None, _SHARE)
    slippage: float = setting(5e-5, _SHARE)
    borrow_rate: float = setting(0.02, Number(at_least=0))
    lot: float = setting(0.0, Number(at_least=0))
    allow_short: bool = setting(True, OneOf(True, False), "of_actions")

    @property
    def action_count(self) -> int:
        return 4 * len(self.sizes) * len(self.orders) * len(self.stops)

    @property
    def surest_order(self) -> str:
        return "market" if "market" in self.orders else "limit"

    @property
    def costs(self) -> dict[str, float]:
        """The fields of Costs in costs.cuh."""
        given = {name: getattr(self, name) for name in fields_of("Costs")}
        return given | {"maker_fee": self.fee if self.maker_fee is None else self.maker_fee}

    def with_costs(self, multiple: float) -> "TradingOptions":
        """A share of the price stays below 1."""
        most = {field.name: 0.999 for field in fields(self) if field.metadata["limit"] is _SHARE}
        scaled: dict[str, Any] = {
            key: min(multiple * cost, most.get(key, math.inf)) for key, cost in self.costs.items()
        }
        return replace(self, **scaled)

    def plain(self, sizes: list[float], order: str = "market") -> "TradingOptions":
        """For a baseline: the same account and costs, with one type of order and no stop or target."""
        return replace(self, sizes=sizes, orders=[order], stops=[0.0], take_profit=0.0)

    def check(self, prefix: str = "") -> None:
        check_limits(self, prefix)
        if self.distance_unit == "fraction" and max(self.stops) >= 1:
            raise FoxrlError(
                f"With {prefix}distance_unit=fraction, {prefix}stops={list(self.stops)} puts a stop "
                f"{max(self.stops):.0%} from the price. Give shares of the price, such as {prefix}stops=[0,0.02]."
            )

    def describe_costs(self) -> str:
        return ", ".join(_COST_WORDS[name].format(100 * cost) for name, cost in self.costs.items())


@dataclass
class RewardOptions:
    """The defaults are `reward=shaped`."""

    name: str = "shaped"
    opp_cost: float = setting(0.1, _WEIGHT)
    opp_rate: float = setting(0.001, _WEIGHT)
    popart: float = setting(0.01, _WEIGHT)
    shaping_scale: float = setting(0.1, _WEIGHT)
    hold_target: float = setting(30.0, _WEIGHT)
    hold_penalty: float = setting(3.0, _WEIGHT)
    hold_softness: float = setting(10.0, _WEIGHT)
    drawdown: float = setting(0.1, _WEIGHT)
    custom: str | None = setting(None, None, "text")

    def check(self, prefix: str = "") -> None:
        check_limits(self, prefix)
        if self.custom is not None:
            reward_to_cpp(self.custom)


REWARDS = {
    file.stem: RewardOptions(**yaml.safe_load(file.read_text(encoding="utf-8")))
    for file in sorted((CONF / "reward").glob("*.yaml"))
}


def trading_options(**options: Any) -> TradingOptions:
    """From the keywords of `gymnasium.make` or `backtest`."""
    known = [field.name for field in fields(TradingOptions)]
    if unknown := sorted(set(options) - set(known)):
        raise FoxrlError(f"{unknown[0]} is not a trading option. They are: {', '.join(known)}.")
    result = TradingOptions(**options)
    result.check()
    return result
