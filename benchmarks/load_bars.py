"""Time and peak memory of loading a CSV file of minute bars with two columns of its own, and computing its features.

    python benchmarks/load_bars.py --rows 1000000 10000000

Each size is loaded in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from foxrl.data.load import load_bars
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs

FEATURES = ["signal", "spread"]
BATCH_ROWS = 500_000


def write_bars(path: Path, rows: int, european: bool) -> None:
    """A random walk. The European dialect has semicolons, decimal commas and day-first dates."""
    rng = np.random.default_rng(0)
    separator, last_close = ";" if european else ",", 1000.0
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    with path.open("wb") as file:
        file.write(separator.join(["time", "open", "high", "low", "close", "volume", *FEATURES]).encode() + b"\n")
        for start in range(0, rows, BATCH_ROWS):
            count = min(BATCH_ROWS, rows - start)
            close = last_close * np.exp(np.cumsum(rng.normal(0, 2e-4, count)))
            open_, last_close = np.append(last_close, close[:-1]), close[-1]
            high, low = np.maximum(open_, close) + 0.05, np.minimum(open_, close) - 0.05
            numbers = [open_, high, low, close, rng.uniform(1, 1000, count), *rng.normal(size=(len(FEATURES), count))]
            columns = [pa.array(np.datetime64("2000-01-01T00:00:00") + 60 * np.arange(start, start + count))]
            columns += [pa.array(np.round(values, 2)) for values in numbers]
            if european:
                columns[0] = pc.strftime(columns[0], "%d.%m.%Y %H:%M")
                columns[1:] = [pc.replace_substring(column.cast(pa.string()), ".", ",") for column in columns[1:]]
            pyarrow.csv.write_csv(pa.table(columns, names=[str(index) for index in range(len(columns))]), file, options)


def measure(path: Path) -> dict[str, float]:
    started = time.perf_counter()
    bars = load_bars(path, features=FEATURES)
    MarketData(bars, Inputs.V0, cpu_backend())
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"rows": len(bars), "seconds": seconds, "cpu": usage.ru_utime + usage.ru_stime, "gb": peak_bytes / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--european", action="store_true", help="semicolons, decimal commas and day-first dates")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure)))
        return
    print(f"{'rows':>12} {'file MB':>8} {'load s':>7} {'CPU s':>6} {'peak GB':>8}")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "bars.csv")
            write_bars(path, rows, arguments.european)
            found = json.loads(subprocess.check_output([sys.executable, __file__, "--measure", str(path)]))
            if found["rows"] != rows:
                raise SystemExit(f"{rows:,} rows were written, but {found['rows']:,} were read.")
            size = path.stat().st_size / 1e6
            print(f"{rows:>12,} {size:>8.0f} {found['seconds']:>7.1f} {found['cpu']:>6.1f} {found['gb']:>8.2f}")


if __name__ == "__main__":
    main()
