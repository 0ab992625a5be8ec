"""How much of an edge of a realistic size the default agent finds, beside the forecast alone. Five folds, after costs.

python -m benchmarks.edges weak [--edges FOLDER]     # planted edges
python -m benchmarks.edges nonlinear
python -m benchmarks.edges further                   # delayed ones, with agent.window=16, and those by symbol
python -m benchmarks.edges real --edges FOLDER       # published effects

FOLDER holds other people's markets and data: markets.py, tasks.json and its files. They are not part of the project.
"""

import argparse
import json
import runpy
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import foxrl
from benchmarks.trials import print_table, study_results
from foxrl.config.overrides import configure
from foxrl.config.strategies import STRATEGIES
from foxrl.data.bars import Bars, Floats
from foxrl.data.synthetic import make_market
from foxrl.data.weak_markets import WEAK_RECIPES
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.devices import DEVICES, choose_backend
from foxrl.stats.metrics import bar_returns, sharpe
from foxrl.validation.design import Dataset, study_design

BARS, FIRST_TEST_BAR = 7560, 3360
STUDY = ["study.folds=5", "study.seeds=4"]
SHARED, LINEAR = ["portfolio=shared"], ["portfolio=shared", "strategy=linear"]
COLUMNS = {"Default agent": SHARED, "Linear": LINEAR, "Default agent, `portfolio=none`": []}
# By table: how the labels of its markets begin.
KINDS = {"weak": ("a weak",), "nonlinear": ("a nonlinear",), "further": ("a delayed", "an edge by symbol")}


class Planted(NamedTuple):
    bars: Bars
    overrides: list[str]
    informed: float  # the Sharpe ratio of somebody who knows the edge


def sharpes(markets: Sequence[Bars], overrides: Sequence[str], backend: Backend) -> Floats:
    """Give the Sharpe ratio of each study's test bars. Market i has the training seed i."""
    config = configure([*STUDY, *overrides])
    strategy = STRATEGIES[config.strategy](config)
    designs = [
        study_design(replace(config, seed=seed), Dataset(bars, bars), strategy, backend.kind)
        for seed, bars in enumerate(markets)
    ]
    return np.array([test.agent.metrics["sharpe"] or 0.0 for test in study_results(designs, backend)])


def own_market(name: str, seed: int, strength: float = 1.0) -> Planted:
    """The informed rule holds the true forecast over its variance, at the best of four speeds."""
    market = make_market(name, BARS, seed, strength)
    bars, found = market.bars, []
    wanted = pd.DataFrame((market.expected_return / market.volatility**2).reshape(-1, BARS).T)
    for rate in (1, 0.5, 0.2, 0.05):
        weights = wanted.ewm(alpha=rate).mean().to_numpy() / wanted.abs().sum(axis=1).mean()
        equity = foxrl.backtest_portfolio(bars, weights, borrow_rate=0).equity
        found.append(sharpe(bar_returns(equity)[FIRST_TEST_BAR:], bars.bars_per_year) or 0.0)
    window = ["agent.window=16"] * ("delayed edge" in WEAK_RECIPES[name].label)
    return Planted(bars, ["env.borrow_rate=0", *window], max(found))


def others_markets(folder: Path) -> dict[str, Callable[[int], Planted]]:
    module = runpy.run_path(str(folder / "markets.py"))

    def make(name: str, seed: int) -> Planted:
        market = module["make"](name, seed)
        informed = module["sharpe"](market, market.informed, FIRST_TEST_BAR)
        return Planted(foxrl.load_bars(market.frame, features=list(market.features)), market.overrides, informed)

    return {name: partial(make, name) for name in module["EDGES"]}


