"""Trained agents on a market's device, run alone or as ensembles."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.evaluation import Evaluation, Task
from foxrl.agents.network import Network
from foxrl.data.splits import bar_count
from foxrl.envs.market import Market
from foxrl.training.trainer import Agents


class Ensembles:
    """Gives each task's results in order. `bars_at_once` bounds the memory that one evaluation's curves take."""

    def __init__(self, market: Market, network: Network, agents: Agents, bars_at_once: int) -> None:
        upload = market.backend.upload
        self._market, self._network, self._bars_at_once = market, network, bars_at_once
        self._buffers = upload(agents.weights), upload(agents.progress["best_popart"]), upload(agents.scaling)

    def equities(self, tasks: Sequence[Task]) -> Iterator[list[NDArray[np.float64]]]:
        for evaluation in self._evaluations(tasks):
            yield from evaluation.equities()

    def actions(self, tasks: Sequence[Task]) -> Iterator[list[NDArray[np.int32]]]:
        for evaluation in self._evaluations(tasks):
            yield from evaluation.actions()

    def _evaluations(self, tasks: Sequence[Task]) -> Iterator[Evaluation]:
        at_once = max(self._bars_at_once // max((bar_count(task.window) for task in tasks), default=1), 1)
        for first in range(0, len(tasks), at_once):
            some = tasks[first : first + at_once]
            evaluation = Evaluation(self._market, self._network, *self._buffers, some, keep_bars=True)
            evaluation.run()
            yield evaluation
