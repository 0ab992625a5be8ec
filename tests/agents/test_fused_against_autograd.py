"""The fused learners are held to torch's autograd and torch's AdamW."""

import numpy as np
import pytest
import torch

from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.losses import Criterion, head_values
from foxrl.agents.qnet.network import Network
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.sim.options import TradingOptions
from tests.agents.builders import collector_of, copy_state, learner_for, market_of, member, read, run
from tests.kernels.rig import assert_close

BOTH_ORDERS = TradingOptions(orders=["market", "limit"])
SHAPES = {
    "default": ({"envs": 256, "batch": 256}, 0, None),
    "ragged": ({"envs": 45, "batch": 100, "n_step": 3}, 0, None),
    "128": ({"hidden": (128, 128), "envs": 256, "batch": 256}, 0, None),
    "wide": ({"hidden": (128, 128), "envs": 1000, "batch": 1100}, 0, None),
    "wide-looping": ({"envs": 600, "batch": 9000}, 0, None),
    "48-inputs": ({"envs": 128, "batch": 200}, 3, None),
    "64-inputs-32-outputs": ({"hidden": (128, 128), "envs": 96, "batch": 300, "n_step": 2}, 32, BOTH_ORDERS),
}
# Relative error in the Euclidean norm. On the GPU the backward pass rounds to bfloat16 (2**-9) about ten times.
GRADIENT_TOLERANCE = {"cpu": 1e-4, "cuda": 2e-2}


@pytest.fixture(
    params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "cuda-mma", "cuda-mma-99"))]
)
def backend(request):
    """On Hopper, `cuda-mma` builds the products that other cards use. `-99` has their shared memory too."""
    backend = choose_backend(request.param.partition("-")[0])[0]
    if "mma" in request.param:
        if backend.architecture != "sm_90a":
            pytest.skip("this card uses mma already")
        backend = type(backend)(backend.index, backend._driver)
        backend.architecture = "sm_90"
        if request.param.endswith("99"):
            backend.max_shared_bytes = 99 * 1024
    return backend


