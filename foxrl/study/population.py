"""A shard's agents, trained as one population."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from foxrl.collector.learners import Learner
from foxrl.collector.population import Member
from foxrl.envs.market import Market
from foxrl.study.results import Effort, Stopwatch
from foxrl.training.options import TrainOptions
from foxrl.training.trainer import Agents, Trainer

Progress = Callable[[float], None]


def train_members(
    market: Market,
    learner: Learner,
    members: Sequence[Member],
    options: TrainOptions,
    wave: int,
    effort: Effort,
    show: Progress | None,
) -> tuple[Agents, NDArray[np.float32]]:
    """Also gives [members, epochs, 2]: the validation Sharpe ratio of a bar and the loss; NaN once an agent stops."""
    watch, finished = Stopwatch(effort.seconds), []
    curves: list[NDArray[np.float32]] = []
    for first in range(0, len(members), wave):
        with watch("population"):
            trainer = Trainer(market, learner, members[first : first + wave], options)
        timings = []
        while (active := trainer.active).any():
            epoch = trainer.run_epoch()
            timings.append((epoch.transitions, epoch.training_seconds))
            watch.add("training", epoch.training_seconds)
            watch.add("validation", epoch.scoring_seconds)
            if epoch.number > len(curves):
                curves.append(np.full((len(members), 2), np.nan, np.float32))
            state = epoch.readout["state"]
            loss = state["loss_sum"] / np.maximum(state["updates"], 1)
            curves[epoch.number - 1][first + np.flatnonzero(active)] = np.column_stack([epoch.validation, loss])
            if show:
                show((first + np.where(trainer.active, epoch.number / options.epochs, 1).sum()) / len(members))
        effort.transitions += sum(transitions for transitions, _ in timings)
        for transitions, seconds in timings[1:] or timings:
            effort.warm_transitions += transitions
            effort.warm_seconds += seconds
        with watch("population"):
            finished.append(trainer.best())
            del trainer  # its buffers make room for the next wave's
    return Agents.joined(finished), np.stack(curves, axis=1)
