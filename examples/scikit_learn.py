"""A scikit-learn regressor, with a feature of our own, on a synthetic market with a planted edge.

    pip install scikit-learn
    python scikit_learn.py

Anything with `fit` and `predict` can take its place, such as LightGBM's LGBMRegressor.
"""

import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foxrl


def features(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"week": frame.groupby("symbol")["close"].pct_change(5)})


model = foxrl.Model(make_pipeline(StandardScaler(), Ridge(alpha=3000)))

if __name__ == "__main__":
    settings = {"data": "reversal", "data.bars": 3000, "study.folds": 2}
    found = foxrl.study(strategy=model, overrides=settings, features=features).summary["study"]
    print(f"verdict: {found['verdict']}, p = {found['p_value']:.2f}")
