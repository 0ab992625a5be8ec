"""The epoch loop of `foxrl train`: waves of agents, logging, the watch for collapse, and checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from foxrl.collector.learners import Learner
from foxrl.collector.population import Member
from foxrl.envs.market import Market
from foxrl.files import as_structs
from foxrl.gpu_kernels.records import DTYPES
from foxrl.report.console import Console
from foxrl.report.tensorboard import Board
from foxrl.training.checkpoint import Checkpoints, State
from foxrl.training.collapse import Collapse, find_collapses
from foxrl.training.config import Config
from foxrl.training.figures import Figures, epoch_figures
from foxrl.training.folder import clear_results
from foxrl.training.interrupts import Interrupts
from foxrl.training.resuming import check_continues, training_settings
from foxrl.training.trainer import PROGRESS, Agents, Trainer

_FINISHED = {"weights": np.dtype(np.float32), "scaling": DTYPES["Scaling"], "progress": PROGRESS}


@dataclass
class Fit:
    config: Config
    market: Market
    learner: Learner
    members: Sequence[Member]
    wave_size: int
    bars_per_year: float
    console: Console

    def __post_init__(self) -> None:
        self.history: list[Figures] = []
        self.collapses: list[Collapse] = []
        self.checkpoint_seconds = 0.0
        self._finished: list[Agents] = []
        self._wave_start = 0  # in the history

    def run(self, folder: Path, interrupts: Interrupts) -> Agents:
        checkpoints = Checkpoints(folder)
        trainer = self._start(checkpoints.load(self.console.say))
        unsaved = False
        if not self._wave_is_over(trainer):
            clear_results(folder)
        with Board(folder, self.history) as board:
            interrupts.deferring = True
            while interrupts.received is None:
                if not self._wave_is_over(trainer):
                    try:
                        self._run_epoch(trainer, board)
                    except BrokenPipeError:
                        # Ctrl-C on `foxrl train | tee` also ends the reader. The epoch itself is whole.
                        checkpoints.save(partial(self._state, trainer))
                        interrupts.stop_if_asked()
                        raise
                    unsaved = True
                    if checkpoints.is_due(sum(buffer.nbytes for buffer in trainer.buffers.values())):
                        checkpoints.save(partial(self._state, trainer))
                        unsaved = False
                elif sum(map(len, self._finished)) + len(trainer.members) < len(self.members):
                    self._finished.append(trainer.best())
                    self._wave_start, self.collapses = len(self.history), []
                    del trainer  # its buffers make room for the next wave's
                    trainer = self._next_wave(self.wave_size)
                else:
                    break
            if unsaved:
                checkpoints.save(partial(self._state, trainer))
            interrupts.deferring = False
        interrupts.stop_if_asked()
        self.checkpoint_seconds = checkpoints.seconds
        return Agents.joined([*self._finished, trainer.best()])

    def _wave_is_over(self, trainer: Trainer) -> bool:
        return not trainer.active.any() or (self.config.train.stop_on_collapse and bool(self.collapses))

    def _run_epoch(self, trainer: Trainer, board: Board) -> None:
        number = len(self.history) + 1
        with self.console.progress(f"epoch {number}") as show:
            figures = epoch_figures(trainer.run_epoch(show), self.members[0], self.bars_per_year)
        self.history.append(figures)
        board.log(number, figures)
        self.console.epoch(number, figures)
        known = {collapse.name for collapse in self.collapses}
        self.collapses = find_collapses(self.history[self._wave_start :], self.config.agent.discount)
        for name, evidence in self.collapses:
            if name not in known:
                stops = " Training stops (train.stop_on_collapse)." * self.config.train.stop_on_collapse
                self.console.say(f"COLLAPSE[{number}]: {name}: {evidence}.{stops}")

    def _next_wave(self, size: int) -> Trainer:
        first = sum(map(len, self._finished))
        members = self.members[first : first + size]
        if len(members) < len(self.members):
            self.console.say(f"wave: agents {first + 1} to {first + len(members)} of {len(self.members)} fit in memory")
        return Trainer(self.market, self.learner, members, self.config.train, score_training=True)

    def _state(self, trainer: Trainer) -> State:
        arrays = trainer.state() | {"history": np.array([list(figures.values()) for figures in self.history])}
        if self._finished:
            arrays |= {f"finished.{name}": array for name, array in vars(Agents.joined(self._finished)).items()}
        settings = training_settings(self.config)
        return arrays, {"tags": list(self.history[0]), "wave_start": self._wave_start, "settings": settings}

    def _start(self, state: State | None) -> Trainer:
        if state is None:
            return self._next_wave(self.wave_size)
        arrays, header = state
        after_a_wave = "finished.weights" in arrays
        check_continues(header["settings"], self.config, len(arrays["history"]) - header["wave_start"], after_a_wave)
        if after_a_wave:
            self._finished = [Agents(*(as_structs(arrays[f"finished.{name}"], d) for name, d in _FINISHED.items()))]
        self.history = [dict(zip(header["tags"], row, strict=True)) for row in arrays["history"].tolist()]
        self._wave_start = header["wave_start"]
        self.collapses = find_collapses(self.history[self._wave_start :], self.config.agent.discount)
        trainer = self._next_wave(len(arrays["progress"]))
        trainer.restore(arrays)
        self.console.say(f"Resuming after epoch {len(self.history)}.")
        if self._wave_is_over(trainer) and not self._finished:
            self.console.say("Its training had ended. To extend it, raise train.epochs and train.patience.")
        return trainer