def planted(makers: dict[str, Callable[[int], Planted]], seeds: int, backend: Backend, linear: bool) -> None:
    """A share is the mean Sharpe ratio over the informed rule's mean, with its standard error."""
    columns = {"Linear": LINEAR} if linear else COLUMNS
    rows, shares = [["Market", "Informed Sharpe", *columns]], np.full((len(makers), len(columns)), np.nan)
    for place, (name, make) in enumerate(makers.items()):
        markets = [*map(make, range(seeds))]
        informed, cells = np.array([one.informed for one in markets]), [""] * len(columns)
        for column, overrides in enumerate(columns.values()):
            if overrides or len(markets[0].bars.series) == 1:
                own = sharpes([one.bars for one in markets], [*markets[0].overrides, *overrides], backend)
                shares[place, column] = share = own.mean() / informed.mean()
                error = (own - share * informed).std(ddof=1) / np.sqrt(seeds) / informed.mean()
                cells[column] = f"{share:.0%} ± {100 * error:.0f}"
        rows.append([f"`{name}`", f"{informed.mean():.2f}", *cells])
    print_table([*rows, ["Mean", "", *(f"{share:.0%}" for share in np.nanmean(shares, axis=0))]])


def real(folder: Path, nulls: int, backend: Backend, names: Sequence[str]) -> None:
    """Print each task's study beside the paper's rule and the task's yardstick, a sparse regression in NumPy."""
    rows = [["Task", "The paper's rule", "Yardstick", "Default agent", "5 seeds", "Linear", "z", "p", "Verdict"]]
    shares = []
    for task in json.loads((folder / "tasks.json").read_text(encoding="utf-8")):
        if names and task["name"] not in names:
            continue
        overrides = [*task["overrides"], *SHARED]
        with tempfile.TemporaryDirectory() as place:
            settings = [*STUDY, *overrides, f"study.nulls={nulls}", f"device={backend.kind}", f"run_dir={place}/run"]
            summary = foxrl.study(folder / task["file"], overrides=settings, quiet=True).summary
        test, study = summary["splits"]["test"], summary["study"]
        bars = foxrl.load_bars(folder / task["file"], features=configure(overrides).data.features)
        seeds, yardstick = sharpes([bars] * 5, overrides, backend), task["yardstick"]["sharpe"]
        shares.append(test["sharpe"] / yardstick)
        cells = [f"{value:.2f}" for value in (task["published_rule"]["sharpe"], yardstick, test["sharpe"])]
        cells += [f"{seeds.mean():.2f} ± {seeds.std(ddof=1):.2f}", f"{test['linear']['sharpe']:.2f}"]
        doubts = "".join(f", {doubt['code']}" for doubt in summary["doubts"])
        rows.append(
            [
                f"`{task['name']}`",
                *cells,
                f"{study['timing_z']:.1f}",
                f"{study['p_value']:.3f}",
                study["verdict"] + doubts,
            ]
        )
    print_table(rows)
    print(f"The default agent over the yardstick: a mean of {np.mean(shares):.0%}, and at least {min(shares):.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=[*KINDS, "real"])
    parser.add_argument("--edges", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--strength", type=float, default=1.0, help="multiplies foxrl's own planted edges")
    parser.add_argument("--linear", action="store_true", help="on planted edges, run strategy=linear alone")
    parser.add_argument("--nulls", type=int, default=39)
    parser.add_argument("--tasks", nargs="*", default=[], help="only these tasks, or these of foxrl's own markets")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    arguments = parser.parse_args()
    if arguments.table == "real" and not arguments.edges:
        parser.error("real needs --edges")
    backend = choose_backend(arguments.device)[0]
    print(f"{backend.description}\n")
    if arguments.table == "real":
        real(arguments.edges, arguments.nulls, backend, arguments.tasks)
    elif arguments.table == "weak" and arguments.edges:
        planted(others_markets(arguments.edges), arguments.seeds, backend, arguments.linear)
    else:
        names = [name for name, recipe in WEAK_RECIPES.items() if recipe.label.startswith(KINDS[arguments.table])]
        names = [name for name in names if name in (arguments.tasks or names)]
        makers = {name: partial(own_market, name, strength=arguments.strength) for name in names}
        planted(dict(makers), arguments.seeds, backend, arguments.linear)


if __name__ == "__main__":
    main()
