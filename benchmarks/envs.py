"""Steps a second of the Gymnasium envs, single and native, through their public `step`.

    python -m benchmarks.envs [--device cuda|cpu] [--envs 4096 ...] [--symbols 1 10 ...]

Each env takes a new random action on every step, in episodes of 256 bars. On the GPU the actions are tensors there.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any

import gymnasium

from benchmarks.portfolio import random_market
from benchmarks.trials import print_table
from foxrl import FoxrlWarning
from foxrl.gpu_kernels.devices import DEVICES, choose_backend

REPEATS, REPEAT_SECONDS, ACTIONS = 5, 0.3, 16


def rate(step: Callable[[Any], Any], actions: list[Any], envs: int, wait: Callable[[], None] = lambda: None) -> str:
    rates = []
    for _ in range(1 + REPEATS):  # the first warms up
        steps, started = 0, time.perf_counter()
        while time.perf_counter() - started < REPEAT_SECONDS:
            step(actions[steps % ACTIONS])
            steps += 1
        wait()
        rates.append(envs * steps / (time.perf_counter() - started))
    return f"{median(rates[1:]):,.0f} (±{(max(rates[1:]) - min(rates[1:])) / 2 / median(rates[1:]):.0%})"


def single(name: str, **options: Any) -> str:
    env = gymnasium.wrappers.Autoreset(gymnasium.make(name, **options))
    env.reset(seed=0)
    return rate(env.step, [env.action_space.sample() for _ in range(ACTIONS)], 1)


def native(name: str, count: int, device: str, **options: Any) -> str:
    envs = gymnasium.make_vec(name, count, device=device, **options)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(ACTIONS)]
    if envs.device == "cuda":
        import torch

        actions = [torch.as_tensor(one, device="cuda") for one in actions]
    return rate(envs.step, actions, count, choose_backend(device)[0].synchronize)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--envs", nargs="+", type=int, default=[4096])
    parser.add_argument("--symbols", nargs="+", type=int, default=[1, 10])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FoxrlWarning)
    backend = choose_backend(arguments.device)[0]
    rows = [["Env", "Symbols", "Single", *(f"{count:,} envs, {backend.description}" for count in arguments.envs)]]
    for name, symbols in [("foxrl/Trading-v0", 1), *(("foxrl/Portfolio-v0", count) for count in arguments.symbols)]:
        options = {"data": random_market(f"{symbols}x5000")[0], "episode_bars": 256}
        natives = [native(name, count, backend.kind, **options) for count in arguments.envs]
        rows.append([name, str(symbols), single(name, **options), *natives])
    print_table(rows)


if __name__ == "__main__":
    main()
