"""Steps a second of the Gymnasium envs, single and native, through their public `step`.

    python -m benchmarks.envs [--device cuda|cpu] [--envs 4096 ...] [--symbols 1 10 ...] [--profile]

Each env takes a new random action on every step, in episodes of 256 bars. On the GPU the actions are tensors there.
If JAX is installed, a jitted env is stepped from Python on the same device.
"""

import argparse
import cProfile
import pstats
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from statistics import median
from typing import Any

import gymnasium

from benchmarks.portfolio import random_market
from benchmarks.speed import json_lines
from foxrl import FoxrlWarning
from foxrl.gpu_kernels.devices import DEVICES, choose_backend

REPEATS, REPEAT_SECONDS, ACTIONS = 5, 0.1, 16


def seconds_a_step(step: Callable[[Any], Any], actions: list[Any], wait: Callable[[], Any]) -> list[float]:
    found = []
    for _ in range(1 + REPEATS):  # the first warms up
        rounds, started = 0, time.perf_counter()
        while time.perf_counter() - started < REPEAT_SECONDS:
            for action in actions:
                step(action)
            rounds += 1
        wait()
        found.append((time.perf_counter() - started) / rounds / len(actions))
    return found[1:]


def single(name: str, **options: Any) -> list[float]:
    env = gymnasium.wrappers.Autoreset(gymnasium.make(name, **options))
    env.reset(seed=0)
    return seconds_a_step(env.step, [env.action_space.sample() for _ in range(ACTIONS)], lambda: None)


def native(name: str, count: int, device: str, profile: bool, **options: Any) -> list[float]:
    envs = gymnasium.make_vec(name, count, device=device, **options)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(ACTIONS)]
    if device == "cuda":
        import torch

        actions = [torch.as_tensor(one, device="cuda") for one in actions]
    found = seconds_a_step(envs.step, actions, choose_backend(device)[0].synchronize)
    if profile:
        print(f"{name}, {count:,} envs")
        show_profile(lambda: [envs.step(one) and None for one in actions * 20], device)
    return found


def show_profile(steps: Callable[[], Any], device: str) -> None:
    with cProfile.Profile() as host:
        steps()
    pstats.Stats(host).strip_dirs().sort_stats("tottime").print_stats(8)
    if device == "cuda":
        from torch.profiler import ProfilerActivity, profile

        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            steps()
        print(*(f"{one.key}: {one.device_time:.1f} µs" for one in trace.key_averages() if one.key.startswith("fox_")))


def cell(seconds: list[float], envs: int) -> str:
    middle, spread = median(seconds), (max(seconds) - min(seconds)) / 2
    return f"{1e6 * middle:,.1f} µs ±{spread / middle:.0%}, {envs / middle / 1e6:,.3g} M/s"


def show(row: list[str]) -> None:
    print(" | ".join(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--envs", nargs="+", type=int, default=[4096])
    parser.add_argument("--symbols", nargs="*", type=int, default=[1, 10])
    parser.add_argument("--profile", action="store_true", help="show where a vector step's time goes")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FoxrlWarning)
    backend, counts = choose_backend(arguments.device)[0], arguments.envs
    show(["Env", "Symbols", "Single", *(f"{count:,} envs, {backend.description}" for count in counts)])
    for name, symbols in [("foxrl/Trading-v0", 1), *(("foxrl/Portfolio-v0", count) for count in arguments.symbols)]:
        options = {"data": random_market(f"{symbols}x5000")[0], "episode_bars": 256}
        natives = [cell(native(name, count, backend.kind, arguments.profile, **options), count) for count in counts]
        show([name, str(symbols), cell(single(name, **options), 1), *natives])
    if find_spec("jax"):
        peer = {"JAX_PLATFORMS": backend.kind, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        lines = json_lines("benchmarks.jax_env", *map(str, counts), **peer)
        show(["JAX", "1", "", *(cell(line["seconds"], line["envs"]) for line in lines)])


if __name__ == "__main__":
    main()
