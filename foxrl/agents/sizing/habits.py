"""What a trader does on the bars that it learned from: the position that it takes, and the Sharpe ratio it expects."""

from typing import Any, NamedTuple

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.qnet.evaluation import Evaluation
from foxrl.agents.qnet.heads import heads_of
from foxrl.agents.sizing.policy import believed_profit
from foxrl.agents.sizing.shown import Shown
from foxrl.data.bars import Floats
from foxrl.data.splits import Window, table_of
from foxrl.sim.options import TradingOptions

# Where the forecasts are cut into ranges. The tails are finer, since that is where a costly order pays.
_QUANTILES = (0, 0.02, 0.07, 0.16, 0.28, 0.43, 0.57, 0.72, 0.84, 0.93, 0.98, 1)


class Habits(NamedTuple):
    expected_sharpe: float
    actions: dict[str, Any]  # `policy.actions` of summary.json


def habits_of(context: ForecastContext, pieces: Window, evaluation: Evaluation, shown: Shown) -> Habits:
    """Trade the pieces, for which the evaluation was set up."""
    evaluation.run()
    out = {name: evaluation.buffers[f"{name}_out"].read() for name in ("equity", "actions", "positions")}
    series, start, stop = table_of(pieces).T
    rows = np.concatenate(
        [*map(np.arange, context.market.starts[series] + start, context.market.starts[series] + stop)]
    )
    goes_on = np.ones(len(rows), bool)
    goes_on[np.cumsum(stop - start) - 1] = False
    goes_on &= out["equity"] > 0

    period, sums = context.period(pieces), evaluation.totals()[0]
    times = period.panel.schedule.by_row[rows[goes_on] - period.panel.first_row]
    by_time = np.bincount(times, out["equity"][1:][goes_on[:-1]] / out["equity"][goes_on] - 1)[np.unique(times)]
    net = (believed_profit(sums["expected"], sums["sum"] + sums["paid"]) - sums["paid"]) / len(by_time)
    sharpe = (
        net / by_time.std() * np.sqrt(period.times_a_year())
        if sums["longs"] + sums["shorts"] and by_time.std()
        else 0.0
    )
    decisions = shown.forecasts(rows[goes_on]), out["positions"][goes_on], out["actions"][goes_on]
    return Habits(float(sharpe), _actions(context.trading, *decisions))


def _actions(trading: TradingOptions, forecasts: Floats, present: Floats, actions: np.ndarray) -> dict[str, Any]:
    """Tabulate the mean position that is ordered, by the present position and the forecast's range."""
    heads = heads_of(trading)
    ordered = np.where(heads.is_hold[actions], present, heads.sizes[heads.of_action[actions]])
    sizes, edges = np.unique(heads.sizes), np.unique(np.quantile(forecasts, _QUANTILES))
    edges = np.resize(edges, max(len(edges), 2))
    cells = np.searchsorted(sizes, present) * (len(edges) - 1) + np.searchsorted(edges[1:-1], forecasts)
    counts, sums = (np.bincount(cells, own, len(sizes) * (len(edges) - 1)) for own in (None, ordered))
    means = np.where(counts > 0, (sums / np.maximum(counts, 1)).round(3), None)  # type: ignore[call-overload]
    return {
        "forecasts": edges.astype(float).round(5).tolist(),
        "positions": sizes.astype(float).round(6).tolist(),
        "ordered": means.reshape(len(sizes), -1).tolist(),
        "bars": counts.reshape(len(sizes), -1).tolist(),
    }
