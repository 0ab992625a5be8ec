"""The DQN as a strategy: from settings to a learner and a population, and from those to trained networks."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.collector import collector_bytes
from foxrl.agents.dqn.learner_choice import choose_learner
from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.options import AgentOptions, TrainOptions
from foxrl.agents.dqn.population import AgentSpec, PopulationShape
from foxrl.agents.dqn.trainer import Trainer
from foxrl.agents.dqn.waves import Waves
from foxrl.agents.effort import Effort, Progress
from foxrl.agents.qnet.network import make_network
from foxrl.agents.qnet.trained import Networks
from foxrl.agents.strategy import Job, Strategy
from foxrl.data.bars import Floats
from foxrl.envs.market import Market, usable_bars
from foxrl.envs.options import RewardOptions, TradingOptions
from foxrl.gpu_kernels.backend import Backend

# A short file's epoch makes several passes: the target network needs this many steps to follow the weights.
_LEAST_EPOCH_STEPS = 100


class DQN(Strategy):
    keys = ("agent", "reward", "train", "study.seeds")
    to_save_memory = "Lower train.replay, train.envs or train.batch, or take fewer bars."

    def __init__(self, trading: TradingOptions, reward: RewardOptions, agent: AgentOptions, train: TrainOptions):
        self.trading, self.reward, self.agent, self.train = trading, reward, agent, train
        self.hidden, self.factory = agent.hidden, agent.network
        self._learners: dict[tuple[Backend, int], Learner] = {}

    def learner(self, backend: Backend, user_features: int) -> Learner:
        """Made once: with `agent.network`, that imports and builds the user's module."""
        if (key := (backend, user_features)) not in self._learners:
            network, train = make_network(self.hidden, self.factory, user_features, self.trading), self.train
            sizes = train.envs, train.batch, train.replay, self.agent.n_step, train.episode_bars
            shape = PopulationShape(network, *sizes)
            self._learners[key] = choose_learner(backend, shape, self.reward.custom, train.learner)
        return self._learners[key]

    def footprint(self, backend: Backend, user_features: int) -> Callable[[int], int]:
        learner = self.learner(backend, user_features)
        best_weights = 4 * learner.shape.network.parameters
        return lambda jobs: jobs * best_weights + collector_bytes(learner, jobs, self.train.diagnostics)

    def waves(
        self,
        market: Market,
        jobs: Sequence[Job],
        at_once: int,
        state: Mapping[str, NDArray[Any]] | None = None,
        score_training: bool = False,
    ) -> Waves:
        learner = self.learner(market.backend, market.user_features)
        make_trainer = partial(Trainer, market, learner, options=self.train, score_training=score_training)
        return Waves(make_trainer, [*map(self._spec, jobs)], at_once, state)

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, effort: Effort, show: Progress) -> Networks:
        with effort.timing("population"):
            waves = self.waves(market, jobs, at_once)
        curves: list[NDArray[np.float32]] = []
        timings = defaultdict(list)
        while True:
            with effort.timing("population"):
                if not waves.advance():
                    break
            rows, epoch = waves.first + np.flatnonzero(waves.trainer.active), waves.trainer.run_epoch()
            timings[waves.first].append((epoch.transitions, epoch.training_seconds))
            effort.add("training", epoch.training_seconds)
            effort.add("validation", epoch.scoring_seconds)
            if epoch.number > len(curves):
                curves.append(np.full((len(jobs), 2), np.nan, np.float32))
            state = epoch.readout["state"]
            loss = state["loss_sum"] / np.maximum(state["updates"], 1)
            curves[epoch.number - 1][rows] = np.column_stack([epoch.validation, loss])
            done = np.where(waves.trainer.active, epoch.number / self.train.epochs, 1).sum()
            show((waves.first + done) / len(jobs))
        for epochs in timings.values():
            effort.count(epochs)
        learner = self.learner(market.backend, market.user_features)
        effort.learner, fitted = learner.description, _Learned(market, learner.shape.network, waves.best())
        fitted.curves = np.stack(curves, axis=1)
        return fitted

    def _spec(self, job: Job) -> AgentSpec:
        changes: dict[str, dict[str, Any]] = {"agent": {}, "reward": {}}
        for key, value in job.setting.items():
            group, _, name = key.partition(".")
            changes[group][name] = value
        reward, agent = replace(self.reward, **changes["reward"]), replace(self.agent, **changes["agent"])
        steps = self.train.epoch_steps or max(-(-usable_bars(job.train) // self.train.envs), _LEAST_EPOCH_STEPS)
        return AgentSpec(job.seed, job.train, job.validation, self.trading, reward, agent, steps)


class _Learned(Networks):
    curves: NDArray[np.float32]  # [jobs, epochs, 2]: the validation Sharpe ratio and the loss; NaN once an agent stops

    def history(self, jobs: NDArray[np.intp]) -> Floats:
        curves = self.curves[jobs].astype(np.float64)
        training = np.isfinite(curves[..., 0]).sum(axis=0)
        return np.column_stack([np.nanmean(curves[:, training > 0], axis=0), training[training > 0]])
