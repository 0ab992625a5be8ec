"""The DQN as a strategy: the forecast, networks for its nonlinear part, and a trader that learns how to trade it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from foxrl.agents.dqn.collector import Learner, collector_bytes
from foxrl.agents.dqn.forecasters import Forecasters
from foxrl.agents.dqn.learners import choose_learner, learner_programs
from foxrl.agents.dqn.options import FORECAST_REWARD, AgentOptions, Stage, TrainOptions, forecasting
from foxrl.agents.dqn.population import PopulationShape
from foxrl.agents.dqn.traders import train_traders
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.linear import Linear
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.qnet.network import Network, make_network, trader_network
from foxrl.agents.sizing.shown import observation_size
from foxrl.agents.sizing.weight_reward import WeightReward, refuse_unreachable
from foxrl.agents.strategy import Fit, Job, Monitor
from foxrl.data.bars import Bars
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.sources import Program
from foxrl.sim.costs import needs_table
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions
from foxrl.sim.simulator import SEPARATE

# For a bar: what the traders of a study's usual folds are shown.
_TRADER_BYTES = 260
# Up to this many agents of `foxrl train` each take several multiprocessors.
_MOST_SPREAD = 8


class DQN(Linear):
    """Both kinds of network are dueling Double DQNs on the one collector. The epochs that are logged are the last's."""

    keys = ("portfolio", "agent", "reward", "train", "study.seeds")
    agents_a_core = 4
    fits_one_job = False  # as in `foxrl train`, whose few agents have the GPU to themselves
    to_save_memory = "Lower train.replay, train.envs or train.batch, or take fewer bars."

    def __init__(
        self,
        trading: TradingOptions,
        reward: RewardOptions,
        agent: AgentOptions,
        train: TrainOptions,
        portfolio: PortfolioOptions,
    ) -> None:
        super().__init__(trading, portfolio, agent.window)
        self.reward, self.train, self.trust = reward, train, agent.trust
        if not agent.forecast:
            self.inputs, self.trust = Inputs.V0.with_window(agent.window), 1.0
        self._given = Stage(trading, reward, agent, train)
        # On real noise, then on fresh noise. The second is there if it is a trader that acts.
        self.stages = [self._given]
        self._rewards_weights = agent.trader and portfolio.shared
        if self._rewards_weights:
            refuse_unreachable(reward)
            self.stages = [self._given._replace(reward=FORECAST_REWARD, keys=("agent",))]
        elif agent.forecast and agent.trader:
            trader = self._given._replace(trading=SEPARATE.without_ideal_stops(trading), fresh_noise=True)
            self.stages = [forecasting(self._given), trader]
        if agent.cvar < 1 and agent.forecast and len(self.stages) == 1:
            raise FoxrlError(
                "agent.cvar needs a DQN that trades, and with portfolio=shared or agent.trader=false the DQN only "
                "forecasts. Leave it out, and limit the risk with reward.risk."
            )
        self._learners: dict[tuple[Backend, int, bool, bool], list[Learner]] = {}

    def learners(self, backend: Backend, columns: int, has_table: bool = False) -> list[Learner]:
        """Choose each stage's learner, once: with `agent.network`, that imports and builds the user's module."""
        spread = self._spreads(backend)
        if (key := (backend, columns, has_table, spread)) not in self._learners:
            shapes = [self._shape(stage, columns, has_table) for stage in self.stages]
            self._learners[key] = [choose_learner(backend, one, None, self.train.learner, spread) for one in shapes]
        return self._learners[key]

    def programs(self, backend: Backend, bars: Bars) -> list[Program]:
        """List the learners' programs: those of `fit`, and the plain ones that `describe` and `footprint` ask."""
        names, wanted, spread, found = bars.feature_names, self.train.learner, self._spreads(backend), []
        has_table = any(needs_table(self.trading, one, names) for one in bars.series)
        for stage in self.stages:
            plain, shape = (self._shape(stage, len(names), table) for table in (False, has_table))
            custom = stage.reward.custom_term(names)
            found += learner_programs(backend, shape, custom, wanted, spread)
            found += learner_programs(backend, plain, None, wanted, spread) if backend.kind == "cuda" else []
        return found

    def _spreads(self, backend: Backend) -> bool:
        return self.fits_one_job and self.train.agents <= _MOST_SPREAD and backend.kind == "cuda"

    def _shape(self, stage: Stage, columns: int, has_table: bool) -> PopulationShape:
        agent, train, further = stage.agent, stage.train, has_table or not stage.trading.is_basic
        sizes = train.envs, train.batch, train.replay, agent.n_step, train.episode_bars
        # Fresh noise is the same in every state, so its quantiles have only noise to teach the hidden layers.
        network = replace(
            self._network(stage, columns), quantiles=agent.quantile_count, quantiles_train_hidden=not stage.fresh_noise
        )
        ideas = agent.loss, agent.cvar, agent.explore == "thompson"
        return PopulationShape(network, *sizes, further, stage.fresh_noise, *ideas)

    def _network(self, stage: Stage, columns: int) -> Network:
        if stage.fresh_noise:
            return trader_network(stage.agent.hidden, observation_size(self.reward, self.trading), self.trading)
        return make_network(
            stage.agent.hidden, stage.agent.network, ObservationSpec(columns, self.inputs), self.trading
        )

    def describe(self, backend: Backend, columns: int) -> str:
        learners = self.learners(backend, columns)
        first, last = learners[0].description, learners[-1].description
        return last if first == last else f"{first} for the forecast, and {last} for the trader"

    def market_bytes(self, bars: int, columns: int) -> int:
        return super().market_bytes(bars, columns) + bars * _TRADER_BYTES * (len(self.stages) > 1)

    def footprint(self, backend: Backend, columns: int) -> Callable[[int], int]:
        def of_stage(learner: Learner, members: int) -> int:
            best_weights = 4 * learner.shape.network.for_decisions.parameters
            return members * best_weights + collector_bytes(learner, members, self.train.diagnostics)

        return lambda members: max(of_stage(learner, members) for learner in self.learners(backend, columns))

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        context, bars = ForecastContext(market, self.trading), market.source
        stages = [self.stages[0]._replace(reward=self.stages[0].reward.on(bars)), *self.stages[1:]]
        has_table = market.cost_table(self.trading) is not None
        plain = self.learners(market.backend, market.spec.columns, has_table)
        learners = [
            replace(learner, custom_reward=stage.reward.custom_term(bars.feature_names))
            for stage, learner in zip(stages, plain, strict=True)
        ]
        forecasters = Forecasters(context, stages[0], learners[0], jobs, monitor, is_last=len(stages) == 1)
        trained, candidates = forecasters.train(at_once, self.trust)
        if self._rewards_weights:
            rewards = [WeightReward.of(self._given.varied(job.setting)[1], bars.feature_names) for job in jobs]
            candidates = [
                [one._replace(reward=own) for one in some] for some, own in zip(candidates, rewards, strict=True)
            ]
        with monitor.stats.timing("sizing"):
            policies = iter(self.policy_type.size(context, [one for own in candidates for one in own], self.portfolio))
        sized = [[next(policies) for _ in own] for own in candidates]
        if len(stages) == 1:
            return [Fit(own[0], own[1:], *fit) for own, fit in zip(sized, trained, strict=True)]
        signals = [own[0].signals for own in candidates]
        return train_traders(context, stages[1], learners[1], jobs, sized, signals, at_once, monitor, forecasters.state)
