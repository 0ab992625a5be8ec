"""How often a study finds an edge where there is none, and how often it finds one that was planted.

From the repository's root: python -m benchmarks.study_calibration [--tiny] [--only calibration|power] [key=value ...]
Each study has 2 folds, 1 seed and 19 nulls. Many share a launch, through the function that `foxrl study` calls.
It exits with 1 if more than 10% of the markets with no edge have p <= 0.05, or under 90% of planted edges are found.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from foxrl.data.splits import split_by_time
from foxrl.data.synthetic import make_market
from foxrl.envs.ledger import Ledger
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.results.baselines import informed_forecaster
from foxrl.run_folder.trials import Earlier
from foxrl.stats.metrics import score
from foxrl.studies.design import make_design, markets_at_once
from foxrl.studies.evidence import Evidence
from foxrl.studies.procedure import run_shard

SMALL_STUDY = ("study.folds=2", "study.seeds=1", "study.nulls=19")
WANTED_SHARPE = 0.05
# The strength is fitted on the first seeds and measured on the second. The studies use seeds from 0.
FITTING_SEEDS, MEASURING_SEEDS = range(10_000, 10_004), range(20_000, 20_004)
RULE_BARS = 250_000


def informed_sharpe(config: Config, recipe: str, strength: float, seeds: range) -> tuple[float, float]:
    """The informed rule's Sharpe ratio a bar after costs, on bars that did not fit its band, and its standard error."""
    scores, bars = [], 0
    for seed in seeds:
        truth = make_market(recipe, RULE_BARS, seed, strength)
        splits = split_by_time(truth.bars.series, [0.2, 0.01, 0.79])
        equity = informed_forecaster(Ledger(truth.bars), truth, splits.train).trade(splits.test, config.env).equity
        scores.append(score(equity))
        bars += len(equity)
    return float(np.mean(scores)), bars**-0.5


def fitted_strength(config: Config, recipe: str) -> float:
    """By the secant method: the Sharpe ratio is close to linear in the strength."""
    points = [(strength, informed_sharpe(config, recipe, strength, FITTING_SEEDS)[0]) for strength in (0.7, 1.0)]
    for _ in range(6):
        (before, low), (strength, high) = points[-2:]
        if abs(high - WANTED_SHARPE) < 3e-4:
            return strength
        strength += (WANTED_SHARPE - high) * (strength - before) / (high - low)
        points.append((strength, informed_sharpe(config, recipe, strength, FITTING_SEEDS)[0]))
    sys.exit(f"No strength gives {recipe} a Sharpe ratio of {WANTED_SHARPE}: {points}")


def studies(config: Config, backend: Backend, recipe: str, count: int, bars: int, strength: float) -> list[Evidence]:
    """Each study has its own market, and its own seed for its agents and its nulls."""
    designs = [
        make_design(replace(config, seed=seed), make_market(recipe, bars, seed, strength).bars, backend.kind)
        for seed in range(config.seed, config.seed + count)
    ]
    size, found = designs[0].nulls + 1, []
    at_once = max(markets_at_once(designs[0], backend) // size, 1)
    for first in range(0, count, at_once):
        some = designs[first : first + at_once]
        result = run_shard([(design, market) for design in some for market in range(size)], backend)
        for design, scores, real in zip(some, result.scores.reshape(-1, size), result.details, strict=True):
            found.append(Evidence(design, scores, real, Earlier(Path(), 0, 0, 0)))
    return found


def report(label: str, found: Sequence[Evidence], started: float) -> None:
    p_values = np.array([one.ranking.p_value for one in found])
    below = ", ".join(f"{level}: {np.count_nonzero(p_values <= level)}" for level in (0.05, 0.1, 0.2, 0.5))
    print(
        f"{label}: {len(found)} studies in {time.perf_counter() - started:.1f} s; p at most {below}; "
        f"verdict edge: {sum(one.verdict.code == 'edge' for one in found)}; "
        f"never traded: {sum(one.ranking.real['trades'] == 0 for one in found)}; "
        f"median Sharpe ratio a bar: {np.median([one.ranking.real['sharpe'] for one in found]):.4f}",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="a few short markets, to try the script on a CPU")
    parser.add_argument("--only", choices=("calibration", "power"))
    parser.add_argument("--markets", type=int, help="markets with no edge (100); a fifth as many have one")
    parser.add_argument("--noise-bars", type=int, help="of each market with no edge (20,000)")
    parser.add_argument("--edge", default="reversal", help="the synthetic market with the planted edge")
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_intermixed_args()
    tiny = ("train.epochs=2", "train.epoch_steps=20") if given.tiny else ()
    config = configure([*SMALL_STUDY, *tiny, *given.overrides])
    backend = choose_backend(config.device)[0]
    markets, passed = given.markets or (2 if given.tiny else 100), True
    print(f"device: {backend.description}; costs: {config.env.describe_costs()}")

    if given.only != "power":
        bars, found = given.noise_bars or (2000 if given.tiny else 20_000), []
        for recipe in ("noise", "rough_noise"):
            started = time.perf_counter()
            found += (own := studies(config, backend, recipe, markets // 2, bars, 1.0))
            report(f"{recipe}, {bars:,} bars", own, started)
        alarms = sum(one.ranking.significant for one in found)
        print(f"calibration: {alarms} of {len(found)} markets with no edge have p <= 0.05")
        passed &= 10 * alarms <= len(found)

    if given.only != "calibration":
        strength = fitted_strength(config, given.edge)
        measured, error = informed_sharpe(config, given.edge, strength, MEASURING_SEEDS)
        print(f"{given.edge} at strength {strength:.4f}: the informed rule makes {measured:.4f} +- {error:.4f} a bar")
        bars, started = 2000 if given.tiny else 50_000, time.perf_counter()
        found = studies(config, backend, given.edge, max(markets // 5, 1), bars, strength)
        report(f"{given.edge}, {bars:,} bars", found, started)
        edges = sum(one.verdict.code == "edge" for one in found)
        print(f"power: {edges} of {len(found)} markets with a planted edge get the verdict edge")
        passed &= 10 * edges >= 9 * len(found)
    if given.tiny:
        print("--tiny only tries the script: these counts measure nothing.")
    return 0 if passed or given.tiny else 1


if __name__ == "__main__":
    sys.exit(main())
