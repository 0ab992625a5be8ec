"""The JAX peer: foxrl's env, replay and DQN update at the same workloads, in one jitted scan.

    python -m benchmarks.jax_dqn [--unroll N] [CASE...]

It prints a JSON line a case. Where it differs from foxrl, it does less: the account is float32, there are no limit
orders or targets, no L1 step, and of the diagnostics only the sums by direction.

What makes it fast: a step's four forward passes are one batched product a layer, so the backward pass is written out;
activations are bfloat16; parameters are one vector; random bits are a hash of counters; a transition is one row, which
holds a bar's index and not its features; the state is donated; and agents share the step counter, so that a write to
the replay is a slice and not a scatter.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

BARS, REPEATS = 2**20, 5
ACCOUNT_FEATURES, WIDTHS = 8, (32, 128, 128, 16)
# A head is a position to have: flat, then long and short at two sizes, each without and with a stop. That makes nine,
# which with the value and the direction logit are padded to 16 outputs.
HEAD_SIZES = np.array([0, 0.5, 0.5, 1, 1, -0.5, -0.5, -1, -1], np.float32)
HEADS, VALUE, AUX = len(HEAD_SIZES), 14, 15
FEE, SLIPPAGE, BORROW_A_BAR, STOP_SIGMAS, EPISODE_BARS = 1e-4, 5e-5, 2e-7, 3.0, 512
EPSILON, DISCOUNT, LEARNING_RATE, WEIGHT_DECAY, TARGET_RATE, POPART_RATE, MAX_NORM = 0.1, 0.9, 1e-3, 0.1, 0.01, 0.01, 10
# A replay row: the account's features before and after, then these.
BAR, HEAD, REWARD, CARRY_ON, LABEL, ROW = range(2 * ACCOUNT_FEATURES, 2 * ACCOUNT_FEATURES + 6)

Layers = list[tuple[Array, Array]]


class Case(NamedTuple):
    agents: int
    envs: int
    batch: int
    replay: int
    learn: bool
    unroll: int


CASES = {
    "train": Case(1, 4096, 4096, 2**20, True, 4),
    "train-wide": Case(1, 65536, 65536, 2**20, True, 2),
    "collect": Case(1, 4096, 4096, 2**20, False, 8),
    "collect-wide": Case(1, 65536, 65536, 2**20, False, 8),
    "population": Case(1024, 256, 256, 2**15, True, 1),
}


class Market(NamedTuple):
    bars: Array  # open, high, low, close, sigma
    features: Array


class Account(NamedTuple):
    cash: Array | float = 1.0
    units: Array | float = 0.0
    size: Array | float = 0.0
    stop: Array | float = 0.0
    equity: Array | float = 1.0
    peak: Array | float = 1.0
    entry_equity: Array | float = 1.0
    entry_sigma: Array | float = 1.0
    bars_held: Array | float = 0.0


class Model(NamedTuple):
    weights: Array
    target_weights: Array
    first_moments: Array
    second_moments: Array
    mean: Array  # PopArt's, as is the next
    square: Array

    @property
    def scale(self) -> Array:
        return jnp.sqrt(jnp.maximum(self.square - self.mean**2, 1e-4))


class Agent(NamedTuple):
    seed: Array
    model: Model
    accounts: Account
    bar: Array
    replay: Array
    newest: Array  # the last step's rows
    sums: Array  # [direction, (count, six components, |reward|, fired)]


@cache
def reversal_market() -> Market:
    """Each bar takes back a fifth of the shock before it. The first feature is the last return; the rest are noise."""
    generator, sigma = np.random.default_rng(0), 1e-3
    shocks = generator.standard_normal(BARS)
    returns = shocks - 0.2 * np.roll(shocks, 1)
    close = np.exp(sigma * np.cumsum(returns))
    open_, wicks = close * np.exp(-sigma * returns), 1 + sigma * generator.random((2, BARS))
    bars = [
        open_,
        np.maximum(open_, close) * wicks[0],
        np.minimum(open_, close) / wicks[1],
        close,
        np.full(BARS, sigma),
    ]
    features = generator.standard_normal((BARS, WIDTHS[0] - ACCOUNT_FEATURES), np.float32)
    features[:, 0] = returns
    return Market(jnp.asarray(np.stack(bars, 1), jnp.float32), jnp.asarray(features, jnp.bfloat16))


def rows_at(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def random_bits(seed: Array, step: Array, stream: int, count: int) -> Array:
    def mix(x: Array) -> Array:
        x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
        x = (x ^ x >> 15) * np.uint32(0x846CA68B)
        return x ^ x >> 16

    return mix(mix(mix(seed) + 2 * step + stream) + jnp.arange(count, dtype=jnp.uint32))


# ---- Trading


def account_features(account: Account, close: Array, sigma: Array) -> Array:
    drawdown, unit = 1 - account.equity / account.peak, close * sigma
    profit = (account.equity / account.entry_equity - 1) / account.entry_sigma
    columns = [
        account.size,
        jnp.abs(account.size),
        account.bars_held / (account.bars_held + 30),
        jnp.where(account.units != 0, 0.2 * jnp.clip(profit, -10, 10), 0),
        jnp.where(account.stop > 0, unit / (unit + jnp.abs(close - account.stop)), 0),
        jnp.zeros_like(sigma),
        drawdown / (drawdown + 10 * sigma),
        (FEE + SLIPPAGE) / sigma,
    ]
    return jnp.stack(columns, -1)


def choose_accounts(mask: Array, chosen: Account, otherwise: Account) -> Account:
    return jax.tree.map(lambda a, b: jnp.where(mask, a, b), chosen, otherwise)


def fill(account: Account, units: Array, quote: Array) -> tuple[Account, Array]:
    """The account after a market order, and what the order cost."""
    traded = units - account.units
    paid = jnp.abs(traded) * quote * (FEE + SLIPPAGE)
    return account._replace(cash=account.cash - traded * quote - paid, units=units), paid


def leave(account: Account, mask: Array, quote: Array) -> tuple[Account, Array, Array, Array]:
    """Closes some trades: the account, the cost, and the two rewards of an exit."""
    account, paid = fill(account, jnp.where(mask, 0, account.units), quote)
    pnl = (account.cash / account.entry_equity - 1) / account.entry_sigma
    deficit = jnp.maximum(30 - account.bars_held, 0)
    opp_cost = jnp.where(mask, -1e-4 * jnp.abs(account.size) * account.bars_held, 0)
    shaped = jnp.where(mask, 0.01 * (jnp.clip(pnl, -10, 5) - 0.3 * deficit / (deficit + 10)), 0)
    return choose_accounts(mask, account._replace(size=0.0, stop=0.0, bars_held=0.0), account), paid, opp_cost, shaped


def trade(before: Account, size: Array, with_stop: Array, sigma: Array, bar: Array) -> tuple[Account, list[Array]]:
    """The account at the bar's close, and the six reward components."""
    open_, high, low, close, _ = bar.T

    def stopped(account: Account, low: Array, high: Array) -> Array:
        return (account.stop > 0) & jnp.where(account.units > 0, low <= account.stop, high >= account.stop)

    side = jnp.sign(size - before.size)
    leaves = stopped(before, open_, open_) | ((before.units != 0) & (size * before.size <= 0))
    account, *first_exit = leave(before, leaves, open_)
    worth = account.cash + account.units * open_
    units = size * worth / (open_ * (1 + FEE * jnp.abs(size)))
    fills = side * (units - account.units) > 0
    account = choose_accounts(account.units == 0, account._replace(entry_equity=worth, entry_sigma=sigma), account)
    stop = jnp.where(with_stop, open_ * (1 + side * SLIPPAGE - jnp.sign(size) * STOP_SIGMAS * sigma), 0)
    account = choose_accounts(fills, account._replace(size=size, stop=stop), account)
    account, entry_cost = fill(account, jnp.where(fills, units, account.units), open_)
    account, *second_exit = leave(account, stopped(account, low, high), account.stop)

    exit_cost, opp_cost, shaped = (first + second for first, second in zip(first_exit, second_exit, strict=True))
    borrow = BORROW_A_BAR * jnp.maximum(-account.units, 0) * close
    cash, paid = account.cash - borrow, entry_cost + exit_cost + borrow
    equity = cash + account.units * close
    peak, held = jnp.maximum(account.peak, equity), account.bars_held + (account.units != 0)
    micro, cost = (equity - before.equity + paid) / (before.equity * sigma), -paid / (before.equity * sigma)
    drawdown = -0.01 * jnp.maximum(before.equity / before.peak - equity / peak, 0) / sigma
    account = account._replace(cash=cash, equity=equity, peak=peak, bars_held=held)
    return account, [micro, opp_cost, shaped, cost, drawdown, jnp.zeros_like(micro)]


