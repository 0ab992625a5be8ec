"""What the validation bars decide, for any strategy: which candidate trades, and whether any does."""

from collections.abc import Sequence

import numpy as np

from foxrl.agents.strategy import Fitted, Task
from foxrl.data.splits import parts_of
from foxrl.envs.ledger import basket
from foxrl.gpu_kernels.records import Record
from foxrl.stats.metrics import bar_returns, t_statistic

# `setting` is the best candidate's place, and the Sharpe ratio is of one bar.
CHOICE = np.dtype([("setting", "i8"), ("validation_sharpe", "f8"), ("validation_t", "f8"), ("abstains", "i8")])


def choose(fitted: Fitted, contests: Sequence[Sequence[Task]], least_t: float | None) -> Record:
    """A CHOICE for each contest, whose tasks share a window. Staying flat wins unless one beats it by `least_t`."""
    equities, choices = fitted.equities([task for contest in contests for task in contest]), []
    for contest in contests:
        parts = parts_of(fitted.market.series, contest[0].window)
        returns = [bar_returns(basket(parts, next(equities))) for _ in contest]
        statistics = [*map(t_statistic, returns)]
        best, t = int(np.argmax(statistics)), max(statistics)
        choices.append((best, t / np.sqrt(len(returns[best])), t, least_t is not None and t < least_t))
    return np.array(choices, CHOICE)
