"""What `foxrl train` does with each epoch: logging, the watch for collapse, and checkpoints."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.dqn.collapse import Collapse, find_collapses
from foxrl.agents.dqn.histograms import HISTOGRAMS
from foxrl.agents.run_stats import RunStats, throughput
from foxrl.agents.strategy import Metrics, Monitor, Training
from foxrl.config.resuming import check_continues, training_settings
from foxrl.config.schema import Config
from foxrl.report.console import Console
from foxrl.report.tensorboard import Board
from foxrl.store.checkpoints import Checkpoint, Checkpoints
from foxrl.store.interrupts import Interrupts


class EpochLog(Monitor):
    """Logs and checkpoints each epoch, starting from the folder's checkpoint if there is one."""

    logs_epochs = True

    def __init__(self, config: Config, folder: Path, console: Console, interrupts: Interrupts) -> None:
        self._config, self._folder, self._console, self._interrupts = config, folder, console, interrupts
        self._checkpoints, self._is_saved = Checkpoints(folder), True
        super().__init__(RunStats(), checkpoint=(saved := self._checkpoints.load(console.say)))
        self.history: list[Metrics] = []
        self.collapses: list[Collapse] = []
        self._wave, self._wave_start = range(0), 0  # its agents, and its first epoch's place in the history
        if saved:
            self.history = [dict(zip(saved["tags"], row, strict=True)) for row in saved["history"].tolist()]
            for tag, rows in saved["histograms"].items():
                for metrics, counts in zip(reversed(self.history), rows[::-1], strict=False):  # the latest have them
                    metrics[tag] = counts
            self._wave_start = saved["wave_start"]
            check_continues(saved["settings"], config, len(self.history) - self._wave_start, bool(saved["finished"]))
            self._find_collapses()

    def follow(self, training: Training) -> None:
        self._announce(training)
        if not self._config.trains_policy:
            self._console.say("These epochs train the forecast's network, on accounts of its own. It does not trade.")
        if resumed := len(self.history):
            self._console.say(f"Resuming after epoch {resumed}.")
        with Board(self._folder, self.history) as self._board:
            self._interrupts.deferring = True
            super().follow(training)
            if not self._is_saved:  # training is over, so this one is written while the policy is evaluated
                self._save(training, waits=False)
            self._interrupts.deferring = False
        self._interrupts.stop_if_asked()
        if len(self.history) == resumed and not self._wave.start:
            self._console.say("Its training had ended. To extend it, raise train.epochs and train.patience.")

    def run_epoch(self, training: Training) -> None:
        if training.wave()[0] != self._wave:
            self._wave_start, self.collapses = len(self.history), []
            self._announce(training)
        try:
            self._log(training)
        except BrokenPipeError:
            # Ctrl-C on `foxrl train | tee` also ends the reader. The epoch itself is whole.
            self._save(training)
            self._interrupts.stop_if_asked()
            raise
        if self._interrupts.received or self._checkpoints.is_due(training.state_bytes()):
            self._save(training)
        self._interrupts.stop_if_asked()

    def close(self) -> None:
        """Wait for the last checkpoint."""
        self._checkpoints.finish()

    def facts(self) -> dict[str, Any]:
        """Give the keys of summary.json that describe the training, with what came before any resume."""
        history, stats = self.history, RunStats()
        transitions = np.array([metrics["train/transitions"] for metrics in history])
        seconds = transitions / [metrics["speed/transitions_per_second"] for metrics in history]
        stats.count([*zip(transitions, seconds, strict=True)])
        return {
            "learner": self.stats.learner,
            "epochs": len(history),
            "passes": max((metrics["train/passes"] for metrics in history), default=0),
            **throughput([stats]),
            "seconds": {
                "training": seconds.sum() or self.stats.seconds.get("training", 0.0),
                "validation": sum(metrics["speed/validation_seconds"] for metrics in history),
                "checkpoints": self._checkpoints.seconds,
            },
        }

    def _announce(self, training: Training) -> None:
        self._wave, total = training.wave()
        if len(self._wave) < total:
            self._console.say(f"wave: agents {self._wave.start + 1} to {self._wave.stop} of {total} fit in memory")

    def _log(self, training: Training) -> None:
        number, known, self._is_saved = len(self.history) + 1, {one.name for one in self.collapses}, False
        with self._console.progress(f"epoch {number}") as show:
            self.history.append(training.run_epoch(show))
        self._board.log(number, self.history[-1])
        self._console.epoch(number, self.history[-1])
        self._find_collapses()
        stops = " Training stops (train.stop_on_collapse)." if self.cuts_short else ""
        for name, evidence in self.collapses:
            if name not in known:
                self._console.say(f"COLLAPSE[{number}]: {name}: {evidence}.{stops}")

    def _find_collapses(self) -> None:
        agent = self._config.agent.settled(fresh_noise=self._config.trains_policy and self._config.agent.forecast)
        assert agent.discount is not None
        self.collapses = find_collapses(self.history[self._wave_start :], agent.discount)
        self.cuts_short = self._config.train.stop_on_collapse and bool(self.collapses)

    def _save(self, training: Training, waits: bool = True) -> None:
        def checkpoint() -> Checkpoint:
            table = pd.DataFrame(self.history)
            counts = {tag: np.stack(table.pop(tag).dropna().tolist()) for tag in [*table] if tag.startswith(HISTOGRAMS)}
            history = {"tags": list(table), "history": table.to_numpy(), "histograms": counts}
            settings = training_settings(self._config)
            return training.state() | history | {"wave_start": self._wave_start, "settings": settings}

        self._checkpoints.save(checkpoint, waits)
        self._is_saved = True
