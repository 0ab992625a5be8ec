"""What a population guarantees about each of its agents."""

import dataclasses

import numpy as np
import pytest

from benchmarks.workloads import FrozenLearner
from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.learners import BlockLearner, CompactLearner, WideLearner
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import REWARDS
from tests.agents.builders import collector_of, learner_for, market_of, member, read, run

SHAPES = {"block": {"envs": 100, "batch": 70}, "wide": {"envs": 600, "batch": 700, "hidden": (128, 128)}}
KEPT = ("weights", "target_weights", "replay", "envs", "emas")


def snapshot(collector, agent, names=KEPT):
    found = {name: read(collector, name)[agent] for name in names}
    if "envs" in found:  # the spans are numbered through the whole population
        found["envs"]["span"] -= read(collector, "settings")[agent]["first_span"]
    return {name: values.tobytes() for name, values in found.items()}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_an_agent_does_not_depend_on_its_company_or_on_the_chunks(backend, shape):
    market = market_of(backend, seeds=(0, 1))
    own = member(7, series=1, epoch_steps=30)
    others = [
        member(1, learning_rate=0.01, discount=0.5, epoch_steps=7),
        member(2, trading=TradingOptions(fee=0.002), reward=REWARDS["pnl"], epoch_steps=7),
    ]
    alone = collector_of(market, [own], **shape)
    together = collector_of(market, [others[0], own, others[1]], **shape)
    run(alone, 30)
    for steps in ([5, 11, 0], [9, 19, 3]):
        together.run_epoch(np.array(steps))
    assert snapshot(together, 1) == snapshot(alone, 0)
    assert read(together, "states")["step"].tolist() == [14, 30, 3]
    assert snapshot(together, 0)["weights"] != snapshot(together, 1)["weights"]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 2},
        {"series": 1},
        {"learning_rate": 0.005},
        {"discount": 0.5},
        {"trading": TradingOptions(fee=0.001)},
        {"reward": REWARDS["pnl"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_agent_has_its_own_settings(backend, change):
    collector = collector_of(market_of(backend, seeds=(0, 1)), [member(), member(), member(**change)])
    run(collector, 20)
    first, twin, changed = read(collector, "weights")
    assert np.array_equal(first, twin)
    assert not np.array_equal(first, changed)


@pytest.mark.parametrize("learner", ["fused", "torch"])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_diagnostics_only_observe(backend, shape, learner):
    market = market_of(backend)
    observed, plain = (collector_of(market, [member()], on, learner=learner, **shape) for on in (True, False))
    assert run(observed, 15)["sums"]["directions"]["count"].sum() == 15 * shape["envs"]
    assert run(plain, 15)["sums"]["directions"]["count"].sum() == 0
    assert snapshot(observed, 0, KEPT[:-1]) == snapshot(plain, 0, KEPT[:-1])


def test_a_pass_visits_each_training_bar_once_and_no_other(backend):
    collector = collector_of(market_of(backend), [member()], envs=7)
    decisions, bars = 2000 - 1 - WARMUP, []
    assert decisions % 7 == 0
    for step in range(decisions // 7):
        run(collector, 1)
        bars += read(collector, "replay")[0, step % 32]["bar"].tolist()
    assert sorted(bars) == list(range(WARMUP, 1999))


def test_exploration_is_even_over_the_directions(backend):
    # With one size, a Long while long is the only draw that becomes another action (Hold), as is a Flat while flat.
    trading = TradingOptions(sizes=[1.0], stops=[0, 50, 60])
    collector = collector_of(market_of(backend), [member(trading=trading, epsilon_end=1.0)], envs=512, episode_bars=1)
    counts = run(collector, 20)["sums"]["directions"]["count"][0]
    assert counts / counts.sum() == pytest.approx([0.5, 0.25, 0.25, 0], abs=0.02)


@pytest.mark.parametrize("n_step", [1, 3])
def test_values_bootstrap_through_the_end_of_an_episode(backend, n_step):
    """A reward of 1 a bar is worth 1 / (1 - discount), however short the episodes are."""
    reward = dataclasses.replace(REWARDS["pnl"], custom="1 - profit")
    free = TradingOptions(fee=0, slippage=0, borrow_rate=0)
    agent = member(reward=reward, trading=free, discount=0.8, target_rate=0.1)
    collector = collector_of(market_of(backend), [agent], n_step=n_step, episode_bars=4)
    run(collector, 1000)
    assert run(collector, 10)["sums"]["activity"]["value"][0] / (10 * 64) == pytest.approx(5, rel=0.03)


def test_a_sample_stops_at_the_end_of_an_episode_and_at_ruin(backend):
    reckless = TradingOptions(sizes=[100.0], stops=[0])
    market, n_step, discount = market_of(backend), 3, 0.5
    agent = member(trading=reckless, discount=discount, epsilon_end=1.0)
    collector = collector_of(market, [agent], learner="torch", n_step=n_step, batch=2000, envs=256, episode_bars=30)
    run(collector, 30)
    states = read(collector, "states")
    states["stop_step"] += 1
    collector.state["states"].write(states)
    collector.population.arguments["offset"] = 0
    batch = collector.learner.sample(collector.population)

    replay, expected = read(collector, "replay")[0], set()
    for step, env in np.ndindex(30 - n_step + 1, 256):
        reward, weight = replay[step, env]["known_cost"], np.float32(1)
        for k, row in enumerate(replay[step : step + n_step, env]):
            reward, weight = reward + weight * row["reward"], weight * np.float32(discount)
            if row["ending"] or k == n_step - 1:
                break
        expected.add((int(replay[step, env]["head"]), float(reward), 0.0 if row["ending"] == 2 else float(weight)))
    found = set(zip(*(part[0].tolist() for part in (batch.heads, batch.rewards, batch.discounts)), strict=True))
    assert found <= expected
    assert {sample[2] for sample in found} == {0.0, 0.5, 0.25, 0.125}


@pytest.mark.gpu
def test_the_learner_that_a_shape_gets_and_what_the_log_says(monkeypatch):
    backend = choose_backend("cuda")[0]
    market = market_of(backend)
    assert isinstance(learner_for(market, member(), learner="auto"), BlockLearner)
    assert isinstance(learner_for(market, member(), batch=1024, learner="auto"), WideLearner)
    assert (
        "torch autograd, in a CUDA graph (the fused" in learner_for(market, member(), (96,), learner="auto").description
    )
    with pytest.raises(FoxrlError, match="at most 64 observations"):
        learner_for(market_of(backend, 33), member())
    monkeypatch.setattr(backend, "max_shared_bytes", 99 * 1024)
    assert isinstance(learner_for(market, member(), learner="auto"), BlockLearner)
    assert isinstance(learner_for(market, member(), (128, 128), learner="auto"), CompactLearner)
    monkeypatch.setattr(backend, "max_shared_bytes", 64 * 1024)
    assert "KB of shared memory" in learner_for(market, member(), (128, 128), learner="auto").description
    monkeypatch.setattr(backend, "capability", (7, 5))
    assert "compute capability" in learner_for(market, member(), learner="auto").description


@pytest.mark.gpu
@pytest.mark.parametrize("kilobytes", [99, 999])
def test_a_wide_agent_does_not_depend_on_the_number_of_multiprocessors(monkeypatch, kilobytes):
    backend = choose_backend("cuda")[0]
    monkeypatch.setattr(backend, "max_shared_bytes", min(backend.max_shared_bytes, 1024 * kilobytes))
    market, found = market_of(backend), []
    for count in (backend.multiprocessors, 7, 1):
        monkeypatch.setattr(backend, "multiprocessors", count)
        run(collector := collector_of(market, [member(1), member(2)], **SHAPES["wide"]), 30)
        found.append(snapshot(collector, 1))
    assert found[0] == found[1] == found[2]


@pytest.mark.gpu
def test_collecting_alone_gives_the_transitions_that_training_does():
    market = market_of(choose_backend("cuda")[0])
    agents = [member(seed, epsilon_start=0.3, learning_rate=0.0, target_rate=0.0) for seed in (1, 2)]
    training = collector_of(market, agents, envs=300)
    frozen = Collector(market, FrozenLearner(market.backend, training.learner.shape, None, ""), agents)
    # Up to the first update, after which PopArt rescales the outputs.
    steps = int(training.population.arguments["first_update"]) + 1
    run(training, steps), run(frozen, steps)
    for agent in range(2):
        assert snapshot(frozen, agent, KEPT[2:]) == snapshot(training, agent, KEPT[2:])


@pytest.mark.gpu
@pytest.mark.parametrize("learner", ["fused", "torch"])
def test_an_epoch_is_graph_replays_with_no_copy_or_wait_between_them(learner):
    from torch.profiler import ProfilerActivity, profile

    collector = collector_of(market_of(choose_backend("cuda")[0]), [member(epoch_steps=8)], learner=learner)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], acc_events=True) as trace:
        run(collector, 40)
    events = sorted(trace.events(), key=lambda event: event.time_range.start)
    calls = [event.name for event in events if event.name.startswith("cuda") and "Capturing" not in event.name]
    replays = [index for index, name in enumerate(calls) if name.startswith("cudaGraphLaunch")]
    assert len(replays) == 5
    assert not [name for name in calls[replays[0] : replays[-1]] if "Memcpy" in name or "Synchronize" in name]
    assert any("Synchronize" in name for name in calls[replays[-1] :])


def test_a_wide_agent_is_clipped_by_its_own_limit_whoever_shares_the_launch(backend):
    """On a GPU, an agent's slices wait for the gradient's norm only in steps that might be clipped."""
    market, shape = market_of(backend), {"envs": 600, "batch": 700}
    members = [member(max_gradient_norm=limit) for limit in (0.01, 3.0, 1e9)]
    together = collector_of(market, members, **shape)
    run(together, 20)
    weights = read(together, "weights")
    assert not np.array_equal(weights[0], weights[2])
    for own, one in zip(weights, members, strict=True):
        run(alone := collector_of(market, [one], **shape), 20)
        np.testing.assert_array_equal(read(alone, "weights")[0], own)
