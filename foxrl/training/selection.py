"""From trained agents to one policy, judged on validation bars alone."""

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars
from foxrl.data.splits import Window
from foxrl.gpu_kernels.records import LOOKBACK
from foxrl.policy.stored import StoredPolicy
from foxrl.stats.metrics import bar_returns, sharpe
from foxrl.training.config import Config
from foxrl.training.trainer import Agents

# Each member costs a forward pass a bar, and averaging more of them changes little.
LARGEST_ENSEMBLE = 16


def ensemble_rows(agents: Agents) -> NDArray[np.intp]:
    return np.sort(np.argsort(-agents.progress["best_score"], kind="stable")[:LARGEST_ENSEMBLE])


def t_statistic(equity: NDArray[np.float64]) -> float:
    """How many standard errors the mean return of a bar is above 0."""
    return (sharpe(bar_returns(equity)) or 0.0) * float(np.sqrt(len(equity) - 1))


def fails_validation(equity: NDArray[np.float64], config: Config) -> bool:
    """Staying flat is always a candidate, and a policy has to beat it by `train.min_validation_t`."""
    least = config.train.min_validation_t
    return least is not None and t_statistic(equity) < least


def make_policy(config: Config, bars: Bars, agents: Agents, seen: Window, test: Window) -> StoredPolicy:
    """`seen` holds the training and validation bars. The caller sets `abstains` once it has the validation equity."""
    members = agents[ensemble_rows(agents)]
    times: dict[str, list[int]] = {}
    for series, start, stop in seen:
        times.setdefault(bars.symbols[series], []).extend(
            bars.series[series].time[[start, stop - 1]].view("i8").tolist()
        )
    longest = max(seen, key=lambda rows: rows.bars)
    steps = np.diff(bars.series[longest.series].time[longest.start : longest.stop])
    return StoredPolicy(
        weights=members.weights,
        poparts=members.progress["best_popart"].copy(),
        scaling=members.scaling[0],
        hidden=list(config.agent.hidden),
        factory=config.agent.network,
        trading=config.env,
        feature_names=bars.feature_names,
        abstains=False,
        zoned=bars.zoned,
        bar_seconds=float(np.median(steps / np.timedelta64(1, "s"))),
        seen={symbol: (min(ends), max(ends)) for symbol, ends in times.items()},
        lead_ins=tuple(bars.series[series][max(start - LOOKBACK, 0) : start + 1] for series, start, _ in test),
    )
