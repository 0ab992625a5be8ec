"""The settings of the trading rules (`env.*`)."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import CONSTANTS, names_of
from foxrl.limits import ListOf, Number, OneOf, check_limits, setting, whole
from foxrl.wording import counted

_CHOICES = CONSTANTS["MAX_CHOICES"]
_SHARE = Number(at_least=0, below=1)
_AMOUNT, _SIGNED = Number(at_least=0), Number(above=-1, below=1)
_FLAG = OneOf(True, False)
# How each cost is worded, and whether that is in percent. All but the first five are left out while they are zero.
_COST_WORDS = {
    "fee": ("fee {}", True),
    "maker_fee": ("maker fee {}", True),
    "slippage": ("slippage {}", True),
    "borrow_rate": ("borrow {} a year", True),
    "cash_rate": ("cash earns {} a year", True),
    "margin_rate": ("margin interest {} a year", True),
    "commission": ("commission {} a unit", False),
    "funding": ("funding {} a bar", True),
    "impact": ("impact {}", False),
}
_ALWAYS_WORDED = tuple(_COST_WORDS)[:5]
KINDS = ("share", "future", "perpetual", "fx", "coin")


@dataclass(frozen=True)
class Cost:
    """The limit of a cost: a number, a dict of numbers by symbol, or a column's name."""

    number: Number
    by_symbol: bool = True

    def allows(self, value: Any) -> bool:
        if isinstance(value, Mapping):
            return self.by_symbol and bool(value) and all(map(self.number.allows, value.values()))
        return bool(value) if isinstance(value, str) else self.number.allows(value)

    def __str__(self) -> str:
        return f"{self.number}, {'a dict of those by symbol, ' * self.by_symbol}or the name of a column"


class _Kinds:
    def allows(self, value: Any) -> bool:
        return all(map(OneOf(*KINDS).allows, value.values() if isinstance(value, Mapping) else [value]))

    def __str__(self) -> str:
        return f"{OneOf(*KINDS)}, or a dict of those by symbol"


def _plain_cost(cost: Any) -> Any:
    """Turn numbers into floats, also those that YAML or a shell left as text, and symbols into text."""
    if isinstance(cost, Mapping):
        return {str(symbol): _plain_cost(value) for symbol, value in cost.items()}
    if isinstance(cost, str | Real) and not isinstance(cost, bool):
        with suppress(ValueError):
            return float(cost)
    return cost


