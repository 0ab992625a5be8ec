"""What is decided before the test bars, for any strategy: which candidate trades, and whether any does."""

from collections.abc import Sequence

import numpy as np

from foxrl.agents.strategy import Fitted, Task
from foxrl.gpu_kernels.records import Record
from foxrl.stats.metrics import bar_returns, t_statistic

# `setting` is the best candidate's place, and the Sharpe ratio is of one bar.
CHOICE = np.dtype([("setting", "i8"), ("validation_sharpe", "f8"), ("validation_t", "f8"), ("abstains", "i8")])


def choose(
    fitted: Fitted, contests: Sequence[Sequence[Task]], least_t: float | None, scored: Sequence[bool] = ()
) -> Record:
    """A CHOICE for each contest, whose tasks share a window. With `least_t`, staying flat wins unless one reaches it.

    A contest with nothing to decide is not traded if `scored` is false for it.
    """
    needed = [len(own) > 1 or least_t is not None or not scored or scored[place] for place, own in enumerate(contests)]
    teams = [task.team for contest in contests for task in contest]
    flat = dict(zip(teams, fitted.stay_flat(teams), strict=True))
    traded = [
        task for contest, need in zip(contests, needed, strict=True) if need for task in contest if not flat[task.team]
    ]
    curves, choices = fitted.curves(traded), []
    for contest, need in zip(contests, needed, strict=True):
        returns = [bar_returns(next(curves)) if need and not flat[task.team] else np.zeros(1) for task in contest]
        statistics = [*map(t_statistic, returns)]
        best, t = int(np.argmax(statistics)), max(statistics)
        abstains = flat[contest[best].team] or (least_t is not None and t < least_t)
        choices.append((best, t / np.sqrt(len(returns[best])), t, abstains))
    return np.array(choices, CHOICE)
