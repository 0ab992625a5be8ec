"""The time of one `step` of a live policy on the CPU, by the form of the bar and the size of the ensemble.

python benchmarks/policy_latency.py --agents 1 16
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import foxrl
from foxrl.data.synthetic import make_market

TRAINING_BARS = 5_000


def microseconds(step: Callable[[Any], object], bars: Sequence[Any]) -> str:
    """In the thread's CPU time, so that other programs on the machine count for little."""
    times = []
    for bar in bars:
        start = time.thread_time_ns()
        step(bar)
        times.append(time.thread_time_ns() - start)
    median, slow = np.quantile(times, [0.5, 0.99]) / 1e3
    return f"median {median:5.0f} µs, 99th percentile {slow:5.0f} µs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--bars", type=int, default=2_000)
    arguments = parser.parse_args()
    frame = make_market("reversal", TRAINING_BARS + arguments.bars).bars.to_frame()
    history, feed = frame.iloc[:TRAINING_BARS], frame.iloc[TRAINING_BARS:]
    forms = {
        "dict": feed.to_dict("records"),
        "named tuple": list(feed.itertuples()),
        "pandas Series": [row for _, row in feed.iterrows()],
        "one-row DataFrame": [feed.iloc[[row]] for row in range(len(feed))],
    }
    for agents in arguments.agents:
        with tempfile.TemporaryDirectory() as folder:
            settings = ["train.epochs=3", "train.min_validation_t=-1000", f"train.agents={agents}"]
            run = foxrl.train(history, [*settings, f"run_dir={Path(folder, 'run')}"], quiet=True)
            for form, bars in forms.items():
                policy = foxrl.load_policy(run.run_dir)
                policy.warm_up(history)
                print(f"{agents:3} agents, {form:18}{microseconds(policy.step, bars)}")


if __name__ == "__main__":
    main()
