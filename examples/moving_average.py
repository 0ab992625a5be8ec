"""Does a moving-average rule have an edge on the S&P 500?

    python moving_average.py

From this folder, the same is: foxrl study data=sp500 strategy=moving_average:rule
"""

import pandas as pd

import foxrl


def above_its_average(frame: pd.DataFrame) -> pd.Series:
    average = frame.groupby("symbol")["close"].transform(lambda close: close.rolling(200).mean())
    return (frame["close"] > average) / frame.groupby("time")["symbol"].transform("size")


rule = foxrl.Rule(above_its_average)

if __name__ == "__main__":
    found = foxrl.study(strategy=rule, overrides=["data=sp500"]).summary["study"]  # or data="bars.csv"
    print(f"verdict: {found['verdict']}, p = {found['p_value']:.2f}")
