"""Time and memory of `foxrl.backtest_portfolio`, its equity beside bt's, and published rules traded through it.

    python benchmarks/portfolio.py --sizes 500x5000 5000x5000 500x50000
    python benchmarks/portfolio.py --peer 500x5000      # needs `pip install bt`
    python benchmarks/portfolio.py --edges FOLDER       # with tasks.json, rules.py and the tasks' files

A size is symbols x daily bars. Every symbol gets a new random weight on every bar.
"""

import argparse
import json
import resource
import runpy
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import foxrl
from foxrl.data.bars import Bars, Series

CASH = 1e6


def random_market(size: str) -> tuple[Bars, pd.DataFrame]:
    symbols, count = map(int, size.split("x"))
    rng, times = np.random.default_rng(0), pd.date_range("1980-01-01", periods=count, unit="ns")
    series = []
    for index in range(symbols):
        close = 100 * np.exp(np.cumsum(rng.normal(0, 0.01, count)))
        open_ = close * np.exp(rng.normal(0, 0.007, count))
        prices = open_, np.maximum(open_, close), np.minimum(open_, close), close
        series.append(Series(f"S{index}", times.to_numpy(), *prices, np.full(count, 1e6), np.zeros((count, 0))))
    bars = Bars(tuple(series))
    return bars, pd.DataFrame(rng.normal(0, 1 / symbols, (count, symbols)), times, list(bars.symbols), copy=False)


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds and the CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts kilobytes


def measure(size: str, repeats: int, read: str) -> str:
    foxrl.backtest_portfolio(*random_market("2x10"))  # compiles the kernel
    bars, weights = random_market(size)
    loaded = peak_gb()
    runs = [timed(lambda: len(getattr(foxrl.backtest_portfolio(bars, weights), read)))[1:] for _ in range(repeats)]
    (wall, cpu), first = np.median(runs, axis=0), runs[0][0]
    return f"{size:>12} {first:>8.2f} {wall:>9.2f} {cpu:>7.2f} {peak_gb() - loaded:>11.2f}"


def show_sizes(sizes: list[str], repeats: int, read: str) -> None:
    print(f"{'size':>12} {'first s':>8} {'median s':>9} {'CPU s':>7} {'further GB':>11}")
    for size in sizes:
        with ProcessPoolExecutor(1) as own:  # so that its peak memory is its own
            print(own.submit(measure, size, repeats, read).result(), flush=True)


def show_peer(size: str) -> None:
    """bt fills at the deciding close, and pays fees out of each order. So the rules agree at no cost."""
    import bt

    bars, weights = random_market(size)
    closes = pd.DataFrame({one.symbol: one.close for one in bars.series}, weights.index)
    free = {"cash": CASH, "fee": 0, "slippage": 0, "borrow_rate": 0, "fill": "close"}
    foxrl.backtest_portfolio(*random_market("2x10"))
    ours, our_wall, our_cpu = timed(lambda: foxrl.backtest_portfolio(bars, weights, **free).equity)
    strategy = bt.Strategy("weights", [bt.algos.WeighTarget(weights), bt.algos.Rebalance()])
    test = bt.Backtest(strategy, closes, initial_capital=CASH, integer_positions=False, progress_bar=False)
    _, wall, cpu = timed(test.run)
    gap = np.abs(test.strategy.values.loc[weights.index].to_numpy() / ours - 1).max()
    print(f"{size}: foxrl {our_wall:.2f} s ({our_cpu:.2f} CPU), bt {bt.__version__} {wall:.1f} s ({cpu:.1f} CPU)")
    print(f"bt takes {cpu / our_cpu:.0f} times the CPU time. The equities differ by at most {gap:.1e} of their value.")


def show_edges(folder: Path) -> None:
    rules = runpy.run_path(str(folder / "rules.py"))
    print(f"{'Sharpe ratio':<24} {'published':>9} {'ledger':>7} {'difference':>11}")
    for task in json.loads((folder / "tasks.json").read_text("utf-8")):
        panel, bars = rules["load"](folder / task["file"]), foxrl.load_bars(folder / task["file"])
        close = panel["close"]
        slices = rules[task["function"]](panel, **task["arguments"]).reindex_like(close).fillna(0)
        # A rule's weights are shares of each symbol's own slice, and the live symbols have equal slices.
        weights = slices.div((close.ffill().notna() & close.bfill().notna()).sum(axis=1), axis=0)
        if len(bars.symbols) == 1:
            weights.columns = list(bars.symbols)
        result = foxrl.backtest_portfolio(bars, weights, fee=task["fee"], slippage=0, borrow_rate=task["borrow_rate"])
        returns = pd.Series(result.equity, result.times).pct_change().iloc[len(close) * 4 // 9 :]
        ours, published = rules["measure"](returns, None)["sharpe"], task["published_rule"]["sharpe"]
        print(f"{task['name']:<24} {published:>9.2f} {ours:>7.2f} {ours - published:>+11.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=["500x5000", "5000x5000", "500x50000"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--read", choices=["equity", "weights", "fills"], default="equity", help="of the result")
    parser.add_argument("--peer", metavar="SIZE", help="compare with bt instead")
    parser.add_argument("--edges", metavar="FOLDER", type=Path, help="trade published rules instead")
    arguments = parser.parse_args()
    if arguments.peer:
        show_peer(arguments.peer)
    elif arguments.edges:
        show_edges(arguments.edges)
    else:
        show_sizes(arguments.sizes, arguments.repeats, arguments.read)


if __name__ == "__main__":
    main()
