"""Small trained runs, and the bars that made them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import foxrl
from foxrl.data.splits import Rows
from foxrl.data.synthetic import make_market
from foxrl.envs.market import Market
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.policy.stored import StoredPolicy

BARS, FIRST_TEST_BAR = 3000, 2400
RICH = (
    "data.features=[signal]",
    "train.agents=3",
    "env.orders=[market,limit]",
    "env.stops=[2,4]",
    "env.take_profit=3",
    "env.limit_offset=0.2",
    "env.lot=0.5",
    "env.maker_fee=0.00002",
)


def three_symbols():
    markets = {"AAA": 1, "BBB": 2, "CCC": 3}
    frames = [
        make_market("reversal", BARS, seed, strength=2).bars.to_frame().assign(symbol=symbol)
        for symbol, seed in markets.items()
    ]
    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(signal=np.random.default_rng(0).normal(50, 10, len(frame)))


@dataclass(frozen=True)
class Trained:
    folder: Path
    file: Path
    frame: pd.DataFrame
    equity: pd.DataFrame
    summary: dict

    def bars(self, symbol="AAA", start=FIRST_TEST_BAR, stop=BARS):
        """By default the test bars."""
        return self.frame[self.frame["symbol"] == symbol].iloc[start:stop]

    def rows(self, *arguments, **keywords):
        return self.bars(*arguments, **keywords).to_dict("records")

    def evaluated(self, symbol="AAA"):
        return self.equity[(self.equity["split"] == "test") & (self.equity["symbol"] == symbol)]


def trained(folder, frame, *overrides):
    file = folder / "bars.csv"
    frame.to_csv(file, index=False)
    settings = dict(
        override.split("=", 1)
        for override in (
            "train.epochs=4",
            "agent.hidden=[32,32]",
            "train.min_validation_t=-1000",
            "device=cpu",
            *overrides,
        )
    )
    run = foxrl.train(file, [f"run_dir={folder / 'run'}", *(f"{key}={value}" for key, value in settings.items())])
    return Trained(run.run_dir, file, frame, run.equity, run.summary)


def replayed(folder, rows, **keywords):
    policy = foxrl.load_policy(folder, **keywords)
    return [policy.step(row) for row in rows]


def network_inputs(run, symbol, bars):
    """What the batch evaluation, over the whole file, gives the network at each of the first test bars."""
    stored = StoredPolicy.load(run.folder)
    read = foxrl.load_bars(run.file, features=list(stored.feature_names))
    index = read.symbols.index(symbol)
    window = tuple(Rows(index, FIRST_TEST_BAR, FIRST_TEST_BAR + count) for count in range(1, bars + 1))
    evaluation = stored.networks(Market(read.series, cpu_backend())).evaluation([stored.task(window)])
    evaluation.run()
    return evaluation.buffers["observations_out"].read().copy()