def explore(greedy: Array, position: Array, bits: Array) -> Array:
    """A random head is even over the four directions, then over that direction's heads."""
    direction, choice = (bits & 3).astype(jnp.int32), (bits >> 2 & 3).astype(jnp.int32)
    present = jnp.where(position == 0, 0, 1 + 4 * (position < 0) + 2 * (jnp.abs(position) == 1))
    random = jnp.where(direction == 0, present, jnp.where(direction == 3, 0, 4 * direction - 3 + choice))
    return jnp.where(bits >> 8 < int(EPSILON * 2**24), random, greedy)


def act(agent: Agent, market: Market, step: Array, own: Array, outputs: Array) -> Agent:
    """One step of the envs, whose account features `own` gave the network's `outputs`."""
    envs, position = len(agent.bar), agent.accounts.size
    decision, bar = rows_at(market.bars, agent.bar), rows_at(market.bars, agent.bar + 1)
    greedy = (agent.model.scale * outputs[:, :HEADS] - known_costs(own)).argmax(-1)
    head = explore(greedy, position, random_bits(agent.seed, step, 0, envs))
    size = rows_at(jnp.asarray(HEAD_SIZES), head)
    accounts, components = trade(agent.accounts, size, (head > 0) & (head % 2 == 0), decision[:, 4], bar)
    reward, ruined = sum(components), accounts.equity <= 0

    # The network need not learn the known cost of its own order, so that is given back.
    learned = reward + own[:, -1] * jnp.abs(size - position)
    columns = [agent.bar, head, learned, ~ruined, 0.5 + 0.5 * jnp.sign(bar[:, 3] - decision[:, 3])]
    newest = jnp.concatenate([own, account_features(accounts, bar[:, 3], bar[:, 4]), jnp.stack(columns, -1)], -1)

    direction = jnp.where(size == position, 0, jnp.where(size > 0, 1, jnp.where(size < 0, 2, 3)))
    figures = jnp.stack([jnp.ones(envs), *components, jnp.abs(reward), reward != 0])
    sums = agent.sums + jnp.where(direction == jnp.arange(4)[:, None, None], figures, 0).sum(-1)

    wraps = agent.bar + 2 == BARS
    over = ruined | wraps | ((step + 1 + 7919 * jnp.arange(envs, dtype=jnp.uint32)) % EPISODE_BARS == 0)
    accounts = choose_accounts(over, Account(), accounts)
    return agent._replace(accounts=accounts, bar=jnp.where(wraps, 0, agent.bar + 1), newest=newest, sums=sums)


