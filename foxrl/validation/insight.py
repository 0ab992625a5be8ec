"""What a path's policies show beyond their orders: their forecasts and how good those are, and a blend's parts."""

from concurrent.futures import Future
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.outcomes import outcomes
from foxrl.agents.sizing.policy import ForecastPolicy
from foxrl.agents.user.blend import BlendPolicy
from foxrl.agents.user.model import ModelPolicy
from foxrl.background import in_background
from foxrl.data.calendar import nanoseconds
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.stats.information import Information, information
from foxrl.validation.paths import WalkForwardPath, trade_paths


class Forecasts(NamedTuple):
    values: NDArray[np.float32]  # part after part; NaN for a bar that could not be traded
    scoring: Future[Information | None]  # it goes on in a thread, beside the next path's

    @property
    def information(self) -> Information | None:
        return self.scoring.result()


def forecasts_of(context: ForecastContext, path: WalkForwardPath) -> Forecasts | None:
    """Give each bar's forecast, whether or not it was traded on. None if the policies make none."""
    market, panel = context.market, context.market.panel(path.window)
    table, horizon, target = np.full(panel.bars, np.nan, np.float32), 1, "return"
    for policy, window in path.steps:
        if not isinstance(policy, ForecastPolicy) or (own := policy.forecasts(context, window)) is None:
            return None
        table[market.rows(window) - panel.first_row] = own
        if isinstance(policy, ModelPolicy):
            horizon, target = policy.strategy.horizon, policy.strategy.target
    series = market.series.outlines[panel.first_series :][: panel.symbols]
    table[np.concatenate([~one.members | (np.arange(len(one)) < WARMUP) for one in series])] = np.nan
    known = outcomes(context, path.window, horizon)

    def score() -> Information | None:
        times, symbols = nanoseconds(panel.schedule.times)[known.times], market.starts.searchsorted(known.rows, "right")
        return information(table[known.rows - panel.first_row], known.labels(target), known.returns, times, symbols)

    return Forecasts(table[market.rows(path.window) - panel.first_row], in_background(score))


def parts_of_blend(market: MarketData, path: WalkForwardPath, trading: TradingOptions) -> dict[str, dict[str, Any]]:
    """Trade each part alone, and the blend without it. The Sharpe ratios are of one bar. Any other policy has none."""
    steps = [(policy, window) for policy, window in path.steps if isinstance(policy, BlendPolicy)]
    if not steps:
        return {}

    def keeping(kept: NDArray[np.bool_]) -> WalkForwardPath:
        return WalkForwardPath(path.window, [(replace(one, scales=one.scales * kept), own) for one, own in steps])

    names = [*steps[0][0].parts]
    alone = np.eye(len(names), dtype=bool)
    whole, *traded = trade_paths(market, [path, *map(keeping, alone), *map(keeping, ~alone)], trading)
    each, without = traded[: len(names)], traded[len(names) :]
    with np.errstate(invalid="ignore", divide="ignore"):  # a part that never traded has none
        correlations = np.atleast_2d(np.corrcoef([one.returns for one in each]))
    return {
        name: {
            "sharpe": own.score if own.trades else np.nan,
            "adds": whole.score - others.score,
            "correlations": dict(zip(names, row, strict=True)),
        }
        for name, own, others, row in zip(names, each, without, correlations, strict=True)
    }


def yearly(parts: dict[str, dict[str, Any]], bars_per_year: float) -> dict[str, Any]:
    """Give summary.json's `parts`, if there are any."""
    root = np.sqrt(bars_per_year)
    found = {name: own | {key: own[key] * root for key in ("sharpe", "adds")} for name, own in parts.items()}
    return {"parts": found} if found else {}
