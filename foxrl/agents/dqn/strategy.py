"""The DQN as a strategy: from settings to a learner, through the agents' training, to policies."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from foxrl.agents.dqn.collector import Learner, collector_bytes
from foxrl.agents.dqn.learners import choose_learner
from foxrl.agents.dqn.metrics import epoch_metrics
from foxrl.agents.dqn.options import AgentOptions, TrainOptions
from foxrl.agents.dqn.population import AgentSpec, PopulationShape
from foxrl.agents.dqn.trainer import TrainedAgents, Trainer
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Forecast, forecasts_for
from foxrl.agents.forecast.pairs import likely_pairs
from foxrl.agents.forecast.residual import trust_in
from foxrl.agents.linear import Linear
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import Content
from foxrl.agents.qnet.network import make_network
from foxrl.agents.run_stats import Progress
from foxrl.agents.sizing.policy import Candidate
from foxrl.agents.strategy import Fit, Job, Member, Metrics, Monitor
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.market import MarketData, usable_bars
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.sim.options import RewardOptions, TradingOptions

# An epoch is one pass, within these. The target network needs the first many steps to follow the weights, and has long
# forgotten the start of a pass after the second.
_LEAST_EPOCH_STEPS, _MOST_EPOCH_STEPS = 50, 600


class DQN(Linear):
    """The forecast, and dueling Double DQNs that learn what it leaves. `agent.forecast=false` makes it empty."""

    keys = ("portfolio", "agent", "reward", "train", "study.seeds")
    agents_a_core = 4
    to_save_memory = "Lower train.replay, train.envs or train.batch, or take fewer bars."

    def __init__(
        self,
        trading: TradingOptions,
        reward: RewardOptions,
        agent: AgentOptions,
        train: TrainOptions,
        portfolio: PortfolioOptions,
    ) -> None:
        super().__init__(trading, portfolio)
        self.reward, self.agent, self.train, self.trust = reward, agent, train, agent.trust
        # Profit is no evidence for or against a reward of the user's own.
        if agent.trust is None and reward.custom:
            self.trust = 1.0
        if not agent.forecast:
            self.inputs, self.trust = Inputs.V0, 1.0
        self._learners: dict[tuple[Backend, int, bool], Learner] = {}

    def learner(self, backend: Backend, columns: int, has_table: bool = False) -> Learner:
        """Choose the learner, once: with `agent.network`, that imports and builds the user's module."""
        further = has_table or not self.trading.is_basic
        if (key := (backend, columns, further)) not in self._learners:
            agent, train = self.agent, self.train
            network = make_network(agent.hidden, agent.network, ObservationSpec(columns, self.inputs), self.trading)
            sizes = train.envs, train.batch, train.replay, agent.n_step, train.episode_bars
            shape = PopulationShape(network, *sizes, further_costs=further)
            self._learners[key] = choose_learner(backend, shape, self.reward.custom, train.learner)
        return self._learners[key]

    def describe(self, backend: Backend, columns: int) -> str:
        return self.learner(backend, columns).description

    def footprint(self, backend: Backend, columns: int) -> Callable[[int], int]:
        learner = self.learner(backend, columns)
        best_weights = 4 * learner.shape.network.parameters
        return lambda members: members * best_weights + collector_bytes(learner, members, self.train.diagnostics)

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        run = TrainingRun(self, market, jobs, at_once, monitor)
        monitor.follow(run)
        return run.fits(run.finish())


class TrainingRun:
    """The DQN's Training: one population after another, if the jobs' agents do not fit in memory together.

    It goes on from the monitor's checkpoint, if that has one.
    """

    def __init__(self, dqn: DQN, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> None:
        self._dqn, self._jobs, self._at_once, self._monitor = dqn, jobs, at_once, monitor
        self._context = context = ForecastContext(market, dqn.trading)
        self._learner = dqn.learner(market.backend, market.spec.columns, market.cost_table(dqn.trading) is not None)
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
            self.trainer.restore(saved)

    def _spec(self, place: int, member: Member) -> AgentSpec:
        dqn = self._dqn
        job, changes = self._jobs[place], defaultdict[str, dict[str, Any]](dict)
        for key, value in job.setting.items():
            group, _, name = key.partition(".")
            changes[group][name] = value
        reward, agent = replace(dqn.reward, **changes["reward"]), replace(dqn.agent, **changes["agent"])
        one_pass = -(-usable_bars(member.train) // dqn.train.envs)
        steps = self._epoch_steps or dqn.train.epoch_steps or min(max(one_pass, _LEAST_EPOCH_STEPS), _MOST_EPOCH_STEPS)
        learned_from = member.train, member.validation, dqn.trading, reward, agent, steps, job.past
        return AgentSpec(member.seed, *learned_from, self._signals[place].address, self._forecasts[place].drift)

    def _start_wave(self, size: int) -> None:
        specs, logs = self._specs[sum(map(len, self._finished)) :][:size], self._monitor.logs_epochs
        # With a given trust, separate accounts follow the values as they are, so profit chooses the epoch.
        by_profit = bool(self._dqn.trust) and not self._dqn.portfolio.shared
        with self._monitor.stats.timing("population"):
            self.trainer = Trainer(self._context, self._learner, specs, self._dqn.train, logs, by_profit)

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
        return epoch_metrics(epoch, self._specs[0], self._context.market.source.symbol_bars_per_year)

    def state(self) -> Content:
        return self.trainer.state() | {
            "finished": vars(TrainedAgents.joined(self._finished)) if self._finished else None,
            "forecasts": [forecast.content() for forecast in self._forecasts],
            "epoch_steps": self._specs[0].epoch_steps,
        }

    def state_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.trainer.buffers.values())

    def finish(self) -> TrainedAgents:
        """Free the population's memory, and give all the agents."""
        agents = TrainedAgents.joined([*self._finished, self.trainer.best()])
        del self.trainer
        for epochs in self._timings.values():
            self._monitor.stats.count(epochs)
        return agents

    def fits(self, agents: TrainedAgents) -> list[Fit]:
        """Size each job's agents into a policy."""
        curves = np.reshape(self._curves, (-1, len(agents), 2)).swapaxes(0, 1)
        by_job = [slice(*ends) for ends in pairwise(accumulate((len(job.members) for job in self._jobs), initial=0))]
        candidates = [self._candidates(place, agents[rows]) for place, rows in enumerate(by_job)]
        with self._monitor.stats.timing("sizing"):
            policies = iter(self._dqn.policy_type.size(self._context, [*chain(*candidates)], self._dqn.portfolio))
        best_epochs = agents.progress[["epochs", "best_epoch"]].tolist()
        return [
            Fit(next(policies), [next(policies) for _ in own[1:]], curves[rows], best_epochs[rows])
            for own, rows in zip(candidates, by_job, strict=True)
        ]

    def _candidates(self, place: int, agents: TrainedAgents) -> list[Candidate]:
        """Give a job's ensemble, and then each member alone if the report wants those."""
        job, network = self._jobs[place], self._learner.shape.network
        alone = [agents[[row]] for row in range(len(agents))] if job.is_reported and len(agents) > 1 else []
        fitted = self._context.period(job.past), self._forecasts[place], self._signals[place]
        return [
            Candidate(*fitted, one.ensemble(network), trust_in(one.evidence["sums"], self._dqn.trust))
            for one in (agents.best(), *alone)
        ]