# ---- Learning


def layers_of(weights: Array) -> Layers:
    """From [networks, parameters]."""
    layers, start = [], 0
    for depth, width in pairwise(WIDTHS):
        bias = start + depth * width
        matrix = weights[:, start:bias].astype(jnp.bfloat16).reshape(-1, depth, width)
        layers.append((matrix, weights[:, None, bias : bias + width]))
        start = bias + width
    return layers


def normalise(x: Array) -> tuple[Array, Array]:
    centred = x - x.mean(-1, keepdims=True)
    inverse = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return centred * inverse, inverse


def forward(layers: Layers, x: Array) -> tuple[Array, list[Array], list[Array]]:
    """From [networks, rows, observations]: the outputs, each layer's input and each hidden layer's product."""
    inputs, products = [x], []
    for matrix, bias in layers[:-1]:
        products.append(inputs[-1] @ matrix)
        inputs.append(jnp.maximum(normalise(products[-1] + bias)[0], 0).astype(jnp.bfloat16))
    return inputs[-1] @ layers[-1][0] + layers[-1][1], inputs, products


def backward(layers: Layers, inputs: list[Array], products: list[Array], slope: Array) -> Array:
    """The gradient of the first network, from the loss's slope in its outputs."""
    pieces: list[Array] = []
    for index in reversed(range(len(layers))):
        slope = slope.astype(jnp.bfloat16)
        pieces[:0] = [(inputs[index].T @ slope).astype(jnp.float32).ravel(), slope.sum(0, dtype=jnp.float32)]
        if index:
            normal, inverse = normalise(products[index - 1] + layers[index - 1][1][0])
            slope = jnp.where(normal > 0, slope @ layers[index][0][0].T, 0).astype(jnp.float32)
            slope = inverse * (
                slope - slope.mean(-1, keepdims=True) - normal * (slope * normal).mean(-1, keepdims=True)
            )
    return jnp.concatenate(pieces)


