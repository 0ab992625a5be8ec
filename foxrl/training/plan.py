"""From a config to a population: its learner, its members, and how many of them fit in memory at once."""

import numpy as np

from foxrl.agents.network import make_network
from foxrl.collector.collector import collector_bytes
from foxrl.collector.learners import Learner, choose_learner
from foxrl.collector.population import Member, Shape
from foxrl.data.splits import Window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.training.config import Config
from foxrl.training.inputs import usable_bars

# A short file's epoch makes several passes: the target network needs this many steps to follow the weights.
_LEAST_EPOCH_STEPS = 100
# The rest is for evaluation, the graph and other programs.
_MEMORY_SHARE = 0.8


def derived_seed(seed: int, *place: int) -> int:
    """An independent seed for each place, such as (agent) or (fold, agent)."""
    return int(np.random.SeedSequence(seed, spawn_key=place).generate_state(1, np.uint64)[0])


def make_learner(config: Config, user_features: int, backend: Backend) -> Learner:
    agent, train = config.agent, config.train
    network = make_network(agent.hidden, agent.network, user_features, config.env)
    shape = Shape(network, train.envs, train.batch, train.replay, agent.n_step, train.episode_bars)
    return choose_learner(backend, shape, config.reward.custom, train.learner)


def make_member(config: Config, seed: int, train: Window, validation: Window) -> Member:
    steps = config.train.epoch_steps or max(-(-usable_bars(train) // config.train.envs), _LEAST_EPOCH_STEPS)
    return Member(seed, train, validation, config.env, config.reward, config.agent, steps)


def agents_that_fit(config: Config, learner: Learner, wanted: int, market_bytes: int = 0) -> int:
    """The most agents, up to `wanted`, whose buffers fit beside a market that is yet to be allocated."""
    backend, limit = learner.backend, config.train.memory_gb
    free = min(_MEMORY_SHARE * backend.free_bytes(), np.inf if limit is None else limit * 1e9)

    def needed(agents: int) -> int:
        best_weights = 4 * agents * learner.shape.network.parameters
        return market_bytes + best_weights + collector_bytes(learner, agents, config.train.diagnostics)

    if needed(1) > free:
        bars = f", {market_bytes / 1e9:.2f} GB of it for the bars" if market_bytes > needed(1) / 10 else ""
        raise FoxrlError(
            f"One agent's buffers need {needed(1) / 1e9:,.2f} GB of memory{bars}, and {free / 1e9:,.2f} GB can be used "
            f"on the {backend.description}. Lower train.replay, train.envs or train.batch, or take fewer bars."
        )
    fits, too_many = 1, wanted + 1
    while too_many - fits > 1:
        middle = (fits + too_many) // 2
        fits, too_many = (middle, too_many) if needed(middle) <= free else (fits, middle)
    return fits
