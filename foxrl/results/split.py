"""A policy's result on one split, beside its baselines."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Mask
from foxrl.data.calendar import iso_time
from foxrl.data.splits import Window, bar_count
from foxrl.data.staleness import interpolated, is_heikin_ashi
from foxrl.gpu_kernels.cpu import cores
from foxrl.results.timing import TimingScore, timing_of
from foxrl.sim.accounts import Accounts
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import Orders, Simulator, buy_and_hold
from foxrl.stats.bootstrap import sharpe_interval
from foxrl.stats.information import Information
from foxrl.stats.metrics import t_statistic

COST_MULTIPLES = (0, 1, 2, 4)
_FEW_TRADES = 20


@dataclass(eq=False)
class SplitResult:
    name: str
    market: MarketData  # on the CPU
    simulator: Simulator
    window: Window
    orders: Orders
    trading: TradingOptions
    seed: int
    forecasts: NDArray[np.float32] | None = None  # part after part
    information: Information | None = None

    def __post_init__(self) -> None:
        market, window, trading = self.market, self.window, self.trading
        self.agent, self.bars = self.under(trading), market.source
        # The caller may add "linear" and "informed_rule".
        self.baselines = {
            "buy_and_hold": buy_and_hold(market, window, trading),
            "random": self.simulator.run_shifted(market, window, self.orders, self.agent, trading, self.seed),
        }

    def under(self, trading: TradingOptions) -> Accounts:
        """Trade the same orders by other rules."""
        return self.simulator.run(self.market, self.window, self.orders, trading)

    def timing_under(self, trading: TradingOptions, traded: Accounts) -> TimingScore:
        """Score the accounts that those rules gave. With ideal stops, they are traded again without."""
        rules = self.simulator.without_ideal_stops(trading)
        return timing_of(traded if rules is trading else self.under(rules), self.market, self.window, rules)

    @cached_property
    def t(self) -> float:
        """Give the mean return beyond cash, in standard errors."""
        return t_statistic(self.agent.excess_returns)

    @cached_property
    def timing(self) -> TimingScore:
        return self.timing_under(self.trading, self.agent)

    @cached_property
    def computed_bars(self) -> tuple[list[bool], list[Mask]]:
        """Say, for each part, whether it is of Heikin-Ashi bars, and which of its closes were interpolated."""
        return [*map(is_heikin_ashi, self.agent.parts)], [*map(interpolated, self.agent.parts)]

    @property
    def years(self) -> float:
        return len(self.agent.returns) / self.agent.bars_per_year

    def against_holding(self) -> dict[str, float | None]:
        """Regress its returns beyond cash on buy-and-hold's. `alpha` is a year's."""
        own, held = self.agent.excess_returns, self.baselines["buy_and_hold"].excess_returns
        if len(own) < 3:
            return dict.fromkeys(("alpha", "alpha_t", "beta"))
        beta = np.cov(own, held)[0, 1] / held.var(ddof=1) if held.std() else 0.0
        hedged = own - beta * held
        # What is left of a policy that is buy-and-hold is rounding error.
        t = t_statistic(hedged) if hedged.std() > 1e-6 * own.std() else 0.0
        return {"alpha": hedged.mean() * self.agent.bars_per_year, "alpha_t": t, "beta": beta}

    @cached_property
    def sharpe_interval(self) -> tuple[float, float] | None:
        returns = self.agent.excess_returns
        # Resampling a handful of short trades gives an interval that is far too sure of itself.
        if self.agent.metrics["trades"] < _FEW_TRADES and np.mean(returns != 0) < 0.5:
            return None
        return sharpe_interval(returns, self.agent.bars_per_year, self.seed)

    @cached_property
    def by_costs(self) -> dict[int, dict[str, Any]]:
        """Measure the same orders at multiples of the costs."""
        scaled = [self.trading.with_costs(multiple) for multiple in COST_MULTIPLES]
        with ThreadPoolExecutor(min(cores(), len(scaled))) as threads:
            found = threads.map(lambda one: (self.agent if one.cost_multiple == 1 else self.under(one)).metrics, scaled)
            return dict(zip(COST_MULTIPLES, found, strict=True))

    def summary(self) -> dict[str, Any]:
        zoned, held = self.bars.zoned, self.baselines["buy_and_hold"]
        return {
            "start": iso_time(self.agent.times[0], zoned),
            "end": iso_time(self.agent.times[-1], zoned),
            "bars": bar_count(self.window),
            **self.agent.metrics,
            "sharpe_interval": self.sharpe_interval,
            **self.against_holding(),
            "timing_z": self.timing.z,
            "ic": self.information and self.information.ic,
            "quantile_returns": self.information and self.information.quantile_returns,
            **self.agent.breakdown(),
            **{name: accounts.metrics for name, accounts in self.baselines.items()},
            "symbols": {
                part.symbol: {"bars": len(part), **own, "buy_and_hold": dict(beside)}
                for part, own, beside in zip(self.agent.parts, self.agent.by_symbol, held.by_symbol, strict=True)
            },
        }
