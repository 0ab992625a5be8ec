"""One population's epochs: train, score on the validation bars, keep each agent's best weights, stop it early."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.options import TrainOptions
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.qnet.evaluation import Evaluation
from foxrl.agents.qnet.trained import PROGRESS, TrainedAgents
from foxrl.agents.strategy import Task
from foxrl.data.splits import Rows, Window, bar_count, in_pieces
from foxrl.envs.market import Market
from foxrl.errors import FoxrlError
from foxrl.files import as_structs
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import Record

# Validation bars are scored in pieces of about this length, side by side, each with a fresh account.
_PIECE_BARS = 1024


@dataclass(frozen=True, eq=False)
class Epoch:
    """Arrays have a row for each agent that trained in it."""

    number: int
    readout: Record
    validation: NDArray[np.float64]  # Sharpe ratio a bar
    validation_sums: Record  # ReturnSums
    train: NDArray[np.float64] | None
    passes: NDArray[np.float64]
    transitions: int
    training_seconds: float
    scoring_seconds: float


class Trainer:
    def __init__(
        self,
        market: Market,
        learner: Learner,
        members: Sequence[AgentSpec],
        options: TrainOptions,
        score_training: bool = False,
    ) -> None:
        self.options, self.members = options, tuple(members)
        self.collector = Collector(market, learner, members, options.diagnostics)
        backend, network, buffers = market.backend, learner.shape.network, self.collector.population.buffers
        self.progress = np.zeros(len(members), PROGRESS)
        self.progress["best_score"] = -np.inf
        self._best_weights = backend.zeros(buffers["weights"].shape, np.float32)
        self._epoch_steps = np.array([member.epoch_steps for member in members])
        self._passes_an_epoch = self._epoch_steps * learner.shape.envs / self.collector.population.decisions

        windows = [member.validation for member in members]
        if score_training:
            windows += [_latest(member.train, bar_count(member.validation)) for member in members]
        pieces = {window: in_pieces(window, _PIECE_BARS) for window in set(windows)}
        rows = [index % len(members) for index in range(len(windows))]
        tasks = [Task((row,), pieces[window], members[row].trading) for row, window in zip(rows, windows, strict=True)]
        self._poparts = backend.zeros(len(members), "PopArt")
        # The policy is the target network: an average of recent weights, with less of the last batches' noise.
        self._scoring = Evaluation(market, network, buffers["target_weights"], self._poparts, buffers["scaling"], tasks)

    @property
    def active(self) -> NDArray[np.bool_]:
        options, epochs = self.options, self.progress["epochs"]
        active = epochs < options.epochs
        if options.patience:
            active &= epochs - self.progress["best_epoch"] < options.patience
        if options.max_passes is not None:
            active &= epochs * self._passes_an_epoch < options.max_passes
        return np.asarray(active)

    def run_epoch(self, on_chunk: Callable[[float], None] | None = None) -> Epoch:
        active, progress, started = self.active, self.progress, time.perf_counter()
        readout = self.collector.run_epoch(self._epoch_steps * active, on_chunk)
        trained = time.perf_counter()
        progress["epochs"] += active
        number = int(progress["epochs"][active].max())
        self._check_finite(readout["state"], number)

        self._poparts.write(readout["state"]["popart"])
        self._scoring.run(np.resize(active, len(self._scoring.tasks)))
        validation, *train = self._scoring.sharpes().reshape(-1, len(active))
        better = np.flatnonzero(active & (validation > progress["best_score"]))
        self._best_weights.copy_rows(self.collector.population.buffers["target_weights"], better)
        progress["best_score"][better], progress["best_epoch"][better] = validation[better], progress["epochs"][better]
        progress["best_popart"][better] = readout["state"]["popart"][better]
        return Epoch(
            number,
            readout[active],
            validation[active],
            self._scoring.totals()[: len(active)][active],
            train[0][active] if train else None,
            (progress["epochs"] * self._passes_an_epoch)[active],
            int(self._epoch_steps[active].sum()) * self.collector.learner.shape.envs,
            trained - started,
            time.perf_counter() - trained,
        )

    def best(self) -> TrainedAgents:
        scaling = self.collector.population.buffers["scaling"].read().copy()
        return TrainedAgents(self._best_weights.read().copy(), scaling, self.progress.copy())

    @property
    def buffers(self) -> dict[str, Buffer]:
        """With `progress`, all that one epoch hands to the next."""
        return self.collector.state | {"best_weights": self._best_weights}

    def state(self) -> dict[str, NDArray[Any]]:
        return {name: buffer.read() for name, buffer in self.buffers.items()} | {"progress": self.progress}

    def restore(self, stored: Mapping[str, NDArray[Any]]) -> None:
        """From `state` as files.py reads it back."""
        for name, buffer in self.buffers.items():
            values = as_structs(stored[name], buffer.dtype)
            if values.shape != buffer.shape:
                raise FoxrlError(f"The checkpoint's {name} does not match config.yaml. Undo any edit of that file.")
            buffer.write(values)
        self.progress[...] = as_structs(stored["progress"], PROGRESS)

    def _check_finite(self, states: Record, epoch: int) -> None:
        broken = np.flatnonzero(~np.isfinite(states["loss_sum"] + states["popart"]["scale"]))
        if len(broken):
            member = self.members[broken[0]]
            remedy = f"Lower agent.learning_rate (now {member.agent.learning_rate:g}) or agent.weight_decay."
            if member.reward.custom:
                remedy = f"Check that reward.custom is finite for every input, with no 0 divisor. Or: {remedy}"
            raise FoxrlError(f"The loss is not finite in epoch {epoch}, so training has stopped. {remedy}")


def _latest(window: Window, bars: int) -> Window:
    """About that many bars from the end of the window."""
    share = min(bars / bar_count(window), 1.0)
    return tuple(Rows(rows.series, rows.stop - round(rows.bars * share), rows.stop) for rows in window)
