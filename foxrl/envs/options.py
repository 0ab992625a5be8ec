"""The settings of the trading rules (`env.*`) and of the reward (`reward.*`)."""

from dataclasses import dataclass, fields
from typing import Any

import yaml

from foxrl.conf_folder import CONF
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.expression import reward_to_cpp
from foxrl.gpu_kernels.records import CONSTANTS
from foxrl.limits import ListOf, Number, OneOf, check_limits, setting

_CHOICES = CONSTANTS["MAX_CHOICES"]
_SHARE = Number(at_least=0, below=1)
_WEIGHT = Number(at_least=0, at_most=1e6)


@dataclass
class TradingOptions:
    cash: float = setting(10_000.0, Number(at_least=1e-12, at_most=1e18))
    sizes: list[float] = setting([0.5, 1.0], ListOf(Number(at_least=1e-6, at_most=100), _CHOICES))
    orders: list[str] = setting(["market"], ListOf(OneOf("market", "limit"), 2))
    stops: list[float] = setting([0.0, 3.0], ListOf(Number(at_least=0), _CHOICES))
    take_profit: float = setting(0.0, Number(at_least=0))
    limit_offset: float = setting(0.0, Number(at_least=0))
    distance_unit: str = setting("sigma", OneOf("sigma", "fraction"))
    fee: float = setting(1e-4, _SHARE)
    maker_fee: float | None = setting(None, _SHARE)
    slippage: float = setting(5e-5, _SHARE)
    borrow_rate: float = setting(0.02, Number(at_least=0))
    lot: float = setting(0.0, Number(at_least=0))
    allow_short: bool = setting(True, OneOf(True, False))

    @property
    def action_count(self) -> int:
        return 4 * len(self.sizes) * len(self.orders) * len(self.stops)

    @property
    def limit_fee(self) -> float:
        return self.fee if self.maker_fee is None else self.maker_fee

    def check(self, prefix: str = "") -> None:
        check_limits(self, prefix)
        if self.distance_unit == "fraction" and max(self.stops) >= 1:
            raise FoxrlError(
                f"With {prefix}distance_unit=fraction, {prefix}stops={list(self.stops)} puts a stop "
                f"{max(self.stops):.0%} from the price. Give shares of the price, such as {prefix}stops=[0,0.02]."
            )

    def describe_costs(self) -> str:
        return (
            f"fee {100 * self.fee:g}%, maker fee {100 * self.limit_fee:g}%, slippage {100 * self.slippage:g}%, "
            f"borrow {100 * self.borrow_rate:g}% a year"
        )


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
    custom: str | None = None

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
