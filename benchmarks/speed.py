"""foxrl beside JAX and Stable-Baselines3, in one run on one machine.

python -m benchmarks.speed [--device cuda|cpu] [--other-jax SCRIPT] [--peers WORKLOAD ...]

The peers need jax (on the GPU), stable-baselines3 and gym-anytrading. Each runs in its own process, one at a time.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from statistics import median
from typing import Any

from benchmarks.trials import print_table
from benchmarks.workloads import WORKLOADS, Workload, kernel_microseconds, make_collector, rates
from foxrl.agents.dqn.collector import Collector
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.devices import DEVICES, choose_backend
from foxrl.wording import counted

GPU_CASES = ("train", "train-wide", "population", "collect", "collect-wide")


def output_of(*arguments: str, **environment: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | environment).stdout


def json_lines(*arguments: str, **environment: str) -> list[dict[str, Any]]:
    return [
        json.loads(line) for line in output_of("-m", *arguments, **environment).splitlines() if line.startswith("{")
    ]


def best_sb3(device: str, envs: tuple[str, ...], threads: tuple[int, ...]) -> tuple[float, str]:
    return max(
        (median(line["rates"]), f"{line['envs']:,} envs, {counted(count, 'thread')}")
        for count in threads
        for line in json_lines("benchmarks.sb3_dqn", "--device", device, *envs, OMP_NUM_THREADS=str(count))
    )


def matmul_flops() -> float:
    """What the card does on a large bfloat16 product."""
    import torch

    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    seconds = []
    for _ in range(10):
        torch.cuda.synchronize()
        started = time.perf_counter()
        matrix @ matrix
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return 2 * 8192**3 / median(seconds[3:])


def in_turns(one: Collector, other: Collector, work: Workload) -> list[float]:
    """Their median rates. They take turns, since a machine's speed drifts by about as much as the diagnostics cost."""
    turns = [[rates(collector, work, repeats=1)[0] for collector in (one, other)] for _ in range(15)]
    return [*map(median, zip(*turns, strict=True))]


def on_gpu(backend: Backend, other_jax: str | None, compared: list[str]) -> None:
    import cupy

    peers = {"JAX": {line["case"]: median(line["rates"]) for line in json_lines("benchmarks.jax_dqn", *compared)}}
    if other_jax:
        found = re.findall(r"([\d.]+) M/s", output_of(other_jax, *compared))
        peers["Other JAX"] = {case: 1e6 * float(rate) for case, rate in zip(compared, found, strict=True)}
    limit = matmul_flops()
    rows = [["Workload", "foxrl, M/s", *(f"{name}, M/s" for name in peers), "Ratio to the faster"]]
    rows[0] += ["Cost of diagnostics", "Peak memory, GB", f"Share of {limit / 1e12:.0f} TFLOP/s"]
    phases, own = [["Workload", "Microseconds a step, by kernel"]], {}
    for case in GPU_CASES:
        work = WORKLOADS[case]
        cupy.get_default_memory_pool().free_all_blocks()
        collector = make_collector(backend, work)
        peak = cupy.get_default_memory_pool().total_bytes()
        rate, unobserved = in_turns(collector, make_collector(backend, work, diagnostics=False), work)
        own[case], times = rate, kernel_microseconds(collector, work)
        del collector
        theirs = [peer[case] for peer in peers.values() if case in peer]
        beside = [*(f"{one / 1e6:,.0f}" for one in theirs), f"{rate / max(theirs):.1f}"] if theirs else []
        rows.append([case, f"{rate / 1e6:,.0f}", *(beside or [""] * (len(peers) + 1))])
        rows[-1] += [f"{1 - rate / unobserved:.1%}", f"{peak / 1e9:.2f}", f"{rate * work.flop / limit:.0%}"]
        phases.append([case, ", ".join(f"`{name}` {value:.1f}" for name, value in times.items() if value >= 0.05)])
    print_table(rows)
    print_table(phases)
    work = WORKLOADS["train"]
    graphed = median(rates(make_collector(backend, work, learner="torch"), work, repeats=1))
    print(f"train with train.learner=torch: {graphed / 1e6:.1f} M/s")
    offered, backend.max_shared_bytes = backend.max_shared_bytes, 99 * 1024
    for case in ("train", "population"):
        small = median(rates(make_collector(backend, WORKLOADS[case]), WORKLOADS[case], repeats=1))
        print(f"{case} with 99 KB of shared memory a block: {small / 1e6:.0f} M/s")
    backend.max_shared_bytes = offered
    rate, setting = best_sb3("cuda", ("1024",), (1,))
    print(
        f"Stable-Baselines3 ({setting}): {rate:,.0f} a second; foxrl's train is {own['train'] / rate:,.0f} times that"
    )


def on_cpu(backend: Backend) -> None:
    work = WORKLOADS["cpu"]
    own, unobserved = in_turns(make_collector(backend, work), make_collector(backend, work, diagnostics=False), work)
    rate, setting = best_sb3("cpu", ("256", "1024", "4096"), (1, 2))
    header = ["foxrl, a second", f"Stable-Baselines3 at its best ({setting})", "Ratio", "Cost of diagnostics"]
    print_table([header, [f"{own:,.0f}", f"{rate:,.0f}", f"{own / rate:.1f}", f"{1 - own / unobserved:.1%}"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument(
        "--other-jax", help="a second JAX peer: a script that takes the cases and prints 'N M/s' for each"
    )
    parser.add_argument("--peers", nargs="+", choices=GPU_CASES, default=GPU_CASES, help="the workloads that JAX runs")
    arguments = parser.parse_args()
    backend = choose_backend(arguments.device)[0]
    print(f"{backend.description}\n", flush=True)
    if backend.kind == "cuda":
        on_gpu(backend, arguments.other_jax, arguments.peers)
    else:
        on_cpu(backend)


if __name__ == "__main__":
    main()
