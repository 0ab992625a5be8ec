"""Small populations for the learners' tests."""

import dataclasses

import numpy as np

from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.learners import choose_learner
from foxrl.agents.dqn.options import AgentOptions
from foxrl.agents.dqn.population import AgentSpec, PopulationShape
from foxrl.agents.qnet.network import make_network
from foxrl.data.bars import Bars
from foxrl.data.splits import Rows
from foxrl.data.synthetic import make_market
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import REWARDS


def market_of(backend, user_features=0, bars=3000, seeds=(0,)):
    series = [make_market("reversal", bars, seed).bars.series[0] for seed in seeds]
    columns = np.random.default_rng(1).normal(3, 2, (bars, user_features))
    names = tuple(f"column_{index}" for index in range(user_features))
    source = Bars(tuple(dataclasses.replace(one, features=columns) for one in series), names)
    return MarketData(source, Inputs.V0, backend)


def member(seed=1, series=0, trading=None, reward=REWARDS["reference"], epoch_steps=20, **agent):
    windows = (Rows(series, 0, 2000),), (Rows(series, 2000, 3000),)
    return AgentSpec(seed, *windows, trading or TradingOptions(), reward, AgentOptions(**agent), epoch_steps)


def learner_for(market, first, hidden=(64, 64), envs=64, batch=64, n_step=1, learner="fused", episode_bars=16):
    network = make_network(hidden, first.agent.network, market.spec, first.trading)
    shape = PopulationShape(network, envs, batch, 32 * envs, n_step, episode_bars)
    return choose_learner(market.backend, shape, first.reward.custom_term(market.source.feature_names), learner)


def collector_of(market, members, diagnostics=True, **shape):
    return Collector(market, learner_for(market, members[0], **shape), members, diagnostics)


def run(collector, steps):
    return collector.run_epoch(np.full(len(collector.population), steps))


def read(collector, name):
    return collector.population.buffers[name].read().copy()


def copy_state(source, target):
    for name, buffer in source.state.items():
        target.state[name].write(buffer.read())
