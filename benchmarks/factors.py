"""Time and peak memory of a factor model on a wide panel, from a Parquet file to the report.

    python benchmarks/factors.py 500x2500x150 250x2500x150 500x1250x150 500x2500x75
    python benchmarks/factors.py 500x2500x150 --nulls 2     # a study, in place of one split

A size is symbols x daily bars x factor columns. A ridge regression forecasts the rank of five bars' return from those
columns alone, and the 30 best and worst members of a changing universe are held, neutral in ten sectors. The linear
strategy runs beside it, as always.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import foxrl


def write_panel(path: Path, symbols: int, bars: int, columns: int) -> None:
    """Only the first column foretells anything."""
    generator, places = np.random.default_rng(0), np.arange(symbols).repeat(bars)
    factors = generator.standard_normal((symbols * bars, columns), np.float32)
    bodies, gaps = generator.normal(0, [[0.02], [0.005]], (2, symbols * bars))
    bodies += 0.0005 * pd.Series(factors[:, 0]).rolling(5).sum().shift().fillna(0).to_numpy() / 5
    close = 100 * np.exp((bodies + gaps).reshape(symbols, bars).cumsum(axis=1).ravel())
    opens, days = close / np.exp(bodies), np.tile(np.arange(bars), symbols)
    rows = {"symbol": np.char.add("S", places.astype(str)), "time": pd.bdate_range("2010", periods=bars)[days]}
    rows |= {"open": opens, "high": np.maximum(opens, close) * 1.003, "low": np.minimum(opens, close) / 1.003}
    rows |= {"close": close, "member": (days // 250 + places) % 10 > 0, "sector": places % 10}
    pd.DataFrame(rows).join(pd.DataFrame(factors).add_prefix("f")).to_parquet(path)


def measure(path: Path, columns: int, nulls: int | None) -> str:
    model = foxrl.Model(Ridge(copy_X=False), horizon=5, target="rank", inputs="own")
    data = {"features": [f"f{place}" for place in range(columns)], "universe": "member", "group": "sector"}
    settings = {"data": data, "portfolio": {"top_k": 30, "neutral_groups": True}, "device": "cpu"}
    settings |= {"run_dir": path.parent / "run"} | ({} if nulls is None else {"study.nulls": nulls})
    wall, cpu = time.perf_counter(), time.process_time()
    run = (foxrl.train if nulls is None else foxrl.study)(path, strategy=model, overrides=settings, quiet=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts kilobytes
    ic = run.summary["splits"]["test"]["ic"]
    return f"{time.perf_counter() - wall:>8.1f} {time.process_time() - cpu:>7.1f} {peak:>8.2f} {ic:>7.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="+")
    parser.add_argument("--nulls", type=int)
    options = parser.parse_args()
    print(f"{'size':>14} {'seconds':>8} {'CPU s':>7} {'peak GB':>8} {'IC':>7}")
    # Each step has a process of its own, so that the peak is that of one run.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for size in options.sizes:
            symbols, bars, columns = map(int, size.split("x"))
            with tempfile.TemporaryDirectory() as folder:
                processes.submit(write_panel, path := Path(folder, "panel.parquet"), symbols, bars, columns).result()
                print(f"{size:>14} {processes.submit(measure, path, columns, options.nulls).result()}", flush=True)


if __name__ == "__main__":
    main()
