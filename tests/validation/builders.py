"""Small studies, which train in about a second."""

from dataclasses import replace

import numpy as np

from foxrl.config.overrides import Overrides
from foxrl.config.strategies import STRATEGIES
from foxrl.data.bars import Bars
from foxrl.data.synthetic import make_market
from foxrl.validation.design import Dataset, study_design

QUICK = ("train.epochs=2", "train.epoch_steps=25", "train.envs=64", "train.batch=64", "train.replay=4096")
# With next to no costs and no abstaining, even a barely trained policy trades: every market has a score to compare.
COSTS = {"fee": 1e-7, "slippage": 0}
EAGER = (
    *(f"env.{name}={cost}" for name, cost in COSTS.items()),
    "agent.target_rate=0.5",
    "agent.trust=1",
)
SMALL = (*QUICK, *EAGER, "data.bars=3000", "study.folds=2", "study.seeds=2", "study.nulls=5")


def design_of(bars, *overrides, device="cpu", base=SMALL):
    config = Overrides([*base, *overrides, "train.diagnostics=false"]).config
    return study_design(config, Dataset(bars, bars), STRATEGIES[config.strategy](config), device)


def two_symbols(count=3000):
    """The second has overnight gaps, misses every seventh bar, and starts late."""
    first, second = (make_market("reversal", count, seed, strength=3).bars.series[0] for seed in (1, 2))
    kept = np.flatnonzero(np.arange(count) % 7 != 0)[100:]
    columns = {name: values[kept] for name, values in vars(second).items() if isinstance(values, np.ndarray)}
    return Bars((replace(first, symbol="A"), replace(second, symbol="B", **columns)), zoned=True)


def findings(summary):
    """All that must not depend on how or where the study ran."""
    trials = ("trials", "earlier_runs", "deflated_sharpe", "notes")
    own = {name: value for name, value in summary["study"].items() if name not in trials}
    return own, summary["splits"], summary["weights_sha256"], summary["transitions"]
