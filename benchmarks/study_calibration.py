"""How often a study says `edge` on markets that have none, and on those with a weak planted one.

From the repository's root: python -m benchmarks.study_calibration [--jobs N] [key=value ...]

A cell is `edge / doubtful / profit / traded`, in percent of the markets. `profit` is the rule of `train` and
`evaluate`, on the study's test bars. Nulls are run only while a market can still stand out. It exits with 1 if some
cell with no edge is above 5% beyond sampling error.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from benchmarks.calibration_markets import DISTRESS, NO_EDGE, PLANTED, SLOW_BARS, families
from benchmarks.trials import study_results
from foxrl.agents.user.rule import Rule
from foxrl.config import strategies
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from foxrl.data.leaks import find_leaks
from foxrl.data.splits import whole_window
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import REAL, SIGNIFICANCE
from foxrl.results.timing import BEYOND_CHANCE, PROFITABLE
from foxrl.results.verdict import CAUSES, judge
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.design import Dataset, Design, study_design

STUDY = ("study.folds=5", "study.seeds=1", "study.nulls=19")
TINY = ("study.folds=2", "train.epochs=1", "train.epoch_steps=10")
_SHARD_BARS, _MARKETS_A_PIECE, _NULLS_A_ROUND = 1_500_000, 25, 5


def _sign(frame: pd.DataFrame, bars: int) -> pd.Series:
    """Of each symbol's move, with the equity shared equally."""
    closes = frame.groupby("symbol", sort=False)["close"]
    return np.sign(frame["close"] - closes.shift(bars)) / closes.ngroups


RULES = {
    "trend": lambda frame: _sign(frame, SLOW_BARS),
    "contrarian": lambda frame: -_sign(frame, SLOW_BARS),
    "fast": lambda frame: -_sign(frame, 1),
    "long_or_flat": lambda frame: _sign(frame, SLOW_BARS).clip(lower=0),
    "cheap": lambda frame: (frame["close"] < 100 * DISTRESS) / frame["symbol"].nunique(),
}
STRATEGIES = (*RULES, "linear", "dqn")


class Piece(NamedTuple):
    family: str
    strategy: str
    seeds: range


@cache
def _config(overrides: tuple[str, ...]) -> Config:
    return configure(overrides)


def designs_of(given: argparse.Namespace, piece: Piece, device: str) -> Iterator[Design]:
    """Each has its own market, and its own seed for its agents and its nulls."""
    family, rule = families()[piece.family], RULES.get(piece.strategy)
    for seed in piece.seeds:
        bars = family.make(seed, given.bars)
        shared = ("portfolio=shared",) * (rule is not None or len(bars.series) > 1)
        settings = (*STUDY, *TINY * given.tiny, *shared, *family.overrides, *given.overrides)
        config = replace(_config(settings), seed=seed, strategy=piece.strategy)
        if rule:
            strategy = Rule(rule).under(config.env, config.portfolio, config.reward)
        else:
            strategy = strategies.STRATEGIES[piece.strategy](config)
        yield study_design(config, Dataset(bars, bars), strategy, device)


