"""A moving-average rule, from a file of bars to a verdict and a paper journal.

    python moving_average.py [FILE]

Without a file it takes the S&P 500. From this folder, the same is:

    foxrl study data.path=FILE strategy=moving_average:rule run_dir=DIR
    foxrl paper data.path=FILE strategy=moving_average:rule run=DIR
"""

import subprocess
import sys
from pathlib import Path

import pandas as pd

import foxrl


def above_its_average(frame: pd.DataFrame) -> pd.Series:
    average = frame.groupby("symbol")["close"].transform(lambda close: close.rolling(200).mean())
    return (frame["close"] > average) / frame.groupby("time")["symbol"].transform("size")


rule = foxrl.Rule(above_its_average)

if __name__ == "__main__":
    path = Path(sys.argv[1] if sys.argv[1:] else "sp500.csv").absolute()
    if not sys.argv[1:]:
        from arch.data import sp500

        sp500.load().to_csv(path)
    # The last 100 times are kept back, and stand for the bars that arrive later.
    end = foxrl.load_bars(path).to_frame()["time"].drop_duplicates().nlargest(101).min()
    run = foxrl.study(path, rule, {"data.end": end.isoformat()})
    print(f"verdict: {run.summary['study']['verdict']}, p = {run.summary['study']['p_value']:.2f}")

    paper = ["paper", f"run={run.run_dir}", f"data.path={path}", "strategy=moving_average:rule"]
    subprocess.run([sys.executable, "-m", "foxrl", *paper], cwd=Path(__file__).parent, check=True)