def known_costs(own: Array) -> Array:
    return own[:, -1:] * jnp.abs(HEAD_SIZES - own[:, :1])


def dueling_weights(head: Array) -> Array:
    """How much each output counts in a head's normalised value."""
    column = np.arange(WIDTHS[-1])
    return (column == head[:, None]) + jnp.asarray((column == VALUE) - (column < HEADS) / HEADS, jnp.float32)


def loss_slope(model: Model, rows: Array, now: Array, later: Array, later_target: Array) -> tuple[Array, Array]:
    """The slope of the squared error plus the direction logit's cross-entropy, and the double DQN targets."""
    costs = known_costs(rows[:, ACCOUNT_FEATURES:BAR])
    best = (model.scale * later[:, :HEADS] - costs).argmax(-1)
    best_cost = jnp.where(np.arange(HEADS) == best[:, None], costs, 0).sum(-1)
    value = model.mean + model.scale * (later_target * dueling_weights(best)).sum(-1) - best_cost
    targets = rows[:, REWARD] + DISCOUNT * rows[:, CARRY_ON] * value
    weights = dueling_weights(rows[:, HEAD])
    error = (now * weights).sum(-1) - (targets - model.mean) / model.scale
    aux_error = jax.nn.sigmoid(now[:, AUX]) - rows[:, LABEL]
    return (error[:, None] * weights + aux_error[:, None] * (np.arange(WIDTHS[-1]) == AUX)) / len(rows), targets


def update(model: Model, gradient: Array, targets: Array, step: Array) -> Model:
    """Clipping, AdamW, the soft target update and PopArt."""
    count = step.astype(jnp.float32) + 1
    gradient *= jnp.minimum(MAX_NORM / (jnp.linalg.norm(gradient) + 1e-6), 1)
    first = model.first_moments + 0.1 * (gradient - model.first_moments)
    second = model.second_moments + 0.001 * (gradient**2 - model.second_moments)
    adam = first / (1 - 0.9**count) / (jnp.sqrt(second / (1 - 0.999**count)) + 1e-8)
    weights = model.weights - LEARNING_RATE * (adam + WEIGHT_DECAY * model.weights)
    target_weights = model.target_weights + TARGET_RATE * (weights - model.target_weights)

    new = model._replace(
        mean=model.mean + POPART_RATE * (targets.mean() - model.mean),
        square=model.square + POPART_RATE * ((targets**2).mean() - model.square),
    )
    in_last_layer = jnp.arange(len(weights)) - (len(weights) - (WIDTHS[-2] + 1) * WIDTHS[-1])
    factor = jnp.where((in_last_layer >= 0) & (in_last_layer % WIDTHS[-1] != AUX), model.scale / new.scale, 1)
    shift = jnp.where(in_last_layer == WIDTHS[-2] * WIDTHS[-1] + VALUE, (model.mean - new.mean) / new.scale, 0)
    return Model(weights * factor + shift, target_weights * factor + shift, first, second, new.mean, new.square)


# ---- The loop


