"""The evaluation kernel is the network that torch defines, and gives the same bits on both devices."""

import numpy as np
import pandas as pd
import pytest
import torch

from foxrl.agents.dqn.losses import head_values
from foxrl.agents.qnet.evaluation import Evaluation, Task
from foxrl.agents.qnet.network import make_network
from foxrl.data.splits import Rows, in_pieces
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import COST_FEATURE, DTYPES, POSITION_FEATURE, record
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import rules_record
from tests.agents.builders import market_of

TRADING = TradingOptions(orders=["market", "limit"], take_profit=2.0, limit_offset=0.3, lot=0.01)
POPARTS = np.array([(0.1, 0, 0.5), (-0.2, 0, 2.0), (0.0, 0, 1.0)], DTYPES["PopArt"])
HIDDEN = pytest.mark.parametrize("hidden", [(64, 64), (128, 128), (37, 70, 9)], ids=str)


def evaluated(backend, hidden, **sizing):
    """An ensemble on 11 stretches, and one agent on a long one."""
    market = market_of(backend, user_features=2)
    network = make_network(hidden, None, market.spec, TRADING)
    weights = np.random.default_rng(0).normal(0, 0.2, (3, network.parameters)).astype(np.float32)
    whole = (Rows(0, 0, 3000),)
    buffers = [*map(backend.upload, (weights, POPARTS, market.fit_scalings([whole] * 3)))]
    tasks = [Task((0, 1, 2), in_pieces(whole, 280)), Task((1,), whole)]
    if sizing:
        tasks = [task._replace(sizing=record("ActionSizing", **sizing)) for task in tasks]
    evaluation = Evaluation(market, TRADING, network, buffers, tasks, keep_bars=True)
    observations = evaluation.buffers["observations_out"] = backend.zeros((12, network.observations), np.float32)
    evaluation._arguments["observations_out"] = observations.address
    evaluation.run()
    found = {name: buffer.read() for name, buffer in evaluation.buffers.items()}
    # The kernel gives the account's part of each stretch's last observation.
    last, scaling = [rows.stop - 1 for task in tasks for rows in task.window], found["scaling"][0]
    found["observations_out"][:, 8:] = np.clip(
        (market.features.read()[last] - scaling["centre"]) * scaling["factor"], -5, 5
    )
    return network, weights, found


def mean_values(network, weights, found):
    observations = torch.from_numpy(found["observations_out"][:11]).expand(3, -1, -1)
    sizes = torch.tensor(rules_record(TRADING)["head_size"][: network.heads])
    mean, scale = (torch.tensor(POPARTS[name].tolist()) for name in ("mean", "scale"))
    values = head_values(network.forward(torch.from_numpy(weights), observations), observations, sizes, mean, scale)
    return values.mean(0).numpy(), sizes.numpy()


@HIDDEN
def test_its_values_are_the_mean_of_the_torch_networks(backend, hidden):
    network, weights, found = evaluated(backend, hidden)
    np.testing.assert_allclose(found["values_out"][:11], mean_values(network, weights, found)[0], atol=1e-4)


def test_under_a_sizing_the_slope_gives_the_size_and_the_values_the_order_and_stop(backend):
    network, weights, found = evaluated(backend, (64, 64), trust=0.5, aversion=0.25)
    values, sizes = mean_values(network, weights, found)
    for row, own, observation in zip(values, found["values_out"], found["observations_out"], strict=False):
        costs = observation[COST_FEATURE] * np.abs(sizes - observation[POSITION_FEATURE])
        learned = pd.Series(row + costs)
        straight = np.polyfit(sizes, learned, 1)[0] * sizes + learned - learned.groupby(sizes).transform("max")
        np.testing.assert_allclose(own, 0.5 * straight - 0.25 * sizes**2 - costs, atol=1e-4)


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_threads_that_share_an_ensemble_give_the_bits_of_one(threads, monkeypatch):
    """With more threads than cores, some never run, and the leader computes their members."""
    backend, found = cpu_backend(), []
    market, members = market_of(backend, user_features=2), 7
    network, whole = make_network((128, 128), None, market.spec, TRADING), (Rows(0, 0, 3000),)
    weights = np.random.default_rng(0).normal(0, 0.2, (members, network.parameters)).astype(np.float32)
    buffers = [*map(backend.upload, (weights, np.resize(POPARTS, members), market.fit_scalings([whole] * members)))]
    for cores in (1, threads):
        monkeypatch.setattr(backend, "blocks_at_once", cores)
        evaluation = Evaluation(market, TRADING, network, buffers, [Task(range(members), whole)], keep_bars=True)
        assert evaluation._team == min(cores, members)
        evaluation.run()
        evaluation.run()
        found.append({name: one.read().tobytes() for name, one in evaluation.buffers.items() if name.endswith("_out")})
    assert found[0] == found[1]
    assert len(np.unique(evaluation.actions())) > 3


@pytest.mark.parametrize("blocks", [1, 4, 20, 100])
@HIDDEN
def test_accounts_that_share_a_block_trade_as_they_do_alone(backend, hidden, blocks, monkeypatch):
    market, found = market_of(backend, user_features=2), []
    network, whole = make_network(hidden, None, market.spec, TRADING), (Rows(0, 0, 3000),)
    weights = np.random.default_rng(0).normal(0, 0.2, (3, network.parameters)).astype(np.float32)
    buffers = [*map(backend.upload, (weights, POPARTS, market.fit_scalings([whole] * 3)))]
    for at_once in (1000, blocks):
        monkeypatch.setattr(backend, "blocks_at_once", at_once)
        evaluation = Evaluation(market, TRADING, network, buffers, [Task((1, 2), in_pieces(whole, 15))], keep_bars=True)
        evaluation.run()
        found.append({name: one.read().tobytes() for name, one in evaluation.buffers.items() if name.endswith("_out")})
    assert evaluation._ensembles["stretches"].max() == min(200 // blocks, 32)
    assert found[0] == found[1]


@pytest.mark.gpu
@HIDDEN
@pytest.mark.parametrize("sizing", [{}, {"trust": 0.5, "aversion": 0.25}], ids=["whole", "sized"])
def test_the_gpu_gives_the_bits_of_the_cpu(hidden, sizing):
    backends = choose_backend("cuda")[0], cpu_backend()
    on_gpu, on_cpu = (evaluated(backend, hidden, **sizing)[2] for backend in backends)
    assert np.count_nonzero(on_cpu["actions_out"]) > 100
    for name in ("actions_out", "equity_out", "observations_out", "values_out"):
        np.testing.assert_array_equal(on_gpu[name], on_cpu[name])
