"""Fitted jobs that trade by a plan: the forecast, and their networks as far as those are trusted."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.fitting import Forecast, Signals, fit_forecasts
from foxrl.agents.forecast.residual import Reading, ResidualForecasts, trust_in
from foxrl.agents.qnet.evaluation import ForecastOffset
from foxrl.agents.qnet.network import Network, make_network
from foxrl.agents.qnet.trained import Networks, TrainedAgents
from foxrl.agents.sizing.actions import as_trained, plan_steps
from foxrl.agents.sizing.allocation import Allocation, Allocations
from foxrl.agents.sizing.options import PortfolioOptions
from foxrl.agents.sizing.policy import Draft, Plan
from foxrl.agents.sizing.weights import plan_sizing
from foxrl.agents.strategy import Ensemble, Job, Task
from foxrl.gpu_kernels.records import record
from foxrl.sim.copying import Integers
from foxrl.sim.simulator import Actions

# Bounds the memory that one launch's weights take.
_ROWS_AT_ONCE = 2**26


def forecasts_for(context: ForecastContext, jobs: Sequence[Job], known: Sequence[Forecast] = ()) -> list[Forecast]:
    """One for each job. Those with the same past share theirs, or one that is `known` on this context."""
    pasts, fitted = [context.period(job.known) for job in jobs], {one.past: one for one in known}
    if new := [past for past in dict.fromkeys(pasts) if past not in fitted]:
        fitted |= zip(new, fit_forecasts(context, new), strict=True)
    return [fitted[past] for past in pasts]


def without_networks(context: ForecastContext, jobs: Sequence[Job]) -> tuple[Network, TrainedAgents]:
    """For a forecast that is traded alone: networks with no hidden layer and no opinion."""
    network = make_network((), None, context.market.user_features, context.trading, wide=True)
    # A stored policy's scaling also says which features its bars had.
    weights, scaling = (
        np.zeros((len(jobs), network.parameters), np.float32),
        context.market.fit_scalings([job.known for job in jobs]),
    )
    return network, TrainedAgents.of(weights, scaling, record("PopArt", square=1, scale=1))


class Planned(Networks):
    """With plans that are given: a team's, and the signals of its forecast on this market."""

    def __init__(self, context: ForecastContext, network: Network, agents: TrainedAgents, shared: bool) -> None:
        super().__init__(context.market, network, agents)
        self.context, self.shared = context, shared
        self._plans: dict[Ensemble, tuple[Plan, Signals]] = {}

    def adopt(self, team: Ensemble, plan: Plan) -> Signals:
        """For a context of one market."""
        (panel,) = self.market.panels
        self._plans[team] = plan, Signals(self.context, panel, plan.effects, float(plan.terms["drift"]))
        return self._plans[team][1]

    def plans(self, teams: Sequence[Ensemble]) -> list[tuple[Plan, Signals]]:
        return [self._plans[team] for team in teams]

    def stay_flat(self, teams: Sequence[Ensemble]) -> list[bool]:
        return [plan.is_flat for plan, _ in self.plans(teams)]

    def state(self, team: Ensemble) -> dict[str, NDArray[Any]]:
        return super().state(team) | self.plans([team])[0][0].arrays()

    def expectation(self, team: Ensemble) -> tuple[float, float]:
        terms = self.plans([team])[0][0].terms
        return float(terms["sharpe"]) or np.nan, float(terms["trust"])

    def offsets(self, tasks: Sequence[Task]) -> list[ForecastOffset]:
        return [
            ForecastOffset(signals.address, plan.terms["prior"])
            for plan, signals in self.plans([one.team for one in tasks])
        ]

    def decide(self, tasks: Sequence[Task]) -> Iterator[Actions]:
        if not self.shared:
            yield from super().decide(tasks)
            return
        at_once = max(_ROWS_AT_ONCE // max(panel.bars for panel in self.market.panels), 1)
        for first in range(0, len(tasks), at_once):
            own = tasks[first : first + at_once]
            for task, weights in zip(own, self.allocations(own).run().weights(), strict=True):
                panel = self.market.panel(task.window)
                yield [weights[panel.rows_of(*rows)].copy() for rows in task.window]

    def write(self, tasks: Sequence[Task], targets: Sequence[Integers]) -> None:
        if not self.shared:
            super().write(tasks, targets)
            return
        # BatchBacktest keep weights by the panel's row too.
        firsts = [self.market.panel(task.window).rows_of(*task.window[0]).start for task in tasks]
        self.allocations(tasks, [int(own[0]) - 8 * first for own, first in zip(targets, firsts, strict=True)]).run()

    def allocations(self, tasks: Sequence[Task], targets: Sequence[int] = ()) -> Allocations:
        plans, periods = self.plans([task.team for task in tasks]), [self.context.period(task.window) for task in tasks]
        asked = [(task.team, period, signals) for task, period, (_, signals) in zip(tasks, periods, plans, strict=True)]
        slopes = self._slopes(asked, [bool(plan.terms["trust"]) for plan, _ in plans])
        wanted = [
            Allocation(period, plan.terms["sizing"], signals.address, own)
            for period, (plan, signals), own in zip(periods, plans, slopes, strict=True)
        ]
        return Allocations(self.context, wanted, weights=True, targets=targets)

    def _slopes(self, asked: Sequence[tuple[Ensemble, Period, Signals]], trusted: Sequence[bool]) -> list[int]:
        """An address for each, which holds until the next call; 0 for those that are not trusted."""
        places = np.flatnonzero(trusted).tolist()
        if not places:
            return [0] * len(asked)
        readings = [Reading(asked[place][0], asked[place][1], asked[place][2].address) for place in places]
        self._latest_slopes = ResidualForecasts(self.context, self.network, self.buffers, readings)
        self._latest_slopes.run()
        addresses = {place: self._latest_slopes.address(index) for index, place in enumerate(places)}
        return [addresses.get(place, 0) for place in range(len(asked))]


class Planning(Planned):
    """It makes a team's plan when it is first needed. `trust` replaces the evidence for the networks."""

    def __init__(
        self,
        context: ForecastContext,
        network: Network,
        agents: TrainedAgents,
        forecasts: Sequence[Forecast],
        portfolio: PortfolioOptions,
        trust: float | None,
    ) -> None:
        super().__init__(context, network, agents, portfolio.shared)
        self.forecasts, self._portfolio, self._trust = forecasts, portfolio, trust

    def plans(self, teams: Sequence[Ensemble]) -> list[tuple[Plan, Signals]]:
        if new := [team for team in dict.fromkeys(teams) if team not in self._plans]:
            forecasts = [self.forecasts[team[0]] for team in new]
            trusts = [trust_in(self.agents.evidence["sums"][list(team)], self._trust) for team in new]
            asked = [(team, one.past.in_sample(), one.signals) for team, one in zip(new, forecasts, strict=True)]
            slopes = self._slopes(asked, [bool(trust.times) for trust in trusts])
            drafts = [Draft(*parts) for parts in zip(forecasts, trusts, slopes, strict=True)]
            for team, forecast, plan in zip(new, forecasts, self._made(drafts), strict=True):
                self._plans[team] = plan, forecast.signals
        return super().plans(teams)

    def _made(self, drafts: Sequence[Draft]) -> list[Plan]:
        if self.shared:
            return plan_sizing(self.context, drafts, self._portfolio)
        if self._trust:  # the values are then the user's objective, and are followed as they are
            return [one.plan(0.0, risk_scale=1, prior=as_trained(one.forecast.drift, self._trust)) for one in drafts]
        return plan_steps(self.context, drafts)
