"""The DQNs that learn how to trade a forecast under the reward, on fresh noise (docs/agent.md)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foxrl.agents.dqn.collector import Learner
from foxrl.agents.dqn.options import AgentOptions, Stage
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.dqn.trainer import TrainedAgents, Trainer
from foxrl.agents.dqn.waves import Waves
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Signals
from foxrl.agents.policy import Content
from foxrl.agents.sizing.policy import ForecastPolicy, faintest_forecast
from foxrl.agents.sizing.shown import COST, FORECAST, Shown, shown_inputs
from foxrl.agents.sizing.trader import TraderPolicy
from foxrl.agents.strategy import Fit, Job, Monitor, derived_seed
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, record
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions

# The steps of an epoch, and the bars that the default discount looks ahead. A reward that depends on the path takes the
# most of both. A plain one takes these many for each time that an order's cost holds the forecast's size: looking
# any further, its values would be mostly what no action changes.
_STEPS, _HORIZON = (50, 400), (16, 200)
_STEPS_A_COST, _HORIZON_A_COST = 50, 32
# The default charge for risk, over the forecast's root mean square. The largest size then pays from 0.8 times that.
_RISK = 0.55
# Under a reward that depends on the path, the score has more noise. The trader then gets this many times the patience.
_PATH_PATIENCE = 3


def train_traders(
    context: ForecastContext,
    stage: Stage,
    learner: Learner,
    jobs: Sequence[Job],
    sized: Sequence[Sequence[ForecastPolicy]],
    signals: Sequence[Signals],
    at_once: int,
    monitor: Monitor,
    kept: Callable[[], Content],
) -> list[Fit]:
    """Fit each job. `sized` are its forecast and then each member's, as `strategy=linear` would trade them.

    `signals` are the forecast's, over the job's whole market.
    """
    traders = [_Trader(context, stage, learner, *own) for own in zip(jobs, sized, signals, strict=True)]
    # With no forecast and no term of the user's own, nothing can beat staying flat.
    wanted = [one for one in traders if one.believed or stage.reward.custom or monitor.logs_epochs]
    fits, epochs = {}, 0
    if wanted:
        with monitor.stats.timing("features"):
            specs = [one.specs() for one in wanted]
        trainer = partial(Trainer, context, learner, options=stage.train, logged=monitor.logs_epochs)
        agents, curves = Waves([one for own in specs for one in own], trainer, at_once, monitor, kept).run()
        each, epochs = len(specs[0]), curves.shape[1]
        for first, one in zip(range(0, len(agents), each), wanted, strict=True):
            fits[one] = one.fit(agents[first : first + each], curves[first : first + each])
    return [fits.get(one) or one.flat(epochs) for one in traders]


class _Trader:
    def __init__(
        self,
        context: ForecastContext,
        stage: Stage,
        learner: Learner,
        job: Job,
        sized: Sequence[ForecastPolicy],
        signals: Signals,
    ) -> None:
        self._context, self._stage, self._job, self._sized, self._signals = context, stage, job, sized, signals
        self._network, self.believed = learner.shape.network.for_decisions, not sized[0].abstains
        self._risk = stage.reward.risk
        columns, window = context.market.source.feature_names, context.market.spec.inputs.window
        self._inputs = shown_inputs(sized[0].forecast, stage.reward, stage.trading, columns, window)

    def specs(self) -> list[AgentSpec]:
        """Compute what it is shown, and describe its `train.agents` agents."""
        context, job, stage, source = self._context, self._job, self._stage, self._sized[0]
        stride, validation = self._network.observations - ACCOUNT_FEATURES, job.members[0].validation
        period = context.period(job.past)
        period = period._replace(first=0, stop=max(period.stop, context.period(validation).stop))
        self._shown = Shown(context, period, source, self._signals, self._inputs, stride, self.believed)
        table = record("Market", features=self._shown.address, width=stride, stride=stride)
        (scaling,) = context.market.scalings_of(table, [job.past])
        scaling["factor"][COST] = 0  # the account shows it
        centre, factor = scaling[FORECAST].item()
        size = float(np.hypot(centre, 1 / factor if factor else 0))
        learned_by = self._settings(size, scaling[COST]["centre"] / size if size else 0.0)
        shown: dict[str, Any] = {"shown": self._shown.address, "scaling": scaling, "forecast_size": size}
        shown["patience"] = 1 if learned_by[1].is_plain else _PATH_PATIENCE
        seeds = [derived_seed(member.seed, 1) for member in job.members[: stage.train.agents]]
        return [AgentSpec(seed, job.past, validation, *learned_by, **shown) for seed in seeds]

    def _settings(self, size: float, costs: float) -> tuple[TradingOptions, RewardOptions, AgentOptions, int]:
        """Settle the defaults that follow the forecast's size and an order's cost over it, with an epoch's steps."""
        (trading, reward, agent), source = self._stage.varied(self._job.setting), self._sized[0]
        if reward.risk is None:  # with env.max_drawdown, the room that is left sets the charge
            faintest = faintest_forecast(self._context.period(self._job.past), source.forecast)
            typical = size if source.trust.is_given else max(size, faintest)
            reward = replace(reward, risk=0.0 if trading.max_drawdown else _RISK * typical / max(trading.sizes))
        self._risk = reward.risk
        horizon = float(np.clip(_HORIZON_A_COST * costs if reward.is_plain else np.inf, *_HORIZON))
        agent = replace(agent, discount=1 - 1 / horizon) if agent.discount is None else agent
        usual = int(np.clip(_STEPS_A_COST * costs if reward.is_plain and not trading.max_drawdown else np.inf, *_STEPS))
        return trading, reward, agent, self._stage.train.epoch_steps or usual

    def fit(self, agents: TrainedAgents, curves: np.ndarray) -> Fit:
        each = [agents[[row % len(agents)]] for row in range(len(self._sized) - 1)]
        policy, *alone = map(self._policy, self._sized, (agents.best(), *each))
        if (self._job.is_reported or self._job.is_saved) and not policy.abstains:
            policy = policy.with_habits(self._context, self._job.past)
        return Fit(policy, alone, curves, agents.best_epochs)

    def flat(self, epochs: int) -> Fit:
        return self.fit(TrainedAgents.untrained(self._network), np.full((1, epochs, 2), np.nan))

    def _policy(self, sized: ForecastPolicy, agents: TrainedAgents) -> TraderPolicy:
        best = agents.progress[agents.progress["best_score"].argmax()]
        own = {
            "shown_inputs": self._inputs,
            "believed": self.believed,
            "emas": best["best_emas"].item(),
            "risk": self._risk,
        }
        policy = TraderPolicy(**sized.fields(), traders=agents.ensemble(self._network), **own)
        return replace(policy, abstains=not (self.believed or self._stage.reward.custom))