def rounded_forward(network, weights, observations):
    """Round as the GPU's forward pass does. A ReLU or a tie that falls the other way is a jump in the gradient."""

    def bf16(x):
        return x + (x.bfloat16().float() - x).detach()

    x, weights = bf16(observations), bf16(weights)
    for index, (matrix, bias, shape) in enumerate(network.layers()):
        if index:
            x = bf16(x)
            scale = (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
            x = bf16(x * bf16(scale) + bf16(-x.mean(-1, keepdim=True) * scale)).relu()
        x = x @ weights[:, matrix].unflatten(1, shape) + weights[:, None, bias]
    return x


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def traced(market, members, **shape):
    """It leaves each env's trace, as the torch learner does."""
    learner = learner_for(market, members[0], **shape)
    learner.sums_by_warp = False
    return Collector(market, learner, members)


def pair(backend, name, **agent):
    """A fused and a torch collector in the same state, with every layer at work and a target that differs."""
    shape, features, trading = SHAPES[name]
    market = market_of(backend, features)
    members = [member(seed, trading=trading, discount=0.8 + seed / 20, **agent) for seed in (1, 2)]
    fused, reference = (traced(market, members, learner=kind, **shape) for kind in ("fused", "torch"))
    run(fused, 40)
    generator = np.random.default_rng(0)
    for buffer in (fused.state["weights"], fused.state["target_weights"]):
        buffer.write(buffer.read() + generator.normal(0, 0.05, buffer.shape).astype(np.float32))
    copy_state(fused, reference)
    return fused, reference


def next_gradient(collector):
    """From a first moment of zero, one step of Adam leaves a tenth of the gradient in it."""
    collector.state["first_moments"].write(0)
    loss = run(collector, 1)["state"]["loss_sum"]
    return 10 * read(collector, "first_moments"), loss


@pytest.mark.parametrize("name", SHAPES)
def test_gradient(backend, name, monkeypatch):
    if backend.kind == "cuda":
        monkeypatch.setattr(Network, "forward", rounded_forward)
    fused, reference = pair(backend, name, max_gradient_norm=1e9)
    (found, loss), (expected, expected_loss) = next_gradient(fused), next_gradient(reference)
    tolerance = GRADIENT_TOLERANCE[backend.kind]
    for agent in range(2):
        for matrix, bias, _ in fused.learner.shape.network.layers():
            assert distance(found[agent, matrix], expected[agent, matrix]) < tolerance
            assert distance(found[agent, bias], expected[agent, bias]) < tolerance
    assert distance(loss, expected_loss) < tolerance / 5


@pytest.mark.parametrize("hidden", [(50,), (33, 70, 20)])
def test_cpu_gradient_of_any_shape(monkeypatch, hidden):
    from foxrl.gpu_kernels.cpu import cpu_backend

    monkeypatch.setitem(SHAPES, "odd", ({"hidden": hidden, "envs": 30, "batch": 77}, 1, BOTH_ORDERS))
    fused, reference = pair(cpu_backend(), "odd")
    assert distance(next_gradient(fused)[0], next_gradient(reference)[0]) < GRADIENT_TOLERANCE["cpu"]


@pytest.mark.parametrize("name", ["default", "128", "wide"])
def test_a_run_of_updates_follows_torch_adamw(backend, name):
    """Everything after the gradient is written again here, with torch's own clipping and optimiser."""
    settings = {"max_gradient_norm": 0.5, "weight_decay": 0.5, "target_rate": 0.1, "popart_rate": 0.05}
    fused, sampler = pair(backend, name, learning_rate=1e-3, aux_weight=1.0, input_penalty=2.5, **settings)
    population, network = sampler.population, sampler.learner.shape.network
    device = population.buffers["weights"].tensor().device

    def first_agent(name):
        return torch.tensor(read(fused, name)[:1], device=device)

    weights, target = first_agent("weights").requires_grad_(), first_agent("target_weights")
    start = [read(fused, name)[0] for name in ("weights", "target_weights")]
    state, own = read(fused, "states")[0], read(fused, "settings")[0]
    mean, square, scale = (torch.tensor([value], device=device) for value in state["popart"].item())
    optimiser = torch.optim.AdamW([weights], lr=1e-3, weight_decay=0.5)
    optimiser.state[weights] = {
        "step": torch.tensor(float(state["step"] - population.arguments["first_update"])),
        "exp_avg": first_agent("first_moments"),
        "exp_avg_sq": first_agent("second_moments"),
    }
    heads = int(population.arguments["rules"]["heads"])
    sizes = torch.tensor(population.arguments["rules"]["head_size"][:heads], device=device)
    (inputs, _, _), *_, (matrix, bias, shape) = network.layers()
    for _ in range(12):
        copy_state(fused, sampler)
        states = read(sampler, "states")
        states["stop_step"] += 1
        sampler.state["states"].write(states)
        population.arguments["offset"] = 0
        batch = sampler.learner.sample(population)
        batch = type(batch)(*(part[:1] for part in batch))
        run(fused, 1)

        criterion = Criterion(network, sizes, mean, scale, torch.ones(1, device=device))
        loss, sums, *_ = criterion.loss(weights, target, batch)
        optimiser.zero_grad()
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_([weights], 0.5) > 0
        optimiser.step()
        with torch.no_grad():
            weights[0, inputs] = torch.nn.functional.softshrink(weights[0, inputs], 1e-3 * float(own["input_l1"]))
            target.lerp_(weights, 0.1)
            before = head_values(network.forward(target, batch.observations), batch.observations, sizes, mean, scale)
            new_mean = mean.lerp(sums[:, 0] / sampler.learner.shape.batch, 0.05)
            square = square.lerp(sums[:, 1] / sampler.learner.shape.batch, 0.05)
            new_scale = (square - new_mean**2).sqrt()
            for vector in (weights, target):
                vector[0, matrix].view(shape)[:, :-1] *= scale / new_scale
                vector[0, bias][:-1] *= scale / new_scale
                vector[0, bias][-2] += ((mean - new_mean) / new_scale)[0]
            mean, scale = new_mean, new_scale
            after = head_values(network.forward(target, batch.observations), batch.observations, sizes, mean, scale)
            torch.testing.assert_close(after, before, rtol=1e-4, atol=1e-4)

    # Errors are measured against how far the weights moved, not against the weights.
    tolerance = {"cpu": 2e-3, "cuda": 0.1}[backend.kind]
    for name, expected, origin in zip(("weights", "target_weights"), (weights, target), start, strict=True):
        assert distance(read(fused, name)[0] - origin, expected.detach().cpu().numpy()[0] - origin) < tolerance
    assert read(fused, "states")[0]["popart"].item() == pytest.approx(
        (mean.item(), square.item(), scale.item()), rel=1e-2
    )


@pytest.mark.parametrize("name", SHAPES)
def test_collection_is_the_same_where_the_network_does_not_decide(backend, name):
    fused, reference = pair(backend, name, epsilon_end=1.0)
    readout, expected = run(fused, 8), run(reference, 8)
    for buffer in ("replay", "envs"):
        assert read(fused, buffer).tobytes() == read(reference, buffer).tobytes()
    assert readout["sums"]["directions"].tobytes() == expected["sums"]["directions"].tobytes()


@pytest.mark.parametrize("name", SHAPES)
def test_greedy_collection_follows_the_torch_network(backend, name):
    fused, reference = pair(backend, name, epsilon_start=0.0, epsilon_end=0.0)
    run(fused, 1), run(reference, 1)
    found, expected = read(fused, "outcomes")[:, 0], read(reference, "outcomes")[:, 0]
    for field in ("aux_logit", "value", "advantage"):
        assert distance(found[field], expected[field]) < {"cpu": 5e-5, "cuda": 2.5e-2}[backend.kind]
    assert (read(fused, "actions")[:, 0] == read(reference, "actions")[:, 0]).mean() > 0.95


@pytest.mark.gpu
@pytest.mark.parametrize("name", SHAPES)
def test_sums_by_warp_give_the_diagnostics_of_the_plain_kernels(name):
    shape, features, trading = SHAPES[name]
    market, members = market_of(choose_backend("cuda")[0], features), [member(seed, trading=trading) for seed in (1, 2)]
    fast, plain = collector_of(market, members, **shape), traced(market, members, **shape)
    assert "components" not in fast.population.buffers
    found, expected = (one.run_epoch(np.array([47, 31])) for one in (fast, plain))
    assert read(fast, "weights").tobytes() == read(plain, "weights").tobytes()
    assert_close(fast.diagnostics.decomposition.read(), plain.diagnostics.decomposition.read())
    for part in ("emas", "component_emas"):
        assert_close(found[part], expected[part], 1e-5)
    transitions = 31 * shape["envs"]
    assert_close(found["sums"].copy().view("f8") / transitions, expected["sums"].copy().view("f8") / transitions)
