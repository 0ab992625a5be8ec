"""The DQN's Training: one population after another, if the agents do not fit in memory together."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from foxrl.agents.dqn.metrics import epoch_metrics
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.dqn.trainer import TrainedAgents, Trainer
from foxrl.agents.policy import Content
from foxrl.agents.run_stats import Progress
from foxrl.agents.strategy import Metrics, Monitor
from foxrl.data.bars import Floats


class Waves:
    """It goes on from the monitor's checkpoint, if that has one. `kept` is stored in each checkpoint too."""

    def __init__(
        self,
        specs: Sequence[AgentSpec],
        trainer_of: Callable[[Sequence[AgentSpec]], Trainer],
        at_once: int,
        monitor: Monitor,
        kept: Callable[[], Content] = dict,
    ) -> None:
        self._specs, self._trainer_of, self._at_once, self._monitor = specs, trainer_of, at_once, monitor
        self._kept = kept
        self._curves: list[Floats] = []
        self._timings: dict[range, list[tuple[float, float]]] = defaultdict(list)
        saved: Mapping[str, Any] = monitor.checkpoint or {}
        self._finished = [TrainedAgents.read(saved["finished"])] if saved.get("finished") else []
        self._start_wave(len(saved["progress"]) if saved else at_once)
        if saved:
            self.trainer.restore(saved)

    def _start_wave(self, size: int) -> None:
        with self._monitor.stats.timing("population"):
            self.trainer = self._trainer_of(self._specs[sum(map(len, self._finished)) :][:size])

    def wave(self) -> tuple[range, int]:
        first = sum(map(len, self._finished))
        return range(first, first + len(self.trainer.members)), len(self._specs)

    def advance(self, cut_short: bool = False) -> bool:
        if self.trainer.active.any() and not cut_short:
            return True
        if self.wave()[0].stop == len(self._specs):
            return False
        self._finished.append(self.trainer.best())
        del self.trainer  # its buffers make room for the next wave's
        self._start_wave(self._at_once)
        return True

    def run_epoch(self, on_chunk: Progress | None = None) -> Metrics:
        (wave, total), trainer, monitor = self.wave(), self.trainer, self._monitor
        rows, epoch = wave.start + np.flatnonzero(trainer.active), trainer.run_epoch(on_chunk)
        self._timings[wave].append((epoch.transitions, epoch.training_seconds))
        monitor.stats.add("training", epoch.training_seconds)
        monitor.stats.add("validation", epoch.scoring_seconds)
        self._curves += [np.full((total, 2), np.nan) for _ in range(len(self._curves), epoch.number)]
        state = epoch.readout["state"]
        loss = state["loss_sum"] / np.maximum(state["updates"], 1)
        self._curves[epoch.number - 1][rows] = np.column_stack([epoch.score, loss])
        monitor.show((wave.start + np.where(trainer.active, epoch.number / trainer.options.epochs, 1).sum()) / total)
        if not monitor.logs_epochs:
            return {}
        return epoch_metrics(epoch, self._specs[0], trainer.bars_per_year)

    def state(self) -> Content:
        finished = vars(TrainedAgents.joined(self._finished)) if self._finished else None
        return self.trainer.state() | self._kept() | {"finished": finished, "epoch_steps": self._specs[0].epoch_steps}

    def state_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.trainer.buffers.values())

    def run(self) -> tuple[TrainedAgents, Floats]:
        """Train all the agents, and free their memory. Give them, and by agent and epoch the score and the loss."""
        self._monitor.follow(self)
        agents = TrainedAgents.joined([*self._finished, self.trainer.best()])
        del self.trainer
        for epochs in self._timings.values():
            self._monitor.stats.count(epochs)
        return agents, np.reshape(self._curves, (-1, len(agents), 2)).swapaxes(0, 1)
