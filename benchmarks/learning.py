"""How much of a known edge the default agent finds, and what each setting of the reward does to that.

python -m benchmarks.learning suite [--seeds 5]
python -m benchmarks.learning rewards [--seeds 24]
"""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.trials import Launch, Trial, informed_sharpe, print_table
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from foxrl.data.bars import Bars
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.devices import DEVICES, choose_backend

WITH_EDGE = ("reversal", "trend", "column", "time_of_day", "regime")
WITHOUT_EDGE = ("small_edge", "noise", "rough_noise")
WEAK = ("weak_reversal", "weak_trend", "weak_column", "weak_calendar", "weak_volume")
REWARDS = (
    "reward=shaped",
    "reward=pnl",
    "reward=reference",
    "reward.risk=0.01",
    "reward.risk=0.05",
    "reward.drawdown=0.1",
    "reward.popart=0",
    "reward.popart=0.1",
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


def rewards(seeds: int, backend: Backend) -> None:
    """Each market has 15,120 daily bars, of which the last 9,072 are the test."""
    configs = [configure(["data.split=[0.3,0.1,0.6]", override]) for override in REWARDS]
    markets = [[make_market(name, 15_120, seed).bars for seed in range(seeds)] for name in WEAK]
    sharpes = np.stack([train_each(own, configs, backend)["sharpe"] for own in markets], axis=1)
    rows = [["Setting", *(f"`{name}`" for name in WEAK), "Less the default's"]]
    for override, own in zip(REWARDS, sharpes, strict=True):
        gaps = (own - sharpes[0]).ravel()
        less = f"{gaps.mean():+.3f} ± {gaps.std() / np.sqrt(len(gaps)):.3f}"
        rows.append([f"`{override}`", *(f"{mean:.2f}" for mean in own.mean(axis=1)), less])
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["suite", "rewards"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", choices=DEVICES, default="auto")
    arguments = parser.parse_args()
    backend = choose_backend(arguments.device)[0]
    print(f"{backend.description}, {arguments.seeds} seeds\n")
    if arguments.table == "suite":
        suite(arguments.seeds, backend)
    else:
        rewards(arguments.seeds, backend)


if __name__ == "__main__":
    main()
