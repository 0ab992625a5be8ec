"""The DQN as a strategy: from settings to a learner, and from trained agents to policies."""

from collections.abc import Callable, Sequence

from foxrl.agents.dqn.collector import collector_bytes
from foxrl.agents.dqn.learner_choice import choose_learner
from foxrl.agents.dqn.learners import Learner
from foxrl.agents.dqn.options import AgentOptions, TrainOptions
from foxrl.agents.dqn.population import PopulationShape
from foxrl.agents.dqn.training_run import TrainingRun
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.residual import trust_in
from foxrl.agents.linear import Linear
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.qnet.network import make_network
from foxrl.agents.sizing.policy import Candidate
from foxrl.agents.strategy import Fit, Job, Monitor
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.sim.options import RewardOptions, TradingOptions


class DQN(Linear):
    """The forecast, and networks that learn what it leaves. With `agent.forecast=false` the forecast is empty."""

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
        self._learners: dict[tuple[Backend, int], Learner] = {}

    def learner(self, backend: Backend, columns: int) -> Learner:
        """Choose the learner, once: with `agent.network`, that imports and builds the user's module."""
        if (key := (backend, columns)) not in self._learners:
            agent, train = self.agent, self.train
            network = make_network(agent.hidden, agent.network, ObservationSpec(columns, self.inputs), self.trading)
            sizes = train.envs, train.batch, train.replay, agent.n_step, train.episode_bars
            shape = PopulationShape(network, *sizes, further_costs=not self.trading.is_basic)
            self._learners[key] = choose_learner(backend, shape, self.reward.custom, train.learner)
        return self._learners[key]

    def describe(self, backend: Backend, columns: int) -> str:
        return self.learner(backend, columns).description

    def footprint(self, backend: Backend, columns: int) -> Callable[[int], int]:
        learner = self.learner(backend, columns)
        best_weights = 4 * learner.shape.network.parameters
        return lambda members: members * best_weights + collector_bytes(learner, members, self.train.diagnostics)

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        context, learner = ForecastContext(market, self.trading), self.learner(market.backend, market.spec.columns)
        # With a given trust, separate accounts follow the values as they are, so profit chooses the epoch.
        by_profit = bool(self.trust) and not self.portfolio.shared
        run = TrainingRun(context, learner, jobs, (self.reward, self.agent, self.train), at_once, by_profit, monitor)
        monitor.follow(run)
        results, candidates = run.finish(), []
        for job, (forecast, signals, agents, _) in zip(jobs, results, strict=True):
            alone = [agents[[row]] for row in range(len(agents))] if job.is_reported and len(agents) > 1 else []
            past, network = context.period(job.past), learner.shape.network
            candidates.append(
                [
                    Candidate(
                        past, forecast, signals, one.ensemble(network), trust_in(one.evidence["sums"], self.trust)
                    )
                    for one in (agents.best(), *alone)
                ]
            )
        with monitor.stats.timing("sizing"):
            policies = iter(self.policy_type.size(context, [one for own in candidates for one in own], self.portfolio))
        return [
            Fit(
                next(policies),
                [next(policies) for _ in own[1:]],
                curves,
                agents.progress[["epochs", "best_epoch"]].tolist(),
            )
            for own, (_, _, agents, curves) in zip(candidates, results, strict=True)
        ]
