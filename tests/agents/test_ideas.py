"""A loss of the user's own, quantiles, CVaR and Thompson sampling."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.crashes import mean_position, one_bar_cvar
from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.learners import choose_learner
from foxrl.agents.dqn.losses import normalised_values
from foxrl.agents.dqn.quantiles import Quantiles
from tests.agents.builders import copy_state, learner_for, market_of, member, read, run
from tests.commands.running import assert_refused, assert_same_run, bars_frame, command, resume, saved, small, train

HERE = "tests.agents.test_ideas"


def rebuilt(q, target, values, next_values, next_online_values, heads, rewards, discounts):
    """The default loss, from the parts that a user's function may ask for."""
    ahead = next_values.gather(1, next_online_values.argmax(1, keepdim=True))[:, 0]
    return 0.5 * (values.gather(1, heads[:, None])[:, 0] - rewards - discounts * ahead) ** 2


def constant(q, target):
    return target.mean()


def greedy(q, target, unknown):
    return q


def collector(market, quantiles=0, **ideas):
    members = [member(seed, epsilon_start=0.0, epsilon_end=0.0) for seed in (1, 2)]
    shape = learner_for(market, members[0]).shape
    shape = replace(shape, network=replace(shape.network, quantiles=quantiles), **ideas)
    return Collector(market, choose_learner(market.backend, shape, None, "torch"), members)


def test_a_users_loss_is_the_one_that_is_descended(backend):
    market = market_of(backend)
    losses = None, f"{HERE}:rebuilt", "torch.nn.functional:l1_loss"
    usual, *others = collectors = [collector(market, loss=loss) for loss in losses]
    run(usual, 16)
    usual.state["first_moments"].write(0)
    for other in others:
        copy_state(usual, other)
    for one in collectors:
        run(one, 1)
    expected, same, robust = (read(one, "first_moments") for one in collectors)
    assert np.linalg.norm(same - expected) < 1e-4 * np.linalg.norm(expected) < 0.01 * np.linalg.norm(robust - expected)


def test_the_pinball_loss_is_least_at_the_quantiles():
    quantiles, samples = Quantiles.of(4, 1.0, torch.device("cpu")), torch.arange(800.0) + 0.5
    at = torch.tensor([100.0, 300, 500, 700], requires_grad=True)
    quantiles.loss(at, samples).backward()
    torch.testing.assert_close(at.grad, torch.zeros(4))
    assert quantiles.loss(at, samples) < quantiles.loss(at.flip(0), samples)


def test_the_saved_network_gives_the_mean_of_the_lowest_share(backend):
    trained = collector(market_of(backend), 8, cvar=0.3)
    run(trained, 40)
    criterion, buffers = trained.learner.criterion(trained.population), trained.population.buffers
    network, seen, scale = criterion.network, buffers["observations"].tensor(), criterion.scale[:, None, None]
    outputs, spreads = criterion.outputs(buffers["target_weights"].tensor(), seen)
    each = (scale * normalised_values(outputs, network.heads))[..., None] + spreads
    lowest = (each[..., 0] + each[..., 1] + 0.4 * each[..., 2]) / 2.4
    found = scale * normalised_values(
        network.for_decisions.forward(trained.policy_weights.tensor(), seen), network.heads
    )
    torch.testing.assert_close(found, lowest, rtol=1e-4, atol=1e-5)
    assert (each.mean(-1) - lowest).mean() > 0.01


def test_thompson_sampling_takes_a_head_as_often_as_its_draw_is_the_best(backend):
    sampling = collector(market_of(backend), 4, thompson=True)
    network, weights = sampling.learner.shape.network, np.zeros(sampling.state["weights"].shape, np.float32)
    # All means are 0. One of head 3's four quantiles is far above that, and the others are far below.
    weights[:, network.layers()[-2][1]].reshape(2, -1, 4)[:, 1 + 3] = -10, -10, -10, 30
    sampling.state["weights"].write(weights)
    run(sampling, 5)
    assert np.mean(read(sampling, "replay")["head"][:, :5] == 3) == pytest.approx(0.25, abs=3 * np.sqrt(3 / 16 / 640))


@pytest.mark.parametrize(("market", "share"), [("crashes", 1), ("crashes", 0.25), ("jumps", 0.25)])
def test_cvar_leaves_a_market_that_crashes_and_stays_in_its_mirror_image(device, market, share):
    overrides = ["agent.quantiles=20", f"agent.cvar={share}", "agent.discount=0", "train.epochs=6", f"device={device}"]
    best = float(one_bar_cvar(market, share) > 0)
    assert mean_position(market, 0, overrides) == pytest.approx(best, abs=0.1)


def test_they_are_resumed_refitted_and_paper_traded_like_the_default(tmp_path):
    loss, frame = "agent.loss=torch.nn.functional:smooth_l1_loss", bars_frame(3000)
    ideas = (
        loss,
        "agent.quantiles=4",
        "agent.cvar=0.99",
        "agent.explore=thompson",
        "agent.n_step=2",
        "reward.custom=abs(position)",
        "train.epoch_steps=16",
    )
    whole = train(tmp_path / "whole", *ideas, "train.epochs=3")
    half = train(tmp_path / "half", *ideas, "train.epochs=2")
    assert_refused(command("train", f"resume={half.path}", "train.epochs=3"), f"add {loss}")
    resumed = resume(half.path, loss, "train.epochs=3")
    assert_same_run(resumed, whole)
    histograms = [[one.histogram_value for one in own.events().Histograms("histograms/q")] for own in (resumed, whole)]
    assert histograms[0] == histograms[1]
    assert len(histograms[0]) == 3
    bars, source = saved(frame, tmp_path / "bars.parquet"), f"run={whole.path}"
    assert command("paper", source, bars).status == 0
    refit = "refit", source, bars, f"run_dir={tmp_path / 'refit'}"
    assert_refused(command(*refit), f"add {loss}")
    assert command(*refit, loss).status == 0


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([f"agent.loss={HERE}:missing"], "AttributeError"),
        ([f"agent.loss={HERE}:constant"], "does not depend on the values"),
        ([f"agent.loss={HERE}:greedy"], "'unknown'"),
        (["agent.cvar=0.5", "portfolio=shared"], "agent.cvar needs a DQN that trades"),
        (["agent.quantiles=4", "train.learner=fused"], "learn no quantiles"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(tmp_path, overrides, words):
    assert_refused(command("train", *small(*overrides), f"run_dir={tmp_path / 'run'}"), words)
    assert not (tmp_path / "run").exists()
