"""The part of the reward that a shared account's weights can follow (docs/portfolios.md)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.expression import VARIABLES, CustomReward
from foxrl.sim.rewards import RewardOptions

# A weight is changed by degrees, so a symbol has no trades to time or to cap, and no drawdown of its own.
_OF_TRADES = ("popart", "cap_profit", "cap_loss", "shaping_scale", "hold_target", "hold_penalty", "hold_softness")
_KNOWN = ("position", "previous_position", "turnover", "sigma")


class WeightReward(NamedTuple):
    risk: float = 0.0
    opp_rate: float = 0.0  # a bar, for a weight of 1
    custom: str | None = None
    columns: Sequence[str] = ()

    @staticmethod
    def of(reward: RewardOptions, columns: Sequence[str]) -> "WeightReward | None":
        """Give None if it asks for no more than the default does, whose aims `portfolio.volatility` stands for."""
        rate, usual = reward.opp_cost * reward.opp_rate, RewardOptions()
        if not reward.risk and not reward.custom and rate in (0, usual.opp_cost * usual.opp_rate):
            return None
        return WeightReward(reward.risk or 0.0, rate, reward.custom, tuple(columns))

    @staticmethod
    def read(content: Mapping[str, Any], columns: int) -> "WeightReward":
        return WeightReward(
            content["risk"], content["opp_rate"], content["custom"], tuple(content["columns"][:columns])
        )

    @property
    def term(self) -> CustomReward | None:
        return None if self.custom is None else CustomReward.checked(self.custom, self.columns)


def refuse_unreachable(reward: RewardOptions) -> None:
    """Refuse the first setting that depends on a trade's path."""
    usual = RewardOptions()
    has_exits = reward.popart > 0
    keys = [name for name in _OF_TRADES if has_exits and getattr(reward, name) != getattr(usual, name)]
    found = [f"reward.{name}" for name in keys + ["drawdown"] * (reward.drawdown > 0)] + reward.steering_keys
    found += [f"{name} in reward.custom" for name in reward.variables if name in VARIABLES and name not in _KNOWN]
    if found:
        raise FoxrlError(
            f"{found[0]} cannot reach the weights of portfolio=shared, since it depends on the path of one symbol's "
            "account. Leave one of the two out. The weights follow reward.risk, reward.opp_cost and a reward.custom "
            f"that reads {', '.join(_KNOWN)} and your columns."
        )
