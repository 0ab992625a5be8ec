"""Policies traded through some windows, many such paths at once, and the choice among policies by such paths."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.policy import Policy
from foxrl.data.bars import Floats
from foxrl.data.splits import Window, bar_count
from foxrl.gpu_kernels.records import Record
from foxrl.results.timing import timing_from
from foxrl.sim.batch import BatchBacktest, Segment
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import Simulator
from foxrl.stats.metrics import excess_returns, sharpe, t_statistic

# A batch may have this many rows, or half as many again as its market.
_LEAST_ROWS_AT_ONCE = 2**24
# Of orders, accounts and what a policy is shown.
_BYTES_A_ROW = 80
# A core takes one account through its bars several times faster than a GPU does, so the GPU wins only with many.
_ACCOUNTS_FOR_GPU = 32


class WalkForwardPath(NamedTuple):
    """Policies whose windows follow each other and fill `window`, traded without a break."""

    window: Window
    steps: Sequence[tuple[Policy, Window]]
    keeps_orders: bool = False

    @staticmethod
    def of(policy: Policy, window: Window, keeps_orders: bool = False) -> "WalkForwardPath":
        return WalkForwardPath(window, [(policy, window)], keeps_orders)

    @property
    def simulator(self) -> Simulator:
        return self.steps[0][0].simulator


class PathResult(NamedTuple):
    equity: Floats
    trades: int
    timing_sharpe: float  # of one bar; NaN unless it was asked for
    orders: NDArray[Any]  # part after part; empty unless the path keeps them
    riskless: Floats  # the curve of an account that stays in cash

    @property
    def returns(self) -> Floats:
        """Give the returns beyond cash. One that never traded has none, whatever the rounding."""
        return excess_returns(self.equity, self.riskless) * (self.trades > 0)

    @property
    def score(self) -> float:
        """Give the Sharpe ratio of one bar; 0 for an account that never traded."""
        return sharpe(self.returns) or 0.0


def trade_paths(
    market: MarketData, paths: Sequence[WalkForwardPath], trading: TradingOptions, with_timing: bool = False
) -> list[PathResult]:
    """Decide and trade on the market's device. The policies must be of one kind."""
    found = []
    for own, batch in _batches(market, paths, trading):
        totals, rules = batch.trade(trading).totals(), own[0].simulator.without_ideal_stops(trading)
        timed = batch.trade(rules).totals() if with_timing and rules is not trading else totals
        for index, (path, result) in enumerate(zip(own, totals, strict=True)):
            score = timing_from(timed[index]).z / np.sqrt(len(result.equity)) if with_timing else np.nan
            orders = batch.orders(index) if path.keeps_orders else np.zeros(0)
            found.append(
                PathResult(
                    result.equity, result.trades, score, orders, np.cumprod(1 + result.riskless, dtype=np.float64)
                )
            )
    return found


def sum_paths(
    market: MarketData, paths: Sequence[WalkForwardPath], trading: TradingOptions, memory_gb: float | None
) -> Record:
    """Trade as `trade_paths` does, but give only each path's CurveSums, so that a GPU can take thousands at once."""
    spare = min(market.backend.free_bytes(), np.inf if memory_gb is None else memory_gb * 1e9) / 2
    rows = int(spare / _BYTES_A_ROW) if market.backend.kind == "cuda" else 0
    return np.concatenate([batch.trade(trading).curve_sums() for _, batch in _batches(market, paths, trading, rows)])


def _batches(
    market: MarketData, paths: Sequence[WalkForwardPath], trading: TradingOptions, rows: int = 0
) -> Iterator[tuple[Sequence[WalkForwardPath], BatchBacktest]]:
    """Yield the paths in even groups, each with its orders. A batch may have that many rows, if those are more."""
    if not paths:
        return
    if market.backend.kind != "cpu" and len(paths) * len(market.series) < _ACCOUNTS_FOR_GPU:
        market = market.on_host
    simulator = paths[0].simulator
    if simulator.shared or len(market.series) > 1:
        each = max(panel.bars for panel in market.panels)
    else:
        each = max(bar_count(path.window) for path in paths)
    at_once = max(rows, _LEAST_ROWS_AT_ONCE, 3 * int(market.starts[-1]) // 2) // each
    at_once = math.ceil(len(paths) / math.ceil(len(paths) / at_once))
    for first in range(0, len(paths), at_once):
        own = paths[first : first + at_once]
        yield own, _decided(simulator.batch(market, [path.window for path in own], trading), own)


def _decided(batch: BatchBacktest, paths: Sequence[WalkForwardPath]) -> BatchBacktest:
    """Write the paths' orders. A policy that abstains is not asked."""
    steps = [
        (policy, Segment(index, window, follows=place > 0))
        for index, path in enumerate(paths)
        for place, (policy, window) in enumerate(path.steps)
    ]
    policies = [policy for policy, _ in steps if not policy.abstains]
    traded = [segment for policy, segment in steps if not policy.abstains]
    if policies:
        policies[0].decide_batch(batch, policies, traded)
    batch.join(traded, [segment for policy, segment in steps if policy.abstains])
    return batch


class Choice(NamedTuple):
    setting: int = 0  # the best policy's place
    validation_t: float = 0.0
    validation_sharpe: float = 0.0  # of one bar

    @staticmethod
    def among(returns: Sequence[Floats]) -> "Choice":
        statistics = [*map(t_statistic, returns)]
        best = int(np.argmax(statistics))
        return Choice(best, statistics[best], statistics[best] / np.sqrt(max(len(returns[best]), 1)))


def choose(
    market: MarketData, contests: Sequence[tuple[Sequence[Policy], Window]], trading: TradingOptions
) -> list[Choice]:
    """Pick each contest's policy with the highest t-statistic on its window. One that abstains scores 0."""
    paths = [WalkForwardPath.of(one, window) for policies, window in contests for one in policies if not one.abstains]
    results = iter(trade_paths(market, paths, trading))
    return [
        Choice.among([np.zeros(1) if one.abstains else next(results).returns for one in own]) for own, _ in contests
    ]
