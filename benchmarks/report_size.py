"""Size and time of report.html, and the time of the statistics and CSV files behind it, on made-up data.

From the repository's root: python -m benchmarks.report_size
It exits with 1 if a report reaches 5 MB or 5 s.
"""

import importlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from foxrl.report.csv_text import write_csv
from foxrl.stats.bootstrap import sharpe_interval
from foxrl.stats.overfitting import overfitting_probability
from tests.report import samples

MAX_BYTES, MAX_SECONDS = 5_000_000, 5.0
MILLION = 1_000_000


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show(name: str, elapsed: float, size: int | None = None) -> None:
    print(f"{name:<68}{elapsed:6.2f} s" + ("" if size is None else f"{size / 1e6:8.2f} MB"))


def measure_reports() -> bool:
    from foxrl.report.html import render_report

    names = [f"S{index}" for index in range(500)]
    cases = {
        "train: 5,000 bars, 20 epochs": samples.train_content(),
        "train: 1,000,000 bars": samples.train_content(MILLION),
        "train: 1,000,000 bars, 500 symbols, 200,000 trades, 1,000 epochs": samples.train_content(
            MILLION, names, trades=200_000, epochs=1000, agents=1024
        ),
        "one account: 5,000 bars, 500 symbols": samples.shared_content(5000, names),
        "evaluate: 1,000,000 bars": samples.evaluate_content(MILLION),
        "study: 1,000,000 bars, 20 folds, 999 nulls": samples.study_content(MILLION, folds=20, nulls=999),
    }
    within_limits = True
    for name, content in cases.items():
        size, elapsed = len(render_report(content).encode()), seconds(partial(render_report, content))
        show(name, elapsed, size)
        within_limits &= size < MAX_BYTES and elapsed < MAX_SECONDS
    return within_limits


def measure_statistics() -> None:
    rng = np.random.default_rng(0)
    returns, trials = rng.normal(0, 0.01, MILLION), rng.standard_normal((100_000, 56), dtype=np.float32)
    show("sharpe_interval: 1,000,000 bars", seconds(lambda: sharpe_interval(returns)))
    show("overfitting_probability: 100,000 x 56", seconds(lambda: overfitting_probability(trials)))


def measure_csv() -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "split": "test",
            "symbol": "ACME",
            "time": samples.hours(MILLION),
            "equity": samples.walk(rng, MILLION),
            "position": rng.normal(size=MILLION),
            "action": rng.integers(0, 16, MILLION),
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "equity.csv"
        show("write_csv: 1,000,000 rows", seconds(lambda: write_csv(frame, path)), path.stat().st_size)


def main() -> int:
    module = "foxrl.report.html"
    show(f"import {module} (once a process)", seconds(partial(importlib.import_module, module), repeats=1))
    within_limits = measure_reports()
    measure_statistics()
    measure_csv()
    return 0 if within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
