"""A scikit-learn regressor with a feature of our own, from a file of bars to a verdict and a paper journal.

    pip install scikit-learn
    python scikit_learn.py [FILE]

Without a file it makes up a market with a planted edge. Anything with `fit` and `predict` can take the regressor's
place, such as LightGBM's LGBMRegressor.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foxrl


def features(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"week": frame.groupby("symbol")["close"].pct_change(5)})


model = foxrl.Model(make_pipeline(StandardScaler(), Ridge(alpha=3000)))

if __name__ == "__main__":
    path = Path(sys.argv[1] if sys.argv[1:] else "reversal.csv").absolute()
    if not sys.argv[1:]:
        gaps, bodies = np.random.default_rng(0).normal(0, [[0.004], [0.009]], (2, 3000))
        bodies[1:] -= 0.17 * (gaps + bodies)[:-1]  # each day partly reverses the one before
        close = 100 * np.exp(np.cumsum(gaps + bodies))
        bars = pd.DataFrame({"open": close / np.exp(bodies), "close": close}, pd.bdate_range("2010", periods=3000))
        bars.assign(high=bars.max(axis=1), low=bars.min(axis=1)).to_csv(path, index_label="date")
    # The last 100 times are kept back, and stand for the bars that arrive later.
    end = foxrl.load_bars(path).to_frame()["time"].drop_duplicates().nlargest(101).min()
    run = foxrl.study(path, model, {"data.end": end.isoformat()}, features)
    print(f"verdict: {run.summary['study']['verdict']}, p = {run.summary['study']['p_value']:.2f}")

    code = ["strategy=scikit_learn:model", "features=scikit_learn:features"]
    paper = ["paper", f"run={run.run_dir}", f"data.path={path}", *code]
    subprocess.run([sys.executable, "-m", "foxrl", *paper], cwd=Path(__file__).parent, check=True)
