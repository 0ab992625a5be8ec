"""The time of one `step` of a live policy on the CPU, by the form of the bar, the ensemble's size and the account.

python benchmarks/policy_latency.py --agents 1 16 --symbols 10
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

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


def time_portfolio(symbols: int, bars: int) -> str:
    markets = (make_market("reversal", TRAINING_BARS + bars, seed).bars.to_frame() for seed in range(symbols))
    frame = pd.concat(market.assign(symbol=f"S{number}") for number, market in enumerate(markets))
    history, feed = frame[frame.index < TRAINING_BARS], frame[frame.index >= TRAINING_BARS]
    with tempfile.TemporaryDirectory() as folder:
        run = foxrl.train(history, ["train.epochs=1", "portfolio=shared", f"run_dir={Path(folder, 'run')}"], quiet=True)
        policy = foxrl.load_policy(run.run_dir)
    policy.warm_up(history)
    return microseconds(policy.step, [rows.to_dict("records") for _, rows in feed.groupby("time")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--bars", type=int, default=2_000)
    parser.add_argument("--symbols", type=int, nargs="*", default=[10], help="of each portfolio")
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
            settings = ["train.epochs=3", f"train.agents={agents}"]
            run = foxrl.train(history, [*settings, f"run_dir={Path(folder, 'run')}"], quiet=True)
            for form, bars in forms.items():
                policy = foxrl.load_policy(run.run_dir)
                policy.warm_up(history)
                print(f"{agents:3} agents, {form:18}{microseconds(policy.step, bars)}")
    for symbols in arguments.symbols:
        print(f"{symbols:3} symbols, {'list of dicts':17}{time_portfolio(symbols, arguments.bars)}")


if __name__ == "__main__":
    main()
