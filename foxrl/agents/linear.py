"""`strategy=linear`: a ridge regression on the agent's market features, traded as a network with no hidden layer."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.effort import Effort, Progress
from foxrl.agents.qnet.heads import heads_of
from foxrl.agents.qnet.network import Network, make_network
from foxrl.agents.qnet.trained import Networks, TrainedAgents
from foxrl.agents.strategy import Job, Strategy, Task
from foxrl.data.splits import Window, in_pieces
from foxrl.envs.market import Market
from foxrl.envs.options import TradingOptions
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, FLOATS, MARKET_FEATURES, VALUE_COLUMN, Record, record
from foxrl.stats.ridge import Ridge, Sample, fit_ridge

# The ways to trade a forecast: the bars for which it is taken to last, and what a position has to earn, in multiples
# of the forecast's root mean square.
_RULES = tuple(itertools.product((1, 2, 4, 8, 16, 32), (0.0, 0.5)))
_PIECE_BARS = 4096


class Regressions:
    """Of a later return, in sigmas, on a market's features. It runs on the host."""

    def __init__(self, market: Market) -> None:
        self._market, self._bars = market, market.bars.read()
        self._features = market.features.read()[:, : MARKET_FEATURES + market.user_features]

    def inputs(self, scaling: Record, rows: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.float32]:
        """As a network sees them."""
        scaling, limit = scaling[: self._features.shape[1]], FLOATS["SCALED_LIMIT"]
        inputs = self._features[rows] - scaling["centre"]
        inputs *= scaling["factor"]
        return np.clip(inputs, -limit, limit, out=inputs)

    def sample(self, window: Window, scaling: Record, price: str, delay: int) -> Sample:
        """The target is the change of that price over one bar, from `delay` bars on. It stays within the window."""
        rows, prices = self._market.decision_rows(window, delay), self._bars[price]
        change = prices[rows + delay + 1] / prices[rows + delay] - 1
        return self.inputs(scaling, rows), change / self._bars["sigma"][rows]


class Linear(Strategy):
    def __init__(self, trading: TradingOptions) -> None:
        self.trading = trading

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, effort: Effort, show: Progress) -> Networks:
        effort.learner = "ridge regression"
        network, regressions = make_network((), None, market.user_features, self.trading), Regressions(market)
        weights: list[NDArray[np.float32]] = []
        scalings, tasks = [], []
        with effort.timing("training"):
            for index, job in enumerate(jobs):
                scaling, pieces = market.fit_scaling(job.train), in_pieces(job.train, _PIECE_BARS)
                # An order fills at the next open, so that is where the return that it earns begins.
                train, validation = (regressions.sample(one, scaling, "open", 1) for one in (job.train, job.validation))
                ridge = fit_ridge(train, validation)
                typical = np.sqrt(np.mean(ridge.forecast(train[0]) ** 2))
                for bars, hurdle in _RULES:
                    tasks.append(Task((len(weights),), pieces, self.trading))
                    weights.append(bars * self._weights(network, ridge, hurdle * typical))
                    scalings.append(scaling)
                show((index + 1) / len(jobs))
            agents = TrainedAgents.of(np.stack(weights), np.stack(scalings), record("PopArt", square=1, scale=1))
            best = Networks(market, network, agents).sharpes(tasks).reshape(len(jobs), -1).argmax(axis=1)
        return Networks(market, network, agents[np.arange(len(jobs)) * len(_RULES) + best])

    def _weights(self, network: Network, ridge: Ridge, hurdle: float) -> NDArray[np.float32]:
        """A position is worth its size times the forecast, less the hurdle. The kernel takes off the order's cost."""
        sizes = heads_of(self.trading).sizes
        # A row for each input, and the bias last.
        layer = np.zeros((network.observations + 1, network.outputs), np.float32)
        layer[ACCOUNT_FEATURES:][: len(ridge.weights), : len(sizes)] = np.outer(ridge.weights, sizes)
        layer[-1, : len(sizes)] = (ridge.mean - ridge.centre @ ridge.weights) * sizes - hurdle * np.abs(sizes)
        layer[:, VALUE_COLUMN] = layer[:, : len(sizes)].mean(axis=1)  # which the dueling sum takes off again
        return layer.ravel()
