"""The settings of the reward (`reward.*`), and the reward as the kernels take it (docs/rewards.md)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from foxrl.conf_folder import CONF
from foxrl.data.bars import Bars
from foxrl.data.calendar import DAY_NS, bar_length_ns
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.expression import EMA_VARIABLES, VARIABLES, CustomReward, names_in
from foxrl.gpu_kernels.records import FLOATS, Record, fields_of, record
from foxrl.limits import Number, check_limits, setting
from foxrl.sim.options import refuse_unknown

_WEIGHT = Number(at_least=0, at_most=1e6)
# The default charge for risk of a daily bar. A full position then takes a forecast of 0.04 sigmas or so, which is a
# yearly Sharpe ratio of 0.6 whatever the bar's length.
_DAILY_RISK = 0.025


class _Target:
    _LIMITS = (("trade_duration", Number(at_least=1, at_most=500)), ("hold_pct", Number(above=0, below=1)))

    def allows(self, value: Any) -> bool:
        is_single = isinstance(value, Mapping) and len(value) == 1
        return is_single and any(limit.allows(value.get(name)) for name, limit in self._LIMITS)

    def __str__(self) -> str:
        return "{trade_duration:BARS}, with 1 to 500 bars, or {hold_pct:SHARE}, with a share between 0 and 1"


@dataclass
class RewardOptions:
    """The defaults are `reward=shaped`."""

    name: str = "shaped"
    risk: float | None = setting(None, _WEIGHT)
    opp_cost: float = setting(0.1, _WEIGHT)
    opp_rate: float = setting(0.001, _WEIGHT)
    popart: float = setting(0.001, _WEIGHT)
    cap_profit: float = setting(FLOATS["CAP_PROFIT"], _WEIGHT)
    cap_loss: float = setting(FLOATS["CAP_LOSS"], _WEIGHT)
    shaping_scale: float = setting(0.1, _WEIGHT)
    hold_target: float = setting(30.0, _WEIGHT)
    hold_penalty: float = setting(3.0, _WEIGHT)
    hold_softness: float = setting(10.0, _WEIGHT)
    drawdown: float = setting(0.0, _WEIGHT)
    custom: str | None = setting(None, None, "text")
    target: Any = setting(None, _Target())

    def check(self, prefix: str = "", columns: Sequence[str] | None = None) -> None:
        """Refuse what is out of range. Without `columns`, a custom term may name any."""
        check_limits(self, prefix)
        self.custom_term(columns)

    def custom_term(self, columns: Sequence[str] | None) -> CustomReward | None:
        return None if self.custom is None else CustomReward.checked(self.custom, columns)

    @property
    def variables(self) -> list[str]:
        """List what the custom term reads."""
        return [] if self.custom is None else names_in(self.custom)

    @property
    def columns(self) -> list[str]:
        """List the user's columns among those."""
        return [name for name in self.variables if name not in (*VARIABLES, *EMA_VARIABLES)]

    @property
    def reads_drawdown(self) -> bool:
        return bool(self.drawdown) or "drawdown" in self.variables

    @property
    def is_plain(self) -> bool:
        """Say whether it is little more than the profit after costs and a charge for risk."""
        usual = RewardOptions()
        exits = self.popart * max(self.shaping_scale, 1) > usual.popart
        return not (exits or self.drawdown or self.custom or self.target)

    @property
    def steering_keys(self) -> list[str]:
        """Name the settings that depend on the EMAs, which only the collector keeps."""
        emas = [f"{name} in reward.custom" for name in self.variables if name in EMA_VARIABLES]
        return ["reward.target"] * bool(self.target) + emas

    def on(self, bars: Bars, shared: bool = False) -> "RewardOptions":
        """Settle the charge for risk. Its default goes with the root of a bar's length, as a forecast does.

        A shared account has its target volatility instead.
        """
        if self.risk is not None or shared:
            return replace(self, risk=self.risk or 0.0)
        days = bar_length_ns(max(bars.series, key=len).time) / DAY_NS
        return replace(self, risk=float(f"{_DAILY_RISK * math.sqrt(days):.2g}"))

    def record(self) -> Record:
        """Give the RewardWeights, once `on` has settled them."""
        own, target = set(fields_of("RewardWeights")) & set(vars(self)), self.target or {}
        targets = {"target_duration": target.get("trade_duration"), "target_hold": target.get("hold_pct")}
        return record("RewardWeights", **{name: getattr(self, name) for name in own}, **targets)


REWARDS = {
    file.stem: RewardOptions(**yaml.safe_load(file.read_text(encoding="utf-8")))
    for file in sorted((CONF / "reward").glob("*.yaml"))
}


def reward_options(reward: str | dict[str, Any]) -> RewardOptions:
    """Check an env's reward: a name, or a dict of `reward.*` keys whose `name` is the set of weights to start from."""
    given = dict(reward) if isinstance(reward, dict) else {"name": reward}
    if not isinstance(name := given.pop("name", "shaped"), str) or name not in REWARDS:
        raise FoxrlError(f"reward={name!r} is not known. Use one of {', '.join(REWARDS)}.")
    refuse_unknown(given, RewardOptions, "reward")
    options = replace(REWARDS[name], **given)
    options.check("reward.")
    if keys := options.steering_keys:
        raise FoxrlError(f"{keys[0]} needs the EMAs of foxrl's own DQN, which a Gymnasium env lacks. Leave it out.")
    return options
