"""The DQN as a strategy: from settings to a learner and a population, and from those to trained networks."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.batches import AgentBatches
from foxrl.agents.dqn.collector import collector_bytes
from foxrl.agents.dqn.learner_choice import choose_learner
from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.options import AgentOptions, TrainOptions
from foxrl.agents.dqn.population import AgentSpec, PopulationShape
from foxrl.agents.dqn.trainer import Trainer
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Forecast
from foxrl.agents.forecast.pairs import likely_pairs
from foxrl.agents.forecast.planned import Planning, forecasts_for
from foxrl.agents.qnet.network import make_network
from foxrl.agents.qnet.trained import Networks, TrainedAgents
from foxrl.agents.run_stats import Progress, RunStats
from foxrl.agents.sizing.options import PortfolioOptions
from foxrl.agents.strategy import Job, Strategy
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.market import Market, usable_bars
from foxrl.sim.observation import WideMarket
from foxrl.sim.options import RewardOptions, TradingOptions

# An epoch is one pass, within these. The target network needs the first many steps to follow the weights, and has long
# forgotten the start of a pass after the second.
_LEAST_EPOCH_STEPS, _MOST_EPOCH_STEPS = 50, 600
_FORECAST = "forecast.{}."  # begins the names of one's arrays in a checkpoint

State = Mapping[str, NDArray[Any]]  # a checkpoint's arrays


class DQN(Strategy):
    keys = ("portfolio", "agent", "reward", "train", "study.seeds")
    to_save_memory = "Lower train.replay, train.envs or train.batch, or take fewer bars."

    def __init__(
        self,
        trading: TradingOptions,
        reward: RewardOptions,
        agent: AgentOptions,
        train: TrainOptions,
        portfolio: PortfolioOptions,
    ) -> None:
        self.trading, self.reward, self.agent, self.train, self.portfolio = trading, reward, agent, train, portfolio
        self.hidden, self.factory, self.wide, self.shared = (
            agent.hidden,
            agent.network,
            agent.forecast,
            portfolio.shared,
        )
        # Profit is no evidence for or against a reward of the user's own.
        self.trust = 1.0 if agent.trust is None and reward.custom else agent.trust
        self._learners: dict[tuple[Backend, int], Learner] = {}

    def learner(self, backend: Backend, user_features: int) -> Learner:
        """Made once: with `agent.network`, that imports and builds the user's module."""
        if (key := (backend, user_features)) not in self._learners:
            network, train = make_network(self.hidden, self.factory, user_features, self.trading, self.wide), self.train
            sizes = train.envs, train.batch, train.replay, self.agent.n_step, train.episode_bars
            shape = PopulationShape(network, *sizes, further_costs=not self.trading.is_basic)
            self._learners[key] = choose_learner(backend, shape, self.reward.custom, train.learner)
        return self._learners[key]

    def footprint(self, backend: Backend, user_features: int) -> Callable[[int], int]:
        learner = self.learner(backend, user_features)
        best_weights = 4 * learner.shape.network.parameters
        return lambda jobs: jobs * best_weights + collector_bytes(learner, jobs, self.train.diagnostics)

    def course(self, market: Market, jobs: Sequence[Job], state: State | None = None) -> "TrainingRun":
        return TrainingRun(self, market, jobs, state)

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, stats: RunStats, show: Progress) -> Networks:
        with stats.timing("forecast"):
            course = self.course(market, jobs)
        with stats.timing("population"):
            waves = course.waves(at_once)
        curves: list[NDArray[np.float32]] = []
        timings = defaultdict(list)
        while True:
            with stats.timing("population"):
                if not waves.advance():
                    break
            rows, epoch = waves.first + np.flatnonzero(waves.trainer.active), waves.trainer.run_epoch()
            timings[waves.first].append((epoch.transitions, epoch.training_seconds))
            stats.add("training", epoch.training_seconds)
            stats.add("validation", epoch.scoring_seconds)
            if epoch.number > len(curves):
                curves.append(np.full((len(jobs), 2), np.nan, np.float32))
            state = epoch.readout["state"]
            loss = state["loss_sum"] / np.maximum(state["updates"], 1)
            curves[epoch.number - 1][rows] = np.column_stack([epoch.score, loss])
            done = np.where(waves.trainer.active, epoch.number / self.train.epochs, 1).sum()
            show((waves.first + done) / len(jobs))
        for epochs in timings.values():
            stats.count(epochs)
        stats.learner, agents = course.learner.description, waves.best()
        del waves  # its buffers make room for the plans
        fitted = course.fitted(agents)
        fitted.epochs = np.stack(curves, axis=1)
        return fitted


class TrainingRun:
    """Some jobs on a market: their forecasts, their training, and what comes of both."""

    def __init__(self, dqn: DQN, market: Market, jobs: Sequence[Job], state: State | None) -> None:
        self._dqn, self._market, self._jobs = dqn, market, jobs
        self.learner = dqn.learner(market.backend, market.user_features)
        self._venue = ForecastContext(market, dqn.trading) if isinstance(market, WideMarket) else None
        self._forecasts = self._forecasts_on(self._venue, state) if self._venue else []
        self._pairs = likely_pairs(self._venue, jobs, self._forecasts) if self._venue else []

    def _forecasts_on(self, context: ForecastContext, state: State | None) -> list[Forecast]:
        """A network has learned what its own forecast left, which another release or device would fit differently."""
        if not state:
            return forecasts_for(context, self._jobs)
        pasts = dict.fromkeys(context.period(job.known) for job in self._jobs)
        stored = [Forecast.read(context, past, state, _FORECAST.format(place)) for place, past in enumerate(pasts)]
        return forecasts_for(context, self._jobs, stored)

    def state(self) -> dict[str, NDArray[Any]]:
        forecasts = enumerate(dict.fromkeys(self._forecasts))
        return {name: array for place, one in forecasts for name, array in one.arrays(_FORECAST.format(place)).items()}

    def waves(self, at_once: int, state: State | None = None, score_training: bool = False) -> AgentBatches:
        make_trainer = partial(
            Trainer,
            self._market,
            self.learner,
            options=self._dqn.train,
            score_training=score_training,
            context=self._venue,
            by_profit=bool(self._dqn.trust) and not self._dqn.shared,
        )
        return AgentBatches(make_trainer, [*map(self._spec, range(len(self._jobs)))], at_once, state)

    def fitted(self, agents: TrainedAgents) -> Networks:
        dqn, network = self._dqn, self.learner.shape.network
        if self._venue:
            return Planning(self._venue, network, agents, self._forecasts, dqn.portfolio, dqn.trust)
        return Networks(self._market, network, agents)

    def _spec(self, place: int) -> AgentSpec:
        dqn, job = self._dqn, self._jobs[place]
        changes: dict[str, dict[str, Any]] = {"agent": {}, "reward": {}}
        for key, value in job.setting.items():
            group, _, name = key.partition(".")
            changes[group][name] = value
        reward, agent = replace(dqn.reward, **changes["reward"]), replace(dqn.agent, **changes["agent"])
        steps = dqn.train.epoch_steps or _epoch_steps(-(-usable_bars(job.train) // dqn.train.envs), dqn.wide)
        start = (self._forecasts[place], self._pairs[place]) if self._venue else ()
        return AgentSpec(job.seed, job.train, job.validation, dqn.trading, reward, agent, steps, job.known, *start)


def _epoch_steps(one_pass: int, has_forecast: bool) -> int:
    """Stored runs without a forecast depend on their own rule."""
    return min(max(one_pass, _LEAST_EPOCH_STEPS), _MOST_EPOCH_STEPS) if has_forecast else max(one_pass, 100)
