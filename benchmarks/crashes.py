"""What `agent.cvar` does on two markets with the same mean and variance, of which one crashes and one jumps.

python -m benchmarks.crashes [--seeds 3] [key=value ...]

In sigmas, the one gains 0.64 but for a crash of 3.76 on one bar in twenty.
The other is its mirror image about the mean.
With `agent.discount=0` the best policy is known: long where the mean of one bar's lowest share is above zero.
"""

import argparse
import tempfile
from collections.abc import Sequence

import numpy as np
import pandas as pd

import foxrl
from benchmarks.trials import print_table

_SIGMA, _RARE = 0.001, 0.05
# The usual return, and the rare one.
MARKETS = {"crashes": (0.64, -3.76), "jumps": (0.2, 4.6)}


def one_bar_cvar(market: str, share: float) -> float:
    (low, chance), (high, _) = sorted(zip(MARKETS[market], (1 - _RARE, _RARE), strict=True))
    return (min(chance, share) * low + max(share - chance, 0) * high) / share


def mean_position(market: str, seed: int, overrides: Sequence[str], bars: int = 6000) -> float:
    """Train with no costs and no other aim than the profit, and give the mean position on the test bars."""
    usual, rare = MARKETS[market]
    moves = np.where(np.random.default_rng(seed).random(bars) < _RARE, rare, usual)
    prices = 100 * np.cumprod(np.r_[1, 1 + _SIGMA * moves])
    frame = pd.DataFrame(
        {"time": pd.date_range("2001", periods=bars, freq="h"), "open": prices[:-1], "close": prices[1:]}
    )
    frame = frame.assign(high=frame[["open", "close"]].max(axis=1), low=frame[["open", "close"]].min(axis=1))
    free = ["env.fee=0", "env.slippage=0", "env.stops=[0]", "env.sizes=[1]", "reward=pnl"]
    with tempfile.TemporaryDirectory() as folder:
        run = foxrl.train(frame, [*free, *overrides, f"seed={seed}", f"run_dir={folder}/run"], quiet=True)
    return float(run.equity.query("split == 'test'")["position"].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    rows = [["Market", "`agent.cvar`", "One bar's CVaR", "Mean position"]]
    for market in MARKETS:
        for share in (1, 0.25, 0.05):
            overrides = ["agent.quantiles=32", f"agent.cvar={share}", *arguments.overrides]
            held = [mean_position(market, seed, overrides) for seed in range(arguments.seeds)]
            rows.append(
                [market, f"{share}", f"{one_bar_cvar(market, share):.2f}", f"{np.mean(held):.2f} ± {np.std(held):.2f}"]
            )
    print_table(rows)


if __name__ == "__main__":
    main()