@dataclass
class TradingOptions:
    cash: float = setting(10_000.0, Number(at_least=1e-12, at_most=1e18))
    sizes: list[float] = setting([0.5, 1.0], ListOf(Number(at_least=1e-6, at_most=100), _CHOICES), "of_actions")
    orders: list[str] = setting(["market"], ListOf(OneOf("market", "limit"), 2), "of_actions")
    stops: list[float] = setting([0.0, 3.0], ListOf(Number(at_least=0), _CHOICES), "of_actions")
    take_profit: float = setting(0.0, Number(at_least=0))
    limit_offset: float = setting(0.0, Number(at_least=0))
    distance_unit: str = setting("sigma", OneOf("sigma", "fraction"), "of_actions")
    fee: Any = setting(1e-4, Cost(_SHARE))
    maker_fee: Any = setting(None, Cost(_SIGNED))
    slippage: Any = setting(5e-5, Cost(_SHARE))
    borrow_rate: Any = setting(0.02, Cost(_AMOUNT))
    lot: Any = setting(None, Cost(_AMOUNT))
    allow_short: bool = setting(True, _FLAG, "of_actions")
    commission: Any = setting(0.0, Cost(_AMOUNT))
    margin_rate: Any = setting(0.05, Cost(_AMOUNT))
    funding: Any = setting(None, Cost(_SIGNED))
    impact: Any = setting(0.0, Cost(_AMOUNT))
    delay: int = setting(0, whole(0, CONSTANTS["MAX_DELAY"]))
    fill: str = setting("open", OneOf("open", "close"))
    stop_fill: str = setting("level", OneOf(*names_of("StopFill")))
    flat_overnight: bool = setting(False, _FLAG)
    max_drawdown: float | None = setting(None, Number(above=0, below=1))
    kind: Any = setting(None, _Kinds())
    multiplier: Any = setting(None, Cost(Number(above=0)))
    cash_rate: Any = setting(0.0, Cost(_SIGNED, by_symbol=False))
    cost_multiple = 1.0  # no setting: see `with_costs`

    def __post_init__(self) -> None:
        for name in self.terms:
            setattr(self, name, _plain_cost(getattr(self, name)))

    @property
    def action_count(self) -> int:
        return 4 * len(self.sizes) * len(self.orders) * len(self.stops)

    @property
    def surest_order(self) -> str:
        return "market" if "market" in self.orders else "limit"

    @property
    def costs(self) -> dict[str, Any]:
        """Give the costs and the rates of interest, as they were set."""
        given = {name: getattr(self, name) for name in _COST_WORDS}
        return given | {"maker_fee": self.fee if self.maker_fee is None else self.maker_fee}

    @property
    def terms(self) -> dict[str, Any]:
        """Give all the settings that may differ by symbol or by bar. None leaves one to the bars."""
        return self.costs | {"lot": self.lot, "multiplier": self.multiplier, "kind": self.kind}

    @property
    def cost_columns(self) -> dict[str, str]:
        """Map each column that a cost names to that cost."""
        return {cost: name for name, cost in reversed(self.terms.items()) if isinstance(cost, str) and name != "kind"}

    @property
    def costs_vary(self) -> bool:
        """Say whether a cost differs from bar to bar. Impact does, through the volume."""
        varying = (name for name, value in self.terms.items() if isinstance(value, str | dict))
        return bool(self.impact) or any(name != "kind" or isinstance(self.kind, dict) for name in varying)

    @property
    def is_basic(self) -> bool:
        """Say whether these need none of the kernels' further costs. Without leverage nothing is borrowed."""
        further = [self.commission, self.funding, self.cash_rate, max(self.sizes) > 1 and self.margin_rate]
        plain_fills = self.fill == "open" and self.stop_fill != "worst"
        return plain_fills and not any([*further, self.costs_vary, self.delay, self.flat_overnight, self.max_drawdown])

    def with_costs(self, multiple: float) -> "TradingOptions":
        settings = {field.name: getattr(self, field.name) for field in fields(TradingOptions)}
        return _ScaledCosts(**settings, cost_multiple=multiple)

    def plain(self, sizes: list[float], order: str = "market") -> "TradingOptions":
        """Give a baseline's rules: the same account and costs, with one type of order and nothing that ends a trade."""
        return replace(self, sizes=sizes, orders=[order], stops=[0.0], take_profit=0.0, max_drawdown=None)

    def check(self, prefix: str = "") -> None:
        check_limits(self, prefix)
        if self.distance_unit == "fraction" and max(self.stops) >= 1:
            raise FoxrlError(
                f"With {prefix}distance_unit=fraction, {prefix}stops={list(self.stops)} puts a stop "
                f"{max(self.stops):.0%} from the price. Give shares of the price, such as {prefix}stops=[0,0.02]."
            )

    def describe_costs(self) -> str:
        said = [_worded(name, cost) for name, cost in self.costs.items() if cost or name in _ALWAYS_WORDED]
        said += [f"a delay of {counted(self.delay, 'bar')}"] * (self.delay > 0)
        said += ["fills at the close"] * (self.fill == "close") + ["flat overnight"] * self.flat_overnight
        said += [f"closed at a drawdown of {100 * self.max_drawdown:g}%"] if self.max_drawdown else []
        return ", ".join(said + [f"stops filled at the bar's {self.stop_fill} price"] * (self.stop_fill != "level"))


@dataclass
class _ScaledCosts(TradingOptions):
    cost_multiple: float = 1.0


def _worded(name: str, cost: Any) -> str:
    words, in_percent = _COST_WORDS[name]
    if isinstance(cost, str | Mapping):
        source = f"from the column {cost}" if isinstance(cost, str) else "by symbol"
        return f"{words.partition(' {}')[0]} {source}"
    return words.format(f"{100 * cost:g}%" if in_percent else f"{cost:g}")


def trading_options(**options: Any) -> TradingOptions:
    """Check the keywords of `gymnasium.make` or `backtest`."""
    refuse_unknown(options, TradingOptions, "trading")
    result = TradingOptions(**options)
    result.check()
    return result


def refuse_unknown(given: Mapping[str, Any], options: type, kind: str) -> None:
    known = [field.name for field in fields(options)]
    if unknown := sorted(set(given) - set(known)):
        raise FoxrlError(f"{unknown[0]} is not a {kind} option. They are: {', '.join(known)}.")
