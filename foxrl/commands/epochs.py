"""The epoch loop of `foxrl train`: logging, the watch for collapse, and checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.agents.dqn.batches import AgentBatches
from foxrl.agents.dqn.collapse import Collapse, find_collapses
from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.metrics import Metrics, epoch_metrics
from foxrl.agents.dqn.strategy import State, TrainingRun
from foxrl.agents.qnet.trained import TrainedAgents
from foxrl.agents.run_stats import RunStats, throughput
from foxrl.config.resuming import check_continues, training_settings
from foxrl.config.schema import Config
from foxrl.report.console import Console
from foxrl.report.tensorboard import Board
from foxrl.store.checkpoints import Checkpoint, Checkpoints
from foxrl.store.folder import clear_results
from foxrl.store.interrupts import Interrupts

# From a checkpoint's arrays, or from the start.
MakeCourse = Callable[[State | None], TrainingRun]


@dataclass
class EpochLoop:
    config: Config
    learner: Learner
    bars_per_year: float
    console: Console

    def __post_init__(self) -> None:
        self.history: list[Metrics] = []
        self.collapses: list[Collapse] = []
        self._checkpoint_seconds = 0.0
        self._wave_start = 0  # in the history

    def run(
        self, make_course: MakeCourse, at_once: int, folder: Path, interrupts: Interrupts
    ) -> tuple[TrainingRun, TrainedAgents]:
        checkpoints, unsaved = Checkpoints(folder), False
        course, waves = self._start(make_course, at_once, checkpoints.load(self.console.say))
        save = partial(checkpoints.save, partial(self._checkpoint, course, waves))
        if self._advance(waves):
            clear_results(folder)
        elif not waves.first:
            self.console.say("Its training had ended. To extend it, raise train.epochs and train.patience.")
        with Board(folder, self.history) as board:
            interrupts.deferring = True
            while interrupts.received is None and self._advance(waves):
                try:
                    self._run_epoch(waves, board)
                except BrokenPipeError:
                    # Ctrl-C on `foxrl train | tee` also ends the reader. The epoch itself is whole.
                    save()
                    interrupts.stop_if_asked()
                    raise
                unsaved = not checkpoints.is_due(sum(buffer.nbytes for buffer in waves.trainer.buffers.values()))
                if not unsaved:
                    save()
            if unsaved:
                save()
            interrupts.deferring = False
        interrupts.stop_if_asked()
        self._checkpoint_seconds = checkpoints.seconds
        return course, waves.best()

    def facts(self) -> dict[str, Any]:
        """For summary.json."""
        stats, history = RunStats(self.learner.backend.kind, self.learner.description), self.history
        transitions = np.array([figures["train/transitions"] for figures in history])
        seconds = transitions / [figures["speed/transitions_per_second"] for figures in history]
        stats.count([*zip(transitions, seconds, strict=True)])
        return {
            "learner": stats.learner,
            "epochs": len(history),
            "passes": max(figures["train/passes"] for figures in history),
            **throughput([stats]),
            "seconds": {
                "training": seconds.sum(),
                "validation": sum(figures["speed/validation_seconds"] for figures in history),
                "checkpoints": self._checkpoint_seconds,
            },
        }

    def _advance(self, waves: AgentBatches) -> bool:
        first = waves.first
        going = waves.advance(cut_short=self.config.train.stop_on_collapse and bool(self.collapses))
        if waves.first != first:
            self._wave_start, self.collapses = len(self.history), []
            self._announce(waves)
        return going

    def _announce(self, waves: AgentBatches) -> None:
        first, count, total = waves.first, len(waves.trainer.members), len(waves.members)
        if count < total:
            self.console.say(f"wave: agents {first + 1} to {first + count} of {total} fit in memory")

    def _run_epoch(self, waves: AgentBatches, board: Board) -> None:
        number = len(self.history) + 1
        with self.console.progress(f"epoch {number}") as show:
            figures = epoch_metrics(waves.trainer.run_epoch(show), waves.members[0], self.bars_per_year)
        self.history.append(figures)
        board.log(number, figures)
        self.console.epoch(number, figures)
        known = {collapse.name for collapse in self.collapses}
        self.collapses = find_collapses(self.history[self._wave_start :], self.config.agent.discount)
        for name, evidence in self.collapses:
            if name not in known:
                stops = " Training stops (train.stop_on_collapse)." * self.config.train.stop_on_collapse
                self.console.say(f"COLLAPSE[{number}]: {name}: {evidence}.{stops}")

    def _checkpoint(self, course: TrainingRun, waves: AgentBatches) -> Checkpoint:
        history = np.array([list(figures.values()) for figures in self.history])
        arrays = course.state() | waves.state() | {"history": history}
        settings = training_settings(self.config)
        return arrays, {"tags": list(self.history[0]), "wave_start": self._wave_start, "settings": settings}

    def _start(
        self, make_course: MakeCourse, at_once: int, checkpoint: Checkpoint | None
    ) -> tuple[TrainingRun, AgentBatches]:
        arrays, header = checkpoint or (None, {})
        if arrays:
            self.history = [dict(zip(header["tags"], row, strict=True)) for row in arrays["history"].tolist()]
            self._wave_start, after_a_wave = header["wave_start"], AgentBatches.has_finished_one(arrays)
            check_continues(header["settings"], self.config, len(self.history) - self._wave_start, after_a_wave)
            self.collapses = find_collapses(self.history[self._wave_start :], self.config.agent.discount)
        course = make_course(arrays)
        self._announce(waves := course.waves(at_once, arrays, score_training=True))
        if arrays:
            self.console.say(f"Resuming after epoch {len(self.history)}.")
        return course, waves
