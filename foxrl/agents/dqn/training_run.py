"""The training of some jobs' agents: one population after another, if they do not fit in memory together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.metrics import epoch_metrics
from foxrl.agents.dqn.options import AgentOptions, TrainOptions
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.dqn.trained import TrainedAgents
from foxrl.agents.dqn.trainer import Trainer
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Forecast, Signals, forecasts_for
from foxrl.agents.forecast.pairs import likely_pairs
from foxrl.agents.policy import Content
from foxrl.agents.run_stats import Progress
from foxrl.agents.strategy import Job, Member, Metrics, Monitor
from foxrl.data.bars import Floats
from foxrl.sim.market import usable_bars
from foxrl.sim.options import RewardOptions

# An epoch is one pass, within these. The target network needs the first many steps to follow the weights, and has long
# forgotten the start of a pass after the second.
_LEAST_EPOCH_STEPS, _MOST_EPOCH_STEPS = 50, 600


class Trained(NamedTuple):
    """What comes of one job."""

    forecast: Forecast
    signals: Signals
    agents: TrainedAgents
    curves: Floats  # as in a Fit


class TrainingRun:
    """The DQN's Training. It goes on from the monitor's checkpoint, if that has one."""

    def __init__(
        self,
        context: ForecastContext,
        learner: Learner,
        jobs: Sequence[Job],
        options: tuple[RewardOptions, AgentOptions, TrainOptions],
        at_once: int,
        by_profit: bool,
        monitor: Monitor,
    ) -> None:
        self._context, self._learner, self._jobs, self._monitor = context, learner, jobs, monitor
        (self._reward, self._agent, self._train), self._at_once, self._by_profit = options, at_once, by_profit
        saved = monitor.checkpoint or {}
        # A network has learned what its own forecast left, which another release or device would fit differently.
        known, self._epoch_steps = [*map(Forecast.read, saved.get("forecasts", ()))], saved.get("epoch_steps")
        with monitor.stats.timing("forecast"):
            self._forecasts = forecasts_for(context, [job.past for job in jobs], known)
            distinct = dict(zip((job.past for job in jobs), self._forecasts, strict=True))
            signals = {past: one.signals(context, context.period(past).panel.window) for past, one in distinct.items()}
            self._signals = [signals[job.past] for job in jobs]
            specs = [self._spec(place, member) for place, job in enumerate(jobs) for member in job.members]
            pairs = likely_pairs(context, [(one.train, one.past, one.signals) for one in specs])
            self._specs = [replace(spec, pairs=own) for spec, own in zip(specs, pairs, strict=True)]
        self._curves: list[Floats] = []
        self._timings: dict[range, list[tuple[float, float]]] = defaultdict(list)
        self._finished = [TrainedAgents.read(saved["finished"])] if saved.get("finished") else []
        self._start_wave(len(saved["progress"]) if saved else at_once)
        if saved:
            self._trainer.restore(saved)

    def _spec(self, place: int, member: Member) -> AgentSpec:
        job, changes = self._jobs[place], defaultdict[str, dict[str, Any]](dict)
        for key, value in job.setting.items():
            group, _, name = key.partition(".")
            changes[group][name] = value
        reward, agent = replace(self._reward, **changes["reward"]), replace(self._agent, **changes["agent"])
        one_pass = -(-usable_bars(member.train) // self._train.envs)
        steps = (
            self._epoch_steps or self._train.epoch_steps or min(max(one_pass, _LEAST_EPOCH_STEPS), _MOST_EPOCH_STEPS)
        )
        learned_from = member.train, member.validation, self._context.trading, reward, agent, steps, job.past
        return AgentSpec(member.seed, *learned_from, self._signals[place].address, self._forecasts[place].drift)

    def _start_wave(self, size: int) -> None:
        specs, logs = self._specs[sum(map(len, self._finished)) :][:size], self._monitor.logs_epochs
        with self._monitor.stats.timing("population"):
            self._trainer = Trainer(self._context, self._learner, specs, self._train, logs, self._by_profit)

    def wave(self) -> tuple[range, int]:
        first = sum(map(len, self._finished))
        return range(first, first + len(self._trainer.members)), len(self._specs)

    def advance(self, cut_short: bool = False) -> bool:
        if self._trainer.active.any() and not cut_short:
            return True
        if self.wave()[0].stop == len(self._specs):
            return False
        self._finished.append(self._trainer.best())
        del self._trainer  # its buffers make room for the next wave's
        self._start_wave(self._at_once)
        return True

    def run_epoch(self, on_chunk: Progress | None = None) -> Metrics:
        (wave, total), trainer, monitor = self.wave(), self._trainer, self._monitor
        rows, epoch = wave.start + np.flatnonzero(trainer.active), trainer.run_epoch(on_chunk)
        self._timings[wave].append((epoch.transitions, epoch.training_seconds))
        monitor.stats.add("training", epoch.training_seconds)
        monitor.stats.add("validation", epoch.scoring_seconds)
        self._curves += [np.full((total, 2), np.nan) for _ in range(len(self._curves), epoch.number)]
        state = epoch.readout["state"]
        loss = state["loss_sum"] / np.maximum(state["updates"], 1)
        self._curves[epoch.number - 1][rows] = np.column_stack([epoch.score, loss])
        monitor.show((wave.start + np.where(trainer.active, epoch.number / self._train.epochs, 1).sum()) / total)
        if not monitor.logs_epochs:
            return {}
        return epoch_metrics(epoch, self._specs[0], self._context.market.source.symbol_bars_per_year)

    def state(self) -> Content:
        return self._trainer.state() | {
            "finished": vars(TrainedAgents.joined(self._finished)) if self._finished else None,
            "forecasts": [forecast.content() for forecast in self._forecasts],
            "epoch_steps": self._specs[0].epoch_steps,
        }

    def state_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._trainer.buffers.values())

    def finish(self) -> list[Trained]:
        """Free the population's memory, and give each job's result."""
        agents = TrainedAgents.joined([*self._finished, self._trainer.best()])
        del self._trainer
        for epochs in self._timings.values():
            self._monitor.stats.count(epochs)
        curves = np.reshape(self._curves, (-1, len(agents), 2)).swapaxes(0, 1)
        ends = pairwise(accumulate((len(job.members) for job in self._jobs), initial=0))
        return [
            Trained(forecast, signals, agents[first:stop], curves[first:stop])
            for forecast, signals, (first, stop) in zip(self._forecasts, self._signals, ends, strict=True)
        ]
