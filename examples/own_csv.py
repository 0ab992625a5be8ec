"""From a CSV file to a trained policy and its next action.

    python own_csv.py [FILE]

With no file, it writes one in a European vendor's layout, from a synthetic market with a planted edge.
"""

import sys

import numpy as np
import pandas as pd

import foxrl


def write_sample(path: str, bars: int = 10_000) -> str:
    shocks = np.random.default_rng(0).normal(0, 0.004, bars + 1)
    close = 100 * np.exp(np.cumsum(shocks[1:] - 0.2 * shocks[:-1]))  # each bar partly reverses the one before
    open_ = np.append(100, close[:-1])
    table = {
        "Date": pd.date_range("2022-01-03", periods=bars, freq="h").strftime("%d.%m.%Y %H:%M"),
        "Open": open_,
        "High": np.maximum(open_, close),
        "Low": np.minimum(open_, close),
        "Close": close,
    }
    pd.DataFrame(table).to_csv(path, sep=";", decimal=",", float_format="%.4f", index=False)
    return path


bars = foxrl.load_bars(sys.argv[1] if len(sys.argv) > 1 else write_sample("sample_bars.csv"))
print(bars, *bars.notes, sep="\n")

run = foxrl.train(data=bars, overrides=["train.epochs=5", "env.fee=0.0002"])
print(run.trades.query("split == 'test'").tail())

# The action after the last bar, for a flat account.
symbol = bars.symbols[0]
rows = bars.to_frame().query("symbol == @symbol")
policy = foxrl.load_policy(run.run_dir)
policy.warm_up(rows.iloc[:-1])
print("next:", policy.step(rows.iloc[-1]))
