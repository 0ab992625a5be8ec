"""Small trained runs, and the bars that made them."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import foxrl
from foxrl.data.splits import Rows
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES
from foxrl.sim.market import MarketData
from foxrl.store.policy import StoredPolicy
from foxrl.validation.folds import checked_splits

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"
BARS, FIRST_TEST_BAR = 3000, 2400
PRICES = ["open", "high", "low", "close"]
EXCHANGE_TIMES, CRASH = 1000, 960
ON_EXCHANGE = ("env.slippage=spread", "env.flat_overnight=true", "agent.trust=1", "train.epochs=2", "agent.hidden=[16]")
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


def exchange():
    """Hourly bars with nights, weekends, holidays and early closes. Among the test bars, AAA crashes and is halted,
    BBB misses bars, CCC ends and DDD starts."""
    days = pd.bdate_range("2021-01-04", periods=160).delete([30, 70, 135])
    hours = [range(14, 18 if day % 45 == 2 else 21) for day in range(len(days))]
    times = [day + pd.Timedelta(hours=hour) for day, own in zip(days, hours, strict=True) for hour in own]
    generator, frames = np.random.default_rng(0), {}
    for seed, symbol in enumerate(("AAA", "BBB", "CCC", "DDD")):
        frame = make_market("reversal", EXCHANGE_TIMES, seed, strength=3).bars.to_frame()
        spread = generator.uniform(1e-5, 9e-5, len(frame))
        frames[symbol] = frame.assign(symbol=symbol, time=times[: len(frame)], spread=spread)
    first = frames["AAA"]
    first.loc[CRASH:, PRICES] *= 0.6
    first.loc[840:842, PRICES], first.loc[840:842, "volume"] = first.loc[839, "close"], 0
    frames["BBB"] = frames["BBB"].drop([300, 500, 800, 801, *range(850, 853), *range(860, 872)])
    frames["CCC"], frames["DDD"] = frames["CCC"].iloc[:911], frames["DDD"].iloc[830:]
    return pd.concat(frames.values()).sort_values(["time", "symbol"], ignore_index=True)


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

    def by_time(self):
        """The test bars, as a list of rows for each time."""
        first = self.equity.loc[self.equity["split"] == "test", "time"].min()
        return [rows.to_dict("records") for _, rows in self.frame[self.frame["time"] >= first].groupby("time")]

    def of(self, symbol):
        return [row for rows in self.by_time() for row in rows if row["symbol"] == symbol]

    def copied(self, folder, **rules):
        """With other trading rules."""
        stored, folder = StoredPolicy.load(self.folder), shutil.copytree(self.folder, folder / "copy")
        replace(stored, trading=replace(stored.trading, **rules)).save(folder)
        return replace(self, folder=folder)

    def with_policy(self, folder, **changes):
        """With other fields of its policy."""
        stored, folder = StoredPolicy.load(self.folder), shutil.copytree(self.folder, folder / "changed")
        replace(stored, policy=replace(stored.policy, **changes)).save(folder)
        return replace(self, folder=folder)

    def batch(self):
        """The orders and the accounts of the test bars, as an evaluation finds them."""
        stored = StoredPolicy.load(self.folder)
        bars = foxrl.load_bars(self.frame, features=list(stored.feature_names))
        window = checked_splits(bars, [0.6, 0.2, 0.2]).test
        market = MarketData(bars, stored.policy.inputs)
        orders = stored.policy.decide(market, window, stored.trading).orders
        return orders, stored.policy.simulator.run(market, window, orders, stored.trading)


@contextmanager
def no_charts():
    """Drawing a report takes longer than a small run, or a call of `paper`."""
    with (
        patch("foxrl.report.html.render_report", lambda page: ""),
        patch("foxrl.live.paper.reporting.render_paper", lambda page: ""),
    ):
        yield


@no_charts()
def trained(folder, frame, *overrides):
    file = folder / "bars.csv"
    frame.to_csv(file, index=False)
    settings = dict(
        override.split("=", 1) for override in ("train.epochs=4", "agent.hidden=[32,32]", "device=cpu", *overrides)
    )
    run = foxrl.train(file, [f"run_dir={folder / 'run'}", *(f"{key}={value}" for key, value in settings.items())])
    return Trained(run.run_dir, file, frame, run.equity, run.summary)


def replayed(folder, rows, **keywords):
    policy = foxrl.load_policy(folder, **keywords)
    return [policy.step(row) for row in rows]


def observations(run, symbol, bars):
    """What the batch evaluation, over the whole file, observes at each of the first test bars."""
    stored = StoredPolicy.load(run.folder)
    read = foxrl.load_bars(run.file, features=list(stored.feature_names))
    policy, index = stored.policy, read.symbols.index(symbol)
    market = MarketData(read, policy.inputs)
    windows = [(Rows(index, FIRST_TEST_BAR, FIRST_TEST_BAR + count),) for count in range(1, bars + 1)]
    evaluation, _signals = policy._evaluation(market, stored.trading, [policy] * bars, windows)
    # The kernel writes each window's last observation only if it is given a place for it.
    observed = market.backend.zeros((bars, policy.traders.network.observations), np.float32)
    evaluation._arguments["observations_out"] = observed.address
    evaluation.run()
    features = market.features.read()[market.first_row(windows[0][0]) :][:bars]
    return np.hstack([observed.read()[:, :ACCOUNT_FEATURES], features])
