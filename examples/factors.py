"""LightGBM ranks symbols by their factors: `python factors.py [PANEL LAST_STUDIED_DATE [key=value ...]]`."""

import subprocess
import sys
from pathlib import Path

from lightgbm import LGBMRegressor

import foxrl


def factors(frame):  # beside the file's own factor columns, which data.features=[...] names
    return frame[[]].assign(**{f"past_{n}": frame.groupby("symbol")["close"].pct_change(n) for n in (5, 20, 60)})


trees = LGBMRegressor(n_estimators=30, num_leaves=4, verbose=-1)
model = foxrl.Model(trees, horizon=5, target="rank", inputs="own")

if __name__ == "__main__":
    path, end, *settings = sys.argv[1:] or ["", "2000-08"]  # by default, a made-up panel with the factor `value`
    data = [f"data.path={Path(path).absolute()}"] if path else ["data=panel_value", "data.bars=1500"]
    run = foxrl.study(None, model, [*data, f"data.end={end}", "portfolio.top_k=5", *settings], factors)
    paper = ["paper", f"run={run.run_dir}", *data, "strategy=factors:model", "features=factors:factors"]
    subprocess.run([sys.executable, "-m", "foxrl", *paper], cwd=Path(__file__).parent, check=True)  # the later bars
    print(f"verdict: {run.summary['study']['verdict']}, IC = {run.summary['splits']['test']['ic']:.3f}")