def advance(agent: Agent, market: Market, step: Array, batch: int, frozen: Layers | None) -> Agent:
    """One vector step, with an update unless the layers are `frozen`."""
    envs, capacity = len(agent.bar), len(agent.replay)

    def observe(own: Array, bar: Array) -> Array:
        return jnp.concatenate([own.astype(jnp.bfloat16), rows_at(market.features, bar)], -1)

    # Written a step late, ahead of the draw: XLA may copy a buffer that is read before it is written. The first
    # step so adds rows of zeros, which teach nothing.
    replay = jax.lax.dynamic_update_slice_in_dim(agent.replay, agent.newest, step % (capacity // envs) * envs, 0)
    agent, decision = agent._replace(replay=replay), rows_at(market.bars, agent.bar)
    own = account_features(agent.accounts, decision[:, 3], decision[:, 4])
    if frozen:
        return act(agent, market, step, own, forward(frozen, observe(own, agent.bar)[None])[0][0])

    filled = jnp.minimum(step + 1, capacity // envs) * envs
    rows = rows_at(replay, random_bits(agent.seed, step, 1, batch) % filled)
    bar, model = rows[:, BAR].astype(jnp.int32), agent.model
    now, later = observe(rows[:, :ACCOUNT_FEATURES], bar), observe(rows[:, ACCOUNT_FEATURES:BAR], bar + 1)
    # The passes are cut into groups of equal rows, one group each when there are as many envs as samples.
    group = math.gcd(envs, batch)
    online = (2 * batch + envs) // group
    layers = layers_of(jnp.stack([model.weights] * online + [model.target_weights] * (batch // group)))
    x = jnp.concatenate([now, later, observe(own, agent.bar), later]).reshape(-1, group, WIDTHS[0])
    outputs, inputs, products = jax.tree.map(lambda y: y.reshape(-1, y.shape[-1]), forward(layers, x))
    now, later, acting, later_target = jnp.split(outputs, [batch, 2 * batch, 2 * batch + envs])

    slope, targets = loss_slope(model, rows, now, later, later_target)
    gradient = backward(layers, [y[:batch] for y in inputs], [y[:batch] for y in products], slope)
    return act(agent, market, step, own, acting)._replace(model=update(model, gradient, targets, step))


def new_agents(agents: int, envs: int, replay: int) -> Agent:
    """Every array has a leading agent axis."""
    generator, pieces = np.random.default_rng(1), []
    for depth, width in pairwise(WIDTHS):
        scale = (0.01 if width == WIDTHS[-1] else 1) / math.sqrt(depth)
        pieces += [scale * generator.standard_normal((agents, depth * width), np.float32), np.zeros((agents, width))]
    weights = np.concatenate(pieces, 1, dtype=np.float32)
    starts = (np.arange(envs) * (BARS // envs) + generator.integers(BARS, size=(agents, 1))) % (BARS - 1)

    def full(value: float, *shape: int) -> Array:
        return jnp.full((agents, *shape), value, jnp.float32)

    moments = full(0, weights.shape[1]), full(0, weights.shape[1])
    return Agent(
        seed=jnp.arange(1, agents + 1, dtype=jnp.uint32),
        model=Model(jnp.array(weights), jnp.array(weights), *moments, full(0), full(1)),
        accounts=Account(*(full(value, envs) for value in Account())),
        bar=jnp.asarray(starts, jnp.int32),
        replay=full(0, max(replay // envs, 1) * envs, ROW),
        newest=full(0, envs, ROW),
        sums=full(0, 4, 9),
    )


def make_epoch(steps: int, batch: int, learn: bool, unroll: int) -> Callable[[Agent, Market, np.uint32], Agent]:
    """A function of the agents, the market and the number of steps made so far."""

    def one(agent: Agent, market: Market, first_step: Array) -> Agent:
        frozen = None if learn else layers_of(agent.model.weights[None])

        def body(carry: tuple[Agent, Array], _: None) -> tuple[tuple[Agent, Array], None]:
            return (advance(carry[0], market, carry[1], batch, frozen), carry[1] + 1), None

        start = agent._replace(sums=jnp.zeros_like(agent.sums)), first_step
        return jax.lax.scan(body, start, length=steps, unroll=unroll)[0][0]

    def epoch(agents: Agent, market: Market, first_step: Array) -> Agent:
        if len(agents.seed) > 1:
            return jax.vmap(one, (0, None, None))(agents, market, first_step)
        return jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], agents), market, first_step))

    return jax.jit(epoch, donate_argnums=0)


def measure(agents: int, envs: int, batch: int, replay: int, learn: bool, unroll: int) -> list[float]:
    """Transitions a second in each repeat, after one that compiles."""
    steps = min(max(2**25 // (agents * envs), 128), 2048)
    epoch, market, state = make_epoch(steps, batch, learn, unroll), reversal_market(), new_agents(agents, envs, replay)
    rates = []
    for repeat in range(REPEATS + 1):
        started = time.perf_counter()
        state = jax.block_until_ready(epoch(state, market, np.uint32(repeat * steps)))
        rates.append(agents * envs * steps / (time.perf_counter() - started))
    if not (np.isfinite(state.model.weights).all() and np.isfinite(state.sums).all()):
        raise RuntimeError("The weights or the rewards are not finite, so the rate would mean nothing.")
    return rates[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description="Transitions a second of a DQN written in JAX.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--unroll", type=int, help="steps in the scan's body, in place of the case's own number")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"{unknown[0]} is not one of {', '.join(CASES)}")
    for name in arguments.cases or CASES:
        case = CASES[name]._replace(unroll=arguments.unroll or CASES[name].unroll)
        print(json.dumps({"case": name, "rates": measure(*case), "unroll": case.unroll}), flush=True)


if __name__ == "__main__":
    main()
