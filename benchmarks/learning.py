"""How much of a known edge the default agent finds, and what each reward setting adds to the network alone.

python -m benchmarks.learning suite [--seeds 5]
python -m benchmarks.learning rewards [--seeds 5] [--series FOLDER]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.trials import Launch, Trial, held_return, informed_sharpe, print_table
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from foxrl.data.bars import Bars
from foxrl.data.load import load_bars
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.devices import DEVICES, choose_backend

WITH_EDGE = ("reversal", "trend", "column", "time_of_day", "regime")
WITHOUT_EDGE = ("small_edge", "noise", "rough_noise")
# Beside a forecast, shaping reaches the policy only as far as the network is trusted, which would hide what it does.
# These are the settings of the tables in docs/rewards.md.
NETWORK_ALONE = (
    "agent.forecast=false",
    "agent.learning_rate=0.001",
    "agent.input_penalty=2.5",
    "agent.target_rate=0.007",
    "agent.aux_weight=1",
    "train.patience=10",
)
REWARDS = (
    "reward=shaped",
    "reward=pnl",
    "reward=reference",
    "reward.drawdown=0",
    "reward.drawdown=0.05",
    "reward.drawdown=0.2",
    "reward.popart=0",
    "reward.popart=0.1",
    "reward.shaping_scale=0",
    "reward.shaping_scale=1",
    "reward.opp_cost=0",
    "reward.opp_cost=10",
)


def train_each(markets: list[Bars], configs: list[Config], backend: Backend) -> dict[str, Any]:
    """Metrics as [config, seed] arrays. Seed i trains on market i."""
    trials = [Trial(bars, replace(config, seed=seed)) for config in configs for seed, bars in enumerate(markets)]
    results = Launch(trials, backend).run()
    return {name: np.reshape([one[name] for one in results], (len(configs), -1)) for name in results[0]}


def on_synthetic(
    name: str, seeds: int, configs: list[Config], backend: Backend, strength: float = 1.0
) -> dict[str, Any]:
    markets = [make_market(name, seed=seed, strength=strength) for seed in range(seeds)]
    informed = np.array([informed_sharpe(market, configs[0]) for market in markets])
    return train_each([market.bars for market in markets], configs, backend) | {"informed": informed}


def suite(seeds: int, backend: Backend) -> None:
    rows = [
        ["Market", "Informed Sharpe", "Agent's Sharpe", "Share of informed", "Lowest to highest", "Bars with an order"]
    ]
    for name in WITH_EDGE:
        found = on_synthetic(name, seeds, [Config()], backend)
        shares = found["sharpe"][0] / found["informed"]
        sharpes = (f"{np.median(found[key]):.1f}" for key in ("informed", "sharpe"))
        spread = f"{shares.min():.0%} to {shares.max():.0%}"
        rows.append(
            [f"`{name}`", *sharpes, f"{np.median(shares):.0%}", spread, f"{np.median(found['order_rate']):.1%}"]
        )
    print_table(rows)
    rows = [["Market", "Median test return", "Highest t-statistic", "Seeds that trade", "Most bars with an order"]]
    for name in WITHOUT_EDGE:
        found = on_synthetic(name, seeds, [Config()], backend)
        earned = f"{np.median(found['total_return']):+.1%}", f"{found['t'].max():.1f}"
        trading = f"{np.count_nonzero(found['order_rate'])} of {seeds}", f"{found['order_rate'].max():.1%}"
        rows.append([f"`{name}`", *earned, *trading])
    print_table(rows)


def rewards(seeds: int, series: Path | None, backend: Backend) -> None:
    configs = [configure([*NETWORK_ALONE, override]) for override in REWARDS]
    labels = [f"`{override}`" for override in REWARDS]
    columns = {}
    for name, strength in (*((name, 1.0) for name in WITH_EDGE), ("trend", 0.7)):
        found = on_synthetic(name, seeds, configs, backend, strength)
        columns[name if strength == 1 else f"{name} × {strength}"] = [
            f"{share:.0%}" for share in np.median(found["sharpe"] / found["informed"], axis=1)
        ]
    columns["noise: bars with an order"] = [
        f"{rate:.2%}" for rate in on_synthetic("noise", seeds, configs, backend)["order_rate"].mean(axis=1)
    ]
    print_table([["Median share of the informed Sharpe", *columns], *zip(labels, *columns.values(), strict=True)])
    if series is None:
        return
    columns = {}
    for file in sorted(series.iterdir()):
        bars = load_bars(file)
        found = train_each([bars] * seeds, configs, backend)
        pairs = zip(found["total_return"].mean(axis=1), np.count_nonzero(found["order_rate"], axis=1), strict=True)
        columns[file.name.partition(".")[0]] = [f"{earned:+.1%} ({count})" for earned, count in pairs]
        columns[file.name.partition(".")[0]].append(f"{held_return(bars, configs[0]):+.1%}")
    labels.append("Buy-and-hold")
    print_table([["Mean test return (seeds that trade)", *columns], *zip(labels, *columns.values(), strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["suite", "rewards"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--series", type=Path, help="a folder of real files")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    arguments = parser.parse_args()
    backend = choose_backend(arguments.device)[0]
    print(f"{backend.description}, {arguments.seeds} seeds\n")
    if arguments.table == "suite":
        suite(arguments.seeds, backend)
    else:
        rewards(arguments.seeds, arguments.series, backend)


if __name__ == "__main__":
    main()
