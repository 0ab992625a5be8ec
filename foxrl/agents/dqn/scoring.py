"""What an epoch is chosen by: the reward, or for a network that only forecasts, what it adds to the regression."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.residual import Residual, ResidualForecasts, added_sharpe
from foxrl.agents.qnet.evaluation import PIECE_BARS, Evaluation, Task, as_trained
from foxrl.data.bars import Floats
from foxrl.data.splits import Window, bar_count, in_pieces, latest, table_of
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES, Record, fields_of
from foxrl.sim.copying import gathered
from foxrl.sim.market import MarketData

# Training bars whose forecasts are scored beside the validation bars': a slow forecast hardly moves in those alone.
_FRESH_BARS = 8192
# Under a plain reward, an account has forgotten its start long before this many of the discount's horizons are over.
_HORIZONS_A_PIECE, _SHORTEST_PIECE = 8, 128
# A core takes an account through a bar twenty times faster than a GPU, so it scores the traders of up to so many bars.
_HOST_BARS = 2**15
# An epoch that misses reward.target by no more than this share has met it.
_NEAR_TARGET = 0.05
# For each half of an agent's validation bars: its SlopeSums there, in the epoch that scored best on the other half.
# So the choice of an epoch does not flatter them.
EVIDENCE = np.dtype([("other_score", "f8"), ("sums", "f8", len(fields_of("SlopeSums")))])


class Scores(NamedTuple):
    """Arrays with a row for each agent that trained in an epoch."""

    chosen_by: Floats
    real: Record  # the ReturnSums of the validation bars and then of as many training bars, as far as they were traded


class Scoring:
    """It scores the target networks, which are the policies: averages of recent weights, with less of their noise."""

    def __init__(self, context: ForecastContext, collector: Collector, logged: bool) -> None:
        population, custom = collector.population, collector.learner.custom_reward
        members, network, buffers = population.members, population.shape.network.for_decisions, population.buffers
        self._is_fresh, self._target = population.shape.fresh_noise, members[0].reward.target
        market, weights, scaling = context.market, collector.policy_weights, buffers["scaling"]
        self._copies: list[tuple[Buffer, Buffer]] = []  # on the host, and what each epoch brings it up to date with
        bars = len(members) * (bar_count(members[0].validation) + _FRESH_BARS)
        is_one_job = logged and self._is_fresh and len({one.shown for one in members}) == 1
        if is_one_job and market.backend.kind != "cpu" and bars <= _HOST_BARS:
            self._shown, address = _shown_on_host(market, members[0], network.observations - ACCOUNT_FEATURES)
            market, members = market.on_host, tuple(replace(one, shown=address) for one in members)
            weights, scaling = (market.backend.upload(one.read()) for one in (weights, scaling))
            self._copies.append((weights, collector.policy_weights))
        self._settings, self._poparts = buffers["settings"], market.backend.zeros(len(members), "PopArt")
        self.evidence = np.zeros((len(members), 2), EVIDENCE)
        self.evidence["other_score"] = -np.inf
        policies: Sequence[Buffer] = weights, self._poparts, scaling
        residuals = [
            Residual((row,), context.period(one.validation), one.signals)
            for row, one in enumerate(members)
            if one.signals
        ]
        self._residuals = ResidualForecasts(context, network, policies, residuals) if residuals else None

        def evaluation(windows: Sequence[Window], is_fresh: bool = False) -> Evaluation:
            pieces, tasks = cache(in_pieces), []
            for (row, one), window in zip(cycle(enumerate(members)), windows):
                tasks.append(_task(row, one, pieces(window, _fresh_piece(one) if is_fresh else PIECE_BARS), is_fresh))
            trading = members[0].trading if is_fresh else context.trading
            return Evaluation(market, trading, network, policies, tasks, custom=custom)

        real = [one.validation for one in members] if logged or not (residuals or self._is_fresh) else []
        real += [latest(one.train, bar_count(one.validation)) for one in members] if logged else []
        self._real = evaluation(real) if real else None
        self._fresh = evaluation([*map(_fresh_bars, members)], True) if self._is_fresh else None

    def score(self, active: NDArray[np.bool_], poparts: Record) -> Scores:
        self._poparts.write(poparts)
        for copy, source in self._copies:
            copy.write(source.read())
        real = self._totals(self._real, active) if self._real else np.zeros(0, DTYPES["ReturnSums"])
        if self._residuals:
            return Scores(self._weigh(self._residuals, active), real)
        sums = (self._totals(self._fresh, active) if self._fresh else real)[0]
        return Scores(sums["reward"] / np.maximum(sums["count"], 1) - self._miss(sums), real)

    def _totals(self, evaluation: Evaluation, active: NDArray[np.bool_]) -> Record:
        rewards = self._settings.read()["reward"].copy()
        rewards["steering"]["weight"] = 0  # it is a means, and no part of the objective
        count = len(evaluation.tasks)
        evaluation.run(np.resize(active, count), rewards=np.resize(rewards, count))
        return evaluation.totals().reshape(-1, len(active))[:, active]

    def _miss(self, sums: Record) -> Floats | float:
        """Measure by how much reward.target is missed, which outweighs any usual difference of rewards."""
        if not self._target:
            return 0.0
        if "trade_duration" in self._target:
            ratio = (sums["longs"] + sums["shorts"] + 1) / (sums["closes"] + 1) / self._target["trade_duration"]
        else:
            ratio = (sums["orders"] + 1) / (sums["count"] + 1) / (1 - self._target["hold_pct"])
        return np.asarray(np.maximum(np.abs(np.log(ratio)) - _NEAR_TARGET, 0))

    def _weigh(self, residuals: ResidualForecasts, active: NDArray[np.bool_]) -> Floats:
        """Measure what each active agent adds to its forecast on the validation bars, as a Sharpe ratio a bar."""
        residuals.run(active)
        halves, evidence = residuals.halves(active), self.evidence[active]
        others = added_sharpe(halves)[:, ::-1]
        better = others > evidence["other_score"]
        evidence["other_score"][better], evidence["sums"][better] = others[better], halves[better]
        self.evidence[active] = evidence
        return added_sharpe(halves.sum(axis=1))


def _shown_on_host(market: MarketData, agent: AgentSpec, stride: int) -> tuple[Buffer, int]:
    """Copy what one job's traders are shown. Give the copy, and the address that the market's first row would have."""
    series, start, stop = table_of((*agent.train, *agent.validation)).T
    first, last = int((market.starts[series] + start).min()), int((market.starts[series] + stop).max())
    source, floats = np.array([[(agent.shown + 4 * stride * first) % 2**64], [stride * (last - first)]])
    copy = market.on_host.backend.upload(gathered(market.backend, source, floats, np.float32))
    return copy, (copy.address - 4 * stride * first) % 2**64


def _fresh_bars(agent: AgentSpec) -> Window:
    return *latest(agent.train, _FRESH_BARS), *latest(agent.validation, _FRESH_BARS)


def _fresh_piece(agent: AgentSpec) -> int:
    """Give the bars that one account is scored on. They are traded one after another, so fewer are quicker."""
    if agent.trading.max_drawdown or not agent.reward.is_plain or agent.agent.discount is None:
        return PIECE_BARS
    return int(np.clip(_HORIZONS_A_PIECE / (1 - agent.agent.discount), _SHORTEST_PIECE, PIECE_BARS))


def _task(row: int, agent: AgentSpec, window: Window, is_fresh: bool) -> Task:
    seed = (agent.seed | 1) if is_fresh else 0
    return Task((row,), window, agent.signals, as_trained(agent.drift), agent.shown, seed)
