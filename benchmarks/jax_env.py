"""The JAX peer of the vector env: the env of jax_dqn.py as one jitted step, called from Python.

    python -m benchmarks.jax_env ENVS...

It prints a JSON line for each number of envs, and gives what foxrl's step gives. So that a call is short, its state is
one donated array, and it is compiled ahead. It does less than foxrl: the account is float32, and no action is checked.
"""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import jax_dqn
from benchmarks.envs import ACTIONS, seconds_a_step
from benchmarks.jax_dqn import Account, Market, rows_at

BARS, EPISODE_BARS = 5000, 256


def step(state: Array, actions: Array, market: Market) -> tuple[Array, ...]:
    """The state's rows are those of an Account, the bar, and the steps that are left."""
    before, at, left = Account(*state[:-2]), state[-2].astype(jnp.int32), state[-1]
    size, with_stop = rows_at(jnp.asarray(jax_dqn.HEAD_SIZES), actions), (actions > 0) & (actions % 2 == 0)
    sigma, bar = rows_at(market.bars, at)[:, 4], rows_at(market.bars, at + 1)
    traded, components = jax_dqn.trade(before, size, with_stop, sigma, bar)
    starts, drawn = left == 0, jax_dqn.random_bits(at.astype(jnp.uint32), 0, 0, len(at)) % (BARS - EPISODE_BARS - 1)
    account, at = jax_dqn.choose_accounts(starts, Account(), traded), jnp.where(starts, drawn.astype(jnp.int32), at + 1)
    components, terminated = jnp.where(starts[:, None], 0, jnp.stack(components, -1)), account.equity <= 0
    left, bar = jnp.where(starts, EPISODE_BARS, jnp.where(terminated, 0, left - 1)), rows_at(market.bars, at)
    own = jax_dqn.account_features(account, bar[:, 3], bar[:, 4])
    observations, truncated = jnp.concatenate([own, rows_at(market.features, at)], -1), (left == 0) & ~terminated
    info = account.equity, account.size, components
    return jnp.stack([*account, at, left]), observations, components.sum(-1), terminated, truncated, *info


def measure(envs: int) -> list[float]:
    market = Market(*(table[:BARS].astype(jnp.float32) for table in jax_dqn.reversal_market()))
    actions = [*jnp.asarray(np.random.default_rng(0).integers(jax_dqn.HEADS, size=(ACTIONS, envs)), jnp.int32)]
    state = jnp.stack([jnp.full(envs, value, jnp.float32) for value in (*Account(), 0, 0)])
    compiled = jax.jit(step, donate_argnums=0).lower(state, actions[0], market).compile()

    def advance(chosen: Array) -> None:
        nonlocal state
        state = compiled(state, chosen, market)[0]

    found = seconds_a_step(advance, actions, lambda: state.block_until_ready())
    if not jnp.isfinite(state).all():
        raise RuntimeError("The accounts are not finite, so the time would mean nothing.")
    return found


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        print(json.dumps({"envs": count, "seconds": measure(count)}), flush=True)
