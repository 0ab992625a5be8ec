"""The settings of a shared account (`portfolio.*`)."""

from dataclasses import dataclass

from foxrl.limits import Number, OneOf, setting, whole


@dataclass
class PortfolioOptions:
    name: str = setting("none", OneOf("none", "shared"))
    volatility: float = setting(0.1, Number(above=0, at_most=10))
    max_gross: float = setting(4.0, Number(above=0, at_most=100))
    max_weight: float | None = setting(None, Number(above=0, at_most=100))
    neutral: bool = False
    neutral_groups: bool = False
    top_k: int | None = setting(None, whole(1, 100_000))

    @property
    def shared(self) -> bool:
        return self.name == "shared"
