"""The networks that train on real noise: the forecast's nonlinear part or, with no forecast, the whole agent."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise

from foxrl.agents.dqn.collector import Learner
from foxrl.agents.dqn.options import Stage, Varied
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.dqn.trainer import TrainedAgents, Trainer
from foxrl.agents.dqn.waves import Waves
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Forecast, forecasts_for
from foxrl.agents.forecast.pairs import likely_pairs
from foxrl.agents.forecast.residual import trust_in
from foxrl.agents.policy import Content
from foxrl.agents.sizing.policy import Candidate
from foxrl.agents.strategy import Job, Member, Monitor
from foxrl.data.bars import Floats
from foxrl.sim.market import usable_bars

# An epoch is one pass, within these. The target network needs the first many steps to follow the weights, and has long
# forgotten the start of a pass after the second.
_LEAST_EPOCH_STEPS, _MOST_EPOCH_STEPS = 50, 600
# A network that starts on no screened input seldom finds anything, so in front of a trader it is given up sooner.
_UNSCREENED_PATIENCE = 0.5

# A Fit's `curves` and `best_epochs`.
History = tuple[Floats, list[tuple[int, int]]]


class Forecasters:
    """If no trader follows, their epochs are the ones that the monitor logs and checkpoints."""

    def __init__(
        self,
        context: ForecastContext,
        stage: Stage,
        learner: Learner,
        jobs: Sequence[Job],
        monitor: Monitor,
        is_last: bool,
    ) -> None:
        self._context, self._stage, self._learner, self._jobs = context, stage, learner, jobs
        self._monitor = monitor if is_last else Monitor(monitor.stats, monitor.show)
        self._is_last, saved = is_last, monitor.checkpoint or {}
        self._agents = TrainedAgents.read(saved["forecasters"]) if "forecasters" in saved else None
        # A network has learned what its own forecast left, which another release or device would fit differently.
        known, self._epoch_steps = [*map(Forecast.read, saved.get("forecasts", ()))], saved.get("epoch_steps")
        with monitor.stats.timing("forecast"):
            self._forecasts = forecasts_for(context, [job.past for job in jobs], known)
            distinct = dict(zip((job.past for job in jobs), self._forecasts, strict=True))
            signals = {past: one.signals(context, context.period(past).panel.window) for past, one in distinct.items()}
            self._signals = [signals[job.past] for job in jobs]

    def state(self) -> Content:
        """Give what a checkpoint needs of the forecast."""
        networks = {} if self._is_last or self._agents is None else {"forecasters": vars(self._agents)}
        return networks | {"forecasts": [forecast.content() for forecast in self._forecasts]}

    def train(self, at_once: int, trust: float | None) -> tuple[list[History], list[list[Candidate]]]:
        """Give each job's History, and its ensemble followed by each member alone if the report wants those."""
        ends = accumulate((len(job.members) for job in self._jobs), initial=0)
        by_job, histories = [slice(*own) for own in pairwise(ends)], []
        if self._agents is None:
            logged = self._monitor.logs_epochs
            trainer = partial(Trainer, self._context, self._learner, options=self._stage.train, logged=logged)
            self._agents, curves = Waves(self._specs(), trainer, at_once, self._monitor, self.state).run()
            histories = [(curves[rows], self._agents[rows].best_epochs) for rows in by_job]
        return histories, [self._candidates(place, self._agents[rows], trust) for place, rows in enumerate(by_job)]

    def _specs(self) -> list[AgentSpec]:
        with self._monitor.stats.timing("forecast"):
            varied = cache(lambda setting: self._stage.varied(dict(setting)))
            specs = [
                self._spec(place, member, varied(tuple(job.setting.items())))
                for place, job in enumerate(self._jobs)
                for member in job.members
            ]
            pairs = likely_pairs(self._context, [(one.train, one.past, one.signals) for one in specs])
        patience = [1.0 if own or self._is_last else _UNSCREENED_PATIENCE for own in pairs]
        return [
            replace(spec, pairs=own, patience=times) for spec, own, times in zip(specs, pairs, patience, strict=True)
        ]

    def _spec(self, place: int, member: Member, options: Varied) -> AgentSpec:
        job, train = self._jobs[place], self._stage.train
        one_pass = -(-usable_bars(member.train) // train.envs)
        steps = self._epoch_steps or train.epoch_steps or min(max(one_pass, _LEAST_EPOCH_STEPS), _MOST_EPOCH_STEPS)
        learned_from = member.train, member.validation, *options, steps, job.past
        return AgentSpec(member.seed, *learned_from, self._signals[place].address, self._forecasts[place].drift)

    def _candidates(self, place: int, agents: TrainedAgents, trust: float | None) -> list[Candidate]:
        job, network = self._jobs[place], self._learner.shape.network.for_decisions
        alone = [agents[[row]] for row in range(len(agents))] if job.is_reported and len(agents) > 1 else []
        fitted = self._context.period(job.past), self._forecasts[place], self._signals[place]
        return [
            Candidate(*fitted, one.ensemble(network), trust_in(one.evidence["sums"], trust))
            for one in (agents.best(), *alone)
        ]