def scores_of(markets: Sequence[tuple[Design, int]], backend: Backend) -> Record:
    size = max(_SHARD_BARS // len(markets[0][0].bars), 1)
    shards = [markets[first : first + size] for first in range(0, len(markets), size)]
    return np.concatenate([cross_validate(shard, backend, reported=False).scores for shard in shards])


def beat_their_nulls(designs: Sequence[Design], real: Record, running: np.ndarray, backend: Backend) -> np.ndarray:
    """Which of those that are running have p <= 0.05. A market drops out once too many nulls have matched it."""
    nulls, matched, running = designs[0].nulls, np.zeros(len(designs)), running.copy()
    for first in range(1, nulls + 1, _NULLS_A_ROUND):
        numbers, left = range(first, min(first + _NULLS_A_ROUND, nulls + 1)), np.flatnonzero(running)
        if len(left):
            scores = scores_of([(designs[place], number) for place in left for number in numbers], backend)
            matched[left] += (scores["sharpe"].reshape(len(left), -1) >= real["sharpe"][left, None]).sum(axis=1)
        running &= (1 + matched) / (1 + nulls) <= SIGNIFICANCE
    return running


def doubted(designs: Sequence[Design], backend: Backend) -> Iterator[bool]:
    for test in study_results(designs, backend):
        leaks = find_leaks(test.bars, whole_window(test.bars.series))
        yield bool(leaks) or any(doubt.code in CAUSES for doubt in judge(test).doubts)


def count(given: argparse.Namespace, piece: Piece) -> tuple[Piece, np.ndarray]:
    """How many markets were called an edge, doubtful and a profit, were traded, and were run."""
    backend = cpu_backend() if piece.strategy in RULES else choose_backend(given.device)[0]
    designs = [*designs_of(given, piece, backend.kind)]
    real = scores_of([(design, REAL) for design in designs], backend)
    z = real["sharpe"] * np.sqrt(designs[0].walk.test_times)
    profitable = (z >= PROFITABLE) & (real["total_return"] > 0)
    stands_out, profit = beat_their_nulls(designs, real, profitable, backend), profitable & (z >= BEYOND_CHANCE)
    places, doubtful = np.flatnonzero(stands_out | profit), np.zeros(len(designs), bool)
    doubtful[places] = [*doubted([designs[place] for place in places], backend)]
    called = stands_out & ~doubtful, stands_out & doubtful, profit & ~doubtful, real["trades"] > 0
    return piece, np.append(np.sum(called, axis=1), len(designs))


def pieces_of(given: argparse.Namespace) -> list[Piece]:
    """Those with no edge first, and every cell's first markets before any cell's later ones."""
    known, pieces = families(), []
    for kind, markets in ((NO_EDGE, given.markets), (PLANTED, given.planted_markets or given.markets)):
        names = [name for name in given.families or known if known[name].kind == kind]
        for first, name, strategy in product(range(0, markets, _MARKETS_A_PIECE), names, given.strategies):
            if strategy in (known[name].only or STRATEGIES):
                pieces.append(Piece(name, strategy, range(first, min(first + _MARKETS_A_PIECE, markets))))
    return pieces


def run(given: argparse.Namespace) -> dict[tuple[str, str], np.ndarray]:
    counts: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(5, int))
    pieces, deadline = pieces_of(given), given.seconds and time.monotonic() + given.seconds
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(given.jobs) as pool, suppress(multiprocessing.TimeoutError):
        results = pool.imap_unordered(partial(count, given), pieces)
        for _ in pieces:
            piece, found = results.next(deadline and max(deadline - time.monotonic(), 0))
            counts[piece.family, piece.strategy] += found
    return dict(counts)


def print_table(given: argparse.Namespace, counts: dict[tuple[str, str], np.ndarray]) -> None:
    def cell(name: str, strategy: str) -> str:
        if (found := counts.get((name, strategy))) is None:
            return ""
        *called, traded = 100 * found[:-1] / found[-1]
        shares = " / ".join([*(f"{share:.1f}" for share in called), f"{traded:.0f}"])
        return shares + f" (of {found[-1]})" * int(found[-1] != given.markets)

    print(f"edge / doubtful / profit / traded, in percent of {given.markets} markets of {given.bars:,} bars\n")
    print(f"| Market | Kind | {' | '.join(given.strategies)} |\n{'|---' * (2 + len(given.strategies))}|")
    for name, family in sorted(families().items(), key=lambda pair: pair[1].kind):
        if any(cells := [cell(name, strategy) for strategy in given.strategies]):
            print(f"| `{name}` | {family.kind} | {' | '.join(cells)} |")


def too_high(given: argparse.Namespace, counts: dict[tuple[str, str], np.ndarray]) -> list[tuple[str, str]]:
    """If every level were 5%, some cell would be named 1 time in 20."""
    levels = {cell: found for cell, found in counts.items() if families()[cell[0]].kind == NO_EDGE}
    p_values = {cell: binom.sf(found[0] - 1, found[-1], SIGNIFICANCE) for cell, found in levels.items()}
    return [cell for cell, p_value in p_values.items() if p_value < 0.05 / len(p_values)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = partial(str.split, sep=",")
    parser.add_argument("--strategies", type=names, default=STRATEGIES, help=f"some of {','.join(STRATEGIES)}")
    parser.add_argument("--families", type=names, help="the kinds of market, with commas (all)")
    parser.add_argument("--markets", type=int, default=200, help="studies for each cell (200)")
    parser.add_argument("--planted-markets", type=int, help="for each cell with an edge, which needs more nulls")
    parser.add_argument("--bars", type=int, default=7560)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--device", default="auto", help="for linear and dqn")
    parser.add_argument("--seconds", type=float, help="stop after this long, and print what is done")
    parser.add_argument("--tiny", action="store_true", help="a few short markets, to try the script")
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_intermixed_args()
    if unknown := {*given.strategies} - {*STRATEGIES} | {*(given.families or ())} - {*families()}:
        parser.error(f"not known: {', '.join(sorted(unknown))}")
    if given.tiny:
        given.markets, given.bars = 2, 1600
    started, counts = time.monotonic(), run(given)
    print_table(given, counts)
    print(f"\n{time.monotonic() - started:.0f} s with --jobs {given.jobs}")
    for name, strategy in (failed := too_high(given, counts)):
        print(f"Above 5% beyond sampling error: {strategy} on {name}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
