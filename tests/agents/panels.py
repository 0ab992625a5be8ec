"""Small panels, and strategies fitted on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foxrl.agents.policy import Policy
from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Job, Member, Monitor
from foxrl.config.overrides import configure
from foxrl.config.strategies import STRATEGIES
from foxrl.data.bars import PRICES
from foxrl.data.splits import Fold, split_by_time
from foxrl.data.synthetic import make_market
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions


def ragged(name="panel_value", bars=1200, seed=0, strength=8, symbols=6):
    """One symbol starts late, one ends early, and one misses every ninth bar."""
    whole = make_market(name, bars, seed, strength).bars
    late, early, holed, *others = whole.series[:symbols]
    kept = np.flatnonzero(np.arange(bars) % 9 != 4)
    holed = replace(holed, **{key: value[kept] for key, value in vars(holed).items() if isinstance(value, np.ndarray)})
    return replace(whole, series=(late[bars // 4 :], early[: bars - bars // 10], holed, *others))


def changed_from(bars, time, seed=99):
    """With other prices, volumes and features from that time on."""
    generator, series = np.random.default_rng(seed), []
    for one in bars.series:
        later = one.time >= time
        factor = np.exp(np.cumsum(later * generator.normal(0, 0.05, len(one))))
        features = one.features + later[:, None] * generator.normal(0, 5, one.features.shape)
        prices = {name: getattr(one, name) * factor for name in (*PRICES, "volume")}
        series.append(replace(one, features=features, **prices))
    return replace(bars, series=tuple(series))


class Fitted(NamedTuple):
    policy: Policy
    market: MarketData
    splits: Fold
    trading: TradingOptions

    def orders(self):
        return self.policy.decide(self.market, self.splits.test, self.trading).orders

    def traded(self):
        """Decide on the test bars, and keep the accounts on the CPU."""
        return self.policy.simulator.run(MarketData(self.market.source), self.splits.test, self.orders(), self.trading)


def fit(bars, backend, *overrides):
    config = configure(overrides)
    strategy, splits = STRATEGIES[config.strategy](config), split_by_time(bars.series, config.data.split)
    market = MarketData(bars, strategy.inputs, backend)
    job = Job([Member(splits.train, splits.validation, 0)], splits.train, {})
    (result,) = strategy.fit(market, [job], 1, Monitor(RunStats()))
    return Fitted(result.policy, market, splits, config.env)


def weights_of(fitted):
    """Give the test bars' times, and their weights as [times, symbols]: NaN where a symbol has no bar."""
    series, window = fitted.market.series, fitted.splits.test
    times = np.unique(np.concatenate([series[index].time[start:stop] for index, start, stop in window]))
    table = np.full((len(times), len(series)), np.nan)
    for (index, start, stop), own in zip(window, fitted.orders(), strict=True):
        table[np.searchsorted(times, series[index].time[start:stop]), index] = own
    return times, table
